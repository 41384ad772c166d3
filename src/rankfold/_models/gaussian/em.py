"""Fit the covariance model: anneal its shrinkage, then split it while unseen cells gain.

A few runs of EM go in step, each without one fold of the rows. Every cell of those rows is then
predicted from the rest of its row, and the final model is the average of the runs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._engine.threads import run
from rankfold._models.cells import Forecast
from rankfold._models.gaussian.mixture import Mixture
from rankfold._models.gaussian.model import CovarianceModel
from rankfold._models.protocols import Observed
from rankfold._models.quiz import Quiz

# A relative fall in the held-out loss that is worth another round of work.
TOLERANCE = 2e-3
# Multiplications in one EM step, beyond which components are not split again.
_STEP_WORK = 2e8
# Below this many, a step is over before a second thread has started.
_THREAD_WORK = 3e5
_MOST_COMPONENTS = 16
_ROWS_A_COMPONENT = 12
_STEPS_A_SPLIT = 3
_MOST_STEPS_A_STAGE = 12


def row_work(width: int, missing: float) -> float:
    """About how many multiplications one row costs one component, with this share missing.

    Past a half this overstates one step, and so allows for the many more steps that EM then takes.
    """
    return width**2 + (missing * width) ** 3 / 3


@dataclass(frozen=True, eq=False)
class Stage:
    """One mixture a run, the moments of its rows under it, and the forecast of the quiz."""

    mixtures: Mixture
    moments: np.ndarray
    shrinkage: float
    forecast: Forecast


@dataclass(frozen=True, eq=False)
class Search:
    """Rows, and the quiz that steers their fit. `wide` is as in the model."""

    rows: Observed
    quiz: Quiz
    wide: bool
    monitor: Monitor

    def anneal(self, shrinkage: float | None = None) -> Stage:
        """Fit one component under ever less shrinkage, and keep the best. Or under the given."""
        count, width = self.rows.values.shape
        seen = 1 - np.isnan(self.rows.values).mean(axis=0)
        # EM moves a column's regression at the rate at which it is seen together with the others.
        rarest = seen.min(where=seen > 0, initial=1)
        steps = min(max(round(1 / (rarest * seen.mean())), 2), _MOST_STEPS_A_STAGE)
        start = Mixture.standard(width, self.quiz.runs)
        if not len(self.quiz.rows):
            return self._advance(start, None, 1.0, 10 * steps)
        best = stage = self._advance(start, None, shrinkage or count / 2, steps)
        least, misses = self.quiz.loss(stage.forecast), 0
        while misses < 2 and stage.shrinkage > 1e-8 * count and not self.monitor.limit_reached:
            lower = shrinkage or stage.shrinkage / 4
            stage = self._advance(stage.mixtures, stage.moments, lower, steps)
            loss = self.quiz.loss(stage.forecast)
            # A rise is a sign of too little shrinkage. A standstill may only be slow progress.
            misses = 0 if loss < least * (1 - TOLERANCE) else misses + 1 + bool(shrinkage)
            misses += loss > least * (1 + 10 * TOLERANCE)
            self.monitor.record(abs(1 - loss / least) if least else 0)
            if loss < least:
                best, least = stage, loss
        return best

    def grow(self, first: Stage) -> list[Stage]:
        """Fit 1, 2, 4, ... components, until the latest adds nothing to a blend of them all."""
        count = len(self.rows.values)
        most = min(_MOST_COMPONENTS, count / _ROWS_A_COMPONENT, _STEP_WORK / self._work)
        stages, least = [first], self.quiz.loss(first.forecast)
        while 2 ** len(stages) <= most and least > 0 and not self.monitor.limit_reached:
            halves = stages[-1].mixtures.split(self.wide)
            stages.append(self._advance(halves, None, first.shrinkage, _STEPS_A_SPLIT))
            blend = self.quiz.cross_blend([stage.forecast for stage in stages])
            previous, least = least, self.quiz.loss(blend)
            self.monitor.record(abs(1 - least / previous))
            if least > previous * (1 - TOLERANCE):
                break
        return stages

    def model(self, stages: list[Stage]) -> CovarianceModel:
        """The blend of the stages, each after one more step that takes in its unseen rows."""
        quiz, mixtures = self.quiz, []
        shares = quiz.shares([stage.forecast for stage in stages])
        used = np.flatnonzero(shares.any(axis=1))
        unseen = [self.rows.take(quiz.folds == fold) for fold in range(quiz.runs)]
        for stage in (stages[k] for k in used):
            moments = stage.moments + self._expect(stage.mixtures, unseen)
            final = stage.mixtures.refit(moments, stage.shrinkage, self.wide)
            mixtures += [final[fold] for fold in range(quiz.runs)]
        weights = shares[used].repeat(quiz.runs, axis=0) / quiz.runs
        settings = quiz.groups, stages[0].shrinkage, quiz.runs, self.wide
        return CovarianceModel(tuple(mixtures), weights, *settings)

    def predict(self, mixtures: Mixture, quiz: Quiz) -> Forecast:
        """Each cell, by the run that has not seen its row."""
        shown = quiz.shown(self.rows)
        out = np.empty((2, *shown.values.shape))
        cuts = quiz.folds[quiz.sources].searchsorted(np.arange(quiz.runs + 1))
        spans = [slice(*ends) for ends in pairwise(cuts.tolist())]

        def predict(fold: int) -> None:
            mean, variance = out[:, spans[fold]]
            rows = shown.take(spans[fold])
            mixtures[fold].condition_block(rows, mean, variance, groups=quiz.groups)

        self._each_run(predict, mixtures)
        return Forecast(*out[:, quiz.rows, quiz.columns])

    @cached_property
    def _learnt(self) -> list[Observed]:
        return [self.rows.take(self.quiz.folds != fold) for fold in range(self.quiz.runs)]

    @cached_property
    def _work(self) -> float:
        count, width = self.rows.values.shape
        return count * row_work(width, np.isnan(self.rows.values).mean())

    def _each_run(self, task: Callable[[int], None], mixtures: Mixture) -> None:
        if self._work * mixtures.weights.size > _THREAD_WORK:
            run(task, self.quiz.runs)
        else:
            for fold in range(self.quiz.runs):
                task(fold)

    def _expect(self, mixtures: Mixture, rows: list[Observed]) -> np.ndarray:
        *counts, width = mixtures.means.shape
        moments = np.empty((*counts, width + 2, width + 1))

        def expect(fold: int) -> None:
            moments[fold] = mixtures[fold].moments(rows[fold])

        self._each_run(expect, mixtures)
        return moments

    def _advance(
        self, mixtures: Mixture, moments: np.ndarray | None, shrinkage: float, steps: int
    ) -> Stage:
        if moments is None:
            moments = self._expect(mixtures, self._learnt)
        for _ in zip(range(steps), self.monitor.steps(), strict=False):
            mixtures = mixtures.refit(moments, shrinkage, self.wide)
            moments = self._expect(mixtures, self._learnt)
        return Stage(mixtures, moments, shrinkage, self.predict(mixtures, self.quiz))
