"""A series or a long table as it goes on: each date is judged by the past, and then learnt from.

    error  = cell − its path's forecast − the shock that the other units show at that date
    error / its recent deviation ~ Student's law, with the recent correlations

A flagged cell is not learnt from. If the next cells stay with it, the path has shifted, and moves
there. The state has the same size however many dates have passed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from rankfold._core.parameters import DATA, Saved
from rankfold._description.description import Description
from rankfold._description.transform import ColumnScale, Transform
from rankfold._engine.jit import inner, kernel
from rankfold._engine.threads import own_threads
from rankfold._models.cell_test import CUT
from rankfold._models.paths.columns import WHITE, Columns
from rankfold._models.paths.feed import Arrival, Feed
from rankfold._models.paths.kalman import CYCLE_RATE, LEVEL, NOISE, run_filter
from rankfold._models.paths.paths import Paths, State
from rankfold._models.protocols import Forecast
from rankfold._models.recent import COUNT, IDLE, YOUNG, Recent, standardise_rows
from rankfold._models.student.residuals import judge_rows
from rankfold._models.wrappers import Link

# The correlations of more columns than this would take too long to invert.
WIDEST = 2000
_DF = 8.0
# A column's traits: its common part now and a step's drift in it, the units' correlation, the least
# noise, whether it has a path, what a step adds to its level's variance, and a step's own variance.
_OFFSET, _DRIFT, _SHARE, _FLOOR, _MOVING, _WANDER, _STEP = range(7)
# What is found of a cell. The last is its error, as the correlations learn it.
_MEAN, _VARIANCE, _SCORE, _SHIFT, _ERROR = range(5)
# The variance of a level of which nothing is known. Past the second, a cell only sets the level.
_UNKNOWN, _VAGUE = 1e6, 1e3
# On logarithms, a forecast beyond this would overflow.
_HIGHEST = 300.0
# The units start from this many of the fitted cells, and the correlations from the latest.
_CELLS = 2**21
# Huber's mean of a date's steps takes so many turns, each of which goes up to three deviations.
_TURNS = 8


class Memory(NamedTuple):
    """Each unit's paths; and for each column its last flagged error, and how many have agreed."""

    state: State
    pending: Annotated[np.ndarray, Saved("units p 2", dtype="float64")]


class Followed(NamedTuple):
    """Each cell's law given the past and the rest of its date, in the rows' own order and units.

    `scores` are NaN in the gaps and in columns too young to judge, and `shifts` is the size of a
    shift at the cell that confirmed it. Nothing is `known` of a column before its first value.
    """

    expected: np.ndarray
    scores: np.ndarray
    shifts: np.ndarray
    known: np.ndarray
    link: Link
    linked: np.ndarray

    def forecast(self) -> Forecast:
        """From the means and the variances on the link."""
        columns = np.indices(self.known.shape)[1].ravel()
        law = self.link.undo(Forecast(*self.linked.reshape(2, -1)), columns)
        return Forecast(*np.reshape(law, self.linked.shape))


