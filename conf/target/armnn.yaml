defaults: [tflite_schema, _self_]
name: armnn
