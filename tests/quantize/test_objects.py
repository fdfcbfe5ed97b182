"""A detector's precision is spent where it finds objects."""

import numpy as np
import pytest

from edgeship.quantize.calibration.objects import Objects, importance


def columns(start, stop, inner):
    return [{"output": "y", "width": 8, "inner": inner, "start": start, "stop": stop}]


def layout_and_outputs(rows_last):
    rows = np.tile(np.float32([10, 10, 8, 8, -9, -9, -9, -9]), (50, 1))
    rows[7], rows[20] = [16, 48, 8, 8, 3, -9, 0, -9], [48, 16, 32, 32, 3, 0, -9, -9]
    outputs, inner = np.ascontiguousarray(rows.T if rows_last else rows)[None], 50 if rows_last else 1
    layout = {
        "size": [64, 64], "shapes": {"y": list(outputs.shape)}, "levels": [], "coding": "xywh",
        "boxes": columns(0, 4, inner), "objectness": columns(4, 5, inner), "scores": columns(5, 8, inner), "labels": [],
        "box_activation": "none", "activation": "sigmoid", "normalised": False, "background": None, "classes": 3,
        "best_class_only": False, "nms": {"iou": 0.6, "min_score": 0.001, "max_per_class": 9, "across_classes": False},
    }  # fmt: skip
    return layout, {"y": outputs}


@pytest.mark.parametrize("rows_last", [False, True])
def test_only_the_rows_of_objects_matter_and_a_small_box_most(rows_last):
    found = importance(*layout_and_outputs(rows_last))["y"][0]
    rows = found.T if rows_last else found
    assert np.square(rows[[7, 20]]).sum() > 0.999 * np.square(rows).sum()
    assert rows[7, 0] > 2.5 * rows[20, 0] and rows[7, 6] > 100 * rows[7, 5]


@pytest.mark.parametrize("background", ["first", "last"])
def test_before_a_softmax_the_background_matters_where_there_is_an_object(background):
    """A score in doubt moves as much with the background's logit as with its own."""
    layout, outputs = layout_and_outputs(False)
    layout |= {"objectness": [], "scores": columns(4, 8, 1), "activation": "softmax", "background": background}
    nothing, found = (4, 7) if background == "first" else (7, 4)
    rows = outputs["y"][0]
    rows[:, 4:], rows[:, nothing], rows[7, found] = -9, 2, 2
    matters = importance(layout, outputs)["y"][0]
    assert matters[7, nothing] == pytest.approx(matters[7, found], rel=0.01)
    assert matters[7, nothing] > 20 * matters[8, nothing]


def test_samples_are_taken_within_the_boxes_whatever_their_size():
    layout, outputs = layout_and_outputs(False)
    y, x = 64 * Objects(layout).places(outputs, np.random.default_rng(0)).T
    small, large = (abs(x - 16) <= 4) & (abs(y - 48) <= 4), (abs(x - 48) <= 16) & (abs(y - 16) <= 16)
    assert (small | large).all() and 0.4 < small.mean() < 0.6
