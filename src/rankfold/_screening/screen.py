"""Everything that judges a row. It holds parameters only, so it can be saved without the data.

A block of rows goes through three stages: the model's `residuals`, then `level`, which evens the
scores out, then `mark`, which raises those of cells that are wrong whatever the model says.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from rankfold._core.elsewhere import Elsewhere, fetch
from rankfold._core.parameters import POSITIVE, Saved
from rankfold._description.codes import coded
from rankfold._description.description import Description, joined
from rankfold._description.encoding import Standardisation
from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._models.cell_test import CUT, Threshold
from rankfold._models.components.model import ComponentModel
from rankfold._models.components.noise import live_rows
from rankfold._models.paths.tracker import WIDEST
from rankfold._models.protocols import Observed
from rankfold._models.student.regression import Regression
from rankfold._screening.choice import Chosen, learning_sample
from rankfold._screening.events import Events, RowRule, causes, column_events, event_bars
from rankfold._screening.series import Series
from rankfold._screening.shifts import Populations
from rankfold._stats.quantiles import column_quantiles

# Under this many cells, handing rows to the threads costs more than splitting them.
_SMALL_BATCH = 2**13
# About the threshold of a table of Gaussian noise with one bad cell.
_LONE_ERROR = 5.0
# A column's scores are measured this far from each end, where a Gaussian's lie so far out.
_END, _GAUSSIAN_END = 0.03, 1.881
BEYOND_DOUBT = 8.0
# In a column that is largely noise, the rest of the row leaves this share of the deviation.
_NOISY = 0.25


@dataclass(frozen=True, eq=False)
class Screen:
    """Rows follow `model` once `encoding` has standardised them.

    Attributes
    ----------
    description
        The columns, with the values that each can take.
    widths
        What each column's negative and positive scores are divided by (2 × n), if anything.
    rule, broken
        What makes a row an event, and the columns that are events.
    series
        None unless the rows are in order.
    populations
        The groups of cells that moved together in the fitted rows, and may do so in new ones.
    by_path, followed
        The columns that were judged by their paths, and those whose new cells a tracker judges.
    """

    description: Description
    encoding: Annotated[Standardisation, Saved(sizes={"p": "n"})]
    model: ComponentModel | Regression
    widths: Annotated[np.ndarray | None, Saved("2 n", POSITIVE)]
    rule: RowRule
    broken: Annotated[Events, Saved(sizes={"along": "n"})]
    threshold: Threshold
    series: Series | None = None
    populations: Populations | None = None
    by_path: Annotated[np.ndarray | None, Saved("n", dtype="bool")] = None
    followed: Annotated[np.ndarray | None, Saved("n", dtype="bool")] = None

    @classmethod
    def of(cls, X: Any, description: Description, chosen: Chosen, rate: float) -> Screen:
        """Learn what is usual for the rows of X, in any place. The threshold is not yet set."""
        rows, (encoding, model, fitted) = learning_sample(X.shape), chosen[:3]
        cells, A, scores, scales = (fetch(part, rows) for part in (X, *fitted[:3]))
        rule, broken = RowRule(np.zeros(fitted.turn.shape[1]), model.breadth), Events.joined([])
        widths = None
        # An exact split explains every row and column, however large.
        if not chosen.exact:
            live = live_rows(cells, encoding.decode(0 * encoding.center))
            rule = rule.learn(A[live] @ fitted.turn, scales[live, 0])
            broken = column_events(model) if isinstance(model, ComponentModel) else broken
            widths = _column_widths(np.where(description.nominal, np.nan, scores), chosen.factors)
        if len(at := broken.positions):
            widths = np.ones((2, X.shape[1])) if widths is None else widths
            widths[:, at] = event_bars(scores[:, at].T, model.rank)
        # On logarithms no cell is 0, so a replacement stops at the least one.
        least = np.fmax(np.fmin.reduce(encoding.hide(cells)), 0)
        low = np.where((description.low == 0) & encoding.transform.logged, least, description.low)
        description = replace(description, low=np.where(description.worded, description.low, low))
        unset = Threshold(math.inf, rate, math.inf, 1.0)
        return cls(description, encoding, model, widths, rule, broken, unset)

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return len(self.rule.middle) == self.model.turn.shape[1]

    @property
    def heavy_tailed(self) -> bool:
        """Whether sound cells may reach the threshold more often than its rate says."""
        return self.threshold.at_heaviest or self.widths is not None or self.in_time

    @property
    def in_time(self) -> bool:
        """Whether a cell is judged by the rows around it too."""
        return self.series is not None or self.by_path is not None

    @property
    def unlearnt(self) -> np.ndarray:
        """The columns of numbers that the fitted rows never varied in, and so cannot judge."""
        return self.encoding.muted & ~self.description.nominal

    def numbers(self, X: np.ndarray) -> np.ndarray:
        """A copy of the cells that a path can read, with gaps for the others."""
        unread = (self.encoding.mass == X) | self.encoding.is_wrong(X)
        unread |= self.description.nominal | self.description.timing
        return np.where(unread, math.nan, X).astype(np.float64, copy=False)

    def to_follow(self) -> np.ndarray | None:
        """The columns with a path, and those that are largely noise, whose size changes with time.

        A moving scale would blur a close relation between columns, or a category's effect.
        """
        model = self.model
        noisy = (model.errors > _NOISY * model.spreads) & (not getattr(model, "categories", ()))
        found = noisy & ~self.encoding.muted if self.by_path is None else noisy | self.by_path
        return found if len(found) <= WIDEST else None

    def widened(self, description: Description) -> Screen:
        """For a tracker's columns: also those that came later, or that had never varied."""
        count, followed = len(description.kinds) - len(self.unlearnt), self.followed
        if followed is None or not (count or self.unlearnt.any()):
            return self
        wide = Standardisation.centring(description, description.center)
        own = replace(self.encoding, muted=self.description.nominal, codes=None)
        more = wide.take(slice(len(followed), None))
        return replace(
            self,
            description=description,
            encoding=replace(own, codes=wide.codes, **joined(own, more)),
            series=self.series and self.series.widened(count),
            followed=np.append(followed | self.unlearnt, np.ones(count, bool)),
        )

    def level(
        self, rows: range, X: np.ndarray, A: np.ndarray, scores: np.ndarray, scales: np.ndarray,
        B: np.ndarray, turn: np.ndarray,
    ) -> list[Events]:  # fmt: skip
        """Even a block's scores out, in place, and return its events."""
        if self.widths is not None:
            scores /= np.where(scores < 0, *self.widths)
        if (transform := self.encoding.transform).logged.any():
            # A logarithm squeezes a long tail, and with it the errors that fall there. Their odds
            # against a true value are those of the score, times the squeeze.
            squeeze = transform.log_slopes(self.encoding.decode(A @ B)) - transform.log_slopes(X)
            scores[...] = np.copysign(np.hypot(scores, np.sqrt(2 * squeeze.clip(0))), scores)
        weights = A @ turn
        if not len(at := np.flatnonzero(self.rule.breaks(weights, scales[:, 0]))):
            return []
        (measured, used), middle = scales[at].T, self.rule.middle @ self.model.basis[: len(turn.T)]
        distances = (self.encoding.encode(X[at]) - middle) / self.model.spreads
        errors = np.abs(scores[at]) * used[:, np.newaxis]
        cells = causes(np.fmax(np.abs(distances), errors))
        scores[at] /= event_bars(scores[at], self.model.rank)[:, np.newaxis]
        size = self.rule.sizes(weights[at], measured) / self.rule.size.typical
        return [Events(at + rows.start, measured / self.rule.noise.typical, size, cells)]

    def mark(
        self, rows: range, X: np.ndarray, A: np.ndarray, scores: np.ndarray,
        B: np.ndarray, events: np.ndarray, stale: Any = None,
    ) -> None:  # fmt: skip
        """Raise the scores of impossible values, of leaps and of `stale` cells, in place."""
        limit = self.threshold.score
        if self.description.keys:
            # A time says where a row is, and is not its to get wrong.
            scores[:, self.description.timing] = math.nan
        if len(events):
            # Many errors lower the threshold, but say nothing of the cells of an event.
            at = events[(rows.start <= events) & (events < rows.stop)] - rows.start
            scores[at] *= min(limit / _LONE_ERROR, 1)
        if self.encoding.hides:
            wrong = np.nonzero(self.encoding.is_wrong(X))
            scores[wrong] = np.copysign(2 * limit, X[wrong] - self.description.center[wrong[1]])
        if self.series and len(at := self.series.may_leap(X)):
            expected = self.encoding.decode(A[at] @ B)
            leaps = self.series.leaps(X[at], expected, limit) & ~(np.abs(scores[at]) >= limit)
            scores[at] = np.where(leaps, np.copysign(limit, X[at] - expected), scores[at])
        if stale is not None:
            own = (rows.start <= stale[0]) & (stale[0] < rows.stop)
            cells = stale[0][own] - rows.start, stale[1][own]
            scores[cells] = np.copysign(np.fmax(np.abs(scores[cells]), limit), scores[cells])

    def replacements(self, X: np.ndarray, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        """What the model expects of a block, as values that its columns can take."""
        found = self.description
        values, errors = self.encoding.decode(A @ B), self.model.errors
        noise = np.append(errors, np.zeros(len(B.T) - len(errors))) * self.encoding.scale
        values = values.clip(*found.support(slice(None), values, noise))
        if (mostly := (found.share > 0.5) & ~np.isnan(self.encoding.mass)).any():
            # The model knows only the other values, which are the exception.
            np.copyto(values, self.encoding.mass, where=np.isnan(X) & mostly, casting="same_kind")
        return self.possible(values)

    def possible(self, values: np.ndarray) -> np.ndarray:
        """Round values to whole numbers and to levels, in place, where their columns hold those."""
        if (found := self.description).whole.any():
            np.rint(values, out=values, where=found.whole)
        for j in found.levels:
            values[:, j] = found.nearest_level(values[:, j], j)
        return values

    def split(self, rows: Any) -> tuple[Any, Any]:
        """The signal of rows that are each judged alone, and their outliers' distances from it."""
        parts = allocate(rows, dtype=rows.dtype), allocate(rows, dtype=rows.dtype)
        if rows.size < _SMALL_BATCH and not isinstance(rows, Elsewhere):
            self._split_block(rows, *parts)
        else:
            sum_blocks(self._split_block, [rows, *parts], writes=parts, min_rows=1)
        return parts

    def _split_block(self, X: np.ndarray, low_rank: np.ndarray, sparse: np.ndarray) -> None:
        A, scores, *scales = self.model.condition(Observed(self.encoding.encode(X))).residuals()
        B, turn = self.model.basis, self.model.turn
        rows = range(len(X))
        events = self.level(rows, X, A, scores, np.column_stack(scales), B, turn)
        if self.series:
            scores /= self.series.lone_levels
        self.mark(rows, X, A, scores, B, events[0].positions if events else np.empty(0))
        flags = np.abs(scores) >= self.threshold.score
        if self.by_path is not None:
            # Levels drift apart, so without its past a cell is wrong only if it is wildly so.
            flags &= ~self.by_path | (np.abs(scores) > BEYOND_DOUBT**2)
        for j, low, high in zip(*self.populations or (), strict=True):
            flags[:, j] &= (
                (scores[:, j] < low) | (scores[:, j] > high) | coded(X, self.encoding.codes)[:, j]
            )
        self.split_fitted(X, A, flags, low_rank, sparse, B)

    def split_fitted(
        self, X: np.ndarray, A: np.ndarray, flags: np.ndarray,
        low_rank: np.ndarray, sparse: np.ndarray, B: np.ndarray,
    ) -> None:  # fmt: skip
        """Write a block's signal, and its flagged cells' distances from it."""
        # A tied value is not read, so it is its own signal.
        low_rank[...] = np.where(self.encoding.mass == X, X, self.encoding.decode(A @ B))
        if (replaced := (flags != 0) | (X != X)).any():
            np.copyto(low_rank, self.replacements(X, A, B), where=replaced, casting="same_kind")
        sparse[...] = np.where(flags, X - low_rank, 0)


def _column_widths(scores: np.ndarray, plain: bool) -> np.ndarray | None:
    """How much further each column's low and high scores reach than a Gaussian's (2 × n).

    Where `plain` components suit the data, its noise is taken to be Gaussian. Errors that fall at
    random then widen all the columns alike, so some column must exceed the others beyond chance.
    """
    seen, sound, far, beyond = sum_blocks(_count_tails, [scores], min_rows=16)
    usual = seen * np.median(far / np.maximum(seen, 1), axis=1, keepdims=True)
    wider = (far > usual + 4 * np.sqrt(usual + 1) + seen / 100) & (beyond > _END * sound)
    if plain and not wider.any():
        return None
    scores = np.where(np.abs(scores) < BEYOND_DOUBT, scores, np.nan)
    widths = column_quantiles(scores, [_END, 1 - _END]) / [[-_GAUSSIAN_END], [_GAUSSIAN_END]]
    return np.maximum(widths, 1)


def _count_tails(scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each column's scores; its sound ones; and those past the cut and the end, on each side."""
    sound = np.abs(scores) < BEYOND_DOUBT

    def count(cells: np.ndarray) -> np.ndarray:
        return cells.sum(axis=0, dtype=np.int32)

    def past(bar: float) -> np.ndarray:
        return np.array([count(sound & (scores < -bar)), count(sound & (scores > bar))])

    return count(scores == scores), count(sound), past(CUT), past(_GAUSSIAN_END)
