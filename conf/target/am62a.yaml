defaults: [tidl_schema, _self_]
name: am62a
