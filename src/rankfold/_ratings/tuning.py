"""Choose the filter on held-out events. One factorisation serves every setting.

Each user's likeliest items are shortlisted, and their scores are kept apart by band of the
spectrum. Trying a setting then takes a few multiplications an item, and no pass over the data.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import cycle

import numpy as np

from rankfold._engine.jit import kernel
from rankfold._ratings.choice import LIKINGS, POPULARITIES, RIDGES, ChoiceModel, Family, Setting
from rankfold._ratings.holdout import HeldOutEvents, standard_errors
from rankfold._ratings.top import top_items

_SHORTLIST, _MOST_ROUNDS = 64, 4
# A list is worth its NDCG with the discount tapered to zero here, which is less noisy than at 10.
_DEPTH = 40
_WORTH = np.maximum(1 / np.log2(np.arange(_SHORTLIST) + 2) - 1 / np.log2(_DEPTH + 2), 0)
# A setting gives way to one that is better by this many standard errors.
_CLEAR = 0.5

_SLIGHT_RIDGE = 8
# A larger ridge and more popularity do much the same, so the best settings lie along a diagonal.
_DIRECTIONS = ((0, 0, 1, 0), (0, 1, 2, 0), (0, 0, 0, 1), (1, 0, 0, 0), (0, 1, 0, 0))


def lists_of(
    model: ChoiceModel,
    held_out: HeldOutEvents,
    n: int,
    some: np.ndarray | None = None,
) -> np.ndarray:
    """The top `n` of the held-out users, or of `some` of them."""
    history = held_out.history if some is None else held_out.history.take(some)
    users, items = model.users(history, held_out.timed), model.vectors
    if (rated := held_out.rated) and model.liking:
        own = rated.users if some is None else rated.users[some]
        users, items = np.hstack([users, model.liking * own]), np.hstack([items, rated.items])
    return top_items(users, items, history, n)[0]


class Shortlists:
    """The users' best items under one setting, ready to be put in order under any other."""

    def __init__(
        self,
        family: Family,
        setting: Setting,
        held_out: HeldOutEvents,
        lists: np.ndarray | None = None,
    ):
        self.family, self._rated = family, held_out.rated
        if lists is None:
            lists = lists_of(family.model(setting), held_out, _SHORTLIST)
        self._hits, self._ideal, self.lists = held_out.hits(lists), held_out.ideal(), lists
        V, edges = family.spectrum.vectors, family.edges
        users = family.summed(held_out)
        self._energies = np.add.reduceat(users**2, edges[:-1], axis=1)
        # The last band holds the predicted rating.
        self._parts = np.zeros((len(users), len(edges), _SHORTLIST), np.float32)
        _by_band(users, V, lists, edges, self._parts)
        if rated := held_out.rated:
            whole = np.array([0, rated.users.shape[1]])
            ratings = np.zeros((len(users), 1, _SHORTLIST), np.float32)
            _by_band(*rated, lists, whole, ratings)
            self._parts[:, -1:] = ratings
        self._worths: dict[Setting, np.ndarray] = {}

    def worth(self, setting: Setting) -> np.ndarray:
        """Of each user's list."""
        if setting not in self._worths:
            gains, boost = self.family.gains(setting), self.family.boost(setting)
            lengths = np.sqrt(self._energies @ gains**2 + 1e-30)
            liking = np.float32(LIKINGS[setting.liking]) * lengths
            found = _worths(self._parts, gains, boost, liking, self.lists, self._hits, _WORTH)
            self._worths[setting] = found / self._ideal
        return self._worths[setting]

    def search(self, start: Setting, users: slice = slice(None)) -> Setting:
        """A sharp cut at a gap in the spectrum is its own summit, far from the soft filters."""
        best = self._climb(start, users)
        if bands := self.family.gap:
            rival = self._climb(Setting(bands, _SLIGHT_RIDGE, liking=best.liking), users)
            best = rival if self._beats(rival, best, users) else best
        return best

    def _beats(self, rival: Setting, best: Setting, users: slice) -> bool:
        return standard_errors((self.worth(rival) - self.worth(best))[users]) > _CLEAR

    def _climb(self, best: Setting, users: slice) -> Setting:
        """Move in one direction at a time, while that clearly helps these users."""
        top = len(self.family.edges) - 1
        ends = (
            top,
            len(RIDGES) - 1,
            len(POPULARITIES) - 1,
            (len(LIKINGS) - 1) * bool(self._rated),
        )
        best, still = best._replace(bands=min(best.bands, top)), 0
        for direction in cycle(_DIRECTIONS):
            reach = top if direction[0] else 3
            places = np.clip(
                best + np.outer(range(-reach, reach + 1), direction), (1, 0, 0, 0), ends
            )
            near = dict.fromkeys(map(Setting._make, places.tolist()))
            rival = max(near, key=lambda setting: self.worth(setting)[users].sum())
            still += 1
            if self._beats(rival, best, users):
                best, still = rival, 0
            if still == len(_DIRECTIONS):
                break
        return best


