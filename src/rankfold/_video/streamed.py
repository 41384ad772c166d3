"""The SVD of rows that can be read again and again but not held together, such as video frames."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import rank_for_error
from rankfold._approximate.thin import thin_svd
from rankfold._core.errors import warn
from rankfold._core.settings import check_memory
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.linalg import fix_signs
from rankfold._svd import svd

# Rows held at a time, so that adding them to the factors is a matrix product.
BATCH = 16


def streamed_svd(
    rows: Callable[[], Iterable[np.ndarray]],
    shape: tuple[int, int],
    columns: np.ndarray,
    most: int,
    **settings: Any,
) -> LowRank:
    """Two passes: find U from a sample of `columns`, then fit every column to it.

    `rows()` yields flat rows. The rank is held to `most`. The error is that of the whole matrix.
    """
    sample = np.empty((shape[0], len(columns)), np.float32)
    for position, row in enumerate(rows()):
        sample[position] = row[columns]
    error = settings.get("error")
    if error and len(columns) < shape[1] and 0 < error < 1:
        # A fit is a little better on its own sample than elsewhere.
        settings["error"] = 0.9 * error
    first = svd(sample, **settings)
    del sample
    if first.rank <= most and len(columns) == shape[1]:
        return first
    U, center = first.U[:, :most], bool(settings.get("center"))
    factors, mean, total = _regress(rows(), U, shape[1], center)
    V, s, Wt = thin_svd(factors, condition=100)
    beyond = np.sqrt(max(total - s.astype(float) @ s, 0))
    choice = rank_for_error(s, beyond, error) if error else first.choice
    if choice and first.rank > most and choice.rank >= most:
        warn(f"The budget of memory holds the rank to {most}, where about {first.rank} was needed.")
        choice = replace(choice, rank=most, reason="It is the highest rank that memory allowed.")
    rank = choice.rank if choice else len(s)
    U, Vt = (U @ Wt.T[:, :rank]).astype(np.float32), V.T[:rank]
    fix_signs(U, Vt)
    left = np.hypot(beyond, np.linalg.norm(s[rank:])) / (np.sqrt(total) or 1)
    s, asked = s[:rank].astype(np.float32), first.settings | {"error": error}
    return replace(
        first, left=U, values=s, right=Vt, origin=mean, error=float(left), choice=choice,
        settings=asked,
    )  # fmt: skip


def _regress(
    rows: Iterable[np.ndarray], U: np.ndarray, width: int, center: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """AᵀU for the matrix A of rows less their mean, that mean (or zeros), and ‖A‖²."""
    check_memory(12 * width * U.shape[1], "The fit", "Ask for a lower rank.")
    # Centring U has the same effect on the product as centring the rows.
    U = U - center * U.mean(axis=0, dtype=np.float64)
    factors, sums = np.zeros((width, U.shape[1]), np.float32), np.zeros(width)
    remaining, total = iter(rows), 0.0
    for first in range(0, len(U), BATCH):
        batch = np.stack(list(islice(remaining, BATCH)))
        weights = U[first : first + BATCH]
        total += sum_blocks(_accumulate, [batch.T, factors, sums], weights)
    mean = (sums / len(U) * center).astype(np.float32)
    return factors, mean, max(total - center * float(sums @ sums) / len(U), 0)


def _accumulate(
    block: np.ndarray, factors: np.ndarray, sums: np.ndarray, weights: np.ndarray
) -> float:
    block = block.astype(np.float64)
    factors += block @ weights
    sums += block.sum(axis=1)
    return float(np.einsum("ij,ij", block, block))
