"""A logarithm for skewed columns, shifted to suit each, and defined for every number."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from rankfold._stats.quantiles import column_quantiles

_QUANTILES = 25
_BORROWED = 200
# How far beyond its short end a column's logarithm starts, as shares of the way to its median.
_SHIFTS = np.array([4, 2, 1, 0.5, 0.25, 0.1, 0.03, 0.01])


@dataclass(frozen=True, eq=False)
class Straightening:
    """A cell x becomes asinh((x − origin) / unit). A column whose unit is 0 is left alone.

    The cells lie two units or more from the origin, where that is a logarithm. Near the origin,
    where only a later cell can fall, it is a line.
    """

    origin: np.ndarray
    unit: np.ndarray

    @classmethod
    def none(cls, width: int) -> Straightening:
        return cls(np.zeros(width), np.zeros(width))

    @classmethod
    def of(cls, X: np.ndarray, trim: float = 0.0, least_gain: float = 0.02) -> Straightening:
        """Make each column's quantiles as nearly normal as a shift can.

        `trim` is the share at each end that may be gross errors. A column is bent only if that
        raises the squared correlation of its quantiles with normal ones by `least_gain`.
        """
        shares = np.linspace(max(trim, 0.01), 1 - max(trim, 0.01), _QUANTILES)
        normal = np.array([NormalDist().inv_cdf(share) for share in shares])
        found = column_quantiles(X, [trim, 1 - trim, *shares]).astype(float)
        ends, Q = found[:2], found[2:]
        middle, columns = Q[_QUANTILES // 2], np.arange(X.shape[1])
        sign = np.where(Q[-1] - middle >= middle - Q[0], 1.0, -1.0)
        end = np.where(sign > 0, *ends)
        distances = sign * (Q - end)
        # The median of a column with a floor may be that floor.
        way = np.where(middle != end, np.abs(middle - end), distances.mean(axis=0))
        distances /= np.where(way > 0, way, 1)
        bent = np.arcsinh(2 + 2 * distances / _SHIFTS[:, np.newaxis, np.newaxis])
        fits, plain = _normality(bent, normal), _normality(distances, normal)
        best = fits.argmax(axis=0)
        shift = _SHIFTS[best] * way * (fits[best, columns] > plain + least_gain)
        return cls(np.where(shift > 0, end - sign * shift, 0), shift / 2)

    @classmethod
    def of_censored(cls, X: np.ndarray, zero: np.ndarray) -> Straightening:
        """For columns above `zero`, with an infinity for each cell beyond a limit.

        Only the quantiles that are known count, and the logarithm starts at or below `zero`.
        """
        shares = np.linspace(0.02, 0.98, 2 * _QUANTILES)
        normal = np.array([NormalDist().inv_cdf(share) for share in shares])
        ordered, counts = np.sort(X - zero, axis=0), np.count_nonzero(X == X, axis=0)
        Q = np.take_along_axis(ordered, np.outer(shares, counts).astype(int), axis=0)
        shifts, misfits = np.zeros((2, X.shape[1], 4))
        for j, sizes in enumerate(Q.T):
            known = np.isfinite(sizes) & (sizes > 0)
            if known.sum() > 2:
                sizes, scores = sizes[known], normal[known] - normal[known].mean()
                shifts[j, :3] = np.median(sizes) * np.array([1e-3, 0.3, 1])
                views = np.column_stack([np.log(np.add.outer(sizes, shifts[j, :3])), sizes])
                misfits[j] = 1 - _normality(views, scores)
        # A short column cannot tell these apart, so the other columns count as so many cells.
        best = (counts[:, np.newaxis] * misfits + _BORROWED * misfits.mean(axis=0)).argmin(axis=1)
        shift = shifts[np.arange(len(best)), best]
        return cls(np.where(shift > 0, zero - shift, 0), shift / 2)

    @property
    def bent(self) -> np.ndarray:
        return self.unit > 0

    def only(self, chosen: np.ndarray) -> Straightening:
        return Straightening(self.origin * chosen, self.unit * chosen)

    def apply(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For whole rows, or for cells in the given columns."""
        if not self.unit.any():
            return values
        unit = self.unit[columns]
        shifted = (values - self.origin[columns]) / np.where(unit > 0, unit, 1)
        return np.arcsinh(shifted, out=shifted, where=unit > 0)

    def undo(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        if not self.unit.any():
            return values
        unit = self.unit[columns]
        # Past this, sinh overflows.
        grown = np.sinh(np.clip(values, -700, 700), out=values.copy(), where=unit > 0)
        with np.errstate(over="ignore"):
            return self.origin[columns] + np.where(unit > 0, unit, 1) * grown


def _normality(Q: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """The squared correlation of quantiles, which run down the last axis but one, with `normal`."""
    Q = Q - Q.mean(axis=-2, keepdims=True)
    return (normal @ Q) ** 2 / np.maximum((Q * Q).sum(axis=-2) * (normal @ normal), 1e-300)
