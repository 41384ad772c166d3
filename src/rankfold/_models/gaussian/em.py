"""Fit the covariance model: anneal its shrinkage, then split it while held-out cells gain."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._models.cells import Forecast
from rankfold._models.gaussian.mixture import Mixture
from rankfold._models.gaussian.model import CovarianceModel

# A relative fall in the held-out loss that is worth another round of work.
TOLERANCE = 2e-3
# Multiplications in one EM step, beyond which components are not split again.
_STEP_WORK = 2e8
_MOST_COMPONENTS = 16
_ROWS_A_COMPONENT = 12
_STEPS_A_SPLIT = 4
_MOST_STEPS_A_STAGE = 12
_BLEND_ROUNDS = 12

Places = tuple[np.ndarray, np.ndarray]


def row_work(width: int, missing: float) -> float:
    """About how many multiplications one row costs one component, with this share missing.

    Past a half this overstates one step, and so allows for the many more steps that EM then takes.
    """
    return width**2 + (missing * width) ** 3 / 3


def sample_size(width: int) -> int:
    """More rows than this would slow the fit without sharpening it."""
    return max(10_000, 50 * width)


@dataclass(frozen=True, eq=False)
class _Folds:
    """Copies of one table, each with other cells held out, fitted in step with one another."""

    tables: list[np.ndarray]
    cells: list[Places]
    actual: np.ndarray
    wide: bool
    monitor: Monitor

    @cached_property
    def observed(self) -> np.ndarray:
        """The share of each column that a fold shows."""
        return 1 - np.isnan(self.tables[0]).mean(axis=0)

    @cached_property
    def importance(self) -> np.ndarray:
        """A held-out cell stands for the gaps of its column, of which there may be many or none."""
        odds = (1.05 - self.observed) / (0.05 + self.observed)
        return odds[np.concatenate([columns for _, columns in self.cells])]

    def loss(self, errors: np.ndarray, among: slice = slice(None)) -> np.ndarray:
        """The weighted sum of squares, growing only linearly past three column deviations."""
        sizes = np.abs(errors)
        capped = np.minimum(sizes, 3.0)
        return (capped * (2 * sizes - capped)) @ self.importance[among]

    def blend(self, errors: np.ndarray, among: slice = slice(None)) -> np.ndarray:
        """Cast a few equal votes for rows of `errors`, each where it lowers the loss most."""
        errors = errors[:, among]
        votes, total = np.zeros(len(errors)), np.zeros(errors.shape[1])
        for cast in range(1, _BLEND_ROUNDS + 1 if len(errors) > 1 else 2):
            best = np.argmin(self.loss((total + errors) / cast, among))
            votes[best] += 1
            total += errors[best]
        return votes / votes.sum()

    def expect(self, mixtures: list[Mixture], shrinkage: float) -> _Stage:
        """The E-step in every fold, which also predicts the held-out cells."""
        moments, means, variances = [], [], []
        for mixture, table, cells in zip(mixtures, self.tables, self.cells, strict=True):
            filled, variance, moment = mixture.condition(table, learn=True)
            moments.append(moment)
            means.append(filled[cells])
            variances.append(variance[cells])
        errors = np.concatenate(means) - self.actual
        return _Stage(mixtures, moments, shrinkage, errors, np.concatenate(variances))

    def advance(self, stage: _Stage, shrinkage: float, steps: int) -> _Stage:
        for _ in zip(range(steps), self.monitor.steps(), strict=False):
            pairs = zip(stage.mixtures, stage.moments, strict=True)
            mixtures = [mixture.refit(moment, shrinkage, self.wide) for mixture, moment in pairs]
            stage = self.expect(mixtures, shrinkage)
        return stage


@dataclass(frozen=True, eq=False)
class _Stage:
    """Each fold's mixture and moments, and how the held-out cells of all the folds fared."""

    mixtures: list[Mixture]
    moments: list[np.ndarray]
    shrinkage: float
    errors: np.ndarray
    variances: np.ndarray


