"""Fit one named model to a table, in the units that suit it, and forecast its held-out cells."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._completion.factors import USUAL_PENALTY, Checked, fit_checked
from rankfold._completion.problem import Fit, Problem
from rankfold._completion.units import keeping_rank, shared_scale
from rankfold._core.convergence import Monitor
from rankfold._models import image
from rankfold._models.cells import Cells
from rankfold._models.factor.fit import adopt_factors
from rankfold._models.factor_rows import FactorRows
from rankfold._models.protocols import Observed


def factor_scale(problem: Problem) -> ColumnScale:
    return keeping_rank(problem.encoding.scale, problem.counts)


def fit_factors(problem: Problem) -> Fit:
    """Copies of a row are no further evidence, so a Bayesian fit sees each once."""
    if problem.wide or problem.request.method == "als":
        return _fit_within_limits(problem)
    distinct, which = np.unique(problem.hold_out.originals, return_inverse=True)
    if len(distinct) == len(which) or len(distinct) < (problem.request.rank or 0):
        return _fit_within_limits(problem)
    fit = _fit_within_limits(replace(problem, rows=problem.rows.take(distinct)))
    assert isinstance(fit.joint, FactorRows)
    joint = replace(fit.joint, factors=fit.joint.factors.of_known(which))
    return replace(fit, joint=joint, places=(distinct[fit.places[0]], fit.places[1]))


def _fit_within_limits(problem: Problem) -> Fit:
    """Where gaps have limits, a second fit takes as given those that the limits had to move."""
    scale = factor_scale(problem)
    rows = problem.in_units(scale)
    fit = _fit_factors(problem, scale, rows)
    if rows.limits is None or fit.joint is None:
        return fit
    gaps = np.nonzero(np.isfinite(rows.limits).any(axis=0))
    free = fit.joint.condition(Observed(rows.values)).marginal(*gaps)
    kept = fit.joint.condition(rows).marginal(*gaps)
    moved = kept.variance < 0.8 * free.variance
    if not moved.any():
        return fit
    fit.monitor.finish(converged=True)
    rows.values[gaps[0][moved], gaps[1][moved]] = kept.mean[moved]
    return _fit_factors(problem, scale, rows)


def adopt(problem: Problem, U: np.ndarray, V: np.ndarray, monitor: Monitor) -> Fit:
    """The factor model at U Vᵀ, which is in `factor_scale` and reproduces every cell."""
    scale = factor_scale(problem)
    cells, fold = _cells(problem, problem.in_units(scale))
    model, forecast = adopt_factors(cells, fold, U, V, problem.request.rng)
    model = replace(model, rank=problem.request.rank or model.rank)
    validation = problem.score(problem.fold, forecast, scale)
    return _of_factors(problem, scale, Checked(model, forecast, validation, monitor, True, True))


def fit_picture(problem: Problem, channels: int) -> Fit:
    standard = problem.encoding.scale
    scale = shared_scale(Cells.of(standard.to_data(problem.rows.values)))
    monitor = problem.request.monitor("residual", image.TOLERANCE)
    model, forecast, converged = image.fit_picture(
        problem.in_units(scale).values, channels, problem.fold, monitor
    )
    validation = problem.score(problem.fold, forecast, scale)
    errors = forecast.mean - problem.in_units(scale).values[problem.fold]
    noise = float(np.sqrt(np.mean(errors**2))) if errors.size else 0.0
    found, run = (problem.fold, forecast, validation), (monitor, converged, noise)
    return Fit("image", scale, None, model, *found, *run, imitates=problem.fold_imitates)


def _fit_factors(problem: Problem, scale: ColumnScale, rows: Observed) -> Fit:
    request, penalty = problem.request, problem.request.penalty
    if request.method == "als" and penalty is None:
        penalty = USUAL_PENALTY
    cells, fold = _cells(problem, rows)
    score = partial(problem.score, problem.fold, scale=scale)
    return _of_factors(problem, scale, fit_checked(cells, fold, request, penalty, False, score))


def _cells(problem: Problem, rows: Observed) -> tuple[Cells, np.ndarray]:
    """The observed cells, and the positions among them of those held out."""
    cells, width = Cells.of(rows.values), rows.values.shape[1]
    places = cells.rows.astype(np.int64) * width + cells.columns
    return cells, places.searchsorted(problem.fold[0] * width + problem.fold[1])


def _of_factors(problem: Problem, scale: ColumnScale, found: Checked) -> Fit:
    return Fit(
        method="als" if problem.request.method == "als" else "bayes",
        scale=scale,
        model=FactorRows(found.model),
        joint=FactorRows(found.model, fitted=True),
        places=problem.fold,
        forecast=found.forecast,
        validation=found.validation,
        monitor=found.monitor,
        converged=found.converged,
        noise=found.model.noise,
        rank=found.model.rank,
        exact=found.exact,
        imitates=problem.fold_imitates,
    )
