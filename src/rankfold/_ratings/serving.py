"""Serving: users and items by their ids, lists of items for them, and the vectors behind those."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from numbers import Number
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rankfold._completion.by_item import Items
from rankfold._core.errors import InputError, warn
from rankfold._core.settings import check_memory
from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.ranker import item_factors
from rankfold._ratings.ratings import Ratings
from rankfold._ratings.top import top_items

if TYPE_CHECKING:
    import pandas as pd

    from rankfold._ratings.completion import RatingsCompletion

# Users are served in batches of this many, which bounds their vectors and what a cluster sends.
_BATCH = 2**14
_NOBODY = SparseRows(np.zeros(2, np.int64), np.empty(0, np.int32), np.empty(0))

_KINDS = {"text": str, "numbers": Number, "dates": date | np.datetime64}
# What pandas infers of an index whose ids are all of one of those kinds.
_INFERRED = {"string": "text", "integer": "numbers", "floating": "numbers", "datetime64": "dates"}
_NOUNS = ("user", "item")


class Users(NamedTuple):
    """Some users' events. Known users also have `rows` in the fit, where -1 is a stranger's."""

    events: SparseRows
    rows: np.ndarray | None
    timed: bool


@dataclass(frozen=True, eq=False)
class ByRating:
    """Scores that are predicted ratings."""

    fit: RatingsCompletion

    @property
    def items(self) -> np.ndarray:
        return self.fit.model.column_factors

    def vectors(self, users: Users) -> np.ndarray:
        return self.fit.model.in_units(self._factors(users))

    def shown(self, scores: np.ndarray) -> np.ndarray:
        return self.fit._predictor.bounded(scores)

    def _factors(self, users: Users) -> np.ndarray:
        model = self.fit.model
        return (
            model.new_factors(users.events) if users.rows is None else model.rows.mean[users.rows]
        )


class ByChoice(ByRating):
    """Scores of the model of choices, plus a share of the predicted rating."""

    @cached_property
    def items(self) -> np.ndarray:
        model = self.fit._ranker.model
        if not model.liking:
            return model.vectors
        rated = item_factors(self.fit.model, self.fit._predictor.deviation)
        return np.hstack([model.vectors, np.float32(model.liking) * rated])

    def vectors(self, users: Users) -> np.ndarray:
        model, events = self.fit._ranker.model, users.events
        strengths = SparseRows(events.starts, events.indices, self.fit.strength.of(events.values))
        vectors = model.users(strengths, users.timed)
        if not model.liking:
            return vectors
        return np.concatenate([vectors, self._factors(users)], axis=1, dtype=np.float32)

    def shown(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def of_known(self, rows: np.ndarray) -> np.ndarray:
        check_memory(8 * len(rows) * self.items.shape[1], "The users' vectors", "Use recommend.")
        out = np.empty((len(rows), self.items.shape[1]), np.float32)
        for part in _batches(len(rows)):
            out[part] = self.vectors(_known(self.fit, rows[part]))
        return out

    def of_pairs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """An item that was never seen scores 0."""
        scores = np.empty(len(rows))
        for part in _batches(len(rows)):
            users, places = np.unique(rows[part], return_inverse=True)
            scores[part] = np.vecdot(self.of_known(users)[places], self.items[columns[part]])
        return scores * (columns >= 0)

    def likeness(self, item: int) -> np.ndarray:
        """The cosine of each item with this one, in the space where the model compares them."""
        model = self.fit._ranker.model
        own = model.vectors[item] * model.gains / self._lengths[item]
        return np.clip(model.vectors @ own / self._lengths, -1, 1)

    @cached_property
    def _lengths(self) -> np.ndarray:
        V, gains = self.fit._ranker.model.vectors, self.fit._ranker.model.gains
        return np.sqrt(np.einsum("ik,ik,k->i", V, V, gains) + 1e-30)


@dataclass(frozen=True, eq=False, repr=False)
class Factors:
    """`users` and `items`, a row for each: `users @ items.T` is the ranking score. It unpacks."""

    _scores: ByChoice

    @cached_property
    def users(self) -> Any:
        return self._labelled(self._scores.of_known(np.arange(self._scores.fit.shape[0])), 0)

    @cached_property
    def items(self) -> Any:
        return self._labelled(self._scores.items.copy(), 1)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.users, self.items))

    def __getitem__(self, side: int) -> Any:
        return getattr(self, ("users", "items")[side])

    def __repr__(self) -> str:
        (m, n), k = self._scores.fit.shape, self._scores.items.shape[1]
        return f"Factors: {k:,} numbers for each of {m:,} users and {n:,} items"

    def _labelled(self, vectors: np.ndarray, axis: int) -> Any:
        labels = self._scores.fit.labels
        return replace(labels, rows=(labels.rows, labels.columns)[axis], columns=None).wrap(vectors)


def recommend(scores: ByRating, user: Any, liked: Any, n: int, offered: np.ndarray | None) -> Any:
    """A dictionary for one user, and a data frame for several."""
    fit, rated = scores.fit, scores.fit.values_are == "ratings"
    if liked is not None:
        if user is not None:
            raise InputError("Give either user or liked, which lists the items of a new user.")
        if isinstance(liked, Mapping):
            raise InputError("liked lists items. Pass a new user's {item: rating} as user.")
        columns = np.unique(item_positions(fit, liked, "liked"))
        users = _one_new(columns, np.full(len(columns), fit.strength.of_a_like))
    elif isinstance(user, Ratings) or hasattr(user, "tocsr"):
        return _for_new(
            scores, user if isinstance(user, Ratings) else _as_ratings(user), n, offered
        )
    elif holds_ratings(user, fit.labels.rows, fit._predictor.bounds if rated else None):
        check_items(fit._items, fit.labels.columns, (key for key, _ in user.items()))
        users = _one_new(*fit._items.read(user))
    elif user is None or is_several(user, fit.labels.rows):
        return _for_known(scores, user, n, offered)
    else:
        users = _one_known(fit, user)
    found = top_items(scores.vectors(users), scores.items, users.events, n, offered)
    return _by_id(fit, found[0][0], scores.shown(found[1][0]))


def similar(scores: ByChoice, item: Any, n: int) -> dict[Any, float]:
    fit = scores.fit
    if is_several(item, fit.labels.columns):
        raise InputError("similar takes one item. For several, use recommend(liked=items).")
    if item not in fit._items.positions:
        check_kind([item], fit.labels.columns, 1)
        raise InputError(f"The model has never seen the item {item!r}.")
    own = np.array([fit._items.positions[item]], np.int32)
    likeness, one = scores.likeness(own[0])[:, np.newaxis], np.ones((1, 1), np.float32)
    items, cosines = top_items(one, likeness, _one_new(own, one[0]).events, n)
    return _by_id(fit, items[0], cosines[0])


def offered_items(fit: RatingsCompletion, among: Any, exclude: Any) -> np.ndarray | None:
    """A mask of the items that may be listed, unless all may."""
    if among is None and exclude is None:
        return None
    offered = np.full(fit.shape[1], among is None)
    if among is not None:
        offered[item_positions(fit, among, "among")] = True
    if exclude is not None:
        offered[item_positions(fit, exclude, None)] = False
    return offered


def item_positions(fit: RatingsCompletion, items: Any, setting: str | None) -> np.ndarray:
    """Of one item or several. Unknown ones are skipped, with a warning that names the `setting`."""
    if not is_several(items, fit.labels.columns):
        items = [items]
    items, known = items.tolist() if hasattr(items, "tolist") else list(items), fit._items.positions
    try:
        found = [known[item] for item in items if item in known]
    except TypeError as error:
        raise InputError(f"Items must be hashable ids: {error}.") from None
    if len(found) < len(items):
        check_kind(unknown := [item for item in items if item not in known], fit.labels.columns, 1)
        if setting:
            others = f" and {len(unknown) - 1:,} more" * (len(unknown) > 1)
            warn(
                f"Skipped item {unknown[0]!r}{others} in {setting}, which the model has never seen."
            )
    return np.array(found, np.int32)


def _known(fit: RatingsCompletion, rows: np.ndarray) -> Users:
    return Users(fit._events.of_users(rows), rows, fit.timed)


def _one_new(columns: np.ndarray, values: np.ndarray) -> Users:
    return Users(SparseRows(np.array([0, len(columns)]), columns, values), None, False)


def _one_known(fit: RatingsCompletion, user: Any) -> Users:
    ids = fit.labels.rows
    # One look-up by `get_indexer` would outlast the rest of the recommendation.
    known = ids is not None and not isinstance(user, np.ndarray) and user in ids
    row = ids.get_loc(user) if known and ids is not None else None
    row = row if isinstance(row, int) else fit._look_up([user], 0)[0]
    if row < 0:
        warn("This user has no ratings in the model, so these are the items for anybody.")
        return Users(_NOBODY, None, False)
    return _known(fit, np.array([row]))


def _for_known(scores: ByRating, users: Any, n: int, offered: np.ndarray | None) -> pd.DataFrame:
    import pandas as pd

    fit = scores.fit
    if users is None:
        rows = np.arange(fit.shape[0])
        names = pd.Index(rows) if fit.labels.rows is None else fit.labels.rows
    else:
        users = users if hasattr(users, "ndim") else list(users)
        rows, names = fit._look_up(users, 0), pd.Index(users, tupleize_cols=False)
        rows, names = rows[~names.duplicated()], names.unique()
        if len(strangers := names[rows < 0]):
            warn(
                f"Users with no ratings in the model get the items for anybody: "
                f"{len(strangers):,}, such as {strangers.tolist()[0]!r}."
            )
    batches = (_known(fit, rows[part]) for part in _batches(len(rows)))
    return _as_frame(scores, names, batches, n, offered)


def _as_ratings(matrix: Any) -> Ratings:
    return Ratings.from_sparse(matrix.reshape(-1, matrix.shape[-1]))


def _for_new(scores: ByRating, given: Ratings, n: int, offered: np.ndarray | None) -> pd.DataFrame:
    import pandas as pd

    fit, cells = scores.fit, given.cells
    items = given.labels.columns
    if items is None and cells.shape[1] != fit.shape[1]:
        raise InputError(
            f"The rows have {cells.shape[1]} columns, but the model has {fit.shape[1]}."
        )
    if items is not None:
        item_positions(fit, items, "the new users' events")
        places = np.array([fit._items.positions.get(item, -1) for item in items], np.int32)
        cells = replace(cells, columns=places[cells.columns]).take(places[cells.columns] >= 0)
    unrated = given.is_log and fit.values_are == "ratings"
    values = np.full(len(cells), fit.strength.of_a_like) if unrated else cells.values
    events = SparseRows.group(cells.rows, cells.columns, values, cells.shape[0])
    rows = np.arange(len(events))
    batches = (Users(events.take(rows[part]), None, given.timed) for part in _batches(len(rows)))
    names = pd.Index(rows) if given.labels.rows is None else given.labels.rows
    return _as_frame(scores, names, batches, n, offered)


def _as_frame(
    scores: ByRating, names: pd.Index, batches: Iterator[Users], n: int, offered: np.ndarray | None
) -> pd.DataFrame:
    import pandas as pd

    check_memory(100 * len(names) * n, f"A list of {n:,} items for every user", "Lower n.")
    best, values = np.empty((len(names), n), np.int32), np.empty((len(names), n))
    for part, users in zip(_batches(len(names)), batches, strict=True):
        found = top_items(scores.vectors(users), scores.items, users.events, n, offered)
        best[part], values[part] = found[0], scores.shown(found[1])
    listed, ids = best >= 0, scores.fit.labels.columns
    items = best[listed].astype(np.intp)
    user, item = names[np.nonzero(listed)[0]], items if ids is None else ids[items]
    return pd.DataFrame({"user": user, "item": item, "score": values[listed]})


def _by_id(fit: RatingsCompletion, items: np.ndarray, scores: np.ndarray) -> dict[Any, float]:
    ids, pairs = fit._items.ids, zip(items.tolist(), scores.tolist(), strict=True)
    return {ids[item]: score for item, score in pairs if item >= 0}


def _batches(count: int) -> Iterator[slice]:
    return (slice(first, first + _BATCH) for first in range(0, count, _BATCH))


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
