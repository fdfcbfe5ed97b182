"""A bundle's predict.py, which stands alone, against the code that prepared and judged its frames."""

import json
import runpy
from functools import partial
from itertools import product

import numpy as np
import pytest
from PIL import Image

from edgeship.cli import predicting
from edgeship.errors import UserError
from edgeship.frames.classes import Classes, class_names
from edgeship.frames.inputs import ModelInput
from edgeship.frames.settings import Preprocess
from edgeship.graph import runtime
from edgeship.results.bundle import MANIFEST
from edgeship.targets import predict
from edgeship.targets.base import Built
from edgeship.targets.bundle import seal
from edgeship.targets.describing import describe
from edgeship.targets.onnxruntime.target import OnnxRuntime
from support import detectors

RAW = {"channels": "rgb", "mean": [0.0], "scale": [1 / 255], "interpolation": "nearest"}


@pytest.mark.parametrize(
    ("resize", "channels"), list(product(["stretch", "crop", "letterbox"], ["rgb", "bgr", "grey"]))
)
def test_it_prepares_a_picture_and_maps_answers_back_as_the_gate_does(resize, channels):
    random = np.random.default_rng(0)
    for _ in range(12):
        height, width = random.integers(8, 40, 2).tolist()
        depth = 1 if channels == "grey" else 3
        shape = (1, depth, height, width) if random.integers(2) else (1, height, width, depth)
        settings = Preprocess(
            resize=resize,
            channels="rgb" if depth == 1 else channels,
            mean=random.uniform(0, 128, depth).tolist(),
            scale=random.uniform(0.01, 0.1, depth).tolist(),
            interpolation=str(random.choice(["nearest", "bilinear", "bicubic"])),
            pad_at=str(random.choice(["centre", "corner"])),
            crop_fraction=0.875,
        )
        port = ModelInput("x", shape, "float32", settings, fold=bool(random.integers(2)))
        picture = Image.fromarray(random.integers(0, 256, (*random.integers(5, 90, 2), 3), np.uint8))
        piece, placed = port.piece(picture, 1, ""), predict.place(picture.size, port.record())
        frame = predict.preprocess(picture, placed, port.record(), predict.planes_for(port.record()))
        np.testing.assert_allclose(frame, port.value(piece)[0], atol=1e-5)
        corners, mask = random.uniform(-5, 45, (6, 4)), random.integers(0, 9, (7, 11))
        np.testing.assert_allclose(predict._in_picture(corners, placed), piece.geometry.to_picture(corners), atol=1e-9)
        same = predict._over_picture(mask, placed) == over_picture(mask, piece.geometry)
        assert same.mean() > 0.9  # a pixel's centre may lie on the border of two cells


def over_picture(mask, geometry):
    centres = np.stack(np.meshgrid(*map(np.arange, geometry.picture)), axis=-1) + 0.5
    cells = np.floor((centres * geometry.scale + geometry.offset) / geometry.model * mask.shape[::-1]).astype(int)
    seen = ((cells >= 0) & (cells < mask.shape[::-1])).all(axis=-1)
    columns, rows = np.moveaxis(cells * seen[..., None], -1, 0)
    return np.where(seen, mask[rows, columns], predict.UNSEEN)


def sealed(folder, model, head, size, names):
    """The bundle of a float model, in folder/out."""
    bundle = folder / "out/bundle"
    bundle.mkdir(parents=True)
    model.rename(bundle / "model.onnx")
    session = runtime.session(bundle / "model.onnx")
    ports = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    io = {role: [{"name": x.name, "shape": x.shape, "dtype": "float32"} for x in each] for role, each in ports.items()}
    name, shape = io["inputs"][0]["name"], (1, 3, *size)
    recipe = ModelInput(name, shape, "float32", Preprocess(resize="letterbox", pad_value=0, **RAW), False).record()
    target, task = OnnxRuntime("onnxruntime"), {"heads": [head], "batch": 1}
    description = describe(bundle, target, io, {"inputs": {name: recipe}}, task, lambda count: names, {})
    built, frames = Built({"name": "onnxruntime", "model": "model.onnx"}), [{name: np.zeros(shape, np.float32)}]
    manifest = seal(bundle, target, built, io, frames, description=description)
    MANIFEST.write(bundle, manifest | {"task": task})


@pytest.fixture
def answers(tmp_path, monkeypatch, capsys):
    def of(*words):
        predicting.predict(list(words), as_json=True)
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    return of


def test_boxes_come_in_the_pictures_own_pixels(tmp_path, answers):
    head, _ = detectors.settle(tmp_path, detectors.yolox)
    sealed(tmp_path, tmp_path / "detector.onnx", head, (detectors.HEIGHT, detectors.WIDTH), ["cat", "", "dog"])
    picture = Image.new("RGB", (2 * detectors.WIDTH, 2 * detectors.HEIGHT - 40))  # 10 rows of padding above
    picture.save("empty.png")
    picture.paste((255, 0, 0), (96, 12, 98, 14))
    picture.save("a=b.png")
    found, empty = answers("a=b.png", "empty.png", "out=out")
    [box] = found["boxes"]
    assert box["name"] == "dog" and box["box"] == pytest.approx([80, 0, 144, 88], abs=0.1) and empty["boxes"] == []
    assert Image.open(found["drawing"]).size == picture.size


