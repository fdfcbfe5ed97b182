"""The pages in a real browser: on a desk, on a phone and in print."""

import json
import re
import shlex
import tarfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgeship.report import pages
from support.browsing import ODD_NAME, RESULTS, VIEWS, on_first_screen, visit
from support.system import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


@pytest.mark.parametrize("kind", RESULTS)
def test_each_kind_of_page_is_whole_and_legible_in_each_view(browser, report, kind):
    for view, scheme in zip(VIEWS, ("light", "dark", "light")):
        with visit(browser, report(kind), view, scheme) as page:
            assert on_first_screen(page, "h1") and re.search(r"\d{4}-\d\d-\d\d", page.title())


def test_the_first_screen_has_the_figures_and_the_caveats(browser, report, project):
    for view in "desk", "phone":
        page = visit(browser, report("deployed"), view)
        assert on_first_screen(page, ".tiles") and on_first_screen(page, "#caveats li")
    summary = project.summary("deployed")
    assert page.title().startswith("odd for onnxruntime: Verified and deployed")
    tiles, check = page.inner_text(".tiles"), summary["evaluation"]["headline"]
    assert f"{check['low']:.1f} dB to {check['high']:.1f} dB). The gate needs 45.0 dB" in tiles and "a tenth" in tiles
    assert f"{summary['devices'][0]['speed_up']['times']:.2f} times" in tiles and "MB of memory" in tiles
    assert f"{(project / 'odd.onnx').stat().st_size / 1e3:.3g}\xa0kB →" in tiles
    assert all(words in page.inner_text("#caveats") for words in ("not on a board", "Without labels", "only 6 frames"))
    page.keyboard.press("Tab")
    assert on_first_screen(page, "a:focus")
    assert page.inner_text("#command") == summary["command"]


def test_names_stay_text_and_16_bit_layers_are_marked(browser, report, project):
    page = visit(browser, report("deployed"))
    assert ODD_NAME in page.text_content(".graph") and page.locator("img[src=x]").count() == 0
    assert "first" in project.summary("deployed")["sixteen_bit"] and page.inner_text("#n0 .wide") == "16"
    assert page.locator(".picture .bits16").count() and page.locator(".thumbnails img").count() == 6


def test_a_private_page_has_no_picture_and_names_no_file(report):
    text = report("private").read_text()
    assert not any(words in text for words in ("<img", ".bmp", ".onnx", "frames.path"))


@pytest.mark.parametrize(("kind", "words"), [("detector", "no close match"), ("segmenter", "pixels changed class")])
def test_the_worst_frames_show_both_answers_large(browser, report, kind, words):
    page = visit(browser, report(kind))
    case = page.locator(".case").first
    exact, ours = (picture.bounding_box() for picture in case.locator("img").all())
    assert words in case.inner_text() and exact["y"] == ours["y"] and ours["width"] >= 400
    if kind == "detector":
        assert "mAP, float → int8" in page.inner_text(".tiles")
    else:
        shares = [float(share) for share in re.findall(r"([\d.]+)% of the pixels changed", page.inner_text(".cases"))]
        assert shares == sorted(shares, reverse=True) and shares[0] > 0


def test_a_failed_gate_names_the_layer_and_a_command_that_mends_it(browser, report, project):
    page = visit(browser, report("failed_gate"))
    assert page.inner_text("h1") == "Do not ship this" and on_first_screen(page, "#next")
    command = page.inner_text("#next")
    page.locator("header p:has-text('At fault') a").click()
    assert on_first_screen(page, ":target") and page.locator(".picture .fault").count() == 1
    page.locator(":target").get_by_role("link", name="at fault").click()
    assert page.inner_text(":target") == "Diagnosis"
    project.sh(*shlex.split(command), "out=mended", "device=none")
    assert project.summary("mended")["evaluation"]["passed"]


def test_a_failure_gives_its_cause_first(browser, report):
    assert "<absent>" in visit(browser, report("not_started")).inner_text("header")
    page = visit(browser, report("failed_board"))
    assert "127.0.0.1" in page.inner_text("header") and "Connection refused" in page.inner_text("#devices + table")


