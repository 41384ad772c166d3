"""Serving: users and items by their ids, lists of items for them, and the vectors behind those."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, repeat
from operator import index
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rankfold._core.elsewhere import to_numpy
from rankfold._core.errors import InputError, warn
from rankfold._core.settings import check_memory
from rankfold._models.cells import Cells
from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.choice import ChoiceModel
from rankfold._ratings.ids import check_kind, is_several
from rankfold._ratings.neighbours import Neighbours
from rankfold._ratings.ranker import item_factors
from rankfold._ratings.ratings import Ratings, as_ratings, ids_of, joined
from rankfold._ratings.top import Scores, emptied, top_items

if TYPE_CHECKING:
    import pandas as pd

    from rankfold._ratings.completion import RatingsCompletion

# Users are served in batches of this many, which bounds their vectors and what a cluster sends.
_BATCH = 2**14


class Users(NamedTuple):
    """Some users' events. Known users also have `rows` in the fit, where -1 is a stranger's.

    `timed` says whether the events are in order: for all the users, or for each.
    """

    events: SparseRows
    rows: np.ndarray | None
    timed: bool | np.ndarray


class Offer(NamedTuple):
    """What a list may hold: `n` of the `items` that are marked, and the user's own if `repeats`."""

    n: int
    items: np.ndarray | None
    repeats: bool

    def barred(self, users: Users) -> SparseRows:
        return emptied(users.events) if self.repeats else users.events


@dataclass(frozen=True, eq=False)
class ByRating:
    """Scores that are predicted ratings."""

    fit: RatingsCompletion

    @property
    def items(self) -> np.ndarray:
        return self.fit.model.column_factors

    def best(self, users: Users, offer: Offer) -> tuple[np.ndarray, np.ndarray]:
        """As `top_items`."""
        vectors = self.fit.model.in_units(self._factors(users))
        items, scores = top_items(vectors, self.items, offer.barred(users), offer.n, offer.items)
        return items, self.fit._predictor.bounded(scores)

    def _factors(self, users: Users) -> np.ndarray:
        model = self.fit.model
        return (
            model.new_factors(users.events) if users.rows is None else model.rows.mean[users.rows]
        )


@dataclass(frozen=True, eq=False)
class ByChoice(ByRating):
    """Scores of a `model` of choices, plus a share of the predicted rating."""

    model: ChoiceModel | Neighbours

    @cached_property
    def items(self) -> np.ndarray:
        if not self.model.liking:
            return self.model.vectors
        rated = item_factors(self.fit.model, self.fit._predictor.deviation)
        return np.hstack([self.model.vectors, np.float32(self.model.liking) * rated])

    def query(self, users: Users) -> tuple[np.ndarray, Scores | None]:
        """The users' vectors, and any term of neighbours."""
        events = users.events
        strengths = SparseRows(events.starts, events.indices, self.fit.strength.of(events.values))
        vectors, extra = self.model.query(strengths, users.timed)
        if self.model.liking:
            vectors = np.concatenate([vectors, self._factors(users)], axis=1, dtype=np.float32)
        return vectors, extra

    def best(self, users: Users, offer: Offer) -> tuple[np.ndarray, np.ndarray]:
        vectors, extra = self.query(users)
        return top_items(vectors, self.items, offer.barred(users), offer.n, offer.items, extra)

    def of_everybody(self) -> np.ndarray:
        shape = self.fit.shape[0], self.items.shape[1]
        check_memory(8 * shape[0] * shape[1], "The users' vectors", "Use recommend.")
        out = np.empty(shape, np.float32)
        for rows in _batches(len(out)):
            out[rows] = self.query(_known(self.fit, rows))[0]
        return out

    def of_pairs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """An item that was never seen scores 0."""
        scores, by_user = np.empty(len(rows)), rows.argsort()
        for pairs in map(by_user.take, _batches(len(rows))):
            users, places = np.unique(rows[pairs], return_inverse=True)
            vectors, extra = self.query(_known(self.fit, users))
            scores[pairs] = np.vecdot(vectors[places], self.items[columns[pairs]])
            if extra:
                for user in range(len(users)):
                    own = pairs[places == user]
                    scores[own] += extra(slice(user, user + 1))[0, columns[own]]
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
    """`users` and `items`, a row for each: `users @ items.T` ranks the items. It unpacks."""

    _scores: ByChoice

    @cached_property
    def users(self) -> Any:
        return self._labelled(self._scores.of_everybody(), 0)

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


