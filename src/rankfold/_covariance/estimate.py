"""The result of `robust_covariance`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._core.convergence import Convergence
from rankfold._core.labels import Labels
from rankfold._core.matrix import check_new_rows
from rankfold._core.result import Absent, Result
from rankfold._core.settings import check_count, check_memory
from rankfold._covariance.ellipsoid import Ellipsoid
from rankfold._covariance.mcd.reweight import LEVEL
from rankfold._covariance.outlier_map import OutlierMap
from rankfold._engine.linalg import fix_signs

# The outlier map's directions hold this share of the variance, unless a rank is given.
_MAP_SHARE = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class RobustCovariance(Result):
    """A centre and a covariance fitted to the bulk of the rows, and each row's distance from it.

    Attributes
    ----------
    cutoff
        The distance beyond which a row is flagged: 2.5% of normal rows are.
    log_det
        Of the plain covariance (divisor h − 1) of the `support`; −inf if that is singular.
    shrinkage
        The weight of the diagonal target in `covariance`: 0 unless the data is wide.
    support_is_masked
        True if the `support` hides a cluster of outliers, or is thin only through ties in a column
        of few values, so that the estimate grew from other rows.
    rows
        The input, in the units of the `ellipsoid`.
    """

    ellipsoid: Ellipsoid
    rows: np.ndarray
    support_mask: np.ndarray
    row_distances: np.ndarray
    cutoff: float
    log_det: float
    shrinkage: float
    support_is_masked: bool
    labels: Labels
    convergence: Convergence

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.rows.shape[1]

    @property
    def location(self) -> Any:
        """The robust centre."""
        return self.labels.wrap_vector(self._cast(self.ellipsoid.location), axis=1)

    @cached_property
    def covariance(self) -> Any:
        """The robust covariance: reweighted, and corrected to be unbiased for normal data."""
        check_memory(24 * self.shape[1] ** 2, "The covariance", "Work with pca and distances_to.")
        square = replace(self.labels, rows=self.labels.columns)
        return square.wrap(self._cast(self.ellipsoid.covariance()))

    @property
    def support(self) -> Any:
        """True for the h rows with the least determinant found."""
        return self.labels.wrap_vector(self.support_mask, axis=0)

    @property
    def distances(self) -> Any:
        """Each row's Mahalanobis distance (not squared) from `location` under `covariance`."""
        return self.labels.wrap_vector(self.row_distances, axis=0)

    @property
    def outliers(self) -> Any:
        """True for the rows beyond `cutoff`."""
        return self.labels.wrap_vector(self._flagged, axis=0)

    @property
    def exact_fit(self) -> bool:
        """Whether the rows not flagged lie on a hyperplane, so that `covariance` is singular."""
        return self.ellipsoid.dimension < self.shape[1]

    @property
    def plane(self) -> Any:
        """Orthonormal rows A with A (x − location) = 0 on an exact fit. No rows otherwise."""
        ellipsoid, p = self.ellipsoid, self.shape[1]
        normals = np.empty((0, p))
        if self.exact_fit:
            spanning = ellipsoid.axes[ellipsoid.variances > 0] * ellipsoid.units.scales
            normals = np.linalg.qr(spanning.T, mode="complete")[0].T[len(spanning) :]
            fix_signs(np.empty((0, len(normals))), normals)
        return replace(self.labels, rows=None).wrap(self._cast(normals))

    @cached_property
    def pca(self) -> LowRank:
        """The robust principal directions: the centred SVD of the rows that are not flagged."""
        kept, labels = ~self._flagged, self.labels
        if labels.rows is not None:
            labels = replace(labels, rows=labels.rows[kept])
        U, s, Vt = np.linalg.svd(self._centred(self.rows[kept]), full_matrices=False)
        fix_signs(U, Vt)
        U, s, Vt, center = map(self._cast, (U, s, Vt, self.ellipsoid.location))
        return LowRank(U, s, Vt, center, 0.0, labels, self.convergence)

    def distances_to(self, rows: Any) -> Any:
        """The distances of new rows, to be compared with `cutoff`."""
        new = check_new_rows(rows, self.labels, self.shape[1], gaps=False)
        distances = self.ellipsoid.distances(self.ellipsoid.units.lift(new)[:, 1:])
        return float(distances[0]) if new.single_row else new.labels.wrap_vector(distances, axis=0)

    def outlier_map(self, rank: int | None = None) -> OutlierMap:
        """Split each row's distance into its parts along and across the leading directions.

        By default these are the fewest that hold 80% of the variance, leaving at least one out.
        """
        pca, scales = self.pca, self.ellipsoid.units.scales
        spreads = pca.s.astype(np.float64) / math.sqrt(max(len(pca.U) - 1, 1))
        rounding = math.sqrt(self.ellipsoid.units.resolution) * scales
        most = int(np.count_nonzero(spreads > np.abs(pca.Vt) @ rounding))
        if rank is None:
            enough = np.searchsorted(pca.explained_variance_ratio.cumsum(), _MAP_SHARE) + 1
            rank = min(int(enough), most, max(self.shape[1] - 1, 1))
        rank = check_count("rank", rank, min(most, 1), most)
        return OutlierMap.of(
            self._centred(self.rows), pca.Vt[:rank], spreads[:rank], rounding.min()
        )

    def describe(self) -> list[str]:
        if isinstance(self.rows, Absent):
            return [
                f"A robust covariance of {self.shape[1]:,} columns, saved without its "
                f"{self.shape[0]:,} rows. A new row is flagged beyond a distance of "
                f"{self.cutoff:.3g}."
            ]
        n, flagged = self.shape[0], np.count_nonzero(self._flagged)
        found = [
            f"{flagged:,} of {n:,} rows ({flagged / n:.1%}) lie beyond a robust distance of "
            f"{self.cutoff:.3g}; about {1 - LEVEL:.1%} of normal rows would by chance."
        ]
        if flagged:
            farthest = np.argsort(-self.row_distances, kind="stable")[: min(flagged, 5)]
            names = ", ".join(map(str, self.labels.names(farthest, 0)))
            found.append(f"The farthest rows, in order: {names}.")
        if flagged > n / 3:
            found.append(
                "So many flags suggest heavy tails, skew or several populations rather than bad "
                "rows. Rank the rows by their distances."
            )
        role = (
            "take in a separate cluster or merely share a value, so the estimate grew from others"
            if self.support_is_masked
            else "are the core of the estimate"
        )
        basis = (
            f"The tightest {np.count_nonzero(self.support_mask):,} rows found {role}. "
            "The search does not prove that there are none tighter."
        )
        return [*found, *self.caveats(), basis]

    def caveats(self) -> list[str]:
        """What makes this more than a plain fit: regularisation, or an exact fit."""
        n, p = self.shape
        if self.shrinkage:
            return [
                f"{n:,} rows are too few for {p:,} columns, so the covariance is regularised: "
                f"shrunk {self.shrinkage:.0%} of the way to a diagonal one."
            ]
        if not self.exact_fit:
            return []
        ellipsoid = self.ellipsoid
        spanned = (ellipsoid.axes[ellipsoid.variances > 0] ** 2).sum(axis=0)
        tied = self.labels.names(np.flatnonzero(spanned < 1 - 1e-6), 1)
        names = ", ".join(map(str, tied[:8])) + (", …" if len(tied) > 8 else "")
        return [
            f"Exact fit: at least {np.count_nonzero(self.support_mask):,} of {n:,} rows lie on a "
            f"plane of {ellipsoid.dimension} dimensions in {p}, on which these columns are "
            f"constant or dependent: {names}. Rows off it are flagged, and the rest are judged "
            "within it."
        ]

    def _figures(self) -> dict[str, Any]:
        if isinstance(self.rows, Absent):
            return {"shape": list(self.shape), "cutoff": self.cutoff}
        return {
            "shape": list(self.shape),
            "outliers": int(np.count_nonzero(self._flagged)),
            "cutoff": self.cutoff,
            "log_det": self.log_det,
            "exact_fit": self.exact_fit,
            "dimension": self.ellipsoid.dimension,
            "shrinkage": self.shrinkage,
            "support_is_masked": self.support_is_masked,
            "settings": {"support_size": int(np.count_nonzero(self.support_mask)), "level": LEVEL},
        }

    @property
    def _flagged(self) -> np.ndarray:
        return self.row_distances > self.cutoff

    def _centred(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.ellipsoid.mean) * self.ellipsoid.units.scales

    def _cast(self, values: np.ndarray) -> np.ndarray:
        return values.astype(self.row_distances.dtype, copy=False)
