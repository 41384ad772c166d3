"""What a mixture says of rows: the moments that EM needs, and each cell's law given the rest.

The observed cells have the precision Q = inv(S[o, o]), and a group g of them differs from what
the others predict by inv(Q[g, g]) (Q x)[g]. So leaving out each group in turn costs little more.

Sweeping P on a row's gaps, or S on its observed cells, gives the same two blocks: Q, and the gaps'
scale matrix. One is the inverse at the pivots, and the other is the Schur complement.
"""

import math
from typing import Any

import numpy as np

from rankfold._engine import lanes
from rankfold._engine.jit import borrowing, rolled
from rankfold._models.student.batch import (
    Batch,
    Law,
    condition,
    invert,
    keep_within,
    log_height,
    multiply,
    new_batch,
    normalise,
    weigh,
)
from rankfold._stats.cholesky import backward, factor, forward

_NO_MOMENTS = np.empty((0, 0, 0)), np.empty((0, 0, 0)), np.empty(0)
_NO_FORECASTS = np.empty(0, np.int64), np.empty(0), np.empty((0, 0)), np.empty((0, 0))


def expect_rows(
    X: np.ndarray, limits: np.ndarray, order: np.ndarray, parts: tuple[Any, ...],
    weighted: np.ndarray, conditional: np.ndarray, counts: np.ndarray,
) -> None:  # fmt: skip
    """The E-step for the rows in `order`, but for one product that is left to BLAS.

    `weighted[k]` gets a column (row, 1) for each, times the root of its weight in component k.
    `conditional[k]` gains the covariance of the row's gaps, and `counts[k]` the row's share.

    If not by gaps, the row is replaced by P (row − mean), and share × P is left out of the product.
    What remains is zero outside the observed cells.
    """
    moments = weighted, conditional, counts
    _condition_rows(X, limits if len(limits) else None, order, parts, moments, _NO_FORECASTS)


def predict_rows(
    X: np.ndarray, limits: np.ndarray, order: np.ndarray, parts: tuple[Any, ...],
    groups: np.ndarray, weights: np.ndarray, mean: np.ndarray, variance: np.ndarray,
) -> None:  # fmt: skip
    """Add each gap's conditional mean and variance, times its column's weight, to the last two.

    `groups` is empty, or holds the first column of each group and then the width. Observed groups
    are then predicted too, each as if it were missing.
    """
    forecasts = groups, weights, mean, variance
    _condition_rows(X, limits if len(limits) else None, order, parts, _NO_MOMENTS, forecasts)


@rolled
def _condition_rows(
    X: np.ndarray, limits: np.ndarray | None, order: np.ndarray, parts: tuple[Any, ...],
    moments: tuple[Any, ...], forecasts: tuple[Any, ...],
) -> None:  # fmt: skip
    """Add to the moments, or if those are empty to the forecasts.

    One kernel serves both so that `condition` is compiled once. With None for `limits`, their code
    is not compiled at all.
    """
    law, (groups, weights, mean, variance) = Law(*parts), forecasts
    (count, p), batch = law.means.shape, new_batch(law, X, order)
    widest, most = 0, len(batch.root)
    for group in range(len(groups) - 1):
        widest = max(widest, groups[group + 1] - groups[group])
    swept = lanes.empty((p,)), lanes.empty((p,)), lanes.empty((p, most)), lanes.empty((p, most))
    work = lanes.empty((widest, widest)), lanes.empty((widest, widest))
    each = lanes.empty((p, count)), lanes.empty((p, count)), lanes.empty((len(groups) + 1, count))
    mixed = lanes.empty((2, p + 1))
    found = lanes.floats(mixed)
    for start in range(0, len(order), lanes.COUNT):
        rows = order[start : start + lanes.COUNT]
        size, power = condition(batch, law, X, rows)
        if limits is not None:
            for lane in range(len(rows)):
                keep_within(batch, law.means, limits, rows[lane], lane)
        if len(moments[0]):
            _add_moments(batch, law, power, each[2][0], mixed[0], start, len(rows), moments)
            continue
        _predict(batch, law, size, power, groups, swept, work, each, mixed)
        for lane in range(len(rows)):
            i = np.uint64(rows[lane])
            for j in range(p):
                mean[i, j] += weights[j] * found[0, j, lane]
                variance[i, j] += weights[j] * found[1, j, lane]
    conditional = moments[1]
    for k in range(len(conditional)):
        for j in range(p):
            for t in range(j):
                conditional[k, t, j] = conditional[k, j, t]


@borrowing
def _add_moments(
    batch: Batch, law: Law, power: Any, shares: Any, scaled: Any, start: int, rows: int,
    moments: tuple[Any, ...],
) -> None:  # fmt: skip
    weighted, conditional, counts = moments
    weigh(batch, law.df, power, shares)
    own, cells, inverses = lanes.floats(shares), lanes.floats(scaled), lanes.floats(batch.inverses)
    (count, p), pivots = law.means.shape, batch.pivots
    for k in range(count):
        scaled[p] = math.sqrt(shares[k] * power / (law.df + batch.distances[k]))
        for j in range(p):
            scaled[j] = scaled[p] * (batch.offsets[k, j] + law.means[k, j] * law.by_gaps)
        for j in range(p + 1):
            for lane in range(rows):
                weighted[k, j, np.uint64(start + lane)] = cells[j, lane]
        for lane in range(rows):
            counts[k] += own[k, lane]
            share = own[k, lane] if law.by_gaps else -own[k, lane]
            for a in range(batch.sizes[lane] if share else 0):
                for b in range(a + 1):
                    i, j = pivots[a, lane], pivots[b, lane]
                    conditional[k, i, j] += share * inverses[k, a, b, lane]


