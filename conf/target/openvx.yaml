defaults: [openvx_schema, _self_]
name: openvx
