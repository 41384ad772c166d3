"""Cut many series into groups that move together, so that the work is linear in their number."""

from __future__ import annotations

import numpy as np

from rankfold._approximate.svd import truncated_svd
from rankfold._models.temporal.dynamics import SHORT_LAGS, affordable_reach
from rankfold._stats.sampling import sample

_WIDEST = 64
_FACTORS = 8
_SAMPLE_ROWS = 2000


def group_columns(gaps: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The number of each column's group. The more gaps a row has, the narrower the groups."""
    n, per_row = gaps.shape[1], gaps.sum(axis=1)
    count, reach = -(-n // _WIDEST), SHORT_LAGS - 1
    while count < n and affordable_reach(per_row / count, n // count, reach) < reach:
        count += 1 + count // 4
    groups = np.zeros(n, np.int64)
    if count > 1:
        _halve(_loadings(guess), np.arange(n), 0, min(count, n), groups)
    return groups


def _loadings(guess: np.ndarray) -> np.ndarray:
    """Each column's place among the factors of the steps. A column and its negative are alike."""
    rows = sample(len(guess) - 1, _SAMPLE_ROWS)
    steps = guess[rows + 1] - guess[rows]
    steps /= np.maximum(np.linalg.norm(steps, axis=0), 1e-300)
    factors = truncated_svd(steps, min(_FACTORS, *steps.shape), tol=1e-2)
    loadings = factors.Vt.T * factors.s
    return loadings * np.copysign(1, loadings[:, :1])


def _halve(
    loadings: np.ndarray, columns: np.ndarray, first: int, count: int, groups: np.ndarray
) -> None:
    if count == 1:
        groups[columns] = first
        return
    offsets = loadings[columns] - loadings[columns].mean(axis=0)
    order = columns[np.argsort(offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1])]
    half = count // 2
    cut = len(columns) * half // count
    _halve(loadings, order[:cut], first, half, groups)
    _halve(loadings, order[cut:], first + half, count - half, groups)
