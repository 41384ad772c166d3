"""Lone cells so far beyond their columns that they would drown everything else in a fit."""

from __future__ import annotations

import math

import numpy as np

from rankfold._models.cells import Cells
from rankfold._stats import sampling
from rankfold._stats.quantiles import column_quantiles

_FEWEST_CELLS = 8
_SAMPLED_ROWS = 2000
# A spike is this many times as far out as the typical cell of its row.
_ALONE = 20


def find_fences(table: np.ndarray, numeric: np.ndarray) -> np.ndarray | None:
    """Each column's median, and how far from it a spike lies. None if the table has no spike."""
    fences = _fences(table[sampling.sample(len(table), _SAMPLED_ROWS)])
    fences[1, ~numeric] = math.inf
    rows, spiked = _spikes(table, fences)
    # Columns that leap together are telling the truth, and predict each other when they do.
    often = np.flatnonzero(spiked.sum(axis=0) >= 3)
    leaps = spiked[:, often].astype(float)
    together = leaps.T @ leaps - np.diag(leaps.sum(axis=0))
    chances = leaps.T @ ~np.isnan(table[np.ix_(rows, often)])
    fences[1, often[((together >= 3) & (2 * together > chances)).any(axis=1)]] = math.inf
    return fences if spiked[:, np.isfinite(fences[1])].any() else None


def without_spikes(table: np.ndarray, fences: np.ndarray | None) -> np.ndarray:
    """The table with gaps in place of its spikes. Each row is judged alone."""
    if fences is None:
        return table
    rows, spiked = _spikes(table, fences)
    cleaned = table.copy()
    cleaned[rows] = np.where(spiked, math.nan, table[rows])
    return cleaned


def spikes_among(cells: Cells) -> np.ndarray:
    """The positions of the spikes among ratings, which share one scale and so one fence."""
    center, reach = _fences(cells.values[sampling.sample(len(cells), 2**16), np.newaxis])[:, 0]
    if max(abs(end - center) for end in cells.extremes) <= reach:
        return np.arange(0)
    far = np.flatnonzero(np.abs(cells.values - center) > reach)
    alone = np.ones(len(far), bool)
    # A user or an item with several far cells, and few others, is just on a larger scale.
    for lines in cells.rows, cells.columns:
        company = np.bincount(lines[far])[lines[far]] - 1
        alone &= 4 * company < np.bincount(lines)[lines[far]]
    return far[alone]


def _fences(sample: np.ndarray) -> np.ndarray:
    center = column_quantiles(sample.astype(float), 0.5, lower=True)
    distances = np.abs(sample - center)
    middle, far = column_quantiles(distances, [0.5, 0.9], lower=True)
    judged = (middle > 0) & (np.count_nonzero(~np.isnan(sample), axis=0) >= _FEWEST_CELLS)
    # The bulk's own tail is extended, so that skewed columns keep their true extremes.
    # For a Gaussian column this comes to 20 deviations.
    reach = np.full(len(center), math.inf)
    reach[judged] = far[judged] * np.clip(2 * (far[judged] / middle[judged]) ** 2, 10, 1e6)
    return np.array([center, reach])


def _spikes(table: np.ndarray, fences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that cross a fence, and a mask of their spikes."""
    center, reach = fences
    rows = np.flatnonzero(((table < center - reach) | (table > center + reach)).any(axis=1))
    sizes = np.abs(table[rows] - center) / np.where(np.isfinite(reach), reach, math.nan)
    several = np.count_nonzero(~np.isnan(sizes), axis=1) > 1
    typical = np.where(several, column_quantiles(sizes.T, 0.5, lower=True), 0)
    return rows, sizes > np.maximum(_ALONE * typical, 1)[:, np.newaxis]
