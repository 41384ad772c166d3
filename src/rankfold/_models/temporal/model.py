"""Series down the columns: an autoregression, blended with a model that ignores the order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rankfold._columns.scaling import ColumnScale, standard_scale
from rankfold._core.convergence import Monitor
from rankfold._models.cells import Forecast
from rankfold._models.gaussian.truncation import truncated
from rankfold._models.logarithmic import Logarithms
from rankfold._models.protocols import Observed, Posterior, RowModel
from rankfold._models.temporal.autoregression import Series
from rankfold._models.temporal.blend import EMPTY, LONG, SHORT, Blend, Parts
from rankfold._models.temporal.bridge import bridge, learn_persistence
from rankfold._models.temporal.dynamics import Dynamics, regimes_of
from rankfold._models.temporal.em import SAMPLE_CELLS, learn
from rankfold._models.temporal.groups import group_columns
from rankfold._models.temporal.growth import choose_logarithms
from rankfold._models.temporal.timeline import Timeline, interpolate, nearest_observed
from rankfold._stats.sampling import sample

# A run of more gaps than this is an outage.
_SHORT_RUN = 4
_FEWEST_CELLS = 3
# Observed cells are predicted by hiding them in turns, this many rows apart.
_TURNS = 16


class Layout(NamedTuple):
    """The rows' times, the model's `sources`, and where 0 lies in each column of numbers."""

    timeline: Timeline
    sources: np.ndarray
    zeros: np.ndarray


@dataclass(frozen=True, eq=False)
class TemporalModel:
    """A `RowModel` for tables whose rows are those of `timeline`.

    Attributes
    ----------
    unordered, persistence
        A model of single rows, and how long its errors last in each column.
    scale, logarithms, groups, dynamics
        The columns numbered k in `groups` follow `dynamics[k]`, once scaled and on logarithms.
        Those numbered -1 never move, or have next to no cells, and are left to `unordered`.
    sources
        Columns with one number here are observed or missing as one, as a category's are.
    """

    timeline: Timeline
    unordered: RowModel
    persistence: np.ndarray
    scale: ColumnScale
    logarithms: Logarithms
    groups: np.ndarray
    dynamics: tuple[Dynamics, ...]
    blend: Blend
    sources: np.ndarray

    @classmethod
    def fit(
        cls,
        rows: Observed,
        layout: Layout,
        unordered: RowModel,
        monitor: Monitor,
        earlier: TemporalModel | None = None,
    ) -> TemporalModel:
        """The blend and the persistence are those of an `earlier` fit, if there is one."""
        timeline, scale = layout.timeline, standard_scale(rows.values)
        grid = _Grid(rows, timeline, scale, unordered.condition(rows))
        persistence = earlier.persistence if earlier else learn_persistence(grid.Z, grid.marginal)
        guess = grid.guess(persistence)
        logarithms = choose_logarithms(grid.Z, guess, scale.to_model(layout.zeros))
        lowest = np.where(logarithms.skew.bent, np.fmin.reduce(grid.Z), -np.inf)
        Z, guess = (logarithms.apply(Observed(X)).values for X in (grid.Z, guess.clip(lowest)))
        moving = np.fmin.reduce(Z) < np.fmax.reduce(Z)
        moving &= np.count_nonzero(~grid.gaps, axis=0) >= _FEWEST_CELLS
        groups = np.full(len(moving), -1)
        if moving.any():
            groups[moving] = group_columns(grid.gaps[:, moving], guess[:, moving])
        dynamics = tuple(
            learn(Z.compress(own, axis=1), timeline.spans, guess.compress(own, axis=1), monitor)
            for own in groups == np.arange(groups.max() + 1)[:, np.newaxis]
        )
        own = (
            logarithms,
            groups,
            dynamics,
            earlier.blend if earlier else Blend.usual(),
            layout.sources,
        )
        return cls(timeline, unordered, persistence, scale, *own)

    def condition(self, rows: Observed, unordered: Posterior | None = None) -> SeriesPosterior:
        """`unordered` is that model's posterior for these rows, if it is at hand."""
        unordered = unordered or self.unordered.condition(rows)
        return SeriesPosterior(self, _Grid(rows, self.timeline, self.scale, unordered))

    def perturbed(self, rows: Observed, rng: np.random.Generator) -> TemporalModel:
        """The doubt about the dynamics is in `blend`, which widens the draws."""
        return replace(self, unordered=self.unordered.perturbed(rows, rng))


