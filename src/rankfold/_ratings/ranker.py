"""Fit the model of choices, with every setting chosen by NDCG on held-out events.

One factorisation serves every setting of the filter. Each user's likeliest items are shortlisted,
and their scores are kept apart by band of the spectrum, so trying a setting takes a few
multiplications an item and no pass over the data. The search is coordinate ascent.

With ratings the model is joined to that of their values, so that one dot product ranks the items.
Neighbours are tuned last, so the factors are the best that can stand alone.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import cycle, product, starmap
from typing import Any

import numpy as np

from rankfold._core.convergence import Convergence, Monitor
from rankfold._core.limits import Limits
from rankfold._engine.jit import kernel
from rankfold._engine.threads import own_threads
from rankfold._models.cells import Cells
from rankfold._models.factor import fit as factors
from rankfold._models.factor.model import FactorModel
from rankfold._ratings.choice import (
    LIKINGS,
    POPULARITIES,
    RIDGES,
    TOLERANCE,
    TRENDS,
    ChoiceModel,
    Choices,
    Family,
    Graph,
    Setting,
    Strength,
)
from rankfold._ratings.holdout import (
    LENGTH,
    MANY_USERS,
    HeldOutEvents,
    ListQuality,
    RatingFactors,
    standard_errors,
)
from rankfold._ratings.neighbours import Blend, Neighbours, hop_cost
from rankfold._ratings.predictor import Predictor
from rankfold._ratings.top import top_items
from rankfold._stats.sampling import sample

# A rough model of the ratings is enough to tell how much they should count.
_ROUGH_RANK, _ROUGH_SWEEPS = 12, 6

# Of the users' sums and of the items'. The first suits most real logs, and the second those where
# popularity and taste are independent. Neighbours do best with the third.
_POWERS = (0.25, 0.25), (0.5, 0.5), (0.25, 0.35)
_FIRST_RANK, _LARGEST_RANK = 64, 512
# The item vectors hold no more numbers than this, unless the first rank needs more.
_MOST_NUMBERS = 2**25
# Past this many multiplications a step, the rank is doubled and not quadrupled.
_COSTLY = 2**30
# Hiding less than this share of the events does not change the basis.
_NEGLIGIBLE = 0.005
_CONTRASTS = (0.5, 2.0)
_MEMORIES = (64.0, 16.0, 4.0, 1.0)
# The calendar gives no test unless this many users have events on both sides of its date.
_FEWEST_USERS = 50

_SHORTLIST, _MOST_ROUNDS = 64, 4
# Settings are compared by NDCG with the discount tapered to zero here: it is less noisy than at 10.
_DEPTH = 40
_TAPERED_DISCOUNTS = np.maximum(
    1 / np.log2(np.arange(2 * _SHORTLIST) + 2) - 1 / np.log2(_DEPTH + 2), 0
)
# A setting gives way to one that is better by this many standard errors.
_CLEAR = 0.5

_SLIGHT_RIDGE = 8
# A larger ridge and more popularity do much the same, so the best settings lie along a diagonal.
_DIRECTIONS = (
    Setting(0, 0, popularity=1),
    Setting(0, ridge=1, popularity=2),
    Setting(0, 0, 0, liking=1),
    Setting(0, 0, 0, trend=1),
    Setting(bands=1, ridge=0, popularity=0),
    Setting(0, ridge=1, popularity=0),
)

# The blend that makes the shortlists, and those that then reorder them. A weight over 1 would make
# the filter rise again past the leading vectors.
_TRIAL_BLEND = Blend(popularity=0.1, weight=1)
_BLENDS = [*product(np.arange(-4, 9) / 20, 2 ** (-np.arange(5) / 2))]
# Neighbours that can beat hundreds of vectors beat the first few by far, as this many users show.
_GLANCE = 500
# The most events that the average user's neighbours may hold, which is about a millisecond's work.
_MOST_HOPS = 2**20
# Neighbours cost time, and need the events. So they must raise the NDCG by this share.
_WORTHWHILE = 0.02


@dataclass(frozen=True, eq=False)
class Ranker:
    """`quality` is None where no user had events to spare, and `blend` without neighbours."""

    model: ChoiceModel
    quality: ListQuality | None
    blend: Blend | None = None

    @property
    def has_settings(self) -> bool:
        """False in a model from format 2, which kept only what lists need."""
        return len(self.model.values) == self.model.rank

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return self.has_settings or not self.blend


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
    choices, monitor = Choices.of(cells, strength, timed), new_monitor(limits)

    def with_ratings(held_out: HeldOutEvents) -> HeldOutEvents:
        if not (predictor and predictor.model.rank):
            return held_out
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
        return replace(
            held_out, rated=RatingFactors(users, item_factors(rough, predictor.deviation))
        )

    with own_threads():
        ranker = fit_choice(choices, with_ratings, rank, monitor, rng)
    run = monitor.finish(converged=not monitor.limit_reached)
    return ranker, replace(run, seconds=limits.seconds)


def _trials(choices: Choices, rng: np.random.Generator) -> list[HeldOutEvents]:
    """The held-out events to tune on. The last are those that the lists are judged by.

    A live service is judged by the calendar. Where few users span its date, they only adjust the
    settings that every user's own latest events chose.
    """
    if len(choices.times):
        future = HeldOutEvents.by_calendar(choices, rng)
        if len(future.users) >= MANY_USERS:
            return [future]
        if len(future.users) >= _FEWEST_USERS:
            return [HeldOutEvents.by_user(choices, rng), future]
    return [HeldOutEvents.by_user(choices, rng)]


def item_factors(model: FactorModel, deviation: float) -> np.ndarray:
    """Times a user's factors: each item's rating less the average item's, in deviations."""
    V = model.columns.mean[:-1]
    return ((V - V.mean(axis=0)) * (model.scale / deviation)).astype(np.float32)


