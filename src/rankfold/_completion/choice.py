"""Which models are worth trying on a table, and which of them the held-out cells prefer."""

from __future__ import annotations

from functools import cache

import numpy as np

from rankfold._approximate.svd import truncated_svd
from rankfold._completion.candidates import adopt, factor_scale, fit_factors, fit_picture
from rankfold._completion.covariance import fit_covariance
from rankfold._completion.problem import Fit, Problem
from rankfold._completion.validation import clearly_lower
from rankfold._models.factor.exact import (
    exact_factors,
    hits_all,
    is_small,
    possible_ranks,
    testable_ranks,
)
from rankfold._models.gaussian.em import row_work

# Multiplications a cell in one EM step, up to which the covariance model is tried.
_AFFORDABLE = 1500
# With this many rows a column, a full covariance is estimated about as well as a few factors.
_AMPLE = 10
# A table of neighbouring cells is a photograph if this many factors cannot match its neighbours.
_FEW_FACTORS = 20
# On fewer held-out cells than this, a narrow win is likely to be luck.
_TELLING = 400
_FEW_HELD_OUT = 8


def choose(problem: Problem, smooth: bool) -> Fit:
    """An exact factor fit if there is one; otherwise the model with the least held-out error.

    A `smooth` table may be a picture.
    """
    Z = problem.rows.values
    short, long = Z.shape if problem.wide else Z.shape[::-1]
    missing = 1 - problem.counts.sum() / Z.size
    affordable = is_affordable(problem)
    thin = long < _AMPLE * short or missing > 0.5 or not affordable
    pictures = [fit_picture(problem, 1)] if smooth else []
    if pictures and _is_photograph(pictures[0], problem):
        return pictures[0]
    fits = [fit_factors(problem)] if thin else []
    if affordable and not (fits and fits[0].exact):
        fits.insert(0, fit_covariance(problem))
    # Errors this small may be what EM has yet to remove from a table of exactly low rank.
    if not thin and (not fits[0].validation.cells or fits[0].validation.leaves_under(0.1)):
        fits.append(fit_factors(problem))
    return exact_if_small(problem, best_of(fits + pictures))


def is_affordable(problem: Problem) -> bool:
    """Whether the covariance model is."""
    Z = problem.rows.values
    short = Z.shape[0 if problem.wide else 1]
    return row_work(short, 1 - problem.counts.sum() / Z.size) <= _AFFORDABLE * short


def exact_if_small(problem: Problem, fit: Fit) -> Fit:
    """Prefer the fewest factors that reproduce every cell, where they can be searched for."""
    request, shape = problem.request, problem.rows.values.shape
    if request.method == "als" or problem.rows.limits is not None:
        return fit
    if not (fit.converged and is_small(shape)):
        return fit
    scale = factor_scale(problem)
    Z = problem.in_units(scale).values
    guess = cache(lambda: scale.to_model(fit.scale.to_data(_fitted(problem, fit))))
    spare = fit.rank and fit.exact and hits_all(Z, guess())
    most = fit.rank - 1 if fit.rank and spare else request.rank or min(shape)
    ranks = testable_ranks(problem.encoding.scale.to_data(problem.rows.values), most, request.rank)
    ranks = possible_ranks(Z, ranks)
    if not ranks or (factors := exact_factors(Z, guess(), ranks, request.rng)) is None:
        return fit
    rival = adopt(problem, *factors, fit.monitor)
    # One constant column makes a table exactly low in rank, and predicts nothing by it.
    telling = rival.validation.cells < _FEW_HELD_OUT or rival.validation.leaves_under(1e-2)
    return rival if telling and hits_all(Z, _fitted(problem, rival)) else fit


def best_of(fits: list[Fit]) -> Fit:
    """The earlier fit keeps its place in a close contest."""
    best = fits[0]
    for rival in fits[1:]:
        best, loser = (rival, best) if _beats(rival, best) else (best, rival)
        loser.monitor.finish(converged=True)
    return best


def _fitted(problem: Problem, fit: Fit) -> np.ndarray:
    """The table with its gaps filled, in the fit's units. Factors give every cell."""
    rows, model = problem.in_units(fit.scale), fit.joint or fit.model
    cells = np.nonzero(np.isnan(rows.values) | (fit.rank is not None))
    assert model
    rows.values[cells] = model.condition(rows).marginal(*cells).mean
    return rows.values


def _is_photograph(picture: Fit, problem: Problem) -> bool:
    """Whether neighbours beat a few factors, even when those have seen the held-out cells."""
    if min(problem.rows.values.shape) < 2 * _FEW_FACTORS or not picture.validation.cells:
        return False
    smooth = truncated_svd(_fitted(problem, picture), _FEW_FACTORS, tol=1e-2).to_dense()
    guesses = picture.forecast._replace(mean=smooth[picture.places])
    errors = problem.score(picture.places, guesses, picture.scale).errors
    return clearly_lower(picture.validation.errors, errors)


def _beats(rival: Fit, holder: Fit) -> bool:
    """Compare on the held-out cells that both have predicted."""
    if holder.exact or rival.exact:
        return rival.exact and not holder.exact
    cells = (fit.places[0].astype(np.int64) << 32 | fit.places[1] for fit in (rival, holder))
    shared, ours, theirs = np.intersect1d(*cells, return_indices=True)
    if not len(shared):
        return False
    errors, to_beat = rival.validation.errors[ours], holder.validation.errors[theirs]
    # A few undetermined cells can fill a mean square, and hide that the rest are all but exact.
    if np.median(errors) < np.median(to_beat) / 100:
        return True
    if len(shared) >= _TELLING:
        return bool(errors @ errors < to_beat @ to_beat)
    return clearly_lower(errors, to_beat)
