"""A fitted model of a table's rows, with the way from their cells to it, and back to values."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np

from rankfold._completion.predictive import SOLVED_TO, Predictive
from rankfold._completion.relations import (
    EXACT_TO,
    Relation,
    by_unit,
    derived,
    projected,
    reconciled,
)
from rankfold._completion.validation import Assessment
from rankfold._core.parameters import DATA, UNSAVED, Saved, index, stored
from rankfold._description.codes import without_codes
from rankfold._description.description import CONFIDENT, Description
from rankfold._description.encoding import Encoding
from rankfold._description.table import Table
from rankfold._description.transform import ColumnScale
from rankfold._models.cell_test import spikes
from rankfold._models.held_out import gaussian_multiplier
from rankfold._models.protocols import Forecast, Observed, Posterior, RowModel, learn


@dataclass(frozen=True, eq=False)
class Imputer:
    """Parameters only, never the rows that they were learnt from.

    Attributes
    ----------
    model, joint
        What fills each row alone, and what fills the fitted table as a whole. One may be None.
    usual, counts
        Each column's mean and deviation; and the cells behind them, unless columns share a unit.
    noise
        The deviation of what the model leaves unexplained, in the units of `encoding`.
    exact
        Whether the model reproduced the observed cells.
    fences
        If the table had spikes: each column's median, and how far from it a lone cell is one.
    assess
        Works out what the held-out cells show, which is wanted less often than the fills.
    relations
        Those by which some columns follow exactly from others.
    reach
        For each of the model's columns, a size well beyond its cells. No vague fill is more.
    constants
        In a long table, the columns that no unit has two values of.
    """

    method: Literal["bayes", "als", "covariance", "temporal", "panel", "nuclear", "image"]
    encoding: Encoding
    model: Annotated[RowModel | None, Saved(sizes={"m": "-1"})]
    joint: Annotated[RowModel | None, DATA]
    usual: Annotated[ColumnScale, Saved(sizes={"p": "n"})]
    counts: Annotated[np.ndarray | None, Saved("n", 0, 2**48, dtype="int")]
    noise: Annotated[float, Saved(low=0)]
    exact: bool = False
    fences: Annotated[np.ndarray | None, Saved("2 n", allow="inf")] = None
    assess: Annotated[Any, UNSAVED] = None
    relations: tuple[Relation, ...] = ()
    reach: Annotated[np.ndarray | None, Saved("p", 0)] = None
    constants: Annotated[np.ndarray | None, index("constants", "n")] = None

    @stored
    def assessment(self) -> Assessment:
        return self.assess()

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return "assessment" in vars(self)

    def with_model(self, model: RowModel) -> Imputer:
        """For new rows, with the same calibration."""
        found = replace(self, model=model, assess=None)
        vars(found).update(assessment=self.assessment)
        return found

    def updated(self, rows: Observed, count: int) -> Imputer:
        return self.with_model(learn(self.model, rows, count))

    def believed(self, X: np.ndarray) -> np.ndarray:
        return believed(X, self.encoding.description, self.fences)

    def known(self, rows: Table) -> np.ndarray:
        """The cells that are believed, and the gaps that follow from those."""
        return derived(
            by_unit(self.believed(rows.values), rows.keys, self.constants), self.relations
        )

    @property
    def binds(self) -> bool:
        return bool(self.relations) or self.constants is not None

    def observe(self, rows: Table) -> Observed:
        """Rows as the model sees them: in its columns and units, and without their spikes."""
        return observe(rows, self.encoding, self.fences)

    def condition(self, rows: Table, model: RowModel | None = None) -> Imputation:
        """On the fitted table as a whole, if there is a joint model; else on any rows."""
        model = model or self.joint or self.model
        assert model
        known = self.known(rows)
        posterior = model.condition(observe(replace(rows, values=known), self.encoding, None))
        return Imputation(self, rows.values, known, rows.gap_limits(), posterior, rows.keys)

    def interval(self, cells: Predictive, level: float, pinned: Callable[[], np.ndarray]) -> Any:
        """The intervals of some cells. `pinned` tells which of them are determined."""
        (validation, calibration), least = self.assessment, 0.0
        if not validation or validation.overconfident:
            # What it takes to hold the interval that the cell's column alone would give.
            center, scale = self.usual.center[cells.columns], self.usual.scale[cells.columns]
            least = gaussian_multiplier(level) * scale + np.abs(cells.mean - center)
            least *= np.where(pinned(), SOLVED_TO, 1) if validation else 1
        return calibration.interval(cells, level, self.counts, least)

    def draw(self, rows: Table, model: RowModel, rng: np.random.Generator) -> np.ndarray:
        """A copy of some rows with a joint draw in their gaps, under a resampled `model`.

        The categories are drawn one by one, each given those before it, and then all the numbers.
        """
        rows, calibration = rows.take(np.arange(len(rows.values)), False), self.assessment[1]
        X = rows.values
        for j, classes in self.encoding.classes.items():
            follow = self.known(rows)[:, j]
            sure = np.isnan(X[:, j]) & (follow == follow)
            X[sure, j] = self.encoding.description.nearest_level(follow[sure], j)
            if len(gaps := np.flatnonzero(np.isnan(X[:, j]))):
                some, own = (
                    (rows, gaps) if self.joint else (rows.take(gaps, False), np.arange(len(gaps)))
                )
                cells = self.condition(some, model).cells(own, np.full(len(gaps), j))
                [(_, _, shares)] = cells.categories()
                X[gaps, j] = classes.draw(calibration.probabilities(j, classes, shares), rng)
            X[:] = by_unit(
                X,
                rows.keys,
                np.intersect1d(j, () if self.constants is None else self.constants).astype(int),
                overrule=True,
            )
        found = self.condition(rows, model)
        (down, across), gaps = found.open, np.isnan(X)
        cells = found.by_model(down, across)
        scores = found.posterior.sample(down, self.encoding.starts[across], rng)
        drawn = found.agreeing(cells, calibration.quantile(cells, scores), cells.possible)
        X[gaps] = (
            found.by_model(*np.nonzero(gaps)).possible(drawn[gaps]) if self.binds else drawn[gaps]
        )
        return X


@dataclass(frozen=True, eq=False)
class Imputation:
    """Rows X, the limits of their gaps, and their law given what is `known` of them.

    That is the cells that are believed, and the gaps that follow from those.
    """

    imputer: Imputer
    X: np.ndarray
    known: np.ndarray
    limits: np.ndarray | None
    posterior: Posterior
    keys: np.ndarray | None = None

    def cells(self, rows: np.ndarray, columns: np.ndarray) -> Predictive:
        found, encoding = self.by_model(rows, columns), self.imputer.encoding
        if not self.imputer.binds:
            return found
        agreed, moved = self._agreed
        places, sizes = encoding.spread(rows, columns), encoding.sizes[columns]
        mean = np.where(moved[rows, columns].repeat(sizes), agreed[places], found.forecast.mean)
        return replace(found, forecast=Forecast(mean, found.forecast.variance))

    def filled(self) -> np.ndarray:
        filled, gaps = np.array(self.X, order="C"), np.nonzero(np.isnan(self.X))
        values, known = self.cells(*gaps).value(), self.known[gaps]
        # The way to the model's units and back must not round a copy of a known value.
        filled[gaps] = np.where(np.isclose(values, known, 1e-9, 0), known, values)
        return filled

    def by_model(self, rows: np.ndarray, columns: np.ndarray) -> Predictive:
        encoding = self.imputer.encoding
        places = encoding.spread(rows, columns)
        mean, variance = forecast = self._predict(places, rows, columns)
        if self.imputer.reach is not None and self.limits is None:
            beyond = mean - mean.clip(*np.outer([-1, 1], self.imputer.reach[places[1]]))
            # A row that is far out in most of its other cells is believed.
            if len(at := np.flatnonzero(beyond * (variance > 1))):
                sizes = np.abs(encoding.encode(self.known[places[0][at]]))
                beyond[at] *= (sizes > CONFIDENT).sum(axis=1) <= (sizes <= CONFIDENT).sum(axis=1)
            doubt = (2 - 2 * np.abs(beyond) / (CONFIDENT * forecast.deviation)).clip(0, 1)
            forecast = Forecast(mean - beyond * doubt * (variance > 1), variance)
        limits = None if self.limits is None else self.limits[:, rows, columns]
        return Predictive(encoding, columns, forecast, limits, self.imputer.exact)

    def _predict(self, places: Any, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        """A gap that follows from other cells is known: leaving it out would be slow."""
        if not self.imputer.binds:
            return self.posterior.predict(*places)
        encoding = self.imputer.encoding
        settled = np.isnan(self.X[rows, columns]) & ~np.isnan(self.known[rows, columns])
        left = ~settled.repeat(encoding.sizes[columns])
        found = np.array([encoding.encode(self.known)[places], np.full(len(left), EXACT_TO**2)])
        if left.any():
            found[:, left] = self.posterior.predict(places[0][left], places[1][left])
        return Forecast(*found)

    @cached_property
    def open(self) -> tuple[np.ndarray, ...]:
        """The cells that are left to the model."""
        return np.nonzero(np.isnan(self.known))

    def agreeing(self, cells: Predictive, values: np.ndarray, allowed: Any) -> np.ndarray:
        """The rows, with `allowed` values in their open `cells` that keep every relation."""
        imputer, (guesses, deviations) = (
            self.imputer,
            np.array([self.known, 0 * np.isnan(self.known)]),
        )
        guesses[self.open], deviations[self.open] = allowed(values), cells.deviation
        if not imputer.binds:
            return guesses
        guesses[self.open] = allowed(
            projected(guesses, deviations * imputer.encoding.numeric, imputer.relations)[self.open]
        )
        guesses = by_unit(guesses, self.keys, imputer.constants, overrule=True)
        agreed = reconciled(self.known, guesses, imputer.relations)
        # Where identities and limits conflict, a value that is plausible beats one that agrees.
        wild = (np.abs(agreed - guesses) > CONFIDENT**2 * deviations) & imputer.encoding.numeric
        return np.where(wild, guesses, agreed)

    @cached_property
    def _agreed(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in the model's units; and the gaps that relations moved."""
        cells, encoding = self.by_model(*self.open), self.imputer.encoding
        values, numeric = cells.value(), encoding.numeric[self.open[1]]
        agreed = self.agreeing(cells, values, lambda own: np.where(numeric, cells.within(own), own))
        moved = np.zeros(self.X.shape, bool)
        moved[self.open] = agreed[self.open] != values
        return encoding.encode(agreed), moved


def believed(X: np.ndarray, description: Description, fences: np.ndarray | None) -> np.ndarray:
    """The rows, with gaps for their codes for missing and their spikes."""
    X = without_codes(X, description.codes)
    return X if fences is None else np.where(spikes(X, fences), math.nan, X)


def observe(rows: Table, encoding: Encoding, fences: np.ndarray | None) -> Observed:
    Z = encoding.encode(believed(rows.values, encoding.description, fences))
    limits = rows.gap_limits()
    return Observed(Z, None if limits is None else encoding.encode_limits(limits), rows.keys)
