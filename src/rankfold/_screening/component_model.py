"""What an ordinary row looks like: a few components, plus noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rankfold._screening.trimmed_regression import Operands, fit_rows
from rankfold._stats.robust_scale import SCALE_VARIANCE

# Squares of anything larger could overflow, and nothing is lost: such a cell is an outlier.
_LARGEST = 1e100


class RowFit(NamedTuple):
    """Rows against a model, in noise deviations.

    `filled` is the rows with the fit in the gaps and in place of the cells that stand out, and
    `weights` its plain projection on the components, so free of shrinkage. `measured` is each
    row's own noise level, and `used` the one that its `scores` are judged by.
    """

    filled: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    measured: np.ndarray
    used: np.ndarray


@dataclass(frozen=True, eq=False)
class Noise:
    """A cell's noise has deviation `columns[j]` times its row's level, and at least `floor[j]`.

    `spread` is the variance of the logarithms of the rows' levels. `flat` marks the columns in
    which most cells tie, or hardly any is known: they say nothing of a row's level.
    """

    columns: np.ndarray
    floor: np.ndarray
    flat: np.ndarray
    spread: float = 0.0

    @property
    def varied(self) -> np.ndarray:
        """The columns that show what is typical: those that are not flat, or else all."""
        return self.flat if self.flat.all() else ~self.flat

    def standardise(self, rows: np.ndarray) -> np.ndarray:
        """A fresh float64 copy of the rows, in their columns' deviations."""
        with np.errstate(over="ignore"):
            cells = np.divide(rows, self.columns, dtype=np.float64, order="C")
        return cells.clip(-_LARGEST, _LARGEST, out=cells)


@dataclass(frozen=True, eq=False)
class ComponentModel:
    """In noise deviations, row = w @ Vt + noise, where Vt has orthonormal rows.

    The weights w are uncorrelated, with this `mean` and these `deviations`.
    """

    Vt: np.ndarray
    mean: np.ndarray
    deviations: np.ndarray
    noise: Noise

    @classmethod
    def of(cls, A: np.ndarray, B: np.ndarray, levels: np.ndarray, noise: Noise) -> ComponentModel:
        """The model of the rows of A @ B. Those whose noise level is above 1 count for less."""
        V, T = np.linalg.qr((B / noise.columns).T)
        rows = np.column_stack([np.ones(len(A)), A @ T.T]) / np.maximum(levels, 1)[:, np.newaxis]
        # The first row of this triangle holds the mean, and the others the spread about it.
        triangle = np.asarray(np.linalg.qr(rows, mode="r"))
        R = np.vstack([triangle[:, 1:] / triangle[0, 0], np.zeros((1, len(B)))])
        _, strengths, axes = np.linalg.svd(R, full_matrices=False)
        # A component weaker than the noise is rounding.
        axes = axes[strengths > 1]
        _, deviations, turn = np.linalg.svd(R[1:] @ axes.T, full_matrices=False)
        axes = turn @ axes
        return cls(axes @ V.T, axes @ R[0], deviations, noise)

    @property
    def rank(self) -> int:
        return len(self.Vt)

    @cached_property
    def basis(self) -> np.ndarray:
        """What a row's weights are multiplied by, in the data's units."""
        return self.Vt * self.noise.columns

    @property
    def breadth(self) -> float:
        """The squared length of a row's noise, against which that of its weights is a size."""
        return self.Vt.shape[1]

    @cached_property
    def turn(self) -> np.ndarray:
        """Every weight counts towards a row's size."""
        return np.eye(self.rank)

    @cached_property
    def spreads(self) -> np.ndarray:
        """The deviation of each column, signal and noise together."""
        return self._operands.sizes * self.noise.columns

    @property
    def leverages(self) -> np.ndarray:
        """How far each cell of a whole row pulls its own fit."""
        return self._operands.odds / (1 + self._operands.odds)

    @property
    def level_freedom(self) -> float:
        """How far a whole row's noise level is its own, from 0 to 1."""
        spread = self.noise.spread
        return spread / (spread + SCALE_VARIANCE / max(self.Vt.shape[1] - self.rank, 0.5))

    @cached_property
    def _operands(self) -> Operands:
        # A weight's variance includes one unit of noise. The cap keeps a row's Gram matrix positive
        # through the rounding of taking cells out of it.
        prior = 1 / (self.deviations**2 - 1).clip(1, 1e13)
        leverage = (1 / (1 + prior)) @ np.square(self.Vt)
        odds = leverage / np.maximum(1 - leverage, 1e-12)
        floor, mute = self.noise.floor / self.noise.columns, np.where(self.noise.flat, np.nan, 0)
        least = float(np.median(floor[self.noise.varied]))
        sizes = np.sqrt(1 + (1 / prior) @ np.square(self.Vt))
        return Operands(self.Vt, prior, odds, sizes, floor, mute, float(self.noise.spread), least)

    def condition(self, rows: np.ndarray, share: float = 0.0) -> RowFit:
        """Fit each row, robustly and on its own.

        `share` is 1 / m for any of the m rows from which the model was learnt, and 0 for new rows.
        """
        cells, mean = self.noise.standardise(rows), self.mean @ self.Vt
        scores, scales = np.empty_like(cells), np.empty((2, len(rows)))
        cells -= mean
        fit_rows(cells, self._operands, share, scores, scales)
        cells += mean
        return RowFit(cells, cells @ self.Vt.T, scores, scales[0], scales[1])
