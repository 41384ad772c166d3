"""The columns that no ellipsoid describes: yes or no, mostly one value, or skewed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from rankfold._columns.kinds import profile
from rankfold._covariance.units import Units
from rankfold._stats.quantiles import column_quantiles

# Quantiles a twentieth apart. A value on four of them holds about a sixth of its column.
_SHARES = np.linspace(0, 1, 21)
_RUN = 3
# Counts whose typical value is more steps than this from the commonest are as good as smooth.
_FEW_STEPS = 10
# Skew is (q95 + q5 − 2 q50) / (q95 − q5). That of a gamma law of shape 4 is 0.28.
_LEAST_SKEW = 0.2
# Its standard error times √n: 1.0 for Gaussian cells, and 1.5 with 3 degrees of freedom.
_SKEW_ERROR = 1.5


@dataclass(frozen=True, eq=False)
class Shapes:
    """One entry a column, in the working units.

    Where a value is common, `share` of the cells hold that `mode`, and the others typically lie
    `step` from it. A column of two values has the `other` one; elsewhere that is NaN. A `floored`
    mode is an end of its column. `zeros` are where the input's zero lies.
    """

    sample: np.ndarray
    quantiles: np.ndarray
    zeros: np.ndarray
    share: np.ndarray
    mode: np.ndarray
    step: np.ndarray
    other: np.ndarray
    discrete: np.ndarray
    floored: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, Z: np.ndarray, units: Units, rows: np.ndarray) -> Shapes:
        """Look at some `rows` of Z, which is X in `units`, and at all of a column with ties."""
        p, sample, zeros = Z.shape[1], Z[rows], -units.origin / units.scales
        Q, rounding = column_quantiles(sample, _SHARES), 4 * math.sqrt(units.resolution)
        mode, (share, step), other = Q[10].copy(), np.zeros((2, p)), np.full(p, np.nan)
        discrete, floored = np.zeros((2, p), bool)
        tied = np.flatnonzero((Q[_RUN:] - Q[:-_RUN]).min(axis=0) <= rounding)
        if len(tied):
            discrete[tied] = profile(X[:, tied]).kinds != "number"
        # A smooth column is troubled only by a value at its end, or on a third of its cells.
        ends = np.minimum(Q[_RUN] - Q[0], Q[-1] - Q[-1 - _RUN])
        troubled = np.minimum(ends, (Q[2 * _RUN :] - Q[: -2 * _RUN]).min(axis=0)) <= rounding
        for j in np.flatnonzero(discrete | troubled):
            values, counts = np.unique(Z[~np.isnan(Z[:, j]), j], return_counts=True)
            mode[j] = values[counts.argmax()]
            off = np.abs(values - mode[j]) > rounding
            if counts.max() < 2 or not off.any():
                continue
            share[j] = 1 - counts[off].sum() / counts.sum()
            steps = np.abs(values[off] - mode[j]).repeat(counts[off])
            near, step[j] = column_quantiles(steps[:, np.newaxis], [0.05, 0.5])[:, 0]
            discrete[j] &= step[j] <= _FEW_STEPS * steps.min()
            yes_or_no = np.isin(X[:, j], [0, 1]).sum() == counts.sum()
            # One odd cell in a constant column is a fault, unless it is a "yes".
            if len(values) == 2 and (counts.min() > 1 or yes_or_no):
                other[j], discrete[j] = values[off][0], True
            elif len(values) == 2:
                share[j], discrete[j] = 0, False
            # Cells press against a floor. A tie far from them all is a cluster of bad rows, unless
            # it is a zero in only some of a row's columns.
            none = abs(mode[j] - zeros[j]) <= rounding and (np.abs(X[Z[:, j] == mode[j]]) > 0).any()
            floored[j] = not (off[0] and off[-1]) and (near < step[j] / 2 or none or discrete[j])
        return cls(sample, Q, zeros, share, mode, step, other, discrete & (share > 0), floored)

    def within(self, sample: np.ndarray) -> Shapes:
        """The same ties, and the skew of these rows."""
        return replace(self, sample=sample, quantiles=column_quantiles(sample, _SHARES))

    @property
    def two_valued(self) -> np.ndarray:
        return ~np.isnan(self.other)

    @property
    def massed(self) -> np.ndarray:
        """Where one value is so common that the other cells would all seem far."""
        return self.share >= np.select([self.discrete, self.floored], [1 / 3, 1 / 6], 1 / 2)

    @property
    def inflated(self) -> np.ndarray:
        """Where that value means "none" or "the limit", in a column that is otherwise smooth."""
        return self.massed & (self.share > 1 / 3) & (self.floored | self.at_zero) & ~self.discrete

    @property
    def at_zero(self) -> np.ndarray:
        return np.abs(self.mode - self.zeros) < 1e-9

    @property
    def amounts(self) -> np.ndarray:
        """Where the cells are never negative, and reach down towards zero."""
        low, middle, high = self.quantiles[[0, 10, 19]] - self.zeros
        return (low >= -1e-9) & (middle < 2 * (high - middle))

    @cached_property
    def skewed(self) -> np.ndarray:
        """Where the bulk itself leans one way, and not merely a group of bad cells."""
        skew = _skew(self.quantiles[[1, 10, 19]])
        counts = np.count_nonzero(~np.isnan(self.sample), axis=0)
        # Amounts are skewed so often that less evidence will do.
        sureness = np.where(self.amounts & (skew > 0), 2, -special.ndtri(0.005 / len(skew)))
        least = np.maximum(sureness * _SKEW_ERROR / np.sqrt(counts + 1), _LEAST_SKEW)
        skewed = (np.abs(skew) > least) & ~self.massed & ~self.two_valued
        if skewed.any():
            Q, cells = self.quantiles[:, skewed], self.sample[:, skewed]
            halves = Q[10:] - Q[:11]
            first = halves.argmin(axis=0), np.arange(Q.shape[1])
            # For Gaussian cells, this reaches 3.5 deviations from the middle of the shortest half.
            bulk = np.abs(cells - Q[first] - halves[first] / 2) <= 2.6 * halves[first]
            inner = _skew(column_quantiles(np.where(bulk, cells, np.nan), [0.05, 0.5, 0.95]))
            skewed[skewed] = inner * np.sign(skew[skewed]) > least[skewed] / 2
        return skewed


def _skew(Q: np.ndarray) -> np.ndarray:
    return (Q[2] + Q[0] - 2 * Q[1]) / np.maximum(Q[2] - Q[0], 1e-300)