@pytest.mark.parametrize(("anchors", "given"), [(None, "outputs"), (detectors.ANCHORS, "boxes")])
def test_no_boxes_are_decoded_with_made_up_anchors(tmp_path, answers, anchors, given):
    head, _ = detectors.settle(tmp_path, detectors.yolov5_maps, format="yolov5", anchors=anchors)
    sealed(tmp_path, tmp_path / "detector.onnx", head, (detectors.HEIGHT, detectors.WIDTH), [])
    Image.new("RGB", (detectors.WIDTH, detectors.HEIGHT)).save("a.png")
    assert {"outputs", "boxes"} & set(answers("a.png")[0]) == {given}


def test_no_boxes_are_decoded_from_rows_of_an_unknown_form(tmp_path, answers):
    head, _ = detectors.settle(tmp_path, detectors.rows)
    head["layout"]["form_assumed"] = True
    sealed(tmp_path, tmp_path / "detector.onnx", head, (detectors.HEIGHT, detectors.WIDTH), [])
    Image.new("RGB", (detectors.WIDTH, detectors.HEIGHT)).save("a.png")
    assert "boxes" not in answers("a.png")[0]


IDS = Classes(["cat", "dog"], "the labels", [1, 3])


@pytest.mark.parametrize(
    ("count", "background", "classes", "expected"),
    [
        (2, "first", Classes(["nothing", "cat", "dog"]), ["cat", "dog"]),
        (1, "first", Classes(["nothing", "face"]), ["face"]),
        (2, "last", Classes(["cat", "dog", "nothing"]), ["cat", "dog"]),
        (2, "first", Classes(["cat", "dog"]), ["cat", "dog"]),
        (3, "first", IDS, ["cat", "", "dog"]),
        (4, None, IDS, ["", "cat", "", "dog"]),
        (3, None, Classes(["a", "b", "c", "d"]), []),
        (3, None, Classes(["a", "b"]), []),
    ],
)
def test_a_detectors_names_are_by_the_index_that_its_decoder_gives(tmp_path, count, background, classes, expected):
    head, sample = detectors.settle(tmp_path, detectors.yolox)
    head["layout"] |= {"classes": count, "background": background}
    classes.write(tmp_path)
    io = {"inputs": [], "outputs": [{"name": name, "shape": list(x.shape)} for name, x in sample.items()]}
    task, names = {"heads": [head], "batch": 1}, partial(class_names, tmp_path)
    assert describe(tmp_path, OnnxRuntime("onnxruntime"), io, {"inputs": {}}, task, names, {})["classes"] == expected


def colours(folder, task):
    """A model whose classes are red, green and blue."""
    g = detectors.Net()
    scores = g.op("Mul", g.image, np.float32(10))
    output = scores if task == "segmentation" else g.op("Flatten", g.op("GlobalAveragePool", scores))
    head = {"task": task, "outputs": [output.name], "scores": "logits", "axis": 1}
    sealed(folder, g.save(folder, [output]), head, (detectors.HEIGHT, detectors.WIDTH), ["red", "green", "blue"])
    picture = Image.new("RGB", (30, 60), "blue")
    picture.paste("lime", (0, 0, 30, 15))
    picture.save(folder / "flag.png")


def test_labels_a_mask_and_plain_numbers(tmp_path, answers):
    for task in ("classification", "segmentation", "regression"):
        (tmp_path / task).mkdir()
        colours(tmp_path / task, task)
    [labelled], [masked], [plain] = (
        answers(f"{task}/flag.png", f"out={task}/out") for task in ("classification", "segmentation", "regression")
    )
    assert [label["name"] for label in labelled["labels"]] == ["blue", "green", "red"]
    assert sum(label["score"] for label in labelled["labels"]) == pytest.approx(1)
    mask = np.load(masked["mask"])
    assert mask.shape == (60, 30) and (mask[:14] == 1).all() and (mask[16:] == 2).all()
    assert np.shape(*plain["outputs"].values()) == (1, 3)


def test_each_frame_of_a_video(tmp_path, answers):
    import av

    colours(tmp_path, "classification")
    with av.open("clip.mp4", "w") as file:
        stream = file.add_stream("mpeg4", rate=5, width=48, height=32)
        for colour in ("red", "blue", None):
            file.mux(stream.encode(colour and av.VideoFrame.from_image(Image.new("RGB", (48, 32), colour))))
    assert [(each["frame"], each["labels"][0]["name"]) for each in answers("clip.mp4")] == [(0, "red"), (1, "blue")]


def test_what_cannot_be_predicted_gets_a_remedy(tmp_path, answers):
    (tmp_path / "text.jpg").write_text("no picture")
    for words, message in ([], "No picture"), (["gone.jpg"], "is no file"), (["text.jpg"], "edgeship run"):
        with pytest.raises(UserError, match=message):
            answers(*words)
    colours(tmp_path, "classification")
    with pytest.raises(UserError, match="unreadable"):
        answers("text.jpg")
    model = runpy.run_path("out/bundle/predict.py")["load"]("out/bundle")
    for wrong in np.zeros((9, 9, 3), np.float32), np.zeros((3, 9, 9), np.uint8):
        with pytest.raises(ValueError, match="RGB bytes"):
            model(wrong)
