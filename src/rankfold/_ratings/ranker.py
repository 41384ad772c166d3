"""Fit the model of choices, with every setting chosen by NDCG on held-out events.

One factorisation serves every setting of the filter. Each user's likeliest items are shortlisted,
and their scores are kept apart by band of the spectrum, so trying a setting takes a few
multiplications an item and no pass over the data. The search is coordinate ascent.

With ratings the model is joined to that of their values, so that one dot product ranks the items.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from rankfold._core.convergence import Convergence, Monitor
from rankfold._core.limits import Limits
from rankfold._engine.jit import kernel
from rankfold._engine.threads import own_threads
from rankfold._models.cells import Cells
from rankfold._models.factor import fit as factors
from rankfold._models.factor.model import FactorModel
from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.choice import (
    LIKINGS,
    POPULARITIES,
    RIDGES,
    TOLERANCE,
    ChoiceModel,
    Family,
    Graph,
    Setting,
    Strength,
)
from rankfold._ratings.holdout import (
    LENGTH,
    HeldOutEvents,
    ListQuality,
    RatingFactors,
    standard_errors,
)
from rankfold._ratings.predictor import Predictor
from rankfold._ratings.top import top_items

# A rough model of the ratings is enough to tell how much they should count.
_ROUGH_RANK, _ROUGH_SWEEPS = 12, 6

# Of the users' sums and of the items'. The first suits most real logs, and the second those where
# popularity and taste are independent.
_POWERS = (0.25, 0.25), (0.5, 0.5)
_FIRST_RANK, _LARGEST_RANK = 64, 512
# The item vectors hold no more numbers than this, unless the first rank needs more.
_MOST_NUMBERS = 2**25
# Past this many multiplications a step, the rank is doubled and not quadrupled.
_COSTLY = 2**30
# Hiding less than this share of the events does not change the basis.
_NEGLIGIBLE = 0.005
_CONTRASTS = (0.5, 2.0)
_MEMORIES = (64.0, 16.0, 4.0, 1.0)

_SHORTLIST, _MOST_ROUNDS = 64, 4
# Settings are compared by NDCG with the discount tapered to zero here: it is less noisy than at 10.
_DEPTH = 40
_TAPERED_DISCOUNTS = np.maximum(1 / np.log2(np.arange(_SHORTLIST) + 2) - 1 / np.log2(_DEPTH + 2), 0)
# A setting gives way to one that is better by this many standard errors.
_CLEAR = 0.5

_SLIGHT_RIDGE = 8
# A larger ridge and more popularity do much the same, so the best settings lie along a diagonal.
_DIRECTIONS = ((0, 0, 1, 0), (0, 1, 2, 0), (0, 0, 0, 1), (1, 0, 0, 0), (0, 1, 0, 0))


@dataclass(frozen=True, eq=False)
class Ranker:
    """`quality` is None where no user had events to spare."""

    model: ChoiceModel
    quality: ListQuality | None


def fit_ranker(
    cells: Cells,
    strength: Strength,
    timed: bool,
    predictor: Predictor | None,
    rank: int | None,
    limits: Limits,
    rng: np.random.Generator,
) -> tuple[Ranker, Convergence]:
    """`cells` are sorted by user. With a `predictor` of their values, its predictions count too."""
    events = SparseRows.group(cells.rows, cells.columns, strength.of(cells.values), cells.shape[0])
    monitor = new_monitor(limits)
    with own_threads():
        held_out = HeldOutEvents.draw(
            events, strength.liked(cells.values), cells.shape[1], timed, rng
        )
        if predictor and predictor.model.rank and len(held_out.users):
            # The predictor has seen the hidden ratings, so it would earn too much trust from them.
            shown, sweeps = cells.take(held_out.shown), min(_ROUGH_SWEEPS, monitor.max_iter)
            rough, *_ = factors.fit_factors(
                replace(shown, values=predictor.bounded(shown.values)),
                np.empty(0, np.intp),
                factors.new_monitor(replace(limits, max_iter=sweeps, progress=False)),
                rng,
                rank=min(predictor.model.rank, _ROUGH_RANK, *cells.shape),
            )
            users = rough.rows.mean[held_out.users].astype(np.float32)
            items = item_factors(rough, predictor.deviation)
            held_out = replace(held_out, rated=RatingFactors(users, items))
            del shown, rough
        model, quality = fit_choice(events, held_out, rank, monitor, rng)
    run = monitor.finish(converged=not monitor.limit_reached)
    return Ranker(model, quality), replace(run, seconds=limits.seconds)


def item_factors(model: FactorModel, deviation: float) -> np.ndarray:
    """Times a user's factors: each item's rating less the average item's, in deviations."""
    V = model.columns.mean[:-1]
    return ((V - V.mean(axis=0)) * (model.scale / deviation)).astype(np.float32)


def new_monitor(limits: Limits) -> Monitor:
    """The monitor that `fit_choice` expects."""
    return limits.monitor("Ranking", "gain in energy", TOLERANCE, 200)


