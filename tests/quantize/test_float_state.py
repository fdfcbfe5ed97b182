"""On ONNX Runtime a state stays in float, beside layers in 8 bits."""

import numpy as np

from edgeship.frames.float_states import with_states
from edgeship.frames.frameset import INDEX, FrameSet
from edgeship.quantize.quantizer import quantize
from edgeship.quantize.settings import QuantizeSettings
from edgeship.quantize.state import answers
from edgeship.targets.onnxruntime.target import OnnxRuntime
from support.quantising import build, sqnr
from support.streams import recording


def test_a_layer_may_be_added_to_the_state(tmp_path):
    signature = "(float[1,1,4] x, float[1,1,8] s) => (float y, float t)"
    body = "a = MatMul(x, w)\nb = Add(a, s)\nt = Tanh(b)\ny = MatMul(t, v)"
    model = build(tmp_path, signature, body, w=(4, 8), v=(8, 2))
    np.save(tmp_path / "0.npy", recording(24))
    state = [{"name": "s", "output": "t", "shape": [1, 1, 8], "dtype": "float32"}]
    names = list(map(str, range(24)))
    INDEX.write(tmp_path, {"format": 1, "inputs": ["x"], "names": names, "labels": None, "state": state})
    frames = with_states(FrameSet(tmp_path), tmp_path / "source.onnx")
    built = quantize(model, frames, OnnxRuntime().scheme(None), QuantizeSettings(mixed=False)).model
    expected, found = (np.stack([step["y"] for step in answers(each, frames, frames.state)]) for each in (model, built))
    assert sqnr(expected, found) > 25
