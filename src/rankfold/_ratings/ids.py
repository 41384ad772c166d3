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
from rankfold._ratings.ratings import Ratings, TimedCells, as_index, ids_of, with_times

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

    if not is_several(names, ids):
        names = [names.item() if isinstance(names, np.ndarray) else names]
    if getattr(names, "ndim", 1) > 1:
        raise InputError(f"Give the {_NOUNS[axis]}s as one flat sequence of ids.")
    names = as_index(names)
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
    labels: Labels, shape: tuple[int, int], axis: int, names: pd.Index | None
) -> tuple[Labels, tuple[int, int]]:
    """With those of the `names` that are new along an axis, after the ids that there were."""
    if names is None:
        return labels, shape
    ids = [ids_of(labels, shape, 0), ids_of(labels, shape, 1)]
    if labels.columns is None:
        ids[axis] = _with_positions(ids[axis], names, axis)
    else:
        ids[axis] = _with_ids(ids[axis], names, axis)
        labels = replace(labels, rows=ids[0], columns=ids[1])
    return labels, (len(ids[0]), len(ids[1]))


def renumbered(events: Ratings, labels: Labels, earlier: Cells) -> Cells:
    """New events, numbered by the `extended` labels, and timed if the `earlier` ones are.

    Without times of their own, they came when the last of those did.
    """
    cells, shape = events.cells, earlier.shape

    def places(axis: int) -> np.ndarray:
        own = ids_of(events.labels, events.shape, axis)
        return ids_of(labels, shape, axis).get_indexer(own).astype(np.int32)

    rows, columns = places(0)[cells.rows], places(1)[cells.columns]
    found = Cells(rows, columns, cells.values.astype(earlier.values.dtype), shape)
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