def new_monitor(limits: Limits) -> Monitor:
    """The monitor that `fit_choice` expects."""
    return limits.monitor("Ranking", "gain in energy", TOLERANCE, 200)


def fit_choice(
    choices: Choices,
    with_ratings: Callable[[HeldOutEvents], HeldOutEvents],
    rank: int | None,
    monitor: Monitor,
    rng: np.random.Generator,
) -> Ranker:
    """Tune without the hidden events, score on them, and finish with all."""
    trials = _trials(choices, rng)
    if not len(trials[0].users):
        graph = Graph(choices, _POWERS[0])
        spectrum = graph.spectrum(rank or _FIRST_RANK, None, monitor, rng)
        return Ranker(Family(graph, spectrum).model(Setting()), None)
    trials = [*map(with_ratings, trials)]
    held_out, start = trials[-1], _usual(trials[0])
    best, blend = _tune(trials[0], rank, monitor, rng)
    if len(trials) > 1:
        # The vectors so far have seen these hidden events, so they are no start.
        graph, start = Graph(held_out.past, best.family.graph.powers), best.setting
        spectrum = graph.spectrum(best.family.spectrum.short.shape[1], None, monitor, rng)
        best = Tuned.of(Family(graph, spectrum, best.family.recipe), start, held_out)
    blend = blend and _best_blend(best, held_out, len(held_out.users), 0)
    quality = _cross_checked(best, start, blend, held_out)
    model = best.family.model(best.setting)
    if held_out.shown.mean() > 1 - _NEGLIGIBLE:
        return Ranker(model, quality, blend)
    basis, graph = best.family.spectrum.short, Graph(choices, model.powers)
    del best, held_out, trials
    # A few spare vectors hasten those that are kept.
    spectrum = graph.spectrum(min(2 * model.rank + 8, basis.shape[1]), basis, monitor, rng)
    return Ranker(Family(graph, spectrum, model.recipe).like(model), quality, blend)


def _usual(held_out: HeldOutEvents) -> Setting:
    return Setting(liking=min(held_out.rated.users.size, 1))


