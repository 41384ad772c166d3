"""The model of a long table: each column's path, beside the other columns of its row.

    own[j] = Σₖ slopes[j, k] × own[k] + what is constant in the unit × time + path[unit](t)

`own` is what a `PathModel` leaves of a column, whose gaps that model fills for the others to read.
The slopes are found by generalised least squares, so they are those within units. The answer is
averaged with that of a model of single rows, which counts for more the less a unit has shown.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import expit

from rankfold._core.parameters import Saved, index
from rankfold._models.paths.kalman import Clock
from rankfold._models.paths.model import LEARNT_ROWS, Laid, PathModel
from rankfold._models.paths.paths import Paths, regress, unit_scales
from rankfold._models.protocols import Forecast, Observed, Posterior, RowModel
from rankfold._models.student.ensemble import correlated_scores
from rankfold._models.student.truncation import truncated
from rankfold._models.wrappers import average

# A column is regressed on at most so many others, and so many products of a constant and time.
_MOST_TERMS = 16
# How fast the weight of a forecast falls as its variance passes the other's.
_SHARPNESS = 1.5
_PART_CELLS = 2**19


@dataclass(frozen=True, eq=False)
class PanelModel:
    """A `RowModel` for rows with keys.

    Attributes
    ----------
    targets, constants
        The columns that vary within units; and those that do not, but may set a unit's trend.
    terms, slopes, paths
        For each target: its regressors, as rows of `_design`; their slopes; and its path.
    precision
        The inverse of the correlations of the targets' errors, which draws follow.
    odds
        For each column, the log odds for the paths over `unordered`, where both are as sure.
    """

    unordered: RowModel
    first: PathModel
    targets: Annotated[np.ndarray, index("targets", "p")]
    constants: Annotated[np.ndarray, index("constants", "p")]
    terms: Annotated[np.ndarray, Saved("targets terms", 0, dtype="int")]
    slopes: Annotated[np.ndarray, Saved("targets terms")]
    paths: Annotated[Paths, Saved(sizes={"p": "targets"})]
    precision: Annotated[np.ndarray, Saved("targets targets", dtype="float64")]
    odds: Annotated[np.ndarray, Saved("p")]

    @classmethod
    def fit(
        cls, rows: Observed, first: PathModel, unordered: RowModel, varied: np.ndarray,
        constants: np.ndarray, groups: np.ndarray,
    ) -> PanelModel:  # fmt: skip
        """Columns with one number in `groups` are observed as one, so none may predict another."""
        targets, (p, k) = np.flatnonzero(varied), first.trend.shape
        laid = _some(first.lay_out(rows), LEARNT_ROWS)
        stage = _Stage.of(first.paths, laid.own, laid.course.clock)
        errors = np.nan_to_num(stage.errors).clip(-4, 4)
        errors /= np.linalg.norm(errors, axis=1, keepdims=True) + 1e-12
        levels = stage.filled - stage.filled.mean(axis=1, keepdims=True)
        levels /= np.linalg.norm(levels, axis=1, keepdims=True) + 1e-12
        closeness = (np.abs(errors @ errors.T) + np.abs(levels @ levels.T) / 3)[targets]
        closeness[(groups[targets, np.newaxis] == groups) | ~(varied | constants)] = -1
        nearest = np.argsort(-closeness, axis=1, kind="stable")[:, :_MOST_TERMS]
        # The last row of the design is zero.
        others = np.where(np.take_along_axis(closeness, nearest, 1) < 0, -1, k + nearest)
        constant = np.flatnonzero(constants)
        constant = constant[np.argsort(-closeness[:, constant].sum(axis=0))[:_MOST_TERMS]]
        count = len(constant) * _bends(len(constant), k)
        shared = np.tile(np.r_[:k, k + p : k + p + count], (len(targets), 1))
        terms = np.hstack([shared, others % (k + p + count + 1)])
        R = errors[targets] @ errors[targets].T / np.sqrt(_overlaps(laid.own[targets]))
        values, axes = np.linalg.eigh(R)
        precision, paths = axes / values.clip(0.01) @ axes.T, first.paths.take(targets)
        model = cls(
            unordered, first, targets, constant, terms, 0.0 * terms, paths, precision, np.zeros(p)
        )
        design, own, clock = model._design(laid, stage), laid.own[targets], laid.course.clock
        model = replace(model, slopes=regress(paths, own, design, terms, clock))
        model = replace(model, paths=paths.learn(own - model._matrix @ design, clock, 5))
        return model._regressed(rows, None)

    def condition(self, rows: Observed) -> PanelPosterior:
        return PanelPosterior(self, rows, self.unordered.condition(rows))

    def resampled(self, rows: Observed, rng: np.random.Generator) -> PanelModel:
        return replace(self._regressed(rows, rng), unordered=self.unordered.resampled(rows, rng))

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return bool(self.terms.size) and self.terms.max() < self._height

    def _regressed(self, rows: Observed, rng: np.random.Generator | None) -> PanelModel:
        laid = _some(self.first.lay_out(rows), 5 * LEARNT_ROWS)
        own, clock = laid.own[self.targets], laid.course.clock
        design = self._design(laid, _Stage.of(self.first.paths, laid.own, clock))
        return replace(self, slopes=regress(self.paths, own, design, self.terms, clock, rng))

    def _design(self, laid: Laid, stage: _Stage) -> np.ndarray:
        """The terms of time, the columns, the constants times time, and zero."""
        basis, count = self.first.calendar.basis(laid.course.times), len(self.constants)
        products = (
            stage.filled[self.constants, np.newaxis] * basis[1 : 1 + _bends(count, len(basis))]
        )
        return np.vstack([basis, stage.filled, *products, 0 * basis[0]])

    @property
    def _height(self) -> int:
        (p, k), count = self.first.trend.shape, len(self.constants)
        return k + p + count * _bends(count, k) + 1

    @cached_property
    def _matrix(self) -> np.ndarray:
        matrix = np.zeros((len(self.targets), self._height))
        np.put_along_axis(matrix, self.terms, self.slopes, axis=1)
        return matrix


def _bends(constants: int, terms: int) -> int:
    """How many terms of time each constant is multiplied by: all of them, or just the line."""
    return terms - 1 if constants * (terms - 1) <= 1.5 * _MOST_TERMS else 1


def _some(laid: Laid, size: int) -> Laid:
    at, course = laid.course.learnt(size)
    return Laid(course, laid.own[:, at], laid.common[:, at])


def _overlaps(Y: np.ndarray) -> np.ndarray:
    """The squared share of two columns' cells that lie in the same rows."""
    seen = (Y == Y) * 1.0
    both = seen @ seen.T + 1
    return both**2 / np.outer(both.diagonal(), both.diagonal())