def recommend(scores: ByRating, user: Any, liked: Any, offer: Offer) -> Any:
    """A dictionary for one user, and a data frame for several."""
    fit, user = scores.fit, as_ratings(user)
    if liked is not None:
        if user is not None:
            raise InputError("Give either user or liked, which lists the items of a new user.")
        users = _one_liking(fit, liked)
    elif isinstance(user, Ratings):
        return _for_events(scores, user, offer)
    elif holds_ratings(user, fit):
        item_positions(fit, named_items(user))
        users = _one_new(*fit._items.read(user))
    elif user is None or is_several(user, fit._ids[0]):
        return _for_known(scores, user, offer)
    else:
        users = _one_known(fit, user)
    return _by_id(fit, *scores.best(users, offer))


def similar(scores: ByChoice, item: Any, n: int) -> dict[Any, float]:
    fit = scores.fit
    if is_several(item, fit._ids[1]):
        raise InputError("similar takes one item. For several, use recommend(liked=items).")
    if (own := item_positions(fit, [item]))[0] < 0:
        raise InputError(f"The model has never seen the item {item!r}.")
    likeness, one = scores.likeness(own[0])[:, np.newaxis], np.ones((1, 1), np.float32)
    return _by_id(fit, *top_items(one, likeness, _one_new(own, one[0]).events, n))


def offered_items(fit: RatingsCompletion, among: Any, exclude: Any) -> np.ndarray | None:
    """A mask of the items that may be listed, unless all may."""
    if among is None and exclude is None:
        return None
    # The last place takes the items that are unknown.
    offered = np.full(fit.shape[1] + 1, among is None)
    if among is not None:
        offered[item_positions(fit, among, "among")] = True
    if exclude is not None:
        offered[item_positions(fit, exclude)] = False
    return offered[:-1]


def item_positions(fit: RatingsCompletion, items: Any, setting: str = "") -> np.ndarray:
    """Of one item or several; -1 for an unknown one, of which a `setting` is warned."""
    if not is_several(items := to_numpy(items), fit._ids[1]):
        items = [items]
    items = items.tolist() if hasattr(items, "tolist") else list(items)
    # True and False would be found as the items 1 and 0. Nor is there an order that a mask could
    # follow, since the model numbers its items as they first appeared.
    if not {bool, np.bool_}.isdisjoint(map(type, items)) and fit._ids[1].dtype != bool:
        raise InputError("Give the ids of items, not a boolean mask: for example, items[mask].")
    try:
        found = [*map(fit._items.positions.get, items, repeat(-1))]
    except TypeError as error:
        raise InputError(f"Items must be hashable ids: {error}.") from None
    if -1 in found:
        check_kind(unknown := [*compress(items, np.less(found, 0))], fit._ids[1], 1)
        if setting:
            others = f" and {len(unknown) - 1:,} more" * (len(unknown) > 1)
            warn(
                f"Skipped item {unknown[0]!r}{others} in {setting}, which the model has never seen."
            )
    return np.array(found, np.int32)


def named_items(rows: Any) -> Any:
    """The items that new users' ratings name, in any of the forms that `fold_in` takes."""
    if isinstance(rows, Ratings):
        return ids_of(rows.labels, (0, 0), 1)
    return getattr(rows, "keys", list)()


def _known(fit: RatingsCompletion, rows: np.ndarray) -> Users:
    return Users(fit._events.of_users(rows), rows, fit.timed)


def _one_new(columns: np.ndarray, values: np.ndarray, timed: bool = False) -> Users:
    return Users(SparseRows(np.array([0, len(columns)]), columns, values), None, timed)


def _one_liking(fit: RatingsCompletion, liked: Any) -> Users:
    """The items are in order of time, so one that comes twice keeps its later place."""
    if isinstance(liked, Mapping):
        raise InputError("liked lists items. Pass a new user's {item: rating} as user.")
    latest_first = dict.fromkeys(item_positions(fit, liked, "liked")[::-1].tolist())
    latest_first.pop(-1, None)
    columns = np.array([*reversed(latest_first)], np.int32)
    return _one_new(columns, np.full(len(columns), fit.strength.of_a_like), fit.timed)


def _one_known(fit: RatingsCompletion, user: Any) -> Users:
    try:
        # One look-up by `get_indexer` would outlast the rest of the recommendation.
        row = index(fit._ids[0].get_loc(user))
    # pandas has several errors for an id that it cannot find, and `_look_up` names the cause.
    except Exception:
        row = fit._look_up([user], 0)[0]
    if row < 0:
        warn("This user has no ratings in the model, so these are the items for anybody.")
        return _one_liking(fit, [])
    return _known(fit, np.array([row]))


