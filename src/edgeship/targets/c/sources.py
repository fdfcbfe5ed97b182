"""Writing the folder. All but model.h and its signature is the same for every model of one runtime."""

import hashlib
import shutil
from math import prod
from pathlib import Path

import numpy as np

from edgeship.results.bundle import PREDICT, Manifest
from edgeship.targets.c.templating import float_literal, templates_beside
from edgeship.targets.raw import StoredPort, delegate_words, stored_ports

FOLDER = "c"
TEMPLATES = Path(__file__).with_name("templates")
TYPES = ("float32", "int8", "uint8", "int16", "int32", "int64", "bool")  # es_type
PLAIN = frozenset(range(32, 127)) - frozenset(b'"\\?')  # question marks could form trigraphs


def write_sources(bundle: Path, manifest: Manifest, runtime: Path) -> None:
    """`runtime` is the target's folder with runtime.c and runtime.cmake."""
    folder = bundle / FOLDER
    folder.mkdir()
    for file in (*TEMPLATES.iterdir(), *runtime.iterdir()):
        if file.suffix != ".j2":
            shutil.copyfile(file, folder / file.name)
    templates = templates_beside(__file__)
    templates.filters |= {"text": _literal, "real": float_literal, "braced": _braced}
    header, facts = templates.get_template("model.h.j2"), _facts(manifest, (bundle / PREDICT).exists())
    # Without a signature the header has no scales, which the C code takes from the model file as it loads that.
    signature = hashlib.sha256(header.render(facts, signature="").encode()).hexdigest()
    (folder / "model.h").write_text(header.render(facts, signature=signature))
    (folder / "signature").write_text(f"{signature}\n")


def _literal(text: str) -> str:
    data = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if byte in PLAIN else f"\\{byte:03o}" for byte in data) + '"'


def _braced(items: list[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _facts(manifest: Manifest, takes_a_picture: bool) -> dict[str, object]:
    runtime, output_names = manifest["runtime"], [port["name"] for port in manifest["outputs"]]
    fed_from = {name: output_names.index(output) for name, output in manifest.get("state", {}).items()}
    inputs = stored_ports(runtime, "inputs", manifest["inputs"])
    facts: dict[str, object] = {
        "file": runtime["model"],
        "delegate": delegate_words(runtime),
        "inputs": [_port(port, fed_from.get(port.source["name"], -1)) for port in inputs],
        "outputs": [_port(port, -1) for port in stored_ports(runtime, "outputs", manifest["outputs"])],
        "classes": manifest.get("classes", []),
        "recipe": None,
        "decoder": None,
    }
    for place, port in enumerate(manifest["inputs"]):
        if takes_a_picture and (recipe := manifest["preprocess"].get(port["name"])):
            facts["recipe"] = {**recipe, "input": place}
    if decoder := manifest.get("decoder"):
        reads = [output_names.index(name) for name in decoder["reads"]]
        file = decoder.get("native", decoder["file"])
        facts["decoder"] = {
            "gives": decoder["gives"],
            "file": file,
            "reads": reads,
            "mask": decoder.get("mask", [0, 0]),
        }
    return facts


def _port(port: StoredPort, fed_from: int) -> dict[str, object]:
    return {
        "name": port.source["name"],
        "shape": port.source["shape"] or [1],
        "count": prod(port.shape),
        "tensor": -1 if port.tensor is None else port.tensor,
        "type": port.dtype.upper() if port.dtype in TYPES else "OTHER",
        "strides": [prod(port.shape[place + 1 :]) for place in np.argsort(port.axes)] or [1],
        "scale": port.quant.scale if port.quant else 0,
        "zero_point": port.quant.zero_point if port.quant else 0,
        "fed_from": fed_from,
    }
