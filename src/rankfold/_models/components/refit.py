"""From the convex split, which is shrunk and holds noise, to the signal's own components.

Choose the rank; then sweep until the components and the noise levels settle. All but `fit_factors`
takes a tall matrix, whose short rows are the hard side to fit.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rankfold._approximate.svd import truncated_svd
from rankfold._approximate.threshold import RankChoice
from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._models.cell_test import CUT
from rankfold._models.components.model import ComponentModel, Noise, Refit, sweep
from rankfold._models.components.noise import (
    live_rows,
    log_spread,
    moderate,
    original_columns,
    precision,
    resolution,
    row_levels,
    signal_rank,
    true_spread,
)
from rankfold._models.components.projections import descents, even_refit, trimmed_start
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import sample, sample_rows

_MOST_SWEEPS = 16
_MOST_CHOICES = 3
_RECOVERED = (
    "A fit of that rank meets the unflagged cells exactly, where the convex split does not, so "
    "`pca` and `cleaned` are that fit. Unlike the convex answer, it carries no proof."
)


class Factors(NamedTuple):
    """A model, and its own rows as fitted. `shift` is what was added to their centre.

    `choice` is None where the convex split was exact, and was taken as it is.
    """

    model: ComponentModel
    fit: Refit
    choice: RankChoice | None
    shift: np.ndarray


def fit_factors(M: Any, U: Any, B: np.ndarray, floor: np.ndarray, movable: bool) -> Factors:
    """Refit a matrix of either shape along its long side, from the convex low-rank part U @ B.

    No column's noise is under its `floor`. A centre of medians is `movable`.
    """
    m, n = M.shape
    if m >= n:
        fit, choice = refit(M, U, B, floor=floor, offsets=True)
    else:
        fit, choice = refit(M.T, B.T, fetch(U).T, floor=np.zeros(m), offsets=False)
        fit = _transpose(fit, np.zeros(n) if fit.exact else floor)
    rows, shift = sample_rows(M.shape, max(2048, 16 * len(fit.B))), np.zeros(n)
    A, levels = fetch(fit.A, rows), fetch(fit.scales, rows)[:, 1]
    if movable:
        fit, shift = _absorb_offset(fit, ComponentModel.of(A, fit.B, levels, fit.noise))
        A = fetch(fit.A, rows)
    # A new row varies more about the components than the rows that they were fitted to.
    noise = replace(fit.noise, columns=fit.noise.columns / (1 - min(len(fit.B) / m, 0.5)))
    if choice and choice.rank != len(fit.B):
        reason = f"{choice.reason} The refit settled on rank {len(fit.B)}."
        choice = replace(choice, rank=len(fit.B), reason=reason)
    return Factors(ComponentModel.of(A, fit.B, levels, noise), fit, choice, shift)


def _transpose(fit: Refit, steps: np.ndarray) -> Refit:
    """Turn the refit of a wide matrix back: rows and columns trade their noise levels."""
    width, rank = fit.scores.shape[0], len(fit.B)
    typical = math.exp(log_spread(fit.noise.columns)[0])
    levels, floor = fit.noise.columns / typical, np.maximum(np.median(fit.noise.floor), steps)
    columns = np.maximum(fit.levels * typical, floor)
    if steps.any():
        fit.scores[...] *= np.minimum(fit.levels * typical / columns, 1)[:, np.newaxis]
    noise = Noise(columns, floor, columns == floor, true_spread(levels, width - rank))
    A, B = fit.B.T / typical, fit.A.T * typical
    return Refit(A, B, noise, np.column_stack([levels, levels]), fit.scores.T, exact=fit.exact)


def _absorb_offset(fit: Refit, model: ComponentModel) -> tuple[Refit, np.ndarray]:
    """Medians miss the signal's plane a little. Move them onto it, if that saves a component."""
    m, n = fit.scores.shape
    if not len(model.Vt) or model.deviations[-1] > 1 + math.sqrt(n / m):
        return fit, np.zeros(n)
    Vt, unit = model.Vt, fit.noise.columns
    turn = fit.B / unit @ Vt[:-1].T
    A = map_blocks(np.matmul, [fit.A], turn, out=allocate(fit.A, len(Vt) - 1))
    return replace(fit, A=A, B=Vt[:-1] * unit), model.mean[-1] * Vt[-1] * unit


