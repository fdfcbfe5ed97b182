"""`edgeship explain LOG`: a verdict on any TIDL log, with causes and remedies."""

import textwrap
from pathlib import Path

from edgeship.errors import UserError
from edgeship.targets.tidl.portable import logs


def explain(log: Path) -> int:
    """The exit code is 0 only for a run that reached its end with no fatal fault."""
    try:
        reading = logs.read_file(log)
    except OSError as error:
        raise UserError(f"Cannot read {log}: {error.strerror}", "Give the path of a log file.") from error
    if not reading.is_tidl and not reading.findings:
        raise UserError(f"{log} is not a TIDL log", "Give what TI's tools printed, both streams, saved as UTF-8 text.")
    print(f"Verdict: {_verdict(reading)}")
    facts = reading.facts
    if {"offloaded", "nodes", "subgraphs"} <= set(facts):
        print(f"{facts['offloaded']} of {facts['nodes']} nodes were offloaded, in {facts['subgraphs']} subgraph(s).")
    for finding in reading.findings:
        place = f", line {finding.line}" if finding.line else ""
        print(f"\n[{finding.severity}{place}] {finding}")
        print(textwrap.indent(finding.remedy, "    Remedy: "))
    return 0 if "ended" in facts and not reading.faults else 1


def _verdict(reading: logs.Reading) -> str:
    faults, warnings = len(reading.faults), len(reading.findings) - len(reading.faults)
    if faults:
        banner = " The success banner in the log is false." if "banner" in reading.facts else ""
        return f"FAILED, with {faults} fatal fault(s) and {warnings} warning(s).{banner}"
    if "ended" not in reading.facts:
        return "INCOMPLETE. The log stops before any sign of an end: the tool hung, was killed, or is still running."
    return f"no fatal fault, {warnings} warning(s). A log cannot show that the artifacts are complete and accurate."
