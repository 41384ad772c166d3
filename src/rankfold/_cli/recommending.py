"""Ratings on the command line: fit them here or on a cluster, and serve or learn from new ones."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankfold._cli.inputs import Input
from rankfold._cli.output import Output
from rankfold._cli.places import connect
from rankfold._complete import complete
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.settings import check_count
from rankfold._files import pieces
from rankfold._files.content import read_content
from rankfold._files.ratings import read_events, read_ids
from rankfold._files.triplets import find_places, pair_places

_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".dat", ".data", ".inter")


def fit_and_recommend(given: Input, out: Output) -> Any:
    """What `complete` does with ratings."""
    args = given.args
    top = check_count("--top", args.top)
    out.reserve("recommendations.csv", *["predictions.csv"] * bool(args.predict))
    pairs = args.predict and given.companion(args.predict, header=given.has_header)
    events = spread(given) if args.scheduler else given.ratings(args.values_are)
    features = args.item_features and _item_features(given, getattr(events, "labels", Labels()))
    result: Any = complete(events, item_features=features, **args.settings)
    lists = result.recommend(None, top, by=args.by, repeats=args.repeats)
    out.write_list("recommendations", lists, given.style)
    if args.by == "rating" or args.repeats:
        from rankfold._report.ratings import of_other_lists

        out.finding, out.answer = of_other_lists(result, by=args.by, repeats=args.repeats)
    if pairs:
        predict_pairs(result, pairs, out)
    return result


def _item_features(given: Input, labels: Labels) -> pd.DataFrame:
    """The first column holds the ids. --kinds and --text speak of this file."""
    file = given.companion(given.args.item_features, header=None)
    file = replace(file, args=Namespace(**vars(file.args) | {"index": 1}))
    table = file.table(typed=True)
    frame, kinds = table.modelled()[0], pd.Series(table.kinds, dtype=object)
    frame = frame.astype(dict.fromkeys(kinds.index[kinds == "category"], "category"))
    return frame.set_axis(_as_fitted(read_ids(file.content, 0), labels.columns))


def open_head(args: Namespace, out: Output) -> Input:
    """The first lines of a text file that a cluster is to read."""
    if args.input.suffix.lower() not in _TEXT_SUFFIXES or not args.input.is_file():
        raise InputError(
            f"--scheduler needs a table as .npy or ratings as plain text, not {args.input}."
        )
    if args.values_are:
        raise InputError("--values-are needs the events in memory. Leave it out, or --scheduler.")
    head = pieces.head_of(args.input)
    dialect = {"sep": args.sep, "decimal": args.decimal, "encoding": args.encoding}
    content = read_content(head, header=args.header, **dialect)
    return Input(head, content, args, out)


def spread(head: Input) -> Any:
    """The whole of that file, as a Dask DataFrame."""
    args, style = head.args, head.style
    places = find_places(head.content, head.name, args.columns)
    usable = read_events(head.content, places, args.columns is not None)
    places = {role: place for role, place in places.items() if role in usable}
    dialect = {"header": style.header, "decimal": style.decimal, "encoding": args.encoding}
    dialect["sep"] = args.sep
    frame = pieces.spread_ratings(args.input, places, connect(args, head.out), **dialect)
    head.out.say(f"Read {head.name} as ratings, in {frame.npartitions:,} parts on the workers.")
    head.out.facts["input"] = {"file": head.name, "kind": "ratings", "place": "cluster"}
    return frame


def predict_pairs(model: Any, pairs: Input, out: Output) -> None:
    """Write a prediction and its interval for each user and item of a file, in its order."""
    ids = [read_ids(pairs.content, place) for place in pair_places(pairs.content, pairs.name)]
    cells = _as_asked(ids[0], model.labels.rows), _as_asked(ids[1], model.labels.columns)
    found = {"user": np.asarray(ids[0]), "item": np.asarray(ids[1])}
    if model.values_are == "events":
        found["score"] = model.predict(*cells)
    else:
        low, high = model.interval(*cells)
        found |= {"prediction": model.predict(*cells), "low": low, "high": high}
        found["determined"] = model.determined(*cells)
    out.write_list("predictions", pd.DataFrame(found), pairs.style)
    new = np.count_nonzero(np.minimum(*model._positions(*cells)) < 0)
    remark = f" {new:,} of them name a user or an item that is new to the model." * bool(new)
    out.conclusions.append(f"Predicted the {len(ids[0]):,} pairs of {pairs.name}.{remark}")


def recommend_to_new(model: Any, given: Input, out: Output) -> str:
    """Write the best items for each user of a ratings file, with any history that the model has."""
    ratings, args = _events_for(model, given, None, _as_asked), given.args
    frame = model.recommend(ratings, args.top, by=args.by, repeats=args.repeats)
    out.write_list("recommendations", frame, given.style)
    return f"Recommended items to {frame['user'].nunique():,} users."


def updated(model: Any, given: Input) -> Any:
    """The model, once it has learnt from a file's events. Their values are what its own are."""
    return model.update(_events_for(model, given, model.values_are, _as_fitted))


def _events_for(model: Any, given: Input, values_are: str | None, match: Any) -> Any:
    """A file's events, under the model's ids. `match` is for the items."""
    ratings = given.ratings(values_are)
    if (own := ratings.labels).columns is not None:
        users, items = (
            _as_fitted(own.rows, model.labels.rows),
            match(own.columns, model.labels.columns),
        )
        ratings.labels = Labels(users, items)
    return ratings


def _as_fitted(ids: Any, fitted: pd.Index | None, newcomer: Any = lambda name: name) -> pd.Index:
    """Match ids by their text: 7 is a number in one file, and a word beside 7b in another."""
    if fitted is None:
        return pd.Index(ids)
    codes, distinct = pd.Index(ids).factorize()
    known = {str(name): name for name in fitted.tolist()}
    unknown = str if fitted.inferred_type == "string" else newcomer
    return pd.Index([known.get(str(name), unknown(name)) for name in distinct], object)[codes]


def _as_asked(ids: Any, fitted: pd.Index | None) -> pd.Index:
    """Where ids are numbers, a word can only be a newcomer, which NaN stands for."""
    return _as_fitted(ids, fitted, lambda name: np.nan if isinstance(name, str) else name)
