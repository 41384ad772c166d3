"""The covariance model: a table's rows as draws from Student mixtures of several sizes, stacked.

    fill of column j = Σₖ shares[k, j] · E[xⱼ | the rest of the row, mixture k]

A few runs of EM go in step, each without one fold of the rows. Every cell of those rows is then
predicted from the rest of its row. That chooses the ridge, the sizes and the shares, and the final
model is the average of the runs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import Annotated, NamedTuple

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.parameters import Saved
from rankfold._engine.blocks import sum_blocks
from rankfold._models.protocols import Forecast, Observed
from rankfold._models.student import em
from rankfold._models.student.mixture import NO_GROUPS, Mixture, Moments, inverse
from rankfold._models.student.stacking import Stacking
from rankfold._stats.sampling import sample

# A relative fall in the held-out loss that is worth another round of work.
TOLERANCE = 2e-3
# The next split doubles the work, so this one must have gained this much for each component.
_GAIN_A_COMPONENT = 4e-3
# Multiplications in one EM step, beyond which components are not split again.
_STEP_WORK = 2e8
_MOST_COMPONENTS, _ROWS_A_COMPONENT = 16, 12
_STEPS_A_SPLIT, _MOST_STEPS_A_STAGE, _RESAMPLED_STEPS = 4, 12, 3
# The ridge falls by this factor a stage.
FALL = 5
# A mean that has moved so many deviations gets more steps a stage, up to so many multiplications.
_DRIFT, _DRIFT_WORK = 0.4, 2e7


def row_work(width: int, missing: float) -> float:
    """About how many multiplications one row costs one component, with this share missing.

    Past a half this overstates one step, and so allows for the many more steps that EM then takes.
    """
    return width**2 + (missing * width) ** 3 / 3


def sample_size(width: int) -> int:
    """More rows than this would slow a fit without sharpening it."""
    return max(10_000, 50 * width)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A `RowModel`. Column j takes the share `shares[k, j]` of what mixture k says.

    Attributes
    ----------
    groups
        The first column of each set that is observed or missing as one, and then the width.
    prior, runs
        What the mixtures were fitted with, and in how many runs: mixture k is from run k % runs.
    """

    mixtures: Annotated[tuple[Mixture, ...], Saved("k")]
    shares: Annotated[np.ndarray, Saved("k p", 0, 1)]
    groups: Annotated[np.ndarray, Saved("groups", dtype="int64")]
    prior: em.Ridge
    runs: Annotated[int, Saved(low=1)]

    def condition(self, rows: Observed) -> EnsemblePosterior:
        return EnsemblePosterior(self, rows)

    def resampled(self, rows: Observed, rng: np.random.Generator) -> Ensemble:
        """A bootstrap: EM, from one of the runs, on rows drawn with replacement."""
        count, width = rows.values.shape
        chosen = sample(count, sample_size(width), rng)
        again, mixtures = [rows.take(rng.choice(chosen, len(chosen)))], []
        run = slice(rng.integers(self.runs), None, self.runs)
        for mixture in self.mixtures[run]:
            laws = mixture[np.newaxis]
            for _ in range(_RESAMPLED_STEPS):
                laws = em.step(laws, again, self.prior)[0]
            mixtures.append(laws[0])
        return replace(self, mixtures=tuple(mixtures), shares=self.runs * self.shares[run], runs=1)

    def updated(self, rows: Observed, count: float) -> Ensemble:
        return replace(self, mixtures=tuple(em.updated(own, rows, count) for own in self.mixtures))

    def is_consistent(self, sizes: Mapping[str, int]) -> bool:
        ends = self.groups[:1].tolist(), self.groups[-1:].tolist()
        rising = (np.diff(self.groups) > 0).all() and ends == ([0], [sizes["p"]])
        return bool(rising and self.runs <= len(self.mixtures))


