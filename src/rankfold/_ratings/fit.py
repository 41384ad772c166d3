"""The entry point for ratings, counts and logs: in memory, or on a cluster."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._completion.request import FACTOR_METHODS, Request
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._engine.places import current_client
from rankfold._engine.threads import own_threads
from rankfold._models.cells import AnyCells, Cells
from rankfold._ratings.choice import Strength
from rankfold._ratings.completion import RatingsCompletion
from rankfold._ratings.events import Events
from rankfold._ratings.features import Placer, check_features
from rankfold._ratings.ids import extended
from rankfold._ratings.predictor import fit_predictor, without_wild_ratings
from rankfold._ratings.ranker import fit_ranker
from rankfold._ratings.ratings import Ratings, as_ratings, ids_of
from rankfold._stats import sampling


def complete_ratings(X: Any, request: Request, item_features: Any = None) -> RatingsCompletion:
    """Fit `Ratings`, a sparse matrix or a Dask data frame."""
    if request.method not in FACTOR_METHODS:
        raise InputError(
            f'method="{request.method}" needs a dense table with NaN in its gaps. '
            'For ratings and sparse matrices, use "auto", "bayes" or "als".'
        )
    X, features = as_ratings(X), check_features(item_features)
    if not isinstance(X, Ratings):
        from rankfold._ratings.partitions import Partitions, event_columns

        frame = event_columns(X)
        values_are = None if "rating" in frame else "events"
        if (client := current_client()) is not None:
            cells, labels = Partitions.admit(frame, values_are, features, client)
            return _complete(cells, labels, values_are, "time" in frame, features, request)
        frame = frame.compute()
        X = Ratings(frame["user"], frame["item"], frame.get("rating"), times=frame.get("time"))
    labels, shape = extended(X.labels, X.shape, 1, getattr(features, "index", None))
    cells = replace(X.cells, shape=shape)
    return _complete(cells, labels, X.values_are, X.timed, features, request)


def _complete(
    cells: Any, labels: Labels, values_are: Any, timed: bool, features: Any, request: Request
) -> RatingsCompletion:
    """Fit the model that the values call for. The other is fitted when it is first needed."""
    request.check_rank(cells.shape)
    if request.method == "auto":
        values_are = values_are or _guess_values(cells)
    elif values_are in (None, "ratings"):
        values_are = "ratings"
    else:
        raise InputError(
            f'method="{request.method}" predicts ratings, and this log has none: its values are '
            f"{values_are}. Leave the method out."
        )
    sampled = None
    counts = cells.add_up(_column_counts, cells.shape[1])
    placer = Placer.of(features, ids_of(labels, cells.shape, 1), counts)
    predictor = ranker = None
    if not isinstance(cells, Cells):
        users = cells.shape[0]
        sampled = sampling.sample(users, max(users * sampling.SAMPLE_CELLS // len(cells), 1))
    if values_are == "ratings":
        method = request.method.replace("auto", "bayes")
        with own_threads():
            learnt = without_wild_ratings(cells, labels, method)
            predictor, run = fit_predictor(learnt, request)
        predictor = placer.place(predictor)
        strength = Strength.of_ratings(predictor.mean, predictor.deviation, learnt.extremes)
    else:
        method, strength = "choice", Strength()
        some = Events(cells, sampled).sample
        ranker, run = fit_ranker(
            some, strength, timed, None, request.rank, request.limits, request.rng
        )
        ranker = placer.place(ranker)
    return RatingsCompletion(
        labels=labels if labels.rows is None else replace(labels, library="pandas"),
        shape=cells.shape,
        method=method,  # type: ignore[arg-type]
        convergence=run,
        settings=request.settings,
        data=cells,
        column_counts=counts,
        values_are=values_are,
        strength=strength,
        timed=timed,
        seed=int(request.rng.integers(2**31)),
        limits=request.limits,
        sampled=sampled,
        first_predictor=predictor,
        first_ranker=ranker,
        item_features=features,
        placed=placer.new,
    )


def _column_counts(columns: np.ndarray, _: np.ndarray, width: int) -> np.ndarray:
    return np.bincount(columns, minlength=width)


def _guess_values(cells: AnyCells) -> str:
    """Counts are all one positive number, or are whole numbers that crowd at the low end.

    Up to a tenth of them may be negative, as refunds are.
    """
    low, high = cells.extremes
    values = cells.take(sampling.sample(len(cells), 2**14)).values
    positive = values[values >= 0]
    if high > 1 and (values % 1 == 0).all() and len(positive) >= 0.9 * len(values):
        least = positive.min()
        median, far = np.quantile(positive, [0.5, 0.95]) - least
        # Two levels are thumbs down and up, unless the higher is rare.
        if far == 0 or (4 * median < far and high - least > 1):
            return "counts"
    return "counts" if low == high > 0 else "ratings"
