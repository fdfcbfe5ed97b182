"""The manual's links, and two walk-throughs typed from their own text. The third is in pipeline/test_example.py."""

import re
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from support.project import Project
from support.system import ROOT, environment, need, unavailable

PAGES = sorted(page for pattern in ("*.md", "docs/*.md", "examples/*/*.md") for page in ROOT.glob(pattern))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            linked = page.parent / file if file else page
            if not linked.exists() or (anchor and anchor not in anchors(linked)):
                broken.append(f"{page.relative_to(ROOT)}: {file}#{anchor}")
    assert len(PAGES) > 20 and not broken


def follow(name, tmp_path):
    """Returns the project, and all that its page's commands and programs printed."""
    project, printed = Project(shutil.copytree(ROOT / "examples" / name, tmp_path / name), filled=False), ""
    for language, block in BLOCK.findall((project / "README.md").read_text()):
        if language == "python":
            printed += project.sh(sys.executable, "-c", block)
        for line in block.splitlines() if language == "sh" else ():
            if not line.startswith("pip download"):
                printed += project.sh("sh", "-c", line)
            elif subprocess.run(line, shell=True, cwd=project.folder, env=environment()).returncode:
                unavailable(f"`{line}` failed")
    return project, printed


@pytest.mark.slow
def test_a_detector_with_labels_goes_onto_an_npu(tmp_path):
    project, printed = follow("characters", tmp_path)
    summary = project.summary()
    metrics = summary["evaluation"]["metrics"]
    assert (summary["status"], summary["evaluation"]["verdict"]) == ("compiled", "passed")
    assert "277 of 277 nodes in 1 subgraph" in printed and "task.format=yolox" in printed
    assert 0.5 < metrics["map"] < 0.6 and 0.5 < metrics["map_float"] < 0.6
    assert (round(summary["estimate"]["latency_ms"]), round(summary["estimate"]["sram_kb"])) == (11, 107)
    assert all((project / "out/bundle" / name).is_file() for name in ("micro/model.c", "micro/model.h", "decoder.onnx"))


@pytest.mark.slow
def test_a_streaming_model_hears_the_speech_that_its_source_does(tmp_path):
    need("espeak-ng")
    project, printed = follow("voice", tmp_path)
    summary = project.summary()
    assert summary["status"] == "deployed" and "'stateN' is state" in printed
    assert summary["devices"][0]["speed_up"]["times"] > 0
    source = onnxruntime.InferenceSession(project / "wheel/silero_vad/data/silero_vad.onnx")
    state, speech = np.zeros((2, 1, 128), np.float32), []
    for step in np.load(project / "speech.npy"):
        score, state = source.run(None, {"input": step, "state": state, "sr": np.array(16000)})
        speech.append(score.item() > 0.5)
    assert 50 < 100 * np.mean(speech) < 98
    assert int(re.search(r"Speech in (\d+)%", printed)[1]) == pytest.approx(100 * np.mean(speech), abs=2)
