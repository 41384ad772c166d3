"""Any model of rows, applied to the logarithms of the skewed columns; and its blend with another.

Sizes that add up are best modelled as they are, and sizes that multiply on logarithms. A table
often has both, so each column takes its own share of the two forecasts.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._columns.skew import Straightening
from rankfold._models.cells import Forecast
from rankfold._models.protocols import Observed, Posterior, RowModel

_VARIANCE_SHARES = np.array([0.5, 0, 1])


@dataclass(frozen=True, eq=False)
class Logarithms:
    """`skew` and then `scale`. No forecast reaches past `ceiling`, which is a size after `skew`."""

    skew: Straightening
    scale: ColumnScale
    ceiling: np.ndarray

    def apply(self, rows: Observed) -> Observed:
        return rows.changed(lambda part: self.scale.to_model(self.skew.apply(part)))

    def undo(self, forecast: Forecast, columns: np.ndarray) -> Forecast:
        """The mean and the variance of the cells themselves, which for sinh have closed forms."""
        mean = self.scale.to_data(forecast.mean, columns)
        variance = np.maximum(forecast.variance, 0) * self.scale.scale[columns] ** 2
        unit = self.skew.unit[columns]
        bent, ceiling = np.flatnonzero(unit), self.ceiling[columns]
        middle = np.clip(mean[bent], -ceiling[bent], ceiling[bent])
        # An exponential of a vague forecast would be ruled by values that were never seen.
        room = np.minimum(ceiling[bent] - np.abs(middle), 16)
        spread = np.minimum(variance[bent], 0.1 + room**2 / 4)
        growth, unit = np.exp(spread), unit[bent]
        mean[bent] = self.skew.origin[columns[bent]] + unit * np.sinh(middle) * np.sqrt(growth)
        variance[bent] = unit**2 * np.expm1(spread) * (growth * np.cosh(2 * middle) + 1) / 2
        return Forecast(mean, variance)


@dataclass(frozen=True, eq=False)
class Logarithmic:
    """A `RowModel`. Each column takes `shares` from `model`, on logarithms; the rest from `plain`.

    A gap with limits lies where no held-out cell can speak for a share, and goes by logarithms.
    """

    logarithms: Logarithms
    model: RowModel
    plain: RowModel | None
    shares: np.ndarray

    def condition(self, rows: Observed) -> Posterior:
        logged = self.model.condition(self.logarithms.apply(rows))
        plain = self.plain.condition(rows) if self.plain else None
        return _Blend(self, rows.limits, logged, plain)

    def perturbed(self, rows: Observed, rng: np.random.Generator) -> Logarithmic:
        # Both must meet the same other rows, or their doubts would partly cancel.
        seed = rng.integers(2**63)
        model = self.model.perturbed(self.logarithms.apply(rows), np.random.default_rng(seed))
        plain = self.plain and self.plain.perturbed(rows, np.random.default_rng(seed))
        return replace(self, model=model, plain=plain)


def blend(plain: Forecast, logged: Forecast, shares: np.ndarray) -> Forecast:
    """`shares` are those of the mean, and those of the variance, which spans many sizes."""
    mean = plain.mean + shares[0] * (logged.mean - plain.mean)
    first, second = (each.variance + (mean - each.mean) ** 2 + 1e-300 for each in (plain, logged))
    return Forecast(mean, np.exp((1 - shares[1]) * np.log(first) + shares[1] * np.log(second)))


def variance_shares(
    plain: Forecast, logged: Forecast, shares: np.ndarray, actual: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """For each column, the share under which the errors of a blend are likeliest, at any scale."""
    blends = (blend(plain, logged, np.array([shares, 0 * shares + w])) for w in _VARIANCE_SHARES)
    return _VARIANCE_SHARES[np.argmin([surprise(each, actual, columns) for each in blends], axis=0)]


def surprise(forecast: Forecast, actual: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Minus the mean log-likelihood in each column, for Laplace errors of the best common scale."""
    counts, variance = np.maximum(np.bincount(columns), 1), np.maximum(forecast.variance, 1e-300)
    sizes = np.bincount(columns, np.abs(actual - forecast.mean) / np.sqrt(variance)) / counts
    return np.log(sizes + 1e-300) + np.bincount(columns, np.log(variance)) / counts / 2


@dataclass(frozen=True, eq=False)
class _Blend:
    model: Logarithmic
    limits: np.ndarray | None
    logged: Posterior
    plain: Posterior | None

    def marginal(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        logarithms, shares = self.model.logarithms, self.model.shares[:, columns]
        logged = logarithms.undo(self.logged.marginal(rows, columns), columns)
        if self.plain is None:
            return logged
        if self.limits is not None:
            # The columns are centred, so these limits keep a gap to one tail.
            low, high = self.limits[:, rows, columns]
            shares = np.where(((low > 0) | (high < 0.5)) & logarithms.skew.bent[columns], 1, shares)
        return blend(self.plain.marginal(rows, columns), logged, shares)

    def scores(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.logged.scores(rows, columns, rng)
