"""A fitted factor model: offset + scale × U Vᵀ, with the doubt about each factor."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rankfold._engine.blocks import map_blocks
from rankfold._models.cells import Cells, Forecast
from rankfold._models.factor.pattern import PatternEffect
from rankfold._models.factor.ridge import Solved
from rankfold._models.factor.sparse_rows import SparseRows


@dataclass(frozen=True, eq=False)
class Posterior:
    """One side's factors, and each row's relative noise variance. The last is a newcomer's."""

    mean: np.ndarray
    variance: np.ndarray
    noisiness: np.ndarray


@dataclass(frozen=True, eq=False)
class RowRidge:
    """The regression that gives a new row its factors, in the terms of `SparseRows.solve`."""

    regressors: np.ndarray
    blur: np.ndarray
    center: np.ndarray
    penalty: np.ndarray
    penalty_per_cell: float = 0.0
    pattern: PatternEffect | None = None

    def solve(self, cells: SparseRows, invert: bool) -> Solved:
        counts = cells.lengths().astype(self.center.dtype)
        penalty = self.penalty + self.penalty_per_cell * counts[:, np.newaxis]
        # A penalty for each cell pulls to zero, and any other to the centre.
        center = self.center * self.penalty / penalty
        if self.pattern is not None:
            center += self.pattern.of(cells, counts)
        return cells.solve(self.regressors, self.blur, center, penalty, invert)


@dataclass(frozen=True, eq=False)
class FactorModel:
    """A `Model` in which position -1 stands for a row or a column that it has never seen."""

    rows: Posterior
    columns: Posterior
    new_row: RowRidge
    offset: float
    scale: float
    noise: float
    rank: int

    def forecast(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        out = np.empty((len(rows), 2))
        map_blocks(self._moments, [rows, columns], out=out)
        return Forecast(self.offset + self.scale * out[:, 0], out[:, 1])

    def to_dense(self) -> np.ndarray:
        A, B = self.factors()
        return A @ B.T

    def fold_in(self, rows: Cells) -> np.ndarray:
        cells = SparseRows.group(rows.rows, rows.columns, rows.values, rows.shape[0])
        return self.in_units(self.new_factors(cells)) @ self.column_factors.T

    def new_factors(self, cells: SparseRows) -> np.ndarray:
        """What `rows.mean` would hold for new rows."""
        return self._solve(cells, False).mean

    def of_new(self, rows: Cells) -> FactorModel:
        """The same model, with these rows in place of the fitted ones."""
        cells = SparseRows.group(rows.rows, rows.columns, rows.values, rows.shape[0] + 1)
        mean, inverse, _ = self._solve(cells, True)
        variance = inverse * (self.noise / self.scale) ** 2
        return replace(self, rows=Posterior(mean, variance, np.ones(len(mean), mean.dtype)))

    def of_known(self, rows: np.ndarray) -> FactorModel:
        """The same model, with only these of its rows."""
        kept, side = np.append(rows, -1), self.rows
        return replace(
            self, rows=Posterior(side.mean[kept], side.variance[kept], side.noisiness[kept])
        )

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """A and B, whose product A Bᵀ is the mean of every cell."""
        return self.in_units(self.rows.mean[:-1]), self.column_factors

    @cached_property
    def column_factors(self) -> np.ndarray:
        V = self.columns.mean[:-1].astype(float)
        if self.offset:
            V = np.column_stack([V, np.ones(len(V))])
        # Scoring all items for one user runs fastest down long columns.
        return np.asfortranarray(V)

    def _solve(self, cells: SparseRows, invert: bool) -> Solved:
        values = ((cells.values - self.offset) / self.scale).astype(self.columns.mean.dtype)
        return self.new_row.solve(SparseRows(cells.starts, cells.indices, values), invert)

    def in_units(self, U: np.ndarray) -> np.ndarray:
        """Rows of `rows.mean`, as rows of A in `factors`."""
        U = np.multiply(U, self.scale, dtype=float)
        return np.column_stack([U, np.full(len(U), self.offset)]) if self.offset else U

    def _moments(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        U, V = self.rows.mean[rows].astype(float), self.columns.mean[columns].astype(float)
        U_variance, V_variance = self.rows.variance[rows], self.columns.variance[columns]
        doubt = np.vecdot(U_variance, V * V + V_variance) + np.vecdot(U * U, V_variance)
        noisiness = (self.rows.noisiness[rows] * self.columns.noisiness[columns]).astype(float)
        variance = np.square(self.scale) * doubt + np.square(self.noise) * noisiness
        return np.column_stack([np.vecdot(U, V), variance])
