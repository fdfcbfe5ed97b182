"""Hydra's and OmegaConf's errors, restated with a cause and a remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from edgeship.errors import UserError, missing_extra
from edgeship.pipeline.compose.schema import known_keys, register_schemas
from edgeship.pipeline.overrides import misspelt


@contextmanager
def plain_errors(overrides: list[str]) -> Iterator[None]:
    """Hydra's own messages advise adding an unknown key with `+`, which a typed config refuses as well."""
    try:
        yield
    except MissingConfigException as error:
        raise _missing_config(error) from error
    except OverrideParseException as error:
        remedy = "Write key=value, a list as key=[a,b], and text with odd characters as \"key='text'\"."
        if "=" not in error.override:
            remedy = "Write key=value, as in model.path=model.onnx frames.path=pictures."
        raise UserError(f"Cannot read the setting {error.override}", remedy) from error
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        cause = f"A file in conf/ is not valid YAML: {' '.join(str(error).split())}"
        raise UserError(cause, "Mend it there, and save it as UTF-8.") from error
    except (HydraException, OmegaConfBaseException) as error:
        raise _wrong_setting(error, overrides) from error


def _missing_config(error: MissingConfigException) -> UserError:
    missing = error.missing_cfg_file or ""
    if missing in ("hydra/launcher/joblib", "hydra/sweeper/optuna"):
        return missing_extra(missing, "sweep")
    group, _, choice = missing.partition("/")
    if group == "target" and choice in (unusable := register_schemas()):
        return unusable[choice]
    choices = [name for name in error.options or () if not name.endswith("schema")]
    remedy = f"Choose from: {', '.join(choices)}." if choices else "Check its name and the defaults in conf/."
    if f"{group}.path" in known_keys():
        remedy = f"To name a file or a folder, write {group}.path= in place of {group}=. {remedy}"
    return UserError(f"There is no config '{missing}'", remedy)


def _wrong_setting(error: BaseException, overrides: list[str]) -> UserError:
    root = error
    while not isinstance(root, OmegaConfBaseException) and (earlier := root.__cause__ or root.__context__):
        root = earlier
    message = str(root).partition("\n")[0]
    key = getattr(root, "full_key", None)
    if key and re.match("Key '.*' (is )?not in", message):
        return misspelt(str(key), known_keys())
    if "Ambiguous value" in str(error):
        setting = next((text for text in overrides if "," in text), "a setting")
        remedy = "Add -m to sweep over them, or write a list as key=[a,b]."
        return UserError(f"Several values are given in {setting}", remedy)
    where = key or str(error).partition("\n")[0]
    cause = message if where in ("", message) else f"{where}: {message}"
    return UserError(cause, "`edgeship config` prints every key with its value.")
