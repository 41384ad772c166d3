"""The units that a model works in, column by column, and the range that its answers must keep."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rankfold._completion.model import AnyCells, evenly

# A column with fewer cells than this says little about its spread.
_FEW_CELLS = 8
# Past this many deviations, a column's mean would drown the rest of it in a factor model.
_HUGE_OFFSET = 30
_MOST_LEVELS = 21
_CELLS_A_LEVEL = 10


@dataclass(frozen=True, eq=False)
class ColumnUnits:
    """A cell of column j is `center[j] + scale[j] * z`, where the model sees z."""

    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def uniform(cls, width: int, center: float = 0.0, scale: float = 1.0) -> ColumnUnits:
        return cls(np.full(width, center), np.full(width, scale))

    @classmethod
    def standard(cls, table: np.ndarray) -> ColumnUnits:
        """Means and deviations. A column without spread goes by its size, or by the others."""
        seen = ~np.isnan(table)
        counts = seen.sum(axis=0)
        known = counts > 0
        low, high = _extremes(table)
        size = np.maximum(np.abs(low), np.abs(high), dtype=np.float64)
        size[~(size > 0)] = 1.0
        # Dividing first keeps the squares in range.
        shrunk = np.where(seen, table, 0) / size
        mean = shrunk.sum(axis=0) / np.maximum(counts, 1)
        shrunk -= mean
        shrunk *= seen
        scale = size * np.sqrt(np.einsum("ij,ij->j", shrunk, shrunk) / np.maximum(counts, 1))
        center, varies = np.where(low == high, low, size * mean), low < high
        typical = scale[varies].mean() if varies.any() else 1.0
        center[~known] = center[known].mean()
        return cls(center, np.where(varies, scale, np.where(known & (low != 0), size, typical)))

    @classmethod
    def shared(cls, cells: AnyCells) -> ColumnUnits:
        """One mean and one deviation for all the columns, from a sample if cells are many."""
        whole = cls.standard(cells.take(evenly(cells, 2**16)).values[:, np.newaxis])
        return cls.uniform(cells.shape[1], whole.center[0], whole.scale[0])

    def keeping_rank(self, counts: np.ndarray) -> ColumnUnits:
        """Scale without centring, because taking off observed means raises an exact rank."""
        few = counts < _FEW_CELLS
        huge = ~few & (np.abs(self.center) > _HUGE_OFFSET * self.scale)
        # Such a column is given the size that the others have once they are scaled.
        sizes, usual = np.hypot(self.center, self.scale), ~few & ~huge
        size = np.median(sizes[usual] / self.scale[usual]) if usual.any() else 1.0
        scale = np.where(few, sizes / size, self.scale)
        return ColumnUnits(np.where(huge, self.center, 0.0), scale)

    def to_model(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        return (values - self.center[columns]) / self.scale[columns]

    def to_data(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        return values * self.scale[columns] + self.center[columns]


def rating_scales(table: np.ndarray) -> np.ndarray:
    """The low and the high end of each column that uses a few values many times; else infinite."""
    low, high = _extremes(table)
    sample = table[:: max(len(table) // 1000, 1)]
    if _few_levels(sample.reshape(-1, 1))[0]:
        low, high = np.full_like(low, np.nanmin(low)), np.full_like(high, np.nanmax(high))
        return np.array([low, high], np.float64)
    return np.where(_few_levels(sample), [low, high], [[-np.inf], [np.inf]])


def _few_levels(table: np.ndarray) -> np.ndarray:
    ordered = np.sort(table, axis=0)
    levels = 1 + (ordered[1:] > ordered[:-1]).sum(axis=0)
    return (levels <= _MOST_LEVELS) & ((~np.isnan(table)).sum(axis=0) >= _CELLS_A_LEVEL * levels)


def _extremes(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.fmin.reduce(table, axis=0), np.fmax.reduce(table, axis=0)
