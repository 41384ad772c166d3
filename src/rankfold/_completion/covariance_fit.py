"""Fit the covariance model: anneal its shrinkage, then split it while held-out cells gain."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from rankfold._completion.covariance_model import CovarianceModel
from rankfold._completion.mixture import Mixture
from rankfold._completion.model import Forecast
from rankfold._core.convergence import Monitor

# A relative fall in the held-out loss that is worth another round of work.
TOLERANCE = 2e-3
# Multiplications in one EM step, beyond which components are not split again.
_STEP_WORK = 2e8
_MOST_COMPONENTS = 16
_ROWS_A_COMPONENT = 12
_STEPS_A_SPLIT = 4
_BLEND_ROUNDS = 12

Places = tuple[np.ndarray, np.ndarray]


def row_work(width: int, missing: float) -> float:
    """About how many multiplications one row costs one component, with this share missing."""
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

    missing = float(np.isnan(tables[0]).mean())
    stages = _split_while_it_gains(folds, _anneal(folds, missing), missing)
    converged = not monitor.limit_reached
    errors = np.array([stage.errors for stage in stages])
    shares = _blend(errors)
    mixtures = [
        mixture.refit(mixture.condition(sample, learn=True)[2], stage.shrinkage, wide)
        for stage, share in zip(stages, shares, strict=True)
        if share
        for mixture in stage.mixtures
    ]
    weights = np.repeat(shares[shares > 0] / len(tables), len(tables))
    forecast = _cross_blend(errors, np.array([stage.variances for stage in stages]), folds.actual)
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


def _anneal(folds: _Folds, missing: float) -> _Stage:
    """Fit one component under ever less shrinkage, and keep the best on the held-out cells."""
    rows, width = folds.tables[0].shape
    # EM slows as pairs of columns are seen together less often.
    steps = min(round(1 / max(1 - missing, 0.1) ** 2) + 1, 12) if missing > 0.35 else 2
    stage = folds.expect([Mixture.standard(width)] * len(folds.tables), math.inf)
    if not len(folds.actual):
        return folds.advance(stage, 1.0, 10 * steps)
    best, least, misses, shrinkage = stage, math.inf, 0, float(rows)
    while misses < 2 and shrinkage > 1e-8 * rows and not folds.monitor.limit_reached:
        stage = folds.advance(stage, shrinkage, steps)
        loss = _loss(stage.errors)
        misses = 0 if loss < least * (1 - TOLERANCE) else misses + 1
        if loss < least:
            best, least = stage, loss
        folds.monitor.record(math.sqrt(least))
        shrinkage /= 4
    return best if least < math.inf else replace(best, shrinkage=shrinkage)


def _split_while_it_gains(folds: _Folds, first: _Stage, missing: float) -> list[_Stage]:
    """Fit 1, 2, 4, ... components, until the latest adds nothing to a blend of them all."""
    rows, width = folds.tables[0].shape
    affordable = _STEP_WORK / (rows * row_work(width, missing))
    most = min(_MOST_COMPONENTS, 2 * width, rows / _ROWS_A_COMPONENT, affordable)
    stages, least = [first], _loss(first.errors)
    while 2 ** len(stages) <= most and least > 0 and not folds.monitor.limit_reached:
        halves = [mixture.split(folds.wide) for mixture in stages[-1].mixtures]
        start = folds.expect(halves, first.shrinkage)
        stages.append(folds.advance(start, first.shrinkage, _STEPS_A_SPLIT))
        errors = np.array([stage.errors for stage in stages])
        previous, least = least, _loss(_blend(errors) @ errors)
        folds.monitor.record(math.sqrt(least))
        if least > previous * (1 - TOLERANCE):
            break
    return stages


def _loss(errors: np.ndarray) -> np.ndarray:
    """The mean square along the last axis, growing only linearly past three column deviations."""
    sizes = np.abs(errors)
    capped = np.minimum(sizes, 3.0)
    return (capped * (2 * sizes - capped)).sum(axis=-1) / max(errors.shape[-1], 1)


def _blend(errors: np.ndarray) -> np.ndarray:
    """Share a few equal votes among the rows of `errors`, each where it lowers the loss most."""
    votes, total = np.zeros(len(errors)), np.zeros(errors.shape[1])
    for cast in range(1, _BLEND_ROUNDS + 1 if len(errors) > 1 else 2):
        best = np.argmin(_loss((total + errors) / cast))
        votes[best] += 1
        total += errors[best]
    return votes / votes.sum()


def _cross_blend(errors: np.ndarray, variances: np.ndarray, actual: np.ndarray) -> Forecast:
    """Forecast each half of the held-out cells with shares that were chosen on the other."""
    forecast = Forecast(actual.copy(), np.empty(len(actual)))
    for half in (0, 1):
        shares = _blend(errors[:, 1 - half :: 2])
        forecast.mean[half::2] += shares @ errors[:, half::2]
        forecast.variance[half::2] = shares @ variances[:, half::2]
    return forecast
