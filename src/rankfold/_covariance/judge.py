"""The verdict on a row, fitted or new: its distance, its bad cells, and the cells to blame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rankfold._covariance.ellipsoid import Ellipsoid
from rankfold._covariance.reading import Reading
from rankfold._covariance.student.cells import CellRule, Verdicts, judge_rows
from rankfold._covariance.student.gaps import condition
from rankfold._covariance.tails import Tails
from rankfold._stats.cell_test import CUT, judge_cells

# Past this many columns, the square matrix that the test of a cell needs is too slow to form.
_WIDEST = 1500
_MOST_BLAMED = 5


class Blame(NamedTuple):
    """Cells by row and column, what the rest of the row predicts, and the error in deviations."""

    rows: np.ndarray
    columns: np.ndarray
    expected: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Judge:
    """The `ellipsoid` is of rows as the `reading` gives them. MCD has no `tails` and no `rule`."""

    ellipsoid: Ellipsoid
    reading: Reading | None = None
    tails: Tails | None = None
    rule: CellRule | None = None

    def verdicts(self, Z: np.ndarray) -> Verdicts:
        """For rows in the working units."""
        ellipsoid, Y, bad = self.ellipsoid, self._read(Z), np.zeros(Z.shape, bool)
        if self.tails and self.rule:
            law = ellipsoid.precision, ellipsoid.deviations, self.tails, self.rule
            bad[:, self._judged], squares = judge_rows(Y, ellipsoid.mean, *law)
        else:
            squares = ellipsoid.squared_distances(Y)
            if len(partial := np.flatnonzero(np.isnan(squares))):
                Y, normal = Y[partial], Tails.normal_of(ellipsoid.dimension)
                seen = condition(Y, ellipsoid.mean, ellipsoid.precision)
                squares[partial] = normal.as_whole(seen.squares, normal.cells - np.isnan(Y).sum(1))
        return Verdicts(bad, squares + self.reading.strays(Z) if self.reading else squares)

    def blame(self, Z: np.ndarray) -> Blame:
        """The cells that make each row far: at least one, and the worst first.

        A cell is scored against the rest of its row, once the worse ones are set aside. An
        ordinary value can thus be to blame, and an extreme one that fits the others is not.
        """
        X = self._read(Z) - self.ellipsoid.mean
        if X.shape[1] > _WIDEST and not np.isnan(X).any():
            errors, deviations = self.ellipsoid.surprises(X)
            expected, scores = X - errors, errors / deviations
            aside = np.abs(scores) > CUT
        else:
            test = judge_cells(X, self.ellipsoid.precision)
            expected, scores, aside = test.expected, test.scores, ~test.kept
        sizes = np.nan_to_num(np.abs(scores), nan=-1)
        order = np.lexsort([-sizes, ~(aside & (sizes > 0))])[:, :_MOST_BLAMED]
        named = np.take_along_axis(aside & (sizes > 0), order, axis=1)
        named[:, 0] = True
        rows, columns = np.nonzero(named)[0], order[named]
        expected = expected + self.ellipsoid.mean
        if self.reading:
            expected = self.reading.undo(expected, Z)
        return Blame(rows, self._judged[columns], expected[rows, columns], scores[rows, columns])

    @property
    def _judged(self) -> np.ndarray:
        return self.reading.judged if self.reading else np.arange(len(self.ellipsoid.mean))

    def _read(self, Z: np.ndarray) -> np.ndarray:
        return self.reading.apply(Z) if self.reading else Z


class Estimate(NamedTuple):
    """What either method finds, in the working units. `log_det` is that of the `support`."""

    ellipsoid: Ellipsoid
    judge: Judge
    support: np.ndarray
    distances: np.ndarray
    cutoff: float
    log_det: float
    shrinkage: float
    converged: bool
    bad: np.ndarray | None = None
    masked: bool = False
