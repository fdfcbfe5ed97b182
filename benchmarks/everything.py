"""Runs every benchmark in turn and prints its tables. Give it a machine that is doing nothing else."""

import subprocess
import sys
from pathlib import Path

from measure import arguments

SHARED_CODE = (
    "everything",
    "measure",
    "prefect_server",
    "classifier_builds",
    "classifiers",
    "detector_builds",
    "face_task",
    "gate_builds",
    "quantizing_once",
    "nine_models",
    "npu_recipes",
    "npus_in_tensorflow",
    "npus_in_toolkit",
    "whole_runs",
)

if __name__ == "__main__":
    arguments(__doc__).parse_args()
    scripts = sorted(path for path in Path(__file__).parent.glob("*.py") if path.stem not in SHARED_CODE)
    failed = [script.name for script in scripts if subprocess.run([sys.executable, script, *sys.argv[1:]]).returncode]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
