"""A centre and a covariance, kept in factors so that wide data never needs the square matrix."""

from dataclasses import dataclass

import numpy as np

from rankfold._covariance.units import Units
from rankfold._engine.blocks import map_blocks


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """In `units`, the centre `mean` and the covariance axesᵀ diag(variances) axes + ridge I.

    The rows of `axes` are orthonormal. Distances take the variance in any direction to be at
    least the units' resolution, so that a row off the plane of an exact fit is very far away.
    """

    units: Units
    mean: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    ridge: float = 0.0

    @property
    def location(self) -> np.ndarray:
        return self.units.origin + self.units.scales * self.mean

    @property
    def dimension(self) -> int:
        """The number of directions that have any variance."""
        return len(self.mean) if self.ridge else int(np.count_nonzero(self.variances))

    def covariance(self) -> np.ndarray:
        root = np.sqrt(self.variances)[:, np.newaxis] * self.axes * self.units.scales
        return root.T @ root + np.diag(self.ridge * self.units.scales**2)

    def precision(self) -> np.ndarray:
        """The inverse of the covariance; on an exact fit, its inverse within the plane."""
        totals = self.variances + self.ridge
        elsewhere = 1 / self.ridge if self.ridge else 0.0
        weights = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0) - elsewhere
        axes = self.axes / self.units.scales
        return (axes.T * weights) @ axes + np.diag(elsewhere / self.units.scales**2)

    def log_det(self) -> float:
        """Of the covariance that distances use, in the input's units."""
        spare = len(self.mean) - len(self.axes)
        logs = np.log(self.variances + self._floor).sum() + spare * np.log(self._floor)
        return float(logs + 2 * np.log(self.units.scales).sum())

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """The Mahalanobis distances of rows that are in `units` already."""
        return np.sqrt(map_blocks(self._squared_distances, [rows], out=np.empty(len(rows))))

    @property
    def _floor(self) -> float:
        return self.ridge or self.units.resolution

    def _squared_distances(self, rows: np.ndarray) -> np.ndarray:
        centred = rows - self.mean
        scores = centred @ self.axes.T
        squares = scores**2 @ (1 / (self.variances + self._floor))
        if len(self.axes) < len(self.mean):
            squares += ((centred - scores @ self.axes) ** 2).sum(axis=1) / self._floor
        return squares
