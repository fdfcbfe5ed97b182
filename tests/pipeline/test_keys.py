"""No stale hit: a stage's key covers all the code, settings and earlier results that the stage touches."""

import dataclasses
import sys
from importlib.metadata import version

import pytest

from edgeship.pipeline import fingerprint as fingerprinting
from edgeship.pipeline import imports
from edgeship.pipeline.compose import PACKAGED, Composer
from edgeship.pipeline.fingerprint import fingerprint
from edgeship.pipeline.store import Store
from edgeship.pipeline.work import own_recipe, prepare
from edgeship.stages.order import plan
from edgeship.stages.own import own_stage
from support.npus import need_qualcomm, rockchip_python
from support.project import OWN, Project
from support.recording import omissions
from support.ti_tools import stand_in
from support.vela import need_ethos

TARGETS = sorted(path.stem for path in (PACKAGED / "target").glob("*.yaml"))
WITH_A_VENDORS_TOOL = ("ethos", "qualcomm")  # the starts of their names
# Settings that lead a stage along other paths through its code.
VARIANTS = {
    "default": ["quantize=default"],
    "folded": ["model.fold_preprocess=true", "target.memory_budget_mb=100", "evaluate.class_names=names.txt"],
    "float": ["quantize=none"],
    "mixed": ["quantize=fast", "evaluate.min_sqnr_db=45", "evaluate.kinds.y=values", "quantize.mixed_budget=1"],
}
# Settings that a stage reads and that rightly stay out of its key.
EXEMPT = {
    "target.tools": "a path; the tools are in the key by their content",
    "target.python": "a path; the runtime that it loads is in the key by its version",
    "target.prefix": "like target.python",
    "target.compiler": "a command; with an SDK it is in the key by its version and options, and else it is unused",
    "target.board_compiler": "like target.compiler",
    "target.time_limit": "a build that passes it is not stored",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("keys") / "project")
    (project / "names.txt").write_text("a\nb\nc\nd\n")
    return project.folder


@pytest.fixture
def audit(folder, tmp_path, monkeypatch):
    """Takes a config through every stage, and gives what each one's key omits."""
    monkeypatch.chdir(folder)

    def run(*overrides, alter=lambda stage: stage):
        config = Composer(folder).compose([*OWN, "quantize=fast", "frames.count=4", *overrides])
        store, entries, found = Store(tmp_path), {}, set()
        for stage in map(alter, plan(config)):
            work = prepare(stage, config, stage.needs(config), entries)

            def compute(out, work=work):
                found.update((work.stage.name, what) for what in omissions(work, out) - EXEMPT.keys())

            entries[stage.name], _ = store.ensure(work.recipe, compute)
        return found

    return run


@pytest.mark.parametrize(
    "target",
    [pytest.param(name, marks=[pytest.mark.slow] * name.startswith(WITH_A_VENDORS_TOOL)) for name in TARGETS],
)
def test_every_stage_of_every_target_has_all_that_it_touches_in_its_key(audit, target):
    if target == "qualcomm":
        need_qualcomm()
    if target.startswith("ethos"):
        need_ethos()
    assert audit(f"target={target}") == set()


@pytest.mark.parametrize("variant", VARIANTS)
def test_so_it_has_with_other_settings(audit, variant):
    assert audit(*VARIANTS[variant]) == set()


@pytest.mark.slow
def test_so_it_has_with_a_vendors_compiler(audit, tmp_path):
    tools = [f"target.{key}={value}" for key, value in stand_in(tmp_path).items()]
    assert audit("target=am68a", *tools) == set()


@pytest.mark.slow
def test_so_it_has_with_rockchips_toolkit(audit):
    assert audit("target=rk3588", f"target.python={rockchip_python()}") == set()


def weakened(name, weaken):
    """Gives one stage a key from which `weaken` has taken something."""

    def alter(stage):
        if stage.name != name:
            return stage
        return dataclasses.replace(stage, needs=lambda config: weaken(stage.needs(config)))

    return alter


