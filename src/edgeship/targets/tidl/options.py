"""The options of TI's compiler. It may pass over a misspelt one in silence, so each is checked here."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass

from edgeship.errors import UserError
from edgeship.targets.tidl.portable.plan import CompilerOptions
from edgeship.targets.tidl.releases import full_version
from edgeship.targets.tidl.socs import Soc

ADVANCED = "advanced_options:"
FIRMWARE = "c7x_firmware_version"
SWITCH = (0, 1)


@dataclass(frozen=True)
class Option:
    values: range | tuple[int, ...]
    since: str = "09_02"
    prefix: str = ADVANCED


OPTIONS = {
    "debug_level": Option(range(7), prefix=""),
    "accuracy_level": Option((0, 1, 2, 9), prefix=""),
    "calibration_iterations": Option(range(1, 1001)),
    "activation_clipping": Option(SWITCH),
    "weight_clipping": Option(SWITCH),
    "bias_calibration": Option(SWITCH),
    "channel_wise_quantization": Option(SWITCH),
    "add_data_convert_ops": Option(range(4)),
    "high_resolution_optimization": Option(SWITCH),
    "pre_batchnorm_fold": Option(SWITCH),
    "inference_mode": Option(range(3)),
    "num_cores": Option(range(1, 5)),
    "partial_init_during_compile": Option(SWITCH, since="10_00"),
    "batch_mode": Option(SWITCH, since="10_00"),
    "packetize_mode": Option(SWITCH, since="10_01"),
    FIRMWARE: Option((), since="10_00"),
}

# Options that follow from other settings: the setting to change instead.
DERIVED = {
    "tidl_tools_path": "target.tools",
    "artifacts_folder": "out",
    "calibration_frames": "frames.count",
    "quantization_scale_type": "quantize.scheme",
    "prequantized_model": "target.handover",
    "object_detection:meta_arch_type": "target.head",
    "object_detection:meta_layers_names_list": "target.head",
    "deny_list": "target.deny",
    "deny_list:layer_name": "target.deny",
    "deny_list:layer_type": "target.deny",
    "tensor_bits": "quantize.mixed",
    "output_feature_16bit_names_list": "quantize.mixed",
    "params_16bit_names_list": "quantize.mixed",
    "mixed_precision_factor": "quantize.mixed",
}


def validated(options: Mapping[str, object], soc: Soc, release: str) -> CompilerOptions:
    """Checks the options, and keys them by their short names, which unlike TI's can be typed on a command line."""
    checked: CompilerOptions = {}
    for key, value in options.items():
        name = str(key).removeprefix(ADVANCED)
        checked[name] = _value(name, value, release)
    cores = int(checked.get("num_cores", 1))
    if cores > soc.cores:
        raise UserError(f"target.options.num_cores is {cores}", f"{soc.name} has {soc.cores}: ask for no more.")
    if (cores > 1) != (checked.get("inference_mode", 0) != 0):
        raise UserError(
            "target.options.inference_mode and num_cores disagree",
            "Mode 0 uses one core; modes 1 (throughput) and 2 (latency) need two or more.",
        )
    if not str(checked.get(FIRMWARE, release)).startswith(release):
        remedy = "Change it, or name back-ported tools with target.tools_version."
        raise UserError(f"target.options.{FIRMWARE} is not of release {release}", remedy)
    if checked.get("partial_init_during_compile"):
        cause = "With partial_init_during_compile=1, TI's emulator cannot run the result, so nothing could verify it"
        raise UserError(cause, "Remove that option.")
    return dict(sorted(checked.items()))


def in_full(options: CompilerOptions) -> CompilerOptions:
    """Keys the options as TI's compiler wants them."""
    return {(OPTIONS[name].prefix if name in OPTIONS else ADVANCED) + name: value for name, value in options.items()}


def _value(name: str, value: object, release: str) -> int | str:
    if name in DERIVED:
        raise UserError(f"edgeship sets TI's option '{name}' itself", f"Change {DERIVED[name]} instead.")
    if name not in OPTIONS:
        near = difflib.get_close_matches(name, OPTIONS, n=1)
        remedy = f"Did you mean '{near[0]}'?" if near else f"The options are: {', '.join(OPTIONS)}."
        raise UserError(f"target.options has no '{name}'", remedy)
    option = OPTIONS[name]
    if release < option.since:
        raise UserError(f"TIDL {release} has no option '{name}'", f"Remove it, or use release {option.since} or later.")
    if name == FIRMWARE:
        return full_version(value, f"target.options.{name}")
    for allowed in option.values:
        if value in (allowed, str(allowed)):
            return allowed
    values = option.values
    choices = f"{values[0]} to {values[-1]}" if isinstance(values, range) else " or ".join(map(str, values))
    raise UserError(f"target.options.{name} is {value!r}", f"Set it to {choices}.")
