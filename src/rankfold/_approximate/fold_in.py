"""The scores of rows that have gaps, from the cells that they do have."""

from typing import Any

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._engine.blocks import map_blocks

# Below this share of the largest eigenvalue, a row's normal equations hold only rounding.
_ROUNDING = 1e-14


def fill_rows(
    rows: np.ndarray, scaling: ColumnScale, mean: Any, basis: np.ndarray, noise: float | None
) -> np.ndarray:
    """A copy of the rows, whose gaps hold what is `mean + w @ basis` in the model's units."""
    filled, gaps = rows.copy(), np.isnan(rows)
    partial = gaps.any(axis=1)
    scores = fit_scores(scaling.to_model(rows[partial]) - mean, basis, noise)
    filled[gaps] = scaling.to_data(mean + scores @ basis)[gaps[partial]]
    return filled


def fit_scores(rows: np.ndarray, basis: np.ndarray, noise: float | None) -> np.ndarray:
    """Find each row's w in `row ≈ w @ basis` from its cells that are not NaN.

    With `noise`, the standard deviation of a cell, w is the posterior mean under a standard
    normal prior. With None, it is the shortest least-squares solution.
    """
    scores = np.zeros((len(rows), len(basis)))
    if not basis.any():
        return scores
    size = np.abs(basis).max()
    basis = basis.astype(np.float64) / size
    ridge = None if noise is None else max((noise / size) ** 2, _ROUNDING * np.sum(basis**2))
    return map_blocks(_solve, [rows], basis, ridge, out=scores, min_rows=1) / size


def _solve(rows: np.ndarray, basis: np.ndarray, ridge: float | None) -> np.ndarray:
    known = ~np.isnan(rows)
    normal = (known[:, np.newaxis] * basis) @ basis.T
    target = (np.where(known, rows, 0) @ basis.T)[..., np.newaxis]
    if ridge is None:
        inverse = np.linalg.pinv(normal, _ROUNDING * len(basis), hermitian=True)
        return (inverse @ target)[..., 0]
    return np.linalg.solve(normal + ridge * np.eye(len(basis)), target)[..., 0]
