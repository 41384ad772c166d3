"""The verdict on a row, fitted or new: its distance, its bad cells, and what makes it far."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from rankfold._core.parameters import POSITIVE, Saved
from rankfold._core.settings import check_memory
from rankfold._core.wording import NAMED
from rankfold._covariance.reading import Reading
from rankfold._covariance.tails import Tails
from rankfold._engine.blocks import map_blocks, sum_blocks
from rankfold._models.cell_test import CUT, lone_cells
from rankfold._models.components.model import ComponentModel, Noise
from rankfold._models.protocols import Observed
from rankfold._models.student.mixture import Mixture

# A cell this many deviations from the rest of its row is set aside however heavy the rows' tails.
GROSS = 8.0
# The median size of a normal cell.
_MEDIAN = 0.6745
# Past this many columns, the square matrix that Student's residuals need is too slow to form.
_WIDEST = 1500


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """The centre `mean` and the covariance axesᵀ diag(variances) axes + ridge I.

    The rows of `axes` are orthonormal. Distances take the variance in any direction to be at
    least `resolution`, so that a row off the plane of an exact fit is very far away.
    """

    mean: Annotated[np.ndarray, Saved("p", dtype="float64")]
    axes: Annotated[np.ndarray, Saved("k p", -1.01, 1.01, dtype="float64")]
    variances: Annotated[np.ndarray, Saved("k", 0, dtype="float64")]
    resolution: Annotated[float, Saved(low=POSITIVE)]
    ridge: Annotated[float, Saved(low=0)] = 0.0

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

    @cached_property
    def law(self) -> Mixture:
        """The normal law with this centre and covariance."""
        return Mixture.single(self.mean, self.precision)

    def as_factors(self) -> ComponentModel:
        """The same for centred rows, which needs no square matrix."""
        noise = np.full(len(self.mean), math.sqrt(self._floor))
        real, flat = self.variances > self.resolution, np.zeros(len(noise), bool)
        deviations = np.sqrt(1 + self.variances[real] / self._floor)
        return ComponentModel(
            self.axes[real], 0 * deviations, deviations, Noise(noise, 0 * noise, flat)
        )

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


class CellRule(NamedTuple):
    """Rows follow `tails`. A cell is bad beyond `cut` deviations, and a row with over `allowance`
    of them is bad itself.
    """

    tails: Tails
    cut: Annotated[float, Saved(low=0)]
    allowance: Annotated[int, Saved(low=0)]


class Verdicts(NamedTuple):
    """Each row's `bad` cells, and its squared distance as if it had every cell."""

    bad: np.ndarray
    squares: np.ndarray


def gross_cells(Z: np.ndarray, limit: float = GROSS) -> np.ndarray:
    """The cells beyond a limit in their columns' deviations, as Z has them, and in their row's."""
    return lone_cells(np.abs(Z) / limit, limit / _MEDIAN)


def judge_rows(Z: np.ndarray, law: Mixture, deviations: np.ndarray, rule: CellRule) -> Verdicts:
    """Judge rows under one component. The `deviations` are the columns' own.

    Residuals cost p² for each cell that is set aside, so they are spared the rows whose verdict is
    plain from one product with the precision.
    """
    (tails, cut, allowance), mean, P = rule, law.means[0], law.precisions[0]
    student, roots = Mixture.single(mean, P / tails.scale, tails.df), np.sqrt(P.diagonal())

    def step(X: np.ndarray, bad: np.ndarray, whole: np.ndarray) -> None:
        bad[...] = gross_cells((X - mean) / deviations)
        _, filled, squares, counts, _ = law.condition(Observed(X).without(bad)).distances()
        largest, cells = np.abs(filled @ (P / roots)).max(axis=1) ** 2, np.nonzero(bad)
        others = tails.df * tails.scale + (squares - largest).clip(0)
        variances = others / np.maximum(tails.df + counts - 1, 1)
        # Gaps make these scores too small for the cells shown, and too large for those set aside.
        unsure = largest > (0.75 * cut) ** 2 * variances
        errors = (X[cells] - mean[cells[1]] - filled[cells]) * roots[cells[1]]
        unsure[cells[0][errors**2 < (1.5 * cut) ** 2 * variances[cells[0]]]] = True
        if unsure.any():
            test = student.condition(Observed(X[unsure])).residuals(cut)
            bad[unsure] = ~test.kept & ~np.isnan(X[unsure])
            squares[unsure], counts[unsure] = test.distances * tails.scale, test.kept.sum(axis=1)
        if (spoilt := bad.sum(axis=1) > allowance).any():
            squares[spoilt], counts[spoilt] = law.condition(Observed(X[spoilt])).distances()[2:4]
        whole[...] = tails.as_whole(squares, counts - (len(P) - tails.cells))

    verdicts = Verdicts(np.empty(Z.shape, bool), np.empty(len(Z)))
    sum_blocks(step, [Z, *verdicts], min_rows=max(len(P), 128))
    return verdicts


