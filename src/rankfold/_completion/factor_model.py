"""A fitted factor model: offset + scale × U Vᵀ, with the doubt about each factor."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._completion.lines import Lines
from rankfold._completion.model import Cells, Forecast
from rankfold._completion.pattern import PatternEffect
from rankfold._completion.ridge import solve_lines
from rankfold._engine.blocks import map_blocks


@dataclass(frozen=True, eq=False)
class Posterior:
    """One side's factors, and each line's relative noise variance. The last is a newcomer's."""

    mean: np.ndarray
    variance: np.ndarray
    noisiness: np.ndarray


@dataclass(frozen=True, eq=False)
class RowRidge:
    """The regression that gives a new row its factors, in the terms of `solve_lines`."""

    regressors: np.ndarray
    blur: np.ndarray
    center: np.ndarray
    penalty: np.ndarray
    penalty_per_cell: float = 0.0
    pattern: PatternEffect | None = None

    def solve(self, lines: Lines) -> np.ndarray:
        counts = (lines.starts[1:] - lines.starts[:-1]).astype(self.center.dtype)
        penalty = self.penalty + self.penalty_per_cell * counts[:, np.newaxis]
        # A penalty for each cell pulls to zero, and any other to the centre.
        center = self.center * self.penalty / penalty
        if self.pattern is not None:
            center += self.pattern.of(lines, counts)
        return solve_lines(lines, self.regressors, self.blur, center, penalty, invert=False).mean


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
        values = ((rows.values - self.offset) / self.scale).astype(self.rows.mean.dtype)
        lines = Lines.group(rows.rows, rows.columns, values, rows.shape[0])
        return self._in_units(self.new_row.solve(lines)) @ self._factors[1].T

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        return self._factors

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        V = self.columns.mean[:-1].astype(float)
        if self.offset:
            V = np.column_stack([V, np.ones(len(V))])
        # Scoring all items for one user runs fastest down long columns.
        return self._in_units(self.rows.mean[:-1]), np.asfortranarray(V)

    def _in_units(self, U: np.ndarray) -> np.ndarray:
        U = np.multiply(U, self.scale, dtype=float)
        return np.column_stack([U, np.full(len(U), self.offset)]) if self.offset else U

    def _moments(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        U, V = self.rows.mean[rows].astype(float), self.columns.mean[columns].astype(float)
        U_variance, V_variance = self.rows.variance[rows], self.columns.variance[columns]
        doubt = np.vecdot(U_variance, V * V + V_variance) + np.vecdot(U * U, V_variance)
        noisiness = (self.rows.noisiness[rows] * self.columns.noisiness[columns]).astype(float)
        variance = np.square(self.scale) * doubt + np.square(self.noise) * noisiness
        return np.column_stack([np.vecdot(U, V), variance])
