"""The findings of one split, in the input's orientation."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import RankChoice
from rankfold._core.elsewhere import fetch, on_host
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._engine.linalg import binary_scale
from rankfold._engine.threads import own_threads
from rankfold._engine.tiles import count_nonzero, map_tiles, pick, sum_tiles
from rankfold._pursuit.certificate import Certificate
from rankfold._screening.events import Events, RowRule, column_events
from rankfold._screening.levels import live_rows, log_spread, true_spread
from rankfold._screening.preprocessing import Preprocessing
from rankfold._screening.refit import refit
from rankfold._screening.row_model import Noise, RowModel
from rankfold._screening.screen import Screen
from rankfold._screening.sweep import Refit
from rankfold._screening.threshold import Threshold, find_threshold
from rankfold._stats.sampling import sample_rows


@dataclass(frozen=True, eq=False)
class Findings:
    """The signal is `screen.center + A @ B`.

    `choice` is None where the convex split was exact, and was taken as it is. `signs` is the sign
    of each flagged cell's score, and 0 elsewhere. It, `X`, `A` and `scores` may be in any place
    that a kernel can read.
    """

    X: Any
    screen: Screen
    A: Any
    B: np.ndarray
    choice: RankChoice | None
    scores: Any
    signs: Any
    flagged: int
    row_events: Events

    @classmethod
    def of(
        cls, X: Any, certificate: Certificate, preprocessing: Preprocessing, rate: float
    ) -> Findings:
        """Refit X, which finds its own column scales, and flag cells at a false-discovery rate."""
        center, sample = preprocessing.center, sample_rows(X.shape)
        with own_threads():
            fit, choice, threshold = _refit(X, certificate, preprocessing, rate)
            A, (measured, levels) = fetch(fit.A, sample), fetch(fit.scales, sample).T
            if preprocessing.center_rule == "median":
                fit, center = _absorb_offset(fit, RowModel.of(A, fit.B, levels, fit.noise), center)
                A = fetch(fit.A, sample)
            # A new row varies more about the components than the rows that they were fitted to.
            novelty = 1 / (1 - min(len(fit.B) / len(X), 0.5))
            noise = replace(fit.noise, columns=fit.noise.columns * novelty)
            model = RowModel.of(A, fit.B, levels, noise)
            turn = fit.B / noise.columns @ model.Vt.T

            # An exact split explains every row and column, however large.
            rule, columns = RowRule(model.mean, X.shape[1]), Events.none()
            if choice:
                live = live_rows(fetch(X, sample), preprocessing.center)
                rule, columns = rule.learn(A[live] @ turn, measured[live]), column_events(model)
                if choice.rank != len(fit.B):
                    reason = f"{choice.reason} The refit settled on rank {len(fit.B)}."
                    choice = replace(choice, rank=len(fit.B), reason=reason)
            rows = rule.events(fit.A, fit.scales, turn)
            signs = _flag(fit, rule, turn, columns, threshold.score)
        screen = Screen(center, model, rule, threshold, columns)
        return cls(X, screen, fit.A, fit.B, choice, fit.scores, signs, count_nonzero(signs), rows)

    @property
    def rank(self) -> int:
        return len(self.B)

    @property
    def center(self) -> np.ndarray:
        return self.screen.center

    def outliers(self) -> Any:
        return map_tiles(lambda _, signs: signs != 0, [self.X, self.signs], dtype=bool)

    def finite_scores(self) -> Any:
        """The scores in the precision of X, and 0 in its gaps."""
        largest = np.finfo(self.X.dtype).max
        return map_tiles(
            lambda _, scores: np.where(scores == scores, scores.clip(-largest, largest), 0),
            [self.X, self.scores],
        )

    def cleaned(self) -> Any:
        """X with the signal in place of its outliers and gaps."""

        def clean(X: Any, signs: Any, A: Any, B: Any, center: Any) -> np.ndarray:
            return np.where((signs != 0) | np.isnan(X), center + A @ B, X)

        return map_tiles(clean, [self.X, self.signs], [self.A], [self.B, self.center[np.newaxis]])

    def worst(self, top: int | None) -> list[np.ndarray]:
        """The rows, columns, values, expected values and scores of the worst flagged cells."""
        B, center = self.B, self.center

        def in_block(X: Any, signs: Any, scores: Any, A: Any) -> tuple[np.ndarray, ...]:
            rows, columns = np.nonzero(signs)
            if top is not None:
                kept = np.argsort(-np.abs(scores[rows, columns]), kind="stable")[:top]
                rows, columns = rows[kept], columns[kept]
            expected = center[columns] + np.einsum("ik,ki->i", A[rows], B[:, columns])
            return rows, columns, X[rows, columns], expected.astype(X.dtype), scores[rows, columns]

        found = pick(in_block, [self.X, self.signs, self.scores, self.A])
        order = np.argsort(-np.abs(found[-1]), kind="stable")[:top]
        return [values[order] for values in found]

    def pca(self, like: Any, **fields: Any) -> LowRank:
        """The signal in singular form, in the place of `like`. Its error is on the cleaned X."""
        unit = binary_scale(float(self.screen.model.noise.columns.max()))

        def squares(X: Any, signs: Any, A: Any, B: Any, center: Any) -> float:
            errors = np.where((signs != 0) | np.isnan(X), 0, (X - center - A @ B) / unit)
            return float(np.vdot(errors, errors))

        columns = [self.B, self.center[np.newaxis]]
        residual = unit * math.sqrt(sum_tiles(squares, [self.X, self.signs], [self.A], columns))
        pca = LowRank.from_factors(
            self.A, self.B, center=self.center, residual=residual, choice=self.choice, **fields
        )
        kind = like.dtype
        U = map_blocks(lambda U: U, [pca.left], out=allocate(like, pca.rank, kind))
        return replace(pca, left=U, values=pca.values.astype(kind), right=pca.right.astype(kind))


def _refit(
    X: Any, certificate: Certificate, preprocessing: Preprocessing, rate: float
) -> tuple[Refit, RankChoice | None, Threshold]:
    """Refit X less its centre, along its long side, from the convex L in the units of X."""
    split, program, (center, scale) = certificate.split, certificate.program, preprocessing.as_rows
    M = map_tiles(np.subtract, [X], (), [center]) if preprocessing.center_rule else X
    A, B = program.tall_factors(on_host(split.U), on_host(split.Vt))
    B = split.s[:, np.newaxis] * B
    if not program.wide:
        B *= scale
    elif preprocessing.scale_rule:
        A = map_blocks(np.multiply, [A, scale.T], out=allocate(A))
    fit, choice = refit(program.tall(M), A, B, offsets=not program.wide)
    threshold = find_threshold(fit.scores, rate, len(fit.B) if choice else None)
    return _transpose(fit) if program.wide else fit, choice, threshold


def _flag(fit: Refit, rule: RowRule, turn: np.ndarray, broken: Events, limit: float) -> Any:
    """The signs of the scores that reach the limit, outside events."""

    def signs(scores: Any, A: Any, scales: Any, sound: Any) -> np.ndarray:
        found = ((scores >= limit).view(np.int8) - (scores <= -limit).view(np.int8)) * sound
        found[rule.breaks(A @ turn, scales[:, 0])] = 0
        return found

    sound = np.ones((1, fit.B.shape[1]), np.int8)
    sound[0, broken.positions] = 0
    return map_tiles(signs, [fit.scores], [fit.A, fit.scales], [sound], np.int8)


def _transpose(fit: Refit) -> Refit:
    """Turn the refit of a wide matrix back: rows and columns trade their noise levels."""
    width, rank = fit.scores.shape[0], len(fit.B)
    typical = math.exp(log_spread(fit.noise.columns)[0])
    levels, floor = fit.noise.columns / typical, np.full(width, np.median(fit.noise.floor))
    columns = np.maximum(fit.levels * typical, floor)
    noise = Noise(columns, floor, columns == floor, true_spread(levels, width - rank))
    A, B = fit.B.T / typical, fit.A.T * typical
    return Refit(A, B, noise, np.column_stack([levels, levels]), fit.scores.T)


def _absorb_offset(fit: Refit, model: RowModel, center: np.ndarray) -> tuple[Refit, np.ndarray]:
    """Medians miss the signal's plane a little. Move them onto it, if that saves a component."""
    m, n = fit.scores.shape
    if not len(model.Vt) or model.deviations[-1] > 1 + math.sqrt(n / m):
        return fit, center
    Vt, unit = model.Vt, fit.noise.columns
    moved = center + model.mean[-1] * Vt[-1] * unit
    turn = fit.B / unit @ Vt[:-1].T
    A = map_blocks(np.matmul, [fit.A], turn, out=allocate(fit.A, len(Vt) - 1))
    return replace(fit, A=A, B=Vt[:-1] * unit), moved.astype(center.dtype)
