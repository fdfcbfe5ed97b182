# Caffe classifiers: BGR less the ImageNet mean.
resize: crop
crop_fraction: 0.875
channels: bgr
mean: [103.939, 116.779, 123.68]
