"""The findings of one split, in the input's orientation, and the splitting of new rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import RankChoice
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.linalg import binary_scale
from rankfold._engine.threads import own_threads
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.findings.events import Events, RowRule, column_events
from rankfold._pursuit.findings.levels import live_rows, log_spread, true_spread
from rankfold._pursuit.findings.refit import refit
from rankfold._pursuit.findings.row_model import Noise, RowModel
from rankfold._pursuit.findings.sweep import Refit
from rankfold._pursuit.findings.threshold import Threshold, find_threshold
from rankfold._pursuit.preprocessing import Preprocessing

# Under this many cells, handing rows to the threads costs more than splitting them.
_SMALL_BATCH = 2**13


@dataclass(frozen=True, eq=False)
class Findings:
    """The signal is `center + A @ B`. `model`, `rule` and `threshold` also judge new rows.

    `choice` is None where the convex split was exact, and was taken as it is.
    """

    center: np.ndarray
    A: np.ndarray
    B: np.ndarray
    choice: RankChoice | None
    scores: np.ndarray
    outliers: np.ndarray
    row_events: Events
    column_events: Events
    model: RowModel
    rule: RowRule
    threshold: Threshold

    @classmethod
    def of(
        cls, X: np.ndarray, certificate: Certificate, preprocessing: Preprocessing, rate: float
    ) -> Findings:
        """Refit X, which finds its own column scales, and flag cells at a false-discovery rate."""
        split, wide = certificate.split, certificate.program.wide
        M = X - preprocessing.center if preprocessing.center_rule else X
        A, B = split.U * split.s, preprocessing.unscale(split.Vt)
        with own_threads():
            fit, choice = refit(*((M.T, B.T, A.T) if wide else (M, A, B)), offsets=not wide)
            threshold = find_threshold(fit.scores, rate, len(fit.B) if choice else None)
            fit = _transpose(fit) if wide else fit
            center = preprocessing.center
            if preprocessing.center_rule == "median":
                fit, center = _absorb_offset(fit, center)
            # A new row varies more about the components than the rows that they were fitted to.
            novelty = 1 / (1 - min(len(fit.B) / len(X), 0.5))
            noise = replace(fit.noise, columns=fit.noise.columns * novelty)
            model = RowModel.of(fit.A, fit.B, fit.levels, noise)
            weights = fit.A @ (fit.B / noise.columns @ model.Vt.T)

        # An exact split explains every row and column, however large.
        rule, columns = RowRule(model.mean, X.shape[1]), Events.none()
        if choice:
            live = live_rows(M)
            rule, columns = rule.learn(weights[live], fit.measured[live]), column_events(model)
            if choice.rank != len(fit.B):
                reason = f"{choice.reason} The refit settled on rank {len(fit.B)}."
                choice = replace(choice, rank=len(fit.B), reason=reason)
        rows = rule.events(weights, fit.measured)
        outliers = (fit.scores >= threshold.score) | (fit.scores <= -threshold.score)
        outliers[rows.positions] = outliers[:, columns.positions] = False
        return cls(
            center, fit.A, fit.B, choice, fit.scores, outliers,
            rows, columns, model, rule, threshold,
        )  # fmt: skip

    @property
    def rank(self) -> int:
        return len(self.B)

    def expected(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The signal at paired positions."""
        return self.center[columns] + np.einsum("ik,ki->i", self.A[rows], self.B[:, columns])

    def cleaned(self, X: np.ndarray) -> np.ndarray:
        """X with the signal in place of its outliers and gaps."""

        def clean(X: np.ndarray, A: np.ndarray, outliers: np.ndarray, out: np.ndarray) -> None:
            out[...] = np.where(outliers | np.isnan(X), self.center + A @ self.B, X)

        out = np.empty_like(X)
        sum_blocks(clean, [X, self.A, self.outliers, out])
        return out

    def pca(self, X: np.ndarray, **fields: Any) -> LowRank:
        """The signal in singular form. Its error is measured against the cleaned X."""
        unit = binary_scale(float(self.model.noise.columns.max()))

        def squares(X: np.ndarray, A: np.ndarray, outliers: np.ndarray) -> float:
            errors = np.where(outliers | np.isnan(X), 0, (X - self.center - A @ self.B) / unit)
            return float(np.vdot(errors, errors))

        residual = unit * math.sqrt(sum_blocks(squares, [X, self.A, self.outliers]))
        pca = LowRank.from_factors(
            self.A, self.B, center=self.center, residual=residual, choice=self.choice, **fields
        )
        U, s, Vt = (part.astype(X.dtype, copy=False) for part in (pca.U, pca.s, pca.Vt))
        return replace(pca, U=U, s=s, Vt=Vt)

    def split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The signal of new rows, and their outliers' distances from it."""
        parts = np.empty_like(rows), np.empty_like(rows)
        if rows.size < _SMALL_BATCH:
            self._split_block(rows, *parts)
        else:
            sum_blocks(self._split_block, [rows, *parts], min_rows=1)
        return parts

    def _split_block(self, rows: np.ndarray, low_rank: np.ndarray, sparse: np.ndarray) -> None:
        model = self.model
        fit = model.fit(rows - self.center)
        low_rank[...] = self.center + fit.weights @ model.Vt * model.noise.columns
        outliers = np.abs(fit.scores) >= self.threshold.score
        outliers[self.rule.breaks(fit.weights, fit.measured)] = False
        outliers[:, self.column_events.positions] = False
        sparse[...] = np.where(outliers, rows - low_rank, 0)


def _transpose(fit: Refit) -> Refit:
    """Turn the refit of a wide matrix back: rows and columns trade their noise levels."""
    width, rank = fit.scores.shape[0], len(fit.B)
    typical = math.exp(log_spread(fit.noise.columns)[0])
    levels, floor = fit.noise.columns / typical, np.full(width, np.median(fit.noise.floor))
    columns = np.maximum(fit.levels * typical, floor)
    noise = Noise(columns, floor, columns == floor, true_spread(levels, width - rank))
    A, B = fit.B.T / typical, fit.A.T * typical
    return Refit(A, B, noise, levels, levels, fit.scores.T)


def _absorb_offset(fit: Refit, center: np.ndarray) -> tuple[Refit, np.ndarray]:
    """Medians miss the signal's plane a little. Move them onto it, if that saves a component."""
    model, (m, n) = RowModel.of(fit.A, fit.B, fit.levels, fit.noise), fit.scores.shape
    if not len(model.Vt) or model.deviations[-1] > 1 + math.sqrt(n / m):
        return fit, center
    Vt, unit = model.Vt, fit.noise.columns
    moved = center + model.mean[-1] * Vt[-1] * unit
    kept = replace(fit, A=fit.A @ (fit.B / unit @ Vt[:-1].T), B=Vt[:-1] * unit)
    return kept, moved.astype(center.dtype)
