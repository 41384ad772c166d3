"""The temporal model: series down the columns, as a smoothed vector autoregression.

    fill = (1 − w) · smoother's mean + w · (unordered model's mean + its errors at the gap's edges)

The second term is the bridge. The weight w follows the two variances, at odds that held-out cells
set (`blend.py`).
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.parameters import POSITIVE, Saved, index
from rankfold._description.transform import ColumnScale, Transform, standard_scale
from rankfold._models.protocols import Forecast, Observed, Posterior, RowModel
from rankfold._models.student.truncation import truncated
from rankfold._models.temporal.autoregression import Series
from rankfold._models.temporal.blend import EMPTY, LONG, SHORT, Blend, Parts
from rankfold._models.temporal.bridge import bridge, learn_persistence
from rankfold._models.temporal.dynamics import SAMPLE_CELLS, Dynamics, learn, regimes_of
from rankfold._models.temporal.groups import group_columns
from rankfold._models.temporal.timeline import Timeline, interpolate, nearest_observed
from rankfold._models.wrappers import Link
from rankfold._stats.sampling import sample

# A run of more gaps than this is an outage.
_SHORT_RUN = 4
_FEWEST_CELLS = 3
# Observed cells are predicted by hiding them in turns, this many rows apart.
_TURNS = 16
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 2000, 64
# The gain in twice the log-likelihood, for each series on logarithms, that chance seldom gives.
_CHANCE = 8
# No fill is more than this many times the largest cell.
_FARTHEST = 10


class Layout(NamedTuple):
    """The rows' times, the model's `sources`, and the transform that its columns may take."""

    timeline: Timeline
    sources: np.ndarray
    transform: Transform


@dataclass(frozen=True, eq=False)
class TemporalModel:
    """A `RowModel` for tables whose rows are those of `timeline`.

    Attributes
    ----------
    unordered, persistence
        A model of single rows, and how long its errors last in each column.
    scale, link, dynamics, groups
        The columns numbered k in `groups` follow `dynamics[k]`, after `scale` and `link`.
        Those numbered -1 never move, or have next to no cells, and are left to `unordered`.
    sources
        Columns with one number here are observed or missing as one, as a category's are.
    """

    timeline: Timeline
    unordered: RowModel
    persistence: Annotated[np.ndarray, Saved("2 p", POSITIVE, 1)]
    scale: ColumnScale
    link: Link
    dynamics: Annotated[tuple[Dynamics, ...], Saved("groups", sizes={"p": ""})]
    groups: Annotated[np.ndarray, index("p", "groups", low=-1)]
    blend: Blend
    sources: Annotated[np.ndarray, index("p", "p")]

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
        persistence = earlier.persistence if earlier else learn_persistence(grid.Z, grid.predict)
        guess = grid.guess(persistence)
        transform = layout.transform.relative_to(scale)
        # A first fill must not pass the end at which a logarithm is steep.
        inside = guess.clip(np.fmin.reduce(grid.Z), np.fmax.reduce(grid.Z))
        transform = _likeliest_transform(transform, inside, np.flatnonzero(~grid.empty))
        link = Link.of(grid.Z, transform, _FARTHEST)
        Z, guess = link.apply(grid.Z), link.apply(np.where(transform.logged, inside, guess))
        moving = np.fmin.reduce(Z) < np.fmax.reduce(Z)
        moving &= np.count_nonzero(~grid.gaps, axis=0) >= _FEWEST_CELLS
        groups = np.full(len(moving), -1)
        if moving.any():
            groups[moving] = group_columns(grid.gaps[:, moving], guess[:, moving])
        dynamics = tuple(
            learn(Z.compress(own, axis=1), timeline.spans, guess.compress(own, axis=1), monitor)
            for own in groups == np.arange(groups.max() + 1)[:, np.newaxis]
        )
        blend = earlier.blend if earlier else Blend.usual()
        own = scale, link, dynamics, groups, blend, layout.sources
        return cls(timeline, unordered, persistence, *own)

    def condition(self, rows: Observed, unordered: Posterior | None = None) -> SeriesPosterior:
        """`unordered` is that model's posterior for these rows, if it is at hand."""
        unordered = unordered or self.unordered.condition(rows)
        return SeriesPosterior(self, _Grid(rows, self.timeline, self.scale, unordered))

    def resampled(self, rows: Observed, rng: np.random.Generator) -> TemporalModel:
        """What is unknown of the dynamics is in `blend`, which widens the draws."""
        return replace(self, unordered=self.unordered.resampled(rows, rng))

    def periods(self) -> list[float]:
        """In steps, strongest first: those that are not a harmonic of another."""
        powers: dict[float, float] = {}
        for dynamics in self.dynamics:
            own = (dynamics.amplitudes**2).sum(axis=1).reshape(2, -1).sum(axis=0)
            for frequency, power in zip(dynamics.frequencies.tolist(), own, strict=True):
                powers[1 / frequency] = powers.get(1 / frequency, 0) + power
        periods = np.array(sorted(powers, key=lambda period: -powers[period]))
        ratios = periods[:, np.newaxis] / periods
        harmonic = (ratios > 1.5) & (np.abs(ratios - np.round(ratios)) < 1e-6)
        return periods[~harmonic.any(axis=0)].round(6).tolist()

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        widths = np.bincount(self.groups + 1, minlength=len(self.dynamics) + 1)[1:].tolist()
        sized = widths == [own.amplitudes.shape[1] for own in self.dynamics]
        return sized and bool(self.persistence[1].max() < 1)


