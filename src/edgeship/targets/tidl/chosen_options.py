"""The options that TI's compiler gets for one hand-over: those that follow from it, and the user's over them."""

from edgeship.errors import UserError
from edgeship.quantize.schemes import Scheme
from edgeship.targets.base import Build
from edgeship.targets.tidl import subgraphs
from edgeship.targets.tidl.constraints import MAX_SUBGRAPHS
from edgeship.targets.tidl.handover import HandOver
from edgeship.targets.tidl.options import ADVANCED, in_full
from edgeship.targets.tidl.portable.plan import DENY, CompilerOptions
from edgeship.targets.tidl.rules.convolution import is_depthwise
from edgeship.targets.tidl.settings import TidlSettings

SYMMETRIC, POWER_OF_TWO, ASYMMETRIC = 0, 1, 4  # the values of TI's quantization_scale_type


def all_options(
    target: TidlSettings, job: Build, given: HandOver, denied: list[str], *, as_qdq: bool
) -> CompilerOptions:
    """Every option of TI's compiler, under TI's own names."""
    options: CompilerOptions = {"tensor_bits": 8, "max_num_subgraphs": MAX_SUBGRAPHS}
    size = subgraphs.limit_option(len(given.layers), len(given.model.graph), target.tools_release(), as_qdq=as_qdq)
    options |= in_full(_quantization_options(target, job, given, as_qdq) | size | target.options)
    if denied:
        options[DENY] = ",".join(name for layer in denied for name in given.layers[layer])
    _refuse_conflicts(options, given, job.scheme)
    return options


def _refuse_conflicts(options: CompilerOptions, given: HandOver, scheme: Scheme | None) -> None:
    """Refuses an option of the user's that TI's compiler rejects for this model, or that undoes its quantisation."""
    if options.get(f"{ADVANCED}high_resolution_optimization") and given.sixteen_bit:
        cause = "TI's compiler refuses high_resolution_optimization for a model with 16-bit layers"
        raise UserError(cause, "Remove that option, or set quantize.mixed=false.")
    has_depthwise = any(node.op_type == "Conv" and is_depthwise(node) for node in given.model.graph)
    if options.get(f"{ADVANCED}channel_wise_quantization") and has_depthwise and scheme and not scheme.power_of_two:
        cause = "With depthwise layers, channel_wise_quantization makes TI's compiler use power-of-two scales"
        raise UserError(cause, "Remove that option, or set quantize.scheme=power_of_two.")


def _scale_type(target: TidlSettings, scheme: Scheme | None, as_qdq: bool) -> int:
    """TI's number for the kind of scales."""
    per_channel = target.soc().per_channel
    if (scheme and scheme.power_of_two) or (as_qdq and not per_channel):
        return POWER_OF_TWO
    if per_channel and (as_qdq or scheme is None or scheme.asymmetric):
        return ASYMMETRIC
    return SYMMETRIC


def _quantization_options(target: TidlSettings, job: Build, given: HandOver, as_qdq: bool) -> CompilerOptions:
    scheme = job.scheme
    float_accuracy_level = 9 if scheme else 1  # at 9, the switches below choose the steps of calibration
    options: CompilerOptions = {
        "add_data_convert_ops": 3,
        "prequantized_model": int(as_qdq),
        "quantization_scale_type": _scale_type(target, scheme, as_qdq),
        "calibration_frames": len(job.calibration),
        "calibration_iterations": 1 if as_qdq else 10,
        "accuracy_level": 0 if as_qdq else float_accuracy_level,
    }
    if scheme and not as_qdq:  # the ranges are chosen already; only the biases depend on TI's rounding
        options |= {"activation_clipping": 0, "weight_clipping": 0, "bias_calibration": 1}
    if given.sixteen_bit:
        options["output_feature_16bit_names_list"] = ",".join(given.sixteen_bit)
    if given.sixteen_bit_weights:
        options["params_16bit_names_list"] = ",".join(given.sixteen_bit_weights)
    return options
