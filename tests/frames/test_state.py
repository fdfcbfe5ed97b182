"""Finding state, and the sequences on which a model with state is calibrated and judged."""

from functools import partial

import numpy as np
import onnx_ir as ir
import pytest

from edgeship.errors import UserError
from edgeship.frames.classes import Classes
from edgeship.frames.closed_loop import closed_loop
from edgeship.frames.frameset import FrameSet
from edgeship.frames.inputs import model_inputs
from edgeship.frames.labels.labelled import Labelled
from edgeship.frames.listing import listing
from edgeship.frames.recorded_state import recorded_state
from edgeship.frames.sequence import LONG, split_sequence, without_recorded_state
from edgeship.frames.settings import FrameSettings, Preprocess
from edgeship.frontends.reading import read_model
from edgeship.frontends.state import feedable, find_state
from support import streams
from support.graphs import write

STATE = {"s": "t"}


def summing(folder, first, second):
    signature = f"(float[1,4] x, float[1,3] {first}) => (float[1,2] y, float[1,3] {second})"
    body = f"a = MatMul(x, w) {second} = Add(a, {first}) y = MatMul({second}, v)"
    return ir.load(write(folder, signature, body, w=(4, 3), v=(3, 2))).graph


@pytest.mark.parametrize(
    "names", ["state stateN", "h hn", "c0 cn", "r1i r1o", "cache next_cache", "in_state_2 out_state_2"]
)
def test_state_is_known_by_its_names(tmp_path, names):
    assert find_state(summing(tmp_path, *names.split()), None) == (dict([names.split()]), {})


@pytest.mark.parametrize("names", ["input_2 output_2", "image_in image_out", "prev_frame next_frame"])
def test_what_may_be_state_is_left_to_the_user(tmp_path, names):
    graph, pair = summing(tmp_path, *names.split()), dict([names.split()])
    assert find_state(graph, None) == ({}, pair)
    assert find_state(graph, pair) == (pair, {})
    assert find_state(graph, {}) == ({}, {})


def test_state_is_known_by_its_recurrent_layer(tmp_path):
    graph = read_model(streams.lstm(tmp_path, "input_2", "stack_7")).model.graph
    assert find_state(graph, None) == ({"input_2": "stack_7"}, {})


def test_a_counter_is_asked_about_and_the_signal_is_not(tmp_path):
    signature = "(float[1,4] x, float[1] offset) => (float[1,4] y, float[1] next_offset)"
    graph = ir.load(write(tmp_path, signature, "next_offset = Add(offset, step) y = Mul(x, offset)", step=(1,))).graph
    assert find_state(graph, None) == ({}, {"offset": "next_offset"})


def test_two_pictures_and_one_result_have_no_state(tmp_path):
    graph = ir.load(write(tmp_path, "(float[1,4] left, float[1,4] h) => (float[1,4] y)", "y = Add(left, h)")).graph
    assert find_state(graph, None) == ({}, {})


class Recording(list):
    inputs = ("a", "b")


def cell(feed):
    return {"y": np.tanh(feed["a"] / 4 + feed["b"] * 0.9)}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("given", ["recorded", "thinned", "zeros", "a second signal"])
def test_a_lone_output_may_be_state_unless_the_frames_hold_something_else(tmp_path, given, seed):
    graph = ir.load(write(tmp_path, "(float[1,4] a, float[1,4] b) => (float[1,4] y)", "y = Add(a, b)")).graph
    random = np.random.default_rng(seed)
    signal, states = random.normal(size=(2000, 1, 4)), [np.zeros((1, 4))]
    for step in signal:
        states.append(cell({"a": step, "b": states[-1]})["y"])
    second = {"zeros": 0 * signal, "a second signal": random.normal(size=signal.shape)}.get(given, states)
    steps = random.permutation(2000)[:32] if given == "thinned" else range(32)
    found = recorded_state(feedable(graph, {}), Recording({"a": signal[at], "b": second[at]} for at in steps), cell)
    assert found == ({} if given == "a second signal" else {"b": "y"})


