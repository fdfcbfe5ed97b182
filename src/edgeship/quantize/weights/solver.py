"""Solving a layer on the quantised input that it will really get, against the float model's output.

For each block of inputs in turn: a ridge regression corrects the weights for the error that has come so far; then they
are rounded one input at a time, each making up for the rounding before it as far as the inputs' correlations allow
(Babai's nearest plane, known for networks as GPTQ). The bias then matches the float channel means.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import scipy.linalg

from edgeship.quantize.weights.layers import WeightedLayer
from edgeship.quantize.weights.pairs import LARGEST_SUM
from edgeship.quantize.weights.rounding import QuantisedWeights, WeightSpec, by_row, matrix
from edgeship.quantize.workers import Workers, pieces

BLOCK = 400  # inputs solved together; the cost grows with this, and the gain hardly does
BATCH = 64  # inputs whose rounding errors are passed on in one product
PIECE_VALUES = 1 << 21
FEW = 8  # so few samples earn half the shift that they ask for
OUTLYING = 3.0  # errors count up to this many times their mean size
CHANCE = 2.0  # a mean whose square is this many times its variance is half believed
RIDGE = 0.001  # of the inputs' mean variance; scarce samples add to it

Mapper = Callable[[Callable[[slice], Any], list[slice]], Iterable[Any]]


@dataclass(frozen=True)
class InputBlock:
    """Inputs that are solved together. Each array has the groups as its first axis."""

    span: slice
    inputs: np.ndarray  # less their means
    means: np.ndarray
    moments: np.ndarray
    factor: np.ndarray  # the moments' Cholesky factor
    passed_on: np.ndarray  # how much of each later input's rounding error an input takes up


@dataclass(frozen=True)
class Regression:
    """Weights times `patches`, plus `added`, should give `targets`. All but the patches start with the outputs."""

    patches: np.ndarray  # groups x inputs x samples, in integer steps from zero
    added: np.ndarray  # the bias, and the skip of a residual sum
    targets: np.ndarray
    low: np.ndarray  # what reads the result cannot tell values beyond these apart
    high: np.ndarray


def solve(layer: WeightedLayer, spec: WeightSpec, regression: Regression, workers: Workers) -> QuantisedWeights:
    """The integer weights and the bias that come nearest to the targets. The work is in steps of the weights' scale."""
    weights, patches = matrix(layer), regression.patches
    groups, outputs, inputs = weights.shape
    scales, coarsened = spec.scales(layer, weights)
    partner = spec.partners(layer)
    partner = np.full(inputs, -1) if partner is None else partner
    unit = by_row(scales, layer) * np.float32(spec.input_scale)
    steps, offsets = weights / by_row(scales, layer), np.empty_like(unit)
    rows_at_once = int(np.clip(ceil(outputs / 2), 64, 512))
    given = regression.added, regression.targets, regression.low, regression.high
    goal = [
        np.broadcast_to(array, (layer.outputs, np.shape(array)[-1])).reshape(groups, outputs, -1) for array in given
    ]

    def solve_groups(part: slice, mapper: Mapper = map) -> None:
        blocks = list(mapper(lambda span: _block(patches[part], span, layer.has_bias), pieces(inputs, BLOCK)))

        def solve_rows(rows: slice) -> None:
            own = part, rows
            products = sum(steps[own][..., block.span] @ block.inputs for block in blocks)
            products += sum(steps[own][..., block.span] @ block.means for block in blocks)
            errors, offset = _errors(products * unit[own], *(array[own] for array in goal))
            offsets[own] = offset + unit[own] * _fit(steps[own], errors / unit[own], blocks, spec.largest, partner)

        list(mapper(solve_rows, pieces(outputs, rows_at_once)))

    parts = pieces(groups, max(1, PIECE_VALUES // patches[0].size))
    if len(parts) > 1:
        workers.all(solve_groups, parts)
    else:
        solve_groups(parts[0], workers.all)
    return QuantisedWeights(steps, scales, layer.bias() + offsets.ravel(), coarsened)


def _errors(
    found: np.ndarray, added: np.ndarray, targets: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The error so far that is worth correcting, and the shift of the bias that does so.

    Ranges clip where clipping is harmless, and so leave large errors in few places, mostly where a ReLU will drop them.
    Correcting for those would move every other value.
    """
    found += added
    errors = np.minimum(np.maximum(targets, low), high)
    counted = np.count_nonzero(errors > low, axis=-1, keepdims=True).astype(np.float32) + FEW
    errors -= np.minimum(np.maximum(found, low, out=found), high, out=found)
    usual = np.abs(errors, out=found).sum(-1, keepdims=True) / (counted - FEW + 1)
    np.minimum(np.maximum(errors, -OUTLYING * usual, out=errors), OUTLYING * usual, out=errors)
    total, squares = errors.sum(-1, keepdims=True), np.einsum("gos,gos->go", errors, errors)[..., None]
    # A bias errs alike all over the picture, so it moves only as far as the mean stands out from chance.
    significance = total**2 / (total**2 + CHANCE * squares + np.float32(1e-30))
    return errors, significance * total / counted


def _block(patches: np.ndarray, span: slice, centre: bool) -> InputBlock:
    inputs = patches[:, span].astype(np.float32)
    means = inputs.mean(-1, keepdims=True) * np.float32(centre)
    inputs -= means
    moments = inputs @ inputs.swapaxes(1, 2)
    _, count, samples = patches.shape
    diagonal = np.einsum("gii->gi", moments)  # a view
    # The floor is the rounding noise of one step: it keeps constant inputs from taking up any correction.
    diagonal += diagonal.mean(1, keepdims=True) * (RIDGE + (count / samples) ** 2) + samples / 12
    if len(moments) > 1:
        factor = np.linalg.cholesky(moments)
    else:  # NumPy's would work in double precision
        factor = scipy.linalg.cholesky(moments[0], lower=True, check_finite=False)[None]
    passed_on = np.ascontiguousarray((factor / np.einsum("gii->gi", factor)[:, None]).swapaxes(1, 2))
    return InputBlock(span, inputs, means, moments, factor, passed_on)


def _fit(
    steps: np.ndarray, errors: np.ndarray, blocks: list[InputBlock], largest: int, partner: np.ndarray
) -> np.ndarray:
    """Corrects and rounds `steps` in place, and returns the shift of the bias that keeps the mean where it was."""
    shift = np.zeros_like(errors[..., :1])
    for block in blocks:
        exact = steps[..., block.span].swapaxes(1, 2) + _correction(block, errors)
        start, own = block.span.start, partner[block.span]
        # Blocks are rounded first to last, and a block's inputs last to first. The later of a pair keeps the bound.
        settled = {int(index): steps[:, None, :, own[index]] for index in np.flatnonzero((own >= 0) & (own < start))}
        rounded = _round_in_turn(exact, block.passed_on, largest, (own - start).tolist(), settled).swapaxes(1, 2)
        change = rounded - steps[..., block.span]
        if block is not blocks[-1]:
            errors -= change @ block.inputs
        shift -= change @ block.means
        steps[..., block.span] = rounded
    return shift


def _correction(block: InputBlock, residual: np.ndarray) -> np.ndarray:
    """The ridge correction, as far as two halves of the frames agree on it: the rest would be overfitting."""
    middle = residual.shape[-1] // 2
    halves = [
        block.inputs[..., half] @ residual[..., half].swapaxes(1, 2) for half in (slice(middle), slice(middle, None))
    ]
    products = np.concatenate(halves, -1)
    if len(products) > 1:
        solved = np.linalg.solve(block.moments, products)
    else:
        solved = scipy.linalg.cho_solve((block.factor[0], True), products[0], check_finite=False)[None]
    first, second = np.split(solved, 2, -1)
    correction = first + second
    agreed = 4 * np.einsum("gio,gio->go", first, halves[1])
    claimed = np.einsum("gio,gio->go", correction, halves[0] + halves[1]) + 1e-20
    trust = (agreed / claimed + agreed.sum() / claimed.sum()) / 2  # one output's own figure is too noisy alone
    return correction * trust.clip(0, 1)[:, None]


def _round_in_turn(
    exact: np.ndarray, passed_on: np.ndarray, largest: int, partner: list[int], settled: dict[int, np.ndarray]
) -> np.ndarray:
    """Rounds groups x inputs x outputs with error feedback. With moments L L', each entry of L' @ error stays small.

    `settled` holds the integers of an input's partner, if that is rounded already.
    """
    exact = np.ascontiguousarray(exact)
    rounded, errors = np.empty_like(exact), np.empty_like(exact)
    for batch in reversed(pieces(exact.shape[1], BATCH)):
        start, stop = batch.start, batch.stop
        aims = exact[:, batch] + passed_on[:, batch, stop:] @ errors[:, stop:]
        for index in reversed(range(start, stop)):
            row, later = slice(index, index + 1), slice(index + 1, stop)
            aim = passed_on[:, row, later] @ errors[:, later]
            aim += aims[:, index - start, None]
            np.minimum(np.maximum(np.rint(aim, out=aim), -largest, out=aim), largest, out=rounded[:, row])
            if (other := settled.pop(index, None)) is not None:
                np.add(rounded[:, row], other, out=aim)
                np.minimum(np.maximum(aim, -LARGEST_SUM, out=aim), LARGEST_SUM, out=aim)
                np.subtract(aim, other, out=rounded[:, row])
            elif 0 <= partner[index] < index:
                settled[partner[index]] = rounded[:, row]
            np.subtract(exact[:, row], rounded[:, row], out=errors[:, row])
    return rounded
