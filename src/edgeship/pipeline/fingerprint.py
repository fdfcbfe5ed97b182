"""A hash of the code behind a stage: its modules, all that they import, their templates, and the files that it ships.

Imports are followed through edgeship, through the importer's own package, and into any code that is not installed as
a library. Libraries are in a key by their versions.
"""

import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from edgeship.errors import UserError
from edgeship.pipeline.hashes import until_touched
from edgeship.pipeline.imports import imported_names, remember_imports

OURS = "edgeship"


@dataclass(frozen=True)
class CodeUnit:
    """A module with its templates, or a file that is shipped."""

    files: tuple[Path, ...]  # the code comes first
    sha256: str
    imports: tuple[str, ...]  # the modules whose code counts as part of it
    libraries: tuple[str, ...] = ()  # the installed packages that it imports, unless it is ours: our stages name theirs


def fingerprint(*modules: str, shipped: Iterable[Path] = ()) -> str:
    """Each module is read once in a process, as Python loads it once. Every call of the API has a new process."""
    return _fingerprint(modules, tuple(_shipped_units(shipped)))


@cache  # a product's builds ask for the same few again and again
def _fingerprint(modules: tuple[str, ...], shipped: tuple[tuple[str, CodeUnit], ...]) -> str:
    hashes = sorted((name, unit.sha256) for name, unit in (dict(shipped) | code_units(modules)).items())
    return hashlib.sha256(repr(hashes).encode()).hexdigest()


def code_units(modules: Iterable[str], shipped: Iterable[Path] = ()) -> dict[str, CodeUnit]:
    """All that a fingerprint covers, under names that are the same on every machine."""
    named = list(modules)
    for module in named:
        if _file(module) is None:
            raise UserError(f"There is no Python module '{module}'", "Put it in the project's folder, or install it.")
    units = dict(_shipped_units(shipped))
    waiting = named.copy()
    while waiting:
        module = waiting.pop()
        if module not in units:
            units[module] = _module_unit(module)
            waiting += units[module].imports
    remember_imports()
    return units


@cache
def imported_libraries(modules: tuple[str, ...]) -> list[str]:
    """The distributions that the user's and plug-ins' code among these modules imports."""
    units = code_units(module for module in modules if _top(module) != OURS)
    packages = {package for unit in units.values() for package in unit.libraries}
    return sorted({name for package in packages for name in _distributions().get(package, [])})


@cache
def _distributions() -> Mapping[str, list[str]]:
    import importlib.metadata

    return importlib.metadata.packages_distributions()  # it reads every distribution's list of files


def edited_since_hashed(modules: Iterable[str]) -> list[str]:
    """The user's and plug-ins' modules that no longer match their fingerprint. Python may have loaded either text."""
    theirs = {name: unit for name, unit in code_units(modules).items() if _top(name) != OURS}
    return sorted(name for name, unit in theirs.items() if not _is_intact(unit))


def _is_intact(unit: CodeUnit) -> bool:
    return all(file.is_file() for file in unit.files) and _hash(list(unit.files)) == unit.sha256


def _shipped_units(paths: Iterable[Path]) -> Iterator[tuple[str, CodeUnit]]:
    for index, path in enumerate(paths):
        if not path.exists():
            raise UserError(f"{path} is missing, and the target ships it", "Install the target's package again.")
        for file in path.rglob("*") if path.is_dir() else [path]:
            name = str(file).removeprefix(str(path).removesuffix(path.name))
            if file.is_file() and "__pycache__" not in name.split("/"):
                yield f"{index}/{name}", CodeUnit((file,), _shipped_hash(file), ())


@until_touched
def _shipped_hash(file: Path) -> str:
    return _hash([file])


@cache
def _module_unit(module: str) -> CodeUnit:
    file = _file(module)
    assert file is not None
    parent = module.rpartition(".")[0]
    package = module if file.name == "__init__.py" else parent
    names = [parent]  # importing a module runs its package's __init__.py
    if module != OURS:  # whose imports only offer the API, which calls the stages and is not called by them
        for name in imported_names(file.read_bytes()):
            with suppress(ImportError):  # a relative import that leaves the package
                names.append(importlib.util.resolve_name(name, package))
    templates = sorted(path for path in (file.parent / "templates").glob("*") if path.is_file())
    followed = tuple(name for name in names if name and _is_followed(module, name))
    others = set(map(_top, names)) - set(map(_top, followed)) - sys.stdlib_module_names - {"", OURS, _top(module)}
    libraries = () if _top(module) == OURS else tuple(sorted(others))
    return CodeUnit((file, *templates), _hash([file, *templates]), followed, libraries)


def _hash(files: list[Path]) -> str:
    """Line endings do not count, so that checkouts on different systems share their results."""
    content = b"\0".join(file.read_bytes() for file in files)
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _is_followed(importer: str, module: str) -> bool:
    if _top(module) not in (_top(importer), OURS) and (_top(importer) == OURS or _is_library(module)):
        return False
    return not module.endswith(".__init__") and _file(module) is not None


def _is_library(module: str) -> bool:
    """Whether it belongs to Python or to an installed package. One that is installed as editable does not."""
    if _top(module) in sys.stdlib_module_names:
        return True
    try:
        spec = importlib.util.find_spec(_top(module))
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return True
    places = spec.submodule_search_locations or [spec.origin or ""]
    return all({"site-packages", "dist-packages"} & set(Path(place).parts) for place in places)


def _top(module: str) -> str:
    return module.partition(".")[0]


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
