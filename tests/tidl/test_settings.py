import pytest

from edgeship.errors import UserError
from edgeship.pipeline.compose import Composer
from edgeship.targets.tidl.target import Tidl


@pytest.mark.parametrize(
    ("typed", "release"),
    [("11_00", "11_00"), ("11.0", "11_00"), ("11_00_06_00", "11_00"), ("10.1", "10_01"), ("10.01.00.04", "10_01"),
     ("09_02", "09_02"), ("9_02", "09_02"), ("9.2", "09_02"), ("'10_01'", "10_01"), ("10.0", "10_00")],
)  # fmt: skip
def test_a_release_as_people_type_it(tmp_path, typed, release):
    assert Composer(tmp_path).compose(["target=am68a", f"target.release={typed}"]).target.release == release


def test_options_from_the_command_line(tmp_path):
    typed = [
        "target=am62a",
        "target.release=10_01",
        "+target.options.debug_level=1",
        "+target.options.c7x_firmware_version=10_01_04_00",
    ]
    assert Composer(tmp_path).compose(typed).target.options == {"c7x_firmware_version": "10_01_04_00", "debug_level": 1}


@pytest.mark.parametrize("typed", ["11_02_07_00", "11.02.07.00", "'11_02_07_00'"])
def test_back_ported_tools_bring_their_operators_and_firmware_to_an_older_sdk(tmp_path, typed):
    overrides = ["target=am62a", "target.release=11_01", f"target.tools_version={typed}"]
    target = Composer(tmp_path).compose(overrides).target
    assert (target.release, target.wanted_tools(), target.firmware) == ("11_01", "11_02_07_00", "11_02_07_00")
    assert "Erf" in target.profile().ops - Tidl("am62a").profile().ops


@pytest.mark.parametrize(
    ("settings", "zero_point_beside_add", "fused_silu"),
    [
        ({"release": "10_01"}, False, False),
        ({"release": "10_01", "options": {"c7x_firmware_version": "10_01_04_00"}}, True, False),
        ({"release": "10_01", "firmware": 10_01_04_00}, True, False),
        ({"release": "11_00"}, True, False),
        ({"release": "10_01", "tools_version": "11_00_07_00"}, True, True),
        ({}, True, True),
    ],
)
def test_the_firmware_decides_the_arithmetic(settings, zero_point_beside_add, fused_silu):
    scheme = Tidl("am68a", **settings).scheme(None)
    assert ("Add" not in scheme.symmetric_ops, scheme.fused_silu) == (zero_point_beside_add, fused_silu)


def test_tis_own_spelling_of_an_option_and_a_boolean():
    options = Tidl("am68a", options={"advanced_options:batch_mode": True}).options
    assert options == {"batch_mode": 1} and type(options["batch_mode"]) is int


@pytest.mark.parametrize(
    ("soc", "settings", "message"),
    [
        ("am62a", {"release": "11_00"}, "no TIDL release"),
        ("am68a", {"release": "newest"}, "no TIDL release"),
        ("am68a", {"options": {"calibration_iteration": 3}}, "Did you mean 'calibration_iterations'"),
        ("am68a", {"options": {"accuracy_level": 3}}, "0 or 1 or 2 or 9"),
        ("am68a", {"options": {"debug_level": [1]}}, "0 to 6"),
        ("am68a", {"options": {"quantization_scale_type": 4}}, "quantize.scheme"),
        ("am68a", {"options": {"num_cores": 2, "inference_mode": 2}}, "am68a has 1"),
        ("am69a", {"options": {"num_cores": 2}}, "disagree"),
        ("am68a", {"options": {"packetize_mode": 1}, "release": "09_02"}, "has no option"),
        ("am68a", {"options": {"c7x_firmware_version": "10_01_04_00"}}, "not of release 11_02"),
        ("am68a", {"options": {"partial_init_during_compile": 1}}, "emulator cannot run"),
        ("am68a", {"tools_version": "11_02"}, "all four numbers"),
        ("am68a", {"tools_version": "11_02_07_00"}, "not for a board with SDK 11_02"),
        ("am68a", {"tools_version": "11_02_04_00", "release": "11_01"}, "back-ported ones of 11_02"),
        ("am67a", {"release": "11_02"}, "no TIDL release"),
        ("j742s2", {"options": {"num_cores": 4, "inference_mode": 2}}, "j742s2 has 2"),
        ("am68a", {"handover": "int8"}, "auto, qdq, float"),
        ("am68a", {"head": True, "handover": "qdq"}, "float models only"),
        ("am68a", {"head": True, "task": "classification"}, "target.head gives boxes"),
        ("am68a", {"min_score": 0}, "above 0 and below 1"),
        ("am68a", {"options": {"object_detection:meta_arch_type": 6}}, "target.head"),
        ("am68a", {"time_limit": float("nan")}, "time_limit"),
        ("am68a", {"prefix": ["docker"]}, "without target.tools"),
    ],
)
def test_bad_settings_are_refused(soc, settings, message):
    with pytest.raises(UserError, match=message):
        Tidl(soc, **settings)


@pytest.mark.parametrize(("release", "symmetric"), [("11_00", True), ("11_01", False)])
def test_16_bits_take_a_zero_point_only_with_later_firmware(release, symmetric):
    assert Tidl("am68a", release=release).scheme(None).symmetric_16_bits == symmetric


def test_each_soc_has_its_schemes():
    assert Tidl("tda4vm").scheme(None).name == "per_tensor"
    with pytest.raises(UserError, match="per_tensor or power_of_two"):
        Tidl("tda4vm").scheme("per_channel")
    for soc in ("am62a", "am67a", "am68a", "am69a"):
        scheme = Tidl(soc).scheme(None)
        assert scheme.name == "per_channel" and scheme.symmetric_inputs and "ConvTranspose" in scheme.per_tensor_ops
