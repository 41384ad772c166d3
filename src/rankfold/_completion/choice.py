"""Which models are worth trying on a table, and which of them the held-out cells prefer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rankfold._approximate.svd import svd
from rankfold._completion.covariance_fit import row_work
from rankfold._completion.fit import Fit, TableProblem
from rankfold._completion.picture import looks_like_picture
from rankfold._completion.validation import clearly_lower

# Multiplications a cell in one EM step, up to which the covariance model is tried.
_AFFORDABLE = 1500
# With this many rows a column, a full covariance is estimated about as well as a few factors.
_AMPLE = 10
# A table of neighbouring cells is a photograph if this many factors cannot match its neighbours.
_FEW_FACTORS = 20
# On fewer held-out cells than this, a narrow win is likely to be luck.
_TELLING = 400
# Up to this many cells, plain least squares is tried too, and kept if it misses none by this share.
_HANDFUL, _HIT = 200, 1e-6
_MOST_PLAIN_FACTORS, _STARTS = 4, 3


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
    """On a handful of cells any prior outweighs the data, even where a few factors fit them all."""
    request, count, (m, n) = problem.request, len(problem.cells), problem.table.shape
    if count > _HANDFUL or request.method == "als" or (fit.exact and _hits_all(fit, problem)):
        return fit
    for rank in range(1, (request.rank or _MOST_PLAIN_FACTORS) + 1):
        # Without a cell to spare, any table can be fitted, which shows nothing about its rank.
        if rank > min(m, n) or count < rank * (m + n - rank) + (rank != request.rank):
            break
        plain = replace(request, method="als", rank=rank, penalty=0.0, progress=False)
        # Each start holds out other cells, and so may miss the local minimum that another found.
        for _ in range(_STARTS):
            rival = replace(problem, request=plain).scaled_factors()
            if rival.converged and _hits_all(rival, problem):
                fit.monitor.finish(converged=True)
                model = replace(rival.model, rank=request.rank or rank)  # type: ignore[type-var]
                return replace(rival, model=model, exact=True)
    return fit


def _hits_all(fit: Fit, problem: TableProblem) -> bool:
    scaled = fit.units.to_model(problem.table)
    return bool(
        np.nanmax(np.abs(fit.model.to_dense() - scaled)) <= _HIT * np.nanmax(np.abs(scaled))
    )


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
    smooth = svd(picture.model.to_dense(), _FEW_FACTORS, tol=1e-2).to_dense()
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
