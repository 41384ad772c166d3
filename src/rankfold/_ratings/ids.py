"""Users and items by their ids."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import date
from numbers import Number
from typing import Any

import numpy as np

from rankfold._completion.by_item import Items
from rankfold._core.errors import InputError

_KINDS = {"text": str, "numbers": Number, "dates": date | np.datetime64}
# What pandas infers of an index whose ids are all of one of those kinds.
_INFERRED = {"string": "text", "integer": "numbers", "floating": "numbers", "datetime64": "dates"}
_NOUNS = ("user", "item")


def is_several(names: Any, ids: Any) -> bool:
    """Whether this is a collection of ids. A tuple or a frozen set may be one id."""
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        return False
    if isinstance(names, tuple | frozenset) and ids is not None and ids.dtype == object:
        return names not in ids
    return getattr(names, "ndim", 1) > 0


def positions_of(names: Any, ids: Any, axis: int) -> np.ndarray:
    """The positions of one id or of several in an index; -1 for any that it lacks."""
    import pandas as pd

    if not is_several(names, ids):
        names = [names.item() if isinstance(names, np.ndarray) else names]
    elif hasattr(names, "to_arrow"):
        names = names.to_numpy()
    elif getattr(names, "ndim", 1) > 1:
        raise InputError(f"Give the {_NOUNS[axis]}s as one flat sequence of ids.")
    names = pd.Index(names if hasattr(names, "ndim") else list(names), tupleize_cols=False)
    try:
        positions = ids.get_indexer(names)
        check_kind(names[positions < 0].unique()[:100], ids, axis)
    except TypeError as error:
        raise InputError(f"The {_NOUNS[axis]}s must be hashable ids: {error}.") from None
    return positions


def check_kind(unknown: Iterable[Any], ids: Any, axis: int) -> None:
    """An id of another kind than all those fitted is a mistake, and not a newcomer."""
    kind = "numbers" if ids is None else _INFERRED.get(ids.inferred_type)
    for name in unknown if kind else ():
        if not isinstance(name, _KINDS[kind or ""]):
            noun, example = _NOUNS[axis], 0 if ids is None else ids[:1].tolist()[0]
            raise InputError(
                f"The model's {noun} ids are {kind}, such as {example!r}, but it was given the "
                f"{noun} {name!r} ({type(name).__name__}). Convert the ids to that kind."
            )


def check_items(known: Items, ids: Any, items: Iterable[Any]) -> None:
    if unknown := [item for item in items if item not in known.positions]:
        check_kind(unknown, ids, 1)


def holds_ratings(given: Any, users: Any, bounds: tuple[float, float] | None) -> bool:
    """Whether this is one user's `{item: rating}`. A pandas Series may hold user ids instead."""
    if isinstance(given, Mapping) or not hasattr(given, "items"):
        return isinstance(given, Mapping)
    import pandas as pd

    if not isinstance(given, pd.Series):
        raise InputError("For several new users, pass their events as rankfold.Ratings.")
    index, kind = given.index, given.dtype.kind
    # A column of a data frame has a name, and an index that only numbers its rows.
    own_index = index.name is not None or not (given.name or isinstance(index, pd.RangeIndex))
    if kind not in "biuf" or not (kind == "f" or own_index):
        return False
    values = given.dropna()
    off_scale = bounds is not None and not values.between(*bounds).all()
    return not (
        off_scale and (values % 1 == 0).all() and (users is None or values.isin(users).any())
    )
