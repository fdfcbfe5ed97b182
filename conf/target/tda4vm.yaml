defaults: [tidl_schema, _self_]
name: tda4vm