def test_a_compilers_estimate_is_called_one_and_is_the_layers_cost(browser, report):
    page = visit(browser, report("ethos"))
    assert "no measurement" in page.inner_text(".tiles") and "estimated cycles" in page.text_content(".picture")
    assert "refuses 1 layer" in visit(browser, report("ti")).inner_text("#caveats")


def test_among_2000_nodes_a_refusal_and_its_node_lead_to_each_other(browser, project):
    ops = ["Conv", "Tanh"] * 1000
    nodes = [
        helper.make_node(op, [f"t{index}", *["w"] * (op == "Conv")], [f"t{index + 1}"], f"node{index}")
        for index, op in enumerate(ops)
    ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4, 4, 4])] for name in ("t0", "t2000")]
    weights = numpy_helper.from_array(np.eye(4, dtype=np.float32)[::-1].reshape(4, 4, 1, 1).copy(), "w")
    graph = helper.make_graph(nodes, "long", *ends, [weights])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), project / "long.onnx"
    )
    project.sh("edgeship", "check", "model.path=long.onnx", "target=am68a", "target.deny=[node1501]")
    assert "refuses 1 node" in (project / "out/report.html").read_text()
    assert (project / "out/report.html").stat().st_size < 1e6
    page = visit(browser, project / "out/report.html", "phone")
    assert page.locator(".graph circle").count() == 2000 and page.locator(".graph .cpu").count() == 1
    assert page.evaluate("document.documentElement.scrollHeight") < 4 * page.viewport_size["height"]
    assert page.locator(".picture a[href='#n1501']").count() == 1
    page.locator(".refusal a").click()
    assert "node1501" in page.text_content(":target") and on_first_screen(page, ":target")
    page.locator(":target a").click()
    assert "Remedy" in page.inner_text(":target")


def test_a_sweep_says_why_a_point_is_best_and_labels_all(browser, report, project):
    page = visit(browser, report("sweep"))
    table = project.summary("sweep")
    assert page.inner_text("h1") == f"Point {table['best']} is the best" and page.inner_text("pre") == table["command"]
    assert "highest margin to the gate" in page.inner_text("header") and "_" not in page.inner_text("thead")
    assert page.locator(".chart").count() == 2 and "no scheme 'absent'" in page.inner_text("table")
    assert "not on a board" in page.inner_text("#caveats")
    for figure in page.locator("figure").all():
        assert sorted(re.findall(r"\d", "".join(figure.locator(".name").all_text_contents()))) == ["0", "1"]
        assert figure.locator("figcaption").inner_text().endswith(": 2.")
    for point, answer in ("1", "Ready to deploy"), ("2", "Do not ship this"):
        page.get_by_role("link", name=point, exact=True).click()
        assert page.inner_text("h1") == answer and f"({point})" in page.title()
        page.get_by_role("link", name="all points").click()
        assert page.url == report("sweep").as_uri()
    assert b"per_tensor" in pages.sweep_page(table, {}, private=True)
    table["points"][0] |= {"settings": "model.path='my secret.onnx'", "command": "edgeship 'model.path=my secret.onnx'"}
    assert b"secret" not in pages.sweep_page(table, {}, private=True)


def test_a_products_builds_lead_back_to_it(browser, report):
    page = visit(browser, report("product"))
    assert "lost.onnx" in page.inner_text("header") and "gate/find: Without labels" in page.inner_text("#caveats")
    page.get_by_role("link", name="find").click()
    assert page.title().startswith("find for onnxruntime (gate/find)")
    page.get_by_role("link", name="All builds").click()
    assert page.url == report("product").as_uri()


@pytest.mark.parametrize("folder", ["out", "am68a", "sweep"])
def test_a_summary_of_the_first_release_makes_a_page(browser, tmp_path, folder):
    with tarfile.open(ROOT / "tests/released/0.1.0.tar.xz") as archive:
        summary = json.load(archive.extractfile(f"project/{folder}/summary.json"))
    made = pages.sweep_page(summary, {}) if folder == "sweep" else pages.run_page(summary, {})
    (tmp_path / "report.html").write_bytes(made)
    assert summary["command"] in visit(browser, tmp_path / "report.html", "phone").inner_text("body")
