defaults: [openvx_schema, _self_]
name: mivisionx
vendor: amd
