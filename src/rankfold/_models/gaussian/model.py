"""A table's rows as draws from an average of mixtures: each gap is regressed on the rest."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rankfold._approximate.fold_in import fit_scores
from rankfold._approximate.rank_choice import choose_rank
from rankfold._engine.blocks import map_blocks, sum_blocks
from rankfold._models.cells import Cells, Forecast
from rankfold._models.gaussian.mixture import Mixture


@dataclass(frozen=True, eq=False)
class CovarianceModel:
    """Mixtures over the rows of `samples`, which is the table, or its transpose if `wide`."""

    samples: np.ndarray
    wide: bool
    mixtures: tuple[Mixture, ...]
    weights: np.ndarray
    noise: float

    @cached_property
    def rank(self) -> int:
        """The components that stand above the noise in the filled table. The fit has no rank."""
        return max(choose_rank(self.to_dense(), center=True, noise=self.noise).rank, 1)

    def forecast(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        """An observed cell is predicted from the rest of its row, as if it were a gap."""
        samples, places = (columns, rows) if self.wide else (rows, columns)
        seen = ~np.isnan(self.samples[samples, places])
        mean, variance = self._gaps.mean[samples, places], self._gaps.variance[samples, places]
        if seen.any():
            both = np.empty((np.count_nonzero(seen), 2))
            cells = [samples[seen], places[seen]]
            # A block of cells is expanded to whole rows, so it is sized by their width.
            shape = np.broadcast_to(0, (len(both), self.samples.shape[1]))
            map_blocks(self._leave_out, [shape, *cells], out=both)
            mean[seen], variance[seen] = both.T
        return Forecast(mean, variance)

    def to_dense(self) -> np.ndarray:
        return (self._gaps.mean.T if self.wide else self._gaps.mean).copy()

    def fold_in(self, rows: Cells) -> np.ndarray:
        if not self.wide:
            return self._condition(rows.to_table()).mean
        # The mixtures know only the fitted rows, so a new one is a shrunk combination of those.
        table = self._gaps.mean.T
        mean = table.mean(axis=0)
        basis = (table - mean) / math.sqrt(len(table))
        return mean + fit_scores(rows.to_table() - mean, basis, self.noise) @ basis

    def of_new(self, rows: Cells) -> CovarianceModel:
        """The same model of a tall table, with these rows in place of the fitted ones."""
        return replace(self, samples=rows.to_table())

    @cached_property
    def _gaps(self) -> Forecast:
        return self._condition(self.samples)

    def _leave_out(self, _: np.ndarray, samples: np.ndarray, places: np.ndarray) -> np.ndarray:
        X, cells = self.samples[samples], (np.arange(len(samples)), places)
        X[cells] = math.nan
        return np.column_stack([part[cells] for part in self._condition(X)])

    def _condition(self, X: np.ndarray) -> Forecast:
        total = Forecast(np.zeros(X.shape), np.zeros(X.shape))
        sum_blocks(self._add_up, [X, *total])
        return total

    def _add_up(self, X: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> None:
        filled, spread = np.empty((2, *X.shape))
        for weight, mixture in zip(self.weights, self.mixtures, strict=True):
            mixture.condition_block(X, filled, spread)
            mean += weight * filled
            variance += weight * spread
