"""Which model judges the cells: robust factors or a Student regression, transformed or not.

Each candidate predicts every cell of some rows from the rest of its row, and the likeliest is kept.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rankfold._approximate.threshold import RankChoice
from rankfold._core.elsewhere import fetch, on_host
from rankfold._description.description import Description
from rankfold._description.encoding import Standardisation
from rankfold._description.profile import FEWEST, SHORT
from rankfold._description.transform import Transform
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._models.components.model import ComponentModel
from rankfold._models.components.refit import fit_factors
from rankfold._models.effects import affordable_categories
from rankfold._models.held_out import HeldOut, log_loss, select
from rankfold._models.protocols import Observed
from rankfold._models.student.regression import Regression
from rankfold._pursuit.certificate import Certificate
from rankfold._screening.preprocessing import Preprocessing
from rankfold._stats.sampling import sample, sample_rows

# A full covariance is fitted to at most this many columns, with at least so many rows for each.
_NARROW, _ROWS_A_COLUMN = 100, 2.5
# With this many rows for each, it predicts within 5% as well as factors that are true.
_AMPLE_ROWS = 10
# Models are compared on about this many cells.
_COMPARED_CELLS = 2**14
# The least gain, in log-likelihood a cell, for which a simpler model is given up. Components
# that must be fitted anew, on logarithms, need ten times that.
_GAIN = 0.01


class Start(NamedTuple):
    """The convex low-rank part, as `center + U @ B` in the data's units.

    `medians` says that the centre is the columns' medians, and so may be moved.
    """

    U: Any
    B: np.ndarray
    center: np.ndarray
    medians: bool

    @classmethod
    def of(cls, certificate: Certificate, units: Preprocessing, description: Description) -> Start:
        """The program saw only the numeric columns."""
        split = certificate.split
        center = np.zeros(len(description.kinds), units.center.dtype)
        B = np.zeros((len(split.s), len(center)))
        B[:, description.numeric] = split.s[:, np.newaxis] * fetch(split.Vt) * units.scale
        center[description.numeric] = units.center
        return cls(on_host(split.U), B, center, units.center_rule == "median")


class Fitted(NamedTuple):
    """Rows against a model, in any place. What it expects of them is `A @ B`.

    `scales` has each row's noise level as measured, and as used for its `scores`. `A @ turn` are
    the weights that a `RowRule` reads.
    """

    A: Any
    scores: Any
    scales: Any
    B: np.ndarray
    turn: np.ndarray


class Chosen(NamedTuple):
    """A model, and the rows as fitted to it.

    `factors` says that it holds the data's own components, at the rank of `choice`, and `exact`
    that those leave no noise.
    """

    encoding: Standardisation
    model: ComponentModel | Regression
    fitted: Any = None
    factors: bool = False
    choice: RankChoice | None = None
    exact: bool = False


def learning_sample(shape: tuple[int, ...]) -> np.ndarray | None:
    """The rows from which a regression, and what is usual for a row, are learnt."""
    return sample_rows(shape, int(np.clip(2**17 // shape[1], 2048, 8192)))


def choose(X: Any, description: Description, start: Start) -> Chosen:
    """X is in any place."""
    (m, n), rows = X.shape, learning_sample(X.shape)
    cells, plain = fetch(X, rows), Standardisation.centring(description, start.center)
    numbers, transform = int(np.sum(~plain.muted)), description.transform
    narrow = m >= FEWEST and 0 < numbers <= min(_NARROW, len(cells) / _ROWS_A_COLUMN)
    # Components can neither judge text nor do without a column's tied cells.
    mixed = description.nominal.any() or not np.isnan(description.mass).all()
    candidates = [] if narrow and mixed else [_factors(X, plain, start)]
    # Noise that is even in every row and column leaves nothing for another model to explain.
    if candidates and not np.ptp(candidates[0].model.noise.columns):  # type: ignore[union-attr]
        return candidates[0]
    compared = sample(len(cells), max(_COMPARED_CELLS // n, _AMPLE_ROWS * min(numbers, _NARROW)))
    # Beside the first components, a model is tried on few rows before it is learnt from them all.
    tried = cells[compared] if candidates and len(cells) > 2 * len(compared) else cells

    def likeliest(candidates: list[Chosen], gain: float) -> Chosen:
        if len(candidates) == 1:
            return candidates[0]
        records = [_left_out(cells[compared], each, description, len(tried)) for each in candidates]
        return candidates[select(records, log_loss, gain)]

    for each in [Transform.none(n), transform][: narrow * (1 + bool(transform.logged.any()))]:
        candidates.append(_regression(tried, plain.standardised(cells, each)))
    best = likeliest(candidates, _GAIN)
    # The rows of a wide matrix are compared, so most of its columns must gain from logarithms.
    skewed = transform.logged.mean() > (0.5 if m < n else 0.1) and m >= max(FEWEST, min(n, SHORT))
    if isinstance(best.model, ComponentModel) and skewed and not best.exact:
        best = likeliest(
            [best, _factors(tried, plain.standardised(cells, transform), None)], 10 * _GAIN
        )
    if best is candidates[0] and best.fitted is not None:
        return best
    if isinstance(best.model, ComponentModel):
        return _factors(X, plain.standardised(cells, transform), None)
    encoding, model = best[:2] if tried is cells else _regression(cells, best.encoding)[:2]
    return Chosen(encoding, model, condition(X, encoding, model))


def fit_errors(E: np.ndarray) -> Chosen:
    """The model of some standardised errors, which need no transform and have no categories."""
    (m, n), cells = E.shape, fetch(E, learning_sample(E.shape))
    encoding = Standardisation.centring(Description.plain(None, n), np.zeros(n))
    if n > min(_NARROW, max(m / _ROWS_A_COLUMN, 2)):
        return _factors(cells, encoding, None)
    numbers = np.flatnonzero(np.count_nonzero(cells == cells, axis=0) > 2)
    return Chosen(encoding, Regression.of(cells, encoding.floor, numbers, []))


def condition(X: Any, encoding: Standardisation, model: ComponentModel | Regression) -> Fitted:
    """Fit rows, in any place, to a model that is already learnt."""

    def step(X: np.ndarray, A: np.ndarray, scores: np.ndarray, scales: np.ndarray) -> None:
        found = model.condition(Observed(encoding.encode(X))).residuals()
        A[...], scores[...], scales[:, 0], scales[:, 1] = found

    parts = [allocate(X, width) for width in (len(model.basis), None, 2)]
    sum_blocks(step, [X, *parts], writes=parts, min_rows=8)
    return Fitted(parts[0], parts[1], parts[2], model.basis, model.turn)


def _factors(X: Any, encoding: Standardisation, start: Start | None) -> Chosen:
    """From the convex split, or else from the rows' centre."""
    (m, n), M, tied = X.shape, X, ~np.isnan(encoding.mass)
    if encoding.hides or encoding.center.any() or not encoding.is_shift:
        kind = X.dtype if encoding.is_shift else np.float64
        M = map_blocks(encoding.encode, [X], out=allocate(X, dtype=kind), min_rows=8)
    # The convex split knows nothing of a column's other values where one is tied.
    U, B = (start.U, start.B * ~tied) if start else (np.zeros((m, 0)), np.zeros((0, n)))
    model, fit, choice, shift = fit_factors(M, U, B, encoding.floor, bool(start and start.medians))
    encoding = replace(encoding, center=(encoding.center + shift).astype(encoding.center.dtype))
    fitted = Fitted(fit.A, fit.scores, fit.scales, fit.B, fit.B / model.noise.columns @ model.Vt.T)
    return Chosen(encoding, model, fitted, bool(start) and not tied.any(), choice, fit.exact)


