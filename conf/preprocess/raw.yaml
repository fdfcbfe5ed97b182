# The whole picture, RGB from 0 to 255.
defaults: [schema, _self_]
resize: stretch
channels: rgb
scale: 1
