defaults: [schema, _self_]
method: percentile
mixed: false
