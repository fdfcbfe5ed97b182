"""The names of a model's classes. The frames stage settles them, and every later stage reads them here."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from edgeship.errors import UserError
from edgeship.frames.text import read_yaml, text_lines
from edgeship.results.frames import CLASSES, FORMAT
from edgeship.results.model import CLASS_NAME_KEYS

MAX_CLASSES = 1_000_000
GIVE_NAMES = (
    "Set evaluate.class_names to a file with a line for each of the model's classes, in its order. "
    "Leave the line of an unused class empty, and give a background class one too."
)


@dataclass(frozen=True)
class Classes:
    names: list[str] = field(default_factory=list)  # by index, with "" for an unused class
    origin: str = ""  # what messages call their source
    category_ids: list[int] = field(default_factory=list)  # COCO's number for each

    def write(self, folder: Path) -> None:
        CLASSES.write(
            folder, {"format": FORMAT, "names": self.names, "origin": self.origin, "category_ids": self.category_ids}
        )

    def indices(self) -> dict[str, int | None]:
        """The index of each name in its plain form, or None where classes share it."""
        found: dict[str, int | None] = {}
        for index, name in enumerate(self.names):
            if name:
                found[plain(name)] = None if plain(name) in found else index
        return found


def class_names(frames: Path, count: int | None = None) -> list[str]:
    """The names by index, or none. `frames` is that stage's folder; `count` is the model's number of classes."""
    record = CLASSES.read(frames)
    names, ids = record["names"], record["category_ids"]
    while len(names) > (count or 0) and not names[-1]:
        names.pop()
    if not names or count in (None, len(names)) or (count, len(names)) == (1, 2):  # a lone probability has two
        return names
    if ids and count in (max(ids) + 1, max(ids) + 2):  # the model counts as COCO does, perhaps with a class for nothing
        by_id = dict(zip(ids, names))
        return [by_id.get(index, "") for index in range(count)]
    raise UserError(f"{record['origin']} names {len(names)} classes, and the model has {count}", GIVE_NAMES)


def model_classes(file: Path | None, metadata: Mapping[str, str]) -> Classes:
    """The names in the model's own order: those of evaluate.class_names, or else of its metadata."""
    if file is not None:
        return Classes(names_in(file), "evaluate.class_names")
    for key in CLASS_NAME_KEYS:
        try:
            names = _by_index(ast.literal_eval(metadata.get(key, "")))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue  # the key means something else in this model
        if names:
            return Classes(names, f"The model's metadata '{key}'")
    return Classes()


def names_in(file: Path) -> list[str]:
    """One name a line; or YAML or JSON with a list or a mapping from indices, alone or under a key such as `names`."""
    if file.suffix.lower() not in (".yaml", ".yml", ".json"):
        if any(lines := [_unquoted(line.strip()) for line in text_lines(file)]):
            return lines
        raise UserError(f"{file} names no classes", "Write one name on each line.")
    data = read_yaml(file)
    if isinstance(data, dict):
        data = next((data[key] for key in CLASS_NAME_KEYS if key in data), data)
    if names := _by_index(data):
        return names
    raise UserError(f"{file} names no classes", "Give it `names`: a list, or a mapping from each index to its name.")


def _unquoted(line: str) -> str:
    """A spreadsheet quotes a name that holds a comma."""
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")++"', line) else line


def _by_index(data: object) -> list[str] | None:
    if isinstance(data, dict):
        if not all(str(key).isdecimal() and len(str(key)) < len(str(MAX_CLASSES)) for key in data):
            return None
        named = {int(key): name for key, name in data.items()}
        data = [named.get(index, "") for index in range(max(named, default=-1) + 1)]
    if isinstance(data, list | tuple) and all(isinstance(name, str) for name in data):
        return [name.strip() for name in data]
    return None


def plain(name: str) -> str:
    """The form in which `Traffic_light` and `traffic light` are one name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())


def renumbering(labelled: Classes, model: Classes, used: set[int]) -> dict[int, int]:
    """The model's index for each class that the labels use: by name, or by place if the two lists are as long."""
    if not labelled.names or not model.names:
        return {index: index for index in used}
    known, counts = model.indices(), Counter(model.names)
    exact = {name: index for index, name in enumerate(model.names) if name and counts[name] == 1}  # `a` is not `A`
    by_name = {index: exact.get(labelled.names[index], known.get(plain(labelled.names[index]))) for index in used}
    unknown = sorted(index for index, found in by_name.items() if found is None)
    if not unknown:
        return {index: found for index, found in by_name.items() if found is not None}
    # Other spellings of one list are fine, as long as no name that both have is in another place.
    places = [index for index, name in enumerate(model.names) if name]
    if len(places) != len(labelled.names):
        places = list(range(len(model.names)))
    if len(places) == len(labelled.names) and all(found in (None, places[index]) for index, found in by_name.items()):
        return {index: places[index] for index in used}
    raise UserError(
        f"{labelled.origin} has the class '{labelled.names[unknown[0]]}', which is not named once in {model.origin}",
        f"Use the same names in both. {GIVE_NAMES}",
    )
