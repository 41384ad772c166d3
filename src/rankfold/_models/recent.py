"""The covariance of a series as it now stands: exponentially weighted variances and correlations.

    variance[j]  = Σₕ weights[h] × (the mean of e[j]² with half-life h)
    correlations = those of e / √variance, with two half-lives, after nonlinear shrinkage

It is RiskMetrics' model with several memories, which mimic the slow decay of volatility. The errors
e have mean zero. In a long table each unit has variances of its own, and all share correlations.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from rankfold._approximate.svd import truncated_svd
from rankfold._core.parameters import POSITIVE, Saved
from rankfold._engine.jit import kernel
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.shrinkage import shrink_spectrum

# In rows: a week, a month, a quarter, a year and four years of days. Correlations move more slowly.
_RATES = 1 - 0.5 ** (1 / np.array([5, 21, 63, 252, 1008]))
_PAIR_RATES = 1 - 0.5 ** (1 / np.array([42, 504]))
# The weights for the next row. Each row moves them between the two, up its likelihood's slope.
# The second sums to under 1, as slow averages hold crashes that the next row seldom repeats.
_STEADY, _VOLATILE = np.array([0, 0, 0, 0.3, 0.7]), np.array([0.4, 0.3, 0.1, 0.05, 0.11])
_LEARNING, _FURTHEST = 0.1, 1.5
_FAST_SHARE = 0.2
# What a column of a unit holds after its variances: its cells so far, those since one was last set
# aside, and the zeros that it ends in.
COUNT, _CALM, _ZEROS = 5, 6, 7
# A newcomer's first variance counts for so many cells; and its first correlations, which are those
# of the average column, for so many rows.
_LENT, _LENT_ROWS = 4.0, 40
# A column is judged from this many cells on, and is retired after so many rows without one.
YOUNG, IDLE = 10, 126
# In deviations, in a row of usual size: the most that a cell counts for, and a gross error.
_CLIP, _GROSS = 4.5, 8.0
# Past this many columns, the square matrices are kept in single precision.
_WIDE = 500
# Four fifths of Gaussian errors are smaller than this.
_GAUSSIAN_SIZE = 1.282


class Spectrum(NamedTuple):
    values: np.ndarray
    axes: np.ndarray

    def power(self, exponent: float) -> np.ndarray:
        root = self.axes * (self.values ** (exponent / 2)).astype(self.axes.dtype)
        return root @ root.T


@dataclass(frozen=True, eq=False)
class Recent:
    """
    Attributes
    ----------
    scales
        For each unit and column, its variances and its counts.
    products, overlaps
        For each half-life, the weighted sums of the standardised errors' products, and of 1 where
        both were observed.
    seen, idle
        Each column's cells, and the rows since its last one.
    weights
        Those of the variances; and last, how far they have gone from steady ones to volatile ones.
    rows, pace
        The rows so far, and the share of a date that each is.
    """

    scales: Annotated[np.ndarray, Saved("units p 8", 0, dtype="float64")]
    products: Annotated[np.ndarray, Saved("2 p p")]
    overlaps: Annotated[np.ndarray, Saved("2 p p", 0)]
    seen: Annotated[np.ndarray, Saved("p", 0, dtype="float64")]
    idle: Annotated[np.ndarray, Saved("p", 0, dtype="float64")]
    weights: Annotated[np.ndarray, Saved("6", 0, 2, dtype="float64")]
    rows: Annotated[int, Saved(low=0)] = 0
    pace: Annotated[float, Saved(low=POSITIVE, high=1)] = 1.0

    @classmethod
    def of(
        cls, E: np.ndarray, units: np.ndarray, count: int = 1, pace: float = 1, wrong: Any = False
    ) -> Recent:
        """Learn from errors in order of time, which are of `count` units."""
        p, wrong, scales = (
            E.shape[1],
            np.zeros(E.shape, bool) | wrong,
            np.zeros((count, E.shape[1], 8)),
        )
        sizes = column_quantiles(np.abs(np.where(E == 0, math.nan, E)), 0.8) / _GAUSSIAN_SIZE
        scales[..., :COUNT], scales[..., _CALM] = sizes[:, np.newaxis] ** 2, YOUNG
        seen = YOUNG * (np.count_nonzero(np.abs(E) > 0, axis=0) >= YOUNG).astype(float)
        sums = np.zeros((2, p, p), np.float32 if p > _WIDE else np.float64)
        weights = np.append((_STEADY + _VOLATILE) / 2, 0.5)
        own = cls(scales, sums, sums, seen, 0 * seen, weights, 0, float(pace))
        return own.absorb(own.standardise(E, units, wrong))

    def take(self, units: np.ndarray, columns: np.ndarray) -> Recent:
        """A copy with these units and columns. At −1 is a newcomer.

        A new column will start from its peers, and a new unit's errors are of unit variance.
        """
        scales, new = self.scales[units].take(columns, axis=1), columns < 0
        scales[units < 0] = 1
        scales[units < 0, :, COUNT:] = scales[:, new, COUNT:] = 0, YOUNG, 0
        sums = [self.products, self.overlaps]
        if not np.array_equal(columns, np.arange(len(self.seen))):
            sums = [
                each[:, columns[:, np.newaxis], columns] * ~(new | new[:, None]) for each in sums
            ]
        seen, idle = self.seen[columns] * ~new, self.idle[columns] * ~new
        return Recent(scales, sums[0], sums[1], seen, idle, self.weights + 0, self.rows, self.pace)

    def pooled(self) -> Recent:
        """Without what is any one unit's own."""
        return replace(self, scales=self.scales.mean(axis=0, keepdims=True))

    def standardise(self, E: np.ndarray, units: np.ndarray, wrong: np.ndarray) -> np.ndarray:
        """Move the variances on, in place, and return the errors to `absorb`.

        A `wrong` cell is not learnt from, unless its column has just had another: then it is the
        variance that has changed.
        """
        Z, counts = np.array(E, np.float64, order="C"), (self.seen, self.idle, self.pace)
        standardise_rows(Z, wrong, units, self.scales, self.weights, *counts)
        return Z

    def absorb(self, Z: np.ndarray) -> Recent:
        """With the correlations moved on by some standardised rows."""
        seen, kind = Z == Z, self.products.dtype
        cells, sums = np.where(seen, Z, 0), np.empty((2, *self.products.shape), kind)
        for k, rate in enumerate(_PAIR_RATES * self.pace):
            roots = np.sqrt(rate * (1 - rate) ** np.arange(len(Z))[::-1, np.newaxis])
            for out, old, part in zip(
                sums, (self.products, self.overlaps), (cells, seen), strict=True
            ):
                rows = (part * roots).astype(kind, copy=False)
                (np.matmul if len(Z) > 1 else np.multiply)(rows.T, rows, out=out[k])
                out[k] += old[k] * kind.type((1 - rate) ** len(Z))
        return replace(self, products=sums[0], overlaps=sums[1], rows=self.rows + len(Z))

    def variances(self, units: np.ndarray, horizon: int = 1) -> np.ndarray:
        """The mean over the next rows. Each average tells less of a row the further off it is."""
        weights = self.weights[:COUNT]
        if horizon > 1:
            weights = weights * _lasting(_RATES, horizon)
            weights += (1 - weights.sum()) * _STEADY
        found = self.scales[units, :, :COUNT] @ weights
        old = self.seen > 0
        return (
            found if old.all() or not old.any() else np.where(old, found, np.median(found[:, old]))
        )

    def correlations(self, horizon: int = 1) -> Spectrum:
        """Two columns that have seldom been seen together lean on the two leading factors."""
        fast = _FAST_SHARE * _lasting(_PAIR_RATES[0], horizon) * min(self.weights[-1], 1)
        shares, rates = np.array([fast, 1 - fast]), _PAIR_RATES * self.pace
        R, N = (
            np.tensordot(shares.astype(each.dtype), each, 1)
            for each in (self.products, self.overlaps)
        )
        both = np.outer(1 - rates, 1 - rates)
        whole = max(shares @ (1 - (1 - rates) ** self.rows), 1e-30)
        squares = shares * rates @ ((1 - both**self.rows) / (1 - both)) @ (shares * rates)
        rows = max(whole**2 / max(squares, 1e-30), 2)
        lacking = np.square(whole - N) / N.dtype.type(whole)
        np.fill_diagonal(lacking, 0)
        if lacking.max() > 0.01 * whole and len(R) > 2:
            lent = float(whole * _LENT_ROWS / rows)
            usual = (R.sum() - R.trace()) / max(N.sum() - N.trace(), 1e-30)
            factors = truncated_svd((R + lent * usual) / (N + lent), 2, tol=1e-3)
            R += lacking * ((factors.Vt.T * factors.s) @ factors.Vt)
            N += lacking
        del lacking
        R /= np.maximum(N, 1e-30, out=N)
        del N
        # A column without a cell has no correlations of its own.
        roots = np.sqrt(np.where(R.diagonal() > 0, R.diagonal(), 1))
        R /= roots
        R /= roots[:, np.newaxis]
        np.fill_diagonal(R, 1)
        values, axes = np.linalg.eigh(R)
        # Gaps can make a variance negative, by as much as they can make another too small.
        values = values.astype(np.float64).clip(max(-values[0] / 2, 1e-9))
        return Spectrum(shrink_spectrum(values, rows).clip(0.1 / rows), axes)

    def covariance(self, horizon: int) -> np.ndarray:
        """Of the first unit."""
        found = self.correlations(horizon).power(1).astype(np.float64, copy=False)
        roots = np.sqrt(self.variances(np.zeros(1, int), horizon)[0] / found.diagonal())
        found *= roots
        found *= roots[:, np.newaxis]
        return found


