"""The one way from a column's cells to numbers that a model can take as roughly normal.

    z = (t(x) − center) / scale,    t(x) = asinh((x − origin) / unit), or x itself

t is a shifted logarithm for a skewed column: Johnson's S_U transform, which unlike Box and Cox's is
defined for every number.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from scipy.special import ndtri

from rankfold._core.parameters import POSITIVE, Saved
from rankfold._stats.quantiles import column_quantiles

# A column with fewer cells than this says little about its spread.
FEW_CELLS = 10
# The share of a column, at each end, that may be gross errors.
TRIM = 0.04
_SHARES = np.linspace(TRIM, 1 - TRIM, 25)
# How far beyond its short end a column's logarithm starts, as shares of the way to its median.
_SHIFTS = np.geomspace(4, 0.01, 9)
# The least rise in the squared correlation with normal quantiles that is worth a logarithm.
_LEAST_GAIN = 0.02

Columns = np.ndarray | slice


@dataclass(frozen=True, eq=False)
class ColumnScale:
    """A cell of column j is `center[j] + scale[j] * z`, where a model sees z."""

    center: Annotated[np.ndarray, Saved("p")]
    scale: Annotated[np.ndarray, Saved("p", POSITIVE)]

    @classmethod
    def uniform(cls, width: int, center: float = 0.0, scale: float = 1.0) -> ColumnScale:
        return cls(np.full(width, center), np.full(width, scale))

    def to_model(self, values: np.ndarray, columns: Columns = slice(None)) -> np.ndarray:
        return (values - self.center[columns]) / self.scale[columns]

    def to_data(self, values: np.ndarray, columns: Columns = slice(None)) -> np.ndarray:
        return values * self.scale[columns] + self.center[columns]

    def relative_to(self, base: ColumnScale) -> ColumnScale:
        """What takes cells that are in the units of `base` into these."""
        return ColumnScale(base.to_model(self.center), self.scale / base.scale)


@dataclass(frozen=True, eq=False)
class Transform:
    """A cell x becomes asinh((x − origin) / unit). A column whose unit is 0 is left alone.

    The cells lie two units or more from the origin, where that is a logarithm. Near the origin,
    where only a later cell can fall, it is a line.
    """

    origin: Annotated[np.ndarray, Saved("p")]
    unit: Annotated[np.ndarray, Saved("p", 0)]

    @classmethod
    def none(cls, width: int) -> Transform:
        return cls(np.zeros(width), np.zeros(width))

    @classmethod
    def of(cls, X: np.ndarray) -> Transform:
        """Choose the shift that makes each column's inner quantiles most nearly normal.

        Gross errors cannot pass for a tail, since the outer cells do not count. An infinity is a
        positive cell beyond a detection limit: it has a rank, but no value.
        """
        counts, transform = np.count_nonzero(X == X, axis=0), cls.none(X.shape[1])
        found = column_quantiles(X, [TRIM / 8, *_SHARES, 1 - TRIM / 8], lower=np.isinf(X).any())
        known = np.isfinite(found[1:-1])
        plain = _normality(found[1:-1], known)
        # By chance, a normal column's quantiles miss their line by about 1 / its length.
        chance = 3 / np.maximum(counts, 1) * known.all(axis=0)
        gain = np.maximum(_LEAST_GAIN * known.all(axis=0), chance)
        at = np.flatnonzero((plain + gain < 1) & (found[-2] > found[1]) & (counts >= FEW_CELLS))
        if not len(at):
            return transform
        found, known = found[:, at], known[:, at]
        found[0] = np.where(np.isinf(found[0]), 0, found[0])
        found = np.fmax.accumulate(np.where(np.isfinite(found), found, np.nan))
        middle = found[len(found) // 2]
        falling = (found[-2] - middle < middle - found[1]) & known.all(axis=0)
        sign, end = np.where(falling, -1, 1), np.where(falling, found[-2], found[1])
        # The median of a column with a floor may be that floor.
        distances = sign * (found - end)
        way = np.where(middle != end, np.abs(middle - end), distances[1:-1].mean(axis=0))
        logarithms = np.log(distances[1:-1] / way + _SHIFTS[:, np.newaxis, np.newaxis])
        fits = _normality(logarithms, known)
        # The logarithm is steepest near its origin, which must lie clear of the short tail too.
        shift = _SHIFTS[fits.argmax(axis=0)] * way + np.minimum(-distances.min(axis=0), way)
        # The shift shows only in the cells that a limit hides, so such a column takes next to none.
        gains = fits.max(axis=0) - plain[at]
        if np.sum(gains > gain[at]) < len(counts) / 4:
            # Among many symmetric columns, a few look skewed by chance.
            gain = np.maximum(gain, chance * math.log(len(counts)))
        shift = np.where(known[0], shift, 1e-6 * way) * (gains > gain[at])
        transform.origin[at], transform.unit[at] = (end - sign * shift) * (shift > 0), shift / 2
        return transform

    @classmethod
    def from_zero(cls, X: np.ndarray, zeros: np.ndarray) -> Transform:
        """Plain logarithms, for the columns that stay above their `zeros`: growth is even there."""
        least = np.fmin.reduce(X) - zeros
        return cls(np.nan_to_num(zeros), np.nan_to_num(least) / 1000).only(
            least > 1e-9 * np.abs(zeros)
        )

    @property
    def logged(self) -> np.ndarray:
        return self.unit > 0

    def only(self, chosen: np.ndarray) -> Transform:
        return Transform(self.origin * chosen, self.unit * chosen)

    def take(self, columns: Columns) -> Transform:
        return Transform(self.origin[columns], self.unit[columns])

    def relative_to(self, base: ColumnScale) -> Transform:
        """The same, for cells that are in the units of `base`."""
        moved = replace(self, origin=base.to_model(self.origin), unit=self.unit / base.scale)
        return moved.only(self.logged)

    def apply(self, values: np.ndarray, columns: Columns = slice(None)) -> np.ndarray:
        """For whole rows, or for cells in the given columns."""
        if not self.unit.any():
            return values
        unit = self.unit[columns]
        shifted = (values - self.origin[columns]) / np.where(unit > 0, unit, 1)
        return np.arcsinh(shifted, out=shifted, where=unit > 0)

    def undo(self, values: np.ndarray, columns: Columns = slice(None)) -> np.ndarray:
        if not self.unit.any():
            return values
        unit = self.unit[columns]
        # Past this, sinh overflows.
        grown = np.sinh(np.clip(values, -700, 700), out=values.copy(), where=unit > 0)
        with np.errstate(over="ignore"):
            return self.origin[columns] + np.where(unit > 0, unit, 1) * grown

    def log_slopes(self, X: np.ndarray) -> np.ndarray:
        """The logarithm of the slope of `apply` at each cell."""
        return -np.log(np.where(self.logged, np.hypot(X - self.origin, self.unit), 1))


def _normality(Q: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The squared correlation of `known` quantiles with normal ones: Shapiro and Francia's W′."""

    def centred(values: Any) -> np.ndarray:
        values = np.where(known, values, 0)
        means = values.sum(axis=-2, keepdims=True) / np.maximum(known.sum(axis=0), 1)
        values = (values - means) * known
        return values / (np.abs(values).max(axis=-2, keepdims=True) + POSITIVE)

    Q, normal = centred(Q), centred(ndtri(_SHARES)[:, np.newaxis])
    squares = (Q * Q).sum(axis=-2) * (normal * normal).sum(axis=0)
    return (Q * normal).sum(axis=-2) ** 2 / (squares + POSITIVE)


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
