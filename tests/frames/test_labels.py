import contextlib
import json
import random

import numpy as np
import pytest
from PIL import Image

from edgeship.errors import UserError
from edgeship.frames.classes import Classes, class_names, model_classes
from edgeship.frames.labels.files import label_files
from edgeship.frames.labels.labelled import labelled
from edgeship.frames.listing import listing
from edgeship.stages.frames import STAGE

PETS = ["cat", "dog", "emu"]


def number(name):
    return int(name.removesuffix(".png").split("/")[-1])


def truths(got):
    return {number(name): got.heldout.truth(frame) for frame, name in enumerate(got.heldout.samples)}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path,label,note", "{0}.png,{1},checked"),
        ("Label;Path", "{1};{0}.png"),
        ("label path", "{1} {0}.png"),
        ('\ufeffOur pets\n\n"ID"\t"Class name"\t"File Name"', '{0}\t{2}\t"{0}.png"\r'),
        (",image,class_name,class_id", "{0},{0}.png,ignored,{1}.0"),
        ("file,breed", "{0}.png,{1}"),
    ],
)
def test_a_header_says_which_column_is_which(run, photos, header, row):
    folder = photos(6)
    table = write(folder / "a.csv", "\n".join([header, *(row.format(n, n % 3, PETS[n % 3]) for n in range(6))]))
    for got in (run(table), run(folder, labels=table)):
        assert got.heldout.labels == [number(name) % 3 for name in got.heldout.samples]


def test_several_classes_and_values(run, photos):
    folder = photos(6)
    got = run(write(folder / "a.csv", "path,tags\n" + "".join(f'{n}.png,"{"emu, cat" * (n % 2)}"\n' for n in range(6))))
    assert (got.heldout.label_kind, class_names(got.out)) == ("classes", ["cat", "emu"])
    assert all(truth.classes == (0, 1) * (n % 2) for n, truth in truths(got).items())
    got = run(write(folder / "a.csv", "value_x,path,value_y\n" + "".join(f"{n}.5,{n}.png,-1\n" for n in range(6))))
    assert all(truth.values.tolist() == [n + 0.5, -1] for n, truth in truths(got).items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\n0.png,1\n1.png,\n", "Line 3 .* no label"),
        ("path,label\n0.png,1\ngone.png,1\n", "Line 3 .* 'gone.png'"),
        ("path,label\n0.png,1,2\n", "more fields"),
        ("path,label\n0.png,-1\n", "counted from 0"),
        ("path,label\n0.png,cat\n1.png,NaN\n", "Line 3 .* 'NaN'"),
        ("path,label\n0.png,0\n1.png,about 1\n", "all other labels are indices"),
        ("path,label,class\n0.png,1,2\n", "each could be the label"),
        ("path;value\n0.png;1,5\n", "point for decimals"),
    ],
)
def test_bad_tables(run, photos, text, message):
    with pytest.raises(UserError, match=message):
        run(write(photos() / "a.csv", text))


def test_folders_are_classes_where_they_fit_the_model(run, photos):
    folder = photos(12, name=lambda n: f"{['train', 'val'][n % 2]}/{PETS[n % 3]}/{n}.png")
    got = run(folder, classes=3)
    assert class_names(got.out, 3) == PETS
    assert got.heldout.labels == [number(name) % 3 for name in got.heldout.samples]
    got = run(folder, classes=5, metadata={"names": "{0: 'Emu', 1: 'ant', 2: 'Dog', 3: 'bee', 4: 'Cat'}"})
    assert got.heldout.labels == [4 - 2 * (number(name) % 3) for name in got.heldout.samples]
    for settings in ({"classes": 2}, {"classes": 9}, {}, {"classes": 3, "labels": "none"}):
        assert run(folder, **settings).heldout.label_kind is None
    with pytest.raises(UserError, match="names 3 classes, and the model has 9"):
        class_names(run(folder, classes=9, labels=folder).out, 9)


