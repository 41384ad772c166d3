"""Everything that judges a row. It holds parameters only, so it can be saved without the data.

A block of rows goes through three stages: the model's `condition`, then `level`, which evens the
scores out, then `mark`, which raises those of cells that are wrong whatever the model says.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rankfold._columns.schema import Schema
from rankfold._core.elsewhere import Elsewhere
from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._screening.component_model import ComponentModel
from rankfold._screening.events import Events, RowRule, causes, event_bars
from rankfold._screening.series import Series
from rankfold._screening.shapes import Shapes
from rankfold._screening.stale import Runs
from rankfold._screening.student_model import StudentModel
from rankfold._screening.threshold import Threshold

# Under this many cells, handing rows to the threads costs more than splitting them.
_SMALL_BATCH = 2**13
# About the threshold of a table of Gaussian noise with one bad cell.
_LONE_ERROR = 5.0


class Fitted(NamedTuple):
    """Rows against a model, in any place. What it expects of them is `A @ B`.

    `scales` has each row's noise level as measured, and as used for its `scores`. `A @ turn` are
    the weights that a `RowRule` reads.
    """

    A: Any
    scores: Any
    scales: Any
    B: np.ndarray
    turn: np.ndarray


@dataclass(frozen=True, eq=False)
class Screen:
    """Rows follow `model` once `shapes` has encoded them.

    Attributes
    ----------
    schema, whole
        The columns, with the values that each can take, and which hold only whole numbers.
    widths
        What each column's negative and positive scores are divided by (2 × n), if anything.
    rule, broken
        What makes a row an event, and the columns that are events.
    series
        None unless the rows are in order.
    """

    schema: Schema
    whole: np.ndarray
    shapes: Shapes
    model: ComponentModel | StudentModel
    widths: np.ndarray | None
    rule: RowRule
    broken: Events
    threshold: Threshold
    series: Series | None = None

    @property
    def heavy_tailed(self) -> bool:
        """Whether sound cells may reach the threshold more often than its rate says."""
        return self.threshold.at_heaviest or self.widths is not None or self.series is not None

    def level(
        self, rows: range, X: np.ndarray, A: np.ndarray, scores: np.ndarray, scales: np.ndarray,
        B: np.ndarray, turn: np.ndarray,
    ) -> list[Events]:  # fmt: skip
        """Even a block's scores out, in place, and return its events."""
        if self.widths is not None:
            scores /= np.where(scores < 0, *self.widths)
        if self.shapes.bend.bent.any():
            # A logarithm squeezes a long tail, and with it the errors that fall there. Their odds
            # against a true value are those of the score, times the squeeze.
            squeeze = self.shapes.log_slopes(self.shapes.decode(A @ B)) - self.shapes.log_slopes(X)
            scores[...] = np.copysign(np.hypot(scores, np.sqrt(2 * squeeze.clip(0))), scores)
        weights = A @ turn
        if not len(at := np.flatnonzero(self.rule.breaks(weights, scales[:, 0]))):
            return []
        (measured, used), middle = scales[at].T, self.rule.middle @ self.model.basis[: len(turn.T)]
        distances = (self.shapes.encode(X[at]) - middle) / self.model.spreads
        errors = np.abs(scores[at]) * used[:, np.newaxis]
        cells = causes(np.fmax(np.abs(distances), errors))
        scores[at] /= event_bars(scores[at], self.model.rank)[:, np.newaxis]
        size = self.rule.sizes(weights[at], measured) / self.rule.size.typical
        return [Events(at + rows.start, measured / self.rule.noise.typical, size, cells)]

    def mark(
        self, rows: range, X: np.ndarray, A: np.ndarray, scores: np.ndarray,
        B: np.ndarray, events: np.ndarray, stale: Runs | None = None,
    ) -> None:  # fmt: skip
        """Raise the scores of impossible values, of leaps and of `stale` cells, in place."""
        limit = self.threshold.score
        if len(events):
            # Many errors lower the threshold, but say nothing of the cells of an event.
            at = events[(rows.start <= events) & (events < rows.stop)] - rows.start
            scores[at] *= min(limit / _LONE_ERROR, 1)
        if self.shapes.bounded:
            scores[self.shapes.least > X] = -2 * limit
        if self.series and len(at := self.series.may_leap(X)):
            expected = self.shapes.decode(A[at] @ B)
            leaps = self.series.leaps(X[at], expected, limit) & ~(np.abs(scores[at]) >= limit)
            scores[at] = np.where(leaps, np.copysign(limit, X[at] - expected), scores[at])
        if stale and len(stale.starts):
            cells = stale.cells(rows)
            scores[cells] = np.copysign(np.fmax(np.abs(scores[cells]), limit), scores[cells])

    def replacements(self, X: np.ndarray, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        """What the model expects of a block, as values that its columns can take."""
        schema = self.schema
        values = self.shapes.decode(A @ B).clip(schema.low, schema.high)
        if (mostly := self.shapes.share > 0.5).any():
            # The model knows only the other values, which are the exception.
            np.copyto(values, self.shapes.mass, where=np.isnan(X) & mostly, casting="same_kind")
        if self.whole.any():
            np.rint(values, out=values, where=self.whole)
        for j, levels in schema.levels.items():
            values[:, j] = levels[((levels[1:] + levels[:-1]) / 2).searchsorted(values[:, j])]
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
        _, A, scores, *scales = self.model.condition(self.shapes.encode(X))
        B, turn = self.model.basis, self.model.turn
        rows = range(len(X))
        events = self.level(rows, X, A, scores, np.column_stack(scales), B, turn)
        if self.series:
            scores /= self.series.lone_levels
        self.mark(rows, X, A, scores, B, events[0].positions if events else np.empty(0))
        self.split_fitted(X, A, np.abs(scores) >= self.threshold.score, low_rank, sparse, B)

    def split_fitted(
        self, X: np.ndarray, A: np.ndarray, flags: np.ndarray,
        low_rank: np.ndarray, sparse: np.ndarray, B: np.ndarray,
    ) -> None:  # fmt: skip
        """Write a block's signal, and its flagged cells' distances from it."""
        # A tied value is not read, so it is its own signal.
        low_rank[...] = np.where(self.shapes.mass == X, X, self.shapes.decode(A @ B))
        if (replaced := (flags != 0) | (X != X)).any():
            np.copyto(low_rank, self.replacements(X, A, B), where=replaced, casting="same_kind")
        sparse[...] = np.where(flags, X - low_rank, 0)


def condition(X: Any, shapes: Shapes, model: ComponentModel | StudentModel) -> Fitted:
    """Fit rows, in any place, to a model that is already learnt."""

    def step(X: np.ndarray, A: np.ndarray, scores: np.ndarray, scales: np.ndarray) -> None:
        _, A[...], scores[...], scales[:, 0], scales[:, 1] = model.condition(shapes.encode(X))

    parts = [allocate(X, width) for width in (len(model.basis), None, 2)]
    sum_blocks(step, [X, *parts], writes=parts, min_rows=8)
    return Fitted(parts[0], parts[1], parts[2], model.basis, model.turn)
