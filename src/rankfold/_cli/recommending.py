"""What the command line does with a model of ratings: predict given pairs, and serve new users."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from rankfold._cli.inputs import Input
from rankfold._cli.output import Output
from rankfold._completion.completion import Completion
from rankfold._files.ratings import read_ids
from rankfold._files.triplets import pair_places


def predict_pairs(model: Completion, pairs: Input, out: Output) -> None:
    """Write a prediction and its interval for each user and item of a file, in its order."""
    places = pair_places(pairs.content, pairs.name)
    users, items = (
        _as_fitted(read_ids(pairs.content, place), fitted)
        for place, fitted in zip(places, (model.labels.rows, model.labels.columns), strict=True)
    )
    low, high = model.interval(users, items)
    found = {"user": users, "item": items, "prediction": model.predict(users, items)}
    found |= {"low": low, "high": high, "determined": model.determined(users, items)}
    out.write_list("predictions", pd.DataFrame(found), pairs.style)
    out.conclusions.append(f"Predicted the {len(users):,} pairs of {pairs.name}.")


def recommend_to_new(model: Completion, given: Input, out: Output) -> str:
    """Write the best items for each user of a ratings file, from that file's ratings alone."""
    ratings = given.ratings()
    items, values = _as_fitted(ratings.items, model.labels.columns), ratings.values
    users, best = ratings.users, []
    for rows in np.split(np.arange(len(users)), np.flatnonzero(users[1:] != users[:-1]) + 1):
        rated = dict(zip(items[rows].tolist(), values[rows], strict=True))
        best += [(users[rows[0]], *pair) for pair in model.recommend(rated, given.args.top).items()]
    frame = pd.DataFrame(best, columns=["user", "item", "score"])
    out.write_list("recommendations", frame, given.style)
    return f"Recommended items to {frame['user'].nunique():,} new users."


def _as_fitted(ids: Any, fitted: pd.Index | None) -> np.ndarray:
    """Match ids by their text: 7 is a number in one file, and a word beside 7b in another."""
    if fitted is None:
        return np.asarray(ids)
    codes, distinct = pd.Index(ids).factorize()
    known = {str(name): name for name in fitted.tolist()}
    return pd.Index([known.get(str(name), name) for name in distinct]).to_numpy()[codes]
