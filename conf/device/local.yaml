defaults: [schema, _self_]
kind: local
