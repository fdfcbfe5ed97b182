defaults: [schema, _self_]
kind: ssh
