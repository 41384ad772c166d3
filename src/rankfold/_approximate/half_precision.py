"""Leading triplets on a GPU: subspace iteration on a float16 copy, finished on the matrix itself.

Tensor cores multiply such a copy by hundreds of vectors in the time that reading it takes, so a
wide block converges in a few passes. Rounding turns the vectors by about 1e-4, in no particular
direction. Two products with the matrix itself take that off, and measure what error is left.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rankfold._approximate.operators import Dense
from rankfold._core.convergence import Monitor
from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.linalg import thin_svd

# The copy has this norm, and a block's columns the next, so that no product overflows.
_NORM, _LENGTH = 2.0**6, 2.0**3
# Past this many steps, Lanczos is quicker. Below this share of ‖A‖², a squared value underflows.
_MOST_STEPS, _LEAST_SHARE = 40, 1e-7
# A smaller matrix takes less time than the calls do.
_LEAST_CELLS = 2**22


def on_gpu(X: Any) -> bool:
    return hasattr(X, "library") and X.library.has_tensor_cores


def suits(X: Any, rank: int | None, tolerance: float) -> bool:
    if not (rank and tolerance >= 1e-6 and X.size >= _LEAST_CELLS and on_gpu(X)):
        return False
    room = X.library.free_bytes(4 * X.size)
    return (room is None or room >= 4 * X.size) and 4 * _width(X.size, rank) <= min(X.shape)


def search(
    A: Dense, rank: int, monitor: Monitor, rng: np.random.Generator
) -> tuple[Any, np.ndarray, np.ndarray, bool] | None:
    """U, s, V with A V = U diag(s), and whether they converged. None where float16 will not do."""
    place: Any = A.values
    try:
        with place.library.exact():
            if (U := _left_vectors(A, rank, monitor, rng)) is None:
                return None
            for _ in range(3):
                # Each product raises the values, and the second shows how much the first left.
                V, before, _ = thin_svd(place.adopt(A.transposed_times(U.astype(place.dtype))))
                U, s, turn = thin_svd(A.times(V.astype(place.dtype)))
                monitor.record(error := _error(before, s, rank))
                if error <= monitor.tolerance or monitor.limit_reached:
                    Vt = fetch((turn[:rank] @ V.T).astype(place.dtype, copy=False))
                    return U[:, :rank].copy(), s[:rank], Vt.T, error <= monitor.tolerance
    except np.linalg.LinAlgError:
        pass
    return None


def _width(cells: int, rank: int) -> int:
    """The longer a pass takes, the more width is worth its small factorisations."""
    return 64 * max(math.ceil(rank / 16), min(round(math.sqrt(cells / 1e8)), 4))


def _left_vectors(A: Dense, rank: int, monitor: Monitor, rng: np.random.Generator) -> Any:
    """Orthonormal, and some more than `rank`, so that near ties are resolved."""
    place: Any = A.values
    library, xp, copy = place.library, place.xp, _half_copy(A)
    width = _width(place.size, rank)
    # As good a start as Gaussian cells, which take longer to draw and send than the whole search.
    phases = library.send(rng.uniform(0, 1e4, copy.shape[1] + width))
    a, b = phases[width:], phases[:width]
    T = copy @ xp.astype(xp.sin(a[:, None] * b) * (_LENGTH / math.sqrt(len(a))), xp.float16)
    error = 1.0
    for step in monitor.steps():
        V, diagonal = library.orthonormalise(xp.astype(copy.T @ T, xp.float64))
        T = copy @ xp.astype(_LENGTH * V, xp.float16)
        # The diagonal tends to the squared values, and a product shrinks the error by their ratio.
        squares = np.sort(place.adopt(diagonal).fetch())[::-1] / (_LENGTH * _NORM**2)
        ratio = min(squares[-1] / squares[rank - 1], 1.0)
        error *= ratio**2
        if error * ratio <= monitor.tolerance:
            break
        slow = error * ratio ** (2 * (_MOST_STEPS - step)) > monitor.tolerance
        lost = not squares[rank - 1] > _LEAST_SHARE
        if step > 1 and (slow or lost) and not monitor.limit_reached:
            return None
    T = xp.astype(T[: len(place), :], xp.float64)
    values, vectors = np.linalg.eigh(place.adopt(T.T @ T))
    count = rank + max(12, rank // 4)
    # Rounding keeps the values apart from 0, unless the matrix has hardly any rows that are not.
    if not values[-count] > 1e-10 * values[-1]:
        return None
    return place.adopt(T) @ (vectors[:, -count:] / np.sqrt(values[-count:]))


def _half_copy(A: Dense) -> Any:
    """A at the norm `_NORM`, padded with zeros to the multiples of 8 that tensor cores need."""
    X: Any = A.rows
    xp, (m, n) = X.xp, X.shape
    copy = xp.empty((m + -m % 8, n + -n % 8), dtype=xp.float16, device=X.library.device)
    if copy.shape != X.shape:
        copy[m:, :] = copy[:, n:] = 0

    def store(rows: range, block: Any) -> None:
        cells = block - A.center.astype(X.dtype) if A.offset else block
        out = copy[rows.start : rows.stop, :n]
        X.library.multiply(cells.array, _NORM / math.sqrt(A.total), out)

    sum_blocks(store, [range(m), X])
    return copy.T if A.transposed else copy


def _error(before: np.ndarray, s: np.ndarray, rank: int) -> float:
    """What is left in the first values, if each product cuts it by their ratio to the last."""
    if not s[rank - 1] > s[-1]:
        return 1.0
    rise, ratios = np.abs(1 - before[:rank] / s[:rank]), (s[-1] / s[:rank]) ** 2
    # Directions beyond the block are known only to lie lower, so the ratio is never taken as small.
    return float(np.max(rise * np.maximum(ratios / (1 - ratios), 0.5)))