@dataclass(frozen=True, eq=False)
class Tuned:
    """A family's best setting, and shortlists near it."""

    shortlists: Shortlists
    setting: Setting

    @classmethod
    def of(cls, family: Family, setting: Setting, held_out: HeldOutEvents) -> Tuned:
        """Shortlist afresh after a long move, which may have left the best items off the lists."""
        shortlists = Shortlists(family, setting, held_out)
        for _ in range(_MOST_ROUNDS):
            before, setting = setting, shortlists.search(setting)
            near = np.abs(np.subtract(setting, before))[1:].max() <= 2
            if near and 2 * family.rank(setting) > family.rank(before):
                break
            shortlists = Shortlists(family, setting, held_out)
        return cls(shortlists, setting)

    @property
    def family(self) -> Family:
        return self.shortlists.family

    def lead_over(self, rival: Tuned) -> float:
        """In standard errors."""
        own, other = (each.shortlists.worth(each.setting) for each in (self, rival))
        return standard_errors(own - other)

    def wants_more(self, bar: float) -> bool:
        """Whether nearly all components are used, and the last half leads by `bar` errors."""
        short, rank = self.family.spectrum.short.shape
        if rank == short or self.family.rank(self.setting) < 0.7 * rank:
            return False
        half = self.setting._replace(bands=max(int(self.family.edges.searchsorted(rank / 2)), 1))
        return self.lead_over(Tuned(self.shortlists, half)) > bar


@kernel
def _by_band(
    users: np.ndarray, items: np.ndarray, lists: np.ndarray, edges: np.ndarray, out: np.ndarray
) -> None:
    """out[u, b, i] is band b's part of the product of user u and their i-th item."""
    for user in range(len(users)):
        for place in range(lists.shape[1]):
            item = lists[user, place]
            for band in range(len(edges) - 1):
                total = np.float32(0)
                for k in range(np.uint64(edges[band]), np.uint64(edges[band + 1])):
                    total += users[user, k] * items[item, k]
                out[user, band, place] = total


@kernel
def _worths(
    parts: np.ndarray,
    gains: np.ndarray,
    boost: np.ndarray,
    liking: np.ndarray,
    lists: np.ndarray,
    hits: np.ndarray,
    worth: np.ndarray,
) -> np.ndarray:
    """Add up what each user's hits are worth at the places that these settings give them."""
    out, scores = np.zeros(len(parts)), np.empty(lists.shape[1], np.float32)
    for user in range(len(parts)):
        scores.fill(0)
        for band in range(len(gains)):
            gain = gains[band]
            for place in range(len(scores) if gain else 0):
                scores[place] += gain * parts[user, band, place]
        for place in range(len(scores)):
            item = lists[user, place]
            score = scores[place] * boost[item] + liking[user] * parts[user, len(gains), place]
            scores[place] = score if item >= 0 else -np.inf
        for place in range(len(scores)):
            if hits[user, place]:
                ahead, own = -1, scores[place]
                for other in range(len(scores)):
                    ahead += scores[other] >= own
                out[user] += worth[max(ahead, 0)]
    return out
