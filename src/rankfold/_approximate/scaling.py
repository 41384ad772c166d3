"""What `svd(scale=)` divides each column by."""

from typing import Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.matrix import check_new_rows
from rankfold._core.settings import check_choice
from rankfold._engine.blocks import sum_blocks


def column_units(X: Any, scale: Any, labels: Labels, *, sparse: bool = False) -> np.ndarray:
    """The standard deviations, or the user's own numbers, matched by name if they have labels."""
    width = X.shape[1]
    if isinstance(scale, str):
        check_choice("scale", scale, ["sd"])
        means, deviations = column_moments(X, sparse=sparse)
        # A constant column is measured by its value, so that its unit matters no more than others'.
        return np.where(deviations > 0, deviations, np.where(means != 0, np.abs(means), 1.0))
    wanted = f'scale must be None, "sd", or one number above 0 for each of the {width} columns'
    if np.shape(scale) != (width,):
        raise InputError(f"{wanted}, but its shape is {np.shape(scale)}.")
    try:
        units = check_new_rows(scale, labels, width, gaps=False).values[0]
    except InputError as error:
        raise InputError(f"{wanted}. {error}") from None
    if units.min() <= 0:
        raise InputError(f"{wanted}, and is not for {labels.names([units.argmin()], 1)[0]!r}.")
    return units.astype(np.float64)


def column_moments(X: Any, *, sparse: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each column's known cells. Sparse blocks are CSR."""
    step, rows = (_sparse_sums, X.shape[0]) if sparse else (_dense_sums, 16)
    zeros = np.zeros(X.shape[1])
    counts, sums, sizes = sum_blocks(step, [X], zeros, zeros + 1, np.abs, min_rows=rows)
    counts = np.maximum(counts, 1)
    # In units of the mean size, no square overflows. The second pass also corrects the mean.
    means, sizes = sums / counts, np.where(sizes > 0, sizes / counts, 1.0)
    _, sums, squares = sum_blocks(step, [X], means, sizes, np.square, min_rows=rows)
    variances = squares / counts - (sums / counts) ** 2
    varies = variances > np.finfo(np.float64).eps ** 2
    return means + sizes * sums / counts, sizes * np.sqrt(variances * varies)


def _dense_sums(block: Any, origin: np.ndarray, unit: np.ndarray, size: np.ufunc) -> Any:
    known = block == block
    cells = np.where(known, (block - origin) / unit, 0.0)
    return known.sum(axis=0), cells.sum(axis=0), size(cells).sum(axis=0)


def _sparse_sums(block: Any, origin: np.ndarray, unit: np.ndarray, size: np.ufunc) -> Any:
    (rows, width), at = block.shape, block.indices
    absent, zero = rows - np.bincount(at, minlength=width), -origin / unit
    cells = (block.data - origin[at]) / unit[at]
    sums = (np.bincount(at, f(cells), width) + absent * f(zero) for f in (np.positive, size))
    return rows, *sums
