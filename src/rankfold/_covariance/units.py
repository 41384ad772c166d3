"""Robust units for each column, in which no offset, scale or wild cell troubles the arithmetic."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rankfold._core.matrix import Matrix
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import kernel
from rankfold._stats.quantiles import median_and_mad

# Far enough to be an outlier, and near enough that its square over the resolution is finite.
_FARTHEST = 1e100
# Moments in float64 cannot tell a cloud much thinner than this from a flat one.
_THINNEST = 1e-6


@dataclass(frozen=True, eq=False)
class Units:
    """A row x becomes (x − origin) / scales. There, a variance under `resolution` is rounding."""

    origin: np.ndarray
    scales: np.ndarray
    resolution: float

    @classmethod
    def of(cls, X: np.ndarray, sample: np.ndarray) -> Units:
        """The medians and median absolute deviations of the rows at the positions `sample`."""
        cells = X[sample].astype(np.float64)
        # An infinite cell is reported by `lift`, which reads them all.
        cells[np.isinf(cells)] = 0
        origin, scales = median_and_mad(cells)
        for column in np.flatnonzero(scales == 0):
            # Half of the column is one value, or the sample missed it. The rest sets the scale.
            values = X[np.isfinite(X[:, column]), column].astype(np.float64)
            origin[column] = np.median(values) if values.size else 0
            others = np.abs(values[values != origin[column]] - origin[column])
            scales[column] = np.median(others) if others.size else abs(origin[column]) or 1.0
        # A column that is constant but for rounding must not be blown up into a varying one.
        rounding = np.finfo(X.dtype).eps * np.abs(origin)
        scales = np.maximum(scales, 1000 * rounding)
        return cls(origin, scales, float(max(np.max(rounding / scales), _THINNEST) ** 2))

    def lift(self, matrix: Matrix) -> tuple[np.ndarray, bool]:
        """Return the rows (1, x in these units), and whether they have gaps."""
        X = matrix.values
        Z = np.empty((len(X), X.shape[1] + 1))

        def step(block: np.ndarray, lifted: np.ndarray) -> int:
            lifted[:, 1:] = block
            return _rescale(lifted, self.origin, self.scales)

        if has_gaps := bool(sum_blocks(step, [X, Z])):
            matrix.check_cells(gaps=True)
        return Z, has_gaps

    def to_data(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.origin[columns] + self.scales[columns] * values


@kernel
def _rescale(Z: np.ndarray, origin: np.ndarray, scales: np.ndarray) -> int:
    unusable = 0
    for i in range(len(Z)):
        row = Z[i, 1:]
        Z[i, 0] = 1.0
        for j in range(len(row)):
            unusable += not abs(row[j]) < np.inf
            z = (row[j] - origin[j]) / scales[j]
            row[j] = _FARTHEST if z > _FARTHEST else -_FARTHEST if z < -_FARTHEST else z
    return unusable