@dataclass(frozen=True, eq=False)
class EnsemblePosterior:
    model: Ensemble
    rows: Observed

    def predict(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        """An observed cell is predicted from the rest of its row, as if it were a gap."""
        seen = ~np.isnan(self.rows.values[rows, columns])
        mean, variance = np.empty((2, len(rows)))
        if not seen.all():
            mean, variance = (part[rows, columns] for part in self._gaps)
        if seen.any():
            distinct, own = np.unique(rows[seen], return_inverse=True)
            found = self._stack(self.rows.take(distinct), self.model.groups)
            mean[seen], variance[seen] = (part[own, columns[seen]] for part in found)
        return _capped(mean, variance)

    def sample(self, rows: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The errors of filling the same gaps in Gaussian rows with the first mixture's scatter."""
        first = self.model.mixtures[0]
        precision = np.tensordot(first.weights, first.precisions, 1)
        return correlated_scores(precision, self.rows.values, rng)[rows, columns]

    @cached_property
    def _gaps(self) -> Forecast:
        return self._stack(self.rows, NO_GROUPS)

    def _stack(self, rows: Observed, groups: np.ndarray) -> Forecast:
        def step(place: range, mean: np.ndarray, variance: np.ndarray) -> None:
            block = rows.take(slice(place.start, place.stop))
            for shares, mixture in zip(self.model.shares, self.model.mixtures, strict=True):
                mixture.condition(block).add_forecasts(Forecast(mean, variance), shares, groups)

        total = Forecast(*np.zeros((2, *rows.values.shape)))
        effort = min(sum(len(mixture.weights) for mixture in self.model.mixtures), 8)
        sum_blocks(step, [range(len(rows.values)), *total], effort=effort)
        return total


def correlated_scores(precision: np.ndarray, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The standardised errors of filling the gaps of X in Gaussian rows with this precision."""
    law = Mixture.single(np.zeros(len(precision)), precision)
    lengths, axes = np.linalg.eigh(precision)
    twins = rng.standard_normal(X.shape) @ (axes / np.sqrt(np.abs(lengths))).T

    def step(X: np.ndarray, twins: np.ndarray) -> None:
        filled, variance = found = Forecast(*np.zeros((2, *X.shape)))
        law.condition(Observed(twins + 0 * X)).add_forecasts(found, np.ones(len(axes)), NO_GROUPS)
        twins -= filled
        twins /= np.sqrt(np.where(variance > 0, variance, math.inf))

    sum_blocks(step, [X, twins], effort=4)
    return twins


def _capped(mean: np.ndarray, variance: np.ndarray) -> Forecast:
    """One wild cell makes its whole row look vague. But no cell is far vaguer than its column.

    The columns are standardised, and a large forecast is allowed a large error.
    """
    return Forecast(mean, np.minimum(variance, 2 * (1 + mean * mean)))


class Stage(NamedTuple):
    """One mixture a run, the moments that it was fitted to, and its held-out forecast."""

    mixtures: Mixture
    moments: Moments
    prior: em.Ridge
    forecast: Forecast


@dataclass(frozen=True, eq=False)
class Search:
    """Rows, and the held-out cells that steer their fit. `free_level` is as in `em.Ridge`."""

    rows: Observed
    stacking: Stacking
    free_level: bool
    monitor: Monitor

    def anneal(self, ridge: float | None = None) -> Stage:
        """Fit one component under ever less ridge, while some column gains, and return the best."""
        (count, width), split = self.rows.values.shape, self.stacking.split
        seen = 1 - np.isnan(self.rows.values).mean(axis=0)
        # EM moves a column's regression at the rate at which it is seen together with the others.
        rarest = seen.min(where=seen > 0, initial=1)
        steps = min(max(round(1 / (rarest * seen.mean())), 2), _MOST_STEPS_A_STAGE)
        start = Mixture.standard(width, split.runs)
        if not len(split.rows):
            return self._advance(start, 1.0, 10 * steps)
        best = last = self._advance(start, ridge or 2.0 * count, 1)
        least = losses = self.stacking.losses(last.forecast)
        lowest, misses = losses.sum(), 0
        while misses < 2 and last.prior.rows > 1e-8 * count and not self.monitor.limit_reached:
            # Where a column's gaps lie apart from its cells, as a winter does from a summer, its
            # mean moves off theirs, and EM learns its slopes far more slowly.
            if np.abs(last.mixtures.means).max() > _DRIFT and self.rows.limits is None:
                steps = max(
                    steps, min(2 * steps, 3 * _MOST_STEPS_A_STAGE, int(_DRIFT_WORK / self._work))
                )
            last, before = self._advance(last.mixtures, last.prior.rows / FALL, steps), losses.sum()
            losses = self.stacking.losses(last.forecast)
            # Some column always gains a little by chance.
            gain = np.maximum(0.97 * least - losses, 0).sum() / max(least.sum(), 1e-300)
            change = losses.sum() / max(before, 1e-300) - 1
            # A rise is a sign of too little ridge. A standstill may only be slow progress.
            misses = 0 if max(gain, -change) > TOLERANCE else misses + 1 + (change > TOLERANCE)
            self.monitor.record(abs(change))
            least = np.minimum(least, losses)
            if losses.sum() < lowest:
                best, lowest = last, losses.sum()
        return best

    def grow(self, first: Stage) -> list[Stage]:
        """Add fits of 2, 4, ... components, until the latest adds little to a stack of all."""
        count, stages, size = len(self.rows.values), [first], 2
        most = min(_MOST_COMPONENTS, count / _ROWS_A_COMPONENT, _STEP_WORK / self._work)
        least = self.stacking.loss(first.forecast)
        while least and size <= most and not self.monitor.limit_reached:
            halves = _split(stages[-1].mixtures, self.free_level)
            stages.append(self._advance(halves, first.prior.rows, _STEPS_A_SPLIT))
            previous, least = least, self.stacking.loss(self.forecast(stages))
            self.monitor.record(abs(1 - least / previous))
            if least > previous * (1 - _GAIN_A_COMPONENT * size):
                break
            size *= 2
        return stages

    def forecast(self, stages: list[Stage]) -> Forecast:
        return self.stacking.cross_blend([stage.forecast for stage in stages])

    def model(self, stages: list[Stage]) -> Ensemble:
        """The stack of the stages, each fitted again with its unseen rows taken in."""
        split, mixtures = self.stacking.split, []
        shares = self.stacking.shares([stage.forecast for stage in stages])
        used = np.flatnonzero(shares.any(axis=1))
        unseen = [self.rows.take(split.folds == fold) for fold in range(split.runs)]
        # The same share of pseudo-rows keeps the variances that the held-out cells have calibrated.
        growth = len(split.folds) / max(len(self._learnt[0].values), 1)
        for laws, moments, prior, _ in (stages[k] for k in used):
            moments = Moments(*map(np.add, moments, em.expect(laws, unseen)))
            final = prior._replace(rows=prior.rows * growth).maximise(laws, moments)
            mixtures += [final[fold] for fold in range(split.runs)]
        shares = shares[used].repeat(split.runs, axis=0) / split.runs
        return Ensemble(tuple(mixtures), shares, split.groups, stages[0].prior, split.runs)

    @cached_property
    def _work(self) -> float:
        """That of one component in one step."""
        count, width = self.rows.values.shape
        return count * row_work(width, np.isnan(self.rows.values).mean())

    @cached_property
    def _learnt(self) -> list[Observed]:
        split = self.stacking.split
        return [self.rows.take(split.folds != fold) for fold in range(split.runs)]

    @cached_property
    def _shown(self) -> Observed:
        return self.stacking.split.shown(self.rows)

    def _advance(self, laws: Mixture, ridge: float, steps: int) -> Stage:
        """One step is taken even past the limits, which `anneal` and `grow` then heed."""
        allowed, prior = islice(self.monitor.steps(), steps), em.Ridge(ridge, self.free_level)
        next(allowed, None)
        for _ in chain([0], allowed):
            laws, moments = em.step(laws, self._learnt, prior)
        return Stage(laws, moments, prior, self._predict(laws))

    def _predict(self, laws: Mixture) -> Forecast:
        """Each cell, by the run that has not seen its row."""
        split, shown = self.stacking.split, self._shown
        out = np.zeros((2, *shown.values.shape))
        cuts = split.folds[split.sources].searchsorted(np.arange(split.runs + 1))
        spans = [slice(*ends) for ends in pairwise(cuts.tolist())]

        def predict(fold: int) -> None:
            posterior = laws[fold].condition(shown.take(spans[fold]))
            posterior.add_forecasts(
                Forecast(*out[:, spans[fold]]), np.ones(out.shape[2]), split.groups
            )

        em.each_run(predict, laws, self.rows)
        return _capped(*out[:, split.rows, split.columns])


def _split(laws: Mixture, free_level: bool) -> Mixture:
    """Cut each component in two across its longest axis, keeping its mean and covariance."""
    scales = inverse(laws.precisions)[0]
    lengths, axes = np.linalg.eigh(scales - free_level * em.FREE_LEVEL)
    steps = axes[..., -1:] * np.sqrt(np.maximum(lengths[..., np.newaxis, -1:], 0) / 2)
    means = np.concatenate([laws.means + steps[..., 0], laws.means - steps[..., 0]], axis=1)
    halves = laws.weights / 2, *inverse(scales - steps * steps.mT)
    weights, precisions, log_dets = (np.concatenate([part, part], axis=1) for part in halves)
    return Mixture(weights, means, precisions, log_dets)
