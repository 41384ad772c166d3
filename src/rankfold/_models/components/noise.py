"""Noise levels: a robust measure of one, the least that data can show, and how they vary."""

from __future__ import annotations

from typing import Any

import numpy as np

from rankfold._approximate.rank_choice import choose_rank
from rankfold._approximate.threshold import RankChoice
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import inlined, inner, kernel
from rankfold._stats.quantiles import median_and_deviation, median_and_mad

# The variance of the logarithm of `robust_scale`, times the degrees of freedom.
SCALE_VARIANCE = 0.65


# Not a median absolute deviation: this runs inside a kernel, and has half that one's variance.
@inner
def robust_scale(values: np.ndarray) -> float:
    """The deviation about zero of values whose noise is near 1, ignoring NaN and up to half."""
    half = 0.0
    for value in values:
        half += 0.5 * (value == value)
    if half == 0:
        return 1.0
    # Bracketing the median by counting is several times faster than selecting it.
    scale = 1.0
    while within(values, scale)[0] < half and scale < 1e150:
        scale *= 2
    while scale > 1e-9 and within(values, scale / 2)[0] >= half:
        scale /= 2
    # Start from below: a window that takes in one outlier would widen to take in the rest.
    scale *= 0.6 if within(values, 0.7 * scale)[0] >= half else 0.85
    for _ in range(3):
        count, squares = within(values, 3 * scale)
        # Cutting a Gaussian at three deviations leaves this share of its variance.
        scale = max(np.sqrt(squares / (0.9733 * max(count, 1.0))), 1e-9)
    return scale


@inlined
def within(values: np.ndarray, limit: float) -> tuple[float, float]:
    """How many values lie within ±limit, and the sum of their squares."""
    count = squares = 0.0
    for j in range(len(values)):
        inside = abs(values[j]) <= limit
        count += 1.0 if inside else 0.0
        squares += values[j] * values[j] if inside else 0.0
    return count, squares


@kernel
def robust_scales(rows: np.ndarray, out: np.ndarray) -> None:
    """Write `robust_scale` of each row to `out`."""
    for i in range(len(rows)):
        out[i] = robust_scale(rows[i])


def precision(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the error that rounding or the solver may leave, and if most cells tie."""
    medians, deviations = median_and_deviation(X)
    flat = 2 * np.equal(X, medians).sum(axis=0) > (X == X).sum(axis=0)
    sizes = np.abs(medians) + 2 * deviations
    least = 1e-6 * np.where(deviations > 0, deviations, sizes) + 4 * np.finfo(X.dtype).eps * sizes
    return np.where(least > 0, least, least[least > 0].min(initial=least.max() or 1e-6)), flat


def resolution(X: np.ndarray) -> np.ndarray:
    """Half the step of each column that lies on a grid, as counts do; 0 for the others.

    Most cells of such a column may tie, and yet a cell one step from the rest is no outlier.
    """
    steps = np.diff(np.sort(X, axis=0), axis=0)
    moves = steps > 0
    distinct, tied = moves.sum(axis=0) + 1, (steps == 0).sum(axis=0)
    whole = (np.rint(steps) == steps).all(axis=0, where=moves) & (distinct > 1)
    smallest = steps.min(axis=0, where=moves, initial=np.inf)
    # Among a few values, the smallest step may itself be an outlier.
    return np.where((distinct >= 8) & (tied >= distinct), smallest, whole) / 2


def live_rows(X: np.ndarray, blank: Any = 0) -> np.ndarray:
    """Mark the rows that are not blank. Holidays or padding would pass for a lack of noise."""
    marks = sum_blocks(lambda X: [((blank < X) | (blank > X)).any(axis=1)], [X], min_rows=8)
    live = np.concatenate(marks)
    # Where hardly any row is left, the blanks are the signal.
    return live if live.sum() >= max(8, len(X) // 10) else np.ones(len(X), bool)


def original_columns(X: np.ndarray) -> np.ndarray | slice:
    """The columns that do not copy an earlier one, in any unit and but for some bad cells.

    The ratio of two differences down a column is the same in all its copies.
    """
    n, trials = X.shape[1], 16
    a, b, c = X[np.random.default_rng(0).integers(len(X), size=(3, trials))].astype(np.float64)
    with np.errstate(all="ignore"):
        ratios = np.arctan((b - a) / (c - a))
    order = np.argsort(ratios, axis=1)
    same = np.diff(np.take_along_axis(ratios, order, axis=1)) < 1e3 * np.finfo(X.dtype).eps
    if same.sum() < trials / 3:
        return slice(None)
    heads = np.flatnonzero(np.pad(~same, ((0, 0), (1, 0)), constant_values=True))
    firsts = np.repeat(np.minimum.reduceat(order.ravel(), heads), np.diff(heads, append=order.size))
    pairs, counts = np.unique(order.ravel() * n + firsts, return_counts=True)
    copies = pairs[(counts >= trials / 2) & (pairs // n != pairs % n)] // n
    kept = np.delete(np.arange(n), copies)
    # In a matrix of rank 1 without noise, every column is a copy.
    return kept if len(kept) >= 5 else slice(None)


def row_levels(errors: np.ndarray) -> np.ndarray:
    """The robust deviation of each row of errors that are of the order of 1."""
    levels = np.empty(len(errors))
    robust_scales(np.ascontiguousarray(errors), levels)
    return levels


def log_spread(levels: np.ndarray) -> tuple[float, float]:
    """The median and the robust deviation of the logarithms of some levels."""
    middle, deviation = median_and_mad(np.log(levels))
    return float(middle), float(deviation)


def true_spread(levels: np.ndarray, freedom: np.ndarray | int) -> float:
    """The variance of the logarithms of measured levels, less what measuring them adds."""
    sampling = SCALE_VARIANCE / max(float(np.median(freedom)), 1)
    return max(log_spread(levels)[1] ** 2 - sampling, 0.05**2)


def moderate(levels: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Draw measured levels towards their median, as far as their differences may be chance."""
    sampling = SCALE_VARIANCE / np.maximum(freedom, 0.5)
    pull = (log_spread(levels)[0] - np.log(levels)) * sampling
    pull /= sampling + true_spread(levels, freedom)
    # One odd column among like ones must keep its own level, above all if that is high.
    deviation = np.sqrt(sampling)
    return levels * np.exp(np.clip(pull, -0.5 * deviation, 5 * deviation))


def signal_rank(tame: np.ndarray) -> RankChoice:
    """Choose the rank, with any huge offset made merely large, which leaves the rank as it is."""
    means = tame.mean(axis=0)
    excess = np.linalg.norm(means) / (1e3 * max(np.ptp(tame, axis=0).max(), 1))
    return choose_rank(tame - (1 - 1 / excess) * means if excess > 1 else tame)
