"""What param.yaml and dataset.yaml tell TI's board apps."""

import pytest
import yaml

from edgeship.targets.tidl import apps, package
from support import graphs


def columns(output, width, start, stop):
    return [{"output": output, "width": width, "inner": 1, "start": start, "stop": stop}]


@pytest.mark.parametrize(
    ("outputs", "head", "task_type", "order"),
    [
        ("float[1,5] y", {"task": "classification"}, "classification", None),
        ("float[1,5] y", {"task": "regression"}, "other", None),
        ("float[1,3,4,4] y", {"task": "segmentation", "scores": "logits"}, "other", None),
        ("float[1,1,4,4] y", {"task": "segmentation", "scores": "indices"}, "segmentation", None),
        (
            "float[1,9,6] y",
            {
                "task": "detection",
                "layout": {
                    "shapes": {"y": [1, 9, 6]}, "coding": "yxyx", "normalised": False,
                    "classes": None, "background": None,
                    "boxes": columns("y", 6, 0, 4), "scores": columns("y", 6, 4, 5), "labels": columns("y", 6, 5, 6),
                },
            },
            "detection",
            [1, 0, 3, 2, 5, 4],
        ),
    ],
)  # fmt: skip
def test_the_apps_are_given_a_task_that_they_have_or_the_user_is_told(tmp_path, outputs, head, task_type, order):
    source = graphs.write(tmp_path, f"({outputs.replace(' y', ' x')}) => ({outputs})", "y = Relu(x)")
    graph = graphs.imported(source).model.graph
    answers = apps.answers_of(graph, {"heads": [head]}, None)
    package.write(tmp_path, graph, None, "am68a", answers, ["cat", "", "dog"])
    parameters = yaml.safe_load((tmp_path / "param.yaml").read_text())
    assert parameters["task_type"] == task_type
    assert parameters["postprocess"].get("formatter", {}).get("src_indices") == order
    assert ("read its outputs" in apps.shortcomings(graph, None, answers)[0]) == (task_type == "other")
    assert yaml.safe_load((tmp_path / "dataset.yaml").read_text())["categories"][2] == {"id": 2, "name": "dog"}


@pytest.mark.parametrize(
    ("answers", "names", "told"),
    [
        (apps.AppAnswers("classification", classes=2), ["cat", "dog"], 0),
        (apps.AppAnswers("detection", classes=2), [], {0: 0, 1: 1}),
        (apps.AppAnswers("detection", classes=2, first_label=1), ["cat", "dog"], {1: 0, 2: 1}),
        (apps.AppAnswers("detection", classes=2, first_label=1), ["nothing", "cat", "dog"], {0: 0, 1: 1, 2: 2}),
        (apps.AppAnswers("detection"), ["cat", "dog"], {label: label for label in range(1000)}),
    ],
)
def test_a_detector_has_a_table_of_every_label_that_it_may_give(tmp_path, answers, names, told):
    graph = graphs.imported(graphs.write(tmp_path, "(float[1,5] x) => (float[1,5] y)", "y = Relu(x)")).model.graph
    package.write(tmp_path, graph, None, "am68a", answers, names)
    assert yaml.safe_load((tmp_path / "param.yaml").read_text())["metric"]["label_offset_pred"] == told


@pytest.mark.parametrize(
    ("task_type", "resize", "channels", "cannot"),
    [
        ("classification", "crop", 3, None),
        ("detection", "stretch", 3, None),
        ("detection", "letterbox", 3, "letterbox a picture"),
        ("segmentation", "crop", 3, "crop a picture"),
        ("classification", "stretch", 1, "anything but a colour picture"),
    ],
)
def test_the_user_is_told_of_preprocessing_that_the_apps_lack(tmp_path, task_type, resize, channels, cannot):
    graph = graphs.imported(graphs.write(tmp_path, "(float[1,5] x) => (float[1,5] y)", "y = Relu(x)")).model.graph
    told = apps.shortcomings(graph, {"resize": resize, "mean": [0] * channels}, apps.AppAnswers(task_type))
    assert cannot in told[0] if cannot else told == []
