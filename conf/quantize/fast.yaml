defaults: [schema, _self_]
method: fast
