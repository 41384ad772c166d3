"""The law of each row's cells, given the rest of the row, under a mixture of Student laws.

With P a component's precision matrix and m a row's missing cells, those cells have the
conditional scale matrix inv(P[m, m]). So a row costs the cube of its gaps, not of its length.
Where most cells are missing, it is cheaper to invert S[o, o]: the scale matrix at the observed.

The observed cells have the precision Q = inv(S[o, o]), and a group g of them differs from what
the others predict by inv(Q[g, g]) (Q x)[g]. So leaving out each group in turn costs little more.
"""

import math

import numpy as np

from rankfold._engine.jit import inner, kernel
from rankfold._models.gaussian.truncation import truncate
from rankfold._stats.cholesky import factor, forward, log_det

# A component that is less likely than this for a row, beside the likeliest, is skipped.
_NEGLIGIBLE = 1e-3


@kernel
def condition_rows(
    X: np.ndarray, low: np.ndarray, high: np.ndarray,
    means: np.ndarray, matrices: np.ndarray, log_heights: np.ndarray, by_gaps: bool, freedom: float,
    groups: np.ndarray, filled: np.ndarray, variances: np.ndarray, moments: np.ndarray,
) -> None:  # fmt: skip
    """Write each gap's conditional mean and variance. An empty array switches its part off.

    `low` and `high` limit the gaps, and need `by_gaps`. `groups` holds the first column of each
    group, and the width: observed groups are then predicted too, each as if it were missing.

    `matrices` holds each P if `by_gaps`. Then `moments[k]` gains the expected outer product of
    (row, 1), weighted as EM weights it, in its first p + 1 rows; the first entry of its last row
    gains the row's share in component k.

    Otherwise it holds each S, the row is replaced by P (row − means[k]), and share × P is left out
    of the product. What remains is zero outside the observed cells.
    """
    count, p = means.shape
    gaps, seen = np.empty(p, np.int64), np.empty(p, np.int64)
    roots, inverses = np.empty((count, p, p)), np.empty((count, p, p))
    pulls, offsets = np.empty((count, p)), np.empty((count, p + 1))
    distances, logs, shares = np.empty(count), np.empty(count), np.empty(count)
    work, squares = np.empty((4, p)), np.empty((3, p, p))
    left_out = np.empty((3, p, count))
    for i in range(len(X)):
        m, limited = 0, False
        for j in range(p):
            filled[i, j], variances[i, j], seen[j - m] = X[i, j], 0.0, j
            if math.isnan(X[i, j]):
                filled[i, j], gaps[m] = 0.0, j
                if len(low):
                    work[0, m], work[1, m] = low[i, j], high[i, j]
                    limited |= low[i, j] > -math.inf or high[i, j] < math.inf
                m += 1
        if m == 0 and len(moments) == 0 and len(groups) == 0:
            continue
        power, o = freedom + p - m, p - m
        places, size = (gaps, m) if by_gaps else (seen, o)
        for k in range(count):
            A, L, pull, offset = matrices[k], roots[k], pulls[k], offsets[k]
            for j in range(p):
                offset[j] = filled[i, j] - means[k, j]
            whole = _pull_on_gaps(A, gaps, m, offset, pull) if by_gaps else 0.0
            for a in range(size):
                if not by_gaps:
                    pull[a] = -offset[seen[a]]
                for b in range(a + 1):
                    L[a, b] = A[places[a], places[b]]
            factor(L, L, size, 0.0)
            part = forward(L, pull, size)
            distances[k] = max(whole - part, 0.0) if by_gaps else part
            logs[k] = shares[k] = 0.0
            if limited or len(groups):
                _solve(L, pull, places, size, offset, inverses[k])
            if limited:
                logs[k] = _keep_within(means[k], gaps, m, work, offset, inverses[k])
            if count > 1:
                logs[k] += log_heights[k] - log_det(L, size) / 2
                shares[k] = logs[k] - power / 2 * math.log1p(distances[k] / freedom)
        _normalise(shares)
        for k in range(count):
            if shares[k] == 0:
                continue
            offset, C, shift, doubt = offsets[k], inverses[k], work[2], work[3]
            if not (limited or len(groups)):
                _solve(roots[k], pulls[k], places, size, offset, C)
            if not by_gaps:
                _regress(matrices[k], seen, o, offset, C, shift, doubt)
            stretch = (freedom + distances[k]) / (power - 2)
            for a in range(m):
                j = gaps[a]
                if by_gaps:
                    guess, variance = means[k, j] + offset[j], C[a, a]
                else:
                    guess, variance = means[k, j] + shift[j], doubt[j]
                filled[i, j] += shares[k] * guess
                variances[i, j] += shares[k] * (stretch * variance + guess * guess)
            if len(moments):
                weight = shares[k] * power / (freedom + distances[k])
                if by_gaps:
                    _add_moments(moments[k], means[k], offset, C, gaps, m, shares[k], weight)
                else:
                    _add_seen_moments(moments[k], offset, C, seen, o, shares[k], weight)
        for a in range(m):
            variances[i, gaps[a]] -= filled[i, gaps[a]] ** 2
        if len(groups):
            for k in range(count):
                _leave_out(
                    X[i], matrices[k], by_gaps, places, size, offsets[k], inverses[k], groups,
                    (distances[k], logs[k], freedom, power), count > 1, left_out, k, work, squares,
                )  # fmt: skip
            _mix(X[i], groups, left_out, filled[i], variances[i])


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
def _normalise(shares: np.ndarray) -> None:
    """Turn log densities into shares that add up to one, in place."""
    top, total = -math.inf, 0.0
    for share in shares:
        top = max(top, share)
    for k in range(len(shares)):
        kept = shares[k] - top > math.log(_NEGLIGIBLE)
        shares[k] = math.exp(shares[k] - top) if kept else 0.0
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
def _keep_within(
    mean: np.ndarray, gaps: np.ndarray, m: int, work: np.ndarray,
    offset: np.ndarray, C: np.ndarray,
) -> float:  # fmt: skip
    """Truncate the gaps' law to the limits in the first two rows of `work`."""
    for a in range(m):
        work[2, a] = mean[gaps[a]] + offset[gaps[a]]
    log_mass = truncate(work[2], C, m, work[0], work[1])
    for a in range(m):
        offset[gaps[a]] = work[2, a] - mean[gaps[a]]
    return log_mass


