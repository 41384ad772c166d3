"""A completion of ratings, counts or a log of events: predictions, and lists of items."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from time import perf_counter
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._completion.by_item import is_by_item, read_new_users
from rankfold._completion.completion import Completion
from rankfold._completion.request import Request
from rankfold._core.elsewhere import to_numpy
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.limits import Limits
from rankfold._core.matrix import check_new_rows
from rankfold._core.parameters import DATA, UNSAVED, Saved, index
from rankfold._core.result import Absent, RowsAbsentError
from rankfold._core.settings import check_choice, check_count, check_number
from rankfold._engine.threads import own_threads
from rankfold._models.cells import Cells
from rankfold._models.factor.determined import ThinRows, Undetermined
from rankfold._models.factor.model import FactorModel
from rankfold._ratings import serving
from rankfold._ratings.choice import Choices, Strength
from rankfold._ratings.events import Events
from rankfold._ratings.features import Placer, check_features
from rankfold._ratings.ids import extended, positions_of, renumbered
from rankfold._ratings.neighbours import Neighbours
from rankfold._ratings.predictor import Predictor, fit_predictor, without_wild_ratings
from rankfold._ratings.ranker import Ranker, fit_ranker
from rankfold._ratings.ratings import (
    Ratings,
    TimedCells,
    as_ratings,
    ids_of,
    joined,
)
from rankfold._ratings.update import updated_predictor, updated_ranker
from rankfold._ratings.validation import RatingsValidation

if TYPE_CHECKING:
    import pandas as pd

_UNTESTED = "No user has two choices, so the lists could not be tested."
_UNFITTED = (
    "Lists of items are learnt when they are first asked for, and validation then tests them."
)
_NEIGHBOURS = {
    True: "The lists draw on neighbours: the users who share an item. factors are a first stage.",
    False: "That test drew on neighbours, which need the events. This model was saved without "
    "them, so it ranks by its factors alone, and less well.",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RatingsCompletion(Completion):
    """What `complete` found for `Ratings`, a sparse matrix or a Dask data frame.

    It has two models: a predictor of the values, and a ranker of what users choose. `complete`
    fits the first for ratings and the second otherwise, and the other is fitted on first use.

    Attributes
    ----------
    data
        The observed cells, sorted by user. They may be on a cluster, or `Absent`.
    values_are
        "ratings", "counts", or "events" for a log that came with no values.
    timed
        Whether each user's cells are in order of time.
    limits
        The second model gets them afresh. They are not saved.
    sampled
        On a cluster, the positions of the users in `sample`.
    item_features, placed
        The frame that was given, and the positions of the items that it alone has placed.
    """

    labels: Labels
    shape: Annotated[tuple[int, int], Saved("m n", 1, 2**31 - 2)]
    method: Literal["bayes", "als", "choice"]
    data: Annotated[Cells | TimedCells, DATA]
    column_counts: Annotated[np.ndarray, Saved("n", 0, 2**48, dtype="int")]
    values_are: Literal["ratings", "counts", "events"]
    strength: Strength
    timed: bool
    seed: Annotated[int, Saved(low=0)]
    limits: Annotated[Limits, UNSAVED] = field(default_factory=Limits)
    sampled: Annotated[np.ndarray | None, UNSAVED] = None
    first_predictor: Predictor | None = None
    first_ranker: Ranker | None = None
    item_features: Annotated[pd.DataFrame | None, DATA] = None
    placed: Annotated[np.ndarray, index("*", "n")] = field(default_factory=partial(np.arange, 0))

    is_table = False

    @property
    def has_rows(self) -> bool:
        return not isinstance(getattr(self.data, "values", None), Absent)

    @property
    def rank(self) -> int:
        """The number of factors in the model of ratings, or else in that of choices."""
        if self.values_are == "ratings":
            return self.model.rank
        return self.settings.get("rank") or self._ranker.model.rank

    @property
    def model(self) -> FactorModel:
        return self._predictor.model

    @property
    def noise(self) -> float:
        return self.model.noise

    @property
    def validation(self) -> Any:
        """Errors on held-out values, and the quality of lists; None if events are too few."""
        found = self._predictor.validation if self.values_are == "ratings" else self._ranker.quality
        return found and RatingsValidation(self)

    @property
    def cells(self) -> Cells:
        """The observed cells, in memory."""
        return self._events.cells

    @property
    def unknowable(self) -> np.ndarray:
        return np.setdiff1d(super().unknowable, self.placed)

    @cached_property
    def sample(self) -> RatingsCompletion:
        """The same models in memory: on a cluster, with only a bounded sample of the users."""
        if self.sampled is None:
            return self
        rows, cells, predictor = self.sampled, self._events.sample, self.first_predictor
        if predictor:
            predictor = replace(predictor, model=predictor.model.of_known(rows))
        return replace(
            self,
            labels=replace(self.labels, rows=self.labels.rows[rows]),  # type: ignore[index]
            shape=cells.shape,
            data=cells,
            column_counts=np.bincount(cells.columns, minlength=self.shape[1]),
            sampled=None,
            first_predictor=predictor,
            first_ranker=self._ranker,
        )

    @cached_property
    def undetermined(self) -> Any:
        rank = max(self.model.rank, 1)
        if self.sampled is None or len(self.sampled) == self.shape[0]:
            return Undetermined(self._events.sample, rank)
        users, items = self._events.data.row_counts < rank, self.column_counts < rank
        return ThinRows(np.flatnonzero(users), np.flatnonzero(items), rank)

    @cached_property
    def filled(self) -> Any:
        self._check_dense(24, "The filled matrix")
        return self.labels.wrap(self._overlay(self.model.to_dense(), self.cells))

    @cached_property
    def pca(self) -> LowRank:
        A, B = self.model.factors()
        rank = min(max(self.model.rank, 1), *self.shape)
        residual = self.noise * math.sqrt(math.prod(self.shape))
        return LowRank.from_factors(
            A, B.T, residual=residual, rank=rank, recenter=True, labels=self.labels
        )

    @cached_property
    def factors(self) -> serving.Factors:
        """The vectors of the `users` and of the `items`, whose products are the ranking scores.

        Where the lists use `neighbours`, the products are a first stage, and not the whole score.
        """
        return serving.Factors(serving.ByChoice(self, self._ranker.model))

    @property
    def neighbours(self) -> bool:
        """Whether lists also draw on the users who share an item. That needs the events."""
        return bool(self._ranker.blend) and self.has_rows

    def recommend(
        self,
        user: Any = None,
        n: int = 10,
        *,
        liked: Any = None,
        by: str = "choice",
        among: Any = None,
        exclude: Any = None,
        repeats: bool = False,
    ) -> Any:
        """The `n` best items that a user has not yet rated or chosen, as `{item: score}`.

        Parameters
        ----------
        user
            The id of a known user, or a new user's `{item: rating}`. With a list of ids, `Ratings`
            of new users, or None for everybody, the answer is a data frame of user, item, score.
        liked
            In place of `user`: the items that a new user chose, the latest last.
        by
            "choice" ranks by the chance that an item is chosen and liked. The score puts one
            user's items in order, and has no unit. "rating" ranks by the predicted rating.
        among, exclude
            The only items that may be listed, and items that may not: ids, and never a mask.
        repeats
            Whether a list may hold items that its user already has.
        """
        n = min(check_count("n", n), self.shape[1])
        check_choice("by", by, ("choice", "rating"))
        offer = serving.Offer(n, serving.offered_items(self, among, exclude), repeats)
        scores = self._by_choice if by == "choice" else serving.ByRating(self)
        return serving.recommend(scores, to_numpy(user), liked, offer)

    def update(self, events: Any, *, item_features: Any = None) -> RatingsCompletion:
        """A new result that has learnt from these events too, with the settings of this one.

        Parameters
        ----------
        events
            `Ratings` or a sparse matrix, of known and new users and items; or None. They count as
            each user's latest. A rating replaces an earlier one, and counts add up.
        item_features
            Rows to add to those that the model has, or to put in their place.
        """
        if not self.has_rows:
            raise RowsAbsentError(
                "An update needs the events so far, and this model was saved without them. "
                "Load a file from save(path, data=True) or --save-result."
            )
        features = check_features(item_features, self.item_features)
        labels, shape = extended(self.labels, self.shape, 1, getattr(features, "index", None))
        new = self.cells.take(np.arange(0))
        if events is not None:
            events = self._admit(as_ratings(events))
            labels, shape = extended(labels, shape, 0, ids_of(events.labels, events.shape, 0))
            labels, shape = extended(labels, shape, 1, ids_of(events.labels, events.shape, 1))
            new = renumbered(events, labels, replace(self.cells, shape=shape))
        cells = joined(self.cells, replace(new, shape=shape), add=self.values_are != "ratings")
        predictor, ranker = None, self._so_far("ranker")
        counts = np.bincount(cells.columns, minlength=shape[1])
        placer = Placer.of(features, ids_of(labels, shape, 1), counts)
        with own_threads():
            # A model that is left out here is fitted on first use.
            if self.values_are == "ratings":
                learnt = without_wild_ratings(cells, labels, self.method)
                predictor = placer.place(
                    updated_predictor(self._predictor, self.cells, new, learnt)
                )
            if ranker and ranker.has_settings:
                choices = Choices.of(cells, self.strength, self.timed)
                ranker = placer.place(
                    updated_ranker(ranker, choices, self.column_counts, self.seed)
                )
            else:
                ranker = None
        return replace(
            self,
            labels=labels,
            shape=shape,
            data=cells,
            column_counts=counts,
            sampled=None,
            first_predictor=predictor,
            first_ranker=ranker,
            item_features=features,
            placed=placer.new,
        )

    def _admit(self, events: Any) -> Ratings:
        """Check the events of an update."""
        if not isinstance(events, Ratings):
            raise InputError("update takes rankfold.Ratings, a sparse matrix or None.")
        if events.labels.columns is None and self.labels.columns is not None:
            raise InputError("The model knows its users and items by id: pass rankfold.Ratings.")
        said = events.values_are or self.values_are
        if (said == "ratings") != (self.values_are == "ratings"):
            raise InputError(f"The model was fitted on {self.values_are}, and these are {said}.")
        return events

    def similar(self, item: Any, n: int = 10) -> dict[Any, float]:
        """The `n` items whose users are most like this one's, as `{item: cosine}`."""
        n = min(check_count("n", n), self.shape[1])
        return serving.similar(self.factors._scores, to_numpy(item), n)

    def fold_in(self, rows: Any) -> Any:
        if is_by_item(rows, False):
            serving.item_positions(self, serving.named_items(rows))
            cells, wrap = read_new_users(rows, self)
        else:
            new = check_new_rows(rows, self.labels, self.shape[1], gaps=True)
            cells, wrap = Cells.of(new.values), new.wrap
        return wrap(self._overlay(self.model.fold_in(cells), cells))

    def gap_table(self, level: float = 0.9, *, rows: Any = None) -> pd.DataFrame:
        """One line for each missing cell: row, column, value, low, high, determined."""
        import pandas as pd

        if rows is not None:
            raise InputError("rows is for a table. For new users, use fold_in or recommend.")
        self._check_dense(100, "A line for every missing cell")
        gaps = np.nonzero(np.isnan(self.cells.to_table()))
        low, high = self._interval(gaps[0], gaps[1], check_number("level", level, 0, 1))
        found = {"row": self.labels.names(gaps[0], 0), "column": self.labels.names(gaps[1], 1)}
        found |= {"value": self._predict(*gaps), "low": low, "high": high}  # type: ignore[dict-item]
        return pd.DataFrame(found).assign(determined=self._determined(*gaps))

    def describe(self) -> list[str]:
        """Printing fits nothing, so it tells of the lists only once they have been learnt."""
        if self.values_are == "ratings":
            lines = super().describe()
        else:
            lines = [self._headline(), repr(self.validation) if self.validation else _UNTESTED]
        placed = (
            f"Items that nobody has chosen were placed by their features: {len(self.placed):,}."
        )
        lines += [placed] * bool(len(self.placed))
        if not (ranker := self._so_far("ranker")):
            return [*lines, _UNFITTED]
        return lines + [_NEIGHBOURS[self.has_rows]] * bool(ranker.blend)

    def to_save(self, data: bool) -> RatingsCompletion:
        """The ranker is fitted now, and not in each process that loads the file. Counts have a
        predictor only once it has been asked for.
        """
        if data and self.sample.shape != self.shape:
            raise InputError(
                "These ratings are not in memory. Save the model with data=False, "
                "or save its `sample`."
            )
        events = self.sample.data if data else self.data
        if not isinstance(events, Cells):
            absent = Absent((len(events),))
            events = Cells(absent, absent, absent, self.shape)
        predictor = self._so_far("predictor")
        return replace(self, data=events, first_predictor=predictor, first_ranker=self._ranker)

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        rated, ranker, users = self.values_are == "ratings", self.first_ranker, self.data.rows
        whole = self.first_predictor if rated else ranker and not ranker.model.liking
        named = self._ids[0].is_unique and self._ids[1].is_unique
        if not (whole and named and self.observed and rated == (self.strength.scale is not None)):
            return False
        if not self.has_rows:
            return ranker is not None
        counts = np.bincount(self.data.columns, minlength=self.shape[1])
        return bool((users[:-1] <= users[1:]).all() and np.array_equal(counts, self.column_counts))

    def _figures(self) -> dict[str, Any]:
        if self.values_are == "ratings":
            found = super()._figures()
        else:
            found = {"shape": list(self.shape), "observed": self.observed, "method": self.method}
            found |= {"rank": self.rank, "settings": self.settings}
            found["validation"] = self.validation and self.validation.to_dict()
        sampled = {} if self.sampled is None else {"sampled_rows": len(self.sampled)}
        return {**found, "values_are": self.values_are, **sampled}

    def _headline(self) -> str:
        who = f"by {self.shape[0]:,} users of {self.shape[1]:,} items"
        if self.values_are == "ratings":
            return f"Learnt what to recommend from {self.observed:,} ratings {who}."
        read = " The values were read as counts, not as ratings." * (self.values_are == "counts")
        return f"Learnt what to recommend from {self.observed:,} choices {who}.{read}"

    @cached_property
    def _predictor(self) -> Predictor:
        if self.first_predictor:
            return self.first_predictor
        if self.values_are == "events":
            raise InputError("A log has no ratings to predict. Use recommend, similar or factors.")
        cells = self.cells if self.sampled is None else self.data
        limits = replace(self.limits, started=perf_counter())
        request = Request.of("auto", self.settings.get("rank"), None, limits, self.seed)
        with own_threads():
            return self._placer.place(fit_predictor(cells, request)[0])

    @cached_property
    def _ranker(self) -> Ranker:
        if self.first_ranker:
            return self.first_ranker
        # A given rank is that of the model which `complete` fitted.
        rated = self.values_are == "ratings"
        predictor, rank = (self._predictor, None) if rated else (None, self.settings.get("rank"))
        given = self._events.sample, self.strength, self.timed, predictor, rank
        limits, rng = replace(self.limits, started=perf_counter()), np.random.default_rng(self.seed)
        return self._placer.place(fit_ranker(*given, limits, rng)[0])

    @cached_property
    def _placer(self) -> Placer:
        return Placer.of(self.item_features, self._ids[1], self.column_counts)

    def _so_far(self, model: str) -> Any:
        """The "predictor" or the "ranker", if it has been fitted."""
        return vars(self).get(f"_{model}", getattr(self, f"first_{model}"))

    @cached_property
    def _ids(self) -> tuple[pd.Index, pd.Index]:
        return ids_of(self.labels, self.shape, 0), ids_of(self.labels, self.shape, 1)

    @cached_property
    def _by_choice(self) -> serving.ByChoice:
        model, blend = self._ranker.model, self._ranker.blend
        if not self.neighbours:
            return serving.ByChoice(self, model)
        assert blend
        choices = Choices.of(self._events.sample, self.strength, self.timed)
        return serving.ByChoice(self, Neighbours(model, blend, choices))

    @cached_property
    def _events(self) -> Events:
        return Events(self.data, self.sampled)

    def _look_up(self, names: Any, axis: int) -> np.ndarray:
        """The positions of ids; -1 for one that the ratings do not hold."""
        if not (axis or self.has_rows):
            self.data.values.fetch()  # type: ignore[attr-defined]
        if self.labels.columns is None:
            return super()._look_up(names, axis)
        return positions_of(names, self._ids[axis], axis)

    def _overlay(self, means: np.ndarray, cells: Cells) -> np.ndarray:
        filled = self._predictor.bounded(means).astype(cells.values.dtype, copy=False)
        filled[cells.rows, cells.columns] = cells.values
        return filled

    def _predict(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if self.values_are == "events":
            return self._by_choice.of_pairs(rows, columns)
        return self._predictor.bounded(self.model.forecast(rows, columns).mean)

    def _interval(self, rows: np.ndarray, columns: np.ndarray, level: float) -> Any:
        return self._predictor.interval(rows, columns, level, self._determined)

    def _determined(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        found, known = self.undetermined, (rows >= 0) & (columns >= 0)
        if isinstance(found, Undetermined):
            known[known] = found.pinned(rows[known], columns[known])
        else:
            known[known] = self._events.pinned(rows[known], columns[known], found.rank)
        return known