def test_a_pair_of_pictures_is_no_state_though_the_result_is_like_them_unless_one_follows_from_the_last():
    def blend(feed):
        return {"y": 0.6 * feed["a"] + 0.8 * feed["b"]}

    pairs, random = [["b", "y"], ["a", "y"]], np.random.default_rng(0)
    frames = Recording({name: random.normal(size=(1, 64)) for name in "ab"} for _ in range(32))
    assert recorded_state(pairs, frames, blend) == {}
    frames[20]["b"] = blend(frames[3])["y"]
    assert recorded_state(pairs, frames, blend) == {"b": "y"}


def test_a_cell_that_gives_only_its_two_states_is_asked_about_both(tmp_path):
    signature = "(float[1,4] x, float[1,3] a, float[1,2] b) => (float[1,3] p, float[1,2] q)"
    body = "m = MatMul(x, w) p = Add(m, a) n = MatMul(p, v) q = Add(n, b)"
    graph = ir.load(write(tmp_path, signature, body, w=(4, 3), v=(3, 2))).graph
    assert find_state(graph, None) == ({}, {"a": "p", "b": "q"})


@pytest.mark.parametrize(
    ("stated", "cause"), [({"u": "t"}, "no input"), ({"s": "u"}, "no output"), ({"s": "y"}, "cannot be fed")]
)
def test_a_wrong_pair_is_refused(tmp_path, stated, cause):
    with pytest.raises(UserError, match=cause):
        find_state(summing(tmp_path, "s", "t"), stated)


def counted(path, steps):
    np.save(path, np.repeat(np.arange(steps, dtype=np.float32), 2).reshape(steps, 1, 2))
    return path


def sets(path, out, heldout=None):
    ports = [{"name": name, "shape": [1, 2], "dtype": "float32"} for name in "xs"]
    inputs = model_inputs(ports, Preprocess(), False)
    first, last = (
        without_recorded_state(listing(str(each), "frames.path").entries, inputs, STATE)
        for each in (path, heldout or path)
    )
    out.mkdir()
    split_sequence(Labelled(last, Classes()), first if heldout else None, inputs, STATE, FrameSettings(), out)
    return FrameSet(out / "calibration"), FrameSet(out / "heldout")


def times(frames):
    return [int(feed["x"][0, 0]) for feed in frames]


def test_a_short_recording_is_played_in_order_until_it_is_long_and_counts_once(tmp_path):
    (tmp_path / "in").mkdir()
    counted(tmp_path / "in/x.npy", 300)
    np.save(tmp_path / "in/s.npy", np.full((300, 1, 2), 999, np.float32))
    calibration, heldout = sets(tmp_path / "in", tmp_path / "out")
    played, once = times(heldout), sorted(set(times(heldout)))
    assert played == (once * 10)[:LONG]
    assert once[-1] < 300 and set(once).isdisjoint(times(calibration))
    assert len(set(heldout.groups)) == -(-len(once) // 16)
    assert heldout.state == STATE and not heldout[5]["s"].any()


def test_the_calibration_steps_cannot_be_held_out(tmp_path):
    path = counted(tmp_path / "x.npy", 20)
    with pytest.raises(UserError, match="would prove nothing"):
        sets(path, tmp_path / "out", heldout=path)


def add(feed):
    return {"y": feed["s"], "t": feed["s"] + feed["x"]}


FRAMES = [{"x": np.array(x), "s": np.array(100)} for x in (1, 2, 3)]


def test_a_closed_loop_ignores_recorded_state():
    assert list(closed_loop(partial(map, add), STATE)(FRAMES)) == [{"y": 0}, {"y": 1}, {"y": 3}]


def test_a_model_that_reads_ahead_is_never_given_stale_state():
    with pytest.raises(UserError, match="in batches"):
        list(closed_loop(lambda frames: map(add, list(frames)), STATE)(FRAMES))
