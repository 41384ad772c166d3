"""Fit one named model to a table, in the units that suit it, and score it on held-out cells."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from rankfold._completion.runs import varies
from rankfold._completion.units import ColumnUnits
from rankfold._completion.validation import Validation, draw_folds, means_without
from rankfold._core.convergence import Monitor
from rankfold._core.limits import Limits
from rankfold._models import image
from rankfold._models.cells import AnyCells, Cells, Forecast, Model
from rankfold._models.factor.determined import Undetermined
from rankfold._models.factor.fit import adopt_factors, fit_factors, new_monitor
from rankfold._models.gaussian import em

_USUAL_PENALTY = 0.05
_EXACT = 1e-4
# The rank of an offset for each row and one for each column.
_OFFSETS = 2


@dataclass(frozen=True)
class Request:
    """The checked settings of one call."""

    method: str
    rank: int | None
    penalty: float | None
    max_iter: int | None
    time_limit: float | None
    progress: bool | None
    rng: np.random.Generator
    started: float = field(default_factory=perf_counter)

    @property
    def seconds(self) -> float:
        return perf_counter() - self.started

    @property
    def limits(self) -> dict[str, Any]:
        """The models that one call tries share its time. Each still takes one iteration."""
        left = None if self.time_limit is None else max(self.time_limit - self.seconds, 1e-9)
        return {"max_iter": self.max_iter, "time_limit": left, "progress": self.progress}

    def monitor(self, measure: str, tolerance: float) -> Monitor:
        limits: dict[str, Any] = self.limits | {"max_iter": self.max_iter or 2000}
        return Monitor("Completion", measure, tolerance, **limits)


@dataclass(frozen=True, eq=False)
class Fit:
    """A candidate. Its monitor is finished, which may warn, only once the choice is made."""

    method: str
    model: Model
    units: ColumnUnits
    validation: Validation
    monitor: Monitor
    converged: bool
    exact: bool = False


@dataclass(frozen=True, eq=False)
class Problem:
    """Observed cells, those of them that are held out, and the call's settings."""

    cells: AnyCells
    request: Request

    @cached_property
    def folds(self) -> list[np.ndarray]:
        return draw_folds(len(self.cells), self.request.rng)

    def ratings(self) -> Fit:
        """The factor model, on the values as they are."""
        return self._factors(self.cells, ColumnUnits.uniform(self.cells.shape[1]), None)

    def _factors(self, scaled: AnyCells, units: ColumnUnits, spreads: np.ndarray | None) -> Fit:
        """Fit the cells as `scaled` to `units`. Only a table's columns have `spreads`."""
        fit = self._factors_at(self.request.rank, scaled, units, spreads)
        if self.request.rank or fit.model.rank <= _OFFSETS or not fit.validation.harms:
            return fit
        # Lines with no noise at all can draw the fit into chasing the noise of the others.
        rival = self._factors_at(_OFFSETS, scaled, units, spreads)
        best, loser = sorted([fit, rival], key=lambda each: each.validation.rmse)
        loser.monitor.finish(converged=True)
        return best

    def _factors_at(
        self, rank: int | None, scaled: AnyCells, units: ColumnUnits, spreads: np.ndarray | None
    ) -> Fit:
        request, ratings = self.request, spreads is None
        method, penalty = "als" if request.method == "als" else "bayes", request.penalty
        if method == "als" and penalty is None:
            penalty = _USUAL_PENALTY * (ColumnUnits.shared(scaled).scale[0] if ratings else 1)
        monitor = new_monitor(Limits(**request.limits))
        settings: dict[str, Any] = {"rank": rank, "penalty": penalty, "pattern": ratings}
        model, forecast, converged = fit_factors(
            scaled, self.folds[0], monitor, request.rng, **settings
        )
        validation = self.score(self.folds[0], forecast, units, spreads)
        exact = self._is_exact(model, validation, scaled)
        return Fit(method, model, units, validation, monitor, converged, exact)

    def _is_exact(self, model: Model, validation: Validation, scaled: AnyCells) -> bool:
        """Whether the factors hit the held-out cells, bar those that the others left open."""
        if not validation.cells:
            return model.noise <= _EXACT * max(map(abs, scaled.extremes))
        if not validation.leaves_under(_EXACT):
            return False
        missed = self.cells.take(self.folds[0][validation.errors > validation.baseline_rmse / 100])
        # Telling which were left open takes the whole pattern, in this process.
        if len(missed) and isinstance(self.cells, Cells):
            shown = self.cells.take(np.delete(np.arange(len(scaled)), self.folds[0]))
            pinned = Undetermined(shown, max(model.rank, 1)).pinned(missed.rows, missed.columns)
            missed = missed.take(pinned)
        return len(missed) <= validation.cells / 200

    def score(
        self,
        held_out: np.ndarray,
        forecast: Forecast,
        units: ColumnUnits,
        spreads: np.ndarray | None = None,
    ) -> Validation:
        hidden = self.cells.take(held_out)
        return Validation.of(hidden, forecast, units, means_without(self.cells, hidden), spreads)


