"""Rows that come after the fitted ones: judging them, and learning from them.

Rows in no order are each judged alone, and teach the screen's model. Rows in order are judged by
the dates before them, and teach only the tracker and the series' state, so that one call on many
dates gives what a loop of one date and `update` would.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._core.elsewhere import fetch, on_host
from rankfold._description.table import Table, as_new_rows
from rankfold._engine.places import in_memory
from rankfold._engine.threads import own_threads
from rankfold._models.paths.feed import Arrival, Feed
from rankfold._models.paths.later import Later
from rankfold._models.paths.tracker import Followed
from rankfold._models.protocols import Observed, learn
from rankfold._screening.choice import Fitted, condition
from rankfold._screening.events import Events, event_bars
from rankfold._screening.findings import Findings, in_order, level, put_back
from rankfold._screening.screen import Screen
from rankfold._screening.series import Runs, find_runs
from rankfold._screening.shifts import Shifts


def prepare(table: Table, found: Findings) -> Later | None:
    """For the rows that follow the fitted ones, if those have an order or units."""
    screen = found.screen
    if screen.followed is None or not table.has_rows:
        return Later(Feed.of(table)) if screen.series else None
    shifted = np.zeros(found.X.shape, bool)
    if found.shifts:
        shifted[found.shifts.first, found.shifts.columns] = True
    return Later.of(table, screen.numbers(np.where(found.signs, math.nan, found.X)), shifted)


def judge_in_order(later: Later, new: Arrival, fitted: Screen) -> tuple[Table, Findings]:
    """In the table that comes back, the cells before a new column's first value are no gaps."""
    table, screen = new.table, _widened(later, new, fitted)
    X, by_date = on_host(table.values), _by_date(new)
    with own_threads():
        rows, events, _ = _alone(X, fitted, by_date)
        stale, shifts = _stale(X, screen, by_date)[0], None
        if later.tracker and in_memory(X):
            found = later.tracker.follow(new, _sound(X, screen, stale, by_date), _limit(screen))
            shifts, wild = _confirmed(found, new, _limit(screen)), events.positions
            if len(wild):
                found.scores[wild] /= event_bars(found.scores[wild], screen.model.rank)[
                    :, np.newaxis
                ]
            rows = _merged(rows, found, screen)
            late = np.append(fitted.unlearnt, np.ones(new.feed.extra, bool))
            if (blank := ~found.known & late).any():
                blank = blank if table.unknown is None else blank | table.unknown
                table = replace(table, unknown=blank)
        return table, Findings.of_new(X, screen, rows, events, stale, by_date, shifts)


def learn_in_order(later: Later, new: Arrival, fitted: Screen) -> tuple[Later, Screen]:
    X, by_date, wide = fetch(new.table.values), _by_date(new), _widened(later, new, fitted)
    (stale, open_runs), screen = _stale(X, wide, by_date), fitted
    if series := fitted.series:
        followed = later.tracker and np.all(wide.followed | wide.description.nominal)
        variance = series.variance if followed else _alone(X, fitted, by_date)[2]
        screen = replace(fitted, series=replace(series, variance=variance, open_runs=open_runs))
    return later.updated(new, _sound(X, wide, stale, by_date), _limit(wide)), screen


def judge_alone(rows: Any, screen: Screen) -> tuple[Table, Findings]:
    table = as_new_rows(rows, screen.description, lenient=True)
    with own_threads():
        X = on_host(table.values)
        return table, Findings.of_new(X, screen, *_alone(X, screen, None)[:2], Runs.none(), None)


def learn_alone(found: Findings, count: int) -> Screen:
    """The screen once its model, of `count` rows so far, has learnt the sound cells of more."""
    screen, (X, signs) = found.screen, (fetch(part) for part in (found.X, found.signs))
    rows = Observed(screen.encoding.encode(np.where(signs, math.nan, X).astype(np.float64)))
    rows = rows.take(np.setdiff1d(np.arange(len(X)), found.row_events.positions))
    model = learn(screen.model, rows, count)
    # The components turn a little, and the typical row's weights with them.
    middle, (old, new) = screen.rule.middle, (each.basis for each in (screen.model, model))
    middle = np.linalg.lstsq(new[: len(middle)].T, middle @ old[: len(middle)])[0]
    return replace(screen, model=model, rule=replace(screen.rule, middle=middle))


def _alone(X: Any, screen: Screen, by_date: np.ndarray | None) -> tuple[Fitted, Events, Any]:
    """By the model of single rows; also the series' last variances."""
    X = X if X.shape[1] == len(screen.unlearnt) else X[:, : len(screen.unlearnt)]
    rows, variance = condition(X, screen.encoding, screen.model), None
    events = level(X, screen, rows)
    if screen.series:
        variance = screen.series.follow(scores := in_order(rows.scores, by_date))
        put_back(scores, rows.scores, by_date)
    # A row of levels that have moved on is unlike the fitted ones, and no event for that.
    return rows, events if screen.by_path is None else Events.joined([]), variance


def _widened(later: Later, new: Arrival, fitted: Screen) -> Screen:
    return fitted.widened(new.table.description) if later.tracker else fitted


def _merged(rows: Fitted, found: Followed, screen: Screen) -> Fitted:
    encoding, n, followed = screen.encoding, len(rows.B.T), screen.followed
    A, scores = encoding.to_model(encoding.transform.apply(found.expected)), found.scores
    assert followed is not None
    np.copyto(A[:, :n], rows.A @ rows.B, where=~followed[:n])
    np.copyto(scores[:, :n], rows.scores, where=~followed[:n])
    return Fitted(A, scores, rows.scales, np.eye(len(followed)), rows.turn)


def _confirmed(found: Followed, new: Arrival, limit: float) -> Shifts | None:
    """A shift runs from the flags that led to it, if they are among the rows, to the last."""
    places, shifts = np.argsort(new.order), []
    for row, j in np.argwhere(found.shifts):
        own = new.order[new.units == new.units[places[row]]]
        own = own[found.scores[own, j] == found.scores[own, j]]
        at = int(np.argmax(own == row))
        at -= int(np.argmin(np.append(np.abs(found.scores[own[:at], j][::-1]) >= limit, False)))
        shifts.append((j, own[at], own[-1], len(own) - at, found.shifts[row, j]))
    return Shifts(*map(np.array, zip(*shifts, strict=True))) if shifts else None


def _stale(X: Any, screen: Screen, by_date: np.ndarray | None) -> tuple[Runs, Runs]:
    if not (series := screen.series):
        return Runs.none(), Runs.none()
    return find_runs(in_order(X, by_date), series.stale_from, series.open_runs)


def _sound(X: np.ndarray, screen: Screen, stale: Runs, by_date: np.ndarray | None) -> np.ndarray:
    cells = screen.numbers(X)
    if screen.series and len(stale.columns):
        cells[stale.cells(by_date, screen.series.stale_from)] = math.nan
    return cells


def _by_date(new: Arrival) -> np.ndarray | None:
    return None if (new.order[1:] > new.order[:-1]).all() else new.order


def _limit(screen: Screen) -> float:
    return screen.threshold.score
