"""Builds that differ only in their scheme measure the frames once, and get the bytes that they would have got alone."""

import json

import pytest

from edgeship.graph.ir.files import save
from edgeship.quantize.quantizer import quantize
from edgeship.quantize.schemes import SCHEMES
from edgeship.quantize.settings import QuantizeSettings
from support.quantising import noise
from support.quantising_cases import case


@pytest.mark.parametrize(("method", "passes"), [("fast", 2), ("solved", 1)])
@pytest.mark.parametrize("name", ["silu", "transformer"])
def test_schemes_share_what_is_measured(tmp_path, name, method, passes):
    folders = {}

    def share(key, fill):
        if (text := json.dumps(key)) not in folders:
            folders[text] = tmp_path / str(len(folders))
            folders[text].mkdir()
            fill(folders[text])
        return folders[text]

    model = case(tmp_path, name)
    frames = noise(model, 8)
    for scheme in SCHEMES.values():
        for file, way in (("alone.onnx", None), ("shared.onnx", share)):
            save(quantize(model, frames, scheme, QuantizeSettings(method), share=way).model, tmp_path / file)
        assert (tmp_path / "alone.onnx").read_bytes() == (tmp_path / "shared.onnx").read_bytes()
    assert len(folders) == passes