def test_numbered_folders_keep_their_numeric_order(run, photos):
    got = run(photos(11, name=lambda n: f"{n + 1}/{n}.png"), classes=11)
    assert got.heldout.labels == [number(name) for name in got.heldout.samples]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "\ufeffno\r\n\r\ncar\r\n\r\n"),
        ("data.yaml", "names:\n  2: car\n  0: no\n"),
        ("config.json", '{"id2label": {"0": "no", "2": "car"}}'),
    ],
)
def test_a_blank_name_keeps_its_index_and_a_wrong_count_is_an_error(tmp_path, name, text):
    model_classes(write(tmp_path / name, text), {"names": "['other']"}).write(tmp_path)
    assert class_names(tmp_path) == class_names(tmp_path, 3) == ["no", "", "car"]
    with pytest.raises(UserError, match="classes, and the model has 5"):
        class_names(tmp_path, 5)


def coco(count, **changes):
    boxes = [{"image_id": n, "category_id": 7, "bbox": [n, 4, 8, 8], "iscrowd": n % 2} for n in range(count)]
    return json.dumps(
        {
            "images": [{"id": n, "file_name": f"a\\{n}.jpg", "width": 32, "height": 16} for n in range(count)],
            "categories": [{"id": 7, "name": "dog"}, {"id": 1, "name": "cat"}],
            "annotations": [box | changes for box in boxes],
        }
    )


def yolo(folder, count=6):
    for n in range(count):
        box, outline = f"1 {(n + 4) / 32} .5 .25 .5", f"1.0 {n / 32} .25 {(n + 8) / 32} .25 {n / 32} .75"
        write(folder / "labels/val" / f"{n}.txt", [box, outline, f"{box} 0.9"][n % 3] + "\r\n\r\n")
    return write(folder / "data.yaml", "path: /elsewhere\nval: images/val\nnames: [cat, dog]\n")


def test_yolo_and_coco_give_the_same_boxes(run, photos):
    folder = photos(6, (64, 32), name="images/val/{}.png".format)
    for labels in (yolo(folder), folder, folder / "labels", write(folder / "a.json", coco(6))):
        got = run(folder / "images", labels=labels)
        assert class_names(got.out) == ([] if labels.name == "labels" else ["cat", "dog"])
        for n, truth in truths(got).items():
            assert truth.boxes.corners.tolist() == [[2 * n, 8, 2 * n + 16, 24]] and truth.boxes.classes.tolist() == [1]
            assert truth.boxes.crowd.tolist() == [labels.suffix == ".json" and n % 2 == 1]
    assert got.heldout.category_ids == [1, 7] and class_names(got.out, 8)[7] == "dog"
    renamed = run(folder, labels=labels, names=write(folder / "names.txt", "dog\nant\ncat\n"))
    assert all(truth.boxes.classes.tolist() == [0] for truth in truths(renamed).values())


def test_label_files_are_in_the_key(configure, photos):
    folder = photos(6, name="images/val/{}.png".format)
    data = yolo(folder)
    sources = set(STAGE.needs(configure(folder, labels=data)).sources.values())
    assert {data, *(folder / "labels/val").iterdir()} <= sources


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels/val/0.txt", "1 20 10 8 8", "Line 1 .* no YOLO label"),
        ("labels/val/0.txt", "1 0,5 0,5 0,1 0,1", "no YOLO label"),
        ("labels/val/0.txt", "2 .5 .5 .1 .1", "has class 2, and evaluate.labels names 2"),
        ("data.yaml", "val: images/val\n", "names no classes"),
        ("a.json", coco(5), "no labels for 1 of 6 frames"),
        ("a.json", coco(6, category_id=2), "category 2, which is not listed"),
        ("a.json", coco(6).replace("32", "16"), "labels are for 16x16"),
        ("a.json", "[]", "no COCO file"),
    ],
)
def test_bad_boxes(run, photos, name, text, message):
    folder = photos(6, (64, 32), name="images/val/{}.png".format)
    data, file = yolo(folder), write(folder / name, text)
    with pytest.raises(UserError, match=message):
        run(folder, labels=file if name == "a.json" else data)


