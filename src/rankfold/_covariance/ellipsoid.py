"""A centre and a covariance, kept in factors so that wide data never needs the square matrix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._core.settings import check_memory
from rankfold._engine.blocks import map_blocks


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """The centre `mean` and the covariance axesᵀ diag(variances) axes + ridge I.

    The rows of `axes` are orthonormal. Distances take the variance in any direction to be at
    least `resolution`, so that a row off the plane of an exact fit is very far away.
    """

    mean: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    resolution: float
    ridge: float = 0.0

    @classmethod
    def of(cls, mean: np.ndarray, covariance: np.ndarray, resolution: float) -> Ellipsoid:
        variances, vectors = np.linalg.eigh(covariance)
        variances[variances <= resolution + 1e-15 * len(mean) * variances[-1]] = 0
        return cls(mean, vectors.T, variances, resolution)

    @property
    def dimension(self) -> int:
        """The number of directions that have any variance."""
        return len(self.mean) if self.ridge else int(np.count_nonzero(self.variances))

    @cached_property
    def deviations(self) -> np.ndarray:
        """Each column's own, and never zero."""
        return np.sqrt(self.variances @ self.axes**2 + self._floor)

    def covariance(self) -> np.ndarray:
        root = np.sqrt(self.variances)[:, np.newaxis] * self.axes
        return root.T @ root + self.ridge * np.eye(len(self.mean))

    @cached_property
    def precision(self) -> np.ndarray:
        """The inverse of the covariance that distances use."""
        return self._inverse(1 / (self.variances + self._floor), 1 / self._floor)

    def pseudo_inverse(self) -> np.ndarray:
        """The inverse of the covariance; on an exact fit, its inverse within the plane."""
        totals = self.variances + self.ridge
        weights = np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)
        return self._inverse(weights, 1 / self.ridge if self.ridge else 0.0)

    def log_det(self) -> float:
        """Of the covariance that distances use."""
        spare = len(self.mean) - len(self.axes)
        return float(np.log(self.variances + self._floor).sum() + spare * np.log(self._floor))

    def squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """Of rows without gaps."""
        return map_blocks(self._squared_distances, [rows], out=np.empty(len(rows)))

    def surprises(self, centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell less what the rest of its row predicts, and the deviation of that error."""
        weights = 1 / (self.variances + self._floor) - 1 / self._floor
        pulls = (centred @ self.axes.T * weights) @ self.axes + centred / self._floor
        diagonal = weights @ self.axes**2 + 1 / self._floor
        return pulls / diagonal, diagonal**-0.5

    @property
    def _floor(self) -> float:
        return self.ridge or self.resolution

    def _inverse(self, weights: np.ndarray, elsewhere: float) -> np.ndarray:
        check_memory(24 * len(self.mean) ** 2, "The precision matrix", "Use fewer columns.")
        elsewhere *= len(self.axes) < len(self.mean)
        return (self.axes.T * (weights - elsewhere)) @ self.axes + elsewhere * np.eye(
            len(self.mean)
        )

    def _squared_distances(self, rows: np.ndarray) -> np.ndarray:
        centred = rows - self.mean
        scores = centred @ self.axes.T
        squares = scores**2 @ (1 / (self.variances + self._floor))
        if len(self.axes) < len(self.mean):
            squares += ((centred - scores @ self.axes) ** 2).sum(axis=1) / self._floor
        return squares
