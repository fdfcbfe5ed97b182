"""Building a bundle's sources for C against the real runtimes."""

import json
import shutil

from filelock import FileLock

from edgeship.files import sha256
from support.system import CACHE, need, shell

ONNXRUNTIME = "onnxruntime-cpp=1.24.2=*cpu"
# Neither Debian's stable releases nor conda-forge has TFLite's C library. This package of TensorFlow's own has 2.9.
# Its source is in tensorflow/sig-tfjs. It is only unpacked: none of its scripts or dependencies is run or fetched.
TFLITE = "tfjs-tflite-node@0.0.2"
TFLITE_SHA256 = "3be1632328a76a2475e5b6833253763c802c859433becb4d879ee1860e3b5284"
STRICT = "-Wall -Wextra -Werror"


def _onnxruntime(folder):
    shell(CACHE, need("micromamba"), "create", "-y", "-q", "-p", folder, "-c", "conda-forge", ONNXRUNTIME)


def _tflite(folder):
    folder.mkdir()
    shell(folder, need("npm"), "pack", "--silent", "--ignore-scripts", "--no-update-notifier", TFLITE)
    archive = next(folder.glob("*.tgz"))
    assert sha256(archive) == TFLITE_SHA256
    shell(folder, "tar", "-xzf", archive)
    (folder / "package/cc_deps/include").rename(folder / "include")
    (folder / "package/cc_deps/linux_amd64").rename(folder / "lib")


def runtime_for(bundle):
    """A folder with its include/ and lib/."""
    is_onnx = json.loads((bundle / "manifest.json").read_text())["runtime"]["model"].endswith(".onnx")
    folder, install = (CACHE / "c-onnxruntime-1", _onnxruntime) if is_onnx else (CACHE / "c-tflite-1", _tflite)
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / "ready").touch()
    return folder


def built(bundle, folder, project=None):
    """`folder`, with `example` and `run_tensors` in it; or else with the programs of a CMake project of one's own."""
    runtime = runtime_for(bundle)
    options = [f"-DCMAKE_PREFIX_PATH={runtime}", f"-DCMAKE_C_FLAGS={STRICT}", f"-DCMAKE_CXX_FLAGS={STRICT}"]
    options.append(f"-DCMAKE_EXE_LINKER_FLAGS=-L{runtime}/lib -Wl,-rpath,{runtime}/lib")  # for conda's own libstdc++
    shell(bundle, need("cmake"), "-S", project or bundle / "c", "-B", folder, *options)
    shell(bundle, "cmake", "--build", folder)
    return folder