def fit_covariance(
    Z: np.ndarray, held_out: list[Places], monitor: Monitor, rng: np.random.Generator
) -> tuple[CovarianceModel, Forecast, bool]:
    """Fit a standardised table; also forecast each fold of `held_out` from the other cells."""
    wide = len(Z) < Z.shape[1]
    samples = np.ascontiguousarray(Z.T if wide else Z)
    sample, cells = _sample_rows(
        samples, [fold[::-1] for fold in held_out] if wide else held_out, rng
    )
    tables = [sample.copy() for _ in cells]
    for table, hidden in zip(tables, cells, strict=True):
        table[hidden] = math.nan
    folds = _Folds(tables, cells, np.concatenate([sample[fold] for fold in cells]), wide, monitor)

    stages = _split_while_it_gains(folds, _anneal(folds))
    converged = not monitor.limit_reached
    errors = np.array([stage.errors for stage in stages])
    shares = folds.blend(errors)
    mixtures = [
        mixture.refit(mixture.condition(sample, learn=True)[2], stage.shrinkage, wide)
        for stage, share in zip(stages, shares, strict=True)
        if share
        for mixture in stage.mixtures
    ]
    weights = np.repeat(shares[shares > 0] / len(tables), len(tables))
    forecast = _cross_blend(folds, errors, np.array([stage.variances for stage in stages]))
    noise = math.sqrt(np.mean((shares @ errors) ** 2)) if errors.size else 1.0
    return CovarianceModel(samples, wide, tuple(mixtures), weights, noise), forecast, converged


def _sample_rows(
    samples: np.ndarray, held_out: list[Places], rng: np.random.Generator
) -> tuple[np.ndarray, list[Places]]:
    """Keep the rows with held-out cells and random others, and renumber the cells to match."""
    size = sample_size(samples.shape[1])
    if len(samples) <= size:
        return samples, held_out
    # A column that is seldom observed must not drop out of the sample.
    seen = ~np.isnan(samples)
    rare = seen.sum(axis=0) < size / 10
    wanted = [rng.choice(len(samples), size, replace=False), np.flatnonzero(seen[:, rare].any(1))]
    kept = np.unique(np.concatenate([*wanted, *(rows for rows, _ in held_out)]))
    return samples[kept], [(kept.searchsorted(rows), columns) for rows, columns in held_out]


def _anneal(folds: _Folds) -> _Stage:
    """Fit one component under ever less shrinkage, and keep the best on the held-out cells."""
    rows, width = folds.tables[0].shape
    # EM moves a column's regression at the rate at which it is seen together with the others.
    rarest = folds.observed.min(where=folds.observed > 0, initial=1)
    steps = min(max(round(1 / (rarest * folds.observed.mean())), 2), _MOST_STEPS_A_STAGE)
    stage = folds.expect([Mixture.standard(width)] * len(folds.tables), math.inf)
    if not len(folds.actual):
        return folds.advance(stage, 1.0, 10 * steps)
    best, least, misses, shrinkage = stage, math.inf, 0, float(rows)
    while misses < 2 and shrinkage > 1e-8 * rows and not folds.monitor.limit_reached:
        stage = folds.advance(stage, shrinkage, steps)
        loss = float(folds.loss(stage.errors))
        misses = 0 if loss < least * (1 - TOLERANCE) else misses + 1
        folds.monitor.record(abs(1 - loss / least) if least else 0)
        if loss < least:
            best, least = stage, loss
        shrinkage /= 4
    return best if least < math.inf else replace(best, shrinkage=shrinkage)


def _split_while_it_gains(folds: _Folds, first: _Stage) -> list[_Stage]:
    """Fit 1, 2, 4, ... components, until the latest adds nothing to a blend of them all."""
    rows, width = folds.tables[0].shape
    affordable = _STEP_WORK / (rows * row_work(width, 1 - folds.observed.mean()))
    most = min(_MOST_COMPONENTS, 2 * width, rows / _ROWS_A_COMPONENT, affordable)
    stages, least = [first], float(folds.loss(first.errors))
    while 2 ** len(stages) <= most and least > 0 and not folds.monitor.limit_reached:
        halves = [mixture.split(folds.wide) for mixture in stages[-1].mixtures]
        start = folds.expect(halves, first.shrinkage)
        stages.append(folds.advance(start, first.shrinkage, _STEPS_A_SPLIT))
        errors = np.array([stage.errors for stage in stages])
        previous, least = least, float(folds.loss(folds.blend(errors) @ errors))
        folds.monitor.record(abs(1 - least / previous))
        if least > previous * (1 - TOLERANCE):
            break
    return stages


def _cross_blend(folds: _Folds, errors: np.ndarray, variances: np.ndarray) -> Forecast:
    """Forecast each half of the held-out cells with shares that were chosen on the other."""
    forecast = Forecast(folds.actual.copy(), np.empty(len(folds.actual)))
    for half in (0, 1):
        shares = folds.blend(errors, slice(1 - half, None, 2))
        forecast.mean[half::2] += shares @ errors[:, half::2]
        forecast.variance[half::2] = shares @ variances[:, half::2]
    return forecast
