"""What an ordinary row looks like: a few components, plus noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rankfold._pursuit.findings.row_fit import CUT, fit_rows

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
class RowModel:
    """row = noise * (w @ Vt + level * e), with e standard normal.

    Attributes
    ----------
    Vt, strengths
        Orthonormal rows, and the root mean square of each weight w.
    noise, floor
        Each column's noise deviation, and the least that a cell's can be.
    spread
        The variance, from row to row, of the logarithm of `level`.
    """

    Vt: np.ndarray
    strengths: np.ndarray
    noise: np.ndarray
    floor: np.ndarray
    spread: float

    @classmethod
    def of(
        cls, loadings: np.ndarray, noise: np.ndarray, floor: np.ndarray, spread: float
    ) -> RowModel:
        """The model whose signal is white noise times `loadings`, given in the data's units."""
        V, strengths, _ = np.linalg.svd((loadings / noise).T, full_matrices=False)
        return cls(np.ascontiguousarray(V.T), strengths, noise, floor, float(spread))

    @cached_property
    def _operands(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
        # A component's strength includes one unit of noise.
        prior = 1 / np.maximum(self.strengths**2 - 1, 1)
        leverage = (1 / (1 + prior)) @ np.square(self.Vt)
        odds = leverage / np.maximum(1 - leverage, 1e-12)
        return self.Vt, prior, odds, self.floor / self.noise, self.spread

    def fit(self, rows: np.ndarray, novelty: float = 1.0) -> RowFit:
        """Fit each row, robustly and on its own.

        Where the model was learnt from these rows, `novelty` is how much more a cell that was
        left out varies about it than one that was not.
        """
        cells = standardise(rows, self.noise)
        weights, scales = np.empty((len(rows), len(self.Vt))), np.empty((2, len(rows)))
        scores = np.empty_like(cells)
        fit_rows(cells, *self._operands, novelty, weights, scores, scales)
        filled = np.where(np.abs(scores) <= CUT, cells, weights @ self.Vt)
        return RowFit(filled, filled @ self.Vt.T, scores, scales[0], scales[1])


def standardise(rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A fresh float64 copy of the rows, in noise deviations."""
    with np.errstate(over="ignore"):
        cells = np.divide(rows, noise, dtype=np.float64, order="C")
    return cells.clip(-_LARGEST, _LARGEST, out=cells)
