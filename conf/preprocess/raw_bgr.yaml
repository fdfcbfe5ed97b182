# The whole picture, BGR from 0 to 255, as OpenCV reads it.
defaults: [schema, _self_]
resize: stretch
channels: bgr
scale: 1
