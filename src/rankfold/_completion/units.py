"""The units of the models that must not standardise each column."""

from __future__ import annotations

import numpy as np

from rankfold._columns.scaling import FEW_CELLS, ColumnScale, standard_scale
from rankfold._models.cells import AnyCells
from rankfold._stats import sampling

# Past this many deviations, a column's mean would drown the rest of it in a factor model.
_HUGE_OFFSET = 30


def shared_scale(cells: AnyCells) -> ColumnScale:
    """One mean and one deviation for all the columns, from a sample if cells are many."""
    whole = standard_scale(cells.take(sampling.sample(len(cells), 2**16)).values[:, np.newaxis])
    return ColumnScale.uniform(cells.shape[1], whole.center[0], whole.scale[0])


def keeping_rank(standard: ColumnScale, counts: np.ndarray) -> ColumnScale:
    """Scale without centring, because taking off observed means raises an exact rank."""
    huge = np.abs(standard.center) > _HUGE_OFFSET * standard.scale
    # Two or three cells can lie close together by chance.
    huge &= (counts > 3) | (huge.mean() > 0.5)
    # A column of few cells is given the size that the others have once they are scaled.
    few = (counts < FEW_CELLS) & ~huge
    sizes, usual = np.hypot(standard.center, standard.scale), ~few & ~huge
    size = np.median(sizes[usual] / standard.scale[usual]) if usual.any() else 1.0
    scale = np.where(few, sizes / size, standard.scale)
    return ColumnScale(np.where(huge, standard.center, 0.0), scale)
