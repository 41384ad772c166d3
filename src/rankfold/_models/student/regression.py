"""The rows of a narrow table, for screening: one Student law, shifted by each category.

    numbers = Σ effects[level] + t(12; mean, scatter),    but for gross errors

Real tables of a few dozen columns have no gap between components and noise, and their copies and
totals have no noise of their own. So each cell is regressed on all the others.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from rankfold._core.parameters import Saved, index
from rankfold._models.effects import Category, EffectsFit, total_effect
from rankfold._models.protocols import Observed, Residuals
from rankfold._models.student import em
from rankfold._models.student.mixture import Mixture
from rankfold._models.student.residuals import LeftOut

# Rows may differ in size as widely as a Student law with these degrees of freedom allows.
_DF = 12.0
_CUT = 4.0
# Many errors would widen the law until none reached that cut. So EM settles under a lower one, and
# then takes one step under the true one, which gives sound cells their tails back.
_LEARNING_CUT = 2.5
# EM ends when a step narrows a quarter of the columns by under this share. Errors fall in all the
# columns, but a group of rows that differs, and is sound, would be cut out of only some.
_SETTLED, _MOST_STEPS = 0.1, 16
# The effect of a level with fewer rows is too loosely known to tell that a row is not of it.
_TELLING_ROWS = 10
# A level is refuted by this much, in logarithms. One number can do so only by a dozen deviations.
_EVIDENCE = 7.0


@dataclass(frozen=True, eq=False)
class Regression:
    """The columns `numbers`, of `width` in all, follow `law` but for their `categories`.

    `caution` widens each one's errors for having been learnt from few rows, and `floor` bounds
    them below.
    """

    width: Annotated[int, Saved("n")]
    numbers: Annotated[np.ndarray, index("p", "n")]
    law: Mixture
    caution: Annotated[np.ndarray, Saved("p", 1)]
    floor: Annotated[np.ndarray, Saved("p", 0)]
    categories: tuple[Category, ...] = ()

    rank = 0

    @classmethod
    def of(
        cls, Z: np.ndarray, floor: np.ndarray, numbers: np.ndarray, categories: list[Category]
    ) -> Regression:
        """Fit rows of about unit scale by EM, taking the cells that stand out as gaps."""
        X, (m, p), floor = Z[:, numbers], (len(Z), len(numbers)), floor[numbers]
        known, effects = np.count_nonzero(X == X, axis=0), EffectsFit(categories, Z)
        # One row's worth of independent noise keeps a copy from condemning every small difference.
        prior = em.Shrinkage(known / m, 0.0, 1 / np.maximum(known, 1) + floor**2 / 3)
        effects.start(X)
        clipped = np.nan_to_num(X - effects.shift).clip(-_LEARNING_CUT, _LEARNING_CUT)
        scatter = prior.start(clipped, np.ones(m), _DF)

        def step(scatter: em.Scatter, cut: float) -> em.Scatter:
            if categories:
                test = scatter.condition(Observed(X - effects.shift)).residuals(cut)
                filled = np.where(test.kept, X, test.expected + effects.shift) - scatter.mean
                weights = _weights(test.distances, test.kept.sum(axis=1))
                effects.refit(filled, weights, scatter.matrix)
            return em.step(scatter, Observed(X - effects.shift), prior, _weights, cut)[0]

        for _ in range(_MOST_STEPS):
            before, scatter = scatter.precision.diagonal(), step(scatter, _LEARNING_CUT)
            if np.sort(np.log(scatter.precision.diagonal() / before) / 2)[(p - 1) // 4] < _SETTLED:
                break
        law = step(scatter, _CUT).law
        caution = (known / np.maximum(known - p - effects.design.shape[1], 1)).clip(1, 1.5)
        return cls(Z.shape[1], numbers, law, caution, floor, tuple(effects.categories))

    @cached_property
    def basis(self) -> np.ndarray:
        """Weights are the expected numbers, and then the expected levels."""
        return np.eye(self.width)[[*self.numbers, *(each.column for each in self.categories)]]

    @property
    def breadth(self) -> float:
        """The squared length of a row's noise, against which that of its weights is a size."""
        return len(self.numbers) / float(np.median(self.law.precisions[0].diagonal()))

    @cached_property
    def turn(self) -> np.ndarray:
        """Only the numbers count towards a row's size."""
        return np.eye(len(self.basis), len(self.numbers))

    @cached_property
    def spreads(self) -> np.ndarray:
        """The deviation of each column; infinite for one that holds no number."""
        return np.where(np.isin(np.arange(self.width), self.numbers), 1.0, np.inf)

    @cached_property
    def errors(self) -> np.ndarray:
        """The deviation of each column, given the others; 0 for one that holds no number."""
        return self.law.precisions[0].diagonal() ** -0.5 @ self.basis[: len(self.numbers)]

    def condition(self, rows: Observed) -> RegressionFit:
        return RegressionFit(self, rows.values)

    def updated(self, rows: Observed, count: float) -> Regression:
        """The categories keep their effects."""
        X = rows.values[:, self.numbers] - total_effect(self.categories, rows.values)
        caution = 1 + (self.caution - 1) * count / (count + len(X))
        return replace(self, law=em.updated(self.law, Observed(X), count), caution=caution)


