defaults: [schema, _self_]
