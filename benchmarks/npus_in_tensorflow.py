"""The part of npus.py that runs beside TensorFlow: from float.onnx and calibration.npy to int8.tflite.

onnx2tf writes the float TFLite file. Then come the calls by which TFLiteConverter makes a full-integer model of one.
"""

from pathlib import Path

import numpy as np


def padded_with_zeros(file):
    """TensorFlow refuses the PADV2 that onnx2tf writes before a ResNet's MaxPool. After a ReLU, a PAD does the same."""
    from tensorflow.lite.python.schema_py_generated import BuiltinOperator
    from tensorflow.lite.tools import flatbuffer_utils

    model = flatbuffer_utils.read_model(file)
    for index, code in enumerate(model.operatorCodes):
        if code.builtinCode == BuiltinOperator.PADV2:
            code.builtinCode = code.deprecatedBuiltinCode = BuiltinOperator.PAD
            for operator in model.subgraphs[0].operators:
                if operator.opcodeIndex == index:
                    operator.inputs, operator.builtinOptions, operator.builtinOptionsType = operator.inputs[:2], None, 0
    return flatbuffer_utils.convert_object_to_bytearray(model)


def convert():
    import onnx2tf
    import tensorflow as tf
    from tensorflow.lite.python.convert import mlir_quantize
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    onnx2tf.convert("float.onnx", output_folder_path="converted", tflite_backend="flatbuffer_direct", verbosity="error")
    frames = np.ascontiguousarray(np.load("calibration.npy").transpose(0, 2, 3, 1))
    calibrator = Calibrator(padded_with_zeros("converted/float_float32.tflite"))
    calibrated = calibrator.calibrate(lambda: ([frame[None]] for frame in frames))
    Path("int8.tflite").write_bytes(mlir_quantize(calibrated, input_data_type=tf.int8, output_data_type=tf.int8))
