"""A search for factors that reproduce every observed cell of a small table.

On few cells a prior outweighs the data, and alternating solves stall. Damped Gauss-Newton steps on
the column factors alone, with the rows solved for at each (variable projection), do neither.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rankfold._models.cells import Cells
from rankfold._models.factor.determined import Undetermined

# A fit is exact if it misses no cell by this share of the largest.
_HIT = 1e-6
# Factors can also close in on the cells by running off to infinity in the gaps.
_WILD = 100
# Up to this many cells, every rank is tried, each from a few starts.
_HANDFUL, _STARTS = 200, 3
# Limits on one step's numbers and multiplications.
_MOST_NUMBERS, _MOST_WORK = 4e6, 1e8
_MOST_STEPS = 60


def is_small(shape: tuple[int, ...]) -> bool:
    return max(shape) * min(shape) ** 2 <= _MOST_NUMBERS


def hits_all(Z: np.ndarray, fitted: np.ndarray) -> bool:
    return bool(np.nanmax(np.abs(fitted - Z)) <= _HIT * np.nanmax(np.abs(Z)))


def testable_ranks(table: np.ndarray, most: int, given: int | None) -> list[int]:
    """Without a cell to spare, any table can be fitted, which shows nothing about its rank."""
    count = np.count_nonzero(~np.isnan(table))
    # A copy of a row is fitted for nothing. Past rank 2, that can add up to a false fit.
    copies = max(np.sum(np.diff(np.sort(table, axis), axis=axis) == 0) for axis in (0, 1))

    def to_spare(rank: int) -> int:
        return 0 if rank == given else 1 if rank <= 2 else 1 + copies

    ranks = range(1, most + 1)
    return [rank for rank in ranks if rank * (sum(table.shape) - rank) + to_spare(rank) <= count]


def possible_ranks(Z: np.ndarray, ranks: list[int]) -> list[int]:
    """Those that can be searched for, and that a block with no gap does not rule out."""
    Z = Z.T if len(Z) < Z.shape[1] else Z
    (m, n), seen = Z.shape, ~np.isnan(Z)
    fullest = np.argsort(-seen.sum(axis=0), kind="stable")
    whole = np.logical_and.accumulate(seen[:, fullest], axis=1)
    width = np.minimum(whole.sum(axis=0), np.arange(1, n + 1)).argmax() + 1
    block = Z[whole[:, width - 1]][:, fullest[:width]]
    # No matrix that hits every cell is further than this from the block.
    slack = _HIT * np.nanmax(np.abs(Z)) * np.sqrt(block.size)
    least = np.count_nonzero(np.linalg.svd(block, compute_uv=False) > slack)
    return [rank for rank in ranks if least <= rank and m * (n * rank) ** 2 <= _MOST_WORK]


def exact_factors(
    Z: np.ndarray, guess: np.ndarray, ranks: list[int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """U and V of the lowest of `ranks` that is found to fit. `guess` fills Z's gaps roughly."""
    if len(Z) < Z.shape[1]:
        found = exact_factors(Z.T, guess.T, ranks, rng)
        return found and (found[1], found[0])
    for start in _starts(Z, guess, ranks, rng):
        U, V = _descend(Z, start)
        if hits_all(Z, U @ V.T) and _is_firm(Z, U, V, rng):
            return U, V
    return None


def _is_firm(Z: np.ndarray, U: np.ndarray, V: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether the fit is tame, needs its rank, and after a nudge returns to the pinned cells.

    Repeated values let factors of too low a rank hit every cell, but in many ways.
    """
    fitted, size = U @ V.T, np.nanmax(np.abs(Z))
    if np.linalg.matrix_rank(U, rtol=_HIT) < V.shape[1]:
        return False
    again = _descend(Z, V + 1e-2 * V.std() * rng.standard_normal(V.shape))
    moved = np.nonzero(np.abs(again[0] @ again[1].T - fitted) > 100 * _HIT * size)
    loose = Undetermined(Cells.of(Z), V.shape[1]).pinned(*moved).any()
    return bool(np.abs(fitted).max() <= _WILD * size and not loose)


def _starts(
    Z: np.ndarray, guess: np.ndarray, ranks: list[int], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    n, gaps = Z.shape[1], np.isnan(Z)
    _, s, Vt = np.linalg.svd(np.where(gaps, guess, Z), full_matrices=False)
    s = np.append(s, 0)
    for rank in ranks:
        if np.count_nonzero(~gaps) <= _HANDFUL:
            yield Vt[:rank].T
            yield from rng.standard_normal((_STARTS - 1, n, rank))
        elif s[rank] < min(s[rank - 1] / 2, s[0] / 20):
            yield Vt[:rank].T


def _descend(Z: np.ndarray, V: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Step from V until the squared error stops falling."""
    seen, Z = ~np.isnan(Z), np.nan_to_num(Z)
    (m, n), rank = Z.shape, V.shape[1]

    def project(V: np.ndarray) -> tuple[np.ndarray, ...]:
        V = np.linalg.qr(V)[0]
        A = seen[:, :, np.newaxis] * V
        solvers = np.linalg.solve(A.mT @ A + 1e-13 * np.eye(rank), A.mT)
        U = (solvers @ Z[:, :, np.newaxis])[:, :, 0]
        return U, V, seen * (Z - U @ V.T), seen[:, :, np.newaxis] * np.eye(n) - A @ solvers

    U, V, R, projectors = project(V)
    damping = 1e-2
    for _ in range(_MOST_STEPS):
        error = np.vdot(R, R)
        if error <= 1e-22 * np.vdot(Z, Z):
            break
        outers = (U[:, :, np.newaxis] * U[:, np.newaxis]).reshape(m, -1)
        H = (projectors.reshape(m, -1).T @ outers).reshape(n, n, rank, rank)
        H = H.swapaxes(1, 2).reshape(V.size, V.size)
        H += (damping * error + 1e-13 * np.vdot(U, U)) * np.eye(V.size)
        trial = project(V + np.linalg.solve(H, (R.T @ U).ravel()).reshape(V.shape))
        gain = 1 - np.vdot(trial[2], trial[2]) / error
        if gain > 0:
            U, V, R, projectors = trial
        if abs(gain) < 1e-2:
            break
        damping = damping / 3 if gain > 0 else damping * 10
    return U, V
