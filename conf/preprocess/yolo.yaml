# YOLOv5 and later: RGB from 0 to 1, padded with grey.
resize: letterbox
pad_value: 114
channels: rgb
divisor: 255
