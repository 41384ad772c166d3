"""Fit the temporal model, and set it beside the unordered one on cells hidden from both."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._description.transform import ColumnScale, standard_scale
from rankfold._models.held_out import HeldOut
from rankfold._models.protocols import Forecast, Observed, RowModel
from rankfold._models.temporal.blend import EMPTY, Blend, Parts
from rankfold._models.temporal.folds import Fold, draw_folds
from rankfold._models.temporal.model import Layout, TemporalModel
from rankfold._models.temporal.timeline import Timeline, interpolate, runs_of
from rankfold._stats.sampling import sample

Learner = Callable[[Observed], RowModel]

_WINDOW_CELLS = 400_000
_MOST_SCORED = 10_000


class Outcome(NamedTuple):
    """The same held-out cells under the temporal model and under each unordered one.

    They are in the `scale` of their columns, and their baseline is a straight line. `model` is the
    last fold's, with the blend of them all, and was built on the `best` unordered model.
    """

    temporal: HeldOut
    unordered: list[HeldOut]
    scale: ColumnScale
    best: int
    model: TemporalModel


def try_order(
    table: Observed,
    layout: Layout,
    learners: Sequence[Learner],
    monitor: Monitor,
    rng: np.random.Generator,
) -> Outcome | None:
    """None if the table is too small to hold cells out."""
    timeline, sources = layout.timeline, layout.sources
    window = _window(np.isnan(table.values), timeline)
    table, layout = table.take(window), layout._replace(timeline=timeline.of_rows(window))
    tests: list[_Test] = []
    firsts = np.unique(sources, return_index=True)[1]
    for fold in draw_folds(np.isnan(table.values)[:, firsts], rng):
        if not (tests and monitor.limit_reached):
            kept = sample(len(fold.rows), _MOST_SCORED, rng)
            tests.append(_Test(table, fold.spread(kept, sources), learners))
    if not tests:
        return None
    rows, columns, runs = np.hstack([test.cells for test in tests])
    scale = standard_scale(table.values)
    units = scale.scale[columns]

    def standard(forecast: Any) -> np.ndarray:
        return np.array([scale.to_model(forecast[0], columns), forecast[1] / units**2])

    lines = np.hstack([line for test in tests for line in test.lines(layout.timeline)])
    actual, lines = scale.to_model(np.array([table.values[rows, columns], lines]), columns)
    cells = HeldOut(
        window[rows], columns, actual, lines, units, lines, runs * len(sources) + columns
    )
    forecasts = np.dstack([test.forecasts for test in tests])
    unordered = [cells.forecast_by(Forecast(*standard(each))) for each in forecasts]
    # Neither way round is the simpler, so neither need win clearly.
    best = int(np.argmin([np.sum(each.errors**2) for each in unordered]))
    found: list[Parts] = []
    model = None
    for test in tests:
        model = TemporalModel.fit(test.shown, layout, test.models[best], monitor, model)
        found += test.parts(model, best)
    assert model
    parts = Parts(*map(np.hstack, zip(*found, strict=True)))
    parts = parts._replace(**{key: standard(getattr(parts, key)) for key in parts._fields[:3]})
    blend = Blend.learn(parts, actual, runs)
    temporal = cells.forecast_by(blend.forecast(parts))
    return Outcome(temporal, unordered, scale, best, replace(model, blend=blend))


class _Test:
    """One fold, and the unordered models that were fitted without it."""

    def __init__(self, table: Observed, fold: Fold, learners: Sequence[Learner]) -> None:
        self.shown = table.without(*np.nonzero(fold.turns))
        self.models = [learner(self.shown) for learner in learners]
        self.turns, cells, forecasts = [], [], []
        for hidden, own in fold.in_turns():
            shown, rows, columns = table.without(*hidden), fold.rows[own], fold.columns[own]
            posteriors = [model.condition(shown) for model in self.models]
            self.turns.append((shown, posteriors, rows, columns))
            cells.append([rows, columns, fold.runs[own]])
            forecasts.append([each.predict(rows, columns) for each in posteriors])
        self.cells, self.forecasts = np.hstack(cells), np.dstack(forecasts)

    def parts(self, model: TemporalModel, best: int) -> Iterator[Parts]:
        """The temporal model's forecasts in each turn, in the table's units."""
        for shown, posteriors, rows, columns in self.turns:
            posterior = model.condition(shown, posteriors[best])
            wanted = posterior.numbers(rows, columns)
            parts = posterior.parts(wanted, *[np.arange(3) != EMPTY] * 2)
            for part in parts[:3]:
                part[0] = model.scale.to_data(part[0], columns)
                part[1] *= model.scale.scale[columns] ** 2
            yield parts

    def lines(self, timeline: Timeline) -> Iterator[np.ndarray]:
        times = np.cumsum(timeline.spans)[timeline.places]
        for shown, _, rows, columns in self.turns:
            yield interpolate(shown.values, times)[rows, columns]


def _window(gaps: np.ndarray, timeline: Timeline) -> np.ndarray:
    """In order of time: all the rows, or of a long table those around its longest gap."""
    order = np.argsort(timeline.places)
    m, n = gaps.shape
    size = max(_WINDOW_CELLS // n, 2000)
    if m <= 1.5 * size:
        return order
    _, starts, lengths = runs_of(gaps[order] & ~gaps.all(axis=0))
    if not len(lengths):
        return order[-size:]
    longest = lengths.argmax()
    size = max(size, 5 * lengths[longest])
    start = max(min(starts[longest] - (size - lengths[longest]) // 2, m - size), 0)
    return order[start : start + size]
