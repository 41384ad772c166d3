"""The rows of a narrow table: a Student law with a full covariance, shifted by each category.

Real tables of a few dozen columns have no gap between components and noise, and their copies and
totals have no noise of their own. So each cell is regressed on all the others.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rankfold._screening.component_model import RowFit
from rankfold._stats.cell_test import CellTest, judge_cells

# Rows may differ in size as widely as a Student law with these degrees of freedom allows.
_TAILS = 12.0
_CUT = 4.0
# Many errors would widen the law until none reached that cut. So EM settles under a lower one, and
# then takes one step under the true one, which gives sound cells their tails back.
_LEARNING_CUT = 2.5
# EM ends when a step narrows a quarter of the columns by under this share. Errors fall in all the
# columns, but a group of rows that differs, and is sound, would be cut out of only some.
_SETTLED, _MOST_STEPS = 0.1, 16
# The variance of a level's effect, beforehand, as a share of its column's.
_EFFECT_VARIANCE = 0.5
# Each of these first steps lets an effect reach one cut further.
_APPROACHES = 3
# The effect of a level with fewer rows is too loosely known to tell that a row is not of it.
_TELLING_ROWS = 10
# A level is refuted by this much, in logarithms. One number can do so only by a dozen deviations.
_EVIDENCE = 7.0


class Category(NamedTuple):
    """A column's sorted `levels`, the rows that held each, and each one's effect on the numbers."""

    column: int
    levels: np.ndarray
    counts: np.ndarray
    effects: np.ndarray

    def codes(self, Z: np.ndarray) -> np.ndarray:
        """Each row's position among the levels; −1 for a gap or a level that was never seen."""
        cells = Z[:, self.column]
        places = self.levels.searchsorted(cells).clip(max=len(self.levels) - 1)
        return np.where(self.levels[places] == cells, places, -1)


