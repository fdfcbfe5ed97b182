"""params.yaml and a product's file, as people and Windows save them."""

import contextlib
import random

import pytest

from edgeship.errors import UserError
from edgeship.pipeline.layers import layered, saved_overrides
from edgeship.pipeline.product import declared_builds

PARAMS = "overrides: [frames.count=8]\nmodel:\n  path: modèle.onnx\n"
PRODUCT = "models:\n  a: {model: {path: a.onnx}}\nboards:\n  b: {target: litert}\n"
ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def params(folder, text, encoding="utf-8"):
    (folder / "params.yaml").write_text(text, encoding, newline="\r\n")
    return saved_overrides(folder)


def product(folder, text):
    (folder / "conf/product").mkdir(parents=True, exist_ok=True)
    (folder / "conf/product/p.yaml").write_text(text, "utf-8")
    return [override for build in declared_builds(folder, "p") for override in build.overrides]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_params_from_windows(tmp_path, encoding):
    assert params(tmp_path, PARAMS, encoding) == ["frames.count=8", "model.path='modèle.onnx'"]


@pytest.mark.parametrize("word", ["true", "yes", "On", '"true"', "1", "no", "false", "0"])
def test_any_spelling_of_approval_outlasts_a_choice_of_device(tmp_path, word):
    saved = params(tmp_path, f"overrides: []\ndevice: {{approval: {word}}}")
    assert (saved[0] in layered(saved, ["device=ssh"])) == (word not in ("no", "false", "0"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate.min_retained: 0.99", "sets nothing"),
        ("quantise: fast", "sets nothing"),
        ("Target: litert", "sets nothing"),
        ("frames: {path: 2024-13-01}", "not valid YAML"),
        ("frames: &a {path: *a}", "20 levels"),
        (ALIASES, "100,000 values"),
        ("#" * 300_000, "over 256 KB"),
    ],
    ids=range(7),
)
def test_bad_params(tmp_path, line, message):
    with pytest.raises(UserError, match=message):
        params(tmp_path, PARAMS + line)


def test_too_many_builds(tmp_path):
    names = "".join(f"  n{number}: {{}}\n" for number in range(32))
    with pytest.raises(UserError, match="limit is 1,000 builds"):
        product(tmp_path, f"models:\n{names}boards:\n{names}")


@pytest.mark.parametrize(("read", "clean"), [(params, PARAMS), (product, PRODUCT)], ids=["params", "product"])
def test_any_damage_gives_settings_or_a_message(tmp_path, read, clean):
    chance = random.Random(0)
    pieces = [*"\"',:[]{}\n\t\0?-", "&a ", "*a ", "<<: ", "!!int ", "!!bool ", "!!set ", "!!timestamp ", "9" * 5000]
    for _ in range(150):
        text = clean
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.randrange(4) :]
        with contextlib.suppress(UserError):
            assert all(isinstance(override, str) for override in read(tmp_path, text))
