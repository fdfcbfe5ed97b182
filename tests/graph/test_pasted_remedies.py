"""The settings that a run offers, added to its command as a shell and Hydra read them."""

import re
import shlex

import numpy as np
import onnx_ir as ir
import pytest

from edgeship.flows import local
from edgeship.flows.project import Project
from support.graphs import write

BRANCHES = """c=Equal(a,k) h=If(c)<then_branch=t()=>(float p){p=Relu(x)}, else_branch=e()=>(float q){q=Tanh(x)}>
    y=If(b)<then_branch=t()=>(float r){r=Neg(h)}, else_branch=e()=>(float s){s=Abs(h)}>"""
SUM = "(float[1,4] x, float[1,4] a) => (float[1,2] y, float[1,4] b)", "b=Add(a,x) y=MatMul(b,w)"
# As TensorFlow, PyTorch and people name tensors.
NAMES = ["serving_default_{}:0", "onnx::Conv_{}", "{}.1", "/head/{} [0], left"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def named(path, pattern):
    model = ir.load(path)
    for value in (*model.graph.inputs, *model.graph.outputs):
        value.name = pattern.format(value.name)
    ir.save(model, path)
    return f"model.path={path}"


def offered(summary):
    """The overrides in the remedy's first sentence."""
    sentence = re.split(r"\. [A-Z]", summary["remedy"])[0]
    found = re.findall(r"'model\.\w+=(?:[^']|'\\'')*'(?!\\)|\b[a-z_.]+=[^\s']*[^\s'.,;]", sentence)
    assert found, summary["error"]
    return shlex.split(" ".join(found))


def checked(project, keys, rounds):
    """Pastes one remedy for each round, after which the check has to pass."""
    for _ in range(rounds):
        keys = [*keys, *offered(project.check(keys).summary)]
    summary = project.check(keys).summary
    assert summary["status"] != "failed", summary["error"]


@pytest.mark.parametrize("pattern", NAMES)
def test_two_branches_are_pinned_one_after_the_other(project, pattern):
    path = write(project.folder, "(float[1,40] x, int64 a, bool b) => (float y)", BRANCHES, k=16000)
    checked(project, [named(path, pattern)], rounds=2)


@pytest.mark.parametrize("pattern", NAMES)
def test_the_sizes_of_several_inputs(project, pattern):
    path = write(project.folder, "(float[1,3,?,?] x, float[1,3,?,?] a) => (float y)", "y=Add(x,a)")
    checked(project, [named(path, pattern)], rounds=1)


@pytest.mark.parametrize("given", ["{x:[1,3,224,224]}", "{x:[1,9,9,3],a:[1,3,9,9]}", "[1,3,9,9]"])
def test_sizes_over_those_that_were_given(project, given):
    path = write(project.folder, "(float[1,3,?,?] x, float[1,3,?,?] a) => (float y)", "y=Add(x,a)")
    checked(project, [f"model.path={path}", f"model.shape={given}"], rounds=1)


@pytest.mark.slow
@pytest.mark.parametrize("pattern", NAMES[::3])
def test_the_answer_that_an_input_is_state(project, pattern):
    np.save("steps.npy", np.random.default_rng(0).standard_normal((60, 1, 4), np.float32))
    keys = [named(write(project.folder, *SUM, w=(4, 2)), pattern), "frames.path=steps.npy", "quantize=none"]
    keys += ["device=none", "task=regression", "frames.count=20", "frames.max_heldout=40"]
    keys += offered(project.run(keys, local.complete_here).summary)
    assert project.run(keys, local.complete_here).summary["status"] == "compiled"


def test_what_makes_the_next_state_is_not_offered_as_a_head(project):
    signature = "(float[1,64] x, float[1,64] state) => (float[1,64] y, float[1,64] next_state)"
    path = write(project.folder, signature, "s=Add(x,state) y=MatMul(s,w) next_state=Hardmax(y)", w=(64, 64))
    keys = [f"model.path={path}", "target=litert"]
    assert "model.outputs" not in project.check(keys).summary["remedy"]
    checked(project, [*keys, "model.state={}"], rounds=1)


def test_a_target_that_has_the_layer_is_offered_in_the_middle_of_a_model(project):
    path = write(
        project.folder, "(int64[1,5] x) => (float y)", "h=Gather(table,x) y=MatMul(h,w)", table=(9, 8), w=(8, 8)
    )
    keys = [f"model.path={path}", "target=armnn"]
    assert offered(project.check(keys).summary) == ["target=litert"]
    checked(project, keys, rounds=1)


@pytest.mark.slow
def test_a_failed_gate_offers_only_settings_that_are_not_in_use(project):
    path = write(project.folder, "(float[1,16] x) => (float y)", "h=MatMul(x,w) r=Tanh(h) y=Mul(r,x)", w=(16, 16))
    np.save("frames.npy", np.random.default_rng(0).choice(np.float32([-1, -0.3, 0.4, 1]), (300, 1, 16)))
    keys = [f"model.path={path}", "frames.path=frames.npy", "task=regression", "device=none", "quantize=fast"]
    keys += ["quantize.scheme=per_tensor", "evaluate.min_sqnr_db=45"]

    def advice():
        return " ".join(
            re.findall(r"add (.*) to the command", project.run(keys, local.complete_here).summary["remedy"])
        )

    settings = advice().split()
    assert settings == ["quantize.method=solved", "quantize.scheme=per_channel", "quantize.mixed_budget=1"]
    keys += settings
    assert "error" not in project.run(keys, local.complete_here).summary
    keys += ["evaluate.min_sqnr_db=120"]
    assert advice() == ""


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_attention_mask_is_not_blamed_for_clipping(project):
    body = "u=Reshape(mask,dims) c=Cast<to=1>(u) s=Sub(one,c) m=Mul(s,lowest) a=Add(x,m) y=Softmax(a)"
    constants = {"dims": [1, 1, 1, 16], "one": 1.0, "lowest": np.finfo(np.float32).min}
    path = write(project.folder, "(float[1,2,16,16] x, int64[1,16] mask) => (float y)", body, **constants)
    rng = np.random.default_rng(0)
    mask = np.int64(np.arange(16) < rng.integers(2, 17, (100, 1, 1)))
    np.savez("frames.npz", x=rng.standard_normal((100, 1, 2, 16, 16), np.float32), mask=mask)
    keys = [f"model.path={path}", "frames.path=frames.npz", "task=regression", "device=none"]
    summary = project.run(keys, local.complete_here).summary
    assert summary["status"] == "compiled" and summary["evaluation"]["metrics"]["clipped"] < 0.005


def test_a_cache_that_grows_is_not_judged_on_recorded_states_unasked(project):
    signature = "(float[1,4] x, float[3,4] past_cache) => (float[4,2] y, float[4,4] present_cache)"
    path = write(
        project.folder, signature, "present_cache=Concat<axis=0>(past_cache,x) y=MatMul(present_cache,w)", w=(4, 2)
    )
    rng = np.random.default_rng(0)
    np.savez("steps.npz", x=rng.random((20, 1, 4)), past_cache=rng.random((20, 3, 4)))
    keys = [f"model.path={path}", "frames.path=steps.npz", "quantize=none", "device=none", "task=regression"]
    summary = project.run(keys, local.complete_here).summary
    assert "another size" in summary["cause"]
    assert project.run([*keys, *offered(summary)], local.complete_here).summary["status"] == "compiled"
