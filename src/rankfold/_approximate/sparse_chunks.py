"""A sparse matrix whose row chunks are on a cluster, as an operator. No chunk is made dense."""

from typing import Any

import numpy as np

from rankfold._approximate.operator import Stored
from rankfold._approximate.scaling import column_moments
from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.linalg import binary_scale


class SparseChunks(Stored):
    """X with each column divided by its entry in `units`. Only thin operands are divided."""

    def __init__(self, X: Any, center: bool, units: np.ndarray | float) -> None:
        super().__init__(X.shape)
        self.rows = X
        means, deviations = (moment / units for moment in column_moments(X, sparse=True))
        self.scale = binary_scale(max(np.abs(means).max(), deviations.max()))
        means, deviations = means / self.scale, deviations / self.scale
        self._units = np.reshape(units * self.scale, (-1, 1))
        self.total = len(X) * float(deviations @ deviations)
        if center:
            self.center, self.mean, self.offset = means, means, len(X) * float(means @ means)
        else:
            self.total += len(X) * float(means @ means)

    def _times(self, V: np.ndarray) -> np.ndarray:
        return self._by_columns(V) if self.transposed else self._by_rows(V)

    def _transposed_times(self, U: np.ndarray) -> np.ndarray:
        return fetch(self._by_rows(U)) if self.transposed else self._by_columns(U)

    def quick_normal(self, V: np.ndarray) -> np.ndarray:
        """A pass costs its tasks more than its arithmetic: a tall matrix needs one, in float64."""
        if self.transposed:
            return self.transposed_times(self.times(V.astype(np.float64))).astype(V.dtype)
        X, center = self.rows, self.center
        product = sum_blocks(_normal, [X], V / self._units, min_rows=len(X)) / self._units
        return (product - np.outer(center, len(X) * (center @ V))).astype(V.dtype)

    def _by_rows(self, V: np.ndarray) -> Any:
        X, out = self.rows, allocate(self.rows, V.shape[1])
        return map_blocks(lambda rows, V: rows @ V, [X], V / self._units, out=out, min_rows=len(X))

    def _by_columns(self, U: Any) -> np.ndarray:
        X = self.rows
        return sum_blocks(lambda rows, U: rows.T @ U, [X, U], min_rows=len(X)) / self._units


def _normal(rows: Any, V: np.ndarray) -> np.ndarray:
    return rows.T @ (rows @ V)
