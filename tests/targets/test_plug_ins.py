"""Targets in other packages, installed into a folder of their own."""

import json
import os
import shutil
import sys

import pytest

from edgeship.results.bundle import COMPILE
from support.project import STAGES, Project
from support.system import ROOT, shell

TOY = ["target=toy", "quantize=minmax"]

# As the manual of the first release taught it: five methods, and runner.py beside the class.
PLAIN_TARGET = """
import shutil
from dataclasses import dataclass

from edgeship.quantize.schemes import SCHEMES
from edgeship.targets.base import Built, Target


@dataclass
class Plain(Target):
    flavour: str = "sweet"

    def profile(self):
        from edgeship.graph.partition.constraints import Profile

        return Profile(self.name)

    def profile_key(self):
        return {"name": self.name}

    def schemes(self):
        return list(SCHEMES.values())

    def build(self, job):
        shutil.copyfile(job.quantized / "quantized.onnx", job.bundle / "model.onnx")
        return Built({"name": self.flavour, "model": "model.onnx"})

    def build_key(self):
        return self.profile_key() | {"flavour": self.flavour}


TARGET = Plain
"""


def project_with(site, folder, **options):
    project = Project(folder, **options)
    project.env["PYTHONPATH"] += f"{os.pathsep}{site}"
    return project


def declare(site, package, source, **entry_points):
    """Leaves in `site` what an installer would."""
    (site / package).mkdir(parents=True)
    (site / package / "__init__.py").touch()
    (site / package / "target.py").write_text(source)
    (info := site / f"{package}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    lines = [f"{name} = {package}.target:{attribute}" for name, attribute in entry_points.items()]
    (info / "entry_points.txt").write_text("\n".join(["[edgeship.targets]", *lines]))


@pytest.mark.slow
def test_the_manuals_example_is_installed_run_checked_and_cached(tmp_path):
    source, site = shutil.copytree(ROOT / "examples/edgeship-toy", tmp_path / "source"), tmp_path / "site"
    install = ["uv", "pip", "install", "-q", "--python", sys.executable, "--no-deps", "--link-mode=copy"]
    shell(tmp_path, *install, "--target", site, source)
    project = project_with(site, tmp_path / "project")

    project.run(*TOY)
    summary = project.summary()
    assert (summary["status"], summary["target"], summary["evaluation"]["ran_on"]) == ("deployed", "toy", "onnxruntime")
    assert project.bodies() == dict.fromkeys(STAGES, 1)
    (entry,) = (project / "data/store").glob("compile-*/compile.json")
    record = COMPILE.read(entry.parent)
    cycles = {layer["node"]: layer["cycles"] for layer in record["layers"]}
    assert cycles == {"first": 8 * 3 * 9, "relu": 0, "second": 4 * 8 * 9}  # at one cycle for all 256 pixels
    assert record["estimate"] == {"cycles": 504}

    assert "toy simulator" in project.sh("edgeship", "doctor", "target=toy")
    project.run(*TOY)
    assert project.bodies() == {}

    with (site / "edgeship_toy/runner.py").open("a") as runner:
        runner.write("EDITED = True\n")
    project.run(*TOY)
    assert project.bodies() == {"compile": 1, "evaluate": 1}
    assert "EDITED" in (project / "out/bundle/runner.py").read_text()


def test_a_plain_subclass_works_under_each_of_its_names(tmp_path):
    declare(site := tmp_path / "site", "plain", PLAIN_TARGET, small="TARGET", large="TARGET")
    shutil.copy(ROOT / "src/edgeship/targets/onnxruntime/runner.py", site / "plain")
    project = project_with(site, tmp_path / "project")
    project.run("target=large", "target.flavour=sour", "quantize=minmax")
    manifest = json.loads((project / "out/bundle/manifest.json").read_text())
    assert (manifest["target"], manifest["runtime"]["name"]) == ("large", "sour")
    assert "name: small" in project.sh("edgeship", "config", "target=small")


@pytest.fixture(scope="module")
def among_broken_plug_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    site = folder / "site"
    declare(site, "needy", "import no_such_sdk", needy="TARGET")
    declare(site, "quitter", "raise SystemExit('no licence')", quitter="TARGET")
    declare(site, "odd", "TARGET = 3", odd="TARGET")
    declare(site, "untyped", PLAIN_TARGET.replace('str = "sweet"', "frozenset[str] = frozenset()"), untyped="TARGET")
    declare(site, "one", PLAIN_TARGET, twin="TARGET", litert="TARGET")
    declare(site, "two", PLAIN_TARGET, twin="TARGET")
    return project_with(site, folder / "project", filled=False)


@pytest.mark.parametrize(
    ("choice", "reason"),
    [
        ("needy", "No module named 'no_such_sdk'"),
        ("quitter", "no licence"),
        ("odd", "not a subclass of Target"),
        ("untyped", "cannot be a config key"),
        ("twin", "declared by one and two"),
    ],
)
def test_a_broken_plug_in_says_why_when_it_is_chosen(among_broken_plug_ins, choice, reason):
    assert reason in among_broken_plug_ins.sh("edgeship", "config", f"target={choice}", "target.flavour=x", ok=False)


def test_broken_plug_ins_leave_the_other_targets_working(among_broken_plug_ins):
    assert "flavour" not in among_broken_plug_ins.sh("edgeship", "config", "target=litert")
    report = among_broken_plug_ins.sh("edgeship", "doctor", "device=none")
    assert "no_such_sdk" in report and "target=litert, which is one of edgeship's own" in report