@dataclass(frozen=True, eq=False)
class Tracker:
    """`precision` is that of the errors. It is worked out anew after so many dates as are `due`."""

    transform: Transform
    scale: ColumnScale
    traits: Annotated[np.ndarray, Saved("7 p", dtype="float64")]
    paths: Paths
    recent: Recent
    precision: Annotated[np.ndarray, Saved("p p", dtype="float64")]
    due: Annotated[int, Saved(low=1)]
    memory: Annotated[Memory | None, DATA]

    @classmethod
    def of(
        cls, X: np.ndarray, keys: np.ndarray, description: Description, units: int,
        shifted: Any = None,
    ) -> Tracker:  # fmt: skip
        """From the sound cells of the fitted rows. Paths jump at the `shifted` cells."""
        X, keys, p = X[named := keys[:, 0] >= 0], keys[named], X.shape[1]
        found = Columns.of(X.astype(np.float64), keys, description)
        (order, clock, times), parameters = found.course, found.paths.parameters
        clock = clock._replace(units=keys[order, 0].astype(np.intp))
        if units == 1:
            parameters[found.moving, LEVEL] = _UNKNOWN
        # Over years, no series keeps to the trend that it had.
        wander = 0.1 * parameters[:, CYCLE_RATE] + 1e-5 * parameters[:, NOISE]
        jumps = np.outer(wander, clock.waits)
        if shifted is not None:
            jumps += _UNKNOWN * shifted[named][order].T
        state = found.paths.new_state(units)
        expected, gains = found.paths.filter(found.own[..., np.newaxis], clock, state, jumps)
        errors = (found.own - expected[..., 0]) / np.sqrt(gains[..., 3])
        errors[gains[..., 3] > _VAGUE] = math.nan
        latest = np.argsort(times, kind="stable")[-max(_CELLS // p, 1000) :]
        pace = len(np.unique(times[latest])) / len(latest)
        recent = Recent.of(errors.T[latest], clock.units[latest], units, pace)
        step = np.median(gains[..., 3] / clock.waits.clip(1), axis=1)
        traits = [found.common[:, latest[-1]], found.drift, found.share, found.floor]
        traits += [found.moving, wander, step]
        parts = found.transform, found.scale, np.array(traits), found.paths, recent
        whole = cls(*parts, np.eye(p), 1, Memory(state, np.zeros((units, p, 2))))
        # Nothing is known of a column that never varied.
        varied = (recent.seen > 0) & (np.fmin.reduce(X) < np.fmax.reduce(X))
        return whole._take(np.arange(units), np.where(varied, np.arange(p), -1))._refreshed()

    def follow(self, new: Arrival, X: np.ndarray, limit: float = math.inf) -> Followed:
        """Judge the cells X of some new rows. Those whose score reaches `limit` are flagged."""
        own, found, seen = self._run(new, X, limit, learn=False)
        cells = np.empty(found.shape)
        cells[:, new.order] = found
        link = Link(own.transform, own.scale, np.full(X.shape[1], _HIGHEST))
        expected, shifts = own.transform.undo(own.scale.to_data(cells[_MEAN])), cells[_SHIFT] != 0
        known = np.empty(X.shape, bool)
        known[new.order] = seen | np.logical_or.accumulate((X == X)[new.order])
        shifts = np.where(shifts, X - expected, 0)
        return Followed(expected, cells[_SCORE], shifts, known, link, cells[:_SCORE])

    def updated(self, new: Arrival, X: np.ndarray, limit: float = math.inf) -> tuple[Feed, Tracker]:
        """Without the units that have no name, and the admitted columns that have been retired."""
        own, feed = self._run(new, X, limit, learn=True)[0], new.feed
        staying = (own.recent.seen > 0) | ~feed.is_admitted(X.shape[1])
        units = 1 if feed.units is None else len(feed.units)
        if units and not (staying.all() and units == len(new.kept)):
            own = own._take(np.arange(units), np.flatnonzero(staying))
        return feed.retiring(staying), own

    def to_save(self, data: bool) -> Tracker:
        return self if data else replace(self, recent=self.recent.pooled())

    @property
    def has_paths(self) -> bool:
        return bool(self.traits[_MOVING].any())

    def has_units(self, feed: Feed) -> bool:
        """Whether all its parts hold the units of the feed."""
        count = 1 if feed.units is None else len(feed.units)
        shapes = self.memory and (self.memory.state.means.shape[1::2], len(self.memory.pending))
        return len(self.recent.scales) == count and shapes in (None, ((count, 1), count))

    def _run(
        self, new: Arrival, X: np.ndarray, limit: float, learn: bool
    ) -> tuple[Tracker, np.ndarray, np.ndarray]:
        """The tracker after the rows, what it found of them, and which columns it knew before."""
        own, (m, p) = self._take(new.kept, new.columns), X.shape
        seen, trend = own.recent.seen > 0, np.outer(new.times, own.traits[_DRIFT])
        Y = own.scale.to_model(own.transform.apply(X[new.order].astype(np.float64))) - trend
        found, ends = np.zeros((5, m, p)), np.flatnonzero(np.ediff1d(new.times, [1.0])) + 1
        assert own.memory
        if new.times[0] < 0:
            # A slope says where a path is going, and not where it was.
            own.memory.state.means[:, :, 1] = 0
        starts, date = np.append(0, ends), 0
        with own_threads():
            while date < len(ends):
                cuts, recent = starts[date : date + own.due + 1], own.recent
                assert own.memory
                _follow(
                    Y, cuts, new.units, new.waits, found, own.paths.parameters, own.traits,
                    own.precision, float(limit), *own.memory.state, own.memory.pending,
                    recent.scales, recent.weights, recent.seen, recent.idle, recent.pace,
                )  # fmt: skip
                date, due = date + own.due, own.due - (len(cuts) - 1)
                if not learn and date >= len(ends):
                    break
                own = replace(own, recent=recent.absorb(found[_ERROR, cuts[0] : cuts[-1]]), due=due)
                if not due:
                    if (gone := (recent.idle >= IDLE) & new.feed.is_admitted(p)).any():
                        own = own._take(np.arange(len(new.kept)), np.where(gone, -1, range(p)))
                    own = own._refreshed()
        found[_MEAN] += trend
        own.traits[_OFFSET] += own.traits[_DRIFT] * max(new.times[-1], 0)
        return own, found, seen

    def _refreshed(self) -> Tracker:
        """Correlations move slowly, and the more so in a series of very many dates."""
        recent, precision = self.recent, np.eye(len(self.precision))
        if len(old := np.flatnonzero(recent.seen >= YOUNG)):
            spectrum = recent.take(np.zeros(1, int), old).correlations()
            precision[np.ix_(old, old)] = spectrum.power(-1)
        due = max(YOUNG, len(old) // 10, min(int(recent.rows * recent.pace) // 200, 500))
        return replace(self, precision=precision, due=due)

    def _take(self, units: np.ndarray, columns: np.ndarray) -> Tracker:
        """A copy to move on, with these units and columns. At −1 is a newcomer, like its peers."""
        own, new = self, columns < 0
        if not np.array_equal(columns, np.arange(len(self.precision))):
            own = self._with_columns(columns)
        elif self.memory and units.min() >= 0:
            state = State(*(part.take(units, axis=1) for part in self.memory.state))
            return self._holding(Memory(state, self.memory.pending[units]), units, columns)
        means, covariances = state = own.paths.new_state(len(units))
        pending, known = np.zeros((len(units), len(columns), 2)), np.flatnonzero(units >= 0)
        if self.memory:
            to: Any = np.ix_(~new, known)
            at = np.ix_(columns[~new], units[known])
            means[to], covariances[to] = (part[at] for part in self.memory.state)
            pending[to[::-1]] = self.memory.pending[at[::-1]]
        return own._holding(Memory(state, pending), units, columns)

    def _holding(self, memory: Memory, units: np.ndarray, columns: np.ndarray) -> Tracker:
        recent = self.recent.take(units, columns)
        return replace(self, memory=memory, recent=recent, traits=self.traits.copy())

    def _with_columns(self, columns: np.ndarray) -> Tracker:
        new, peers = columns < 0, self.recent.seen >= min(self.recent.seen.max(), 1)
        moving = self.traits[_MOVING, peers].mean() > 0.5
        peers &= self.traits[_MOVING] == moving
        logged = moving and self.transform.logged[peers].mean() > 0.5
        peers &= (self.transform.logged == logged) | (not moving)
        # On logarithms the unit only shifts a column, so it is put far below any value.
        parts = [*vars(self.transform).values(), *vars(self.scale).values()]
        table = np.vstack([*parts, self.traits, self.paths.parameters.T])
        usual = np.median(table[:, peers], axis=1)
        usual[[0, 1, 4 + _OFFSET, 4 + _DRIFT, 4 + _FLOOR]] = 0, 1e-9 * logged, 0, 0, 0
        usual[11 + LEVEL] = _UNKNOWN if moving else WHITE[LEVEL]
        table = np.column_stack([table, usual]).take(columns, axis=1)
        precision = self.precision[np.ix_(columns, columns)] * np.outer(~new, ~new) + np.diag(new)
        return replace(
            self, transform=Transform(*table[:2]), scale=ColumnScale(*table[2:4]),
            traits=table[4:11], paths=Paths(table[11:].T.copy()), precision=precision,
        )  # fmt: skip


@kernel
def _follow(
    Y: np.ndarray, cuts: np.ndarray, units: np.ndarray, waits: np.ndarray, found: np.ndarray,
    parameters: np.ndarray, traits: np.ndarray, P: np.ndarray, limit: float, means: np.ndarray,
    covariances: np.ndarray, pending: np.ndarray, scales: np.ndarray, weights: np.ndarray,
    seen: np.ndarray, idle: np.ndarray, pace: float,
) -> None:  # fmt: skip
    """For each date between `cuts`: forecast all its rows, judge them, and learn from them."""
    p, most = Y.shape[1], np.max(cuts[1:] - cuts[:-1])
    cells, jumps, own, none = np.empty((p, 1, 1)), np.empty((p, 1)), parameters.copy(), np.zeros(1)
    forecast, gains = np.empty((p, 1, 1)), np.empty((p, 1, 4))
    bases, variances, deviations = np.empty((most, p)), np.empty((most, p)), np.empty((most, p))
    Z, explained, left = np.empty((most, p)), np.empty((most, p)), np.empty((most, p))
    kept, figures, shocks = np.empty((most, p), np.bool_), np.empty((most, 2)), np.empty((2, p))
    squares, work, aside = np.empty((2, p, p)), np.empty((4, p)), np.empty(p, np.intp)
    for date in range(len(cuts) - 1):
        first, count = cuts[date], cuts[date + 1] - cuts[date]
        shocks[:] = 0
        for a in range(count):
            i = first + a
            for j in range(p):
                cells[j, 0, 0], jumps[j, 0] = (
                    math.nan,
                    waits[i] * traits[_WANDER, j] * (seen[j] > 0),
                )
            run_filter(
                cells, parameters, units[i : i + 1], waits[i : i + 1], jumps, False, means,
                covariances, forecast, gains,
            )  # fmt: skip
            for j in range(p):
                bases[a, j], variances[a, j], level = forecast[j, 0, 0], gains[j, 0, 3], 0.0
                for h in range(COUNT):
                    level += weights[h] * scales[units[i], j, h]
                deviations[a, j] = max(math.sqrt(level * variances[a, j]), traits[_FLOOR, j], 1e-9)
                # For now, Z is the cell's step. A unit that has only just come shows none.
                Z[a, j] = Y[i, j] - traits[_OFFSET, j] - bases[a, j] if waits[i] else math.nan
        for j in range(p):
            if traits[_SHARE, j]:
                _add_steps(Z[:count, j], deviations[:count, j], shocks[:, j])
        for a in range(count):
            for j in range(p):
                total, others, share = shocks[0, j], shocks[1, j], traits[_SHARE, j]
                if Z[a, j] == Z[a, j]:
                    total, others = total - Z[a, j], others - 1
                share /= 1 + (others - 1) * share
                deviations[a, j] *= math.sqrt(1 + share)
                found[_MEAN, first + a, j] = traits[_OFFSET, j] + bases[a, j] + share * total
                Z[a, j] = (Y[first + a, j] - found[_MEAN, first + a, j]) / deviations[a, j]
                if seen[j] < YOUNG or variances[a, j] > _VAGUE:
                    Z[a, j] = math.nan
        judge_rows(Z[:count], explained, left, kept, figures, P, _DF, CUT, squares, work, aside)
        for j in range(p):
            share = traits[_SHARE, j]
            traits[_OFFSET, j] += shocks[0, j] * share / (1 + max(shocks[1, j] - 1, 0.0) * share)
        for a in range(count):
            i, level = first + a, (_DF + figures[a, 0]) / (_DF + kept[a].sum())
            for j in range(p):
                deviation, base = deviations[a, j], bases[a, j]
                error = (Y[i, j] - found[_MEAN, i, j]) / deviation
                # After a gap, the rest of the row speaks only for the error's last step.
                fresh = min(traits[_STEP, j] * max(waits[i], 1.0) / variances[a, j], 1.0)
                shared = explained[a, j] * math.sqrt(fresh)
                rest = left[a, j] ** 2 * fresh + 1 - fresh
                found[_MEAN, i, j] += shared * deviation
                found[_VARIANCE, i, j] = rest * deviation**2 * _DF / (_DF - 1)
                # The deviation of a column that has just come is itself in doubt.
                noise = math.sqrt(rest * (1 + _DF / max(seen[j], YOUNG)))
                noise = max(noise, traits[_FLOOR, j] / deviation)
                found[_SCORE, i, j] = score = (Z[a, j] - shared) / noise
                kept[a, j] = wrong = abs(score) >= limit
                error *= deviation / math.sqrt(variances[a, j])
                found[_ERROR, i, j] = error if variances[a, j] < _VAGUE else math.nan
                miss = Y[i, j] - found[_MEAN, i, j]
                # A column's first cell shows no error, but from then on the column is known.
                seen[j] = max(seen[j], 0.5 * (miss == miss and variances[a, j] > _VAGUE))
                if miss == miss and _confirms(
                    pending[units[i], j], miss * wrong, traits[_MOVING, j]
                ):
                    means[j, units[i], 0, 0] += miss
                    base, found[_SHIFT, i, j] = base + miss, miss
                    found[_SCORE, i, j], found[_ERROR, i, j] = 0.0, math.nan
                cells[j, 0, 0], own[j, NOISE] = Y[i, j] - traits[_OFFSET, j], parameters[j, NOISE]
                if wrong or miss != miss:
                    # What the rest of the row explains of the cell is a noisy reading of it.
                    told = min(max(fresh * (1 - left[a, j] ** 2 / level), 1e-6), 0.99)
                    cells[j, 0, 0] = base + shared * deviation / told
                    own[j, NOISE] += variances[a, j] * (1 / told - 1)
                jumps[j, 0] = 0.0
            run_filter(
                cells,
                own,
                units[i : i + 1],
                none,
                jumps,
                False,
                means,
                covariances,
                forecast,
                gains,
            )
        rows = slice(first, first + count)
        standardise_rows(found[_ERROR][rows], kept, units[rows], scales, weights, seen, idle, pace)


@inner
def _add_steps(steps: np.ndarray, deviations: np.ndarray, sums: np.ndarray) -> None:
    """Sum and count the units' steps, once each is clipped in place to lie near their middle."""
    middle = 0.0
    for turn in range(_TURNS + 1):
        total = count = 0.0
        for a in range(len(steps)):
            if steps[a] == steps[a]:
                reach = CUT * deviations[a]
                step = min(max(steps[a], middle - reach), middle + reach)
                total, count = total + step, count + 1
                if turn == _TURNS:
                    steps[a] = step
        middle, sums[0], sums[1] = total / count if count > 2 else 0.0, total, count


@inner
def _confirms(pending: np.ndarray, miss: float, moving: float) -> bool:
    """Note a cell's `miss`, or 0 if it was not flagged; and say whether it confirms a shift.

    A path has shifted if a second flagged cell lies nearer to the first than to the path. Noise has
    runs of large values, so its mean has shifted only if three agree closely.
    """
    agrees = abs(miss - pending[0]) < abs(miss) * (1.0 if moving else 1 / 3)
    pending[0], pending[1] = miss, pending[1] + 1 if agrees else 0.0
    if pending[1] < (1 if moving else 2):
        return False
    pending[0] = pending[1] = 0.0
    return True
