"""Small QDQ models, one layer at a time, for the TFLite back end. The ranges are plain minima and maxima."""

import shutil
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from edgeship.files import write_json
from edgeship.graph import runtime
from edgeship.targets.tflite import runner
from edgeship.targets.tflite.backend import MODEL, convert
from edgeship.targets.tflite.target import TFLite
from edgeship.targets.tflite.validator import NAMES

RUNTIMES = {name: TFLite(name).runtime() for name in ("litert", "armnn")}
SCHEME = TFLite("litert").scheme(None)
WEIGHTED = {"Conv": 0, "ConvTranspose": 1, "Gemm": 0, "MatMul": 1}
CONSTANT_OPERANDS = ("Add", "Sub", "Mul", "Div", "PRelu", "Max", "Min", "Concat", "MatMul")


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


@dataclass
class Case:
    """A chain of (operator, operands, attributes). The operand "." is the result so far, and "y" a second input."""

    shape: tuple
    steps: list
    second: tuple | None = None
    positive: bool = False
    feed: dict = field(init=False)

    def __post_init__(self):
        shapes = {"x": self.shape} | ({"y": self.second} if self.second else {})
        random = np.random.default_rng(0)
        low = 0.5 if self.positive else -2
        self.feed = {name: random.uniform(low, 4, shape).astype(np.float32) for name, shape in shapes.items()}

    def float_model(self):
        nodes, constants, last = [], [], "x"
        for number, (op, operands, attributes) in enumerate(self.steps):
            names = []
            for operand in operands:
                if not isinstance(operand, str):
                    constants.append(numpy_helper.from_array(np.asarray(operand), f"c{len(constants)}"))
                    operand = constants[-1].name
                names.append(last if operand == "." else operand)
            outputs = [f"t{number}_{i}" for i in range(len(operands[1]) if op == "Split" else 1)]
            nodes.append(helper.make_node(op, names, outputs, f"{op}{number}", **attributes))
            last = outputs[-1]
        inputs = [helper.make_tensor_value_info(name, 1, values.shape) for name, values in self.feed.items()]
        graph = helper.make_graph(
            nodes, "case", inputs, list(map(helper.make_empty_tensor_value_info, outputs)), constants
        )
        return _inferred(graph)

    def refusal(self, target):
        return next(filter(None, map(RUNTIMES[target].profile.refusal, ir.from_proto(self.float_model()).graph)), None)

    def quantised(self, wide=()):
        """`wide` says which activations have 16 bits: the "inputs", the "results" of layers, or both."""
        return ir.from_proto(_inferred(_Quantiser(self.float_model(), self.feed, wide).graph))

    def expected(self, wide=()):
        return runtime.run(runtime.session(self.quantised(wide), threads=1), self.feed)

    def steps_off(self, folder, target, kernels="BUILTIN_REF"):
        interface, _ = convert(self.quantised(), RUNTIMES[target], folder)
        got = runner.around(runner.on_litert(folder / MODEL, kernels), interface)(self.feed)
        return np.abs(steps_between(self.expected(), got, interface)).max()


def layer(op, shape, *operands, second=None, positive=False, **attributes):
    return Case(shape, [(op, (".", *operands), attributes)], second, positive)


def steps_between(expected, got, interface):
    """The error of every output value, in steps. A wrong index counts as two."""
    errors = []
    for name, port in interface["outputs"].items():
        port = port["parts"][0] if "parts" in port else port
        assert (got[name].shape, got[name].dtype) == (expected[name].shape, expected[name].dtype)
        step = port["scale"] or (1e-4 if port["dtype"] == "float32" else 0.5)
        errors.append(np.rint((got[name] - expected[name]) / step).ravel())
    return np.concatenate(errors)


def _inferred(graph):
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def _covering(values):
    low, high = min(values.min(), 0), max(values.max(), 0)
    scale = np.float32((high - low) / 255 or 1)
    return scale, round(-128 - low / scale)


def _in_16_bits(values):
    return np.float32(np.abs(values).max() / 32767 or 1), np.int16(0)