def _likeliest_transform(transform: Transform, filled: np.ndarray, live: np.ndarray) -> Transform:
    """Box and Cox's test, one step ahead: for no series, for those that gain alone, or for all.

    Transforming only some would break a linear relation among them, so the test is joint. It reads
    those of the `live` rows that follow one another at the usual wait.
    """
    starts = np.flatnonzero(np.diff(live) <= np.median(np.diff(live, append=0)))
    starts = starts[sample(len(starts), _SAMPLED_ROWS)]
    if len(starts) <= 2 or not transform.logged.any():
        return transform
    pairs, offered = filled[live[[starts, starts + 1]]], transform.logged
    # Over its geometric mean slope, the transform has a Jacobian of one.
    logs = transform.apply(pairs) / np.exp(transform.log_slopes(pairs[1]).mean(axis=0))
    gains = (logs[1] - logs[0]).var(axis=0) < (pairs[1] - pairs[0]).var(axis=0)
    choices, costs = [offered & False, offered & gains, offered], []
    some = sample(len(offered), min(_SAMPLED_COLUMNS, max(len(starts) // 6, 1)))
    for chosen in choices:
        S = np.cov(np.hstack(list(np.where(chosen, logs, pairs)[..., some])).T)
        root = np.linalg.cholesky(S + np.diag(1e-10 * S.diagonal() + 1e-12))
        volume = np.log(root.diagonal()[len(some) :]).sum()
        costs.append(2 * len(starts) * volume + _CHANCE * chosen[some].sum())
    return transform.only(choices[np.argmin(costs)])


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

    def predict(self, places: np.ndarray, columns: np.ndarray) -> Forecast:
        mean, variance = self.unordered.predict(self.sources[places], columns)
        return Forecast(
            self.scale.to_model(mean, columns), variance / self.scale.scale[columns] ** 2
        )

    def bridged(
        self, persistence: np.ndarray, chosen: np.ndarray, carried: np.ndarray | bool = True
    ) -> Forecast:
        """Of the `chosen` gaps. Those that are not `carried` take nothing from their edges."""
        cells = self.cells[0][chosen], self.cells[1][chosen]
        edges = np.where(carried, self.edges, -1)[:, chosen]
        return bridge(self.Z, self.predict, persistence, cells, edges)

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
        rows = sample(len(filled) - 1, _SAMPLED_ROWS)
        steps = np.mean((filled[rows + 1] - filled[rows]) ** 2, axis=0)
        cells = self.cells[0][chosen], self.cells[1][chosen]
        wander = steps[cells[1]] / (1 / self.distances[:, chosen]).sum(axis=0)
        if chosen.any():
            mean, variance = self.bridged(persistence, chosen, self.kinds == LONG)
            filled[cells] += (mean - filled[cells]) * wander / (wander + np.abs(variance) + 1e-30)
        if not self.empty.any():
            return filled
        filled[self.empty] = np.nan
        return interpolate(filled, times)


@dataclass(frozen=True, eq=False)
class SeriesPosterior:
    """A `Posterior`. A fill draws on the later rows as well as the earlier ones."""

    model: TemporalModel
    grid: _Grid

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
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
            forecast.mean[own], forecast.variance[own] = hidden.predict(*cells)
        return forecast

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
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
            np.array(model.link.undo(Forecast(*part[:, wanted]), columns))
            for part in (plain, local)
        )
        if (still := model.groups[columns] < 0).any():
            mean, variance = grid.predict(rows[still], columns[still])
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
        numbers, linked = model.groups[grid.cells[1]], model.link.apply(grid.Z)
        for number, dynamics in enumerate(model.dynamics):
            if (mine := numbers == number).any():
                Z = linked.compress(model.groups == number, axis=1)
                yield mine, dynamics, *dynamics.lay_out(Z, model.timeline.spans)

    @cached_property
    def _gaps(self) -> Forecast:
        blend, every = self.model.blend, np.arange(len(self.grid.kinds))
        return blend.forecast(self.parts(every, blend.shares > 0, blend.odds > 0))
