# The whole picture, RGB from 0 to 1.
resize: stretch
channels: rgb
divisor: 255
