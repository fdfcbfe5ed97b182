"""Finding rknn-toolkit2 in the user's interpreter, and saying how to install it."""

import shutil
from functools import cache
from pathlib import Path

from edgeship.errors import UserError
from edgeship.targets.toolchain import process

VERSION = "2.5.0"  # the hand-over works around the faults of this one
# All that the toolkit needs but PyTorch, and OpenCV without its windows.
REQUIREMENTS = (
    "numpy==1.26.4", "onnx==1.18.0", "onnxruntime==1.26.0", "protobuf==4.25.4", "opencv-python-headless==4.11.0.86",
    "setuptools==80.9.0", "scipy", "psutil", "ruamel.yaml", "tqdm", "fast-histogram",
)  # fmt: skip
FOLDER = "$HOME/rknn"  # no shell expands a ~ after `target.python=`
ASK_VERSIONS = """
from importlib import metadata, util
print(*map(metadata.version, ["rknn-toolkit2", "onnx", "onnxruntime"]), "with torch" * bool(util.find_spec("torch")))
"""


def install_commands(folder: str = FOLDER) -> list[str]:
    return [
        f"python3.11 -m venv {folder}",
        f"{folder}/bin/pip install {' '.join(REQUIREMENTS)}",
        f"{folder}/bin/pip install --no-deps rknn-toolkit2=={VERSION}",
    ]


def how_to_install() -> str:
    return (
        "It is proprietary, and needs an environment of its own: "
        f"run `{' && '.join(install_commands())}`, and set target.python={FOLDER}/bin/python"
    )


def located(python: str) -> str:
    """An absolute path whose links are not followed, as a virtual environment's Python is one."""
    found = shutil.which(Path(python).expanduser())
    if found is None:
        raise UserError(
            f"target.python is {python}, which is no program",
            f"Name a Python that has rknn-toolkit2. {how_to_install()}",
        )
    return str(Path(found).absolute())


@cache
def versions(python: str) -> str:
    """Those of the toolkit and of the libraries that compute for it. Raises UserError unless the toolkit is ours."""
    ending, answer, _ = process.capture([python, "-I", "-c", ASK_VERSIONS], 60)
    if ending.code != 0 or not answer.split():
        raise UserError(f"{python} does not have rknn-toolkit2 and its libraries", how_to_install())
    if (found := answer.split()[0]) != VERSION:
        raise UserError(
            f"{python} has rknn-toolkit2 {found}, and edgeship needs {VERSION}",
            f"Run `{python} -m pip install --no-deps rknn-toolkit2=={VERSION}`.",
        )
    return answer.strip()