class _Quantiser:
    def __init__(self, model, feed, wide):
        self.covering = _in_16_bits if "results" in wide else _covering
        source = model.graph
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in source.initializer}
        outputs = [helper.make_empty_tensor_value_info(f"{value.name}/dq") for value in source.output]
        self.graph = helper.make_graph([], "case", source.input, outputs)
        source.output.extend(source.value_info)
        self.values = feed | runtime.run(runtime.session(model.SerializeToString(), threads=1), feed)
        self.quants = {}
        for name in feed:
            self.activation(name, (_in_16_bits if "inputs" in wide else _covering)(feed[name]))
        for node, following in zip(source.node, [*source.node[1:], None]):
            self.layer(node, following)

    def add(self, op, inputs, output, **attributes):
        self.graph.node.append(helper.make_node(op, inputs, [output], output, **attributes))
        return output

    def store(self, name, values):
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def activation(self, name, quant):
        self.quants[name] = quant
        zero_point = quant[1] if isinstance(quant[1], np.int16) else np.int8(quant[1])
        parameters = self.store(f"{name}/s", np.float32(quant[0])), self.store(f"{name}/z", zero_point)
        self.add(
            "DequantizeLinear",
            [self.add("QuantizeLinear", [name, *parameters], f"{name}/q"), *parameters],
            f"{name}/dq",
        )

    def constant(self, name, scale, zero_point, dtype, axis=0):
        values, scale = self.constants[name], np.asarray(scale, np.float32)
        sizes = [-1 if index == axis else 1 for index in range(values.ndim)]
        steps = np.rint(values / scale.reshape(sizes)) + zero_point
        stored = steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        inputs = [self.store(name, stored), self.store(f"{name}/s", scale)]
        inputs.append(self.store(f"{name}/z", np.full(scale.shape, zero_point, dtype)))
        return self.add("DequantizeLinear", inputs, f"{name}/dq", axis=axis)

    def layer(self, node, following):
        op, inputs = node.op_type, []
        for index, name in enumerate(node.input):
            values = self.constants.get(name)
            if values is None:
                inputs.append(f"{name}/dq" if name in self.quants else name)
            elif op in WEIGHTED and index == 1 and (op != "MatMul" or values.ndim == 2):
                by_channel = np.moveaxis(values, WEIGHTED[op], 0)
                scales = np.abs(by_channel.reshape(len(by_channel), -1)).max(1) / 127
                inputs.append(self.constant(name, scales, 0, np.int8, WEIGHTED[op]))
            elif op in WEIGHTED and index == 2:
                inputs.append(self.constant(name, scales * np.float32(self.quants[node.input[0]][0]), 0, np.int32))
            elif op in CONSTANT_OPERANDS:
                inputs.append(self.constant(name, *_covering(values), np.int8))
            else:
                inputs.append(self.store(name, values))
        self.graph.node.append(node)
        self.graph.node[-1].input[:] = inputs
        if op in SCHEME.fuses and following and following.op_type in SCHEME.fused_activations:
            return
        for name in node.output:
            if self.values[name].dtype != np.float32:
                self.add("Identity", [name], f"{name}/dq")
            elif op in SCHEME.tied and op not in ("Concat", "Max", "Min"):
                self.activation(name, self.quants[node.input[0]])
            else:
                self.activation(name, SCHEME.fixed_outputs.get(op) or self.covering(self.values[name]))


# Arm NN aborts on what it dislikes, so the work is done in a child, and a new one carries on after a crash.
ON_BOARD = """
import json, os, pathlib, runpy, traceback
import numpy, pyarmnn
load = runpy.run_path("cases/runner.py")["load"]
while waiting := [folder for folder in sorted(pathlib.Path("cases").glob("*/")) if not (folder / "log").exists()]:
    if os.fork() == 0:
        for folder in waiting:
            os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT), 2)
            try:
                infer = load(folder, json.loads((folder / "manifest.json").read_text()))
                numpy.savez(folder / "got.npz", **infer(dict(numpy.load(folder / "feed.npz"))))
            except Exception:
                traceback.print_exc()
        os._exit(0)
    os.wait()
"""


def errors_on_armnn(board, cases):
    """For each case, CpuAcc's errors against the QDQ model in steps, or the text of its failure."""
    root, interfaces = board.folder / "cases", {}
    for name, case in cases.items():
        (root / name).mkdir(parents=True)
        interfaces[name], _ = convert(case.quantised(), RUNTIMES["armnn"], root / name)
        write_json(root / name / "manifest.json", {"runtime": interfaces[name]})
        np.savez(root / name / "feed.npz", **case.feed)
    shutil.copy(runner.__file__, root)
    (root / "all.py").write_text(ON_BOARD)
    board.run("python3 cases/all.py")
    return {
        name: steps_between(case.expected(), np.load(root / name / "got.npz"), interfaces[name])
        if (root / name / "got.npz").exists()
        else (root / name / "log").read_text()[-600:]
        for name, case in cases.items()
    }


def operators(file):
    model = schema.ModelT.InitFromPackedBuf(file)
    return [NAMES[model.operatorCodes[op.opcodeIndex].builtinCode] for op in model.subgraphs[0].operators]
