defaults: [schema, _self_]
method: minmax
mixed: false
