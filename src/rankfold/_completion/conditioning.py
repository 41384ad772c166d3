"""The law of each row's missing cells, given its observed ones, under a mixture of Student laws.

With P a component's precision matrix and m a row's missing cells, those cells have the
conditional scale matrix inv(P[m, m]). So a row costs the cube of its gaps, not of its length.
"""

import math

import numpy as np

from rankfold._engine.jit import inner, kernel

# A component that is less likely than this for a row, beside the likeliest, is skipped.
_NEGLIGIBLE = 1e-3


@kernel
def condition_rows(
    X: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    log_heights: np.ndarray,
    freedom: float,
    filled: np.ndarray,
    variances: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Write every cell's conditional mean and variance, and add to `moments` unless it is empty.

    `moments[k]` gains the expected outer product of (row − means[k], 1), weighted as EM weights it,
    in its first p + 1 rows; the first entry of its last row gains the row's share in component k.
    """
    count, p = means.shape
    gaps = np.empty(p, np.int64)
    roots, pulls = np.empty((count, p, p)), np.empty((count, p))
    offsets, distances, shares = np.empty((count, p + 1)), np.empty(count), np.empty(count)
    spread = np.empty((p, p))
    for i in range(len(X)):
        m = 0
        for j in range(p):
            filled[i, j], variances[i, j] = X[i, j], 0.0
            if math.isnan(X[i, j]):
                filled[i, j], gaps[m] = 0.0, j
                m += 1
        if m == 0 and len(moments) == 0:
            continue
        power = freedom + p - m
        for k in range(count):
            for j in range(p):
                offsets[k, j] = filled[i, j] - means[k, j]
            distances[k], log_root = _whiten(precisions[k], gaps, m, offsets[k], roots[k], pulls[k])
            shares[k] = log_heights[k] - log_root - power / 2 * math.log1p(distances[k] / freedom)
        _normalise(shares)
        for k in range(count):
            if shares[k] == 0:
                continue
            _solve_gaps(roots[k], pulls[k], gaps, m, offsets[k], spread)
            stretch = (freedom + distances[k]) / (power - 2)
            for a in range(m):
                guess = means[k, gaps[a]] + offsets[k, gaps[a]]
                filled[i, gaps[a]] += shares[k] * guess
                variances[i, gaps[a]] += shares[k] * (stretch * spread[a, a] + guess * guess)
            if len(moments):
                trust = power / (freedom + distances[k])
                _add_moments(moments[k], offsets[k], spread, gaps, m, shares[k], trust)
        for a in range(m):
            variances[i, gaps[a]] -= filled[i, gaps[a]] ** 2


@inner
def _whiten(
    P: np.ndarray, gaps: np.ndarray, m: int, offset: np.ndarray, L: np.ndarray, pull: np.ndarray
) -> tuple[float, float]:
    """Factor P[m, m] = L Lᵀ, and set pull = inv(L) (P offset)[m], with offset zeroed in the gaps.

    Returns the squared Mahalanobis distance of the observed cells, and log det L. The diagonal of
    L is stored inverted.
    """
    for a in range(m):
        offset[gaps[a]] = 0.0
    distance, log_root, a = 0.0, 0.0, 0
    for j in range(len(P)):
        total = 0.0
        for t in range(len(P)):
            total += P[j, t] * offset[t]
        distance += total * offset[j]
        if a < m and gaps[a] == j:
            pull[a] = total
            a += 1
    for a in range(m):
        for b in range(a + 1):
            total = P[gaps[a], gaps[b]]
            for t in range(b):
                total -= L[a, t] * L[b, t]
            L[a, b] = total * L[b, b] if b < a else 1 / math.sqrt(total)
        total = pull[a]
        for t in range(a):
            total -= L[a, t] * pull[t]
        pull[a] = total * L[a, a]
        distance -= pull[a] ** 2
        log_root -= math.log(L[a, a])
    return max(distance, 0.0), log_root


@inner
def _normalise(shares: np.ndarray) -> None:
    """Turn log densities into shares that add up to one, in place."""
    top, total = -math.inf, 0.0
    for share in shares:
        top = max(top, share)
    for k in range(len(shares)):
        share = math.exp(shares[k] - top)
        shares[k] = share if share > _NEGLIGIBLE else 0.0
        total += shares[k]
    for k in range(len(shares)):
        shares[k] /= total


@inner
def _solve_gaps(
    L: np.ndarray, pull: np.ndarray, gaps: np.ndarray, m: int, offset: np.ndarray, C: np.ndarray
) -> None:
    """Put the conditional mean in the gaps of offset, and inv(L Lᵀ) in C."""
    for a in range(m - 1, -1, -1):
        # Column a of L, below the diagonal, is moved to the unused row a, to be read in order.
        total = pull[a]
        for t in range(a + 1, m):
            L[a, t] = L[t, a] * L[a, a]
            total -= L[t, a] * pull[t]
        pull[a] = total * L[a, a]
        offset[gaps[a]] = -pull[a]
        for b in range(m - 1, a - 1, -1):
            total = L[a, a] ** 2 if b == a else 0.0
            # Unsigned positions spare the test for a negative index, so the loop vectorises.
            for t in range(np.uint64(a + 1), np.uint64(m)):
                total -= L[a, t] * C[b, t]
            C[a, b] = C[b, a] = total


@inner
def _add_moments(
    moments: np.ndarray,
    offset: np.ndarray,
    C: np.ndarray,
    gaps: np.ndarray,
    m: int,
    share: float,
    trust: float,
) -> None:
    size = len(offset)
    offset[size - 1] = 1.0
    for j in range(size):
        weight = share * trust * offset[j]
        for t in range(size):
            moments[j, t] += weight * offset[t]
    for a in range(m):
        for b in range(m):
            moments[gaps[a], gaps[b]] += share * C[a, b]
    moments[size, 0] += share
