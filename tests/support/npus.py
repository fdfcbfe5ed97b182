"""Vendors' real compilers, and batches of layer cases on them."""

import sys
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
from filelock import FileLock

from edgeship.errors import UserError
from edgeship.graph.ir.files import load, save
from edgeship.graph.ir.qdq import params_of
from edgeship.graph.partition.constraints import Profile
from edgeship.graph.runtime import run, session
from edgeship.quantize.calibrator import Calibration, Promotion
from edgeship.quantize.workers import Workers
from edgeship.targets.last_word.answer import CompilerAnswer
from edgeship.targets.last_word.names import PlainNames
from edgeship.targets.qualcomm import compiler as qnn
from edgeship.targets.rockchip import compiler as rknn
from edgeship.targets.rockchip import toolkit
from edgeship.targets.toolchain.interpreter import Interpreter
from edgeship.targets.toolchain.workspace import Workspace, workspace
from support import npu_tasks
from support.builds import MINMAX, build_of
from support.system import CACHE, shell, unavailable


def need_qualcomm():
    if find_spec("onnxruntime_qnn") is None:
        unavailable("the extra `qualcomm` is not installed")


def rockchip_python():
    """The toolkit is proprietary, so it is installed only when asked: `python -m support.npus`, as CI does."""
    if not (_rockchip_folder() / "installed").exists():
        unavailable("rknn-toolkit2 is not installed; `make vendor-tools` installs it")
    return str(_rockchip_folder() / "bin/python")


def rockchips_board_package():
    """The folder that holds rknn-toolkit-lite2, which is built only for arm64."""
    if not (_rockchip_folder() / "lite").exists():
        unavailable("rknn-toolkit-lite2 is not installed; `make vendor-tools` installs it")
    return _rockchip_folder() / "lite"


def install_rockchip():
    """The toolkit comes by the very commands that `edgeship doctor` prints."""
    folder = _rockchip_folder()
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / "rknn.lock"):
        if not (folder / "installed").exists():
            shell(CACHE, "sh", "-c", " && ".join(toolkit.install_commands(folder.name)))
            (folder / "installed").touch()
        if not (folder / "lite").exists():
            for_boards = ["--platform=manylinux2014_aarch64", "--no-deps", f"rknn-toolkit-lite2=={toolkit.VERSION}"]
            shell(folder, "bin/pip", "install", "--target=lite", *for_boards)


def _rockchip_folder():
    return CACHE / f"rknn-{toolkit.VERSION}"


@dataclass
class Trial:
    """One case, imported for a profile, and what the compiler and its simulator made of it."""

    foreseen: bool  # whether the target's profile refuses a layer of the model that was compiled
    answer: CompilerAnswer | None = None
    steps: float | None = None  # the largest error against the QDQ model

    def taken(self):
        return not self.answer.refused and self.answer.crash is None


def trials(target, cases, folder, rewritten, quantised=None):
    """Each case after the target's rewrites, or as it is. One that the import fails is left out."""
    vendor, profile = (qnn if target.name == "qualcomm" else rknn), target.profile()
    found, given = {}, {}
    for name, case in cases.items():
        try:
            taking = profile if rewritten else Profile("anything")
            job = build_of(case.float_model(), [case.feed], taking, target.scheme(None), folder / "stages" / name)
        except UserError:
            continue
        floats = load(job.imported / "float.onnx")
        found[name] = Trial(any(map(profile.refusal, floats.graph)))
        model = quantised(floats, case) if quantised else load(job.quantized / "quantized.onnx")
        plain = PlainNames(model, vendor.hand_over)
        work = folder / "cases" / name
        work.mkdir(parents=True)
        save(plain.model, work / vendor.tasks.SOURCE)
        np.savez(work / "feed.npz", **{value.name: case.feed[value.name] for value in plain.model.graph.inputs})
        np.savez(work / "expected.npz", **run(session(model, threads=1), case.feed))
        given[name] = Workspace(work), model, plain
    if vendor is qnn:
        python, arguments = sys.executable, {"function": "on_hexagon", "argument": target.provider_options()}
    else:
        python, arguments = target.python, {"function": "on_rockchip", "argument": target.name}
    with workspace([npu_tasks, vendor.tasks, vendor.runner]) as batch:
        interpreter = Interpreter(python, 1200, variables={"ORT_DISABLE_TELEMETRY": "1"})
        assert interpreter.call(batch, npu_tasks.every_case, root=str(folder / "cases"), **arguments)
    for name, (work, model, plain) in given.items():
        finished = (work.folder / "answer.json").exists()
        if vendor is qnn:
            found[name].answer = qnn.read_answer(work, plain, work.answer() if finished else work.last_words())
        else:
            found[name].answer = rknn.read_answer(work, model, plain, finished)
        if (work.folder / "got.npz").exists():
            found[name].steps = _steps_off(work.folder, model)
    return found


def with_16_bits(scheme, part):
    """For `trials`: the model's first tensor, its last, or all its layers' weights get 16 bits."""

    def quantised(model, case):
        with Workers(model.graph) as workers:
            calibration = Calibration(model, [case.feed], scheme, MINMAX, workers)
            groups, layers = calibration.placement.groups, frozenset(node.name for node in calibration.model.graph)
            if part == "weights":
                return calibration.build(Promotion(layers=layers)).model
            return calibration.build(Promotion(frozenset([groups[0 if part == "input" else -1]]))).model

    return quantised


def _steps_off(folder, model):
    """In steps of 8 bits. An output that is not quantised has 255 over its range."""
    errors = []
    for output, expected, got in zip(
        model.graph.outputs,
        np.load(folder / "expected.npz").values(),
        np.load(folder / "got.npz").values(),
        strict=True,
    ):
        params = params_of(output.producer())
        low, high = params.range if params else (expected.min(), expected.max())
        errors.append(np.abs(got.reshape(expected.shape) - expected).max() * 255 / (high - low or 1))
    return round(float(max(errors)), 1)


if __name__ == "__main__":
    install_rockchip()
