"""The result of `robust_covariance`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._core.convergence import Convergence
from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix, check_new_rows
from rankfold._core.result import Absent, Result
from rankfold._core.settings import check_count, check_memory
from rankfold._covariance import wording
from rankfold._covariance.ellipsoid import Ellipsoid
from rankfold._covariance.judge import Blame, Judge
from rankfold._covariance.outlier_map import OutlierMap
from rankfold._covariance.student.cells import Verdicts
from rankfold._covariance.student.gaps import condition
from rankfold._covariance.tails import LEVEL
from rankfold._covariance.units import Units
from rankfold._engine.linalg import fix_signs

if TYPE_CHECKING:
    import pandas as pd

# The outlier map's directions hold this share of the variance, unless a rank is given.
_MAP_SHARE = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class RobustCovariance(Result):
    """A centre and a covariance fitted to the good data, and each row's distance from it.

    Attributes
    ----------
    cutoff
        The distance beyond which a row is flagged. Of good new rows, 2.5% are.
    log_det
        For MCD, of the plain covariance (divisor h − 1) of the `support`; for Student, of
        `covariance`. It is −inf if that is singular.
    shrinkage
        How far `covariance` was drawn towards a diagonal one. For MCD, 0 unless the data is wide.
    support_is_masked
        True if MCD's `support` hides a cluster of outliers, so that the estimate grew from others.
    reason
        Why method="auto" did not keep MCD, if it did not.
    rows, ellipsoid
        The input and the estimate, in `units`.
    """

    units: Units
    ellipsoid: Ellipsoid
    judge: Judge
    rows: np.ndarray
    support_mask: np.ndarray
    bad_mask: np.ndarray | None
    row_distances: np.ndarray
    cutoff: float
    log_det: float
    shrinkage: float
    support_is_masked: bool
    reason: str
    labels: Labels
    convergence: Convergence

    @property
    def method(self) -> str:
        """The model that was used: "mcd" or "student"."""
        return "student" if self.judge.tails else "mcd"

    @property
    def degrees_of_freedom(self) -> float:
        """Of the fitted Student law: the fewer, the heavier the tails. Infinite for normal ones."""
        tails = self.judge.tails
        return tails.freedom if tails and not tails.normal else math.inf

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.rows.shape[1]

    @property
    def location(self) -> Any:
        """The robust centre."""
        return self.labels.wrap_vector(self._cast(self._location), axis=1)

    @cached_property
    def covariance(self) -> Any:
        """The covariance of the data without its bad rows and cells, tails included."""
        check_memory(24 * self.shape[1] ** 2, "The covariance", "Work with pca and distances_to.")
        square = replace(self.labels, rows=self.labels.columns)
        scales = self.units.scales
        return square.wrap(self._cast(self.ellipsoid.covariance() * np.outer(scales, scales)))

    @property
    def support(self) -> Any:
        """True for MCD's h rows of least determinant, or the rows that Student's law fitted."""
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
    def bad_cells(self) -> Any:
        """True for the cells that were set aside. MCD sets aside only whole rows."""
        return self.labels.wrap(self._bad)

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
            spanning = ellipsoid.axes[ellipsoid.variances > 0] * self.units.scales
            normals = np.linalg.qr(spanning.T, mode="complete")[0].T[len(spanning) :]
            fix_signs(np.empty((0, len(normals))), normals)
        return replace(self.labels, rows=None).wrap(self._cast(normals))

    @cached_property
    def pca(self) -> LowRank:
        """The robust principal directions: the centred SVD of the rows that are not flagged.

        Their gaps and bad cells hold what the rest of the row predicts.
        """
        kept, labels = ~self._flagged, self.labels
        if labels.rows is not None:
            labels = replace(labels, rows=labels.rows[kept])
        U, s, Vt = np.linalg.svd(self._centred(self._filled[kept]), full_matrices=False)
        fix_signs(U, Vt)
        U, s, Vt, center = map(self._cast, (U, s, Vt, self._location))
        return LowRank(U, s, Vt, center, 0.0, labels, self.convergence)

    def distances_to(self, rows: Any) -> Any:
        """The distances of new rows, without their bad cells, to be compared with `cutoff`."""
        new, verdicts = self._judge(rows)
        distances = np.sqrt(verdicts.squares)
        return float(distances[0]) if new.single_row else new.labels.wrap_vector(distances, axis=0)

    def bad_cells_in(self, rows: Any) -> Any:
        """True for the cells of new rows that `distances_to` sets aside."""
        new, verdicts = self._judge(rows)
        return new.wrap(verdicts.bad)

    def outlier_table(self, top: int | None = None) -> pd.DataFrame:
        """The flagged rows, farthest first, with a line for each cell that makes one far.

        `expected` is what the rest of the row predicts for the cell, and `score` the error in
        standard deviations. `top` limits the number of rows.
        """
        farthest, blame = self.blame(top)
        rows = farthest[blame.rows]
        table = self._cell_table(rows, blame.columns, blame.expected).assign(score=blame.scores)
        table.insert(1, "distance", self.row_distances[rows])
        return table

    def blame(self, top: int | None) -> tuple[np.ndarray, Blame]:
        """The same by position, in `units`: the farthest rows, and cells that count among them."""
        count = int(np.count_nonzero(self._flagged))
        count = count if top is None else min(check_count("top", top, 0), count)
        farthest = np.argsort(-self.row_distances, kind="stable")[:count]
        rows = self.rows[farthest]
        if self.judge.rule:
            bad = self._bad[farthest]
            rows[bad & (bad.sum(axis=1, keepdims=True) <= self.judge.rule.allowance)] = np.nan
        return farthest, self.judge.blame(rows)

    def bad_cell_table(self) -> pd.DataFrame:
        """The cells that were set aside, the worst first, with what their rows predict."""
        rows, columns = np.nonzero(self._bad)
        expected = self._filled[rows, columns]
        errors = np.abs(self.rows[rows, columns] - expected) / self.ellipsoid.deviations[columns]
        worst = np.argsort(-errors, kind="stable")
        return self._cell_table(rows[worst], columns[worst], expected[worst])

    def outlier_map(self, rank: int | None = None) -> OutlierMap:
        """Split each row's distance into its parts along and across the leading directions.

        By default these are the fewest that hold 80% of the variance, leaving at least one out.
        """
        pca, scales = self.pca, self.units.scales
        spreads = pca.s.astype(np.float64) / math.sqrt(max(len(pca.U) - 1, 1))
        rounding = math.sqrt(self.units.resolution) * scales
        most = int(np.count_nonzero(spreads > np.abs(pca.Vt) @ rounding))
        if rank is None:
            enough = np.searchsorted(pca.explained_variance_ratio.cumsum(), _MAP_SHARE) + 1
            rank = min(int(enough), most, max(self.shape[1] - 1, 1))
        rank = check_count("rank", rank, min(most, 1), most)
        return OutlierMap.of(
            self._centred(self._filled), pca.Vt[:rank], spreads[:rank], rounding.min()
        )

    def describe(self) -> list[str]:
        return wording.findings(self)

    def caveats(self) -> list[str]:
        """What makes this more than a plain fit, and deserves a warning."""
        return wording.caveats(self)

    def _figures(self) -> dict[str, Any]:
        figures = {
            "shape": list(self.shape),
            "method": self.method,
            "cutoff": self.cutoff,
            "log_det": self.log_det,
            "exact_fit": self.exact_fit,
            "dimension": self.ellipsoid.dimension,
            "shrinkage": self.shrinkage,
            "support_is_masked": self.support_is_masked,
        }
        if self.judge.tails:
            figures["degrees_of_freedom"] = self.degrees_of_freedom
        if isinstance(self.rows, Absent):
            return figures
        size = int(np.count_nonzero(self.support_mask))
        return figures | {
            "outliers": int(np.count_nonzero(self._flagged)),
            "bad_cells": 0 if self.bad_mask is None else int(np.count_nonzero(self.bad_mask)),
            "settings": {"support_size": size, "level": LEVEL},
        }

    def _judge(self, rows: Any) -> tuple[Matrix, Verdicts]:
        new = check_new_rows(rows, self.labels, self.shape[1], gaps=True)
        return new, self.judge.verdicts(self.units.lift(new)[0][:, 1:])

    def _cell_table(self, rows: np.ndarray, columns: np.ndarray, expected: np.ndarray) -> Any:
        import pandas as pd

        return pd.DataFrame(
            {
                "row": self.labels.names(rows, 0),
                "column": self.labels.names(columns, 1),
                "value": self.units.to_data(self.rows[rows, columns], columns),
                "expected": self.units.to_data(expected, columns),
            }
        )

    @cached_property
    def _filled(self) -> np.ndarray:
        if self.bad_mask is None:
            return self.rows
        Z, mean = np.where(self.bad_mask, np.nan, self.rows), self.ellipsoid.mean
        return mean + condition(Z, mean, self.ellipsoid.precision).filled

    @property
    def _bad(self) -> np.ndarray:
        return np.zeros_like(self.rows, bool) if self.bad_mask is None else self.bad_mask

    @property
    def _location(self) -> np.ndarray:
        return self.units.to_data(self.ellipsoid.mean)

    @property
    def _flagged(self) -> np.ndarray:
        return self.row_distances > self.cutoff

    def _centred(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.ellipsoid.mean) * self.units.scales

    def _cast(self, values: np.ndarray) -> np.ndarray:
        return values.astype(self.row_distances.dtype, copy=False)