class RegressionFit(NamedTuple):
    model: Regression
    rows: np.ndarray

    def residuals(self) -> Residuals:
        """A level is judged by the numbers in its row, and is then allowed for in theirs."""
        model, Z = self
        X, scores = Z[:, model.numbers].astype(np.float64), np.full(Z.shape, np.nan)
        coded, shift = [(each, each.codes(Z)) for each in model.categories], np.zeros(X.shape)
        for each, code in coded:
            shift += each.effect(code)
        test = self._test(X - shift)
        for each, code in coded:
            scores[:, each.column] = self._choose_levels(each, code, X, shift, test)
        cells, expected = test.kept.sum(axis=1), test.expected + shift
        deviations = np.maximum(test.deviations * model.caution, model.floor)
        scores[:, model.numbers] = (X - expected) / deviations
        weights = np.column_stack([expected, *(each.levels[code] for each, code in coded)])
        noise, level = (np.sqrt((test.distances + df) / (cells + df)) for df in (1, _DF))
        return Residuals(weights, scores, noise, level)

    def _test(self, errors: np.ndarray) -> LeftOut:
        return self.model.law.condition(Observed(errors)).residuals(_CUT)

    def _choose_levels(
        self, category: Category, code: np.ndarray, X: np.ndarray, shift: np.ndarray, test: LeftOut
    ) -> np.ndarray:
        """Give a row the likeliest level if it has none, or if its numbers refute its own.

        `code`, `shift` and `test` are brought up to date. Returns the scores of refuted levels.
        """
        scores = np.full(len(X), np.nan)
        least = (_DF + np.count_nonzero(X == X, axis=1)) / 2 * np.log1p(1 / _DF)
        told = (category.counts[code] >= _TELLING_ROWS) & (test.costs > least + _EVIDENCE)
        doubted = np.flatnonzero((code < 0) | told)
        if not len(doubted):
            return scores
        own, each = code[doubted], np.arange(len(doubted))
        bare = X[doubted] - shift[doubted] + category.effect(own)
        costs = np.column_stack([self._test(bare - effect).costs for effect in category.effects])
        costs -= np.log(category.counts)
        best = costs.argmin(axis=1)
        evidence = costs[each, own] - costs[each, best]
        refuted = (own >= 0) & (evidence > _EVIDENCE)
        # The score that would be as surprising in a number.
        scores[doubted[refuted]] = np.sqrt(
            _DF * np.expm1(np.minimum(2 * evidence[refuted] / _DF, 50))
        )
        moved = refuted | (own < 0)
        if len(rows := doubted[moved]):
            shift[rows] += category.effects[best[moved]] - category.effect(own[moved])
            code[rows] = best[moved]
            for whole, part in zip(test, self._test(X[rows] - shift[rows]), strict=True):
                whole[rows] = part
        return scores


def _weights(squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return (_DF + counts) / (_DF + squares)
