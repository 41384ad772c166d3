"""Models that are a plain matrix: a filled table as it stands, and its components for new rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from rankfold._approximate.low_rank import fit_scores
from rankfold._approximate.merge import merge
from rankfold._approximate.svd import truncated_svd
from rankfold._core.parameters import Saved
from rankfold._models.protocols import Forecast, Observed
from rankfold._models.student.truncation import truncated


@dataclass(frozen=True, eq=False)
class DenseModel:
    """What the convex program and the picture filler leave: their own `Posterior`.

    `variance` may broadcast.
    """

    mean: Annotated[np.ndarray, Saved("m p")]
    variance: Annotated[np.ndarray, Saved("down across", 0)]

    def condition(self, rows: Observed) -> DenseModel:
        return self

    def resampled(self, rows: Observed, rng: np.random.Generator) -> DenseModel:
        return self

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        variance = np.broadcast_to(self.variance, self.mean.shape)
        return Forecast(self.mean[rows, columns], variance[rows, columns])

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(len(rows))

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return self.variance.shape in ((1, 1), self.mean.shape)


@dataclass(frozen=True, eq=False)
class Components:
    """A `RowModel`: a row is `mean` + w `basis` + noise, for standard normal w."""

    mean: Annotated[np.ndarray, Saved("p")]
    basis: Annotated[np.ndarray, Saved("k p")]
    noise: Annotated[float, Saved(low=0)]

    @classmethod
    def of(cls, filled: np.ndarray, noise: float) -> Components:
        """All the components of a short table, turned so that none of them is one of its rows."""
        mean = filled.mean(axis=0)
        centred = (filled - mean) / math.sqrt(len(filled))
        axes = np.linalg.eigh(centred @ centred.T)[1][:, len(filled) > 1 :]
        return cls(mean, axes.T @ centred, noise)

    @classmethod
    def of_leading(cls, filled: np.ndarray, rank: int) -> Components:
        """The first few components of a table, with the rest as noise."""
        return cls(*truncated_svd(filled, rank)._prior())

    def leading(self, rank: int) -> Components:
        """The strongest components alone. The noise was measured on held-out cells, so it stays."""
        strongest = np.argsort(-np.linalg.norm(self.basis, axis=1), kind="stable")
        return replace(self, basis=self.basis[strongest[:rank]])

    def condition(self, rows: Observed) -> _Fitted:
        return _Fitted(self, rows)

    def resampled(self, rows: Observed, rng: np.random.Generator) -> Components:
        return self

    def updated(self, rows: Observed, count: float) -> Components:
        X, total = rows.values, count + len(rows.values)
        filled = np.where(X == X, X, self.condition(rows).mean)
        found = merge(self.mean, math.sqrt(count) * self.basis, count, filled, len(self.basis))
        basis = found.values[:, np.newaxis] / math.sqrt(total) * found.axes
        return Components(found.mean, basis, self.noise)


@dataclass(frozen=True, eq=False)
class _Fitted:
    model: Components
    rows: Observed

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        """The noise was measured on held-out cells of rows like the fitted ones.

        A row with few cells is less sure: the ridge's freedom stands in for its posterior.
        """
        basis, seen = self.model.basis, ~np.isnan(self.rows.values)
        unexplained = np.maximum(1 - seen.sum(axis=1) / len(basis), 0)[rows]
        variance = self.model.noise**2 + unexplained * np.einsum("kj,kj->j", basis, basis)[columns]
        found = Forecast(self.mean[rows, columns], variance)
        limits = self.rows.limits
        return found if limits is None else truncated(found, limits[:, rows, columns])

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal(len(rows))

    @cached_property
    def mean(self) -> np.ndarray:
        model = self.model
        scores = fit_scores(self.rows.values - model.mean, model.basis, model.noise)
        return model.mean + scores @ model.basis
