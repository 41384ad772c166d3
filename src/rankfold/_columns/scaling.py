"""The one centre and scale for each column."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# A column with fewer cells than this says little about its spread.
FEW_CELLS = 10


@dataclass(frozen=True, eq=False)
class ColumnScale:
    """A cell of column j is `center[j] + scale[j] * z`, where a model sees z."""

    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def uniform(cls, width: int, center: float = 0.0, scale: float = 1.0) -> ColumnScale:
        return cls(np.full(width, center), np.full(width, scale))

    def to_model(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        return (values - self.center[columns]) / self.scale[columns]

    def to_data(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        return values * self.scale[columns] + self.center[columns]


def relative(scale: ColumnScale, base: ColumnScale) -> ColumnScale:
    """What takes cells that are in the units of `base` into those of `scale`."""
    return ColumnScale(base.to_model(scale.center), scale.scale / base.scale)


def standard_scale(table: np.ndarray) -> ColumnScale:
    """Means and deviations. A column of few cells borrows from the others' deviations."""
    seen = ~np.isnan(table)
    counts = seen.sum(axis=0)
    known = counts > 0
    low, high = np.fmin.reduce(table, axis=0), np.fmax.reduce(table, axis=0)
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
    scale = np.where(varies, scale, np.where(known & (low != 0), size, typical))
    if (few := known & (counts < FEW_CELLS)).any() and varies.any():
        scale[few] = _pooled(scale, size, counts, varies)[few]
    return ColumnScale(center, scale)


def _pooled(
    scale: np.ndarray, size: np.ndarray, counts: np.ndarray, varies: np.ndarray
) -> np.ndarray:
    """Shrink each log deviation towards the others', as far as they agree beyond chance.

    Columns in one unit agree in their deviations; those in unlike units, in deviation over size.
    """
    k = np.maximum(counts - 1.0, 1)
    # The bias and the variance of the log deviation of k + 1 Gaussian cells, as series in 1 / k.
    logs = np.log(scale) + np.log1p(1 / k) / 2 + 1 / (2 * k) + 1 / (6 * k**2)
    chance = 1 / (2 * k) + 1 / (2 * k**2) + 1 / (4 * k**3)
    weights = varies / (chance + 0.1)

    def around(base: np.ndarray) -> tuple[np.ndarray, float]:
        usual = base + np.average(logs - base, weights=weights)
        return usual, max(np.average((logs - usual) ** 2 - chance, weights=weights), 0.05)

    # Around zero, size and deviation agree by construction, so going by size must win clearly.
    alike, by_size = around(np.zeros(len(size))), around(np.log(size))
    usual, unlike = by_size if by_size[1] < alike[1] - 1 else alike
    trust = varies * unlike / (unlike + chance)
    pooled = np.exp(trust * logs + (1 - trust) * usual)
    # A column with no spread to show borrows more than its own size only if all are in one unit.
    one_unit = unlike < 1 and np.log(size[counts > 0]).var() < 2.5
    return pooled if one_unit else np.where(varies, pooled, np.minimum(pooled, scale))
