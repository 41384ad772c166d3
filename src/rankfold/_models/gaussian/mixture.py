"""A mixture of Student laws over the rows of a table, and one step of EM on it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._models.gaussian.conditioning import condition_rows

# Tails heavy enough that one wild row cannot bend a component, at almost no cost on Gaussian data.
_FREEDOM = 16.0
# The variance of a level that is left free, beside cells of variance one.
_FREE_LEVEL = 10.0
_WORST_CONDITION = 1e7


@dataclass(frozen=True, eq=False)
class Mixture:
    """The weight, the centre and the inverse scale matrix of each component."""

    weights: np.ndarray
    means: np.ndarray
    precisions: np.ndarray

    @classmethod
    def standard(cls, width: int) -> Mixture:
        return cls(np.ones(1), np.zeros((1, width)), np.eye(width)[np.newaxis])

    def condition(self, X: np.ndarray, learn: bool = False) -> tuple[np.ndarray, ...]:
        """Return X filled, the variance of each fill, and with `learn` the moments for `refit`."""
        filled, variances = np.empty(X.shape), np.empty(X.shape)
        effort = min(4 * len(self.means), 16)
        moments = sum_blocks(self.condition_block, [X, filled, variances], learn, effort=effort)
        return filled, variances, moments

    def condition_block(
        self, X: np.ndarray, filled: np.ndarray, variances: np.ndarray, learn: bool = False
    ) -> np.ndarray:
        count, p = self.means.shape
        moments = np.zeros((count if learn else 0, p + 2, p + 1))
        out = filled, variances, moments
        if 2 * np.count_nonzero(np.isnan(X)) <= X.size or (S := self._scales) is None:
            condition_rows(X, self.means, self.precisions, True, self._log_heights, _FREEDOM, *out)
            return moments
        condition_rows(X, self.means, S, False, np.log(self.weights), _FREEDOM, *out)
        if learn:
            moments[:, :p] = S @ moments[:, :p]
            moments[:, : p + 1, :p] = moments[:, : p + 1, :p] @ S
            moments[:, :p, :p] += moments[:, p + 1 :, :1] * S
        return moments

    @cached_property
    def _scales(self) -> np.ndarray | None:
        """The scale matrices, unless working from them would lose their thin axes to rounding."""
        S = np.linalg.inv(self.precisions)
        condition = np.linalg.norm(S, axis=(1, 2)) * np.linalg.norm(self.precisions, axis=(1, 2))
        return (S + S.mT) / 2 if condition.max() < _WORST_CONDITION else None

    @cached_property
    def _log_heights(self) -> np.ndarray:
        """Each component's log density at its centre, up to a shared constant."""
        if len(self.weights) == 1:
            return np.zeros(1)
        return np.log(self.weights) + np.linalg.slogdet(self.precisions)[1] / 2

    def refit(self, moments: np.ndarray, shrinkage: float, free_level: bool) -> Mixture:
        """The M-step, with `shrinkage` pseudo-rows whose columns are unrelated.

        Each component also gets one pseudo-row a column from the covariance pooled over all.
        With `free_level`, a number added to a whole row says nothing about the row.
        """
        count, p = self.means.shape
        masses = moments[:, p, p, np.newaxis] + 1e-9
        shifts = moments[:, p, :p] / masses
        scatters = moments[:, :p, :p] - moments[:, :p, p, np.newaxis] * shifts[:, np.newaxis]
        if free_level:
            scatters -= scatters.mean(axis=1, keepdims=True)
            scatters -= scatters.mean(axis=2, keepdims=True)
        # Columns that the others explain well get less, so that exact relations survive.
        unexplained = self.weights @ (1 / self.precisions.diagonal(axis1=1, axis2=2))
        diagonal = shrinkage * (unexplained * (p / unexplained.sum()) + 1e-2) + 1e-10 * masses.sum()
        scatters += np.diag(diagonal / count)
        masses += shrinkage / count
        if count > 1:
            scatters += scatters.sum(axis=0) * (p / masses.sum())
            masses += p
        precisions = np.linalg.inv(scatters / masses[:, np.newaxis] + free_level * _FREE_LEVEL)
        rows = moments[:, p + 1, 0] + 1
        return Mixture(rows / rows.sum(), self.means + shifts, (precisions + precisions.mT) / 2)

    def split(self, free_level: bool) -> Mixture:
        """Cut each component in two across its longest axis, keeping its mean and covariance."""
        covariances = np.linalg.inv(self.precisions)
        lengths, axes = np.linalg.eigh(covariances - free_level * _FREE_LEVEL)
        step = axes[:, :, -1] * np.sqrt(lengths[:, -1:] / 2)
        precisions = np.linalg.inv(covariances - step[:, :, np.newaxis] * step[:, np.newaxis])
        return Mixture(
            np.tile(self.weights / 2, 2),
            np.concatenate([self.means + step, self.means - step]),
            np.tile((precisions + precisions.mT) / 2, (2, 1, 1)),
        )