def _lasting(rates: np.ndarray, horizon: int) -> np.ndarray:
    """The mean share of an average that is left over the next rows, if its half-life doubles."""
    return (1 - (1 - rates / 2) ** horizon) / (horizon * rates / 2)


@kernel
def standardise_rows(
    E: np.ndarray, wrong: np.ndarray, units: np.ndarray, scales: np.ndarray, weights: np.ndarray,
    seen: np.ndarray, idle: np.ndarray, pace: float,
) -> None:  # fmt: skip
    p = E.shape[1]
    variances = np.empty(p)
    for i in range(len(E)):
        own, total, cells, slope = scales[units[i]], 2.0, 2.0, 0.0
        for j in range(p):
            variances[j] = 1e-300
            for h in range(COUNT):
                variances[j] += weights[h] * own[j, h]
            if E[i, j] == E[i, j] and seen[j] >= YOUNG:
                total += min(E[i, j] ** 2 / variances[j], _CLIP**2)
                cells += 1
        level = max(total / cells, 1.0)
        for j in range(p):
            error, square, E[i, j] = E[i, j], E[i, j] ** 2, math.nan
            idle[j] += pace
            if error != error:
                continue
            # A quote that has stopped moving is no sign of no risk.
            own[j, _ZEROS] = own[j, _ZEROS] + 1 if error == 0 else 0
            if own[j, _ZEROS] > 2 or (error == 0 and seen[j] < 1):
                continue
            if seen[j] < 1:
                # A newcomer starts at its peers' level, unless it is plainly in other units.
                peers = logs = 0.0
                for k in range(p):
                    if seen[k] >= YOUNG:
                        peers, logs = peers + 1, logs + math.log(variances[k])
                variances[j] = math.exp(logs / peers) if peers else square
                variances[j] = min(max(variances[j], square / _GROSS**2), square * 1e4)
                for h in range(COUNT):
                    for unit in range(len(scales)):
                        scales[unit, j, h] = variances[j]
            seen[j], idle[j], ratio = int(seen[j]) + 1.0, 0.0, square / variances[j]
            calm, own[j, _CALM] = own[j, _CALM] >= YOUNG, own[j, _CALM] + 1
            if seen[j] > YOUNG and (wrong[i, j] or ratio > _GROSS**2 * level):
                own[j, _CALM] = 0
                if calm:
                    continue
            own[j, COUNT] += 1
            square = min(ratio, _CLIP**2 * level if seen[j] > YOUNG else _GROSS**2) * variances[j]
            for h in range(COUNT):
                lean = (_VOLATILE[h] - _STEADY[h]) * own[j, h] / variances[j]
                slope += lean * (min(ratio, _CLIP**2) - 1) * (seen[j] > YOUNG)
                own[j, h] += max(_RATES[h], 1 / (own[j, COUNT] + _LENT)) * (square - own[j, h])
            # A wild row counts as Student's law would weigh it.
            E[i, j] = math.copysign(math.sqrt(square / variances[j] * 2 / (1 + level)), error)
        share = min(max(weights[-1] + _LEARNING * pace * slope / cells, 0.0), _FURTHEST)
        for h in range(COUNT):
            weights[h] = _STEADY[h] + min(share, 1.0) * (_VOLATILE[h] - _STEADY[h])
        weights[-1] = share
