"""A project's own stages, declared under flow.stages."""

import pkgutil
import re
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from edgeship.errors import UserError
from edgeship.pipeline.config import Config
from edgeship.pipeline.stage import Job, Needs, Stage

KINDS = {"function": str, "inputs": list, "params": dict, "files": list}


@dataclass(frozen=True)
class _Declared:
    function: str  # module:function, called with a Job and the params
    inputs: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # the project's files that it reads

    def needs(self, config: Config) -> Needs:
        sources = {str(name): Path(str(name)).absolute() for name in self.files}
        module = self.function.partition(":")[0]
        return Needs({"function": self.function, "params": self.params}, sources, modules=(module,))

    def run(self, job: Job) -> None:
        try:
            # Not the config: it is no part of this stage's key, so a result that depended on it would go stale.
            keyed = SimpleNamespace(inputs=job.inputs, sources=job.sources, out=job.out, fail=job.fail)
            pkgutil.resolve_name(self.function)(keyed, **self.params)
        except (UserError, TimeoutError):
            raise
        except (Exception, SystemExit) as error:
            cause = f"The project's own stage stopped on {type(error).__name__}: {error}"
            raise UserError(cause, f"Mend {self.function}.") from error


def own_stage(name: str, settings: Any) -> Stage:
    remedy = "Give it `function: module:function`, and if need be `inputs: [...]`, `params: {...}` and `files: [...]`."
    if not isinstance(settings, dict) or not re.fullmatch(r"\w+(\.\w+)*:\w+", str(settings.get("function"))):
        raise UserError(f"flow.stages.{name} names no function", remedy)
    for key, value in settings.items():
        if key not in KINDS or not isinstance(value, KINDS[key]):
            raise UserError(f"flow.stages.{name}.{key} is an unknown key, or of the wrong type", remedy)
    declared = _Declared(**settings)
    return Stage(name, tuple(map(str, declared.inputs)), declared.needs, declared.run)