class _Grid:
    """A table on its timeline, in standard units, with what the unordered model says of it."""

    def __init__(
        self, rows: Observed, timeline: Timeline, scale: ColumnScale, unordered: Posterior
    ) -> None:
        self.rows, self.timeline, self.scale, self.unordered = rows, timeline, scale, unordered
        self.Z = timeline.spread(scale.to_model(rows.values))
        self.gaps = np.isnan(self.Z)
        self.empty = self.gaps.all(axis=1)
        self.cells = np.nonzero(self.gaps)
        self.edges = np.array([side[self.gaps] for side in nearest_observed(self.gaps)])
        inside = (self.edges >= 0) & (self.edges < len(self.Z))
        self.distances = np.where(inside, np.abs(self.edges - self.cells[0]), len(self.Z))
        self.sources = np.zeros(len(self.Z), np.intp)
        self.sources[timeline.places] = np.arange(len(timeline.places))

    def marginal(self, places: np.ndarray, columns: np.ndarray) -> Forecast:
        mean, variance = self.unordered.marginal(self.sources[places], columns)
        return Forecast(
            self.scale.to_model(mean, columns), variance / self.scale.scale[columns] ** 2
        )

    def bridged(
        self, persistence: np.ndarray, chosen: np.ndarray, carried: np.ndarray | bool = True
    ) -> Forecast:
        """Of the `chosen` gaps. Those that are not `carried` take nothing from their edges."""
        cells = self.cells[0][chosen], self.cells[1][chosen]
        edges = np.where(carried, self.edges, -1)[:, chosen]
        return bridge(self.Z, self.marginal, persistence, cells, edges)

    @cached_property
    def kinds(self) -> np.ndarray:
        long = self.edges[1] - self.edges[0] > _SHORT_RUN + 1
        return np.where(self.empty[self.cells[0]], EMPTY, np.where(long, LONG, SHORT))

    def guess(self, persistence: np.ndarray) -> np.ndarray:
        """A first fill: the bridge and a straight line, each by its precision."""
        # In short gaps the bridge only saves steps of EM, which in a large table sees a sample.
        chosen = self.kinds == LONG if self.Z.size > SAMPLE_CELLS else self.kinds != EMPTY
        times = np.cumsum(self.timeline.spans)
        filled = interpolate(self.Z, times)
        rows = sample(len(filled) - 1, 2000)
        steps = np.mean((filled[rows + 1] - filled[rows]) ** 2, axis=0)
        cells = self.cells[0][chosen], self.cells[1][chosen]
        doubt = steps[cells[1]] / (1 / self.distances[:, chosen]).sum(axis=0)
        if chosen.any():
            mean, variance = self.bridged(persistence, chosen, self.kinds == LONG)
            filled[cells] += (mean - filled[cells]) * doubt / (doubt + np.abs(variance) + 1e-30)
        if not self.empty.any():
            return filled
        filled[self.empty] = np.nan
        return interpolate(filled, times)


