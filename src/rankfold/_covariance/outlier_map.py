"""The outlier map: how far each row lies within the leading robust directions, and from them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from rankfold._covariance.mcd.reweight import empirical_cutoff
from rankfold._covariance.tails import LEVEL

_KINDS = np.array(["regular", "good leverage", "orthogonal outlier", "bad leverage"])


@dataclass(frozen=True, eq=False)
class OutlierMap:
    """Two distances for each row, with their cutoffs, for the leading `rank` directions.

    `score_distances` are Mahalanobis distances within those directions. `orthogonal_distances`
    are Euclidean distances from them, in the input's units.
    """

    rank: int
    score_distances: np.ndarray
    orthogonal_distances: np.ndarray
    score_cutoff: float
    orthogonal_cutoff: float

    @classmethod
    def of(
        cls, centred: np.ndarray, axes: np.ndarray, spreads: np.ndarray, rounding: float
    ) -> OutlierMap:
        """Map rows against orthonormal `axes`. A distance from them under `rounding` is zero."""
        scores = centred @ axes.T
        within = np.hypot.reduce(scores / spreads, axis=1, initial=0)
        apart = np.hypot.reduce(centred - scores @ axes, axis=1, initial=0)
        apart[apart <= rounding] = 0
        cutoff = math.sqrt(special.chdtri(max(len(axes), 1), 1 - LEVEL))
        return cls(len(axes), within, apart, cutoff, empirical_cutoff(apart))

    @property
    def kinds(self) -> np.ndarray:
        """Each row's quadrant: "regular", "good leverage" (far along the directions),
        "orthogonal outlier" (far from them) or "bad leverage" (both).
        """
        along = self.score_distances > self.score_cutoff
        return _KINDS[along + 2 * (self.orthogonal_distances > self.orthogonal_cutoff)]
