"""Series in levels and long tables: a cell is judged against its own unit's path.

    error = cell − what the unit's other rows predict, over the size of such errors nearby

Those errors are then screened as the rows of any table are, so a move that other columns share is
no surprise. Where a jump in the level explains the cells better than one bad cell does, the path
jumps there, as at a split (de Jong and Penzer's test). A column keeps the model of single rows
unless its path predicts it better.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from rankfold._description.description import Description
from rankfold._description.profile import FEWEST
from rankfold._models.components.model import ComponentModel
from rankfold._models.paths.columns import Columns, are_levels, clipped, persists
from rankfold._models.paths.kalman import NOISE, Clock
from rankfold._models.paths.model import LEARNT_ROWS, Course
from rankfold._models.paths.paths import steps, unit_scales
from rankfold._screening.choice import Chosen, Fitted, condition, fit_errors
from rankfold._screening.events import Events
from rankfold._screening.screen import BEYOND_DOUBT, Screen
from rankfold._screening.series import local_variances
from rankfold._screening.shifts import Shifts
from rankfold._stats.quantiles import column_quantiles

_WIDEST, _MOST_CELLS = 1000, 2**25
# A cell or a jump this many deviations out is set aside, and its neighbours are judged anew.
_CUT, _ROUNDS = 4.5, 4
# At a unit's ends a bad cell and a jump look alike, and a jump must show itself.
_DOUBT = 1.05
# The odds for a cell rise by the first with each deviation from its row. Its smear is under the
# second share of it.
_LEAN, _SMEAR = 0.02, 0.3
# A path must leave under this share of the other model's errors, small and large. One that finds
# so many more of the cells far out does not describe its column.
_GAIN, _MORE_FLAGS = 0.95, 0.03
# Units of so many rows have calm and wild spells. Shorter ones are only calm or wild as a whole.
_LONG = 60
_JUMP = 1e4


class ByPaths(NamedTuple):
    """The rows as `fitted`, once the `chosen` columns are judged by their paths."""

    chosen: np.ndarray
    fitted: Fitted
    events: Events | None
    jumps: Shifts


def judge_by_paths(
    X: np.ndarray, keys: np.ndarray, screen: Screen, rows: Fitted, sure: bool
) -> ByPaths | None:
    """None if the errors of the model of single `rows` do not persist, or paths do no better.

    The `keys` are `sure` if they are dates or units, or were declared.
    """
    (m, n), encoding, some = X.shape, screen.encoding, Course.of(keys).learnt(LEARNT_ROWS)[1]
    if n > _WIDEST or X.size > _MOST_CELLS or m < FEWEST:
        return None
    cells, static = screen.numbers(X), rows.A @ rows.B
    left_out = encoding.encode(X[some.order]) - static[some.order]
    if isinstance(screen.model, ComponentModel):
        # Components are fitted to the cell itself, and with very few columns they are that cell.
        left_out *= 1 + screen.model.operands.odds
    if (~encoding.muted & ~screen.description.timing).sum() <= max(screen.model.rank, 1):
        left_out = clipped(encoding.encode(X[some.order]))
    if not persists(clipped(left_out).T, some.clock).any():
        return None
    if not sure and not are_levels(cells, keys):
        return None
    columns = Columns.of(cells, keys, screen.description)
    expected, scores, jumps, events = _smooth(columns, rows.scores, screen.threshold.rate)
    A = encoding.to_model(encoding.transform.apply(expected))
    errors = encoding.encode(X[some.order]) - A[some.order], left_out
    own, other = (column_quantiles(np.abs(each), [0.5, 0.95]) for each in errors)
    own_share, other_share = ((np.abs(each) > _CUT).mean(axis=0) for each in (scores, rows.scores))
    better = (own < _GAIN * other).all(axis=0) & (own_share < other_share + _MORE_FLAGS)
    if not (chosen := columns.moving & better).any():
        return None
    A = np.where(chosen, A, static)
    fitted = Fitted(A, np.where(chosen, scores, rows.scores), rows.scales, np.eye(n), np.eye(n))
    mostly = chosen.sum() > (~encoding.muted & ~screen.description.timing).sum() / 2
    return ByPaths(chosen, fitted, events if mostly else None, _listed(columns, jumps, chosen))


def _smooth(
    columns: Columns, by_row: np.ndarray, rate: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Events]:
    """What is expected of each cell, and its score; the jumps, along the course; and the events."""
    given, (order, clock, _) = columns.own, columns.course
    moving, floor = columns.moving[:, np.newaxis], columns.floor[:, np.newaxis] + 1e-9
    own, mended, jumps = given, np.zeros(given.shape, bool), np.zeros(given.shape)
    may_jump = (clock.waits > 0) & (given == given) & moving
    # Of two cells that disagree, as in a unit of two rows, the odder for its row is blamed.
    odds = (_DOUBT + _LEAN * np.nan_to_num(np.abs(by_row[order].T)).clip(max=_CUT)) * moving
    starts = np.flatnonzero(np.diff(clock.units, prepend=-1))
    for turn in range(_ROUNDS + 1):
        mean, variance, leaps = columns.paths.smooth(own, clock, jumps=_JUMP * (jumps > 0))
        usual = np.sqrt(variance)
        deviations = np.maximum(usual * _scales((own - mean) / usual, clock), floor)
        E = (given - mean) / deviations
        if turn in (0, _ROUNDS):
            chosen = fit_errors(np.ascontiguousarray(E.T))
        explained, scores = _across(E, chosen)
        expected = mean + explained * deviations
        # No row makes a cell surer than its steps allow.
        scores = np.sign(scores) * np.minimum(np.abs(scores), np.abs(given - expected) / floor)
        if turn == _ROUNDS:
            break
        leaps = np.where(may_jump & (jumps == 0), leaps * usual / deviations, math.nan)
        shared, sure = _across(leaps, chosen)
        # The two accounts of a place are compared in one unit, and each is then tested in its own.
        tick = np.nan_to_num(np.abs(given - expected) / usual) * (odds * ~mended)
        leap = np.nan_to_num(np.abs(leaps - shared) * deviations / usual)
        # A bad cell smears over its whole unit, so what is far smaller waits for the next turn.
        best = np.maximum(tick, leap)
        worst = np.maximum.reduceat(best, starts, axis=1)[:, clock.units]
        best = np.maximum(maximum_filter1d(best, 5, axis=1), _SMEAR * worst)
        jumps += np.where((leap == best) & (np.abs(sure) > _CUT), np.abs(sure), 0)
        mended |= (tick == best) & (tick > 0) & (np.abs(scores) > _CUT)
        own = np.where(mended, expected, given)
    back = np.argsort(order)
    events = _events(np.ascontiguousarray(E.T[back]), scores := scores.T[back], chosen, rate)
    signal = own - (own - mean) * columns.paths.parameters[:, [NOISE]] / variance
    sizes = columns.undo(signal) - columns.undo(signal - np.nan_to_num(steps(signal, clock)[0]))
    return columns.undo(expected), scores, np.where(jumps > BEYOND_DOUBT, sizes[order].T, 0), events


def _across(E: np.ndarray, chosen: Chosen) -> tuple[np.ndarray, np.ndarray]:
    """What the other columns explain of each error, and the score of the rest."""
    fitted = condition(np.ascontiguousarray(E.T), chosen.encoding, chosen.model)
    return chosen.encoding.decode(fitted.A @ fitted.B).T, fitted.scores.T


def _events(E: np.ndarray, scores: np.ndarray, chosen: Chosen, rate: float) -> Events:
    """The rows whose errors are large together. The scores are evened out, in place."""
    # One bad cell makes no event, so the rows are measured without those.
    sound = np.where(np.abs(scores) > _CUT, math.nan, E)
    fitted = condition(sound, chosen.encoding, chosen.model)._replace(scores=scores)
    screen = Screen.of(
        sound, Description.plain(None, E.shape[1]), chosen._replace(fitted=fitted), rate
    )
    return Events.joined(screen.level(range(len(E)), sound, *fitted))


def _scales(errors: np.ndarray, clock: Clock) -> np.ndarray:
    """The size of the other errors of each one's unit, and in a long unit of those near it."""
    variances = unit_scales(errors, clock)
    if errors.shape[1] >= _LONG * (clock.units[-1] + 1) and clock.waits.any():
        variances *= local_variances(np.ascontiguousarray((errors / np.sqrt(variances)).T)).T
    return np.sqrt(variances)


def _listed(columns: Columns, jumps: np.ndarray, chosen: np.ndarray) -> Shifts:
    """A jump lasts until its unit ends."""
    (order, clock, _), (across, first) = columns.course, np.nonzero(jumps * chosen[:, np.newaxis])
    last = clock.units.searchsorted(clock.units[first], "right") - 1
    return Shifts(across, order[first], order[last], last + 1 - first, jumps[across, first])
