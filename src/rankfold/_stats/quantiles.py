"""Quantiles and robust deviations of columns that may have gaps."""

import numpy as np

# These turn a median and a mean absolute deviation into a Gaussian standard deviation.
_MEDIAN_TO_DEVIATION = 1.482602218505602
_MEAN_TO_DEVIATION = 1.2533141373155


def column_quantiles(X: np.ndarray, share: float, *, lower: bool = False) -> np.ndarray:
    """A quantile of each column's observed cells; 0 where there are none.

    Between two cells it is interpolated, or with `lower` it is the lesser one.
    """
    # Sorting puts NaN last, and is many times faster than np.nanquantile's loop over columns.
    ordered = np.array(X.T, order="C")
    ordered.sort()
    place = share * np.maximum(np.count_nonzero(ordered == ordered, axis=1) - 1, 0)
    place, columns = np.floor(place) if lower else place, np.arange(len(ordered))
    low, high = (ordered[columns, turn(place).astype(int)] for turn in (np.floor, np.ceil))
    return np.nan_to_num(low + (high - low) * (place % 1))


def column_deviations(X: np.ndarray, medians: np.ndarray) -> np.ndarray:
    """Each column's median absolute deviation, or the mean one where most of its cells tie."""
    distances = np.abs(X - medians.astype(X.dtype))
    deviations = _MEDIAN_TO_DEVIATION * column_quantiles(distances, 0.5)
    tied = distances[:, deviations == 0]
    counts = np.maximum(np.count_nonzero(tied == tied, axis=0), 1)
    deviations[deviations == 0] = _MEAN_TO_DEVIATION * np.nansum(tied, axis=0) / counts
    return deviations
