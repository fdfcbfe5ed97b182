"""A project's own stages, declared under flow.stages."""

import pkgutil
import re
from functools import partial
from pathlib import Path

from edgeship.errors import UserError
from edgeship.pipeline.config import Config, OwnStage
from edgeship.pipeline.stage import Job, Needs, Stage


def own_stage(name: str, declared: OwnStage) -> Stage:
    if not re.fullmatch(r"[\w.]+:\w+", declared.function):
        raise UserError(f"flow.stages.{name}.function is '{declared.function}'", "Write it as module:function.")
    return Stage(name, tuple(declared.inputs), partial(_needs, declared), _Call(name, declared.function))


def _needs(declared: OwnStage, config: Config) -> Needs:
    params = {"function": declared.function, "params": declared.params}
    sources = {name: Path(name).absolute() for name in declared.files}
    return Needs(params, sources, modules=(declared.function.partition(":")[0],))


class _Call:
    def __init__(self, name: str, function: str) -> None:
        self.name, self.function = name, function

    def __call__(self, job: Job) -> None:
        try:
            pkgutil.resolve_name(self.function)(job, **job.config.flow.stages[self.name].params)
        except (UserError, TimeoutError):
            raise
        except Exception as error:
            cause = f"The project's stage '{self.name}' stopped on {type(error).__name__}: {error}"
            raise UserError(cause, f"Mend {self.function}.") from error
