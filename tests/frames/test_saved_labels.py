"""Labels as people, Windows and spreadsheets save them."""

import contextlib
import csv
import io
import json
import random

import pytest

from edgeship.errors import UserError
from edgeship.frames.classes import Classes, names_in
from edgeship.frames.labels.files import label_files
from edgeship.frames.labels.labelled import labelled
from edgeship.frames.listing import listing


@pytest.fixture
def save(tmp_path):
    for number in range(4):
        (tmp_path / f"p{number}.png").touch()

    def write(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def read(source, labels=None, names=()):
    entries = listing(str(source), "frames.path").entries
    files = labels and label_files(str(labels), [entry.files[0] for entry in entries])
    return labelled(entries, files, Classes(list(names)), {"inputs": [{}], "outputs": []})


def indices(found):
    return [entry.label for entry in found.entries]


def coco(bbox=(20, 8, 8, 4), image_id=int, category_id=1, name="cat"):
    return json.dumps(
        {
            "images": [{"id": n, "file_name": f"p{n}.png", "width": 32, "height": 16} for n in range(4)],
            "categories": [{"id": 1, "name": name}],
            "annotations": [{"image_id": image_id(n), "category_id": category_id, "bbox": bbox} for n in range(4)],
        }
    )


def test_every_dialect_of_a_table_gives_its_labels(save, tmp_path):
    chance, names = random.Random(0), ["ant", "big, red bus", 'disc 12"', "émeu"]
    for _ in range(100):
        columns, text = chance.sample(["path", "label", "note", ""], 4), io.StringIO()
        dialect = {"delimiter": chance.choice(",;\t|"), "lineterminator": chance.choice(["\r\n", "\n"])}
        writer = csv.DictWriter(text, columns, quoting=chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), **dialect)
        writer.writeheader()
        for n in [*chance.sample(range(4), 4), 3]:
            writer.writerow({"path": f"p{n}.png", "label": names[n], "note": chance.choice(["", "two\nlines", '"'])})
        table = save("a.csv", chance.choice(["", "\ufeff"]) + text.getvalue())
        assert indices(read(table)) == [0, 1, 2, 3, 3] and indices(read(tmp_path, table)) == [0, 1, 2, 3]
        assert read(table).classes.names == names


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "path,label\np0.png,cat\np1.png,Cat\np2.png,dog\np3.png,dog", "both 'Cat' and 'cat'"),
        ("a.csv", "path,label\np0.png,cat\np0.png,dog", "Line 3 .* second label"),
        ("a.csv", 'path,label,note\np0.png,0,"odd\np1.png,1,\n', "quote is left open"),
        ("a.csv", "\n" * 1_000_001, "over 1,000,000 lines"),
        ("a.csv", "path,label" + "," * 5000 + "\np0.png,0" * 5000, "over 20,000,000 cells"),
        ("a.json", coco(bbox=[0.5, 0.5, 0.2, 0.2]), "shares of the picture"),
        ("a.json", coco(bbox=[20, 8, 28, 12]), "right and bottom"),
        ("a.json", coco(category_id=1.5), "1.5"),
        ("a.json", coco(name=None), "has no name"),
    ],
    ids=range(9),
)
def test_what_would_be_misread_is_refused(save, tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, save(name, text))


def test_classes_may_differ_by_case_alone(save):
    table = save("a.csv", "path,label\np0.png,a\np1.png,A")
    assert indices(read(table, names="aA")) == [0, 1] and indices(read(table)) == [1, 0]


def test_pairs_that_share_a_picture_keep_their_own_labels(save):
    rows = "\np0.png,p1.png,1\np0.png,p2.png,0"
    assert indices(read(save("a.csv", "left,right,label" + rows))) == [1, 0]
    with pytest.raises(UserError, match="rows with different labels"):
        read(save("a.csv", "left,right,value" + rows))


@pytest.mark.parametrize("image_id", [float, str, "{:06}".format])
def test_an_id_of_another_type_keeps_its_boxes(save, tmp_path, image_id):
    found = read(tmp_path, save("a.json", coco(image_id=image_id)))
    assert found.truth(tmp_path / "p1.png", (32, 16)).boxes.corners.tolist() == [[20, 8, 28, 12]]


@pytest.mark.parametrize("name", ["P3.txt", "p3.txt.txt", "p3.png.txt"])
def test_a_misnamed_yolo_file_is_not_an_empty_picture(save, tmp_path, name):
    for file in ("p0.txt", "p1.txt", name):
        save(file, "0 .5 .5 .1 .1")
    with pytest.raises(UserError, match="seems meant for"):
        read(tmp_path, tmp_path)


def test_class_names(save):
    assert names_in(save("a.txt", '"bus, red"\r\n\ufeff\t"\r\n')) == ["bus, red", '"']
    assert names_in(save("a.json", json.dumps(["\N{CAT}", 7], indent="\t"))) == ["\N{CAT}", "7"]
    for name, text in {"a.yaml": "names:\n  0: cat\n  0: dog", "a.json": '{"0": "a", "0": "b"}', "a.txt": "\n"}.items():
        with pytest.raises(UserError, match=r"twice|names no classes"):
            names_in(save(name, text))


@pytest.mark.parametrize("name", ["a.yaml", "a.json", "a.txt"])
def test_any_damage_gives_names_or_a_message(save, name):
    chance, pieces = random.Random(0), [*"\"',:[]{}\n\t\0?-²", "null", "&a ", "*a ", "\\UFFFFFFFF", "9" * 5000]
    for _ in range(150):
        text = '{"names": {"0": "cat", "1": "dog"}}'
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.randrange(4) :]
        with contextlib.suppress(UserError):
            assert all(isinstance(found, str) for found in names_in(save(name, text)))
