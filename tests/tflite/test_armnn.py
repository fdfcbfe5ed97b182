"""Arm NN 23.08 with CpuAcc alone, on the emulated board."""

import numpy as np
import pytest

from edgeship.targets.tflite.validator import TYPES, read_model, written_operators
from support import zoo
from support.board import board as start_board
from support.project import Project
from support.tflite_cases import CASES
from support.tflite_layers import errors_on_armnn

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("armnn")]

TIES = ("average pool", "bilinear")  # their exact results are often halves, which each runtime rounds its own way


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with start_board(tmp_path_factory.mktemp("board")) as running:
        yield running


def test_every_accepted_layer_is_within_one_step_and_unbiased(board):
    cases = {name: case for name, case in CASES.items() if not case.refusal("armnn")}
    errors = errors_on_armnn(board, cases)
    assert {name: log for name, log in errors.items() if isinstance(log, str)} == {}
    assert [name for name, steps in errors.items() if np.abs(steps).max() > 1] == []
    large = {name: steps for name, steps in errors.items() if steps.size > 500 and not name.startswith(TIES)}
    assert {name: steps.mean() for name, steps in large.items() if abs(steps.mean()) > 0.05} == {}


def test_a_network_of_gates_and_concats_is_deployed_and_verified(board, tmp_path):
    project = Project(tmp_path / "project", filled=False)
    model = [f"model.path={zoo.model('yolox')}", f"frames.path={zoo.photos()}", "preprocess=raw_bgr"]
    settings = ["target=armnn", "preprocess.resize=stretch", "quantize=fast", *board.overrides("edgeship")]
    # This detector looks for characters, and the photographs have none: the gate can tell nothing from them.
    project.sh("edgeship", "run", *model, *settings, "evaluate.gate=false")
    assert project.summary()["status"] == "deployed" and project.summary()["evaluation"]["metrics"]["sqnr_db"] > 10
    written = written_operators(read_model((project / "out/bundle/model.tflite").read_bytes()))
    in_float = {operator.name for operator in written if TYPES[operator.output.type] == "float32"}
    assert in_float <= {"DEQUANTIZE", "CONCATENATION", "RESHAPE", "TRANSPOSE"}  # only the joining of its output
