"""The part of npus.py that runs beside TensorFlow: from float.onnx and calibration.npy to int8.tflite.

onnx2tf writes the float TFLite file. Then come the calls by which TFLiteConverter makes a full-integer model of one.
"""

from pathlib import Path

import numpy as np


def convert():
    import onnx2tf
    import tensorflow as tf
    from tensorflow.lite.python.convert import mlir_quantize
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    onnx2tf.convert("float.onnx", output_folder_path="converted", tflite_backend="flatbuffer_direct", verbosity="error")
    frames = np.ascontiguousarray(np.load("calibration.npy").transpose(0, 2, 3, 1))
    calibrator = Calibrator(Path("converted/float_float32.tflite").read_bytes())
    calibrated = calibrator.calibrate(lambda: ([frame[None]] for frame in frames))
    Path("int8.tflite").write_bytes(mlir_quantize(calibrated, input_data_type=tf.int8, output_data_type=tf.int8))