@dataclass(frozen=True, eq=False)
class StudentModel:
    """The columns `numbers`, of `width` in all, have this `mean` and `precision`.

    `caution` widens each one's errors for having been learnt from few rows, and `floor` bounds
    them below.
    """

    width: int
    numbers: np.ndarray
    mean: np.ndarray
    precision: np.ndarray
    caution: np.ndarray
    floor: np.ndarray
    categories: tuple[Category, ...] = ()

    rank = 0

    @classmethod
    def of(
        cls, Z: np.ndarray, floor: np.ndarray, numbers: np.ndarray, categories: np.ndarray
    ) -> StudentModel:
        """Fit rows of about unit scale by EM, taking the cells that stand out as gaps."""
        X, (m, n), floor = Z[:, numbers], (len(Z), len(numbers)), floor[numbers]
        known = np.count_nonzero(X == X, axis=0)
        found = [_levels(Z, column) for column in categories.tolist()]
        D = np.column_stack([np.ones(m), *(_indicators(each, Z) for each in found)])
        # One row's worth of independent noise keeps a copy from condemning every small difference.
        own = np.diag(1 / np.maximum(known, 1) + floor**2 / 3)
        doubt, weights, variances = np.diag(m * (1.05 - known / m)), np.ones((m, 1)), np.ones(n)
        filled = np.nan_to_num(X).clip(-_LEARNING_CUT, _LEARNING_CUT)
        # A level whose rows all lie far out must reach them before any cell is judged.
        for _ in range(_APPROACHES * bool(found)):
            shift = D @ _effects_of(D, weights, filled, variances)
            variances = np.square(filled - shift).mean(axis=0) + own.diagonal()
            filled = shift + np.nan_to_num(X - shift).clip(-_LEARNING_CUT, _LEARNING_CUT)
        cut, before = _LEARNING_CUT, np.full(n, np.inf)
        for step in itertools.count():
            B = _effects_of(D, weights, filled, variances)
            errors = filled - (shift := D @ B)
            S = (errors.T @ (weights * errors) + doubt) / m + own
            precision, variances = np.linalg.inv(S), S.diagonal()
            if cut == _CUT:
                break
            widths = -np.log(precision.diagonal()) / 2
            if step == _MOST_STEPS or np.sort(before - widths)[(n - 1) // 4] < _SETTLED:
                cut = _CUT
            test, before = judge_cells(X - shift, precision, _TAILS, cut), widths
            filled, doubt = np.where(test.kept, X, test.expected + shift), test.doubt
            weights = ((_TAILS + test.kept.sum(axis=1)) / (_TAILS + test.distances))[:, None]
        effects = np.split(B, np.cumsum([1, *(len(each.levels) for each in found)]))[1:-1]
        caution = (known / np.maximum(known - n - D.shape[1], 1)).clip(1, 1.5)
        found = [each._replace(effects=E) for each, E in zip(found, effects, strict=True)]
        return cls(Z.shape[1], numbers, B[0], precision, caution, floor, tuple(found))

    @cached_property
    def basis(self) -> np.ndarray:
        """Weights are the expected numbers, and then the expected levels."""
        return np.eye(self.width)[[*self.numbers, *(each.column for each in self.categories)]]

    @property
    def breadth(self) -> float:
        """The squared length of a row's noise, against which that of its weights is a size."""
        return len(self.numbers) / float(np.median(self.precision.diagonal()))

    @cached_property
    def turn(self) -> np.ndarray:
        """Only the numbers count towards a row's size."""
        return np.eye(len(self.basis), len(self.numbers))

    @cached_property
    def spreads(self) -> np.ndarray:
        """The deviation of each column; infinite for one that holds no number."""
        return np.where(np.isin(np.arange(self.width), self.numbers), 1.0, np.inf)

    def condition(self, Z: np.ndarray) -> RowFit:
        """Judge each cell of each row against the rest of it."""
        X, scores = Z[:, self.numbers].astype(np.float64), np.full(Z.shape, np.nan)
        codes, shift = [each.codes(Z) for each in self.categories], np.tile(self.mean, (len(Z), 1))
        for each, code in zip(self.categories, codes, strict=True):
            shift += _effects(each, code)
        test = self._test(X - shift)
        for each, code in zip(self.categories, codes, strict=True):
            scores[:, each.column] = self._choose_levels(each, code, X, shift, test)
        cells, expected = test.kept.sum(axis=1), test.expected + shift
        scores[:, self.numbers] = (X - expected) / np.maximum(
            test.deviations * self.caution, self.floor
        )
        levels = [each.levels[code] for each, code in zip(self.categories, codes, strict=True)]
        measured = np.sqrt((test.distances + 1) / (cells + 1))
        used = np.sqrt((test.distances + _TAILS) / (cells + _TAILS))
        return RowFit(Z, np.column_stack([expected, *levels]), scores, measured, used)

    def _test(self, errors: np.ndarray) -> CellTest:
        return judge_cells(errors, self.precision, _TAILS, _CUT)

    def _choose_levels(
        self, category: Category, code: np.ndarray, X: np.ndarray, shift: np.ndarray, test: CellTest
    ) -> np.ndarray:
        """Give a row the likeliest level if it has none, or if its numbers refute its own.

        `code`, `shift` and `test` are brought up to date. Returns the scores of refuted levels.
        """
        scores = np.full(len(X), np.nan)
        least = (_TAILS + np.count_nonzero(X == X, axis=1)) / 2 * np.log1p(1 / _TAILS)
        told = (category.counts[code] >= _TELLING_ROWS) & (test.costs > least + _EVIDENCE)
        doubted = np.flatnonzero((code < 0) | told)
        if not len(doubted):
            return scores
        own, each = code[doubted], np.arange(len(doubted))
        bare = X[doubted] - shift[doubted] + _effects(category, own)
        costs = np.column_stack([self._test(bare - effect).costs for effect in category.effects])
        costs -= np.log(category.counts)
        best = costs.argmin(axis=1)
        evidence = costs[each, own] - costs[each, best]
        refuted = (own >= 0) & (evidence > _EVIDENCE)
        # The score that would be as surprising in a number.
        scores[doubted[refuted]] = np.sqrt(
            _TAILS * np.expm1(np.minimum(2 * evidence[refuted] / _TAILS, 50))
        )
        moved = refuted | (own < 0)
        if len(rows := doubted[moved]):
            shift[rows] += category.effects[best[moved]] - _effects(category, own[moved])
            code[rows] = best[moved]
            for whole, part in zip(test[:-1], self._test(X[rows] - shift[rows]), strict=False):
                whole[rows] = part
        return scores


def _effects_of(
    D: np.ndarray, weights: np.ndarray, X: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Regress each column on D. The less it varies within levels, the less they are shrunk."""
    values, axes = np.linalg.eigh(D.T @ (weights * D))
    ridged = values[:, np.newaxis] + variances / _EFFECT_VARIANCE
    return axes @ (axes.T @ (D.T @ (weights * X)) / ridged)


def _levels(Z: np.ndarray, column: int) -> Category:
    cells = Z[:, column]
    return Category(column, *np.unique(cells[cells == cells], return_counts=True), np.empty(0))


def _indicators(category: Category, Z: np.ndarray) -> np.ndarray:
    """One column a level. A gap is the average level."""
    codes = category.codes(Z)[:, np.newaxis]
    shares = category.counts / category.counts.sum()
    return np.where(codes < 0, shares, codes == np.arange(len(shares)))


def _effects(category: Category, codes: np.ndarray) -> np.ndarray:
    average = category.counts @ category.effects / category.counts.sum()
    return np.vstack([category.effects, average])[codes]
