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
from rankfold._models.paths.columns import Columns, persists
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
_CUT, _ROUNDS = 4.5, 3
# At a unit's ends a bad cell and a jump look alike, and a jump must show itself.
_DOUBT = 1.05
# A path must leave under this share of the other model's typical error.
_GAIN = 0.95
# Units of so many rows have calm and wild spells. Shorter ones are only calm or wild as a whole.
_LONG = 60
_JUMP = 1e4


class ByPaths(NamedTuple):
    """The rows as `fitted`, once the `chosen` columns are judged by their paths."""

    chosen: np.ndarray
    fitted: Fitted
    events: Events | None
    jumps: Shifts


def judge_by_paths(X: np.ndarray, keys: np.ndarray, screen: Screen, rows: Fitted) -> ByPaths | None:
    """None if the errors of the model of single `rows` do not persist, or paths do no better."""
    (m, n), encoding, some = X.shape, screen.encoding, Course.of(keys).learnt(LEARNT_ROWS)[1]
    if n > _WIDEST or X.size > _MOST_CELLS or m < FEWEST:
        return None
    lasting = persists(rows.scores[some.order].clip(-_CUT, _CUT).T, some.clock)
    if not (lasting & ~screen.description.nominal).any():
        return None
    cells = screen.numbers(X)
    columns = Columns.of(cells, keys, screen.description)
    expected, scores, jumps, events = _smooth(columns, screen.threshold.rate)
    static = rows.A @ rows.B
    errors = (np.abs(cells - each)[some.order] for each in (expected, encoding.decode(static)))
    own, other = (column_quantiles(each, 0.5) for each in errors)
    if not (chosen := columns.moving & (own < _GAIN * other)).any():
        return None
    A = np.where(chosen, encoding.to_model(encoding.transform.apply(expected)), static)
    fitted = Fitted(A, np.where(chosen, scores, rows.scores), rows.scales, np.eye(n), np.eye(n))
    mostly = chosen.sum() > (~encoding.muted).sum() / 2
    return ByPaths(chosen, fitted, events if mostly else None, _listed(columns, jumps, chosen))


def _smooth(columns: Columns, rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, Events]:
    """What is expected of each cell, and its score; the jumps, along the course; and the events."""
    given, (order, clock, _) = columns.own, columns.course
    moving, floor = columns.moving[:, np.newaxis], columns.floor[:, np.newaxis] + 1e-9
    own, mended, jumps = given, np.zeros(given.shape, bool), np.zeros(given.shape)
    may_jump = (clock.waits > 0) & (given == given) & moving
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
        tick = np.nan_to_num(np.abs(given - expected) / usual) * (_DOUBT * ~mended * moving)
        leap = np.nan_to_num(np.abs(leaps - shared) * deviations / usual)
        best = maximum_filter1d(np.maximum(tick, leap), 5, axis=1)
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
