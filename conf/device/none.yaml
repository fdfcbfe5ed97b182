defaults: [schema, _self_]
kind: none
