"""The factor model of a matrix of either shape, refitted along its long side."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rankfold._approximate.rank_choice import RankChoice
from rankfold._core.elsewhere import fetch, on_host
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._pursuit.certificate import Certificate
from rankfold._screening.component_model import ComponentModel, Noise
from rankfold._screening.levels import log_spread, true_spread
from rankfold._screening.preprocessing import Preprocessing
from rankfold._screening.refit import refit
from rankfold._screening.screen import Fitted
from rankfold._screening.shapes import Shapes
from rankfold._screening.sweep import Refit
from rankfold._stats.sampling import sample_rows


@dataclass(frozen=True, eq=False)
class Start:
    """The convex low-rank part, as `center + U @ B` in the data's units.

    `medians` says that the centre is the columns' medians, and so may be moved.
    """

    U: Any
    B: np.ndarray
    center: np.ndarray
    medians: bool

    @classmethod
    def of(
        cls, certificate: Certificate, units: Preprocessing, numeric: np.ndarray, width: int
    ) -> Start:
        """The program saw the columns `numeric`, of `width` in all."""
        split = certificate.split
        B = split.s[:, np.newaxis] * fetch(split.Vt) * units.scale
        center = units.center
        if len(numeric) < width:
            wider = np.zeros((len(B) + 1, width))
            wider[:, numeric] = np.vstack([B, center])
            B, center = wider[:-1], wider[-1]
        return cls(on_host(split.U), B, center, units.center_rule == "median")


class Factors(NamedTuple):
    """`choice` is None where the convex split was exact, and was taken as it is."""

    shapes: Shapes
    model: ComponentModel
    fitted: Fitted
    choice: RankChoice | None
    exact: bool


def fit_factors(X: Any, shapes: Shapes, start: Start | None) -> Factors:
    """Fit the encoded rows, from the convex split or else from their centre."""
    (m, n), M = X.shape, X
    if shapes.hides or shapes.center.any() or not shapes.is_linear:
        kind = X.dtype if shapes.is_linear else np.float64
        M = map_blocks(shapes.encode, [X], out=allocate(X, dtype=kind), min_rows=8)
    # The convex split knows nothing of a column's other values where one is tied.
    U, B = (
        (start.U, start.B * np.isnan(shapes.mass))
        if start
        else (np.zeros((m, 0)), np.zeros((0, n)))
    )
    if m >= n:
        fit, choice = refit(M, U, B, floor=shapes.floor, offsets=True)
    else:
        fit, choice = refit(M.T, B.T, fetch(U).T, floor=np.zeros(m), offsets=False)
        fit = _transpose(fit, np.zeros(n) if fit.exact else shapes.floor)

    rows = sample_rows(X.shape, max(2048, 16 * len(fit.B)))
    A, levels = fetch(fit.A, rows), fetch(fit.scales, rows)[:, 1]
    if start and start.medians:
        fit, center = _absorb_offset(
            fit, ComponentModel.of(A, fit.B, levels, fit.noise), shapes.center
        )
        A, shapes = fetch(fit.A, rows), replace(shapes, center=center)
    # A new row varies more about the components than the rows that they were fitted to.
    novelty = 1 / (1 - min(len(fit.B) / m, 0.5))
    model = ComponentModel.of(
        A, fit.B, levels, replace(fit.noise, columns=fit.noise.columns * novelty)
    )
    if choice and choice.rank != len(fit.B):
        reason = f"{choice.reason} The refit settled on rank {len(fit.B)}."
        choice = replace(choice, rank=len(fit.B), reason=reason)
    turn = fit.B / model.noise.columns @ model.Vt.T
    fitted = Fitted(fit.A, fit.scores, fit.scales, fit.B, turn)
    return Factors(shapes, model, fitted, choice, fit.exact)


def _transpose(fit: Refit, steps: np.ndarray) -> Refit:
    """Turn the refit of a wide matrix back: rows and columns trade their noise levels."""
    width, rank = fit.scores.shape[0], len(fit.B)
    typical = math.exp(log_spread(fit.noise.columns)[0])
    levels, floor = fit.noise.columns / typical, np.maximum(np.median(fit.noise.floor), steps)
    columns = np.maximum(fit.levels * typical, floor)
    if steps.any():
        fit.scores[...] *= np.minimum(fit.levels * typical / columns, 1)[:, np.newaxis]
    noise = Noise(columns, floor, columns == floor, true_spread(levels, width - rank))
    A, B = fit.B.T / typical, fit.A.T * typical
    return Refit(A, B, noise, np.column_stack([levels, levels]), fit.scores.T, exact=fit.exact)


def _absorb_offset(
    fit: Refit, model: ComponentModel, center: np.ndarray
) -> tuple[Refit, np.ndarray]:
    """Medians miss the signal's plane a little. Move them onto it, if that saves a component."""
    m, n = fit.scores.shape
    if not len(model.Vt) or model.deviations[-1] > 1 + math.sqrt(n / m):
        return fit, center
    Vt, unit = model.Vt, fit.noise.columns
    moved = center + model.mean[-1] * Vt[-1] * unit
    turn = fit.B / unit @ Vt[:-1].T
    A = map_blocks(np.matmul, [fit.A], turn, out=allocate(fit.A, len(Vt) - 1))
    return replace(fit, A=A, B=Vt[:-1] * unit), moved.astype(center.dtype)