def _tune(
    held_out: HeldOutEvents, rank: int | None, monitor: Monitor, rng: np.random.Generator
) -> tuple[Tuned, Blend | None]:
    """Choose the recipe, the powers and the number of vectors. Neighbours get a first trial."""
    past = held_out.past
    size, most = rank or _FIRST_RANK, min(_LARGEST_RANK, _MOST_NUMBERS // past.width)

    def tuned(graph: Graph, rank: int, earlier: Tuned) -> Tuned:
        """Each fit starts from the one before."""
        spectrum = graph.spectrum(rank, earlier.family.spectrum.short, monitor, rng)
        family = Family(graph, spectrum, earlier.family.recipe)
        return Tuned.of(family, earlier.setting._replace(bands=Setting().bands), held_out)

    def work(rank: int) -> float:
        return rank * (len(past.liked) + rank * min(len(past.strengths), past.width) / 8)

    def first(graph: Graph) -> Tuned:
        family = Family(graph, graph.spectrum(size, None, monitor, rng))
        return _with_best_recipe(Tuned.of(family, _usual(held_out), held_out), held_out)

    best = first(Graph(past, _POWERS[0]))
    if not monitor.limit_reached:
        best = best.or_better(tuned(Graph(past, _POWERS[1]), size, best), 1)
    if rank:
        return best, None
    # Neighbours stand for more vectors, and may cost as much as scoring with twice these.
    worth_trying = best.wants_more(2) and hop_cost(past) < min(2 * size * past.width, _MOST_HOPS)
    if blend := _best_blend(best, held_out, _GLANCE, 2) if worth_trying else None:
        best = tuned(Graph(past, _POWERS[2]), size, best)
    # The dearer a rank, the clearer the need must be, in standard errors.
    need = 2
    while 2 * size <= most and not monitor.limit_reached and best.wants_more(need):
        size, need = min(size * (4 if work(4 * size) < _COSTLY else 2), most), 4
        rival = tuned(best.family.graph, size, best)
        if rival.lead_over(best) < 2:
            return best.or_better(rival, 0), blend
        best = rival
    return best, blend


def _with_best_recipe(best: Tuned, held_out: HeldOutEvents) -> Tuned:
    """Try other weights for a user's own events: by their age, and by their strength."""

    def trying(lists: np.ndarray | None, **change: float) -> Tuned:
        family = replace(best.family, recipe=replace(best.family.recipe, **change))
        rival = Tuned(Shortlists(family, best.setting, held_out, lists), best.setting)
        return best.or_better(rival, 1)

    for memory in _MEMORIES * held_out.choices.timed:
        best = trying(None, memory=memory)
    for contrast in _CONTRASTS * bool(np.ptp(held_out.history.values)):
        # Contrast only reorders the best items.
        best = trying(best.shortlists.lists, contrast=contrast)
    return best


def _best_blend(best: Tuned, held_out: HeldOutEvents, users: int, bar: float) -> Blend | None:
    """Shortlist for so many `users` with one blend, and reorder their lists under every other.

    None unless the best is worthwhile by `bar` standard errors.
    """
    model, past = best.family.model(best.setting), held_out.past
    some = sample(len(held_out.users), users)
    held_out, alone = held_out.take(some), best.shortlists.ndcg(best.setting)[some]
    neighbours = Neighbours(model, _TRIAL_BLEND, past)
    lists, scores = lists_of(neighbours, held_out, 2 * _SHORTLIST)
    head, hits, tried = neighbours.head, held_out.hits(lists), _TRIAL_BLEND.boost(past)
    leading = _products(head.query(held_out.history, past.timed)[0], head.vectors, lists)
    rated = model.liking * _products(*held_out.rated, lists)
    parts = np.hstack([leading, scores[:, np.newaxis] - leading - rated, rated])

    def ndcg(blend: Blend) -> np.ndarray:
        gains, ones = np.array([1, blend.weight], np.float32), np.ones(len(lists), np.float32)
        given = parts, gains, blend.boost(past) / tried, ones, lists, hits
        return _discounted_gains(*given, _TAPERED_DISCOUNTS) / held_out.ideal()

    found = np.array([*map(ndcg, starmap(Blend, _BLENDS))])
    peak = found[found.sum(axis=1).argmax()]
    if standard_errors(peak - (1 + _WORTHWHILE) * alone) <= bar:
        return None
    # The top is flat and its peak is noise, so each blend counts by the likelihood that it is best.
    lags = np.array([*map(standard_errors, peak - found)])
    return Blend(*np.average(_BLENDS, axis=0, weights=np.exp(-(lags**2) / 2)).tolist())


def _cross_checked(
    best: Tuned, start: Setting, blend: Blend | None, held_out: HeldOutEvents
) -> ListQuality:
    """Each half of the users is served with the filter that the other half would choose."""
    halves, lists = np.array_split(np.arange(len(held_out.users)), 2), []
    for own, other in halves, halves[::-1]:
        model = best.family.model(best.shortlists.search(start, other))
        scorer = Neighbours(model, blend, held_out.past) if blend else model
        lists.append(lists_of(scorer, held_out.take(own), LENGTH)[0])
    return ListQuality.of(held_out, np.vstack(lists))


def lists_of(
    model: ChoiceModel | Neighbours, held_out: HeldOutEvents, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """The top `n` of the held-out users, and their scores."""
    users, extra = model.query(held_out.history, held_out.choices.timed)
    items, rated = model.vectors, held_out.rated
    if model.liking:
        users, items = (
            np.hstack([users, model.liking * rated.users]),
            np.hstack([items, rated.items]),
        )
    return top_items(users, items, held_out.history, n, extra=extra)


def _products(
    users: np.ndarray, items: np.ndarray, lists: np.ndarray, inner_edges: Any = ()
) -> np.ndarray:
    """Of each user and their listed items, kept apart by band: users × bands × places."""
    edges = np.array([0, *inner_edges, users.shape[1]])
    parts = np.empty((len(users), len(edges) - 1, lists.shape[1]), np.float32)
    _by_band(users, items, lists, edges, parts)
    return parts


class Shortlists:
    """The users' best items under one setting, ready to be put in order under any other."""

    def __init__(
        self,
        family: Family,
        setting: Setting,
        held_out: HeldOutEvents,
        lists: np.ndarray | None = None,
    ):
        if lists is None:
            lists = lists_of(family.model(setting), held_out, _SHORTLIST)[0]
        self.family, self.lists = family, lists
        self._hits, self._ideal = held_out.hits(lists), held_out.ideal()
        V, edges = family.spectrum.vectors, family.edges
        users = family.summed(held_out.history, held_out.choices.timed)
        self._energies = np.add.reduceat(users**2, edges[:-1], axis=1)
        # The last band holds the predicted rating.
        bands = _products(users, V, lists, edges[1:-1]), _products(*held_out.rated, lists)
        self._parts = np.hstack(bands)
        # Only the calendar can show what a trend is worth.
        self._ends = Setting(
            bands=len(edges) - 1,
            ridge=len(RIDGES) - 1,
            popularity=len(POPULARITIES) - 1,
            liking=(len(LIKINGS) - 1) * _usual(held_out).liking,
            trend=(len(TRENDS) - 1) * held_out.calendar,
        )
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

    def search(self, start: Setting, users: Any = slice(None)) -> Setting:
        """A sharp cut at a gap in the spectrum is a local optimum, far from the soft filters."""
        best = self._ascend(start, users)
        if bands := self.family.gap:
            rival = self._ascend(
                Setting(bands, _SLIGHT_RIDGE, liking=best.liking, trend=best.trend), users
            )
            best = rival if self._beats(rival, best, users) else best
        return best

    def _beats(self, rival: Setting, best: Setting, users: Any) -> bool:
        return standard_errors((self.ndcg(rival) - self.ndcg(best))[users]) > _CLEAR

    def _ascend(self, best: Setting, users: Any) -> Setting:
        """Move in one direction at a time, while that clearly helps these users."""
        top, lowest = self._ends.bands, Setting(1, 0, 0)
        best, still = best._replace(bands=min(best.bands, top)), 0
        for direction in cycle(_DIRECTIONS):
            reach = max(top * direction.bands, 3)
            moves = np.outer(range(-reach, reach + 1), direction)
            places = np.clip(best + moves, lowest, self._ends)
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

    def or_better(self, rival: Tuned, bar: float) -> Tuned:
        """The rival, if it leads by over `bar` standard errors."""
        return rival if rival.lead_over(self) > bar else self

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
            for place in range(len(scores)):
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
