"""The oldest release of TensorFlow Lite that runs a file. Every release under the name of LiteRT is newer."""

from edgeship.targets.tflite.validator import TYPES, WrittenOperator, read_model, written_operators
from edgeship.targets.tflite.writer.tensors import BROADCASTING, MAX_RANK

OLDEST = (2, 7)  # no earlier one has been tried
FIRST_WITH = {"TILE": (2, 8), "CAST": (2, 8), "GELU": (2, 9), "EXP": (2, 14)}  # in integers
GROUPED_CONVOLUTION = (2, 9)
BROADCAST_OF_FIVE_AXES = (2, 15)  # where no axes could be merged; 2.14 aborts on some
INT16 = (2, 11)  # the oldest that its kernels have been checked on


def oldest_release(file: bytes) -> str:
    needs = map(_first_release, written_operators(read_model(file)))
    return ".".join(map(str, max(needs, default=OLDEST)))


def _first_release(operator: WrittenOperator) -> tuple[int, int]:
    if operator.name in BROADCASTING and len(operator.output.shape) > MAX_RANK:
        first, second = (list(tensor.shape) for tensor in operator.inputs)
        if first != second:
            return BROADCAST_OF_FIVE_AXES
    if TYPES[operator.output.type] == "int16":
        return max(INT16, FIRST_WITH.get(operator.name, OLDEST))
    return GROUPED_CONVOLUTION if operator.is_grouped else FIRST_WITH.get(operator.name, OLDEST)
