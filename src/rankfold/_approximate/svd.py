"""The truncated singular value decomposition."""

import math
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import choose_rank
from rankfold._core.matrix import check_matrix
from rankfold._core.settings import check_count
from rankfold._engine.linalg import fix_signs


def svd(
    X: Any,
    rank: int | None = None,
    *,
    error: float | None = None,
    center: bool = False,
    tol: float = 1e-6,
    rng: Any = 0,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> LowRank:
    """The leading singular triplets of X."""
    matrix = check_matrix(X, gaps=False)
    A = matrix.values
    mean = A.mean(axis=0) * center
    U, s, Vt = np.linalg.svd(A - mean, full_matrices=False)
    total = math.hypot(*s) or 1.0
    choice = None
    if error is not None:
        rank = int(np.sum(np.cumsum((s[::-1] / total) ** 2) > error**2))
    elif rank is None:
        choice = choose_rank(A, center=center)
        rank = choice.rank
    else:
        rank = check_count("rank", rank, 1, len(s))
    fix_signs(U, Vt)
    return LowRank(
        U[:, :rank],
        s[:rank],
        Vt[:rank],
        mean,
        math.hypot(*s[rank:]) / total,
        matrix.labels,
        choice=choice,
    )
