"""A set of rows with its moments, updated in row blocks from the rows that enter and leave."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rankfold._covariance.mcd.kernels import leverages, moment_change, whiten
from rankfold._engine.blocks import map_blocks, sum_blocks

# A variance to add to every column, or one for each.
Ridge = float | np.ndarray


@dataclass(frozen=True, eq=False)
class Subset:
    """Some of the lifted rows Z, and their moments Σ zzᵀ."""

    Z: np.ndarray
    members: np.ndarray
    moments: np.ndarray

    @classmethod
    def empty(cls, Z: np.ndarray) -> Subset:
        return cls(Z, np.zeros(len(Z), bool), np.zeros((Z.shape[1], Z.shape[1])))

    def moved_to(self, members: np.ndarray) -> Subset:
        matrices = [self.Z, self.members, members]
        change = sum_blocks(moment_change, matrices, min_rows=_block_rows(self.Z))
        return Subset(self.Z, members, self.moments + change)

    @property
    def size(self) -> int:
        return round(self.moments[0, 0])

    @property
    def mean(self) -> np.ndarray:
        return self.moments[0, 1:] / self.size

    @property
    def covariance(self) -> np.ndarray:
        scatter = self.moments[1:, 1:] - self.size * np.outer(self.mean, self.mean)
        return scatter / max(self.size - 1, 1)

    def dimension(self, resolution: float, blur: Ridge = 0.0) -> int:
        """The number of directions in which the variance is more than rounding."""
        variances = np.linalg.eigvalsh(self.covariance + blur * np.eye(len(self.mean)))
        return int(np.count_nonzero(variances > resolution))


def ridge_moments(Z: np.ndarray, size: int, ridge: Ridge) -> np.ndarray:
    """What to add to the moments of `size` rows so that each of their variances gains `ridge`."""
    extra = np.zeros(Z.shape[1])
    extra[1:] = ridge * max(size - 1, 1)
    return np.diag(extra)


def all_leverages(Z: np.ndarray, M: np.ndarray) -> np.ndarray:
    """Return zᵀM⁻¹z for every row z."""
    W = np.empty_like(M)
    whiten(M, W)
    return map_blocks(leverages, [Z], W, out=np.empty(len(Z)), min_rows=_block_rows(Z))


def _block_rows(Z: np.ndarray) -> int:
    """A block should outweigh the square matrix that goes with it."""
    return 4 * Z.shape[1]
