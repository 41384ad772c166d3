"""Models of rows made from others: on another scale, on its side, or the average of two."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, cast

import numpy as np

from rankfold._core.parameters import Saved
from rankfold._description.transform import ColumnScale, Transform, standard_scale
from rankfold._models.protocols import Forecast, Learner, Observed, Posterior, RowModel
from rankfold._stats.sampling import sample

# No forecast is more than this many times as far out as the farthest cell, unless it is told to be.
_REACH = 2
_SAMPLED_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Link:
    """`transform` and then `scale`. No forecast passes `ceiling`, a size after the transform."""

    transform: Transform
    scale: ColumnScale
    ceiling: Annotated[np.ndarray, Saved("p", 0)]

    @classmethod
    def linear(cls, scale: ColumnScale) -> Link:
        return cls(Transform.none(len(scale.scale)), scale, np.zeros(len(scale.scale)))

    @classmethod
    def of(cls, Z: np.ndarray, transform: Transform, reach: np.ndarray | float = _REACH) -> Link:
        """Standardise the columns of Z that `transform` changes."""
        scale, logged = (
            standard_scale(transform.apply(Z[sample(len(Z), _SAMPLED_ROWS)])),
            transform.logged,
        )
        ends = transform.apply(np.array([np.fmin.reduce(Z), np.fmax.reduce(Z)]))
        ceiling = np.nan_to_num(np.abs(ends).max(axis=0)) + np.log(reach)
        return cls(
            transform, ColumnScale(scale.center * logged, np.where(logged, scale.scale, 1)), ceiling
        )

    def apply(self, values: np.ndarray) -> np.ndarray:
        return self.scale.to_model(self.transform.apply(values))

    def undo(self, forecast: Forecast, columns: np.ndarray) -> Forecast:
        """The mean and the variance of the cells themselves, which for sinh have closed forms."""
        mean = self.scale.to_data(forecast.mean, columns)
        variance = np.maximum(forecast.variance, 0) * self.scale.scale[columns] ** 2
        logged = np.flatnonzero(self.transform.logged[columns])
        own = columns[logged]
        unit, ceiling = self.transform.unit[own], self.ceiling[own]
        middle = np.clip(mean[logged], -ceiling, ceiling)
        # An exponential of a vague forecast would be ruled by values that were never seen.
        room = np.minimum(ceiling - np.abs(middle), 16)
        spread = np.minimum(variance[logged], 0.1 + room**2 / 4)
        growth = np.exp(spread)
        mean[logged] = self.transform.origin[own] + unit * np.sinh(middle) * np.sqrt(growth)
        variance[logged] = unit**2 * np.expm1(spread) * (growth * np.cosh(2 * middle) + 1) / 2
        return Forecast(mean, variance)


@dataclass(frozen=True, eq=False)
class Transformed:
    """A `RowModel`. `model` sees the rows through `link`."""

    link: Link
    model: RowModel

    def condition(self, rows: Observed) -> Posterior:
        return _Restored(self.link, self.model.condition(rows.changed(self.link.apply)))

    def resampled(self, rows: Observed, rng: np.random.Generator) -> Transformed:
        return replace(self, model=self.model.resampled(rows.changed(self.link.apply), rng))

    def updated(self, rows: Observed, count: float) -> Transformed:
        model = cast(Learner, self.model).updated(rows.changed(self.link.apply), count)
        return replace(self, model=model)


class _Restored(NamedTuple):
    link: Link
    posterior: Posterior

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        return self.link.undo(self.posterior.predict(rows, columns), columns)

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.posterior.sample(rows, columns, rng)


@dataclass(frozen=True, eq=False)
class Transposed:
    """A `RowModel` whose `model` describes the columns, and so only the rows that were fitted."""

    model: Annotated[RowModel, Saved(sizes={"m": "p", "p": "m"})]

    def condition(self, rows: Observed) -> Posterior:
        return _Turned(self.model.condition(rows.transposed()))

    def resampled(self, rows: Observed, rng: np.random.Generator) -> Transposed:
        return Transposed(self.model.resampled(rows.transposed(), rng))


class _Turned(NamedTuple):
    posterior: Posterior

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        return self.posterior.predict(columns, rows)

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.posterior.sample(columns, rows, rng)


@dataclass(frozen=True, eq=False)
class Averaged:
    """A `RowModel`. Each column takes `shares` of its mean and its variance from `logged`.

    Sizes that add up are best modelled as they are, and sizes that multiply on logarithms. A table
    often has both. A gap with limits lies where no held-out cell can speak, and goes by logarithms.
    """

    plain: RowModel
    logged: Transformed
    shares: Annotated[np.ndarray, Saved("2 p", 0, 1)]

    def condition(self, rows: Observed) -> Posterior:
        return _Average(self, rows.limits, self.plain.condition(rows), self.logged.condition(rows))

    def resampled(self, rows: Observed, rng: np.random.Generator) -> Averaged:
        # Both must meet the same other rows, or their errors would partly cancel.
        seed = rng.integers(2**63)
        plain = self.plain.resampled(rows, np.random.default_rng(seed))
        return Averaged(
            plain, self.logged.resampled(rows, np.random.default_rng(seed)), self.shares
        )

    def updated(self, rows: Observed, count: float) -> Averaged:
        plain = cast(Learner, self.plain).updated(rows, count)
        return Averaged(plain, self.logged.updated(rows, count), self.shares)


def average(plain: Forecast, logged: Forecast, shares: np.ndarray) -> Forecast:
    """`shares` are those of the mean, and those of the variance, which spans many sizes."""
    mean = plain.mean + shares[0] * (logged.mean - plain.mean)
    first, second = (each.variance + (mean - each.mean) ** 2 + 1e-300 for each in (plain, logged))
    return Forecast(mean, np.exp((1 - shares[1]) * np.log(first) + shares[1] * np.log(second)))


class _Average(NamedTuple):
    model: Averaged
    limits: np.ndarray | None
    plain: Posterior
    logged: Posterior

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        shares = self.model.shares[:, columns]
        if self.limits is not None:
            # The columns are centred, so these limits keep a gap to one tail.
            low, high = self.limits[:, rows, columns]
            logged = self.model.logged.link.transform.logged[columns]
            shares = np.where(((low > 0) | (high < 0.5)) & logged, 1, shares)
        return average(
            self.plain.predict(rows, columns), self.logged.predict(rows, columns), shares
        )

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.logged.sample(rows, columns, rng)
