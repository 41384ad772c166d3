"""What a screen finds in some rows: those that it was learnt from, or new ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfold._approximate.rank_choice import RankChoice
from rankfold._core.elsewhere import Elsewhere, fetch
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.cells import cellwise, where
from rankfold._engine.threads import own_threads
from rankfold._engine.tiles import map_tiles, pick
from rankfold._screening.component_model import ComponentModel
from rankfold._screening.events import Events
from rankfold._screening.factors import Start
from rankfold._screening.learning import learn, learning_rows
from rankfold._screening.levels import original_rows
from rankfold._screening.request import Request
from rankfold._screening.screen import Fitted, Screen, condition
from rankfold._screening.series import Series
from rankfold._screening.shapes import FEWEST
from rankfold._screening.stale import Runs, find_runs
from rankfold._screening.threshold import find_threshold


@dataclass(frozen=True, eq=False)
class Findings:
    """The screen expects `A @ B` of the encoded rows X.

    `signs` is the sign of each flagged cell's score, and 0 elsewhere. It, `X`, `A` and `scores` may
    be in any place that a kernel can read. `factors` says that A and B are the data's own
    components, at the rank of `choice`, which is None where the convex split was exact.
    """

    X: Any
    screen: Screen
    A: Any
    B: np.ndarray
    scores: Any
    signs: Any
    flagged: int
    row_events: Events
    stale: Runs
    factors: bool = False
    choice: RankChoice | None = None

    @classmethod
    def of(cls, X: Any, start: Start, request: Request) -> Findings:
        """Learn a screen from X, and flag its cells at a false-discovery rate."""
        with own_threads():
            distinct = _distinct_rows(X)
            if distinct is None:
                screen, chosen = learn(X, start, request)
                fitted = chosen.fitted
            else:
                # A repeated row would pass for a lack of noise, so it is learnt from only once.
                once = replace(start, U=fetch(start.U, distinct))
                screen, chosen = learn(fetch(X, distinct), once, request)
                fitted = condition(X, screen.shapes, screen.model)
            # A matrix that is no larger than a sample was fitted in this process.
            whole, X = X, X if isinstance(fitted.scores, Elsewhere) else fetch(X)
            events, model = _level(X, screen, fitted), screen.model
            smooth = screen.shapes.floor == 0
            if isinstance(model, ComponentModel):
                smooth &= model.noise.columns > 2 * model.noise.floor
            ordered = bool(request.ordered) if chosen.exact else request.ordered
            numbers = request.modelled_kinds != "category"
            series, stale = Series.of(X, fitted.scores, numbers, smooth, ordered)
            scores = fitted.scores if distinct is None else fetch(fitted.scores, distinct)
            rank, lightest = (
                None if chosen.exact else model.rank,
                series.freedom if series else np.inf,
            )
            threshold = find_threshold(scores, request.rate, rank, lightest, smooth.mean() >= 0.5)
            threshold = threshold if screen.widths is None and not series else threshold.capped()
            screen = replace(screen, threshold=threshold, series=series)
            return replace(
                cls._flag(X, screen, fitted, events, stale),
                X=whole,
                factors=chosen.factors,
                choice=chosen.choice,
            )

    @classmethod
    def of_new(cls, X: Any, screen: Screen) -> Findings:
        """Judge new rows. If rows are in order, these follow the fitted ones."""
        with own_threads():
            fitted, stale = condition(X, screen.shapes, screen.model), Runs.none()
            events = _level(X, screen, fitted)
            if series := screen.series:
                series.follow(fitted.scores)
                stale = find_runs(X, series.stale_from, series.open_runs)[0]
            return cls._flag(X, screen, fitted, events, stale)

    @classmethod
    def _flag(cls, X: Any, screen: Screen, fitted: Fitted, events: Events, stale: Runs) -> Findings:
        (A, scores, _, B, _), limit = fitted, screen.threshold.score

        def step(rows: range, X: Any, A: Any, scores: Any, signs: Any) -> int:
            screen.mark(rows, X, A, scores, B, events.positions, stale)
            signs[...] = (scores >= limit).view(np.int8) - (scores <= -limit).view(np.int8)
            return int(np.count_nonzero(signs))

        signs = allocate(X, dtype=np.int8)
        blocks = [range(len(X)), X, A, scores, signs]
        flagged = sum_blocks(step, blocks, writes=[scores, signs], min_rows=16)
        return cls(X, screen, A, B, scores, signs, flagged, events, stale)

    def outliers(self) -> Any:
        return map_tiles(lambda _, signs: signs != 0, [self.X, self.signs], dtype=bool)

    def finite_scores(self) -> Any:
        """The scores in the precision of X, and 0 in the cells that are not judged."""
        largest = np.finfo(self.X.dtype).max
        return map_tiles(
            lambda _, scores: np.where(scores == scores, scores.clip(-largest, largest), 0),
            [self.X, self.scores],
        )

    def cleaned(self) -> Any:
        """X with what the screen expects in place of its outliers and gaps."""
        out, blocks = allocate(self.X, dtype=self.X.dtype), [self.X, self.signs, self.A]
        return map_blocks(clean_block, blocks, self.screen, self.B, out=out, min_rows=16)

    def worst(self, top: int | None) -> list[np.ndarray]:
        """The rows, columns, values, expected values and scores of the worst flagged cells."""
        screen, B = self.screen, self.B

        def in_block(X: Any, signs: Any, scores: Any, A: Any) -> tuple[np.ndarray, ...]:
            rows, columns = np.nonzero(signs)
            if top is not None:
                kept = np.argsort(-np.abs(scores[rows, columns]), kind="stable")[:top]
                rows, columns = rows[kept], columns[kept]
            held, places = np.unique(rows, return_inverse=True)
            expected = screen.replacements(X[held], A[held], B)[places, columns].astype(X.dtype)
            return rows, columns, X[rows, columns], expected, scores[rows, columns]

        found = pick(in_block, [self.X, self.signs, self.scores, self.A], min_rows=16)
        order = np.argsort(-np.abs(found[-1]), kind="stable")[:top]
        return [values[order] for values in found]


def clean_block(X: Any, signs: Any, A: Any, screen: Screen, B: np.ndarray) -> np.ndarray:
    values = np.ascontiguousarray(screen.replacements(X, A, B), np.float64)
    keep_sound(values, np.ascontiguousarray(X), np.ascontiguousarray(signs), 0.0)
    return values


def _keep_sound(_: float, expected: Any, X: Any, sign: Any) -> tuple[Any, tuple[Any]]:
    return where((sign == 0) & (X == X), X, expected), (sign,)


keep_sound = cellwise(_keep_sound)


def _level(X: Any, screen: Screen, fitted: Fitted) -> Events:
    blocks = [range(len(X)), X, *fitted[:3]]
    found = sum_blocks(screen.level, blocks, *fitted[3:], writes=[fitted.scores], min_rows=16)
    return Events.joined(found)


def _distinct_rows(X: Any) -> np.ndarray | None:
    """One of each of the rows that are learnt from; None if few of them repeat."""
    rows = learning_rows(X.shape)
    sampled = fetch(X, rows)
    if any(len(np.unique(cells)) > 0.9 * len(cells) for cells in sampled.T[:3]):
        return None
    found = original_rows(sampled)
    if not FEWEST <= len(found) <= 0.9 * len(sampled):
        return None
    return found if rows is None else rows[found]