def _for_known(scores: ByRating, users: Any, offer: Offer) -> pd.DataFrame:
    import pandas as pd

    fit = scores.fit
    names, rows = fit._ids[0], np.arange(fit.shape[0])
    if users is not None:
        users = users if hasattr(users, "ndim") else list(users)
        rows, names = fit._look_up(users, 0), pd.Index(users, tupleize_cols=False)
        rows, names = rows[~names.duplicated()], names.unique()
    if len(strangers := names[rows < 0]):
        warn(
            f"Users with no ratings in the model get the items for anybody: "
            f"{len(strangers):,}, such as {strangers.tolist()[0]!r}."
        )
    return _as_frame(scores, names, lambda some: _known(fit, rows[some]), offer)


def _for_events(scores: ByRating, given: Ratings, offer: Offer) -> pd.DataFrame:
    """A known user's events come after those in the model. Rows of a sparse matrix are new."""
    fit, cells, names = scores.fit, given.cells, ids_of(given.labels, given.shape, 0)
    rows = np.full(len(names), -1)
    if given.labels.columns is not None:
        places = item_positions(fit, given.labels.columns, "the new users' events")[cells.columns]
        cells = replace(cells, columns=places).take(places >= 0)
        rows = fit._ids[0].get_indexer(names) if fit.has_rows else rows
    elif cells.shape[1] != fit.shape[1]:
        raise InputError(
            f"The rows have {cells.shape[1]} columns, but the model has {fit.shape[1]}."
        )
    rated, values = fit.values_are == "ratings", cells.values
    if rated and given.values_are == "events":
        values = np.full(len(cells), fit.strength.of_a_like)
    events = SparseRows.group(cells.rows, cells.columns, values, len(names))

    def users(some: np.ndarray) -> Users:
        own, known = events.take(some), rows[some] >= 0
        if known.any():
            earlier, shape = fit._events.of_users(rows[some]), (len(some), fit.shape[1])
            both = joined(_as_cells(earlier, shape), _as_cells(own, shape), add=not rated)
            own = SparseRows.group(both.rows, both.columns, both.values, len(some))
        return Users(own, None, known | given.timed)

    return _as_frame(scores, names, users, offer)


def _as_cells(events: SparseRows, shape: tuple[int, int]) -> Cells:
    return Cells(events.keys(), events.indices, events.values, shape)


def _as_frame(
    scores: ByRating, names: pd.Index, users: Callable[[np.ndarray], Users], offer: Offer
) -> pd.DataFrame:
    """`users` gives the users at some positions among the `names`."""
    import pandas as pd

    count, n = len(names), offer.n
    check_memory(100 * count * n, f"A list of {n:,} items for every user", "Lower n.")
    best, values = np.empty((count, n), np.int32), np.empty((count, n))
    for some in _batches(count):
        best[some], values[some] = scores.best(users(some), offer)
    listed = best >= 0
    user, item = names[np.nonzero(listed)[0]], scores.fit._ids[1][best[listed].astype(np.intp)]
    return pd.DataFrame({"user": user, "item": item, "score": values[listed]})


def _by_id(fit: RatingsCompletion, items: np.ndarray, scores: np.ndarray) -> dict[Any, float]:
    """One user's list."""
    ids, pairs = fit._items.ids, zip(items[0].tolist(), scores[0].tolist(), strict=True)
    return {ids[item]: score for item, score in pairs if item >= 0}


def _batches(count: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(_BATCH, count, _BATCH))


def holds_ratings(given: Any, fit: RatingsCompletion) -> bool:
    """Whether this is one user's `{item: rating}`. A pandas Series may hold user ids instead."""
    if hasattr(given, "columns"):
        raise InputError("For several new users, pass their events as rankfold.Ratings.")
    if not hasattr(given, "iloc"):
        return isinstance(given, Mapping)
    import pandas as pd

    labels, kind = given.index, given.dtype.kind
    # A column of a data frame has a name, and an index that only numbers its rows.
    own_index = labels.name is not None or not (given.name or isinstance(labels, pd.RangeIndex))
    if kind not in ("biuf" if own_index else "f"):
        return False
    if fit.values_are != "ratings":
        return True
    # Whole numbers that are off the scale of the ratings, and that name a user, are ids after all.
    values = given.dropna().to_numpy(float)
    off_scale = (fit._predictor.bounded(values) != values).any()
    return not (off_scale and (values % 1 == 0).all() and fit._ids[0].isin(values).any())