def refit(
    M: Any, A: Any, B: np.ndarray, *, floor: np.ndarray, offsets: bool
) -> tuple[Refit, RankChoice | None]:
    """Refit a tall M whose convex low-rank part is A @ B. An exact split keeps its own rank.

    No column's noise is under its `floor`.
    `offsets` says that M's columns are variables, so that each may have a level of its own.
    """
    if even := even_refit(M, A, B, floor):
        return even
    X, L = _sample(M, A, B)
    few = X[sample(len(X), 512)]
    least, flat = precision(few)
    if (rounding := _exact_to(X - L, least, len(B), 0.5)) is not None:
        # A yes or no is met exactly by its commoner answer, which does not make the other wrong.
        return _exact(M, A, B, np.maximum(rounding, floor * (flat & (floor <= 0.5))), flat), None

    floor = np.maximum(np.maximum(least, floor), resolution(few))
    thin = (X == X).sum(axis=0) < min(10, len(X) // 4)
    if thin.any():
        floor[thin] = np.fmax(floor[thin], _reach(M, X[:, thin], thin))
    # Errors count for the gaps too. Gaps filled without noise would confirm any rank of the fill.
    known = max(np.mean(X == X), 1e-9)
    # Copies share their noise, which would pass for components.
    originals = original_columns(X)

    def read(L: np.ndarray, share: float) -> tuple[Noise, np.ndarray, RankChoice]:
        noise = Noise(np.maximum(column_quantiles(np.abs(X - L), share), floor), floor, flat | thin)
        errors = np.nan_to_num(noise.standardise(X - L).clip(-2.5, 2.5))
        tame = noise.standardise(L) + errors / known
        return noise, tame, signal_rank(tame[:, originals])

    noise, tame, choice = read(L, 2 / 3)
    # Tied values could be met exactly by a fit that is nothing like the signal.
    if not noise.flat.any() and (floor <= least).all():
        trimmed = trimmed_start(M, X, float(np.median(noise.columns)))
        for left, right, guess in filter(None, [trimmed, (A, B, choice)]):
            for found in descents(M, left, right, guess.rank):
                L, rank = _sample(M, *found)[1], len(found[1])
                if (rounding := _exact_to(X - L, least, rank, 0.25)) is not None:
                    recovered = replace(guess, rank=rank, reason=_RECOVERED)
                    return _exact(M, *found, rounding, flat), recovered
                noise, tame, choice = read(L, 0.4)
    for _ in range(_MOST_CHOICES):
        rank = choice.rank
        fit, model = _settle(X, first_model(X, tame, noise, rank, offsets))
        while (rank := 2 * min(rank, len(fit.B)) // 3) and _overreaches(X, fit):
            fit, model = _settle(X, first_model(X, tame, noise, rank, offsets))
        # Clipped outliers can pass for a component, or hide one: choose again without them.
        noise = fit.noise
        L = fit.A @ fit.B
        tame = noise.standardise(np.where(np.abs(fit.scores) <= CUT, L + (X - L) / known, L))
        # With no noise at all, every stray row would count towards an exact rank.
        tame += np.random.default_rng(0).uniform(-1, 1, X.shape) * (least / noise.columns)
        before, choice = choice, signal_rank(tame[:, originals])
        if choice.rank == before.rank or len(fit.B) < before.rank < choice.rank:
            break
    if len(X) < len(M):
        fit = sweep(M, model, 1 / len(X))
    return fit, choice


def _exact(M: Any, A: Any, B: np.ndarray, rounding: np.ndarray, flat: np.ndarray) -> Refit:
    noise = Noise(rounding, rounding, flat)
    scores = map_blocks(_errors, [M, A], B, noise, out=allocate(M))
    return Refit(A, B, noise, np.broadcast_to(1.0, (len(M), 2)), scores, exact=True)


def _sample(M: Any, A: Any, B: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Enough rows of M and A @ B to settle a model, so that one sweep over all finishes it."""
    rows = sample_rows(M.shape, max(2048, 16 * M.shape[1], len(M) // 8))
    X = np.ascontiguousarray(fetch(M, rows))
    live = live_rows(X)
    return X if live.all() else X[live], fetch(A, rows)[live] @ B


def _reach(M: Any, sampled: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The size of each column of a handful of cells, which stands in for its unknown noise.

    It is the largest cell's, unless that dwarfs three or more others.
    """
    largest = np.fmax.reduce(sum_blocks(_largest, [M], columns))
    usual = column_quantiles(np.abs(sampled), 0.5)
    shown = ((sampled == sampled).sum(axis=0) > 3) & (usual > 0)
    return np.where(shown, np.minimum(largest, 10 * usual), largest)


def _largest(M: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
    return [np.fmax.reduce(np.abs(M[:, columns]), axis=0)]


def _exact_to(errors: np.ndarray, least: np.ndarray, rank: int, share: float) -> np.ndarray | None:
    """Each column's precision, if L meets this share of the cells that it is not free to."""
    if not rank:
        return None
    (m, n), observed = errors.shape, errors == errors
    met = np.abs(errors, out=errors) <= 3 * least
    freedom = rank * (m + n - rank)
    if np.count_nonzero(met) - freedom <= share * (np.count_nonzero(observed) - freedom):
        return None
    for axis in (0, 1):
        if (met.sum(axis) < np.minimum(observed.sum(axis), rank + 1)).any():
            return None
    # A solver that stopped early leaves a few errors above the rest, and still far from outliers.
    return np.maximum(least, errors.max(axis=0, where=errors <= 100 * least, initial=0))


def _errors(M: np.ndarray, A: np.ndarray, B: np.ndarray, noise: Noise) -> np.ndarray:
    return noise.standardise(M - A @ B)


def _settle(X: np.ndarray, model: ComponentModel) -> tuple[Refit, ComponentModel]:
    """Sweep until the components and noise levels stop moving. Return that and the next model."""
    share = X.shape[1] / max(np.count_nonzero(X == X), 1)
    for _ in range(_MOST_SWEEPS):
        fit = sweep(X, model, share)
        model = _improve(fit)
        change = np.log(model.noise.columns / fit.noise.columns)
        steady = abs(change.mean()) < 0.02 and change.std() < max(0.03, 0.4 / len(X) ** 0.5)
        if steady and fit.moved < 0.1:
            break
    return fit, model


def _overreaches(X: np.ndarray, fit: Refit) -> bool:
    """Whether the fit is far larger than the cells that hold it, as it is at too high a rank."""
    held = np.abs(fit.scores) <= CUT
    cells, fitted = (np.square(fit.noise.standardise(part)) for part in (X, fit.A @ fit.B))
    count = held.sum(axis=0)
    ratios = fitted.mean(axis=0) / (1 + cells.sum(axis=0, where=held) / np.maximum(count, 1))
    return bool(ratios[count >= 5].sum() > 2 * np.sum(count >= 5))


def _improve(fit: Refit) -> ComponentModel:
    """The next model: the sweep's components, and the noise levels that its scores show."""
    observed, rank, noise = fit.scores == fit.scores, len(fit.B), fit.noise
    typical = np.exp(log_spread(fit.levels)[0])
    columns = np.maximum(noise.columns * row_levels(fit.scores.T) * typical, noise.floor)
    # A level that comes out low draws the next fit to its column, so errors count several times.
    freedom = (observed.sum(axis=0) - rank) / 3
    varied = noise.varied
    columns[varied] = np.maximum(moderate(columns[varied], freedom[varied]), noise.floor[varied])
    spread = true_spread(fit.measured, observed.sum(axis=1) - rank)
    return ComponentModel.of(
        fit.A, fit.B, fit.levels, replace(noise, columns=columns, spread=spread)
    )


def first_model(
    X: np.ndarray, tame: np.ndarray, noise: Noise, rank: int, offsets: bool
) -> ComponentModel:
    """A model of X at `rank`. `tame` is X in units of `noise`, without gaps or outliers."""
    m, n = X.shape
    # With more components than half its cells, a row cannot show which of them are bad.
    # A full rank means that the matrix was too small to choose one.
    cells = (X == X).sum(axis=1)
    rank = min(rank, int(np.quantile(cells, 0.75)) // 2) if rank < n else 1
    A, B = np.zeros((m, 0)), np.zeros((0, n))
    if rank:
        rows = _excess(np.linalg.norm(tame, axis=1))[:, np.newaxis]
        columns = _excess(np.linalg.norm(tame / rows, axis=0))
        first = truncated_svd(tame / rows / columns, rank, tol=1e-2)
        A, B = first.U * first.s * rows, first.Vt * columns
    if offsets and 2 * rank < n - 1:
        # A level that only one or two columns have looks to the rank chooser like their noise.
        rest = tame - A @ B
        means = rest.mean(axis=0)
        if (np.abs(means) > np.maximum((0.5 + 5 / m**0.5) * rest.std(axis=0), 0.5)).any():
            A, B = np.column_stack([A, np.ones(m)]), np.vstack([B, means])
    errors = noise.standardise(X) - A @ B
    levels = np.maximum(row_levels(errors.T), noise.floor / noise.columns)
    heard = np.where(noise.flat, np.nan, errors / levels)
    spread = true_spread(row_levels(heard), cells - len(B))
    better = replace(noise, columns=noise.columns * levels, spread=spread)
    return ComponentModel.of(A, B * noise.columns, _excess(np.linalg.norm(A, axis=1)), better)


def _excess(norms: np.ndarray) -> np.ndarray:
    """What to divide rows or columns by, so that no single one can become a component."""
    usual = np.median(norms[norms > 0]) if norms.any() else 1.0
    return np.maximum(norms / (2 * usual), 1)
