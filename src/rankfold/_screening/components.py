"""The principal components of a table without its outliers, linear and in its own units."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import RankChoice, choose_rank
from rankfold._approximate.svd import truncated_svd
from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.linalg import norm_and_count
from rankfold._screening.findings import Findings, clean_block
from rankfold._screening.learning import learning_rows
from rankfold._screening.levels import original_columns
from rankfold._screening.preprocessing import Preprocessing


def components(
    found: Findings, numeric: np.ndarray, units: Preprocessing, like: Any, **fields: Any
) -> LowRank:
    """The signal of the `numeric` columns, placed as `like` is. Its error is on sound cells."""
    columns = slice(None) if len(numeric) == found.X.shape[1] else numeric
    if found.factors:
        center, choice = found.screen.shapes.center[columns], found.choice
        A, B = found.A, found.B[:, columns]
    else:
        center, A, B, choice = _of_cleaned(found, columns, units)

    def norm(X: Any, signs: Any, A: Any) -> list[float]:
        errors = A @ B
        errors += center
        errors -= X[:, columns]
        with np.errstate(invalid="ignore"):
            errors *= signs[:, columns] == 0
        return norm_and_count(errors)[0]

    residual = math.hypot(*sum_blocks(norm, [found.X, found.signs, A], min_rows=16))
    pca = LowRank.from_factors(A, B, center=center, residual=residual, choice=choice, **fields)
    kind = like.dtype
    U = map_blocks(lambda U: U, [pca.left], out=allocate(like, pca.rank, kind))
    values, right, origin = (part.astype(kind) for part in (pca.values, pca.right, center))
    return replace(pca, left=U, values=values, right=right, origin=origin)


def _of_cleaned(
    found: Findings, columns: Any, units: Preprocessing
) -> tuple[np.ndarray, Any, np.ndarray, RankChoice]:
    """Where the screen's model is not linear, take the components of the cleaned table."""
    screen, basis, blocks = found.screen, found.B, [found.X, found.signs, found.A]
    rows = learning_rows(found.X.shape)
    X, signs, weights = (fetch(part, rows) for part in blocks)
    Z = clean_block(X, signs, weights, screen, basis)[:, columns]
    center = Z.mean(axis=0) if units.center_rule == "median" else units.center
    Z = Z - center
    scale = np.abs(Z - Z.mean(axis=0)).mean(axis=0)
    scale = np.where(scale > 1e-12 * np.abs(Z[0]), scale, np.abs(Z[0]) + (Z[0] == 0))
    Z /= scale
    # With no noise at all, what the solver left in the replaced cells would count towards the rank.
    dither = np.random.default_rng(0).uniform(-1e-5, 1e-5, Z.shape)
    choice, most = (
        choose_rank((Z + dither)[:, original_columns(X[:, columns])]),
        max(min(Z.shape) // 2, 1),
    )
    if not 0 < choice.rank <= most:
        rank = min(max(choice.rank, 1), most)
        choice = replace(choice, rank=rank, reason=f"{choice.reason} Rank {rank} was kept.")
    Vt = truncated_svd(Z, choice.rank, tol=1e-4).Vt

    def project(X: Any, signs: Any, A: Any) -> np.ndarray:
        return (clean_block(X, signs, A, screen, basis)[:, columns] - center) / scale @ Vt.T

    A = map_blocks(project, blocks, out=allocate(found.X, len(Vt)), min_rows=16)
    return center, A, Vt * scale, choice
