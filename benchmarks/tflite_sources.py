"""Published TFLite models as the source of `edgeship run`, with default settings, on three targets.

--models holds yolox_nano_float16.tflite, and eight files from the `mediapipe` 0.10.14 wheel. YOLOX calibrates on the
training half of --coco and is scored on the other. The others get what their pipelines would give them: squares around
COCO's labelled people, and the faces, eyes and hands that MediaPipe's float models find. The error is the largest
difference between LiteRT's outputs for the source and those of float.onnx, over the largest output, on 8 such pictures.
"""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import face_task
from edgeship.graph.verify.equivalence import difference
from measure import arguments, table
from whole_runs import Feed, run

TARGETS = ("onnxruntime", "litert", "ethos_u55")
LEAST_SIDE = 64  # pixels, of a person
MOST_FRAMES = 264
FACE_FINDER, POSE = "face_detection_short_range", "pose_landmark_full"
HANDS = ([15, 17, 19], [16, 18, 20])  # of a pose's points: the wrist, and the knuckles of two fingers
# task=auto cannot tell their vectors from class scores
KEYPOINTS_ONLY = ("iris_landmark", "hand_recrop", "hand_landmark_lite", POSE)
RANGES = {"unit": (0, 1), "inception": (-1, 1), "yolo": (0, 255)}
# Each model's pictures, and its preprocessing.
MODELS = {
    "selfie_segmentation": ("people", "unit"),
    "selfie_segmentation_landscape": ("people", "unit"),
    POSE: ("people", "unit"),
    FACE_FINDER: ("heads", "inception"),
    "face_landmark": ("faces", "unit"),
    "iris_landmark": ("eyes", "unit"),
    "hand_recrop": ("hands", "unit"),
    "hand_landmark_lite": ("hands", "unit"),
    "yolox_nano_float16": ("coco", "yolo"),
}


class Source:
    def __init__(self, models: Path, name: str) -> None:
        self.interpreter = Interpreter(str(models / f"{name}.tflite"))
        self.interpreter.allocate_tensors()
        [self.port], self.range = self.interpreter.get_input_details(), RANGES[MODELS[name][1]]

    def tensor(self, picture: Image.Image) -> np.ndarray:
        sizes = self.port["shape"][1:].tolist()
        channel_axis = sizes.index(3)
        pixels = np.array(picture.convert("RGB").resize([size for size in reversed(sizes) if size != 3]))
        return np.interp(np.moveaxis(pixels, 2, channel_axis), (0, 255), self.range)[None].astype(np.float32, order="C")

    def __call__(self, picture: Image.Image) -> Feed:
        self.interpreter.set_tensor(self.port["index"], self.tensor(picture))
        self.interpreter.invoke()
        return {
            port["name"]: self.interpreter.get_tensor(port["index"]) for port in self.interpreter.get_output_details()
        }


def square(picture: Image.Image, centre: np.ndarray, side: float) -> Image.Image:
    return picture.crop((*(centre - side / 2), *(centre + side / 2)))


def crops(coco: Path, finder: Source) -> Iterator[tuple[str, Image.Image]]:
    centres = face_task.anchors(896) / finder.port["shape"][1]
    for path in sorted(coco.glob("images/*/*.jpg")):
        picture, labels = Image.open(path).convert("RGB"), coco / "labels" / path.parent.name / f"{path.stem}.txt"
        for line in labels.read_text().splitlines() if labels.exists() else ():
            kind, *box = map(float, line.split())
            centre, size = np.reshape(box, (2, 2)) * picture.size
            if kind or size.max() < LEAST_SIDE:
                continue
            yield "people", square(picture, centre, 1.25 * size.max())
            head = square(picture, centre - [0, (size[1] - size.min()) / 2], 1.2 * size.min())
            found = finder(head)
            best = found["classificators"].argmax()
            if found["classificators"].max() > 0:
                offsets = found["regressors"][0, best].reshape(-1, 2) / finder.port["shape"][1]
                middle, _, left, right, *_ = (centres[best] + offsets) * head.width
                side = offsets[1, 0] * head.width
                yield from [("heads", head), ("faces", square(head, middle, 1.5 * side))]
                yield from (("eyes", square(head, eye, 0.45 * side)) for eye in (left, right))


def save_hands(models: Path, folder: Path) -> None:
    pose = Source(models, POSE)
    (folder / "hands").mkdir()
    for path in sorted((folder / "people").iterdir()):
        person = Image.open(path)
        points = pose(person)["Identity"].reshape(-1, 5)
        for side, hand in enumerate(points[each] for each in HANDS):
            wrist, *knuckles = hand[:, :2] / pose.port["shape"][1] * person.width
            centre = np.mean(knuckles, 0)
            if hand[0, 3] > 0 and (size := 5 * np.linalg.norm(centre - wrist)) > LEAST_SIDE / 4:  # visible
                square(person, centre, size).save(folder / f"hands/{path.stem}_{side}.jpg", quality=95)


def save_crops(coco: Path, models: Path, folder: Path) -> None:
    for index, (kind, picture) in enumerate(crops(coco, Source(models, FACE_FINDER))):
        (folder / kind).mkdir(exist_ok=True)
        if len(list((folder / kind).iterdir())) < MOST_FRAMES:
            picture.save(folder / kind / f"{index}.jpg", quality=95)
    save_hands(models, folder)


def measure(name: str, target: str, models: Path, coco: Path, folder: Path) -> list[object]:
    kind, preprocess = MODELS[name]
    pictures = coco / "images/train2017" if kind == "coco" else folder / kind
    settings = [f"model.path={models / name}.tflite", f"frames.path={pictures}", f"preprocess={preprocess}"]
    if kind == "coco":
        settings += ["preprocess.channels=bgr", "preprocess.divisor=1", "preprocess.pad_at=corner"]
        settings += [f"evaluate.frames={coco}/images/val2017", f"evaluate.labels={coco}/labels/val2017"]
    else:
        settings += ["preprocess.resize=stretch", *(["task=regression"] if name in KEYPOINTS_ONLY else [])]
    if kind == "heads":
        shutil.copy(face_task.__file__, folder)
        settings += ["task.code=face_task:BestFace"]
    done = run(folder, *settings, f"target={target}")
    source, imported, errors = Source(models, name), onnxruntime.InferenceSession(folder / "out/float.onnx"), []
    for picture in map(Image.open, sorted(pictures.iterdir())[:8]):
        expected = source(picture)
        errors += map(
            difference, expected.values(), imported.run(list(expected), {source.port["name"]: source.tensor(picture)})
        )
    return [name, target, f"{max(errors):.0e}", done.verdict, done.figures, done.cpu_seconds]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help="only these models")
    args = parser.parse_args()
    models, coco = args.models.resolve(), args.coco.resolve()
    with tempfile.TemporaryDirectory() as folder:
        save_crops(coco, models, Path(folder))
        rows = [measure(name, target, models, coco, Path(folder)) for name in args.names for target in TARGETS]
    table("TFLite sources", ["Model", "Target", "Error", "Verdict", "The gate's figures", "CPU seconds"], rows)
