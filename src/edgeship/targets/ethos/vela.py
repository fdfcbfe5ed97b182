"""Running Vela on a TFLite file, and reading what it made of each operator."""

import csv
import io
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from edgeship.errors import UserError
from edgeship.targets.ethos.scales import TENSOR_LINE, multipliers_in
from edgeship.targets.ethos.settings import VelaOptions
from edgeship.targets.last_word.limits import check_limits
from edgeship.targets.toolchain import process
from edgeship.targets.toolchain.workspace import workspace

SOURCE, OWN_CONFIG = "model.tflite", "board.ini"
LEFT_TO_THE_CPU = "Passthrough"
WARNING = re.compile(r"^Warning \(supported operators\).*ofm: '(.*)'\nReason: (.*)", re.MULTILINE)
CONFIG_ERROR = re.compile(
    r"^(?:ethosu\.vela\.errors\.(?:CliOption|ConfigOption)Error|configparser\.\w+): (.*)", re.MULTILINE
)


@dataclass(frozen=True)
class VelaStep:
    """One step of Vela's schedule. An operator may take several, and none if it was merged with another."""

    operator: int  # its position in the file that Vela was given
    cycles: int
    sram_bytes: int  # in use while it runs
    refusal: str | None  # why it is on the CPU, if it is


@dataclass(frozen=True)
class VelaOutput:
    file: bytes
    steps: list[VelaStep]
    cycles: int
    seconds: float
    clock_mhz: float
    working_sram_kb: float
    constants_in_sram_kb: float  # only in the mode that has no other memory
    multipliers: set[float]  # by which the NPU turns sums into results

    @property
    def sram_kb(self) -> float:
        return self.working_sram_kb + self.constants_in_sram_kb


@dataclass(frozen=True)
class VelaRun:
    output: VelaOutput | None  # None if it failed
    log: str
    last_words: str


def arguments(options: VelaOptions) -> list[str]:
    """Vela's command line, for a folder that holds its input."""
    # Not --show-cpu-operations, which fails on a step with no source, as an ARG_MAX has on the U55.
    line = [SOURCE, "--output-dir", ".", "--enable-debug-db", "--verbose-quantization", "--config", "Arm/vela.ini"]
    line += ["--accelerator-config", options.accelerator, f"--system-config={options.system_config}"]
    line += ["--memory-mode", options.memory_mode, "--optimise", options.strategy]
    if options.own_config is not None:
        line += ["--config", f"./{OWN_CONFIG}"]
    if options.sram_kb is not None:
        line += ["--arena-cache-size", str(int(options.sram_kb * 1024))]
    return line


def run_vela(file: bytes, options: VelaOptions, time_limit: float) -> VelaRun:
    """In a process of its own, since it may abort. Raises UserError for a failure that is not the model's fault."""
    with workspace() as work:
        (work.folder / SOURCE).write_bytes(file)
        if options.own_config is not None:
            (work.folder / OWN_CONFIG).write_text(options.own_config, "utf-8")
        with work.log.open("ab") as stream:
            command = [sys.executable, "-m", "ethosu.vela", *arguments(options)]
            ending = process.run(command, stream, stream, time_limit, work.folder)
            if interruption := ending.interruption():
                stream.write(f"\nedgeship: {interruption}\n".encode())
        check_limits(work, "Vela")
        log = work.log.read_text(errors="replace")
        if fault := CONFIG_ERROR.search(log):
            raise UserError(
                f"Vela does not take this system: {fault[1].removeprefix('Error: ')}",
                "Check target.system_config, target.memory_mode and target.vela_config.",
            )
        output = read_output(work.folder, log) if ending.code == 0 else None
        return VelaRun(output, TENSOR_LINE.sub("", log), work.last_words().removeprefix("edgeship: "))


def read_output(folder: Path, log: str) -> VelaOutput:
    (summary_file,) = folder.glob("model_summary_*.csv")
    (summary,) = csv.DictReader(summary_file.read_text().splitlines())
    return VelaOutput(
        file=(folder / "model_vela.tflite").read_bytes(),
        steps=_steps(folder / "model_debug.xml", dict(WARNING.findall(log))),
        cycles=int(float(summary["cycles_total"])),
        seconds=float(summary["inference_time"]),
        clock_mhz=float(summary["core_clock"]) / 1e6,
        working_sram_kb=float(summary["sram_memory_used"]),
        constants_in_sram_kb=float(summary["on_chip_flash_memory_used"]),
        multipliers=multipliers_in(log),
    )


def _steps(database: Path, reasons: dict[str, str]) -> list[VelaStep]:
    """The debug database holds tables of CSV, which lead from each step back to the operator that it came from."""
    tables = {
        table.get("name"): list(csv.DictReader(io.StringIO((table.text or "").strip())))
        for table in ElementTree.parse(database).getroot()
    }
    positions = {row["id"]: int(row["ext_key"]) for row in tables.get("source", ())}
    rows = tables.get("perf", [])
    operator = next((positions[row["source_id"]] for row in reversed(rows) if row["source_id"] in positions), 0)
    steps = []
    for row in reversed(rows):
        operator = positions.get(row["source_id"], operator)  # a step with no source prepares for the one after it
        refusal = reasons.get(row["name"], "no reason given") if row["operator"] == LEFT_TO_THE_CPU else None
        steps.append(VelaStep(operator, int(row["op_cycles"]), int(row["staging_usage"]), refusal))
    return steps[::-1]
