"""The one median, quantile and robust scale. NaN is a gap, and is skipped."""

from __future__ import annotations

from typing import Any

import numpy as np

# These turn a median and a mean absolute deviation into a Gaussian standard deviation.
_MEDIAN_TO_DEVIATION = 1.482602218505602
_MEAN_TO_DEVIATION = 1.2533141373155


def column_quantiles(X: np.ndarray, share: Any, *, lower: bool = False) -> np.ndarray:
    """A quantile of each column's observed cells; 0 where there are none.

    Between two cells it is interpolated, or with `lower` it is the lesser one. Several shares
    cost one sort, and give a row each.

    >>> column_quantiles(np.array([[1, 5], [2, np.nan], [4, 7]]), [0.5, 1]).tolist()
    [[2.0, 6.0], [4.0, 7.0]]
    """
    return _quantiles(np.array(X.T, order="C"), share, lower)


def median_and_mad(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and its median absolute deviation as a Gaussian's standard one.

    A flat array is one column, and gives two numbers.
    """
    cells = np.array(X.T, np.result_type(X, np.float32), order="C", ndmin=2)
    medians = _quantiles(cells, 0.5)
    cells -= medians[:, np.newaxis].astype(cells.dtype)
    deviations = _MEDIAN_TO_DEVIATION * _quantiles(np.abs(cells, out=cells), 0.5)
    return (medians, deviations) if X.ndim > 1 else (medians[0], deviations[0])


def median_and_deviation(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `median_and_mad`, but from the mean distance in a column where most cells tie."""
    medians, deviations = median_and_mad(X)
    if (tied := deviations == 0).any():
        distances = np.abs(X[:, tied] - medians[tied].astype(X.dtype))
        counts = np.maximum(np.count_nonzero(distances == distances, axis=0), 1)
        deviations[tied] = _MEAN_TO_DEVIATION * np.nansum(distances, axis=0) / counts
    return medians, deviations


def row_middles(X: Any, empty: float = 0.0) -> Any:
    """Each row's middle cell, the nearer 0 of two, in X's own precision and on its own device."""
    seen = X == X
    ordered, counts = np.sort(np.where(seen, X, np.inf), axis=1), seen.sum(axis=1)
    low, high = (
        np.take_along_axis(ordered, (place // 2)[:, np.newaxis], axis=1)[:, 0]
        for place in (np.maximum(counts - 1, 0), counts)
    )
    return np.where(counts > 0, np.where(abs(low) < abs(high), low, high), empty)


def _quantiles(rows: np.ndarray, share: Any, lower: bool = False) -> np.ndarray:
    """Quantiles of rows, which are sorted in place."""
    # A vectorised sort puts NaN last, and beats np.median and np.nanquantile, which do not use one.
    rows.sort()
    counts, last = np.full(len(rows), rows.shape[1]), rows[:, -1]
    if (gaps := last != last).any():
        counts[gaps] -= np.isnan(rows).sum(axis=1)[gaps]
    place = np.multiply.outer(share, np.maximum(counts - 1, 0))
    below, each = place.astype(np.intp), np.arange(len(rows))
    part = place - below
    low, high = rows[each, below], rows[each, below + (part > 0)]
    if lower:
        return np.where(low == low, low, 0).astype(np.float64)
    return np.nan_to_num(low + (high - low) * part)
