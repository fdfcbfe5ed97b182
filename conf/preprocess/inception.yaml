# TensorFlow classifiers: RGB from -1 to 1.
resize: crop
crop_fraction: 0.875
channels: rgb
mean: 127.5
std: 127.5