def test_folders_tell_frames_of_one_name_apart(photos):
    folder = photos(2, name="images/{}/a.png".format)
    frames = sorted(folder.rglob("*.png"))
    write(folder / "labels/a.txt", "")
    with pytest.raises(UserError, match=r"could label .* or"):
        label_files(str(folder / "labels"), frames)
    own = [write(folder / f"labels/{n}/a.txt", "") for n in range(2)]
    assert label_files(str(folder / "labels"), frames).each == dict(zip(frames, own))


@pytest.mark.parametrize(
    ("mode", "levels", "classes"),
    [("L", [3, 255], [3, -1]), ("P", [3, 255], [3, -1]), ("RGB", [0, 255], [0, 1]), ("1", [0, 255], [0, 1])],
)
def test_masks_inside_the_frames_folder(run, photos, mode, levels, classes):
    folder = photos(4, (8, 4))
    (masks := folder / "truth").mkdir()
    for n in range(4):
        Image.fromarray(np.uint8([levels])).convert(mode).save(masks / f"{n}_mask.png")
    got = run(folder, labels=masks)
    assert got.record["found"] == 4 and np.array_equal(got.heldout.truth(0).mask, [np.repeat(classes, 4)] * 4)
    for n in range(4):
        Image.new("RGB", (8, 4), "red").save(masks / f"{n}_mask.png")
    with pytest.raises(UserError, match="in colour"):
        run(folder, labels=masks)


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
def test_geometry_follows_the_pixels(run, tmp_path, resize):
    for n in range(2):
        picture = np.zeros((60, 100), np.uint8)
        picture[20:40, 40:70] = 200 + 50 * n
        Image.fromarray(picture).save(tmp_path / f"{n}.png")
    got = run(tmp_path, {"x": [1, 1, 32, 48]}, preprocess={"resize": resize, "scale": 1, "crop_fraction": 0.9})
    geometry, seen, box = got.heldout.geometry(0), got.heldout[0]["x"][0, 0] > 110, np.array([40, 20, 70, 40])
    rows, columns = np.nonzero(seen)
    found = geometry.to_picture(np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]))
    assert np.allclose((found - box) * np.tile(geometry.scale, 2), 0, atol=0.7)  # in the input's pixels
    assert np.mean(geometry.mask_to_model(picture > 0, (32, 48), 0) == seen) > 0.98


@pytest.mark.parametrize("name", ["a.csv", "a.json", "data.yaml", "labels/val/0.txt"])
def test_any_damage_gives_labels_or_a_message(photos, name):
    folder = photos(2, (32, 16), name="images/val/{}.png".format)
    data, entries = yolo(folder, 2), listing(str(folder), "").entries
    write(folder / "a.csv", "path,labels\n0.png,1 2\n1.png,cat\n")
    write(folder / "a.json", coco(2))
    clean, chance = (folder / name).read_text(), random.Random(0)
    pieces = [*"\"',;:[]{}\n\0 -.²9/", "", "null", "NaN", "1e999", "9" * 5000, "..", "&a", "*a"]
    interface = {"inputs": [{}], "outputs": []}
    for _ in range(120):
        text = clean
        for _ in range(chance.randint(1, 2)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.randrange(4) :]
        write(folder / name, text)
        with contextlib.suppress(UserError):
            files = label_files(str(folder / name if "a." in name else data), [entry.files[0] for entry in entries])
            found = labelled(entries, files, Classes(["cat", "dog"] if chance.random() < 0.5 else []), interface)
            if found.kind == "boxes":
                boxes = found.truth(entries[0].files[0], (32, 16)).boxes
                assert (boxes.corners[:, 2:] >= boxes.corners[:, :2]).all() and (boxes.classes >= 0).all()