@inner
def _add_moments(
    moments: np.ndarray, mean: np.ndarray, offset: np.ndarray, C: np.ndarray,
    gaps: np.ndarray, m: int, share: float, weight: float,
) -> None:  # fmt: skip
    size = len(offset)
    for j in range(size - 1):
        offset[j] += mean[j]
    offset[size - 1] = 1.0
    for j in range(size):
        scaled = weight * offset[j]
        for t in range(size):
            moments[j, t] += scaled * offset[t]
    for a in range(m):
        for b in range(m):
            moments[gaps[a], gaps[b]] += share * C[a, b]
    moments[size, 0] += share


@inner
def _regress(
    S: np.ndarray, seen: np.ndarray, o: int, offset: np.ndarray, C: np.ndarray,
    shift: np.ndarray, doubt: np.ndarray,
) -> None:  # fmt: skip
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
    moments: np.ndarray, offset: np.ndarray, C: np.ndarray,
    seen: np.ndarray, o: int, share: float, weight: float,
) -> None:  # fmt: skip
    p = len(offset) - 1
    for a in range(o):
        scaled = weight * offset[seen[a]]
        for b in range(o):
            moments[seen[a], seen[b]] += scaled * offset[seen[b]] - share * C[a, b]
        moments[seen[a], p] += scaled
        moments[p, seen[a]] += scaled
    moments[p, p] += weight
    moments[p + 1, 0] += share


@inner
def _leave_out(
    x: np.ndarray, A: np.ndarray, by_gaps: bool, places: np.ndarray, size: int,
    offset: np.ndarray, C: np.ndarray, groups: np.ndarray, figures: tuple[float, ...],
    mixed: bool, out: np.ndarray, k: int, work: np.ndarray, squares: np.ndarray,
) -> None:  # fmt: skip
    """Write each observed group's mean, variance and log density under component k to `out`."""
    distance, log_height, freedom, power = figures
    p, (pull, diagonal, residual) = len(x), (work[0], work[1], work[2])
    W, Q, inverse = squares[0], squares[1], squares[2]
    if by_gaps:
        for j in range(p):
            total = 0.0
            for t in range(p):
                total += A[j, t] * offset[t]
            pull[j], diagonal[j] = total, A[j, j]
        for a in range(size):
            for j in range(p):
                W[a, j] = 0.0
            for b in range(size):
                for j in range(p):
                    W[a, j] += C[a, b] * A[places[b], j]
            for j in range(p):
                diagonal[j] -= W[a, j] * A[places[a], j]
    at = 0
    for group in range(len(groups) - 1):
        first, width = groups[group], groups[group + 1] - groups[group]
        if math.isnan(x[first]):
            continue
        if width == 1:
            precision = max(diagonal[first], 1e-14 * A[first, first]) if by_gaps else C[at, at]
            force = pull[first] if by_gaps else offset[first]
            inverse[0, 0] = 1 / precision
            residual[0] = -force * inverse[0, 0]
            part, log_size = -force * residual[0], math.log(precision) if mixed else 0.0
        else:
            for a in range(width):
                work[3, a] = pull[first + a] if by_gaps else offset[first + a]
                for b in range(a + 1):
                    Q[a, b] = A[first + a, first + b] if by_gaps else C[at + a, at + b]
                    for c in range(size * by_gaps):
                        Q[a, b] -= W[c, first + a] * A[places[c], first + b]
            factor(Q, Q, width, 0.0)
            part, log_size = forward(Q, work[3], width), log_det(Q, width)
            _solve(Q, work[3], np.arange(width), width, residual, inverse)
        at += width
        rest, left = freedom + max(distance - part, 0.0), power - width
        out[2, first, k] = log_height - (log_size + left * math.log(rest)) / 2 if mixed else 0.0
        for a in range(width):
            out[0, first + a, k] = x[first + a] + residual[a]
            out[1, first + a, k] = inverse[a, a] * rest / (left - 2)


@inner
def _mix(
    x: np.ndarray, groups: np.ndarray, parts: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> None:
    """Weigh what `_leave_out` wrote for each component."""
    for group in range(len(groups) - 1):
        if not math.isnan(x[groups[group]]):
            shares = parts[2, groups[group]]
            _normalise(shares)
            for j in range(groups[group], groups[group + 1]):
                mean[j] = 0.0
                for k in range(len(shares)):
                    mean[j] += shares[k] * parts[0, j, k]
                for k in range(len(shares)):
                    variance[j] += shares[k] * (parts[1, j, k] + (parts[0, j, k] - mean[j]) ** 2)
