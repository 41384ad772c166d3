"""Rows side by side, one to a lane, each conditioned on its observed cells.

With P a component's precision matrix and m a row's missing cells, those cells have the
conditional scale matrix inv(P[m, m]). So a row costs the cube of its gaps, not of its length.
Where most cells are missing, it is cheaper to invert S[o, o]: the scale matrix at the observed.
Either way the cells of the inverted block are the row's *pivots*.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rankfold._engine import lanes
from rankfold._engine.jit import borrowing, inner, kernel
from rankfold._models.student.truncation import truncate
from rankfold._stats.cholesky import backward, factor, forward

# A component that is less likely than this for a row, beside the likeliest, is skipped.
NEGLIGIBLE = 1e-3


class Law(NamedTuple):
    """A `Mixture`, for kernels. `matrices` holds each P if `by_gaps`, and else each S."""

    weights: np.ndarray
    means: np.ndarray
    log_dets: np.ndarray
    matrices: np.ndarray
    by_gaps: bool
    df: float


class Batch(NamedTuple):
    """Arrays of lanes, but for the first two, which have the lanes as their last axis.

    Attributes
    ----------
    pivots, sizes, used
        Each row's pivots, in order; their number; and 1 for each place that holds one.
    cells, seen
        The rows, with 0 in their gaps; and 1 for each observed cell.
    offsets
        For each component, the filled row less the mean; or, if not by gaps, P times that.
    inverses, distances, logs
        For each component: the inverted block; the observed cells' squared distance; and their log
        density, but for the term in that distance.
    """

    pivots: np.ndarray
    sizes: np.ndarray
    used: Any
    cells: Any
    seen: Any
    offsets: Any
    inverses: Any
    distances: Any
    logs: Any
    root: Any
    pull: Any


def sort_by_gaps(X: np.ndarray, order: np.ndarray) -> tuple[int, int]:
    """List the rows, fewest gaps first. Return how many have none, and how many at most half."""
    return _count_off(X, order, np.empty(len(X), np.int64), np.zeros(X.shape[1] + 2, np.int64))


@kernel
def _count_off(
    X: np.ndarray, order: np.ndarray, gaps: np.ndarray, ends: np.ndarray
) -> tuple[int, int]:
    m, p = X.shape
    for i in range(m):
        count = 0
        for j in range(p):
            count += math.isnan(X[i, j])
        gaps[i] = count
        ends[count + 1] += 1
    for count in range(p):
        ends[count + 1] += ends[count]
    for i in range(m):
        order[ends[gaps[i]]] = i
        ends[gaps[i]] += 1
    return ends[0], ends[p // 2]


@inner
def new_batch(law: Law, X: np.ndarray, order: np.ndarray) -> Batch:
    """Room for any of the rows in `order`, which is sorted by their gaps."""
    (count, p), most = law.means.shape, 0
    for j in range(p):
        most += math.isnan(X[order[-1 if law.by_gaps else 0], j]) == law.by_gaps
    return Batch(
        np.zeros((p, lanes.COUNT), np.uint64), np.empty(lanes.COUNT, np.int64), lanes.empty((p,)),
        lanes.empty((p,)), lanes.empty((p,)), lanes.empty((count, p)),
        lanes.empty((count, most, most)), lanes.empty((count,)), lanes.empty((count,)),
        lanes.empty((most, most)), lanes.empty((p,)),
    )  # fmt: skip


@borrowing
def condition(batch: Batch, law: Law, X: np.ndarray, rows: np.ndarray) -> tuple[int, Any]:
    """Take in some rows. Return the most pivots, and df plus the observed cells."""
    size, power = _load(batch, law.by_gaps, X, rows), law.df
    for k in range(len(law.means)):
        _solve(batch, law, k, size)
    for j in range(X.shape[1]):
        power += batch.seen[j]
    return size, power


@borrowing
def _load(batch: Batch, by_gaps: bool, X: np.ndarray, rows: np.ndarray) -> int:
    """Spare lanes repeat the last row."""
    cells, seen, pivots, most = lanes.floats(batch.cells), lanes.floats(batch.seen), batch.pivots, 0
    for lane in range(len(batch.sizes)):
        i, size = rows[min(lane, len(rows) - 1)], 0
        for j in range(X.shape[1]):
            gap = math.isnan(X[i, j])
            cells[j, lane], seen[j, lane] = 0.0 if gap else X[i, j], not gap
            pivots[size, lane] = j
            size += gap == by_gaps
        batch.sizes[lane], most = size, max(most, size)
    for a in range(most):
        for lane in range(len(batch.sizes)):
            lanes.floats(batch.used)[a, lane] = a < batch.sizes[lane]
    return most


@borrowing
def _solve(batch: Batch, law: Law, k: int, size: int) -> None:
    """A block with fewer pivots than `size` is padded with the identity."""
    A, offset, L, pull = law.matrices[k], batch.offsets[k], batch.root, batch.pull
    pivots, used, p, whole = batch.pivots, batch.used, len(A), 0.0
    for j in range(p):
        offset[j] = batch.seen[j] * (batch.cells[j] - law.means[k, j])
    if law.by_gaps:
        multiply(A, offset, pull)
    for j in range(p):
        if law.by_gaps:
            whole += pull[j] * offset[j]
        else:
            pull[j] = -offset[j]
    pulls, offsets = lanes.floats(pull), lanes.floats(offset)
    for a in range(size):
        pull[a] = used[a] * lanes.pick(pulls, pivots[a], None)
        for b in range(a + 1):
            L[a, b] = used[a] * lanes.pick(A, pivots[a], pivots[b])
        L[a, a] += 1 - used[a]
    factor(L, L, size, 0.0)
    part = forward(L, pull, size)
    backward(L, pull, size)
    for lane in range(len(batch.sizes)):
        for a in range(batch.sizes[lane]):
            offsets[pivots[a, lane], lane] = -pulls[a, lane]
    batch.distances[k] = max(whole - part, 0.0) if law.by_gaps else part
    height = math.log(law.weights[k]) + law.by_gaps * law.log_dets[k] / 2
    batch.logs[k] = height + log_height(L, size) if len(law.means) > 1 else 0.0
    invert(L, batch.inverses[k], size)


@inner
def keep_within(batch: Batch, means: np.ndarray, limits: np.ndarray, i: int, lane: int) -> None:
    """Truncate one row's gaps, under each component. It must have been solved by its gaps."""
    size, gaps, limited = batch.sizes[lane], batch.pivots[:, lane], False
    for a in range(size):
        limited |= limits[0, i, gaps[a]] > -math.inf or limits[1, i, gaps[a]] < math.inf
    if not limited:
        return
    offsets, inverses = lanes.floats(batch.offsets), lanes.floats(batch.inverses)
    mean, low, high, C = np.empty(size), np.empty(size), np.empty(size), np.empty((size, size))
    for k in range(len(means)):
        for a in range(size):
            j = gaps[a]
            mean[a] = means[k, j] + offsets[k, j, lane]
            low[a], high[a] = limits[0, i, j], limits[1, i, j]
            for b in range(size):
                C[a, b] = inverses[k, a, b, lane]
        lanes.floats(batch.logs)[k, lane] += truncate(mean, C, size, low, high)
        for a in range(size):
            offsets[k, gaps[a], lane] = mean[a] - means[k, gaps[a]]
            for b in range(size):
                inverses[k, a, b, lane] = C[a, b]


