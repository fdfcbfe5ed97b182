"""Reading a TIDL log. The banner "Compiled Successfully" is printed over fatal faults, so it decides nothing."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from edgeship.targets.tidl.portable.messages import CHECK, EMPTY_AXIS, FATAL, MESSAGES, RANDOM_WEIGHTS, WARNING
from edgeship.targets.tidl.runner import soc_in
from edgeship.targets.toolchain.workspace import quotable

LONGEST_LINE = 4000  # a longer one is read in pieces
OVERLAP = 200  # so that no message is cut between two pieces
MOST_SUBJECTS = 8
ENOUGH_FRAMES = 10
ADVISED_SUBGRAPHS = 4
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
TIDL_WORDS = re.compile(r"tidl|VX_ZONE|Subgraph Compiled|^edgeship:", re.IGNORECASE)
NUMBER = r"(\d{1,9})\b"
FACTS = {
    name: re.compile(pattern, re.IGNORECASE)
    for name, pattern in {
        "version": r"TIDL Tools Version \| (\d\d_\d\d[\d_]{0,8})",
        "soc": r"\bsoc ==? (\w{1,12})",
        "subgraphs": rf"Final number of subgraphs created are : {NUMBER}",
        "offloaded": rf"Offloaded Nodes - {NUMBER}",
        "nodes": rf"Total Nodes - {NUMBER}",
        "frames": rf"num_frames_calibration = {NUMBER}",
        "style": rf"power_of_2_quantization = {NUMBER}",
        "prequantised": rf"ONNX QDQ Enabled = {NUMBER}",
        "banner": r"(Subgraph Compiled Successfully|ALL MODEL CHECK PASSED)",
        "ended": r"(Subgraph Compiled|ALL MODEL CHECK PASSED|TIDL_subgraphRtInvoke done|MEM: Deinit|^edgeship: done)",
    }.items()
}


@dataclass
class Finding:
    """One cause in a log, however many lines show it, with the layers or files that they name."""

    severity: str
    cause: str
    remedy: str
    line: int | None = None  # the first that shows it
    subjects: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        subjects = [name if count == 1 else f"{name} ({count} times)" for name, count in self.subjects.items()]
        return f"{self.cause}: {'; '.join(subjects)}" if subjects else self.cause


@dataclass
class ParsedLog:
    findings: list[Finding]  # the fatal ones first
    facts: dict[str, str]
    is_tidl: bool

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == FATAL]


def read_file(path: Path) -> ParsedLog:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return read(iter(partial(file.readline, LONGEST_LINE), ""))


def read(lines: Iterable[str]) -> ParsedLog:
    found: dict[str, Finding] = {}
    facts: dict[str, str] = {}
    is_tidl = False
    for number, line in _numbered(lines):
        is_tidl = is_tidl or bool(TIDL_WORDS.search(line))
        for name, pattern in FACTS.items():
            if match := pattern.search(line):
                facts[name] = match[1]
        for message in MESSAGES:
            if match := message.regex.search(line):
                new = Finding(message.severity, message.cause, message.remedy, number)
                subjects = found.setdefault(message.cause, new).subjects
                subject = next(filter(None, match.groups()), None)
                if subject and (subject in subjects or len(subjects) < MOST_SUBJECTS):
                    subjects[subject] += 1
                break
    findings = [*found.values(), *_implied(found, facts)]
    return ParsedLog(sorted(findings, key=lambda finding: finding.severity != FATAL), facts, is_tidl)


def _numbered(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Numbers the lines, and drops colours, runs of spaces, and characters that would steer a terminal."""
    number, carried = 1, ""
    for piece in lines:
        words = COLOUR.sub("", carried + piece.replace("\0", "")).split()
        yield number, quotable(" ".join(words))
        number += piece.endswith("\n")
        carried = piece[-OVERLAP:] if len(piece) == LONGEST_LINE and not piece.endswith("\n") else ""


def _implied(found: dict[str, Finding], facts: dict[str, str]) -> Iterator[Finding]:
    """Yields the findings that no single line states."""
    if RANDOM_WEIGHTS in found and EMPTY_AXIS in found:
        yield Finding(
            WARNING,
            "Random weights together with an empty axis point to one cause: an NHWC input described as NCHW",
            "inNumChannels, inHeight and inWidth are the input's last three axes in order: for NHWC, H, W and C.",
        )
    if facts.get("style") == "6" and soc_in(facts.get("soc", "")) == "am68pa":
        yield Finding(
            FATAL,
            "Asymmetric per-channel quantisation was asked for, which TDA4VM lacks",
            "Set advanced_options:quantization_scale_type to 0 or 1.",
        )
    if int(facts.get("frames", ENOUGH_FRAMES)) < ENOUGH_FRAMES and facts.get("prequantised") != "1":
        yield Finding(
            WARNING,
            f"Only {facts['frames']} calibration frames were used",
            f"Use at least {ENOUGH_FRAMES}, and better 50, from the application's own data.",
        )
    if int(facts.get("subgraphs", 0)) > ADVISED_SUBGRAPHS:
        yield Finding(
            WARNING,
            f"The model is cut into {facts['subgraphs']} subgraphs (TIDL takes 16), and each cut is a trip to Arm",
            CHECK,
        )
