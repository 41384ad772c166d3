"""Which models are worth trying on a table, and which of them the held-out cells prefer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rankfold._approximate.svd import truncated_svd
from rankfold._completion.fit import Fit, TableProblem
from rankfold._completion.runs import borrowed_folds, column_run_folds
from rankfold._completion.validation import clearly_lower, deviation_of
from rankfold._models.factor.exact import exact_factors, hits_all, is_small, testable_ranks
from rankfold._models.gaussian.em import row_work
from rankfold._models.image import looks_like_picture

# Multiplications a cell in one EM step, up to which the covariance model is tried.
_AFFORDABLE = 1500
# With this many rows a column, a full covariance is estimated about as well as a few factors.
_AMPLE = 10
# A table of neighbouring cells is a photograph if this many factors cannot match its neighbours.
_FEW_FACTORS = 20
# On fewer held-out cells than this, a narrow win is likely to be luck.
_TELLING = 400
_FEW_HELD_OUT = 8
# Gaps whose deviation is this many times that of the held-out cells are another kind of problem.
_HARDER = 1.12


def choose(problem: TableProblem, adjacent: bool = True) -> Fit:
    """An exact factor fit if there is one; otherwise the model with the least held-out error.

    Rows that are not `adjacent`, as in a sample, cannot be filled from their neighbours.
    """
    table = problem.table
    short, long = sorted(table.shape)
    missing = 1 - len(problem.cells) / table.size
    affordable = row_work(short, missing) <= _AFFORDABLE * short
    thin = long < _AMPLE * short or missing > 0.5 or not affordable
    smooth = adjacent and looks_like_picture(table)
    pictures = [problem.picture(1, problem.standard.scale)] if smooth else []
    if pictures and _is_photograph(pictures[0], problem):
        return pictures[0]
    fits = [problem.scaled_factors()] if thin else []
    if affordable and not (fits and fits[0].exact):
        fits.insert(0, problem.covariance())
    # Errors this small may be what EM has yet to remove from a table of exactly low rank.
    if not thin and (not fits[0].validation.cells or fits[0].validation.leaves_under(0.1)):
        fits.append(problem.scaled_factors())
    return exact_if_small(problem, _best(fits + pictures))


def exact_if_small(problem: TableProblem, fit: Fit) -> Fit:
    """Prefer the fewest factors that reproduce every cell, where they can be searched for."""
    request, shape = problem.request, problem.table.shape
    if request.method == "als" or not (fit.converged and is_small(shape)):
        return fit
    units = problem.factor_units
    Z, guess = (
        units.to_model(problem.table),
        units.to_model(fit.units.to_data(fit.model.to_dense())),
    )
    most = fit.model.rank - 1 if fit.exact and hits_all(Z, guess) else request.rank or min(shape)
    factors = exact_factors(
        Z, guess, testable_ranks(problem.table, most, request.rank), request.rng
    )
    if factors is None:
        return fit
    rival = problem.given_factors(*factors, fit.monitor)
    # One constant column makes a table exactly low in rank, and predicts nothing by it.
    telling = rival.validation.cells < _FEW_HELD_OUT or rival.validation.leaves_under(1e-2)
    return rival if telling and hits_all(Z, rival.model.to_dense()) else fit


def score_on_like_gaps(problem: TableProblem, fit: Fit) -> Fit:
    """Where gaps come in runs, fit again with such runs held out."""
    if fit.exact or fit.method in ("image", "als") or not fit.converged:
        return fit
    if runs := column_run_folds(problem.table, problem.standard.center, problem.standard.scale):
        return _with_score_on(runs, problem, fit)
    runs = borrowed_folds(problem.table, problem.request.rng)
    if not runs or not _gaps_are_harder(problem, fit):
        return fit
    second = _again(fit, replace(problem, runs=runs))
    best, loser = (second, fit) if second.converged else (fit, second)
    loser.monitor.finish(converged=True)
    return best


def _again(fit: Fit, problem: TableProblem) -> Fit:
    return problem.covariance() if fit.method == "covariance" else problem.scaled_factors()


def _gaps_are_harder(problem: TableProblem, fit: Fit) -> bool:
    """Whether the model itself is much less sure of the gaps than of the held-out cells."""
    rows, columns = np.nonzero(np.isnan(problem.table))
    some = slice(None, None, len(rows) // 5000 + 1)
    units = (fit.units.scale / problem.standard.scale)[columns[some]]
    in_gaps = deviation_of(fit.model.forecast(rows[some], columns[some])) * units
    held_out = fit.validation.deviations / fit.validation.spreads
    return len(held_out) > 0 and bool(in_gaps.mean() > _HARDER * held_out.mean())


def _with_score_on(runs: list[np.ndarray], problem: TableProblem, fit: Fit) -> Fit:
    """A few runs down columns are too noisy a guide to the shrinkage, so the model stays."""
    second = _again(fit, replace(problem, runs=runs))
    second.monitor.finish(converged=True)
    # Intervals will scale the first model's deviations, so the errors are set against those.
    hidden = problem.cells.take(np.concatenate(runs)[: second.validation.cells])
    own = deviation_of(fit.model.forecast(hidden.rows, hidden.columns))
    validation = replace(second.validation, deviations=own * fit.units.scale[hidden.columns])
    return replace(fit, validation=validation) if second.converged else fit


def _best(fits: list[Fit]) -> Fit:
    """The earlier fit keeps its place in a close contest."""
    best = fits[0]
    for rival in fits[1:]:
        best, loser = (rival, best) if _beats(rival, best) else (best, rival)
        loser.monitor.finish(converged=True)
    return best


def _is_photograph(picture: Fit, problem: TableProblem) -> bool:
    """Whether neighbours beat a few factors, even when those have seen the held-out cells."""
    if min(problem.table.shape) < 2 * _FEW_FACTORS or not picture.validation.cells:
        return False
    held_out = problem.cells.take(problem.folds[0])
    smooth = truncated_svd(picture.model.to_dense(), _FEW_FACTORS, tol=1e-2).to_dense()
    guesses = picture.units.to_data(smooth[held_out.rows, held_out.columns], held_out.columns)
    errors = np.abs(guesses - held_out.values) / picture.validation.spreads
    return clearly_lower(picture.validation.errors, errors)


def _beats(rival: Fit, holder: Fit) -> bool:
    """Compare on the first fold of held-out cells, which every model has predicted."""
    shared = min(rival.validation.cells, holder.validation.cells)
    if holder.exact or rival.exact or not shared:
        return rival.exact and not holder.exact
    errors, to_beat = rival.validation.errors[:shared], holder.validation.errors[:shared]
    # A few undetermined cells can fill a mean square, and hide that the rest are all but exact.
    if np.median(errors) < np.median(to_beat) / 100:
        return True
    if shared >= _TELLING:
        return bool(errors @ errors < to_beat @ to_beat)
    return clearly_lower(errors, to_beat)
