"""A fitted factor model, for ratings and for tables: probabilistic matrix factorisation.

    x[i, j] = offset + scale × uᵢ · vⱼ + noise

Each factor has a Gaussian posterior, whose means and variances are kept.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from rankfold._core.parameters import POSITIVE, Saved
from rankfold._engine.blocks import map_blocks
from rankfold._models.cells import Cells
from rankfold._models.factor.pattern import PatternEffect
from rankfold._models.factor.ridge import Solved, pack_regressors
from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._models.protocols import Forecast, Observed
from rankfold._models.student.truncation import truncated

_BY_COLUMN = Saved(sizes={"lines": "lines", "k": "k"})


@dataclass(frozen=True, eq=False)
class Factors:
    """One side's factors, and each row's relative noise variance. The last is a newcomer's."""

    mean: Annotated[np.ndarray, Saved("lines k")]
    variance: Annotated[np.ndarray, Saved("lines k", 0)]
    noisiness: Annotated[np.ndarray, Saved("lines", 0)]


@dataclass(frozen=True, eq=False)
class RowRidge:
    """The regression that gives a new row its factors, in the terms of `SparseRows.solve`."""

    root_weight: Annotated[np.ndarray, Saved("lines", 0)]
    spread: Annotated[np.ndarray, Saved("lines", 0)]
    blur: Annotated[np.ndarray, Saved("k", 0)]
    center: Annotated[np.ndarray, Saved("k")]
    penalty: Annotated[np.ndarray, Saved("k", POSITIVE)]
    penalty_per_cell: Annotated[float, Saved(low=0)] = 0.0
    pattern: Annotated[PatternEffect | None, _BY_COLUMN] = None

    def solve(self, cells: SparseRows, regressors: np.ndarray, invert: bool) -> Solved:
        counts = cells.lengths().astype(self.center.dtype)
        penalty = self.penalty + self.penalty_per_cell * counts[:, np.newaxis]
        # A penalty for each cell pulls to zero, and any other to the centre.
        center = self.center * self.penalty / penalty
        if self.pattern is not None:
            center += self.pattern.of(cells, counts)
        return cells.solve(regressors, self.blur, center, penalty, invert)


