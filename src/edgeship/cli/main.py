"""The `edgeship` command. It imports only the command that was asked for, so that it starts quickly."""

import argparse
import gc
import importlib
import sys
from pathlib import Path

from edgeship.errors import UserError

EXAMPLE = "example: edgeship run model.path=model.onnx frames.path=pictures preprocess=imagenet target=am68a"


def parser() -> argparse.ArgumentParser:
    description = "From an ONNX model and sample frames to a verified int8 model on an edge board."
    top = argparse.ArgumentParser("edgeship", description=description, epilog=EXAMPLE)
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        function: str, summary: str, *, overrides: bool = True, sweeps: bool = False
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(function.partition(":")[2], help=summary, description=summary)
        sub.set_defaults(function=function)
        if overrides:
            sub.add_argument("overrides", nargs="*", metavar="key=value", help="see `edgeship config` for the keys")
        if sweeps:
            sub.add_argument("-m", "--multirun", action="store_true", help="sweep over key=a,b,c with Hydra")
        return sub

    command("running:run", "run every stage; with no model.path, the ResNet-18 demo", sweeps=True)
    command("running:check", "see whether a target takes the whole model; needs no frames")
    command("storage:status", "say which stages would run, and why")
    command("project:config", "print every key with its value")
    init = command("project:init", "write conf/, dvc.yaml, params.yaml and prefect.yaml", overrides=False)
    init.add_argument("folder", nargs="?", default=".", type=Path, metavar="DIR")
    command("project:serve", "register and serve the Prefect deployments", overrides=False)
    command("storage:publish", "put a run's results under DVC, for colleagues to pull", sweeps=True)
    collect = command("storage:gc", "free the store of all but the latest run's results", overrides=False)
    collect.add_argument("--days", type=float, default=0, help="also keep what was used within this many days")
    collect.add_argument("--all", action="store_true", dest="everything", help="do not keep the latest run's either")
    deploy = command("deploying:deploy", "deploy a bundle that was made or finished elsewhere", overrides=False)
    deploy.add_argument("bundle", type=Path, metavar="BUNDLE")
    deploy.add_argument("overrides", nargs="*", metavar="key=value")
    command("releases:releases", "list a device's releases")
    command("releases:rollback", "make a device's previous release the current one")
    command("doctor:doctor", "check the target's tools and the device")
    command("explain:explain", "turn a TIDL log into a verdict and remedies", overrides=False).add_argument(
        "log", type=Path, metavar="LOG"
    )
    command("dvc_stages:configure", "called by dvc.yaml: record what each stage depends on", overrides=False)
    command("dvc_stages:stage", "called by dvc.yaml: run one stage", overrides=False).add_argument("name")
    return top


def _device_config(overrides: list[str]) -> object:
    from edgeship.pipeline.compose import Composer
    from edgeship.stages.deploy import device_of

    config = Composer(Path.cwd()).compose(overrides)
    config.device = device_of(config)
    return config


def main() -> int:
    gc.set_threshold(100_000)  # the default has the collector walk every imported module many times
    top = parser()
    known, later = top.parse_known_args()  # argparse stops collecting overrides at a `-m` between them
    arguments = vars(known)
    if later and ("overrides" not in arguments or any(word.startswith("-") for word in later)):
        top.error(f"unrecognised arguments: {' '.join(later)}; settings are written as key=value")
    arguments.get("overrides", []).extend(later)
    module, name = arguments.pop("function").split(":")
    try:
        if module in ("releases", "doctor", "deploying"):
            arguments["config"] = _device_config(arguments.pop("overrides"))
        return getattr(importlib.import_module(f"edgeship.cli.{module}"), name)(**arguments)
    except (UserError, OSError) as error:
        from edgeship.pipeline.run import explained
        from edgeship.report.terminal import printable

        print(printable(f"error: {explained(error, name)}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Finished stages are kept.", file=sys.stderr)
        return 130
    finally:
        gc.freeze()  # spares the same walk at exit