@borrowing
def multiply(A: np.ndarray, vector: Any, product: Any) -> None:
    """Two rows at a time, which share their loads and do not wait for each other."""
    for j in range(0, len(A), 2):
        first, second, following = 0.0, 0.0, min(j + 1, len(A) - 1)
        for t in range(len(A)):
            first += A[j, t] * vector[t]
            second += A[following, t] * vector[t]
        product[j], product[following] = first, second


@borrowing
def invert(L: Any, C: Any, size: int) -> None:
    """Set C to inv(L Lᵀ)."""
    for a in range(size - 1, -1, -1):
        for b in range(size - 1, a - 1, -1):
            total = L[a, a] if b == a else 0.0
            for t in range(a + 1, size):
                total -= L[t, a] * C[b, t]
            C[a, b] = C[b, a] = total * L[a, a]


@borrowing
def log_height(L: Any, size: int) -> Any:
    """−log det L. A logarithm is slow, so each is of as long a product as stays in range."""
    total = 0.0
    for first in range(0, size, 16):
        product = 1.0
        for a in range(first, min(first + 16, size)):
            product *= L[a, a]
        total += math.log(product)
    return total


@borrowing
def weigh(batch: Batch, df: float, power: Any, shares: Any) -> None:
    """Set each component's share of each row."""
    if len(shares) > 1:
        for k in range(len(shares)):
            shares[k] = batch.logs[k] - power / 2 * math.log(df + batch.distances[k])
    normalise(shares)


@borrowing
def normalise(shares: Any) -> None:
    """Turn log densities into shares that add up to one, in place."""
    if len(shares) == 1:
        shares[0] = 1.0
        return
    top, total, own = shares[0], 0.0, lanes.floats(shares)
    for k in range(len(shares)):
        top = max(top, shares[k])
    for k in range(len(shares)):
        shares[k] -= top
        for lane in range(lanes.COUNT):
            own[k, lane] = math.exp(own[k, lane]) if own[k, lane] > math.log(NEGLIGIBLE) else 0.0
        total += shares[k]
    for k in range(len(shares)):
        shares[k] /= total
