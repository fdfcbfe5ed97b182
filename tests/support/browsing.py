"""The kinds of page, and what must hold for each of them wherever it is read."""

import re
from pathlib import Path

ODD_NAME = '</text></svg><img src=x onerror="document.title=1"> & "é" ' + "long/" * 30
VIEWS = {"desk": (1280, 800), "phone": (390, 844), "print": (718, 1040)}  # the last is A4 within its margins
SMALL = "model.path=model.onnx frames.path=frames preprocess=unit quantize=fast"
ODD = SMALL.replace("model.onnx", "odd.onnx")
LOPSIDED = "model.path=lopsided.onnx frames.path=frames preprocess=unit"
SCENES = "model.path=scenes/detector.onnx frames.path=scenes/images evaluate.labels=scenes/labels preprocess=yolo"
RESULTS = {  # whether the run succeeds, and its overrides
    "deployed": (True, f"{ODD} evaluate.min_sqnr_db=45 task=regression quantize.mixed_budget=1"),
    "private": (True, f"{ODD} evaluate.min_sqnr_db=45 task=regression quantize.mixed_budget=1 report.private=true"),
    "failed_gate": (False, f"{LOPSIDED} quantize=minmax task=regression evaluate.min_sqnr_db=20"),
    "failed_board": (False, f"{SMALL} device=ssh device.host=127.0.0.1 device.port={{port}} flow.retries=0"),
    "not_started": (False, f"{SMALL} frames.path=<absent>"),
    "detector": (True, f"{SCENES} quantize=fast device=none"),
    "segmenter": (True, f"{SMALL} task=segmentation evaluate.gate=false device=none"),
    "ti": (True, f"{SMALL} target=am68a target.tools={{tools}} target.python={{python}} target.deny=[second]"),
    "ethos": (True, f"{SMALL} target=ethos_u55"),
    "sweep": (True, f"-m {SMALL} quantize.scheme=per_channel,per_tensor,absent"),
    "product": (False, "product=camera"),
}
FAULTS = Path(__file__).with_name("page_faults.js").read_text()


def visit(browser, path, view="desk", scheme="light"):
    """The page, which must load nothing else, hide nothing, and be legible."""
    width, height = VIEWS[view]
    page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme)
    page.emulate_media(media="print" if view == "print" else "screen")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate(FAULTS, view == "print") == []
    assert not re.search(r"`|(?<![\d,.])1 (node|layer|frame|point|check|subgraph)s|\bNone\b", page.inner_text("body"))
    return page


def on_first_screen(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]