@borrowing
def _predict(
    batch: Batch, law: Law, size: int, power: Any, groups: np.ndarray, swept: Any, work: Any,
    each: Any, mixed: Any,
) -> None:  # fmt: skip
    """Write the cells' means and variances under `each` component, and then `mixed`."""
    (count, p), (guesses, variances, shares), (product, diagonal, _, _) = (
        law.means.shape,
        each,
        swept,
    )
    for k in range(count):
        _sweep(batch, law.matrices[k], k, size, len(groups) > 0 or not law.by_gaps, swept)
        stretch = (law.df + batch.distances[k]) / (power - 2)
        for j in range(p):
            shift, gap = batch.offsets[k, j] if law.by_gaps else product[j], 1 - batch.seen[j]
            guesses[j, k] = gap * (law.means[k, j] + shift)
            variances[j, k] = gap * stretch * diagonal[j]
        _leave_out(batch, law, k, size, power, groups, swept, work, each)
    for group in range(max(len(groups) - 1, 1)):
        if len(groups):
            first, last = groups[group], groups[group + 1]
            normalise(shares[group])
        else:
            first, last = 0, p
            weigh(batch, law.df, power, shares[group])
        for j in range(first, last):
            mean = variance = 0.0
            for k in range(count):
                mean += shares[group, k] * guesses[j, k]
            for k in range(count):
                step = guesses[j, k] - mean
                variance += shares[group, k] * (variances[j, k] + step * step)
            mixed[0, j], mixed[1, j] = mean, variance


@borrowing
def _sweep(batch: Batch, A: np.ndarray, k: int, size: int, whole: bool, swept: Any) -> None:
    """Write the swept matrix's diagonal at the pivots; if `whole`, all of it, and A × offset.

    Off the pivots, entry (i, j) is A[i, j] − R[i] · H[j] − H[i] · R[j]: R is A's pivot columns, and
    H is R times a triangle of the inverse.
    """
    (product, diagonal, R, H), C, pivots = swept, batch.inverses[k], batch.pivots
    diagonals, inverse = lanes.floats(diagonal), lanes.floats(C)
    for j in range(len(A)):
        diagonal[j] = A[j, j]
    if whole:
        multiply(A, batch.offsets[k], product)
        for j in range(len(A)):
            for a in range(size):
                R[j, a] = batch.used[a] * lanes.pick(A, j, pivots[a])
                total = C[a, a] * R[j, a] * 0.5
                for b in range(a):
                    total += C[a, b] * R[j, b]
                H[j, a] = total
                diagonal[j] -= 2 * total * R[j, a]
    for lane in range(len(batch.sizes)):
        for a in range(batch.sizes[lane]):
            diagonals[pivots[a, lane], lane] = inverse[a, a, lane]


@borrowing
def _leave_out(
    batch: Batch, law: Law, k: int, size: int, power: Any, groups: np.ndarray, swept: Any,
    work: Any, each: Any,
) -> None:  # fmt: skip
    """Add each observed group's mean and variance under component k, and the rest's log density."""
    (product, diagonal, R, H), (Q, inverse), A, pull = swept, work, law.matrices[k], batch.pull
    guesses, variances, logs = each
    for group in range(len(groups) - 1):
        first, width = groups[group], groups[group + 1] - groups[group]
        seen = batch.seen[first]
        for a in range(width):
            i = first + a
            pull[a] = seen * (product[i] if law.by_gaps else batch.offsets[k, i])
            # A missing group gets the identity, under which nothing below changes.
            Q[a, a] = seen * max(diagonal[i], 1e-14 * A[i, i] * law.by_gaps) + (1 - seen)
            for b in range(a):
                total = A[i, first + b] * law.by_gaps
                for c in range(size * law.by_gaps):
                    total -= R[i, c] * H[first + b, c] + H[i, c] * R[first + b, c]
                Q[a, b] = seen * total
        if width > 1 and not law.by_gaps:
            _copy_block(batch, k, first, width, Q)
        factor(Q, Q, width, 0.0)
        rest = law.df + max(batch.distances[k] - forward(Q, pull, width), 0.0)
        backward(Q, pull, width)
        invert(Q, inverse, width)
        left = power - seen * width
        if len(law.means) > 1:
            logs[group, k] = batch.logs[k] + log_height(Q, width) - left / 2 * math.log(rest)
        for a in range(width):
            guesses[first + a, k] += batch.cells[first + a] - pull[a]
            variances[first + a, k] += seen * inverse[a, a] * rest / (left - 2)


@borrowing
def _copy_block(batch: Batch, k: int, first: int, width: int, Q: Any) -> None:
    """A group's part of the inverse, in the lanes where it is among the pivots."""
    block, inverses = lanes.floats(Q), lanes.floats(batch.inverses)
    for lane in range(len(batch.sizes)):
        for at in range(batch.sizes[lane] - width + 1):
            if batch.pivots[at, lane] == first:
                for a in range(width):
                    for b in range(a):
                        block[a, b, lane] = inverses[k, at + a, at + b, lane]
