"""TI's SoCs. Without TI's compiler a run ends as `prepared`; with it, the compiler runs and is judged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgeship.errors import UserError
from edgeship.quantize.schemes import Scheme
from edgeship.results.bundle import MANIFEST
from edgeship.targets.base import Build, Built, HealthCheck, LogExplanation, Variant
from edgeship.targets.tidl.schemes import schemes_of
from edgeship.targets.tidl.settings import TidlSettings
from edgeship.targets.tidl.socs import SOCS

if TYPE_CHECKING:
    from edgeship.frames.frameset import Feed
    from edgeship.graph.partition.constraints import Profile
    from edgeship.results.detector import Layout


@dataclass
class Tidl(TidlSettings):
    def schemes(self) -> list[Scheme]:
        return schemes_of(self.soc(), self.firmware)

    def build(self, job: Build) -> Built:
        from edgeship.targets.tidl.backend import build

        return build(self, job)

    def build_key(self) -> dict[str, object]:
        tools = self.installed_tools()
        return self.profile_key() | {
            "runtime": self.runtime_wanted(),
            "options": self.options,
            "handover": self.handover,
            "head": self.head,
            "min_score": self.min_score,
            "task": self.task,
            "deny": self.deny,
            "rewrites": self.rewrites,
            "tools": tools and tools.identity(),
        }

    def decodes_boxes(self) -> bool:
        return self.head

    def check_maps(self, layout: Layout) -> None:
        from edgeship.targets.tidl.head.layer import as_decoded

        as_decoded(layout, self.min_score)

    def runs_here(self) -> bool:
        return False

    def run(self, bundle: Path, frames: Iterable[Feed]) -> Iterator[Feed]:
        from edgeship.targets.tidl.portable.emulation import emulate

        tools = self.installed_tools()
        if tools is None:
            raise UserError("Only TI's emulator can run this bundle on a PC", "Set target.tools and target.python.")
        return emulate(tools, bundle, MANIFEST.read(bundle), frames)

    def host_runtime(self) -> str:
        return "tidl_emulator"

    def checks(self) -> Iterator[HealthCheck]:
        yield HealthCheck("SoC and release", f"{self.soc().ti_name}, SDK {self.release}, firmware {self.firmware}")
        tools = self.installed_tools()
        if tools is None:
            absent = "not set, so a run ends as `prepared`. Set target.tools and target.python."
            yield HealthCheck("TI's tools", absent, "note")
            return
        found = tools.describe()
        problems = list(tools.problems(found, self.tools_release()))
        yield from (HealthCheck("TI's tools", str(problem), "fail") for problem in problems)
        if not problems:
            yield HealthCheck("TI's tools", tools.folder)
            yield HealthCheck("TI's interpreter", f"Python {found['python']} with TI's ONNX Runtime {found['runtime']}")

    @classmethod
    def operator_tables(cls) -> Mapping[str, Mapping[Variant, Profile]]:
        from edgeship.targets.tidl.constraints import profile

        variants = [(name, release) for name, soc in SOCS.items() for release in soc.releases]
        return {"TIDL": {variant: profile(*variant) for variant in variants}}

    @classmethod
    def explain_log(cls, log: Path) -> LogExplanation | None:
        from edgeship.targets.tidl.explanation import explain

        return explain(log)


TARGET = Tidl