@dataclass(frozen=True, eq=False)
class SeriesPosterior:
    """A `Posterior`. A fill draws on the later rows as well as the earlier ones."""

    model: TemporalModel
    grid: _Grid

    def marginal(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        """Observed cells are predicted as if they, and a few far from them, were gaps."""
        model, places = self.model, self.model.timeline.places[rows]
        forecast = Forecast(*np.ones((2, len(rows))))
        seen = ~self.grid.gaps[places, columns]
        if not seen.all():
            mean, variance = (
                part[self.numbers(rows[~seen], columns[~seen])] for part in self._gaps
            )
            forecast.mean[~seen] = model.scale.to_data(mean, columns[~seen])
            forecast.variance[~seen] = variance * model.scale.scale[columns[~seen]] ** 2
            if (limits := self.grid.rows.limits) is not None:
                forecast = truncated(forecast, limits[:, rows, columns])
        turns = (places + 7 * model.sources[columns]) % _TURNS
        for turn in np.unique(turns[seen]):
            own = seen & (turns == turn)
            cells = rows[own], columns[own]
            hidden = model.condition(self.grid.rows.without(*cells))
            forecast.mean[own], forecast.variance[own] = hidden.marginal(*cells)
        return forecast

    def scores(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """They have the correlations of the autoregression, along time and across columns."""
        scores = rng.standard_normal(len(self.grid.kinds))
        for mine, dynamics, series, _ in self._groups():
            scores[mine] = dynamics.autoregression.draw_scores(series, rng)
        return scores[self.numbers(rows, columns)]

    def numbers(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where some of the table's gaps are among all the grid's."""
        flat = self.model.timeline.places[rows] * self.grid.Z.shape[1] + columns
        return np.flatnonzero(self.grid.gaps).searchsorted(flat)

    def parts(self, wanted: np.ndarray, regimes: np.ndarray, bridges: np.ndarray) -> Parts:
        """Of the gaps numbered `wanted`. The masks say which kinds of gap need each costly part."""
        model, grid = self.model, self.grid
        rows, columns = grid.cells
        plain, local = np.zeros((2, 2, len(columns)))
        for mine, dynamics, series, seasons in self._groups():
            smoothed = dynamics.autoregression.condition(series, seasons)
            plain[:, mine] = smoothed.forecast
            if len(dynamics.centres) and regimes[grid.kinds[mine]].any():
                labels = regimes_of(smoothed.filled, dynamics.centres)
                del smoothed
                smoothed = dynamics.autoregression.condition(series, seasons, labels)
            local[:, mine] = smoothed.forecast
        rows, columns, kinds = rows[wanted], columns[wanted], grid.kinds[wanted]
        plain, local = (
            np.array(model.logarithms.undo(Forecast(*part[:, wanted]), columns))
            for part in (plain, local)
        )
        if (still := model.groups[columns] < 0).any():
            mean, variance = grid.marginal(rows[still], columns[still])
            plain[:, still] = local[:, still] = mean, np.maximum(variance, 1e-30)
        bridged = plain.copy()
        if len(chosen := wanted[bridges[kinds]]):
            bridged[:, bridges[kinds]] = grid.bridged(model.persistence, chosen)
        counts = np.maximum(len(grid.Z) - grid.gaps.sum(axis=0), 1)
        reaches = (grid.distances[:, wanted].min(axis=0) - 1) / counts[columns]
        return Parts(plain, local, bridged, kinds, reaches)

    def _groups(self) -> Iterator[tuple[np.ndarray, Dynamics, Series, np.ndarray]]:
        """Each group's gaps among them all, its dynamics, and its columns laid out for those."""
        model, grid = self.model, self.grid
        numbers, bent = model.groups[grid.cells[1]], model.logarithms.apply(Observed(grid.Z)).values
        for number, dynamics in enumerate(model.dynamics):
            if (mine := numbers == number).any():
                Z = bent.compress(model.groups == number, axis=1)
                yield mine, dynamics, *dynamics.lay_out(Z, model.timeline.spans)

    @cached_property
    def _gaps(self) -> Forecast:
        blend, every = self.model.blend, np.arange(len(self.grid.kinds))
        return blend.forecast(self.parts(every, blend.shares > 0, blend.odds > 0))
