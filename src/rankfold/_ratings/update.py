"""New events, users and items, learnt with the settings that the fit chose.

The model of choices takes one step of subspace iteration from its old vectors.

The model of ratings takes one sweep of alternating ridge regressions, over the users and the items
that the events name. A fit keeps the users' prior, but not the items'. That is recovered from the
condition that held at the old factors: with P the penalty of an item that was never seen,

    Σ w (x − u·v) u = P (v − center),   over the item's earlier ratings.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._models.cells import Cells
from rankfold._models.factor.factorisation import NOISE_FLOOR
from rankfold._models.factor.model import FactorModel, Factors
from rankfold._models.factor.ridge import pack_regressors
from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.choice import Choices, Family, Graph
from rankfold._ratings.predictor import Predictor
from rankfold._ratings.ranker import Ranker

# Vectors that start on the new items alone, so that those can bring tastes of their own.
_SPARE = 8


def updated_ranker(ranker: Ranker, choices: Choices, counts: np.ndarray, seed: int) -> Ranker:
    """`counts` are those of each item's events before."""
    graph, chosen, gains = Graph(choices, ranker.model.powers), counts > 0, ranker.model.gains
    # A gain is signal / (signal + noise), and the ratio of the two grows as the events do.
    # The weight of neighbours is a small gain, which stands for that ratio itself.
    growth, blend = float(len(choices.liked) / counts.sum()), ranker.blend
    signal = growth * gains
    model = replace(ranker.model, gains=signal / (signal + (1 - gains)))
    blend = blend and replace(blend, weight=min(growth * blend.weight, 1))
    start = np.zeros((choices.width, model.rank + _SPARE), np.float32)
    start[:, model.rank :] = np.random.default_rng(seed).normal(size=(choices.width, _SPARE))
    # The product of these two is free of the boost.
    scale = model.inputs / graph.inputs[: len(chosen)] * chosen
    np.multiply(model.vectors, scale[:, np.newaxis], out=start[: len(chosen), : model.rank])
    start[np.flatnonzero(chosen), model.rank :] = 0
    model = Family(graph, graph.step(start), model.recipe).like(model)
    return replace(ranker, model=model, blend=blend)


def updated_predictor(predictor: Predictor, earlier: Cells, new: Cells, learnt: Cells) -> Predictor:
    """`learnt` holds the `earlier` ratings and the `new` ones, by user, but for any wild ones."""
    model = _grown(predictor.model, learnt.shape)
    if len(new):
        users, items = np.unique(new.rows), np.unique(new.columns)
        own = learnt.take(np.isin(learnt.rows, users))
        histories = replace(
            own, rows=users.searchsorted(own.rows), shape=(len(users), own.shape[1])
        )
        earlier = earlier.take(earlier.values == earlier.values.clip(*learnt.extremes))
        prior = _implied_prior(model, items, _by_item(earlier, items, model))
        model = _with_users(_reweighed(model, items), users, histories)
        model = _with_items(model, items, _by_item(learnt, items, model), *prior)
        model = _with_users(_reweighed(model, items), users, histories)
    return replace(predictor, model=model, bounds=predictor.bounds and learnt.extremes)


def _by_item(cells: Cells, items: np.ndarray, model: FactorModel) -> SparseRows:
    """The ratings of some items, in the units of the factors."""
    cells = cells.take(np.isin(cells.columns, items))
    values = ((cells.values - model.offset) / model.scale).astype(model.columns.mean.dtype)
    return SparseRows.group(cells.columns, cells.rows, values, model.shape[1]).take(items)


def _implied_prior(model: FactorModel, items: np.ndarray, ratings: SparseRows) -> Any:
    """The centre and the penalty of a ridge that gives the items' factors from these ratings."""
    U, side = model.rows.mean, _take(model.columns, items)
    noise = _noise(model) * side.noisiness
    penalty = np.outer(noise, 1 / (model.columns.variance[-1] + NOISE_FLOOR))
    penalty += model.new_row.penalty_per_cell * ratings.lengths()[:, np.newaxis]
    weights = _root_weights(model.rows, model.columns, model)[:, np.newaxis] ** 2
    pull, penalty = ratings.residual_times(side.mean, U, weights * U), penalty.astype(U.dtype)
    return side.mean - pull / penalty, penalty


def _with_users(model: FactorModel, users: np.ndarray, histories: Cells) -> FactorModel:
    found = model.of_new(histories).rows
    return replace(model, rows=_with(model.rows, users, found.mean[:-1], found.variance[:-1]))


def _with_items(
    model: FactorModel, items: np.ndarray, ratings: SparseRows, center: Any, penalty: Any
) -> FactorModel:
    root = _root_weights(model.rows, model.columns, model)
    regressors = pack_regressors(root[:, np.newaxis] * model.rows.mean, 0 * root, root)
    mean, inverse, _ = ratings.solve(regressors, model.new_row.blur, center, penalty, True)
    variance = inverse * _noise(model) * model.columns.noisiness[items, np.newaxis]
    return replace(model, columns=_with(model.columns, items, mean, variance))


def _grown(model: FactorModel, shape: tuple[int, int]) -> FactorModel:
    """Each new user and item starts as the newcomer, which stays last."""
    rows, columns = (np.minimum(np.arange(shape[axis] + 1), model.shape[axis]) for axis in (0, 1))
    ridge, pattern = model.new_row, model.new_row.pattern
    pattern = pattern and replace(pattern, weights=pattern.weights[columns])
    by_item = ridge.root_weight[columns], ridge.spread[columns]
    ridge = replace(ridge, root_weight=by_item[0], spread=by_item[1], pattern=pattern)
    sides = _take(model.rows, rows), _take(model.columns, columns)
    return replace(model, rows=sides[0], columns=sides[1], new_row=ridge)


def _reweighed(model: FactorModel, items: np.ndarray) -> FactorModel:
    """An item to which the fit gave no spread tells of its users as far as its variance allows."""
    root, items = model.new_row.root_weight.copy(), items[model.new_row.spread[items] == 0]
    root[items] = _root_weights(_take(model.columns, items), model.rows, model)
    return replace(model, new_row=replace(model.new_row, root_weight=root))


def _root_weights(regressors: Factors, others: Factors, model: FactorModel) -> np.ndarray:
    """The variance of a regressor adds to the noise of its ratings."""
    added = regressors.variance @ np.mean(others.mean**2, axis=0) / _noise(model)
    return ((regressors.noisiness + added) ** -0.5).astype(regressors.mean.dtype)


def _noise(model: FactorModel) -> float:
    """As a variance, in the units of the factors."""
    return max((model.noise / model.scale) ** 2, NOISE_FLOOR)


def _take(side: Factors, rows: np.ndarray) -> Factors:
    return Factors(side.mean[rows], side.variance[rows], side.noisiness[rows])


def _with(side: Factors, rows: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Factors:
    found = replace(side, mean=side.mean.copy(), variance=side.variance.copy())
    found.mean[rows], found.variance[rows] = mean, variance
    return found