@dataclass(frozen=True, eq=False)
class FactorModel:
    """A `Model` in which position -1 stands for a row or a column that it has never seen."""

    rows: Annotated[Factors, Saved(data=True, sizes={"k": "k"})]
    columns: Annotated[Factors, _BY_COLUMN]
    new_row: Annotated[RowRidge, _BY_COLUMN]
    offset: float
    scale: Annotated[float, Saved(low=POSITIVE)]
    noise: Annotated[float, Saved(low=0)]
    rank: Annotated[int, Saved(low=0, high=2**16)]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.mean) - 1, len(self.columns.mean) - 1

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        """The kernel takes all its arrays in one precision."""
        V, ridge = self.columns.mean, self.new_row
        arrays = [ridge.blur, ridge.center, ridge.penalty]
        arrays += [ridge.pattern.coefficients, ridge.pattern.weights] if ridge.pattern else []
        return all(array.dtype == V.dtype for array in arrays)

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
        return replace(self, rows=Factors(mean, variance, np.ones(len(mean), mean.dtype)))

    def of_known(self, rows: np.ndarray) -> FactorModel:
        """The same model, with only these of its rows."""
        kept, side = np.append(rows, -1), self.rows
        return replace(
            self, rows=Factors(side.mean[kept], side.variance[kept], side.noisiness[kept])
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
        return self.new_row.solve(
            SparseRows(cells.starts, cells.indices, values), self._regressors, invert
        )

    @cached_property
    def _regressors(self) -> np.ndarray:
        root = self.new_row.root_weight
        return pack_regressors(root[:, np.newaxis] * self.columns.mean, self.new_row.spread, root)

    def in_units(self, U: np.ndarray) -> np.ndarray:
        """Rows of `rows.mean`, as rows of A in `factors`."""
        U = np.multiply(U, self.scale, dtype=float)
        return np.column_stack([U, np.full(len(U), self.offset)]) if self.offset else U

    def _moments(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        U, V = self.rows.mean[rows].astype(float), self.columns.mean[columns].astype(float)
        U_variance, V_variance = self.rows.variance[rows], self.columns.variance[columns]
        uncertain = np.vecdot(U_variance, V * V + V_variance) + np.vecdot(U * U, V_variance)
        noisiness = (self.rows.noisiness[rows] * self.columns.noisiness[columns]).astype(float)
        variance = np.square(self.scale) * uncertain + np.square(self.noise) * noisiness
        return np.column_stack([np.vecdot(U, V), variance])


# From this share of a table's cells on, products of the factors beat a look-up for each cell.
_MANY = 0.02


@dataclass(frozen=True, eq=False)
class FactorRows:
    """A `RowModel` that regresses each row on the columns' factors.

    With `fitted`, it speaks of the fitted rows alone, through their own factors.
    """

    factors: FactorModel
    fitted: bool = False

    def condition(self, rows: Observed) -> FactorPosterior:
        factors = self.factors if self.fitted else self.factors.of_new(Cells.of(rows.values))
        return FactorPosterior(factors, rows.limits)

    def resampled(self, rows: Observed, rng: np.random.Generator) -> FactorRows:
        """The columns' factors are drawn anew in `sample`."""
        return self

    def updated(self, rows: Observed, count: float) -> FactorRows:
        """One sweep: the new rows' factors, and then the columns', from their old posteriors."""
        model, seen = self.factors, rows.values == rows.values
        U, doubt, _ = (part[:-1] for part in _in_double(model.of_new(Cells.of(rows.values)).rows))
        V, variance, noisiness = (part[:-1] for part in _in_double(model.columns))
        weights = seen * (model.scale**2 / (model.noise**2 * noisiness + 1e-300))
        errors = np.where(seen, (rows.values - model.offset) / model.scale - U @ V.T, 0)
        pull = (weights * errors).T @ U - (weights.T @ doubt) * V
        information = np.stack([weights.T @ (own * U.T).T for own in U.T], axis=1)
        diagonal = np.einsum("jkk->jk", information)
        diagonal += weights.T @ doubt + 1 / variance.clip(1e-30)
        V += np.linalg.solve(information, pull[..., np.newaxis])[..., 0]
        mean, variance = model.columns.mean.copy(), model.columns.variance.copy()
        mean[:-1], variance[:-1] = V, 1 / diagonal
        return FactorRows(
            replace(model, columns=replace(model.columns, mean=mean, variance=variance))
        )

    def is_consistent(self, sizes: Mapping[str, int]) -> bool:
        m, p = self.factors.shape
        return p == sizes["p"] and (m == sizes.get("m") or not self.fitted)


@dataclass(frozen=True, eq=False)
class FactorPosterior:
    factors: FactorModel
    limits: np.ndarray | None

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        model = self.factors
        if len(rows) < _MANY * len(model.rows.mean) * len(model.columns.mean):
            found = model.forecast(rows, columns)
        else:
            (U, A, a), (V, B, b) = map(_in_double, (model.rows, model.columns))
            left = np.column_stack([model.scale**2 * A, model.scale**2 * U * U, model.noise**2 * a])
            variance = left @ np.column_stack([V * V + B, B, b]).T
            mean = model.offset + model.scale * (U @ V.T)[rows, columns]
            found = Forecast(mean, variance[rows, columns])
        return found if self.limits is None else truncated(found, self.limits[:, rows, columns])

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        model = self.factors
        drawn = [
            replace(
                side, mean=rng.normal(side.mean, np.sqrt(side.variance)), variance=0 * side.variance
            )
            for side in (model.rows, model.columns)
        ]
        mean, variance = FactorPosterior(model, None).predict(rows, columns)
        other = FactorPosterior(replace(model, rows=drawn[0], columns=drawn[1]), None)
        signal, noise = other.predict(rows, columns)
        return (rng.normal(signal, np.sqrt(noise)) - mean) / np.sqrt(variance + 1e-300)


def _in_double(side: object) -> list[np.ndarray]:
    return [part.astype(np.float64) for part in vars(side).values()]
