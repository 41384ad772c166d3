"""Events that are hidden from a fit, and how well its lists find them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.top import top_items
from rankfold._stats.sampling import sample

LENGTH = 10
DISCOUNTS = 1 / np.log2(np.arange(LENGTH) + 2)
# Every item is scored for every held-out user, so a large catalogue gets fewer of them.
_FEWEST_USERS, _MOST_USERS, _SCORES = 1000, 4000, 2**27


class RatingFactors(NamedTuple):
    """Factors of the held-out users and of the items, whose product is a standardised rating."""

    users: np.ndarray
    items: np.ndarray


@dataclass(frozen=True, eq=False)
class HeldOutEvents:
    """A sample of users, each with a fifth of their events hidden.

    `shown` marks the events that a fit may see. `history` holds the users' strengths among those,
    and `wanted` their hidden events that were liked, of which each user has one or more.
    `likes` counts each item's events that are shown and liked. Where the events are ratings,
    `rated` is a model of those that are shown.
    """

    shown: np.ndarray
    users: np.ndarray
    history: SparseRows
    wanted: SparseRows
    likes: np.ndarray
    timed: bool
    rated: RatingFactors | None = None

    @classmethod
    def draw(
        cls, events: SparseRows, liked: np.ndarray, width: int, timed: bool, rng: Any
    ) -> HeldOutEvents:
        """Hide each user's last events if they are `timed`, and otherwise random ones."""
        users = np.flatnonzero(events.lengths() > 1)
        most = min(max(_SCORES // width, _FEWEST_USERS), _MOST_USERS)
        # Where most users have two or three events, enough must keep theirs to learn from.
        spare = len(liked) / 5 / max(np.maximum(events.lengths()[users] // 5, 1).sum(), 1)
        most = min(most, math.ceil(spare * len(users)))
        users = users[sample(len(users), most, rng)]
        cells, counts = events.cells_of(users), events.lengths()[users]
        owners = np.repeat(np.arange(len(users)), counts)
        last = np.repeat(counts.cumsum() - np.maximum(counts // 5, 1), counts)
        order = cells if timed else cells[np.argsort(owners + rng.random(len(cells)) / 2)]
        shown = np.ones(len(liked), bool)
        shown[order[np.arange(len(cells)) >= last]] = False
        wanted = ~shown[cells] & liked[cells]
        users = users[np.unique(owners[wanted])]
        own, cells = events.take(users), events.cells_of(users)
        wanted = ~shown[cells] & liked[cells]
        likes = np.bincount(events.indices[shown & liked], minlength=width)
        return cls(shown, users, own.where(shown[cells]), own.where(wanted), likes, timed)

    @property
    def width(self) -> int:
        return len(self.likes)

    def hits(self, lists: np.ndarray) -> np.ndarray:
        """Which places in the users' lists hold an item that they wanted."""
        span = np.int64(self.width + 1)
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

    def most_popular(self) -> np.ndarray:
        """Lists that give every user the most liked items, but for those that they have seen."""
        # No list reaches further down than this.
        depth = LENGTH + self.history.lengths().max()
        offered = np.zeros(self.width, bool)
        offered[np.argsort(-self.likes, kind="stable")[:depth]] = True
        anybody, items = np.ones((len(self.users), 1), np.float32), self.likes[:, np.newaxis]
        return top_items(anybody, items.astype(np.float32), self.history, LENGTH, offered)[0]


def standard_errors(gains: np.ndarray) -> float:
    """How many standard errors the mean of the users' gains lies above zero."""
    return float(gains.sum() / math.sqrt(gains @ gains + 1e-30))


@dataclass(frozen=True, repr=False)
class ListQuality:
    """Top tens made without some events, and scored on those, beside lists of the most popular."""

    users: int
    events: int
    latest: bool
    ndcg: float
    recall: float
    baseline_ndcg: float
    baseline_recall: float
    ndcg_error: float
    helps: bool

    @classmethod
    def of(cls, held_out: HeldOutEvents, lists: np.ndarray) -> ListQuality:
        own, baseline = held_out.score(lists), held_out.score(held_out.most_popular())
        users = len(held_out.users)
        figures = *own.mean(axis=1), *baseline.mean(axis=1), own[0].std() / math.sqrt(users)
        ndcg, recall, baseline_ndcg, baseline_recall, error = map(float, figures)
        helps = standard_errors(own[0] - baseline[0]) > 2
        counts = users, len(held_out.wanted.values), held_out.timed
        return cls(*counts, ndcg, recall, baseline_ndcg, baseline_recall, error, helps)

    def __repr__(self) -> str:
        verdict = "" if self.helps else " The lists are not shown to beat the most popular items."
        return (
            f"In a test that hid {self.events:,} choices by {self.users:,} users"
            f"{' (their latest)' * self.latest}, a user's top ten found {self.recall:.1%} of them, "
            f"against {self.baseline_recall:.1%} for the most popular items. That is an NDCG of "
            f"{self.ndcg:.3f} against {self.baseline_ndcg:.3f}, where 1 is a perfect list.{verdict}"
        )
