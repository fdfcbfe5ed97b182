"""The keys of the Ethos-U targets, and their messages. None of this needs Vela."""

from importlib import metadata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeship.errors import UserError
from edgeship.targets.ethos.target import Ethos
from edgeship.targets.ethos.vela import arguments
from edgeship.targets.tflite.writer.layers import tables


@pytest.fixture
def installed(monkeypatch):
    versions = {"ethos-u-vela": "5.2.0", "tflite-micro": "0.dev1", "ai-edge-litert": "2.4.1"}

    def version(package):
        if package not in versions:
            raise metadata.PackageNotFoundError(package)
        return versions[package]

    monkeypatch.setattr(metadata, "version", version)
    return versions


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (Ethos("ethos_u75"), "no Ethos-U called 'ethos_u75'"),
        (Ethos("ethos_u65", macs=128), "target.macs to 256 or 512"),
        (Ethos("ethos_u65", macs=0), "0 MACs"),
        (Ethos("ethos_u65", memory_mode="dram"), "shared_sram or dedicated_sram or sram_only"),
        (Ethos("ethos_u55", memory_mode="dedicated_sram"), "can write only to SRAM"),
        *((Ethos("ethos_u55", sram_kb=size), "target.sram_kb") for size in (0, -1, float("nan"), 1e12)),
        (Ethos("ethos_u55", vela_config="absent.ini"), "absent.ini, which cannot be read"),
        (Ethos("ethos_u55", symbol="../model"), "a C identifier"),
        (Ethos("ethos_u55", deny=["Conv"]), "target.deny"),
        (Ethos("ethos_u55", delegate=None), "Only a delegate"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_work(installed, target, words):
    with pytest.raises(UserError, match=words):
        target.build_key()


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf")])
def test_a_time_limit_that_cannot_be_kept_is_refused(seconds):
    with pytest.raises(UserError, match=r"target\.time_limit"):
        Ethos("ethos_u55", time_limit=seconds)


def test_a_missing_or_other_vela_is_named(installed):
    installed["ethos-u-vela"] = "4.5.0"
    with pytest.raises(UserError, match=r"Vela 4\.5\.0 is installed.*pip install"):
        Ethos("ethos_u55").build_key()
    del installed["ethos-u-vela"]
    with pytest.raises(UserError, match=r"pip install 'ai-edge-litert>=[^']*' 'ethos-u-vela[<>=]"):
        list(Ethos("ethos_u55").checks())


def test_the_keys_reach_vela():
    line = " ".join(arguments(Ethos("ethos_u85", macs=2048, memory_mode="Shared_Sram", sram_kb=1.5).vela_options()))
    assert "ethos-u85-2048" in line and "--memory-mode Shared_Sram" in line and "--arena-cache-size 1536" in line
    assert Ethos("ethos_u65").vela_options().sram_kb == 384 and Ethos("ethos_u55").vela_options().sram_kb is None


def test_a_boards_own_config_is_keyed_by_its_text(installed, tmp_path):
    keys = []
    for name, text in ("a.ini", "[x]\n"), ("b.ini", "\ufeff[x]\r\n"), ("a.ini", "[y]\n"):
        (tmp_path / name).write_bytes(text.encode())
        keys.append(Ethos("ethos_u55", vela_config=str(tmp_path / name)).build_key())
    assert keys[0] == keys[1] != keys[2]


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.sampled_from([0.1, 3, 300]))
def test_ramps_follow_any_curve_with_int8_weights(seed, roughness):
    steps = np.random.default_rng(seed).normal(0, roughness, 256).cumsum().clip(-128, 127)
    curve = steps * tables.RISE_UNITS
    starts, widths, rises = np.array(list(tables._ramps(curve))).T
    total = np.rint(curve[0]) + ((np.arange(256)[:, None] - starts) / widths).clip(0, 1) @ rises
    assert np.abs(rises).max() <= 127
    assert np.abs(total - curve).max() / tables.RISE_UNITS <= tables.LARGEST_GAP + 1e-9
