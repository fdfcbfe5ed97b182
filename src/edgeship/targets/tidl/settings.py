"""The config keys of TI's SoCs, and what follows from them alone."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from edgeship.errors import UserError
from edgeship.targets.base import Target, check_time_limit
from edgeship.targets.tidl import releases
from edgeship.targets.tidl.options import FIRMWARE, validated
from edgeship.targets.tidl.socs import Soc, soc_named

if TYPE_CHECKING:
    from edgeship.graph.partition.constraints import Profile
    from edgeship.targets.tidl.portable.tools import TidlTools

CHOICES = {
    "handover": ("auto", "qdq", "float"),
    "task": (None, "classification", "detection", "segmentation", "keypoint_detection", "other"),
}


@dataclass
class TidlSettings(Target):
    release: Any = None  # the board's SDK; the SoC's newest, if unset
    tools_version: Any = None  # needed for back-ported tools; unset, they are the SDK's own
    firmware: Any = None  # what the model is compiled for, which decides its arithmetic; unset, the tools' own
    tools: str | None = field(default=None, metadata={"path": True, "code": True})  # TI's tidl_tools folder
    python: str = field(default="python3", metadata={"code": True})  # the interpreter that has TI's ONNX Runtime
    prefix: list[str] = field(default_factory=list, metadata={"code": True})  # runs that interpreter in a container
    time_limit: float = 7200.0  # seconds, for each run of TI's tools
    options: dict[str, Any] = field(default_factory=dict)
    handover: str = "auto"
    head: bool = False  # whether TI's detection layer decodes a detector's boxes
    min_score: float = 0.1  # of a box that it reports
    task: str | None = None  # for TI's board apps; unset, it follows from the model's task

    def __post_init__(self) -> None:
        asked = None if self.release is None else releases.release_of(releases.spelt(self.release))
        self.release = self.soc().release(asked)
        if self.tools_version is not None:
            self.tools_version = releases.full_version(self.tools_version, "target.tools_version")
            releases.check_tools(self.tools_version, self.release)
        own = releases.firmware_of(self.tools_version, self.release)
        if self.firmware is not None and (stated := releases.full_version(self.firmware, "target.firmware")) != own:
            self.options = {**self.options, FIRMWARE: stated}
        self.options = validated(self.options, self.soc(), self.tools_release())
        self.firmware = self.options.get(FIRMWARE, own)
        for key, choices in CHOICES.items():
            if getattr(self, key) not in choices:
                allowed = ", ".join(filter(None, choices))
                raise UserError(f"target.{key} is '{getattr(self, key)}'", f"Set it to one of {allowed}.")
        check_time_limit(self.time_limit)
        if not 0 < self.min_score < 1:
            raise UserError(f"target.min_score is {self.min_score}", "Give a score above 0 and below 1.")
        if self.head and self.task not in (None, "detection"):
            raise UserError(f"target.head gives boxes, and target.task is {self.task}", "Leave one of them unset.")
        if self.head and self.handover == "qdq":
            raise UserError("TI describes its detection layer for float models only", "Leave target.handover unset.")
        if self.tools is None and (self.prefix or self.python != "python3"):
            raise UserError("target.python or target.prefix is set without target.tools", "Name TI's tidl_tools too.")

    def soc(self) -> Soc:
        return soc_named(self.name)

    def wanted_tools(self) -> str:
        """The version of TI's tools, or only its release if any of the SDK's own will do."""
        return str(self.tools_version or self.release)

    def tools_release(self) -> str:
        """The release whose importer compiles the model, and so decides which operators it may have."""
        return releases.release_of(self.wanted_tools())

    def installed_tools(self) -> TidlTools | None:
        """TI's tools, or None if the run is to end as `prepared`."""
        from edgeship.targets.tidl.portable.tools import TidlTools

        if self.tools is None:
            return None
        return TidlTools(self.tools, self.python, tuple(self.prefix), self.soc().tools_name, self.time_limit)

    def profile(self) -> Profile:
        from edgeship.targets.tidl.constraints import profile

        usual = profile(self.name, self.tools_release())
        if not self.head:
            return usual
        # TI's importer looks for the maps in the subgraph that has the layer, and aborts if one is elsewhere.
        return replace(usual, name=f"{usual.name} with target.head", cpu_fallback=False, max_subgraphs=1)

    def profile_key(self) -> dict[str, object]:
        return {"name": self.name, "release": self.tools_release(), "firmware": self.firmware}

    def runtime_wanted(self) -> dict[str, object]:
        versions = {"release": self.release, "tools": self.wanted_tools(), "firmware": self.firmware}
        return {"name": "tidl", "soc": self.soc().ti_name, **versions}
