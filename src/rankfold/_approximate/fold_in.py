"""The scores of rows that have gaps, from the cells that they do have."""

import numpy as np

from rankfold._engine.blocks import map_blocks

# Below this share of the largest eigenvalue, a row's normal equations hold only rounding.
_ROUNDING = 1e-14


def fill_rows(
    rows: np.ndarray, mean: np.ndarray, basis: np.ndarray, noise: float | None, units: np.ndarray
) -> np.ndarray:
    """A copy of the rows, whose gaps hold `mean + (w @ basis) * units` for each row's own w."""
    gaps = np.isnan(rows)
    partial = gaps.any(axis=1)
    scores = np.zeros((len(rows), len(basis)))
    scores[partial] = fit_scores((rows[partial] - mean) / units, basis, noise)
    return np.where(gaps, mean + scores @ (basis * units), rows)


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
    known = rows == rows
    target = (np.where(known, rows, 0) @ basis.T)[..., np.newaxis]
    # Of the three factors, the two that make the smaller product are multiplied first.
    if len(rows) > len(basis):
        mask = known.astype(np.float64)
        normal = np.stack([mask @ (vector * basis).T for vector in basis], axis=1)
    else:
        normal = (known[:, np.newaxis] * basis) @ basis.T
    if ridge is None:
        inverse = np.linalg.pinv(normal, _ROUNDING * len(basis), hermitian=True)
        return (inverse @ target)[..., 0]
    normal += ridge * np.eye(len(basis))
    return np.linalg.solve(normal, target)[..., 0]