def test_the_audit_sees_code_that_is_reached_only_through_the_config(audit, monkeypatch):
    is_followed = fingerprinting._is_followed
    monkeypatch.setattr(fingerprinting, "_module_unit", fingerprinting._module_unit.__wrapped__)
    ignored = "edgeship.frames.settings"
    monkeypatch.setattr(fingerprinting, "_is_followed", lambda by, name: name != ignored and is_followed(by, name))
    assert ("import", "edgeship/frames/settings.py") in audit("model.fold_preprocess=true", "flow.until=import")


def test_the_audit_sees_a_setting_that_a_build_key_omits(audit, monkeypatch):
    from edgeship.targets.tidl.target import TARGET

    build_key = TARGET.build_key
    monkeypatch.setattr(TARGET, "build_key", lambda target: {**build_key(target), "rewrites": None})
    assert ("compile", "target.rewrites") in audit("target=am68a", "flow.until=compile")


def test_the_audit_sees_shipped_code_that_is_not_hashed(audit):
    alter = weakened("compile", lambda needs: dataclasses.replace(needs, shipped=()))
    assert ("compile", "edgeship/targets/predict.py") in audit("flow.until=compile", alter=alter)


def test_the_audit_sees_an_earlier_result_that_is_not_named(audit):
    def alter(stage):
        return dataclasses.replace(stage, inputs=("shapes/model.onnx",)) if stage.name == "frames" else stage

    assert ("frames", "shapes/io.json") in audit("flow.until=frames", alter=alter)


CODE = {
    "__init__.py": "",
    "entry.py": (
        '"""\nfrom my_package import unused\n"""\n'
        "import json; import my_package.after_semicolon\n"
        "if json: from my_package \\\n    import continued\n"
        "def f():\n    from . import (\n  near,  # why :)\n  other as o)\n"
    ),
    "near.py": "from my_package.far import x\nimport my_helper, pytest\n",
    "after_semicolon.py": "",
    "continued.py": "",
    "other.py": "",
    "far.py": "x = 1\n",
    "unused.py": "",
    "runner.py": "",
    "templates/page.txt": "",
    "../my_helper.py": "",
}


@pytest.fixture
def after_edit(tmp_path, monkeypatch):
    """Edits a file of a small package, and gives its fingerprint as a new process would find it."""
    package = tmp_path / "my_package"
    (package / "templates").mkdir(parents=True)
    for name, text in CODE.items():
        (package / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def forget():
        sys.modules.pop("my_package", None)
        fingerprinting._fingerprint.cache_clear()
        for remembered in (fingerprinting._module_unit, fingerprinting._file, imports._remembered):
            remembered.cache_clear()

    def edit(name, text):
        (package / name).write_bytes(text.encode())
        forget()
        return fingerprint("my_package.entry", shipped=[package / "runner.py"])

    yield edit
    forget()


def test_a_fingerprint_follows_every_form_of_import_and_ignores_line_endings(after_edit):
    first = after_edit("unused.py", "y = 1")
    assert after_edit("unused.py", "y = 2") == after_edit("far.py", "x = 1\r\n") == first
    used = [name for name in CODE if name not in ("unused.py", "entry.py", "near.py")]
    assert len({first, *(after_edit(name, "x = 2") for name in used)}) == len(used) + 1
    assert after_edit("far.py", "def broken(") != after_edit("far.py", "def broken((")


def test_a_file_is_parsed_once_and_a_damaged_memory_costs_only_time(after_edit, tmp_path, monkeypatch):
    first = after_edit("unused.py", "")
    (memory,) = (tmp_path / "cache/edgeship").iterdir()
    memory.write_text("{")
    assert after_edit("unused.py", "") == first
    monkeypatch.setattr(imports, "_parse", None)
    assert after_edit("unused.py", "") == first


def test_the_libraries_that_a_projects_stage_imports_are_in_its_key(tmp_path, monkeypatch):
    (tmp_path / "shrinking.py").write_text("import json, absent, shrinking_help\ndef run(job): from PIL import Image")
    (tmp_path / "shrinking_help.py").write_text("import scipy.ndimage")
    monkeypatch.syspath_prepend(tmp_path)
    stage = own_stage("shrink", {"function": "shrinking:run"})
    assert own_recipe(stage, stage.needs(None))["libraries"] == {name: version(name) for name in ("pillow", "scipy")}
