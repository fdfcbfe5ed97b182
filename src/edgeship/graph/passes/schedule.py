"""Which edits run, and in what order."""

from functools import partial

from edgeship.graph.ir.operators import ARITHMETIC, MATRIX_PRODUCTS, POOLS, RESHAPES
from edgeship.graph.passes import activations, affine, explicit, layer_norm, layout, pools, redundant, scales
from edgeship.graph.passes.manager import Pass, stateful_sweep, sweep


def merging(accepts: layout.Accepts) -> list[Pass]:
    """The passes that merge neighbouring Transposes and Reshapes, where `accepts` takes the merged node."""
    return [
        sweep("merge Transposes", partial(layout.merge_transposes, accepts=accepts), ["Transpose"]),
        sweep("merge Reshapes", partial(layout.merge_reshapes, accepts=accepts), ["Transpose", *RESHAPES]),
    ]


def tidying(accepts: layout.Accepts) -> list[Pass]:
    """The passes for after the rewrites, which make many layers twice, or only to undo them."""
    return [*merging(accepts), _DUPLICATES, *merging(accepts)]


_NO_OPS = sweep("remove layers that do nothing", redundant.remove_no_op)
_DUPLICATES = stateful_sweep("remove duplicate layers", redundant.duplicate_remover)
_TRANSPOSES, _RESHAPES = merging(lambda _: True)
_ACTIVATIONS = sweep("recover activations", activations.recover_activation, activations.FUNCTIONS, backward=True)
_LAYOUT = [
    _TRANSPOSES,
    stateful_sweep("cancel Transposes", layout.transpose_canceller, layout.LAYOUT_FREE),
    _TRANSPOSES,
    _DUPLICATES,
    _RESHAPES,
]
_FOLDS = [
    sweep("fold Pads", pools.fold_pad, ["Conv", *POOLS]),
    sweep("fold BatchNorm, scales and biases", affine.fold_backward, affine.AFFINE),
    sweep("fold scales and biases forward", affine.fold_forward, ["Conv", "Gemm"]),
]
# Patterns are recovered before anything is folded, as folding would take their first or last layer away.
CANONICAL = [
    sweep("spell out attributes", explicit.spell_out),
    sweep("Sum to Add", explicit.split_sum, ["Sum"]),
    sweep("leave broadcasting to arithmetic", redundant.skip_expand, ARITHMETIC),
    _NO_OPS,
    _DUPLICATES,
    sweep("recover LayerNorm", layer_norm.recover_layer_norm, ["Div", "Mul", "Add"]),
    _ACTIVATIONS,
    sweep("mean to GlobalAveragePool", pools.to_global_pool, ["ReduceMean", "AveragePool"]),
    sweep("fully connected to Gemm", explicit.to_gemm, MATRIX_PRODUCTS),
    *_LAYOUT,
    *_FOLDS,
    *_LAYOUT,  # what was folded away may have stood between Transposes
    *_FOLDS,
    _NO_OPS,
]
# After the rewrites, as these make such layers too.
SCALES = [
    sweep("carry scales through moves", scales.carry_forward, scales.KEEPING_SCALE),
    sweep("carry scales through moves", scales.carry_backward, scales.KEEPING_SCALE, backward=True),
]
