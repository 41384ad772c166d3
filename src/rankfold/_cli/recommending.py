"""Ratings on the command line: send them to a cluster, predict given pairs, and serve new users."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rankfold._cli.inputs import Input
from rankfold._cli.output import Output
from rankfold._cli.places import connect
from rankfold._core.errors import InputError
from rankfold._files import pieces
from rankfold._files.content import read_content
from rankfold._files.ratings import read_events, read_ids
from rankfold._files.triplets import find_places, pair_places

_TEXT_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".dat", ".data", ".inter")


def open_head(args: Namespace, out: Output) -> Input:
    """The first lines of a text file that a cluster is to read."""
    if args.input.suffix.lower() not in _TEXT_SUFFIXES or not args.input.is_file():
        raise InputError(
            f"--scheduler needs a table as .npy or ratings as plain text, not {args.input}."
        )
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
    cells = _as_fitted(ids[0], model.labels.rows), _as_fitted(ids[1], model.labels.columns)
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
    """Write the best items for each user of a ratings file, from that file's ratings alone."""
    ratings, args = given.ratings(), given.args
    if (items := ratings.labels.columns) is not None:
        items = _as_fitted(items, model.labels.columns)
        ratings.labels = replace(ratings.labels, columns=items)
    frame = model.recommend(ratings, args.top, by=args.by)
    out.write_list("recommendations", frame, given.style)
    return f"Recommended items to {frame['user'].nunique():,} new users."


def _as_fitted(ids: Any, fitted: pd.Index | None) -> pd.Index:
    """Match ids by their text: 7 is a number in one file, and a word beside 7b in another."""
    if fitted is None:
        return pd.Index(ids)
    codes, distinct = pd.Index(ids).factorize()
    known = {str(name): name for name in fitted.tolist()}
    # Where ids are numbers, a word can only be a newcomer, which NaN stands for.
    unknown = str if fitted.inferred_type == "string" else _as_number
    return pd.Index([known.get(str(name), unknown(name)) for name in distinct], object)[codes]


def _as_number(name: Any) -> Any:
    return np.nan if isinstance(name, str) else name