@dataclass(frozen=True, eq=False)
class TableProblem(Problem):
    """The same for a dense table, whose columns may be in different units."""

    cells: Cells
    table: np.ndarray
    runs: list[np.ndarray] = field(default_factory=list)

    @cached_property
    def standard(self) -> ColumnUnits:
        return ColumnUnits.standard(self.table)

    @cached_property
    def folds(self) -> list[np.ndarray]:
        if self.runs:
            return self.runs
        folds, scored = draw_folds(len(self.cells), self.request.rng), varies(self.table)
        return [fold[scored[self.cells.columns[fold]]] for fold in folds]

    @cached_property
    def factor_units(self) -> ColumnUnits:
        counts = np.bincount(self.cells.columns, minlength=self.cells.shape[1])
        return self.standard.keeping_rank(counts)

    def scaled_factors(self) -> Fit:
        return self._factors(self._scaled(), self.factor_units, self.standard.scale)

    def given_factors(self, U: np.ndarray, V: np.ndarray, monitor: Monitor) -> Fit:
        """The factor model at U Vᵀ, which is in `factor_units` and reproduces every cell."""
        model, forecast = adopt_factors(self._scaled(), self.folds[0], U, V, self.request.rng)
        validation = self.score(self.folds[0], forecast, self.factor_units, self.standard.scale)
        model = replace(model, rank=self.request.rank or model.rank)
        return Fit("bayes", model, self.factor_units, validation, monitor, True, exact=True)

    def _scaled(self) -> Cells:
        cells = self.cells
        return replace(cells, values=self.factor_units.to_model(cells.values, cells.columns))

    def fold_in(self, model: Any, units: ColumnUnits) -> Validation:
        """Score a model that was fitted to other rows, by its `of_new`."""
        fold, scaled = self.folds[0], units.to_model(self.table)
        places = self.cells.rows[fold], self.cells.columns[fold]
        scaled[places] = np.nan
        forecast = model.of_new(Cells.of(scaled)).forecast(*places)
        return self.score(fold, forecast, units, self.standard.scale)

    def covariance(self) -> Fit:
        units = self.standard
        held_out = [(self.cells.rows[fold], self.cells.columns[fold]) for fold in self.folds]
        monitor = self.request.monitor("change in held-out error", em.TOLERANCE)
        model, forecast, converged = em.fit_covariance(
            units.to_model(self.table), held_out, monitor, self.request.rng
        )
        validation = self.score(np.concatenate(self.folds), forecast, units, units.scale)
        return Fit("covariance", model, units, validation, monitor, converged)

    def picture(self, channels: int, spreads: np.ndarray | None = None) -> Fit:
        units = ColumnUnits.shared(self.cells)
        held_out = self.cells.rows[self.folds[0]], self.cells.columns[self.folds[0]]
        monitor = self.request.monitor("residual", image.TOLERANCE)
        model, forecast, converged = image.fit_picture(
            units.to_model(self.table), channels, held_out, monitor
        )
        validation = self.score(self.folds[0], forecast, units, spreads)
        return Fit("image", model, units, validation, monitor, converged)
