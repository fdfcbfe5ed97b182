"""Running tidl_model_import.out, for applications that load a network through TIDL-RT without ONNX Runtime."""

import re
import shutil
from pathlib import Path

from edgeship.errors import UserError
from edgeship.targets.tidl.portable import logs
from edgeship.targets.tidl.portable.compiler import judge, warnings
from edgeship.targets.tidl.portable.plan import read_plan
from edgeship.targets.tidl.portable.tools import TidlTools, bundle_workspace

CONFIG = "handover/import.cfg"
FRAME_LIST = "handover/frames.txt"
RELATIVE_PATH = re.compile(r"(?<!\S)\./")
RESULTS = ("tidl_net.bin", "tidl_io_1.bin")


def import_bundle(tools: TidlTools, bundle: Path, log: Path) -> list[str]:
    """Fills `tidlrt/`. The importer wants every path in full, so it gets a completed copy of the config."""
    plan = read_plan(bundle)
    if plan["tail"]:
        cause = "edgeship describes TI's detection layer only to TI's ONNX Runtime, not to the standalone importer"
        raise UserError(cause, "Leave out --standalone, or prepare the bundle without target.head.")
    if plan["on_arm"]:
        raise UserError(
            f"The standalone importer has no Arm fallback, which {', '.join(plan['on_arm'][:5])} need",
            "Cut the model before them with model.outputs, or leave out --standalone.",
        )
    with bundle_workspace(bundle, "model", "handover") as work:
        results = work.folder / "tidlrt"
        results.mkdir()
        _complete_paths(work.folder, tools.folder)
        tools.interpreter().run(work, f"{tools.folder}/tidl_model_import.out", str(work.folder / CONFIG))
        work.keep_log(log)
        parsed = logs.read_file(work.log)
        judge(parsed, plan["tools"])
        for name in RESULTS:
            if not (results / name).is_file() or not (results / name).stat().st_size:
                raise UserError(f"TI's importer wrote no {name}: {work.last_words()}", f"Read {log.name}.")
        (bundle / "tidlrt").mkdir(exist_ok=True)
        for name in RESULTS:
            shutil.copyfile(results / name, bundle / "tidlrt" / name)
    return warnings(parsed, plan)


def _complete_paths(folder: Path, tools_folder: str) -> None:
    config, frame_list = folder / CONFIG, folder / FRAME_LIST
    config.write_text(config.read_text().replace('"./', f'"{folder}/').replace("$TIDL_TOOLS_PATH", tools_folder))
    if frame_list.exists():
        frame_list.write_text(RELATIVE_PATH.sub(lambda _: f"{folder}/", frame_list.read_text()))
