"""Sets of ONNX operators that behave alike. A set that only one algorithm needs is built from these, beside it."""

QDQ = ("QuantizeLinear", "DequantizeLinear")

CONVOLUTIONS = ("Conv", "ConvTranspose")
MATRIX_PRODUCTS = ("Gemm", "MatMul")
WEIGHTED = (*CONVOLUTIONS, *MATRIX_PRODUCTS)  # multiply their first input by a kernel or a matrix, their second

POOLS = ("MaxPool", "AveragePool")
GLOBAL_POOLS = ("GlobalAveragePool", "GlobalMaxPool")
WINDOWED = (*CONVOLUTIONS, *POOLS, "LpPool")  # have kernel_shape, strides, pads and dilations
REDUCTIONS = tuple(
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
)

ARITHMETIC = ("Add", "Sub", "Mul", "Div")
ELEMENT_WISE = (
    "Abs", "Add", "Celu", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu",
    "Log", "Max", "Min", "Mish", "Mul", "Neg", "Pow", "PRelu", "Reciprocal", "Relu", "Selu", "Sigmoid", "Softplus",
    "Sqrt", "Sub", "Tanh",
)  # fmt: skip
CLAMPS = ("Relu", "Clip")  # the activations that accelerators fuse into the layer before
NORMALISATIONS = ("LayerNormalization", "BatchNormalization", "InstanceNormalization")  # a scale and bias per channel

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")  # leave the elements in their order
# These move, pick or pad values and compute none, so their output can keep their input's quantisation parameters.
SHAPE_ONLY = (
    *RESHAPES, "Transpose", "Slice", "Split", "Gather", "Pad", "DepthToSpace", "SpaceToDepth", "MaxPool", "Identity",
)  # fmt: skip
