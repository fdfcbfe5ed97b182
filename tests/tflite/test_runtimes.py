"""The file for `litert` on the other runtimes that boards ship: older releases, and TFLite Micro."""

import numpy as np
import pytest

from edgeship.errors import UserError
from edgeship.targets.tflite import runner
from edgeship.targets.tflite.backend import MODEL, convert
from edgeship.targets.tflite.target import TFLite
from support.tflite_cases import CASES
from support.tflite_layers import RUNTIMES, layer, steps_between
from support.tflite_runtimes import prepare, python_with, run_all
from support.vela import need_ethos

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tflite_runtime")]

# These runtimes' kernel for bilinear Resize holds the ratio of the sizes in 10 bits.
DRIFTING = {"bilinear centred by 3": 4, "bilinear corners": 2, "bilinear corners large": 12}
BOTH = ("inputs", "results")
# What a detector's decoding may be made of, which has 16 bits.
DECODING = (
    "Add", "Sub", "Mul", "Add broadcast", "Mul broadcast", "Sub from constant", "Div by number", "Exp", "Neg",
    "Sigmoid", "softmax of channels", "conv same", "concat", "slice", "reshape", "transpose", "Clip", "Max",
    "mean of channels",
)  # fmt: skip
MIXED = {"from 8 bits to 16": ("results",), "from 16 bits to 8": ("inputs",)}
FIVE_AXES = {  # as in YOLOv5's decoding
    f"{op} of five axes by {second}": layer(op, (1, 3, 4, 5, 2), "y", second=second)
    for op in ("Add", "Sub", "Mul", "Max")
    for second in ((1, 1, 1, 1, 1), (1, 3, 1, 1, 2), (1, 1, 4, 5, 2))
}
TABLES = {"Abs", "Elu", "Erf", "Exp", "Mish", "Softplus", "Sqrt", "Log", "Reciprocal", "Pow"}
SIXTEEN = {f"{name} in 16 bits" for name in (*DECODING, *FIVE_AXES)} | MIXED.keys()
SINCE_2_9 = {"Gelu", "Gelu tanh", "conv grouped"}
TOO_NEW = {
    "2.7.0": {*SINCE_2_9, *TABLES, "tile", "expand", *SIXTEEN},
    "2.8.0": {*SINCE_2_9, *SIXTEEN},
    "2.9.1": SIXTEEN,
    "2.11.0": {"Exp in 16 bits"},
    "2.14.0": set(),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root, cases = tmp_path_factory.mktemp("cases"), {}
    wanted = {name: (case, ()) for name, case in (CASES | FIVE_AXES).items()}
    wanted |= {f"{name} in 16 bits": (wanted[name][0], BOTH) for name in (*DECODING, *FIVE_AXES)}
    wanted |= {name: (CASES["Add"], wide) for name, wide in MIXED.items()}
    for name, (case, wide) in wanted.items():
        (root / name).mkdir()
        settings, _ = convert(case.quantised(wide), RUNTIMES["litert"], root / name)
        prepare(root / name, settings, case.feed)
        cases[name] = settings, case.expected(wide)
    return root, cases


def wrong(cases, results):
    errors = {name: np.abs(steps_between(cases[name][1], got, cases[name][0])).max() for name, got in results.items()}
    return {name: steps for name, steps in errors.items() if steps > DRIFTING.get(name, 4 if name in SIXTEEN else 1)}


@pytest.mark.parametrize("release", TOO_NEW)
def test_each_layer_is_right_on_tflite_runtime_or_is_refused_as_too_new(release, written):
    root, cases = written
    outcomes = run_all(python_with(release), root)
    assert outcomes.keys() == cases.keys()
    assert {name: outcome["error"] for name, outcome in outcomes.items() if "error" in outcome} == {}
    refused = {name: outcome["problems"] for name, outcome in outcomes.items() if outcome["problems"]}
    assert refused.keys() == TOO_NEW[release]
    assert all(f"{release} is too old for this model, which needs 2." in said for (said,) in refused.values())
    assert wrong(cases, {name: outcome["got"] for name, outcome in outcomes.items() if name not in refused}) == {}


def test_what_a_decoding_is_made_of_is_right_in_16_bits_on_litert(written):
    root, cases = written
    assert TFLite("litert").scheme(None).wide_decoding
    results = {
        name: runner.load(root / name, {"runtime": cases[name][0]})(dict(np.load(root / name / "feed.npz")))
        for name in SIXTEEN
    }
    assert wrong(cases, results) == {}


def test_each_layer_is_right_on_tflite_micro_or_is_refused_by_name(written, capfd):
    need_ethos()
    from edgeship.targets.ethos.micro import on_micro

    (root, cases), results, refused = written, {}, {}
    for name, case in CASES.items():
        try:
            results[name] = runner.around(on_micro((root / name / MODEL).read_bytes()), cases[name][0])(case.feed)
        except UserError:
            refused[name] = capfd.readouterr().err.split("'")[2]
    assert refused == {"Gelu": "GELU", "Gelu tanh": "GELU", "expand": "TILE", "tile": "TILE"}
    assert wrong(cases, results) == {}
