"""Rows in order: a column's noise follows its recent level, and frozen values are stale.

    variance[t] = 0.1 + 0.9 × an exponentially weighted mean of the column's squared scores

as in RiskMetrics. A run of one value is stale if it is too long for its column's rate of repeats.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from rankfold._core.elsewhere import Elsewhere, fetch
from rankfold._core.parameters import POSITIVE, Saved, index
from rankfold._description.description import joined
from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._engine.jit import kernel
from rankfold._stats.quantiles import median_and_mad
from rankfold._stats.sampling import sample

# A run is stale if the column's habit would start one as long in fewer than this share of its rows.
_CHANCE = 1e-5
# A column is one of steps, as a policy rate is, if its repeats go on as often as this, or if half
# as much of it lies in long runs.
_STICKY = 0.4
_NEVER = 2**40


class Runs(NamedTuple):
    """Each run's column, first row, length and value. Rows before a batch count back from −1."""

    columns: Annotated[np.ndarray, index("runs", "n")]
    starts: Annotated[np.ndarray, Saved("runs", -_NEVER, _NEVER, dtype="int")]
    lengths: Annotated[np.ndarray, Saved("runs", 1, _NEVER, dtype="int")]
    values: Annotated[np.ndarray, Saved("runs")]

    @classmethod
    def none(cls) -> Runs:
        places = np.empty(0, np.int64)
        return cls(places, places, places, np.empty(0))

    def only(self, chosen: np.ndarray) -> Runs:
        return Runs(*[part[chosen] for part in self])

    def cells(
        self, by_date: np.ndarray | None = None, lengths: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The frozen cells. A run's first value was news, unless 0: a frozen price's return.

        Their rows are the table's own, if the runs count theirs in the order `by_date`.
        With `lengths`, only those by which each run was that long, and so known to be stale.
        """
        sound = self.values != 0 if lengths is None else lengths[self.columns] - 1
        first = np.maximum(self.starts + sound, 0)
        counts = np.maximum(self.starts + self.lengths - first, 0)
        offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        dates = np.repeat(first, counts) + offsets
        return dates if by_date is None else by_date[dates], np.repeat(self.columns, counts)


class Repeats(NamedTuple):
    """For each column: the cells that repeat the one above, and the runs of just two and three."""

    rows: int
    cells: np.ndarray
    pairs: np.ndarray
    triples: np.ndarray

    @classmethod
    def of(cls, X: Any) -> Repeats:
        return cls(len(X), *sum_blocks(_count_repeats, [X]))

    @property
    def in_long_runs(self) -> np.ndarray:
        return self.cells - self.pairs - 2 * self.triples

    def stale_lengths(self, eligible: Any = True) -> np.ndarray:
        """Those of `chance_lengths`, but for the columns that lie largely in long runs."""
        return self.chance_lengths(eligible & (self.in_long_runs <= _STICKY / 2 * self.rows))

    def chance_lengths(self, eligible: Any) -> np.ndarray:
        """The length that no run reaches, if runs begin, and then go on, at steady rates.

        The rates are read from the short runs, which a freeze does not add to.
        """
        # With few runs to go by, one in ten is taken to go on.
        go_on = np.minimum((self.triples + 1) / (self.pairs + 10), _STICKY)
        begin = (self.pairs + 0.5) / (self.rows + 1) / (1 - go_on)
        lengths = 2 + np.ceil(np.log(_CHANCE / begin) / np.log(go_on))
        return np.where(eligible & (go_on < _STICKY), lengths.clip(3), _NEVER).astype(np.int64)


def _count_repeats(X: np.ndarray) -> np.ndarray:
    if not (same := _same(X)).any():
        return np.zeros((3, X.shape[1]), np.intp)
    same = np.pad(same, ((0, 2), (0, 0)))
    begins = same[1:-2] & ~same[:-3]
    found = same, begins & ~same[2:-1], begins & same[2:-1] & ~same[3:]
    return np.stack([each.sum(axis=0) for each in found])


def find_runs(X: Any, lengths: np.ndarray, before: Runs) -> tuple[Runs, Runs]:
    """The stale runs, and those still open at the last row. `before` were open before the first."""
    pieces = [before, *sum_blocks(_runs_in, [range(len(X)), X], lengths)]
    runs = Runs(*map(np.concatenate, zip(*pieces, strict=True)))
    columns, starts, counts, values = runs = runs.only(np.lexsort([runs.starts, runs.columns]))
    go_on = (values[1:] == values[:-1]) & (columns[1:] == columns[:-1])
    if (go_on := go_on & (starts[1:] == (starts + counts)[:-1])).any():
        heads = np.flatnonzero(np.append(True, ~go_on))
        runs = runs.only(heads)._replace(lengths=np.add.reduceat(counts, heads))
    last = (runs.starts + runs.lengths == len(X)) & (runs.values == runs.values)
    still = runs.only(last & (lengths[runs.columns] < _NEVER))
    stale = (runs.lengths >= lengths[runs.columns]) & (runs.starts + runs.lengths > 0)
    return runs.only(stale), still._replace(starts=-still.lengths)


def _runs_in(rows: range, X: np.ndarray, lengths: np.ndarray) -> list[Runs]:
    """A block's long runs, and those at its edges, which may go on in the next."""
    columns, starts = np.nonzero(~_same(X).T)
    counts = np.ediff1d(columns * len(X) + starts, [len(X) - starts[-1]])
    kept = (counts >= lengths[columns]) | (starts == 0) | (starts + counts == len(X))
    columns, starts = columns[kept], starts[kept]
    return [Runs(columns, starts + rows.start, counts[kept], X[starts, columns].astype(float))]


def _same(X: np.ndarray) -> np.ndarray:
    """The cells that repeat the one above. A whole row that does is a holiday or a duplicate."""
    same = np.zeros_like(X, bool)
    np.equal(X[1:], X[:-1], out=same[1:])
    if X.shape[1] > 2 and same.any():
        same[10 * same.sum(axis=1) > 9 * (X == X).sum(axis=1)] = False
    return same


# A column's variance is this share of its mean square over about 25 rows, and the rest its long-run
# one. On daily returns, half or twice that memory finds errors as well.
_RECENT, _DECAY = 0.9, 0.96
# One row counts for at most the first of these, in deviations, and not at all past the second:
# a long run of errors must not become the level.
_CLIP, _IGNORED = 3.0, 7.0
# A spell of large scores is sought over this many rows.
_LAG = 8
# Without dates, a value that lasts for over this share of the rows is a group's, and is not frozen.
_BRIEF = 0.03
# New rows are held to the habits of this many of the last fitted rows.
_LAST_ROWS = 1000
# What a simple return can lose, in logarithms, that the rest of its row does not explain, and still
# be taken for a day's move. A three-for-two split loses 0.41.
_LARGEST_MOVE = 0.3


@dataclass(frozen=True, eq=False)
class Series:
    """The state of the columns after the last fitted row. Each array has one entry a column.

    `variance` is the recent mean square of its scores, and `least` the lowest that is believed.
    A run of `stale_from` equal values is stale; `open_runs` are those that the last row is in.
    `returns` is the deviation of a column that looks like simple returns, and otherwise 0.
    """

    variance: Annotated[np.ndarray, Saved("n", 0, dtype="float64")]
    least: Annotated[np.ndarray, Saved("n", POSITIVE)]
    stale_from: Annotated[np.ndarray, Saved("n", 2, _NEVER, dtype="int")]
    open_runs: Runs
    returns: Annotated[np.ndarray, Saved("n", 0)]

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return np.array_equal(self.open_runs.starts, -self.open_runs.lengths)

    def to_save(self, data: bool) -> Series:
        """Without the data, a last value is kept only if it is 0, or is known to be stale."""
        runs = self.open_runs
        stale = runs.lengths >= self.stale_from[runs.columns]
        return replace(self, open_runs=runs.only((runs.values == 0) | stale | data))

    def widened(self, count: int) -> Series:
        """With so many more columns, in which nothing is stale or leaps."""
        ones = np.ones(count)
        more = Series(ones, ones, np.full(count, _NEVER), Runs.none(), 0 * ones)
        return replace(self, **joined(self, more))

    @classmethod
    def of(
        cls, X: Any, scores: Any, numbers: np.ndarray, smooth: np.ndarray, sure: bool
    ) -> tuple[Series | None, Runs]:
        """Find the stale runs, and divide the scores by their local levels, if rows are in order.

        `numbers` marks the columns that are not categories, and `smooth` those whose noise has no
        floor. The order is `sure` if it was dated or declared. Otherwise it counts only if the
        scores come in spells, or a value freezes.
        """
        m, n = X.shape
        repeats = Repeats.of(X)
        # Where values hardly ever repeat, a run of them shows that the order means something.
        rare = repeats.pairs + repeats.triples <= max(1, 0.002 * m)
        frozen = rare & (repeats.in_long_runs > 3) & (repeats.stale_lengths() < m)
        clustered = _clusters(scores)
        if not (sure or frozen.any() or clustered):
            return None, Runs.none()
        last = fetch(X, np.arange(max(m - _LAST_ROWS, 0), m) if m > _LAST_ROWS else None)
        middle, deviation = median_and_mad(last)
        returns = deviation * ((np.abs(middle) < deviation / 2) & (deviation < 0.1))
        # Rows may be merely sorted, and then like ones stand together without being stale.
        brief = rare & (repeats.in_long_runs <= max(_BRIEF * m, _LAG))
        eligible = numbers & (sure | brief | (returns > 0))
        if not (sure or (frozen & eligible).any() or clustered):
            return None, Runs.none()
        stale, open_runs = find_runs(X, repeats.stale_lengths(eligible), Runs.none())
        least = np.where(clustered & smooth & (repeats.cells <= 0.1 * m), 1 - _RECENT, 1.0)
        lengths = Repeats.of(last).stale_lengths(eligible)
        series = cls(np.ones(n), least, lengths, open_runs, returns)
        return replace(series, variance=series.follow(scores, both_ways=True)), stale

    def follow(self, scores: Any, *, both_ways: bool = False) -> np.ndarray:
        """Divide scores by their local levels, in place, and return the last variances.

        New rows are judged by the rows before them, and fitted ones by those on both sides.
        """
        if isinstance(scores, Elsewhere):
            # Chunks are worked on apart, so each starts from the long-run level.
            blocks = [range(len(scores)), scores]
            return sum_blocks(self._follow_block, blocks, both_ways, writes=[scores])[-1]
        return self._follow_block(range(len(scores)), scores, both_ways)[0]

    def _follow_block(self, rows: range, scores: np.ndarray, both_ways: bool) -> list[np.ndarray]:
        variance = np.ones(len(self.least)) if rows.start else self.variance.copy()
        levels = allocate(scores)
        levels[...] = 0
        cells, out = np.asarray(scores), np.asarray(levels)
        _add_variances(cells, variance, out, 1)
        if both_ways:
            _add_variances(cells, np.ones(len(variance)), out, -1)
        sum_blocks(_divide, [cells, out], 1 + both_ways, self.least, min_rows=1)
        return [variance]

    @property
    def df(self) -> float:
        """The degrees of freedom of a local level, whose own error gives the scores a tail."""
        return (1 + _DECAY) / (1 - _DECAY) / _RECENT**2 if (self.least < 1).any() else np.inf

    @property
    def lone_levels(self) -> np.ndarray:
        """The levels of a row that may be from any time: the recent ones, where they are high."""
        return np.sqrt(np.maximum(1 - _RECENT + _RECENT * self.variance, 1))

    def leaps(self, X: np.ndarray, expected: np.ndarray, threshold: float) -> np.ndarray:
        """The returns that are too large for any day, however wild their column has lately been."""
        with np.errstate(invalid="ignore", divide="ignore"):
            moves = np.abs(np.log1p(X.clip(-1)) - np.log1p(expected.clip(-0.9)))
        moves[:, self.returns == 0] = np.nan
        usual = np.abs(np.hypot(*median_and_mad(moves.T.clip(max=100))))[:, np.newaxis]
        return moves > np.maximum(threshold * np.maximum(self.returns, usual), _LARGEST_MOVE)

    def may_leap(self, X: np.ndarray) -> np.ndarray:
        """The rows that `leaps` need look at."""
        return np.flatnonzero(((np.abs(X) > _LARGEST_MOVE / 2) & (self.returns > 0)).any(axis=1))


def _clusters(scores: Any) -> bool:
    """Whether the sizes of a column's scores foretell those of the next rows, beyond chance.

    If their signs do too, then like rows stand together, and it is not the noise that changes.
    """
    m, n = scores.shape
    if m < 8 * _LAG:
        return False
    columns = sample(n, 128)
    rows = np.arange(max(m - 2**16 // len(columns), 0), m)
    scores = fetch(scores, rows if len(rows) < m else None)[:, columns]
    seen = np.abs(scores) < _IGNORED
    scores = np.where(seen, scores.clip(-_CLIP, _CLIP), 0)
    totals, squares = _persistence(np.abs(scores), seen)
    if not _beyond_chance(totals, squares):
        return False
    drifts, variances = _persistence(scores, seen)
    steady = drifts <= 2 * variances**0.5
    return _beyond_chance(totals[steady], squares[steady])


def _persistence(values: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's sum of products of a value with the few before it, and that sum's variance."""
    values = (values - values.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen
    sums = np.cumsum(values, axis=0)
    products = values[_LAG + 1 :] * (sums[_LAG:-1] - sums[: -_LAG - 1])
    return products.sum(axis=0), np.einsum("ij,ij->j", products, products)


def _beyond_chance(totals: np.ndarray, squares: np.ndarray) -> bool:
    return bool(totals.sum() > 5 * squares.sum() ** 0.5 or (totals > 5 * squares**0.5).any())


def local_variances(scores: np.ndarray) -> np.ndarray:
    """Each cell's, as the rows on both sides of it foretell it."""
    variances = np.zeros(scores.shape)
    for way in 1, -1:
        _add_variances(scores, np.ones(scores.shape[1]), variances, way)
    return variances / 2


def _divide(scores: np.ndarray, variances: np.ndarray, count: int, least: np.ndarray) -> None:
    scores /= np.sqrt(np.maximum(variances / count, least))


@kernel
def _add_variances(scores: np.ndarray, recent: np.ndarray, out: np.ndarray, way: int) -> None:
    """Add to `out` each cell's variance as the rows before it foretell it, going either `way`."""
    for step in range(len(scores)):
        i = step if way > 0 else len(scores) - 1 - step
        for j in range(len(recent)):
            variance, square = 1 - _RECENT + _RECENT * recent[j], scores[i, j] ** 2
            out[i, j] += variance
            if square < _IGNORED**2 * max(variance, 1.0):
                recent[j] += (1 - _DECAY) * (min(square, _CLIP**2 * variance) - recent[j])
