defaults: [schema, _self_]
method: none
