"""Running the live release on a device, for frames that it holds only in memory."""

import io
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from edgeship.devices.agent.errors import DeviceError
from edgeship.devices.client import AgentClient
from edgeship.devices.fleet import unvisited_hosts, visit_all
from edgeship.devices.settings import DeviceSettings
from edgeship.errors import UserError
from edgeship.frames.frameset import Feed
from edgeship.results.device import HeldModel, HostResult

VALUES_AT_ONCE = 4 << 20  # a board has little memory


class DoesNotRun(DeviceError):
    """The release is damaged, or the device's runtime no longer takes it."""


def answers(device: AgentClient, release: str, model: HeldModel, frames: Iterable[Feed]) -> Iterator[Feed]:
    """A streaming model starts from a state of zeros and is then given its own, whatever the frames hold."""
    values = sum(math.prod(port["shape"]) for port in [*model["inputs"], *model["outputs"]])
    waiting = iter(frames)
    stateful = [port for port in model["inputs"] if port["name"] in model["state"]]
    state = {port["name"]: np.zeros(port["shape"], port["dtype"]) for port in stateful}
    while batch := [frame | state for frame in islice(waiting, max(1, VALUES_AT_ONCE // values))]:
        inputs = {name: _as_file(np.stack([frame[name] for frame in batch])) for name in batch[0]}
        files = device.answer(release, model["folder"], inputs)
        if files is None:
            raise DoesNotRun(
                f"Release {release} does not run on these frames. Check the device with `edgeship doctor`."
            )
        outputs = {name: np.load(io.BytesIO(file), allow_pickle=False) for name, file in files.items()}
        state = {name: outputs[output][-1] for name, output in model["state"].items()}
        yield from (dict(zip(outputs, map(np.asarray, each))) for each in zip(*outputs.values()))


def live_answers(
    settings: DeviceSettings, project: Path, model: str | None, frames: Iterable[Feed]
) -> tuple[str, HeldModel, list[Feed]]:
    """The first host's live release, one model of it, and that model's outputs. Only a product's need a name."""
    found = []

    def visit(device: AgentClient, _: HostResult) -> None:
        live = device.live()
        held = next((each for each in live["models"] if each["folder"] in ("", model)), None) if live else None
        if live is None or held is None:
            raise DeviceError(f"No model called '{model}' is live there" if live else "Nothing is live there")
        found.append((live["release"], held, list(answers(device, live["release"], held, frames))))

    host = unvisited_hosts(settings)[0]
    visit_all([host], visit, settings, project)
    if not host["ok"]:
        raise UserError(f"{host['host']}: {host['error']}", "`edgeship releases` shows what it holds.")
    return found[0]


def _as_file(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
