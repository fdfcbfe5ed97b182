"""Solving a layer on the quantised input that it will really get, against the float model's output.

For each block of inputs in turn: a ridge regression corrects the weights for the error that has come so far; then they
are rounded one input at a time, each making up for the rounding before it as far as the inputs' correlations allow
(Babai's nearest plane, known for networks as GPTQ). The bias then matches the float channel means.
"""

import numpy as np
import scipy.linalg

from edgeship.quantize.layers import Layer
from edgeship.quantize.rounding import Limits, Rounded, by_row, matrix, row_peaks
from edgeship.quantize.workers import Workers, pieces

BLOCK = 800  # inputs solved together; the cost grows with this, and the gain hardly does
BATCH = 64  # inputs whose rounding errors are passed on in one product
PIECE_VALUES = 1 << 21
POOL, SHARP = 0.5, 1
RIDGE = 0.001  # of the inputs' mean variance, when samples are plentiful
SCARCITY = 1.0  # more ridge for each input per sample


def solve(layer: Layer, limits: Limits, patches: np.ndarray, targets: np.ndarray, workers: Workers) -> Rounded:
    """`patches` is groups x inputs x samples, in the input's integer steps from zero; `targets` outputs x samples."""
    weights = matrix(layer)
    groups, outputs, inputs = weights.shape
    samples = patches.shape[-1]
    scales = limits.scales(layer, row_peaks(weights))
    unit = by_row(scales, layer) * np.float32(limits.input_scale)
    steps = weights / by_row(scales, layer)
    wanted = (targets - layer.bias()[:, None]).reshape(groups, outputs, samples) / unit
    scarcity = inputs / samples

    def solve_groups(part: slice) -> np.ndarray:
        return _fit(steps[part], patches[part], wanted[part], layer.has_bias, scarcity, limits.largest, workers)

    parts = pieces(groups, max(1, PIECE_VALUES // (inputs * samples)))
    offsets = np.concatenate(workers.all(solve_groups, parts))
    return Rounded(steps, scales, layer.bias() + (offsets * unit).ravel())


def _fit(
    steps: np.ndarray, patches: np.ndarray, wanted: np.ndarray, centre: bool, scarcity: float, largest: int, _: Workers
) -> np.ndarray:
    """Rounds `steps` in place, and returns the mean error that is left."""
    samples = patches.shape[-1]
    inputs = patches.astype(np.float32)
    means = inputs.mean(-1, keepdims=True) * np.float32(centre)
    inputs -= means
    target_means = wanted.mean(-1, keepdims=True) * np.float32(centre)
    residual = wanted - target_means - steps @ inputs
    before = steps.copy()
    blocks = pieces(inputs.shape[1], BLOCK)
    for block in blocks:
        part = inputs[:, block]
        moments = part @ part.swapaxes(1, 2)
        diagonal = np.einsum("gii->gi", moments)
        # The floor is the rounding noise of one step: it keeps constant inputs from taking up any correction.
        diagonal += diagonal.mean(1, keepdims=True) * (RIDGE + SCARCITY * scarcity**2) + samples / 12
        factor, correction = _regress(moments, part, residual)
        rounded = _round_in_turn(steps[:, :, block].swapaxes(1, 2) + correction, factor, largest).swapaxes(1, 2)
        if block is not blocks[-1]:
            residual -= (rounded - steps[:, :, block]) @ part
        steps[:, :, block] = rounded
    # A few samples say little about the mean of the error that earlier layers made.
    earlier = target_means - before @ means
    return earlier * np.float32(samples / (samples + 8)) + (before - steps) @ means


def _regress(moments: np.ndarray, inputs: np.ndarray, residual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The moments' Cholesky factor, and as much of the correction as the two halves of the frames agree on."""
    middle = inputs.shape[-1] // 2
    halves = [inputs[..., half] @ residual[..., half].swapaxes(1, 2) for half in (slice(middle), slice(middle, None))]
    products = np.concatenate(halves, -1)
    if len(moments) > 1:
        factor, solved = np.linalg.cholesky(moments), np.linalg.solve(moments, products)
    else:
        factor = scipy.linalg.cholesky(moments[0], lower=True, check_finite=False)[None]
        solved = scipy.linalg.cho_solve((factor[0], True), products[0], check_finite=False)[None]
    first, second = np.split(solved, 2, -1)
    correction = first + second
    agreed = 4 * np.einsum("gio,gio->go", first, halves[1])
    claimed = np.einsum("gio,gio->go", correction, halves[0] + halves[1]) + 1e-20
    trust = (POOL * agreed.sum() / claimed.sum() + (1 - POOL) * agreed / claimed).clip(0, 1) ** SHARP
    return factor, correction * trust[:, None]


def _round_in_turn(exact: np.ndarray, factor: np.ndarray, largest: int) -> np.ndarray:
    """`exact` is groups x inputs x outputs. With moments L L', this keeps each entry of L' times the error small."""
    exact = np.ascontiguousarray(exact)
    passed_on = np.ascontiguousarray((factor / np.einsum("gii->gi", factor)[:, None]).swapaxes(1, 2))
    rounded, errors = np.empty_like(exact), np.empty_like(exact)
    for batch in reversed(pieces(exact.shape[1], BATCH)):
        start, stop = batch.start, batch.stop
        aims = exact[:, batch] + passed_on[:, batch, stop:] @ errors[:, stop:]
        for index in reversed(range(start, stop)):
            row, later = slice(index, index + 1), slice(index + 1, stop)
            aim = passed_on[:, row, later] @ errors[:, later]
            aim += aims[:, index - start, None]
            np.minimum(np.maximum(np.rint(aim, out=aim), -largest, out=aim), largest, out=rounded[:, row])
            np.subtract(exact[:, row], rounded[:, row], out=errors[:, row])
    return rounded
