"""Whether a table's columns are in unlike units, so that the widest would drown the others."""

from __future__ import annotations

from typing import Any

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import original_rows, sample


def unlike_units(X: Any) -> bool:
    """Whether the columns differ, in size or in spread, more than loadings on a factor would.

    Where many cells are wrong, like columns differ widely at one quantile. So another must agree.
    """
    cells = fetch(X, sample(len(X), int(np.clip(2**15 // X.shape[1], 32, 128))))
    # Zeros say nothing of a unit, and a repeated row says it once.
    cells = cells[original_rows(cells)]
    if len(cells) < 8:
        return False
    sizes = np.where(cells != 0, np.abs(cells), np.nan)
    low, middle, high = column_quantiles(sizes, [0.3, 0.6, 0.9], lower=True)
    if _unlike(middle) and (_unlike(low) or _unlike(high)):
        return True
    spreads = column_quantiles(np.abs(cells - column_quantiles(cells, 0.5)), [0.5, 0.8])
    return len(cells) >= 32 and all(len(dominant(each)[0]) for each in spreads)


def _unlike(sizes: np.ndarray) -> bool:
    """Among Gaussian loadings the largest is up to five times the median, a quarter are under half
    of it, and the least of n is about 1 / n of it.
    """
    if not (n := len(sizes := np.sort(sizes[sizes > 0]))):
        return False
    middle = sizes[(n - 1) // 2]
    return bool(sizes[-1] > 8 * middle or min(20 * sizes[n // 4], 100 * n * sizes[0]) < middle)


def dominant(deviations: np.ndarray) -> tuple[np.ndarray, float]:
    """The columns that are far wider than most, and their share of the variance, if it is most."""
    if not deviations.any():
        return np.empty(0, int), 0.0
    variances = (deviations.astype(float) / deviations.max()) ** 2
    varied = np.sort(variances[variances > 0])
    wide = variances > 5**2 * varied[(len(varied) - 1) // 2]
    share = float(variances[wide].sum() / variances.sum())
    order = np.argsort(-variances)[: np.count_nonzero(wide)]
    return (order, share) if share > 0.5 else (order[:0], 0.0)
