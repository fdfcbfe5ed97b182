# The whole picture, RGB from 0 to 255.
resize: stretch
channels: rgb
scale: 1
