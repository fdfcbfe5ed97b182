"""A hash of the code behind a stage: its modules, all that they import from the same project, and their templates."""

import hashlib
import importlib.util
import re
from functools import cache
from pathlib import Path

from edgeship.errors import UserError

# Parsing every module properly would take a third of the time allowed for a cached run.
IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|[^#\n]+)", re.MULTILINE)
# Stages import the whole config only for its type. The settings that they read are in their keys as values.
IGNORED = {"edgeship.pipeline.config"}


@cache
def fingerprint(*modules: str) -> str:
    for module in modules:
        if _file(module) is None:
            raise UserError(f"There is no Python module '{module}'", "Put it in the project's folder, or install it.")
    hashes: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in hashes and module not in IGNORED:
            hashes[module], imported = _read(module)
            waiting += imported
    return hashlib.sha256(repr(sorted(hashes.items())).encode()).hexdigest()


@cache
def _file(module: str) -> Path | None:
    parent = module.rpartition(".")[0]
    if parent and (file := _file(parent)) and file.name != "__init__.py":
        return None  # a name inside a plain module; asking the import system would run that module
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


@cache
def _read(module: str) -> tuple[str, list[str]]:
    file = _file(module)
    assert file is not None
    code = file.read_bytes()
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    extras = sorted(path for path in (file.parent / "templates").glob("*") if path.is_file())
    names = _imports(code.decode(errors="replace"), package)
    names.append(module.rpartition(".")[0])  # importing a module runs its package's __init__.py
    if module.startswith("edgeship.targets.") and file.stem == "target":
        names += [f"{package}.{path.stem}" for path in file.parent.glob("*.py")]  # some ship by path, never imported
    content = b"\0".join([code, *(path.read_bytes() for path in extras)]).replace(b"\r\n", b"\n")
    return hashlib.sha256(content).hexdigest(), [name for name in names if name and _same_project(module, name)]


def _imports(code: str, package: str) -> list[str]:
    names: list[str] = []
    for origin, listed in IMPORT.findall(code):
        items = re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub(r"#.*", "", listed))
        if origin.startswith("."):
            origin = importlib.util.resolve_name(origin, package) if package else ""
        names += [origin, *(f"{origin}.{item}" for item in items)] if origin else items
    return names


def _same_project(importer: str, module: str) -> bool:
    top = module.partition(".")[0]
    if top in (importer.partition(".")[0], "edgeship"):
        return not module.endswith(".__init__") and _file(module) is not None
    if importer.startswith("edgeship.") or not (Path(top).is_dir() or Path(f"{top}.py").is_file()):
        return False
    return _file(module) is not None
