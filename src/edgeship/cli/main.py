"""The `edgeship` command. It imports only the command that was asked for, so that it starts quickly."""

import argparse
import importlib
import logging
import sys
from pathlib import Path

from edgeship import interrupts, logs, memory, telemetry
from edgeship.cli import hydra_flags, output
from edgeship.errors import UserError

EXAMPLE = "example: edgeship run model.path=model.onnx frames.path=pictures preprocess=imagenet"
VERBOSE = "log what each stage decides"
DEVICE_COMMANDS = ("releases", "doctor", "deploying")  # modules whose commands take a config, and not overrides
INTERRUPTED = 130


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"edgeship {version('edgeship')}")
        parser.exit()


def parser() -> argparse.ArgumentParser:
    description = "From an ONNX model and sample frames to a verified int8 model on an edge board."
    top = argparse.ArgumentParser("edgeship", description=description, epilog=EXAMPLE)
    top.add_argument("-v", "--verbose", action="store_true", help=VERBOSE)
    top.add_argument("--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="print edgeship's version")
    commands = top.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=hydra_flags.ListingGroups
    )

    def command(
        function: str, summary: str, *, overrides: bool = True, sweeps: bool = False, reports: bool = True
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(function.partition(":")[2], help=summary, description=summary)
        sub.set_defaults(function=function)
        sub.add_argument("-v", "--verbose", action="store_true", default=argparse.SUPPRESS, help=VERBOSE)
        if overrides:
            sub.add_argument("overrides", nargs="*", metavar="key=value", help="see `edgeship config` for the keys")
            hydra_flags.add_source_flags(sub)
        if reports:
            sub.add_argument("--json", action="store_true", dest="as_json", help="print the result as JSON")
        if sweeps:
            sub.add_argument("-m", "--multirun", action="store_true", help="sweep over key=a,b,c with Hydra")
        return sub

    run = command("running:run", "run every stage; with no model.path, the ResNet-18 demo", sweeps=True)
    hydra_flags.add_showing_flags(run)
    command("running:check", "see whether a target takes the whole model; needs no frames")
    command("storage:status", "say which stages would run, and why")
    command("project:config", "print every key with its value")
    init = command(
        "project:init", "write conf/, dvc.yaml, params.yaml and prefect.yaml", overrides=False, reports=False
    )
    init.add_argument("folder", nargs="?", default=".", type=Path, metavar="DIR")
    command("project:serve", "register and serve the Prefect deployments", overrides=False, reports=False)
    command("storage:publish", "put a run's results under DVC, for colleagues to pull", sweeps=True)
    collect = command(
        "storage:gc", "free the store of all but the latest run and each model's last good builds", overrides=False
    )
    collect.add_argument("--days", type=float, default=0, help="also keep what was used within this many days")
    collect.add_argument("--all", action="store_true", dest="everything", help="do not keep those either")
    deploy = command("deploying:deploy", "deploy a bundle that was made or finished elsewhere", overrides=False)
    deploy.add_argument("bundle", type=Path, metavar="BUNDLE")
    deploy.add_argument("overrides", nargs="*", metavar="key=value")
    diff = command("diff:diff", "compare a build with the live release, or with another", overrides=False)
    diff.add_argument("build", type=Path, metavar="OUT", help="the results of a run")
    diff.add_argument("--against", type=Path, metavar="OLD", help="other results, or a bundle")
    diff.add_argument("overrides", nargs="*", metavar="key=value")
    promote = command("promoting:promote", "put one device's release live on another", overrides=False)
    promote.add_argument("release", metavar="RELEASE")
    promote.add_argument("--from", dest="source", required=True, metavar="DEVICE", help="a file of conf/device/")
    promote.add_argument("overrides", nargs="*", metavar="key=value")
    command("predicting:predict", "print and draw the answers of the bundle in `out`: predict FILE... [key=value ...]")
    command("releases:releases", "list a device's releases")
    command("releases:rollback", "make a device's previous release the current one")
    command("releases:sync", "give each board the release that it missed")
    command("doctor:doctor", "check the target's tools and the device")
    command(
        "explain:explain", "turn the log of a vendor's compiler into a verdict and remedies", overrides=False
    ).add_argument("log", type=Path, metavar="LOG")
    command(
        "dvc_stages:configure", "called by dvc.yaml: record what each stage depends on", overrides=False, reports=False
    )
    command("dvc_stages:stage", "called by dvc.yaml: run one stage", overrides=False, reports=False).add_argument(
        "name"
    )
    return top


def main() -> int:
    telemetry.switch_off()
    try:
        with memory.collecting_seldom(), interrupts.never_lost(), interrupts.also_when_terminated():
            return _run_command(_arguments())
    except KeyboardInterrupt:
        print("Interrupted. Finished stages are kept.", file=sys.stderr)
        return INTERRUPTED


def _arguments() -> argparse.Namespace:
    top = parser()
    arguments, later = top.parse_known_args()  # argparse stops collecting overrides at a `-m` between them
    if later:
        if "overrides" not in arguments or any(word.startswith("-") for word in later):
            top.error(f"unrecognised arguments: {' '.join(later)}; settings are written as key=value")
        arguments.overrides += later
    return arguments


def _run_command(arguments: argparse.Namespace) -> int:
    options = vars(arguments)
    logs.show(logging.INFO if options.pop("verbose") else logging.WARNING)
    module, name = options.pop("function").split(":")
    try:
        if options.pop("takes_settings", False):
            options["overrides"] += hydra_flags.as_settings(options.pop("config_dir"), options.pop("config_name"))
        if module in DEVICE_COMMANDS:
            options["config"] = _device_config(options.pop("overrides"))
        command = getattr(importlib.import_module(f"edgeship.cli.{module}"), name)
        return command(**options)
    except Exception as error:
        if memory.exhausted(error):  # explaining it would take more imports
            failure = memory.out_of_memory(name)
            message = str(failure)
        elif isinstance(error, UserError | OSError):
            failure, message = _explanation(error, name)
        else:
            raise
    if options.get("as_json") and not output.reported:
        output.report(failure.as_failure(), "", as_json=True)
    print(f"error: {message}", file=sys.stderr)
    return 1


def _explanation(error: Exception, command: str) -> tuple[UserError, str]:
    from edgeship.logs import printable
    from edgeship.pipeline.run import explained

    failure = explained(error, command)
    return failure, printable(str(failure))


def _device_config(overrides: list[str]) -> object:
    from edgeship.flows.project import Project

    return Project(Path.cwd()).device_config(overrides)
