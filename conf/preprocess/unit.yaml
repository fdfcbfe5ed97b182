# The whole picture, RGB from 0 to 1.
defaults: [schema, _self_]
resize: stretch
channels: rgb
divisor: 255
