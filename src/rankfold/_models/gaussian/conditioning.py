"""The law of each row's missing cells, given its observed ones, under a mixture of Student laws.

With P a component's precision matrix and m a row's missing cells, those cells have the
conditional scale matrix inv(P[m, m]). So a row costs the cube of its gaps, not of its length.
Where most cells are missing, it is cheaper to invert S[o, o]: the scale matrix at the observed.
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
    matrices: np.ndarray,
    by_gaps: bool,
    log_heights: np.ndarray,
    freedom: float,
    filled: np.ndarray,
    variances: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Write every cell's conditional mean and variance, and add to `moments` unless it is empty.

    `matrices` holds each P if `by_gaps`. Then `moments[k]` gains the expected outer product of
    (row − means[k], 1), weighted as EM weights it, in its first p + 1 rows; the first entry of its
    last row gains the row's share in component k.

    Otherwise it holds each S, the offset is P (row − means[k]), and share × P is left out of the
    product. What remains is zero outside the observed cells.
    """
    count, p = means.shape
    gaps, seen = np.empty(p, np.int64), np.empty(p, np.int64)
    roots, pulls = np.empty((count, p, p)), np.empty((count, p))
    offsets, distances, shares = np.empty((count, p + 1)), np.empty(count), np.empty(count)
    inverse, shift, doubt = np.empty((p, p)), np.empty(p), np.empty(p)
    for i in range(len(X)):
        m = 0
        for j in range(p):
            filled[i, j], variances[i, j], seen[j - m] = X[i, j], 0.0, j
            if math.isnan(X[i, j]):
                filled[i, j], gaps[m] = 0.0, j
                m += 1
        if m == 0 and len(moments) == 0:
            continue
        power, o = freedom + p - m, p - m
        for k in range(count):
            if by_gaps:
                for j in range(p):
                    offsets[k, j] = filled[i, j] - means[k, j]
                whole = _pull_on_gaps(matrices[k], gaps, m, offsets[k], pulls[k])
                part, log_root = _whiten(matrices[k], gaps, m, roots[k], pulls[k])
                distances[k] = max(whole - part, 0.0)
            else:
                for a in range(o):
                    pulls[k, a] = means[k, seen[a]] - filled[i, seen[a]]
                distances[k], log_root = _whiten(matrices[k], seen, o, roots[k], pulls[k])
            shares[k] = log_heights[k] - log_root - power / 2 * math.log1p(distances[k] / freedom)
        _normalise(shares)
        for k in range(count):
            if shares[k] == 0:
                continue
            trust = power / (freedom + distances[k])
            if by_gaps:
                _solve(roots[k], pulls[k], gaps, m, offsets[k], inverse)
                for a in range(m):
                    shift[gaps[a]], doubt[gaps[a]] = offsets[k, gaps[a]], inverse[a, a]
                if len(moments):
                    _add_moments(moments[k], offsets[k], inverse, gaps, m, shares[k], trust)
            else:
                _solve(roots[k], pulls[k], seen, o, offsets[k], inverse)
                _regress(matrices[k], seen, o, offsets[k], inverse, shift, doubt)
                if len(moments):
                    _add_seen_moments(moments[k], offsets[k], inverse, seen, o, shares[k], trust)
            stretch = (freedom + distances[k]) / (power - 2)
            for a in range(m):
                guess = means[k, gaps[a]] + shift[gaps[a]]
                filled[i, gaps[a]] += shares[k] * guess
                variances[i, gaps[a]] += shares[k] * (stretch * doubt[gaps[a]] + guess * guess)
        for a in range(m):
            variances[i, gaps[a]] -= filled[i, gaps[a]] ** 2


@inner
def _pull_on_gaps(
    P: np.ndarray, gaps: np.ndarray, m: int, offset: np.ndarray, pull: np.ndarray
) -> float:
    """Zero offset in the gaps, set pull = (P offset)[m], and return offsetᵀ P offset."""
    for a in range(m):
        offset[gaps[a]] = 0.0
    distance, a = 0.0, 0
    for j in range(len(P)):
        total = 0.0
        for t in range(len(P)):
            total += P[j, t] * offset[t]
        distance += total * offset[j]
        if a < m and gaps[a] == j:
            pull[a] = total
            a += 1
    return distance


@inner
def _whiten(
    A: np.ndarray, places: np.ndarray, m: int, L: np.ndarray, pull: np.ndarray
) -> tuple[float, float]:
    """Factor A[places, places] = L Lᵀ, and multiply pull by inv(L).

    Returns the squared length of that, and log det L. The diagonal of L is stored inverted.
    """
    length, log_root = 0.0, 0.0
    for a in range(m):
        for b in range(a + 1):
            total = A[places[a], places[b]]
            for t in range(b):
                total -= L[a, t] * L[b, t]
            L[a, b] = total * L[b, b] if b < a else 1 / math.sqrt(total)
        total = pull[a]
        for t in range(a):
            total -= L[a, t] * pull[t]
        pull[a] = total * L[a, a]
        length += pull[a] ** 2
        log_root -= math.log(L[a, a])
    return length, log_root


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
def _solve(
    L: np.ndarray, pull: np.ndarray, places: np.ndarray, m: int, offset: np.ndarray, C: np.ndarray
) -> None:
    """Put −inv(Lᵀ) pull in those places of offset, and inv(L Lᵀ) in C."""
    for a in range(m - 1, -1, -1):
        # Column a of L, below the diagonal, is moved to the unused row a, to be read in order.
        total = pull[a]
        for t in range(a + 1, m):
            L[a, t] = L[t, a] * L[a, a]
            total -= L[t, a] * pull[t]
        pull[a] = total * L[a, a]
        offset[places[a]] = -pull[a]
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


@inner
def _regress(
    S: np.ndarray,
    seen: np.ndarray,
    o: int,
    offset: np.ndarray,
    C: np.ndarray,
    shift: np.ndarray,
    doubt: np.ndarray,
) -> None:
    """Set shift = S[:, o] offset[o], and doubt to the diagonal of S − S[:, o] C S[o, :]."""
    for j in range(len(S)):
        shift[j], doubt[j] = 0.0, S[j, j]
    for a in range(o):
        first, slope = seen[a], offset[seen[a]]
        for j in range(len(S)):
            shift[j] += slope * S[first, j]
        for b in range(a + 1):
            second, weight = seen[b], C[a, b] * (1 if a == b else 2)
            for j in range(len(S)):
                doubt[j] -= weight * S[first, j] * S[second, j]


@inner
def _add_seen_moments(
    moments: np.ndarray,
    offset: np.ndarray,
    C: np.ndarray,
    seen: np.ndarray,
    o: int,
    share: float,
    trust: float,
) -> None:
    p = len(offset) - 1
    for a in range(o):
        weight = share * trust * offset[seen[a]]
        for b in range(o):
            moments[seen[a], seen[b]] += weight * offset[seen[b]] - share * C[a, b]
        moments[seen[a], p] += weight
        moments[p, seen[a]] += weight
    moments[p, p] += share * trust
    moments[p + 1, 0] += share
