import numpy as np
import pytest

from edgeship.frames import stand_ins as making
from edgeship.frames.liveliness import Liveliness


class Frames(list):
    def __init__(self, frames, **state):
        super().__init__(frames)
        self.state = state


def stand_ins(real, count, model):
    return making.stand_ins(real, count, Liveliness(Frames(real), model))


def scenes(shape, dtype):
    """A fixed camera: every frame is one smooth scene."""
    random = np.random.default_rng(0)
    scene = np.sin(np.linspace(0, 60, int(np.prod(shape)))).reshape(shape) * 100 + 128
    return [{"x": (scene + random.normal(size=shape)).astype(dtype)} for _ in range(5)]


@pytest.mark.parametrize("shape", [(1, 3, 32, 48), (2, 32, 48, 3), (1, 28, 28), (1, 784), (784,), (1, 784, 1, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_they_fit_the_input_and_resemble_no_frame(shape, dtype):
    real = scenes(shape, dtype)
    made, blank = stand_ins(real, 3, dict)
    assert len({frame["x"].tobytes() for frame in made}) == 3 and not blank
    for frame, again in zip(made, stand_ins(real, 3, dict)[0]):
        assert (frame["x"].shape, frame["x"].dtype) == (shape, dtype) and (frame["x"] == again["x"]).all()
        assert np.isin(frame["x"], [each["x"] for each in real]).all()
        assert abs(np.corrcoef(frame["x"].ravel(), real[0]["x"].ravel())[0, 1]) < 0.4


def test_ids_measurements_and_constants_keep_their_places():
    real = [
        {"ids": np.arange(300)[None] * 10 + n, "size": np.float32([[n, 1000 + n]]), "rate": np.array(16000)}
        for n in range(8)
    ]
    for frame in stand_ins(real, 3, dict)[0]:
        assert (frame["ids"] // 10 == np.arange(300)).all() and len(np.unique(frame["ids"] % 10)) > 1
        assert frame["size"][0, 0] < 8 < frame["size"][0, 1] and frame["rate"].shape == () and frame["rate"] == 16000


def test_frames_are_sought_that_wake_a_quiet_output_and_one_that_stays_blank_is_named():
    real = scenes((1, 1, 32, 32), np.float32)

    def model(frame):
        x = frame["x"]
        is_real = any(x is each["x"] for each in real)
        return {"rare": x * (is_real or x[0, 0, 0, 0] > 220), "never": x * is_real}

    made, blank = stand_ins(real, 2, model)
    assert blank == ["never"] and any(model(frame)["rare"].any() for frame in made)


def watching(events, steps=64):
    return [{"x": np.float32(step in events)} for step in range(steps)]


OBJECTNESS = [{"output": "y", "width": 6, "inner": 1, "start": 4, "stop": 5}]
RARE = {
    "a mask": (lambda x: np.eye(8) * x, []),
    "a lone probability": (lambda x: np.full((1, 1), x + 1e-4), []),
    "scores beside boxes": (lambda x: np.array([[300, 200, 1e-4], [50, 100, x]]), []),
    "objectness beside offsets": (lambda x: np.array([[1, -1, 2, 0, 0, 0.9], [0, 2, 1, -1, x, 0.1]]), OBJECTNESS),
}


@pytest.mark.parametrize(("output", "scores"), RARE.values(), ids=RARE)
@pytest.mark.parametrize("event", [1, 3, 40, 63])
def test_a_real_frame_is_chosen_that_wakes_an_output_which_is_mostly_blank(output, scores, event):
    chosen = Liveliness(Frames(watching([event])), lambda frame: {"y": output(frame["x"])}, scores).real_frames(3)
    assert event in chosen and len(set(chosen) & {0, 1, 2}) == 2 + (event < 3)


def test_a_stream_is_verified_on_an_unbroken_run_in_which_something_happens():
    chosen = Liveliness(Frames(watching([500], 1024), s="t"), dict).real_frames(16)
    assert 500 in chosen and chosen == list(range(chosen[0], chosen[0] + 16))
