"""TI's releases. A board's SDK, the version of the tools and the accelerator's firmware are separate facts.

A version is written as TI writes it, such as 11_02_04_00, so versions compare as text. Its first two numbers are its
release.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from edgeship.errors import UserError


@dataclass(frozen=True)
class Release:
    """One release of the SDK, with the tools that TI makes for it."""

    name: str
    firmware: str  # what the SDK's own tools compile for
    runtimes: tuple[str, ...]  # the versions of ONNX Runtime that its tools have come with
    opset: int  # the highest that all of those load; no layer of TIDL needs a later one
    backports: tuple[str, ...] = ()  # later releases with tools for this SDK


RELEASES = {
    release.name: release
    for release in (
        Release("09_02", "09_02_06_00", ("1.14",), 18),
        Release("10_00", "10_00_02_00", ("1.14",), 18),
        Release("10_01", "10_01_00_01", ("1.15",), 19, backports=("11_00",)),
        Release("11_00", "11_00_00_00", ("1.15",), 19, backports=("11_01", "11_02")),
        Release("11_01", "11_01_06_00", ("1.15",), 19, backports=("11_02",)),
        Release("11_02", "11_02_04_00", ("1.15", "1.23"), 19),
    )
}
OWN_FIRMWARE_SINCE = "11_00_07_00"  # patched tools from here on compile for the firmware of their own version


def release_of(version: str) -> str:
    return "_".join(version.split("_")[:2])


def firmware_of(tools: str | None, sdk: str) -> str:
    """What tools of this version compile for, unless they are told otherwise. None stands for the SDK's own."""
    return tools if tools and tools >= OWN_FIRMWARE_SINCE else RELEASES[sdk].firmware


def is_backport(version: str) -> bool:
    """Whether these tools are for an earlier SDK, which TI marks with an odd third number."""
    return version >= "10" and int(version[6:8] or 0) % 2 == 1


def spelt(typed: object) -> str:
    """TI's spelling of a version. Hydra and YAML read 11_00 as the number 1100, and people write 11.0."""
    text = str(typed)
    if text.isdigit() and len(text) > 2:
        numbers = re.findall("..", text.zfill(len(text) + len(text) % 2))
    elif re.fullmatch(r"\d\d?([._]\d\d?)+", text):
        numbers = re.split("[._]", text)
    else:
        return text
    return "_".join(number.zfill(2) for number in numbers)


def full_version(typed: object, key: str) -> str:
    version = spelt(typed)
    if not re.fullmatch(r"\d\d(_\d\d){3}", version):
        raise UserError(f"{key} is '{typed}'", "Give all four numbers, as in 11_02_04_00.")
    return version


def check_tools(version: str, sdk: str) -> None:
    """Raises UserError unless tools of this version compile for boards with that SDK."""
    fitting = RELEASES[sdk].backports if is_backport(version) else (sdk,)
    if release_of(version) not in fitting:
        later = " or ".join(RELEASES[sdk].backports)
        choices = f"tools of {sdk}" + (f", or back-ported ones of {later} (an odd third number)" if later else "")
        raise UserError(f"TI's tools {version} are not for a board with SDK {sdk}", f"Use {choices}.")