class _Stage(NamedTuple):
    """Columns with their gaps filled; and each cell's law and error, given the others."""

    filled: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    errors: np.ndarray

    @classmethod
    def of(cls, paths: Paths, Y: np.ndarray, clock: Clock) -> _Stage:
        mean, variance, _ = paths.smooth(Y, clock)
        return cls(np.where(Y == Y, Y, mean), mean, variance, (Y - mean) / np.sqrt(variance))


class Rivals(NamedTuple):
    """Two forecasts of some cells, and the logarithm of how much surer the first is."""

    by_paths: Forecast
    by_row: Forecast
    lead: np.ndarray

    def blend(self, odds: np.ndarray | float) -> Forecast:
        shares = expit(odds + _SHARPNESS * self.lead)
        return average(self.by_row, self.by_paths, np.array([shares, shares]))


@dataclass(frozen=True, eq=False)
class PanelPosterior:
    """A `Posterior`. A fill draws on its unit's later rows as well as its earlier ones."""

    model: PanelModel
    rows: Observed
    unordered: Posterior

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        """An observed cell is predicted as if it were a gap."""
        found = self.rivals(rows, columns).blend(self.model.odds[columns])
        limits = self.rows.limits
        return found if limits is None else truncated(found, limits[:, rows, columns])

    def rivals(
        self, rows: np.ndarray, columns: np.ndarray, by_row: Forecast | None = None
    ) -> Rivals:
        """The cells of a column that has no path keep the forecast of their row.

        Variances are compared on the link, and without the unit's scale, since a large or a wild
        unit is as much harder for either model.
        """
        by_row, link = by_row or self.unordered.predict(rows, columns), self.model.first.link
        (at, places), found, lead = (
            self._places(rows, columns),
            np.array(by_row),
            np.zeros(len(rows)),
        )
        mean, variance, scales = (part[places] for part in self._smoothed)
        found[:, at] = link.undo(Forecast(mean, variance * scales), columns[at])
        slopes = np.exp(link.transform.take(columns[at]).log_slopes(by_row.mean[at]))
        spread = by_row.deviation[at] * slopes / link.scale.scale[columns[at]]
        lead[at] = np.log(spread**2 / variance + 1e-300)
        return Rivals(Forecast(*found), by_row, lead)

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """They have the correlations of the paths in time, and of their errors across columns."""
        model, laid = self.model, self._laid
        own = laid.own[model.targets]
        news = correlated_scores(model.precision, np.ascontiguousarray(own.T), rng).T
        news = np.where(own == own, rng.standard_normal(own.shape), news)
        scores, (at, places) = (
            self.unordered.sample(rows, columns, rng),
            self._places(rows, columns),
        )
        scores[at] = model.paths.draw_scores(own, laid.course.clock, news)[places]
        return scores

    def _places(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        """Which cells are of the targets, and where those lie in the course."""
        targets, order = self.model.targets, self._laid.course.order
        at, places = np.flatnonzero(np.isin(columns, targets)), np.empty(len(order), np.intp)
        places[order] = np.arange(len(order))
        return at, (targets.searchsorted(columns[at]), places[rows[at]])  # type: ignore[return-value]

    @cached_property
    def _laid(self) -> Laid:
        return self.model.first.lay_out(self.rows)

    @cached_property
    def _smoothed(self) -> tuple[np.ndarray, ...]:
        """Each cell's mean and variance, and its unit's scale. Units are taken a part at a time."""
        course, own, common = self._laid
        found, units = np.empty((3, len(self.model.targets), own.shape[1])), course.clock.units
        cuts = np.unique(units.searchsorted(units[:: max(_PART_CELLS // len(own), 1)]))
        for at in map(slice, cuts, [*cuts[1:], len(units)]):
            found[..., at] = self._smooth(Laid(course.part(at), own[:, at], common[:, at]))
        return tuple(found)

    def _smooth(self, laid: Laid) -> tuple[np.ndarray, ...]:
        model, (course, own, common) = self.model, laid
        stage, (p, k) = _Stage.of(model.first.paths, own, course.clock), model.first.trend.shape
        fitted = model._matrix @ model._design(laid, stage)
        _, mean, variance, errors = _Stage.of(
            model.paths, own[model.targets] - fitted, course.clock
        )
        # The other columns narrow a cell's law only as far as they are observed in its row.
        squares = model._matrix[:, k : k + p] ** 2
        lost = squares @ (stage.variance * np.isnan(own)) / (squares @ stage.variance + 1e-300)
        variance += lost * (stage.variance[model.targets] - variance).clip(0)
        return mean + fitted + common[model.targets], variance, unit_scales(errors, course.clock)