class Contributions(NamedTuple):
    """Cells by row and column, what the rest of the row predicts, and the error in deviations."""

    rows: np.ndarray
    columns: np.ndarray
    expected: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Judge:
    """The `ellipsoid` is of a table's rows as the `reading` gives them. MCD has no `rule`."""

    reading: Reading
    ellipsoid: Ellipsoid
    rule: CellRule | None = None

    def verdicts(self, X: np.ndarray) -> Verdicts:
        ellipsoid, Y, bad = self.ellipsoid, self.reading.apply(X), np.zeros(X.shape, bool)
        if self.rule:
            found = judge_rows(Y, ellipsoid.law, ellipsoid.deviations, self.rule)
            bad[:, self.reading.judged], squares = found
        else:
            squares = ellipsoid.squared_distances(Y)
            if len(partial := np.flatnonzero(np.isnan(squares))):
                seen = ellipsoid.law.condition(Observed(Y[partial])).distances()
                normal = Tails.normal_of(ellipsoid.dimension)
                squares[partial] = normal.as_whole(
                    seen.squares, seen.counts - Y.shape[1] + normal.cells
                )
        return Verdicts(bad, squares + self.reading.strays(X))

    def contributions(self, X: np.ndarray) -> Contributions:
        """The cells that make each row far: at least one, and the worst first.

        A cell is scored against the rest of its row, once the worse ones are set aside. An
        ordinary value can thus contribute most, and an extreme one that fits the others nothing.
        """
        ellipsoid, Y = self.ellipsoid, self.reading.apply(X)
        if Y.shape[1] > _WIDEST and ellipsoid.ridge:
            factors = ellipsoid.as_factors()
            weights, scores, *_ = factors.condition(Observed(Y - ellipsoid.mean)).residuals()
            expected, aside = ellipsoid.mean + weights @ factors.basis, np.abs(scores) > CUT
        else:
            test = ellipsoid.law.condition(Observed(Y)).residuals()
            expected, scores, aside = test.expected, test.scores, ~test.kept
        sizes = np.nan_to_num(np.abs(scores), nan=-1)
        order = np.lexsort([-sizes, ~(aside & (sizes > 0))])[:, :NAMED]
        named = np.take_along_axis(aside & (sizes > 0), order, axis=1)
        named[:, 0] = True
        cells = np.nonzero(named)[0], order[named]
        expected = self.reading.undo(expected, X)
        return Contributions(
            cells[0], self.reading.judged[cells[1]], expected[cells], scores[cells]
        )


class Estimate(NamedTuple):
    """What either method finds. The `ellipsoid` is of the numeric columns in their robust units.

    `log_det` is that of the `support`, and `masked` says that MCD's hides a cluster.
    """

    ellipsoid: Annotated[Ellipsoid, Saved(sizes={"p": "numeric"})]
    judge: Annotated[Judge, Saved(sizes={"p": "judged"})]
    support: Annotated[np.ndarray, Saved("m", dtype="bool", data=True)]
    distances: Annotated[np.ndarray, Saved("m", 0, data=True)]
    cutoff: Annotated[float, Saved(low=0)]
    log_det: Annotated[float, Saved(allow="inf")]
    shrinkage: Annotated[float, Saved(low=0, high=1)]
    converged: bool
    bad: Annotated[np.ndarray | None, Saved("m n", dtype="bool", data=True)] = None
    masked: bool = False
