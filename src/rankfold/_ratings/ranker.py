"""The model of choices, joined to the model of ratings so that one dot product ranks the items."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from rankfold._core.convergence import Convergence
from rankfold._core.limits import Limits
from rankfold._engine.threads import own_threads
from rankfold._models.cells import Cells
from rankfold._models.factor import fit as factors
from rankfold._models.factor.model import FactorModel
from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.choice.fit import fit_choice, new_monitor
from rankfold._ratings.choice.model import ChoiceModel, Strength
from rankfold._ratings.choice.trial import ListQuality, Trial
from rankfold._ratings.choice.tuning import Tastes
from rankfold._ratings.predictor import Predictor

# A rough model of the ratings is enough to tell how much they should count.
_ROUGH_RANK, _ROUGH_SWEEPS = 12, 6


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
    monitor, tastes = new_monitor(limits), None
    with own_threads():
        trial = Trial.draw(events, strength.liked(cells.values), cells.shape[1], timed, rng)
        if predictor and predictor.model.rank and len(trial.users):
            # The predictor has seen the hidden ratings, so it would earn too much trust from them.
            shown, sweeps = cells.take(trial.shown), min(_ROUGH_SWEEPS, monitor.max_iter)
            rough, *_ = factors.fit_factors(
                replace(shown, values=predictor.bounded(shown.values)),
                np.empty(0, np.intp),
                factors.new_monitor(replace(limits, max_iter=sweeps, progress=False)),
                rng,
                rank=min(predictor.model.rank, _ROUGH_RANK, *cells.shape),
            )
            users = rough.rows.mean[trial.users].astype(np.float32)
            tastes = Tastes(users, item_tastes(rough, predictor.deviation))
            del shown, rough
        model, quality = fit_choice(events, trial, tastes, rank, monitor, rng)
    run = monitor.finish(converged=not monitor.limit_reached)
    return Ranker(model, quality), replace(run, seconds=limits.seconds)


def item_tastes(model: FactorModel, deviation: float) -> np.ndarray:
    """Times a user's factors: each item's rating less the average item's, in deviations."""
    V = model.columns.mean[:-1]
    return ((V - V.mean(axis=0)) * (model.scale / deviation)).astype(np.float32)
