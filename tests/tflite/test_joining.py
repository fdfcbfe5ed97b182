"""Outputs that are joined from parts with scales of their own: in the file, or by the manifest's plain copies."""

from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest
from onnx_ir.passes.common import ShapeInferencePass

from edgeship.graph import runtime
from edgeship.graph.ir.edit import GraphBuilder
from edgeship.targets.tflite import runner
from edgeship.targets.tflite.backend import MODEL, write
from edgeship.targets.tflite.validator import read_model
from edgeship.targets.tflite.writer.capabilities import Capabilities, Capability
from support.board import board
from support.tflite_layers import errors_on_armnn


def joined(seed):
    """A model that only moves the values of two or three inputs, and a frame for it."""
    random = np.random.default_rng(seed)
    sizes = random.integers(2, 5, random.integers(2, 6)).tolist()
    inputs = [ir.val(f"x{n}", ir.DataType.FLOAT, ir.Shape(sizes)) for n in range(random.integers(2, 4))]
    g = GraphBuilder(ir.Graph(inputs, [], nodes=[], opset_imports={"": 21}, name="joined"))
    quants = [(10.0**-n, np.int8(7 * n)) for n in range(len(inputs))]
    parts = [g.op("DequantizeLinear", g.op("QuantizeLinear", x, *quant), *quant) for x, quant in zip(inputs, quants)]
    axis = int(random.integers(len(sizes)))
    value, sizes[axis] = g.op("Concat", *parts, axis=axis), sizes[axis] * len(parts)
    for step in random.choice(["Transpose", "Reshape", "Slice", "Concat"], random.integers(5)):
        axis = int(random.integers(len(sizes)))
        if step == "Transpose":
            perm = random.permutation(len(sizes)).tolist()
            value, sizes = g.op(step, value, perm=perm), [sizes[each] for each in perm]
        elif step == "Reshape":
            sizes = [int(np.prod(sizes[:axis])), int(np.prod(sizes[axis:]))]
            value = g.op(step, value, sizes)
        elif step == "Concat":
            value, sizes[axis] = g.op(step, value, value, axis=axis), 2 * sizes[axis]
        elif sizes[axis] > 2:
            start, stop, stride = [(1, 99, 1), (1, 99, 2), (sizes[axis] - 2, -99, -1)][random.integers(3)]
            value = g.op(step, value, [start], [stop], [axis], [stride])
            sizes[axis] = len(range(sizes[axis])[start:stop:stride])
    value.name, value.dtype, value.shape = "y", ir.DataType.FLOAT, ir.Shape(sizes)
    g.graph.outputs.append(value)
    model = ir.Model(g.graph, ir_version=10)
    ShapeInferencePass()(model)
    return model, {x.name: np.float32(random.normal(0, 40 * 10.0**-n, tuple(x.shape))) for n, x in enumerate(inputs)}


@pytest.mark.parametrize("has_float", [True, False])
def test_any_rearrangement_gives_the_source_models_output(has_float, tmp_path):
    for seed in range(60):
        model, feed = joined(seed)
        written = write(model, Capabilities({} if has_float else {Capability.FLOAT: ""}))
        (tmp_path / MODEL).write_bytes(written.file)
        expected, infer = runtime.run(runtime.session(model), feed)["y"], runner.on_litert(tmp_path / MODEL)
        got = runner.around(infer, written.interface)(feed)["y"]
        np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True, err_msg=f"seed {seed}")
        port = written.interface["outputs"]["y"]
        if has_float:
            assert len(read_model(written.file).subgraphs[0].outputs) == 1
            assert (port["dtype"], port["layout"], port["shape"]) == ("float32", "source", list(expected.shape))
        else:
            assert sum(np.prod(part["sizes"]) for part in port["parts"]) == expected.size


@pytest.mark.slow
@pytest.mark.xdist_group("armnn")
def test_arm_nn_joins_them_too(tmp_path):
    def case(model, feed):
        expected = runtime.run(runtime.session(model), feed)
        return SimpleNamespace(quantised=lambda: model, feed=feed, expected=lambda: expected)

    with board(tmp_path) as running:
        errors = errors_on_armnn(running, {f"seed {seed}": case(*joined(seed)) for seed in range(40)})
    assert {name: steps for name, steps in errors.items() if isinstance(steps, str) or steps.any()} == {}
