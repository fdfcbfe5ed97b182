"""Each vendor's own way to int8, on the simulator that runs ours. A function gives the outputs for some frames."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

import npus_in_tensorflow
import npus_in_toolkit
from edgeship.errors import UserError
from edgeship.graph.runtime import session
from edgeship.targets.ethos.micro import on_micro
from edgeship.targets.qualcomm import runner
from edgeship.targets.qualcomm.target import Qualcomm
from edgeship.targets.rockchip import backend as rockchip
from edgeship.targets.rockchip.target import Rockchip
from edgeship.targets.tflite.runner import on_litert
from edgeship.targets.tflite.validator import read_model
from edgeship.targets.toolchain.interpreter import Interpreter
from edgeship.targets.toolchain.workspace import workspace
from measure import peer
from nine_models import Subject

PER_CHANNEL_OPSET = 13


class Reader(quantization.CalibrationDataReader):
    def __init__(self, name, frames):
        self.feeds = ({name: frame[None]} for frame in frames)

    def get_next(self):
        return next(self.feeds, None)


def outputs_of(model: onnxruntime.InferenceSession, frames: np.ndarray) -> np.ndarray:
    return np.stack([model.run(None, {model.get_inputs()[0].name: frame[None]})[0] for frame in frames])


def in_float32(subject: Subject) -> Path:
    """The model's own file, unless that is in float16, which no vendor's quantiser takes."""
    if session(subject.file).get_inputs()[0].type == "tensor(float)":
        return subject.file
    file = subject.folder / "float32.onnx"
    if not file.exists():
        model = onnx.load(subject.file)
        constants = [item.t for node in model.graph.node for item in node.attribute if item.HasField("t")]
        for tensor in (*model.graph.initializer, *constants):
            if tensor.data_type == onnx.TensorProto.FLOAT16:
                tensor.CopyFrom(
                    onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("f4"), tensor.name)
                )
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        del model.graph.value_info[:]
        onnx.save(model, file)
    return file


def qualcomms(subject: Subject, frames: np.ndarray, activations: str = "QUInt8") -> np.ndarray:
    """Qualcomm's package has no quantiser. This is ONNX Runtime's recipe for it, with weights per channel."""
    file, source = subject.folder / f"qualcomms_{activations}.onnx", in_float32(subject)
    if not file.exists():
        with workspace() as work:
            prepared, result = work.folder / "prepared.onnx", work.folder / "result.onnx"
            model = onnx.load(source)
            if model.opset_import[0].version < PER_CHANNEL_OPSET:
                model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
            del model.metadata_props[:]  # on which qnn_preprocess_model crashes
            onnx.save(model, prepared)
            qnn_preprocess_model(prepared, prepared)
            reader = Reader(session(source).get_inputs()[0].name, np.load(subject.calibration))
            types = {
                "activation_type": quantization.QuantType[activations],
                "weight_type": quantization.QuantType.QInt8,
            }
            # The provider refuses a LayerNorm whose gain is signed, as the recipe makes it with these weights.
            norms = [node for node in onnx.load(prepared).graph.node if node.op_type == "LayerNormalization"]
            unsigned = {node.input[1]: [{"quant_type": quantization.QuantType.QUInt8}] for node in norms}
            recipe = get_qnn_qdq_config(prepared, reader, per_channel=True, init_overrides=unsigned, **types)
            quantization.quantize(prepared, result, recipe)
            shutil.move(result, file)
    options = runner.session_options(Qualcomm("qualcomm").provider_options())
    return outputs_of(onnxruntime.InferenceSession(file, options, enable_fallback=False), frames)


def rockchips(subject: Subject, frames: np.ndarray, python: str) -> np.ndarray:
    target = Rockchip("rk3588", python=python, time_limit=7200)
    with workspace([npus_in_toolkit, rockchip.runner, rockchip.tasks]) as work:
        (work.folder / "float.onnx").symlink_to(in_float32(subject))
        (work.folder / "calibration.npy").symlink_to(subject.calibration)
        np.save(work.folder / "scored.npy", frames)
        if not rockchip.interpreter(target).call(work, npus_in_toolkit.rockchips_recipe, soc=target.name):
            raise RuntimeError(work.log.read_text()[-2000:])
        return np.load(work.folder / "outputs.npy")


def tensorflows_file(subject: Subject) -> Path:
    """Vela has no quantiser: Arm's flow begins with a file from TensorFlow's converter."""
    file = subject.folder / "tensorflows.tflite"
    if not file.exists():
        programs = peer("onnx2tf", "onnx2tf[tensorflow]==2.6.9", python="3.12")
        tensorflow = Interpreter(str(programs / "python"), 7200, variables={"PATH": f"{programs}:/usr/bin:/bin"})
        with workspace([npus_in_tensorflow]) as work:
            shutil.copyfile(in_float32(subject), work.folder / "float.onnx")  # it simplifies its input in place
            (work.folder / "calibration.npy").symlink_to(subject.calibration)
            if not tensorflow.call(work, npus_in_tensorflow.convert):
                raise RuntimeError(work.log.read_text()[-2000:])
            shutil.move(work.folder / "int8.tflite", file)
    return file


def tensorflows(subject: Subject, frames: np.ndarray) -> np.ndarray:
    """On TFLite Micro or, if that lacks one of the file's operators, on LiteRT's reference kernels."""
    file = tensorflows_file(subject)
    graph = read_model(file.read_bytes()).subgraphs[0]
    source, result = graph.tensors[graph.inputs[0]], graph.tensors[graph.outputs[0]]
    steps = np.rint(frames.transpose(0, 2, 3, 1) / source.quantization.scale) + source.quantization.zeroPoint
    given = np.ascontiguousarray(steps.clip(-128, 127), np.int8)
    try:
        infer = on_micro(file.read_bytes())
    except UserError:
        print(f"TensorFlow's file for {subject.name} runs on LiteRT's reference kernels.")
        infer = on_litert(file, "BUILTIN_REF")
    got = np.stack([infer({source.name.decode(): frame[None]})[result.name.decode()] for frame in given])
    return (got - result.quantization.zeroPoint).astype(np.float32) * result.quantization.scale
