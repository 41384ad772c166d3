"""Carry the errors that an unordered model makes at a gap's two edges into the gap."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from rankfold._models.protocols import Forecast
from rankfold._stats.sampling import sample

# Predicts cells from the rest of their rows.
Predict = Callable[[np.ndarray, np.ndarray], Forecast]

_SAMPLE_CELLS, _FEWEST_ROWS = 3000, 200
_LATER = 4
_MOST_PERSISTENT = 0.997


def learn_persistence(Z: np.ndarray, predict: Predict) -> np.ndarray:
    """For each column, a and ρ such that errors d rows apart have the correlation a ρᵈ."""
    starts = sample(max(len(Z) - _LATER, 0), max(_SAMPLE_CELLS // Z.shape[1], _FEWEST_ROWS))
    rows = starts + np.array([[0], [1], [_LATER]])
    errors = Z[rows]
    seen = ~np.isnan(errors)
    *places, columns = np.nonzero(seen)
    errors[seen] -= predict(rows[*places], columns).mean
    errors[~seen] = 0
    sizes = np.sqrt((errors**2).sum(axis=(0, 1)) / np.maximum(seen.sum(axis=(0, 1)), 1))
    errors = np.clip(errors / np.maximum(sizes, 1e-300), -3, 3)
    squares = (errors[0] ** 2 * seen[1:] + errors[1:] ** 2 * seen[0]).sum(axis=1) / 2
    near, far = ((errors[0] * errors[1:]).sum(axis=1) / (squares + 1e-9)).clip(1e-6, 1)
    near = np.minimum(near, _MOST_PERSISTENT)
    decay = np.clip((far / near) ** (1 / (_LATER - 1)), near, _MOST_PERSISTENT)
    return np.array([near / decay, decay])


def bridge(
    Z: np.ndarray,
    predict: Predict,
    persistence: np.ndarray,
    cells: tuple[np.ndarray, np.ndarray],
    edges: np.ndarray,
) -> Forecast:
    """Forecast gaps, given the last and the next row at which each one's column is observed."""
    rows, columns = cells
    inside = (edges >= 0) & (edges < len(Z))
    wanted = np.zeros(Z.shape, bool)
    wanted[edges[inside], np.broadcast_to(columns, edges.shape)[inside]] = True
    errors = np.zeros(Z.shape)
    errors[wanted] = Z[wanted] - predict(*np.nonzero(wanted)).mean
    share, decay = persistence[:, columns]
    links = share * decay ** np.abs(edges - rows) * inside
    between = links[0] * links[1] / share
    weights = (links - between * links[::-1]) / (1 - between**2)
    mean, variance = predict(rows, columns)
    carried = (weights * errors[edges * inside, columns]).sum(axis=0)
    return Forecast(mean + carried, variance * (1 - (weights * links).sum(axis=0)))
