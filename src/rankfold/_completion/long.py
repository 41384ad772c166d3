"""Fit a long table's paths, beside a model that has been fitted as if its rows were unrelated."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rankfold._completion.candidates import Fit, Problem
from rankfold._description.encoding import Encoding
from rankfold._description.transform import Transform
from rankfold._models.held_out import HeldOut, select
from rankfold._models.paths.model import Course, PathModel, varies_within
from rankfold._models.paths.panel import PanelModel, Rivals
from rankfold._models.protocols import Forecast, Observed
from rankfold._models.splits import MOST_HELD_OUT, Places
from rankfold._stats.sampling import sample

# The log odds that are tried for each column, and what straying from the table's costs, in cells.
_ODDS, _STRAYING = np.linspace(-4, 6, 11), 0.3
# Units take others' gaps in this many turns, so that the other units still show each date.
_TURNS = 3
_TESTED_ROWS = 50_000


def fit_paths(problem: Problem, encoding: Encoding) -> tuple[PathModel, np.ndarray, np.ndarray]:
    """Also which of the model's columns vary within units, and which are constant there."""
    rows, sizes = problem.rows, encoding.sizes
    assert rows.keys is not None
    moves = np.logical_or.reduceat(varies_within(rows.values, rows.keys), encoding.starts[:-1])
    live = ~encoding.description.timing.repeat(sizes) & (problem.counts > 2)
    zeros = np.where(encoding.numeric.repeat(sizes), problem.scale.to_model(np.zeros(1)), np.nan)
    transforms = [problem.transform, Transform.from_zero(rows.values, zeros)]
    varied = moves.repeat(sizes) & live
    return PathModel.fit(rows, transforms, varied), varied, ~moves.repeat(sizes) & live


def fit_panel(
    problem: Problem, fit: Fit, encoding: Encoding, learnt: np.ndarray | None
) -> Fit | None:
    """None if the unordered `fit` does better. That was `learnt` from some of the rows, or all."""
    rows, sources = problem.rows, np.arange(len(encoding.sizes)).repeat(encoding.sizes)
    first, varied, constants = fit_paths(problem, encoding)
    if not varied.any():
        return None
    model = PanelModel.fit(rows, first, fit.model or fit.of_table, varied, constants, sources)
    if tests := _transplants(rows, encoding.starts, problem.request.rng):
        found = [_forecasts(model, rows, *test) for test in tests]
        places = np.hstack([each[0] for each in found])
        by_paths, by_row, lead = map(np.hstack, zip(*(each[1] for each in found), strict=True))
        both = Rivals(Forecast(*by_paths), Forecast(*by_row), lead)
    else:
        # A lone gap is like any known cell, which the smoother leaves out by itself.
        cells = fit.held_out.take(fit.like_gaps)
        places = np.array([cells.rows if learnt is None else learnt[cells.rows], cells.columns])
        both = model.condition(rows).rivals(places[0], places[1], cells.forecast)
    rival = problem.record((places[0], places[1]), both.by_row)
    odds = _best_odds(rival, both, sources)
    held_out = rival.forecast_by(both.blend(odds[places[1]]))
    if select([held_out, rival]):
        return None
    like_gaps = np.ones(len(held_out), bool)
    own = {"joint": replace(model, odds=odds), "held_out": held_out, "like_gaps": like_gaps}
    return replace(fit, method="panel", model=None, rank=None, exact=False, **own)  # type: ignore[arg-type]


def _transplants(
    rows: Observed, starts: np.ndarray, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Some rows and a mask of their cells to hide, for each turn. None if the gaps come singly.

    The units with the fewest gaps take those of others, lined up at their last known rows. So
    where units drop out, the cells that are held out are the last of those that stayed.
    """
    assert rows.keys is not None
    course = Course.of(rows.keys).learnt(_TESTED_ROWS)[1]
    units, gaps = course.clock.units, np.isnan(rows.values[course.order])[:, starts[:-1]]
    gaps &= ~gaps.all(axis=0)
    shares, follow = gaps.mean(axis=0), (units[1:] == units[:-1])[:, np.newaxis]
    in_runs = np.sum(gaps[1:] & gaps[:-1] & follow) - follow.sum() * shares @ shares
    by_row = gaps.sum(axis=1)
    together = by_row.var() > 1.3 * shares @ (1 - shares) + 4 / len(gaps) ** 0.5 * shares.sum()
    if not (together or in_runs > 0.1 * gaps.sum() + 3 * np.sqrt(len(gaps) * shares @ shares)):
        return []
    sizes, counts = np.bincount(units), np.bincount(units, by_row)
    ends, filled = np.cumsum(sizes) - 1, counts / sizes
    last = np.maximum.reduceat(
        np.arange(len(units)) * (by_row <= by_row.min() + shares.sum()), ends + 1 - sizes
    )
    last = np.where(last > ends - sizes, last, ends)
    takers, found = np.flatnonzero(filled <= np.quantile(filled, 0.6)), []
    turns = np.full(len(sizes), -1)
    for _ in range(_TURNS):
        turns[takers] = rng.permutation(len(takers)) % _TURNS
        for turn in range(min(_TURNS, len(takers))):
            donors = rng.choice(np.flatnonzero(counts), len(sizes))[units]
            back = last[units] - np.arange(len(units))
            taking = (turns[units] == turn) & (back >= 0) & (back < sizes[donors])
            hidden = gaps[np.where(taking, ends[donors] - back, 0)] & ~gaps & taking[:, np.newaxis]
            found += [(course.order, hidden.repeat(np.diff(starts), axis=1))] * int(hidden.any())
        if sum(hidden.sum() for _, hidden in found) > MOST_HELD_OUT / 5:
            break
    return found


def _forecasts(
    model: PanelModel, rows: Observed, some: np.ndarray, hidden: np.ndarray
) -> tuple[Places, Rivals]:
    posterior, (down, across) = model.condition(rows.take(some).without(hidden)), np.nonzero(hidden)
    kept = np.isin(down, np.unique(down)[sample(len(np.unique(down)), MOST_HELD_OUT)])
    return (some[down[kept]], across[kept]), posterior.rivals(down[kept], across[kept])


def _best_odds(cells: HeldOut, both: Rivals, sources: np.ndarray) -> np.ndarray:
    """For each of the model's columns, by the Laplace likelihood of its table column's errors."""
    groups, count = sources[cells.columns], sources[-1] + 1
    errors = [np.abs(both.blend(odds).mean - cells.actual) for odds in _ODDS]
    totals = np.array([np.bincount(groups, each, count) for each in errors])
    # Errors in one unit are alike, so a cell counts for half.
    costs = np.log(totals + 1e-300) * np.bincount(groups, minlength=count) / 2
    costs -= costs.min(axis=0)
    usual = _ODDS[np.minimum(costs, 10).sum(axis=1).argmin()]
    return _ODDS[(costs + _STRAYING * np.abs(_ODDS - usual)[:, np.newaxis]).argmin(axis=0)][sources]
