"""Events that are hidden from a fit, and how well its lists find them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.choice import Choices
from rankfold._ratings.top import top_items
from rankfold._stats.sampling import sample

LENGTH = 10
DISCOUNTS = 1 / np.log2(np.arange(LENGTH) + 2)
# Every item is scored for every held-out user, so a large catalogue gets fewer of them.
MANY_USERS, _MOST_USERS, _SCORES = 1000, 4000, 2**27


class RatingFactors(NamedTuple):
    """Factors of the held-out users and of the items, whose product is a standardised rating."""

    users: np.ndarray
    items: np.ndarray


@dataclass(frozen=True, eq=False)
class HeldOutEvents:
    """Some users' hidden events.

    `shown` marks the events that a fit may see. `history` holds the users' strengths among those,
    and `wanted` their hidden events that were liked. Each user has one or more of both.
    `rated` is a model of the ratings that are shown, and has no factors for other events.
    """

    choices: Choices
    shown: np.ndarray
    users: np.ndarray
    history: SparseRows
    wanted: SparseRows
    rated: RatingFactors
    calendar: bool

    @classmethod
    def by_user(cls, choices: Choices, rng: Any) -> HeldOutEvents:
        """A fifth of the events of a sample of users: their last if timed, and else at random."""
        events = choices.strengths
        users = np.flatnonzero(events.lengths() > 1)
        # Where most users have two or three events, enough must keep theirs to learn from.
        spare = len(events.values) / 5 / max(np.maximum(events.lengths()[users] // 5, 1).sum(), 1)
        most = min(_most_users(choices.width), math.ceil(spare * len(users)))
        users = users[sample(len(users), most, rng)]
        cells, counts = events.cells_of(users), events.lengths()[users]
        owners = np.repeat(np.arange(len(users)), counts)
        last = np.repeat(counts.cumsum() - np.maximum(counts // 5, 1), counts)
        order = cells if choices.timed else cells[np.argsort(owners + rng.random(len(cells)) / 2)]
        shown = np.ones(len(events.values), bool)
        shown[order[np.arange(len(cells)) >= last]] = False
        return cls._of(choices, shown, False, rng)

    @classmethod
    def by_calendar(cls, choices: Choices, rng: Any) -> HeldOutEvents:
        """All that came after the date by which four fifths of the events had."""
        return cls._of(choices, choices.times <= np.quantile(choices.times, 0.8), True, rng)

    @classmethod
    def _of(cls, choices: Choices, shown: np.ndarray, calendar: bool, rng: Any) -> HeldOutEvents:
        events, width = choices.strengths, choices.width
        hidden = np.flatnonzero(~shown & choices.liked)
        owners = events.starts.searchsorted(hidden, "right") - 1
        wanted = SparseRows.group(
            owners, events.indices[hidden], events.values[hidden], len(events)
        )
        users = np.unique(owners)
        own = events.take(users).where(shown[events.cells_of(users)])
        known = np.flatnonzero(own.lengths())
        known = known[sample(len(known), _most_users(width), rng)]
        users, history = users[known], own.take(known)
        rated = RatingFactors(
            np.empty((len(users), 0), np.float32), np.empty((width, 0), np.float32)
        )
        return cls(choices, shown, users, history, wanted.take(users), rated, calendar)

    def take(self, some: np.ndarray) -> HeldOutEvents:
        """Only these of the users."""
        history, wanted = self.history.take(some), self.wanted.take(some)
        rated = self.rated._replace(users=self.rated.users[some])
        return replace(self, users=self.users[some], history=history, wanted=wanted, rated=rated)

    @cached_property
    def past(self) -> Choices:
        """The events that are shown."""
        return self.choices.where(self.shown)

    def hits(self, lists: np.ndarray) -> np.ndarray:
        """Which places in the users' lists hold an item that they wanted."""
        span = np.int64(self.choices.width + 1)
        wanted = np.sort(self.wanted.keys() * span + self.wanted.indices)
        listed = np.arange(len(lists))[:, np.newaxis] * span + lists
        return wanted.take(wanted.searchsorted(listed), mode="clip") == listed

    def ideal(self) -> np.ndarray:
        """The discounted gain of each user's best possible list."""
        return DISCOUNTS.cumsum()[np.minimum(self.wanted.lengths(), LENGTH) - 1]

    def score(self, lists: np.ndarray) -> np.ndarray:
        """The NDCG and the recall of each user's list, as two rows."""
        hits = self.hits(lists[:, :LENGTH])
        return np.array([hits @ DISCOUNTS / self.ideal(), hits.sum(axis=1) / self.wanted.lengths()])

    def of_popularity(self, choices: Choices) -> np.ndarray:
        """The `score` of giving every user the items most liked in these choices."""
        likes = np.bincount(choices.strengths.indices[choices.liked], minlength=choices.width)
        # No list reaches further down than this.
        depth = LENGTH + self.history.lengths().max()
        offered = np.zeros(len(likes), bool)
        offered[np.argsort(-likes, kind="stable")[:depth]] = True
        anybody, items = np.ones((len(self.users), 1), np.float32), likes[:, np.newaxis]
        lists = top_items(anybody, items.astype(np.float32), self.history, LENGTH, offered)[0]
        return self.score(lists)


def _most_users(width: int) -> int:
    return min(max(_SCORES // width, MANY_USERS), _MOST_USERS)


def standard_errors(gains: np.ndarray) -> float:
    """How many standard errors the mean of the users' gains lies above zero."""
    return float(gains.sum() / math.sqrt(gains @ gains + 1e-30))


@dataclass(frozen=True, repr=False)
class ListQuality:
    """Top tens made without some events, and scored on those, beside lists of the most popular.

    The events were each user's `latest`, or all those after a date in the `calendar`. With times,
    the baseline is the better of recent popularity and that of all time.
    """

    users: int
    events: int
    latest: bool
    ndcg: float
    recall: float
    baseline_ndcg: float
    baseline_recall: float
    ndcg_error: float
    helps: bool
    calendar: bool = False

    @classmethod
    def of(cls, held_out: HeldOutEvents, lists: np.ndarray) -> ListQuality:
        own, past = held_out.score(lists), held_out.past
        baselines = map(held_out.of_popularity, dict.fromkeys([past, past.recent]))
        baseline = max(baselines, key=lambda scores: scores[0].sum())
        users = len(held_out.users)
        means = *own.mean(axis=1), *baseline.mean(axis=1), own[0].std() / math.sqrt(users)
        ndcg, recall, baseline_ndcg, baseline_recall, error = map(float, means)
        helps = standard_errors(own[0] - baseline[0]) > 2
        counts = users, len(held_out.wanted.values), past.timed
        figures = ndcg, recall, baseline_ndcg, baseline_recall, error
        return cls(*counts, *figures, helps, held_out.calendar)

    def __repr__(self) -> str:
        hidden = f"hid {self.events:,} choices by {self.users:,} users"
        popular = "the most popular items"
        if self.calendar:
            hidden += " (all that they made after one date)"
            popular += " (by recent popularity, or that of all time if better)"
        else:
            hidden += " (their latest)" * self.latest
        verdict = " The lists are not shown to beat the most popular items." * (not self.helps)
        return (
            f"In a test that {hidden}, a user's top ten found {self.recall:.1%} of them, against "
            f"{self.baseline_recall:.1%} for {popular}. That is an NDCG of {self.ndcg:.3f} against "
            f"{self.baseline_ndcg:.3f}, where 1 is a perfect list.{verdict}"
        )
