"""Fit the covariance model: anneal its shrinkage, then split it while unseen cells gain.

A few runs of EM go in step, each without one fold of the rows. Every cell of those rows is then
predicted from the rest of its row, and the final model is the average of the runs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._engine.threads import run
from rankfold._models.cells import Forecast
from rankfold._models.gaussian.mixture import Mixture
from rankfold._models.gaussian.model import CovarianceModel, tamed
from rankfold._models.protocols import Observed
from rankfold._models.quiz import Quiz

# A relative fall in the held-out loss that is worth another round of work.
TOLERANCE = 2e-3
# The next split doubles the work, so this one must have gained this much for each component.
_GAIN_A_COMPONENT = 4e-3
# Multiplications in one EM step, beyond which components are not split again.
_STEP_WORK = 2e8
# Below this many, a step is over before a second thread has started.
_THREAD_WORK = 1e6
_MOST_COMPONENTS = 16
_ROWS_A_COMPONENT = 12
_STEPS_A_SPLIT = 4
_MOST_STEPS_A_STAGE = 12
# The shrinkage falls by this factor a stage, and so many of those stages are blended.
_FALL, _MOST_SINGLES = 5, 5


def row_work(width: int, missing: float) -> float:
    """About how many multiplications one row costs one component, with this share missing.

    Past a half this overstates one step, and so allows for the many more steps that EM then takes.
    """
    return width**2 + (missing * width) ** 3 / 3


@dataclass(frozen=True, eq=False)
class Stage:
    """One mixture a run, the moments that it was fitted to, and the forecast of the quiz."""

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

    def anneal(self, shrinkage: float | None = None) -> list[Stage]:
        """Fit one component under ever less shrinkage, while some column gains. Best first."""
        count, width = self.rows.values.shape
        seen = 1 - np.isnan(self.rows.values).mean(axis=0)
        # EM moves a column's regression at the rate at which it is seen together with the others.
        rarest = seen.min(where=seen > 0, initial=1)
        steps = min(max(round(1 / (rarest * seen.mean())), 2), _MOST_STEPS_A_STAGE)
        start = Mixture.standard(width, self.quiz.runs)
        if not len(self.quiz.rows):
            return [self._advance(start, 1.0, 10 * steps)]
        stages = [self._advance(start, shrinkage or 2.0 * count, 1)]
        losses = [self.quiz.losses(stages[0].forecast)]
        least, misses = losses[0], 0
        while misses < 2 and stages[-1].shrinkage > 1e-8 * count and not self.monitor.limit_reached:
            last = stages[-1]
            stages.append(self._advance(last.mixtures, last.shrinkage / _FALL, steps))
            losses.append(self.quiz.losses(stages[-1].forecast))
            # Some column always gains a little by chance.
            gain = np.maximum(0.97 * least - losses[-1], 0).sum() / max(least.sum(), 1e-300)
            change = losses[-1].sum() / max(losses[-2].sum(), 1e-300) - 1
            # A rise is a sign of too little shrinkage. A standstill may only be slow progress.
            misses = 0 if max(gain, -change) > TOLERANCE else misses + 1 + (change > TOLERANCE)
            self.monitor.record(abs(change))
            least = np.minimum(least, losses[-1])
        order = np.argsort([loss.sum() for loss in losses], kind="stable")
        return self._distinct([stages[k] for k in order[:_MOST_SINGLES]])

    def grow(self, singles: list[Stage]) -> list[Stage]:
        """Add fits of 2, 4, ... components, until the latest adds little to a blend of all."""
        count, stages, last = len(self.rows.values), list(singles), singles[0]
        most = min(_MOST_COMPONENTS, count / _ROWS_A_COMPONENT, _STEP_WORK / self._work)
        least = self.quiz.loss(self.blend(stages)) if most >= 2 else 0
        while least and 2 * last.mixtures.weights.shape[1] <= most:
            if self.monitor.limit_reached:
                break
            halves = last.mixtures.split(self.wide)
            stages.append(last := self._advance(halves, last.shrinkage, _STEPS_A_SPLIT))
            previous, least = least, self.quiz.loss(self.blend(stages))
            self.monitor.record(abs(1 - least / previous))
            if least > previous * (1 - _GAIN_A_COMPONENT * last.mixtures.weights.shape[1]):
                break
        return self._distinct(stages)

    def blend(self, stages: list[Stage]) -> Forecast:
        return self.quiz.cross_blend([stage.forecast for stage in stages])

    def model(self, stages: list[Stage]) -> CovarianceModel:
        """The blend of the stages, each fitted again with its unseen rows taken in."""
        quiz, mixtures = self.quiz, []
        shares = quiz.shares([stage.forecast for stage in stages])
        used = np.flatnonzero(shares.any(axis=1))
        unseen = [self.rows.take(quiz.folds == fold) for fold in range(quiz.runs)]
        # The same share of pseudo-rows keeps the variances that the quiz has calibrated.
        growth = len(quiz.folds) / max(len(self._learnt[0].values), 1)
        for stage in (stages[k] for k in used):
            moments = stage.moments + self._expect(stage.mixtures, unseen)
            final = stage.mixtures.refit(moments, stage.shrinkage * growth, self.wide)
            mixtures += [final[fold] for fold in range(quiz.runs)]
        weights = shares[used].repeat(quiz.runs, axis=0) / quiz.runs
        settings = quiz.groups, stages[0].shrinkage, quiz.runs, self.wide
        return CovarianceModel(tuple(mixtures), weights, *settings)

    def predict(self, mixtures: Mixture, quiz: Quiz) -> Forecast:
        """Each cell, by the run that has not seen its row."""
        shown = quiz.shown(self.rows)
        out = np.zeros((2, *shown.values.shape))
        cuts = quiz.folds[quiz.sources].searchsorted(np.arange(quiz.runs + 1))
        spans = [slice(*ends) for ends in pairwise(cuts.tolist())]

        def predict(fold: int) -> None:
            rows, own = shown.take(spans[fold]), Forecast(*out[:, spans[fold]])
            mixtures[fold].predict(rows, own, np.ones(out.shape[2]), quiz.groups)

        self._each_run(predict, mixtures)
        return tamed(*out[:, quiz.rows, quiz.columns])

    @cached_property
    def _learnt(self) -> list[Observed]:
        return [self.rows.take(self.quiz.folds != fold) for fold in range(self.quiz.runs)]

    @cached_property
    def _work(self) -> float:
        count, width = self.rows.values.shape
        return count * row_work(width, np.isnan(self.rows.values).mean())

    def _distinct(self, stages: list[Stage]) -> list[Stage]:
        """Drop each stage that forecasts as an earlier one does: every fill would pay for both.

        A blend of two gains at most a quarter of their squared difference over the better one.
        """
        kept, losses = stages[:1], self.quiz.losses(stages[0].forecast)
        for stage in stages[1:]:
            apart = (self.quiz.differences(stage.forecast, other.forecast) for other in kept)
            if all((each / 4 > TOLERANCE * losses).any() for each in apart):
                kept.append(stage)
        return kept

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

    def _advance(self, mixtures: Mixture, shrinkage: float, steps: int) -> Stage:
        """One step is taken even past the limits, which `anneal` and `grow` then heed."""
        allowed = islice(self.monitor.steps(), steps)
        next(allowed, None)
        for _ in chain([0], allowed):
            moments = self._expect(mixtures, self._learnt)
            mixtures = mixtures.refit(moments, shrinkage, self.wide)
        return Stage(mixtures, moments, shrinkage, self.predict(mixtures, self.quiz))