def fit_choice(
    strengths: SparseRows,
    held_out: HeldOutEvents,
    rank: int | None,
    monitor: Monitor,
    rng: np.random.Generator,
) -> tuple[ChoiceModel, ListQuality | None]:
    """Tune without the hidden events, score on them, and finish with all."""
    width = held_out.width
    first, most = rank or _FIRST_RANK, rank or min(_LARGEST_RANK, _MOST_NUMBERS // width)
    if not len(held_out.users):
        graph = Graph(strengths, width, _POWERS[0])
        return Family(graph, graph.spectrum(first, None, monitor, rng)).model(Setting()), None

    def tuned(graph: Graph, rank: int, earlier: Tuned | None) -> Tuned:
        """Each fit starts from the one before."""
        start = earlier.family.spectrum.short if earlier else None
        family = Family(graph, graph.spectrum(rank, start, monitor, rng))
        if earlier is None:
            return Tuned.of(family, Setting(liking=int(held_out.rated is not None)), held_out)
        family = replace(family, recipe=earlier.family.recipe)
        return Tuned.of(family, earlier.setting._replace(bands=Setting().bands), held_out)

    def work(rank: int) -> float:
        return rank * (len(strengths.values) + rank * min(len(strengths), width) / 8)

    shown = strengths.where(held_out.shown)
    best = _with_best_recipe(tuned(Graph(shown, width, _POWERS[0]), first, None), held_out)
    rival = best if monitor.limit_reached else tuned(Graph(shown, width, _POWERS[1]), first, best)
    best = rival if rival.lead_over(best) > 1 else best
    del shown

    size = first
    while 2 * size <= most and not monitor.limit_reached:
        more = min(size * (4 if work(4 * size) < _COSTLY else 2), most)
        # The dearer a rank, the clearer the need must be, in standard errors.
        if not best.wants_more(2 if size == first else 4):
            break
        rival, size = tuned(best.family.graph, more, best), more
        lead = rival.lead_over(best)
        best = rival if lead > 0 else best
        if lead < 2:
            break

    del rival
    quality = _cross_checked(best, held_out)
    family, setting = best.family, best.setting
    if held_out.shown.mean() > 1 - _NEGLIGIBLE:
        return family.model(setting), quality
    gains, start = family.filter(setting), family.spectrum.short
    powers, recipe = family.graph.powers, family.recipe
    del best, family
    graph = Graph(strengths, width, powers)
    # A few spare vectors hasten those that are kept.
    spectrum = graph.spectrum(min(2 * len(gains) + 8, start.shape[1]), start, monitor, rng)
    return Family(graph, spectrum, recipe).model(setting, gains), quality


def _with_best_recipe(best: Tuned, held_out: HeldOutEvents) -> Tuned:
    """Try other weights for a user's own events: by their age, and by their strength."""
    trials = [{"memory": memory} for memory in _MEMORIES * held_out.timed]
    trials += [{"contrast": power} for power in _CONTRASTS * bool(np.ptp(held_out.history.values))]
    for change in trials:
        family = replace(best.family, recipe=replace(best.family.recipe, **change))
        # Contrast only reorders the best items.
        lists = best.shortlists.lists if "contrast" in change else None
        rival = Tuned(Shortlists(family, best.setting, held_out, lists), best.setting)
        best = rival if rival.lead_over(best) > 1 else best
    return best


def _cross_checked(best: Tuned, held_out: HeldOutEvents) -> ListQuality:
    """Each half of the users is served with the filter that the other half would choose."""
    family, everybody = best.family, np.arange(len(held_out.users))
    lists = np.empty((len(everybody), LENGTH), np.int32)
    halves = slice(0, len(everybody) // 2), slice(len(everybody) // 2, None)
    for own, other in halves, halves[::-1]:
        setting = best.shortlists.search(Setting(liking=int(held_out.rated is not None)), other)
        lists[own] = lists_of(family.model(setting), held_out, LENGTH, everybody[own])
    return ListQuality.of(held_out, lists)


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
        self._ndcgs: dict[Setting, np.ndarray] = {}

    def ndcg(self, setting: Setting) -> np.ndarray:
        """Of each user's list, with the tapered discounts."""
        if setting not in self._ndcgs:
            gains, boost = self.family.gains(setting), self.family.boost(setting)
            lengths = np.sqrt(self._energies @ gains**2 + 1e-30)
            liking = np.float32(LIKINGS[setting.liking]) * lengths
            found = _discounted_gains(
                self._parts, gains, boost, liking, self.lists, self._hits, _TAPERED_DISCOUNTS
            )
            self._ndcgs[setting] = found / self._ideal
        return self._ndcgs[setting]

    def search(self, start: Setting, users: slice = slice(None)) -> Setting:
        """A sharp cut at a gap in the spectrum is a local optimum, far from the soft filters."""
        best = self._ascend(start, users)
        if bands := self.family.gap:
            rival = self._ascend(Setting(bands, _SLIGHT_RIDGE, liking=best.liking), users)
            best = rival if self._beats(rival, best, users) else best
        return best

    def _beats(self, rival: Setting, best: Setting, users: slice) -> bool:
        return standard_errors((self.ndcg(rival) - self.ndcg(best))[users]) > _CLEAR

    def _ascend(self, best: Setting, users: slice) -> Setting:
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
            rival = max(near, key=lambda setting: self.ndcg(setting)[users].sum())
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
        own, other = (each.shortlists.ndcg(each.setting) for each in (self, rival))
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
def _discounted_gains(
    parts: np.ndarray,
    gains: np.ndarray,
    boost: np.ndarray,
    liking: np.ndarray,
    lists: np.ndarray,
    hits: np.ndarray,
    discounts: np.ndarray,
) -> np.ndarray:
    """Add up the discounts of each user's hits, at the places that these settings give them."""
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
                out[user] += discounts[max(ahead, 0)]
    return out