def _regression(X: np.ndarray, encoding: Standardisation) -> Chosen:
    numbers = np.flatnonzero(~encoding.muted)
    categories = affordable_categories(X, np.flatnonzero(encoding.muted))
    encoding = encoding.reading(np.isin(range(X.shape[1]), [own.column for own in categories]))
    return Chosen(encoding, Regression.of(encoding.encode(X), encoding.floor, numbers, categories))


def _left_out(X: np.ndarray, chosen: Chosen, description: Description, count: int) -> HeldOut:
    """The numbers of some rows, which were among the `count` learnt from, in the data's units.

    A model on logarithms is stood in for by the normal law that has its density at the true value.
    """
    encoding, model = chosen[:2]
    Z = encoding.encode(X)
    weights, scores, _, levels = model.condition(Observed(Z)).residuals()
    with np.errstate(all="ignore"):
        if isinstance(model, ComponentModel):
            deviations = model.left_out_deviations(levels)
        else:
            deviations = (Z - weights @ model.basis) / scores
            # A row's error in a fit without it is as much larger as its deviation was widened.
            scores[:, model.numbers] *= model.caution
        deviations *= encoding.scale / np.exp(encoding.transform.log_slopes(X))
    # No model gains by a closer fit than a regression's prior allows, as to a column's copy.
    variances = deviations**2 + description.spread**2 / count
    rows, columns = cells = np.nonzero(
        (variances > 0) & np.isfinite(variances * scores) & ~description.nominal
    )
    errors, zeros = (scores * deviations)[cells], np.zeros(len(rows))
    return HeldOut(rows, columns, errors, zeros, variances[cells], zeros)
