"""The ids of users and items: looking them up, and taking in new ones."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.settings import check_memory
from rankfold._models.cells import Cells
from rankfold._ratings.ratings import Ratings, TimedCells, ids_of, with_times

if TYPE_CHECKING:
    import pandas as pd

# What pandas infers of an index whose ids are all of one kind, and that kind's name and class.
_KINDS: dict[str, tuple[str, Any]] = {
    "string": ("text", str),
    "integer": ("numbers", Number),
    "floating": ("numbers", Number),
    "datetime64": ("dates", date | np.datetime64),
}
_NOUNS = ("user", "item")


def is_several(names: Any, ids: Any) -> bool:
    """Whether this is a collection of ids. A tuple or a frozen set may be one id."""
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        return False
    if isinstance(names, tuple | frozenset) and ids.dtype == object:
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


def check_kind(unknown: Iterable[Any], ids: pd.Index, axis: int) -> None:
    """An id of another kind than all those fitted is a mistake, and not a newcomer."""
    kind, cls = _KINDS.get(ids.inferred_type, ("", object))
    for name in unknown:
        if not isinstance(name, cls):
            noun, example = _NOUNS[axis], ids[:1].tolist()[0]
            raise InputError(
                f"The model's {noun} ids are {kind}, such as {example!r}, but it was given the "
                f"{noun} {name!r} ({type(name).__name__}). Convert the ids to that kind."
            )


def extended(
    labels: Labels, shape: tuple[int, int], events: Ratings | None, features: pd.DataFrame | None
) -> tuple[Labels, tuple[int, int]]:
    """With the ids that are new in these `events` and `features`, after those that there were."""
    ids, by_position = [ids_of(labels, shape, 0), ids_of(labels, shape, 1)], labels.columns is None
    extend = _with_positions if by_position else _with_ids
    if events is not None:
        for axis in 0, 1:
            ids[axis] = extend(ids[axis], ids_of(events.labels, events.shape, axis), axis)
    if features is not None:
        ids[1] = extend(ids[1], features.index, 1)
    found = labels if by_position else replace(labels, rows=ids[0], columns=ids[1])
    return found, (len(ids[0]), len(ids[1]))


def renumbered(events: Ratings | None, labels: Labels, earlier: Cells) -> Cells:
    """New events, numbered by the `extended` labels, and timed if the `earlier` ones are.

    Without times of their own, they came when the last of those did.
    """
    if events is None:
        return earlier.take(np.arange(0))
    cells, shape = events.cells, earlier.shape
    rows, columns = (
        ids_of(labels, shape, axis).get_indexer(ids_of(events.labels, events.shape, axis))[own]
        for axis, own in enumerate((cells.rows, cells.columns))
    )
    values = cells.values.astype(earlier.values.dtype)
    found = Cells(rows.astype(np.int32), columns.astype(np.int32), values, shape)
    if not isinstance(earlier, TimedCells):
        return found
    return with_times(found, getattr(cells, "times", np.full(len(cells), earlier.times.max())))


def _with_ids(ids: pd.Index, names: pd.Index, axis: int) -> pd.Index:
    """A newcomer may be of another kind, unless it is spelt as a known id is, like "7" and 7."""
    if not len(new := names[ids.get_indexer(names) < 0].infer_objects()):
        return ids
    if new.inferred_type != ids.inferred_type:
        check_kind(new[new.map(str).isin(ids.map(str))], ids, axis)
    return ids.append(new)


def _with_positions(ids: pd.Index, names: pd.Index, axis: int) -> pd.Index:
    import pandas as pd

    if names.inferred_type != "integer" or names.min() < 0:
        raise InputError(f"The {_NOUNS[axis]}s of a sparse matrix go by position: 0, 1, 2...")
    length = max(len(ids), names.max() + 1)
    way_out = "Fit rankfold.Ratings, which numbers the ids anew."
    check_memory(64.0 * length, f"A matrix of {length:,} {_NOUNS[axis]}s", way_out)
    return pd.RangeIndex(length)
