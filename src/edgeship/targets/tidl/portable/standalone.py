"""Running tidl_model_import.out, for applications that load a network through TIDL-RT without ONNX Runtime."""

import re
import shutil
from pathlib import Path

from edgeship.errors import UserError
from edgeship.targets.tidl.portable import logs
from edgeship.targets.tidl.portable.compiler import judge, keep_log, read_plan
from edgeship.targets.tidl.portable.toolchain import LOG, Toolchain, last_words, scratch

CONFIG = "handover/import.cfg"
FRAME_LIST = "handover/frames.txt"
RESULTS = ("tidl_net.bin", "tidl_io_1.bin")


def import_bundle(toolchain: Toolchain, bundle: Path, log: Path) -> list[str]:
    """Fills `tidlrt/`. The importer wants every path in full, so it gets a completed copy of the config."""
    plan = read_plan(bundle)
    if plan["on_arm"]:
        raise UserError(
            f"The standalone importer has no Arm fallback, which {', '.join(plan['on_arm'][:5])} need",
            "Cut the model before them with model.outputs, or leave out --standalone.",
        )
    with scratch(bundle, "model", "handover") as work:
        (work / "tidlrt").mkdir()
        config = (work / CONFIG).read_text().replace('"./', f'"{work}/').replace("$TIDL_TOOLS_PATH", toolchain.tools)
        (work / CONFIG).write_text(config)
        if (work / FRAME_LIST).exists():
            listed = (work / FRAME_LIST).read_text()
            (work / FRAME_LIST).write_text(re.sub(r"(?<!\S)\./", lambda _: f"{work}/", listed))
        toolchain.run(work, f"{toolchain.tools}/tidl_model_import.out", str(work / CONFIG))
        keep_log(work, log)
        reading = logs.read_file(work / LOG)
        judge(reading, plan["release"])
        for name in RESULTS:
            if not (work / "tidlrt" / name).is_file() or not (work / "tidlrt" / name).stat().st_size:
                raise UserError(f"TI's importer wrote no {name}: {last_words(work)}", f"Read {log.name}.")
        (bundle / "tidlrt").mkdir(exist_ok=True)
        for name in RESULTS:
            shutil.copyfile(work / "tidlrt" / name, bundle / "tidlrt" / name)
    return [f"TI's log: {finding}." for finding in reading.findings]
