"""Fit the model of choices, with every setting chosen on held-out events.

With ratings it is joined to the model of their values, so that one dot product ranks the items.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rankfold._core.convergence import Convergence, Monitor
from rankfold._core.limits import Limits
from rankfold._engine.threads import own_threads
from rankfold._models.cells import Cells
from rankfold._models.factor import fit as factors
from rankfold._models.factor.model import FactorModel
from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.choice import TOLERANCE, ChoiceModel, Family, Graph, Setting, Strength
from rankfold._ratings.holdout import LENGTH, HeldOutEvents, ListQuality, RatingFactors
from rankfold._ratings.predictor import Predictor
from rankfold._ratings.tuning import Shortlists, Tuned, lists_of

# A rough model of the ratings is enough to tell how much they should count.
_ROUGH_RANK, _ROUGH_SWEEPS = 12, 6

# Of the users' sums and of the items'. The first suits most real logs, and the second those where
# popularity and taste are independent.
_POWERS = (0.25, 0.25), (0.5, 0.5)
_FIRST_RANK, _LARGEST_RANK = 64, 512
# The item vectors hold no more numbers than this, unless the first rank needs more.
_MOST_NUMBERS = 2**25
# Multiplications a step, past which a rank is crept up on.
_DEAR = 2**30
# Hiding less than this share of the events does not change the basis.
_NEGLIGIBLE = 0.005
_CONTRASTS = (0.5, 2.0)
_MEMORIES = (64.0, 16.0, 4.0, 1.0)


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
        more = min(size * (4 if work(4 * size) < _DEAR else 2), most)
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
