# The whole picture, BGR from 0 to 255, as OpenCV reads it.
resize: stretch
channels: bgr
scale: 1
