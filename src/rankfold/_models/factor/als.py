"""Alternating least squares at a given rank, with the penalty weighted by counts.

It minimises Σ (x − u·v)² + penalty (‖u‖² + ‖v‖²), summed over the observed cells.
"""

from __future__ import annotations

import numpy as np

from rankfold._models.factor.factorisation import NOISE_FLOOR, Factorisation
from rankfold._models.factor.model import FactorModel, RowRidge
from rankfold._models.factor.side import Side, balance


class AlternatingFit(Factorisation):
    """Call `start`, then `sweep` until it settles."""

    def start(self, rank: int, penalty: float) -> AlternatingFit:
        self.rank, self._penalty = rank, penalty / self.scale + NOISE_FLOOR
        V = self._directions(rank)
        self.rows.widen(np.zeros((self.shape[0] + 1, rank), V.dtype), 0, 1)
        self.columns.widen(V, 0, 1)
        return self

    def sweep(self) -> float:
        self._solve(self.rows, self.columns)
        error = self._solve(self.columns, self.rows)
        self.noise = self.estimate = max(error / float(self.rows.counts.sum()), NOISE_FLOOR)
        self._sizes = balance(self.rows, self.columns, NOISE_FLOOR, self.rank)
        return self._movement()

    def model(self) -> FactorModel:
        """Give a row with no cells the average factors, and each row a rough variance."""
        sizes = self._sizes.astype(self.rows.mean.dtype)
        for side in self.rows, self.columns:
            seen = side.mean[side.counts > 0]
            side.mean = np.where((side.counts > 0)[:, np.newaxis], side.mean, seen.mean(axis=0))
            information = np.outer(side.counts, sizes + self._penalty) / self.noise
            side.variance = 1 / (information + 1 / (seen.var(axis=0) + NOISE_FLOOR))
        columns, faint = self.columns, np.full_like(sizes, 1e-6 * self._penalty)
        new_row = RowRidge(
            np.sqrt(columns.weight),
            columns.spread,
            columns.blur,
            self.rows.mean[-1],
            faint,
            self._penalty,
        )
        return self._model(new_row, self.noise, self.rank)

    def _solve(self, side: Side, other: Side) -> float:
        strengths = self._penalty * np.maximum(side.counts, 1)
        penalty = np.repeat(strengths[:, np.newaxis], len(other.blur), axis=1)
        side.mean, _, error = side.cells.solve(
            other.regressors(), other.blur, side.prior.center, penalty, invert=False
        )
        return float(error.sum())
