"""Measurements as files, for other builds of the same model on the same frames."""

import json
from collections.abc import Callable, Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from edgeship.quantize.calibration.sensitivity import Sensitivity
from edgeship.quantize.calibration.statistics import ChannelStats, Observations

# The folder that was filled under a key. If there is none yet, the function is called to fill one.
Share = Callable[[Mapping[str, object], Callable[[Path], None]], Path]
Tables = dict[str, list[tuple[Any, np.ndarray]]]  # pairs, as a key need not be text


def shared_observations(share: Share, key: Mapping[str, object], compute: Callable[[], Observations]) -> Observations:
    """Of a pass that takes no samples."""

    def tables() -> Tables:
        found = compute()
        answers = [((index, name), values) for index, feed in found.answers.items() for name, values in feed.items()]
        columns = ("low", "high", "mean")
        stats = {column: [(name, getattr(own, column)) for name, own in found.stats.items()] for column in columns}
        return {"answers": answers, **stats}

    read = _shared(share, {**key, "pass": "observations"}, tables)
    rows = zip(read["low"], read["high"], read["mean"])
    observed = Observations(
        {name: ChannelStats(low, high, mean) for (name, low), (_, high), (_, mean) in rows}, {}, [], {}
    )
    for (index, name), values in read["answers"]:
        observed.answers.setdefault(index, {})[name] = values
    return observed


def shared_sensitivity(share: Share, key: Mapping[str, object], compute: Callable[[], Sensitivity]) -> Sensitivity:
    def tables() -> Tables:
        found = compute()
        fields = vars(found) | {"overflowed": dict.fromkeys(found.overflowed, True)}
        return {field: [(name, np.asarray(item)) for name, item in table.items()] for field, table in fields.items()}

    read = _shared(share, {**key, "pass": "sensitivity"}, tables)
    return Sensitivity(
        heads={name: bool(scored) for name, scored in read["heads"]},
        gains=dict(read["gains"]),
        peak_gains=dict(read["peak_gains"]),
        variances=dict(read["variances"]),
        coherence={(name, end): values for (name, end), values in read["coherence"]},
        overflowed=[name for name, _ in read["overflowed"]],
    )


def _shared(share: Share, key: Mapping[str, object], compute: Callable[[], Tables]) -> Tables:
    """The arrays lie end to end in one file. Thousands of small ones are slow to put in an .npz."""

    def fill(folder: Path) -> None:
        tables = compute()
        index = {
            title: [(name, array.dtype.str, array.shape) for name, array in rows] for title, rows in tables.items()
        }
        (folder / "index.json").write_text(json.dumps(index))
        with (folder / "arrays.bin").open("wb") as file:
            file.writelines(array.tobytes() for rows in tables.values() for _, array in rows)

    folder = share(key, fill)
    with (folder / "arrays.bin").open("rb") as file:

        def array(dtype: str, sizes: list[int]) -> np.ndarray:
            return np.frombuffer(file.read(prod(sizes) * np.dtype(dtype).itemsize), dtype).reshape(sizes)

        index = json.loads((folder / "index.json").read_text())
        return {title: [(name, array(dtype, sizes)) for name, dtype, sizes in rows] for title, rows in index.items()}
