"""Concentration steps, compiled.

Rows are lifted to z = (1, x). The moments M = Σ zzᵀ of h rows then hold their mean and their
covariance S at once: det M = h (h − 1)ᵖ det S, and the leverage zᵀM⁻¹z of any row is
1/h + d²/(h − 1) for its Mahalanobis distance d.
"""

import numpy as np

# Numba multiplies with SciPy's BLAS, which must be loaded before its threads can be held.
import scipy.linalg  # noqa: F401

from rankfold._engine.jit import inner, kernel
from rankfold._stats import cholesky

# This many rows stay in cache between a product and its use.
_TILE = 256


@kernel
def whiten(M: np.ndarray, W: np.ndarray) -> float:
    """Set W to the inverse of M's Cholesky factor, and return log det M."""
    L = np.empty(M.shape)
    cholesky.factor(M, L, len(M), 0.0)
    cholesky.invert(L, W, len(M))
    return cholesky.log_det(L, len(M))


@kernel
def leverages(Z: np.ndarray, W: np.ndarray) -> np.ndarray:
    """Return ‖Wz‖² for each row z."""
    result = np.zeros(len(Z))
    for start in range(0, len(Z), _TILE):
        Y = np.dot(W, Z[start : start + _TILE].T)
        tile = result[start : start + _TILE]
        for a in range(len(Y)):
            for i in range(len(tile)):
                tile[i] += Y[a, i] * Y[a, i]
    return result


@kernel
def moment_change(Z: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the moments of the rows `new` less those of the rows `old`, reading only the rest."""
    changed = np.empty(len(Z), np.intp)
    count = 0
    for i in range(len(Z)):
        changed[count] = i
        count += old[i] != new[i]
    size = Z.shape[1]
    if count == 0:
        return np.zeros((size, size))
    rows, signed = np.empty((count, size)), np.empty((count, size))
    for k in range(count):
        row, sign = Z[changed[k]], 1.0 if new[changed[k]] else -1.0
        for j in range(size):
            rows[k, j] = row[j]
            signed[k, j] = sign * row[j]
    return np.dot(signed.T, rows)


@kernel
def smallest(keys: np.ndarray, count: int) -> np.ndarray:
    """Mark the `count` smallest keys, the earliest among equals, by quickselect."""
    pool, size, wanted, pivot = np.empty(len(keys)), len(keys), count, keys[0]
    for i in range(size):
        pool[i] = keys[i]
    while True:
        pivot, below, above = pool[size // 2], 0, 0
        for i in range(size):
            below += pool[i] < pivot
            above += pool[i] > pivot
        if below <= wanted <= size - above:
            break
        side = 1.0 if wanted < below else -1.0
        wanted -= 0 if wanted < below else size - above
        # Every key is written and only the count moves, as a branch here could not be predicted.
        kept = 0
        for i in range(size):
            key = pool[i]
            pool[kept] = key
            kept += side * key < side * pivot
        size = kept
    marked, ties = np.empty(len(keys), np.bool_), wanted - below
    for i in range(len(keys)):
        marked[i] = keys[i] < pivot
        if keys[i] == pivot and ties > 0:
            marked[i] = True
            ties -= 1
    return marked


@kernel
def concentrate(
    Z: np.ndarray, base: np.ndarray, count: int, steps: int,
    log_dets: np.ndarray, moments: np.ndarray, supports: np.ndarray,
) -> None:  # fmt: skip
    """Descend from each of the `moments`, and write the end that it reaches in its place."""
    for k in range(len(moments)):
        log_dets[k], M, support = _descend(Z, base, moments[k], count, steps)
        for a in range(len(M)):
            for b in range(len(M)):
                moments[k, a, b] = M[a, b]
        for i in range(len(Z)):
            supports[k, i] = support[i]


@inner
def _descend(
    Z: np.ndarray, base: np.ndarray, M: np.ndarray, count: int, steps: int
) -> tuple[float, np.ndarray, np.ndarray]:
    """Lower the determinant of `base` plus the moments of `count` rows, from the estimate M.

    Returns its logarithm, the moments and the rows. A plain step keeps the rows of least
    leverage, and cannot raise the determinant. But a row of the subset draws the fit towards
    itself, so plain steps stop early. Judging it with some `relief` from that pull (1 leaves it
    out altogether) goes much further; the relief is lessened whenever a step fails.
    """
    n, W = len(Z), np.empty(M.shape)
    whiten(M, W)
    leverage, keys = leverages(Z, W), np.empty(n)
    none = np.zeros(n, np.bool_)
    support, log_det, relief = none, np.inf, 1.0
    for step in range(steps):
        for i in range(n):
            keys[i] = leverage[i] / max(1 - relief * support[i] * leverage[i], 1e-14)
        chosen = smallest(keys, count)
        trial = _updated(M if step else base, Z, support, chosen)
        if step and _lost_digits(M, trial):
            trial = _updated(base, Z, none, chosen)
        trial_log_det = whiten(trial, W)
        if trial_log_det < log_det or step == 0:
            support, M, log_det = chosen, trial, trial_log_det
            if step + 1 < steps:
                leverage = leverages(Z, W)
        elif relief > 0 and trial_log_det != log_det:
            relief -= 0.25
        else:
            break
    return log_det, M, support


@inner
def _updated(M: np.ndarray, Z: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    total = moment_change(Z, old, new)
    for a in range(len(M)):
        for b in range(len(M)):
            total[a, b] += M[a, b]
    return total


@inner
def _lost_digits(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether taking wild rows out of the moments left mostly their rounding behind."""
    lost = False
    for a in range(len(before)):
        lost |= before[a, a] > 100 * after[a, a]
    return lost
