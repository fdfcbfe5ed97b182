"""Runs every benchmark in turn and prints its tables. Give it a machine that is doing nothing else."""

import subprocess
import sys
from pathlib import Path

from measure import arguments

NOT_BENCHMARKS = ("everything", "quantizing_once")


def benchmarks() -> list[Path]:
    """The scripts that can be run. The other files are code that they share."""
    runnable = (path for path in Path(__file__).parent.glob("*.py") if "__main__" in path.read_text())
    return sorted(path for path in runnable if path.stem not in NOT_BENCHMARKS)


if __name__ == "__main__":
    arguments(__doc__).parse_args()
    scripts = benchmarks()
    failed = [script.name for script in scripts if subprocess.run([sys.executable, script, *sys.argv[1:]]).returncode]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
