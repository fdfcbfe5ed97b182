"""The script that holds one simulator: `server.py MODULE FUNCTION ARGUMENTS`. It needs only Python and NumPy.

The function returns the simulator, from a list of inputs to a list of outputs. Each line of the standard input names a
file of inputs, which is replaced by the outputs before a line is written back.
"""

import importlib
import json
import os
import sys
from pathlib import Path

import numpy as np


def main() -> None:
    module, function, arguments = sys.argv[1:]
    os.chdir(Path(__file__).parent)  # a container starts in a folder of its own
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the simulator prints goes to the log
    simulate = getattr(importlib.import_module(module), function)(**json.loads(arguments))
    for line in sys.stdin:
        with np.load(line.strip()) as saved:
            inputs = list(saved.values())
        np.savez(line.strip(), *simulate(inputs))
        print(file=replies, flush=True)


if __name__ == "__main__":
    main()
