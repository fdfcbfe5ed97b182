defaults: [onnxruntime_schema, _self_]
name: onnxruntime
