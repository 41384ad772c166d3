"""The leading singular vectors of who chose what, by subspace iteration.

`svd` would prove each of hundreds of vectors, most of them in a flat part of the spectrum where
any basis filters as well as another. This needs only their span, and starts from an earlier one.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rankfold._approximate.thin import combine, inner
from rankfold._core.convergence import Monitor
from rankfold._core.settings import check_memory
from rankfold._models.factor.sparse_rows import SparseRows

# A step that adds less than this share to the energy in the basis is the last.
TOLERANCE = 0.03
# Directions with less than this share of the largest one's energy are lost in single precision.
_ROUNDING = 2e-6
# Each user and item is given this share of the average one's events on top of its own.
_PADDING = 0.1


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Falling squared singular values, with their vectors on the items and on the shorter side."""

    values: np.ndarray
    vectors: np.ndarray
    short: np.ndarray


class Graph:
    """The strengths of events, with each user's and item's divided by `powers` of their sums."""

    def __init__(self, strengths: SparseRows, width: int, powers: tuple[float, float]) -> None:
        from scipy.sparse import csr_array

        from rankfold._approximate.sparse import Sparse

        starts = strengths.starts.astype(np.int32 if len(strengths.values) < 2**31 else np.int64)
        X = csr_array((strengths.values, strengths.indices, starts), (len(strengths), width))
        sums = np.ones(len(strengths), np.float32) @ X
        self.powers, self.degrees, self.shares = powers, _padded(sums), sums / (sums.sum() + 1e-30)
        self.inputs = self.degrees ** -powers[1]
        by_user = _padded(X @ np.ones(width, np.float32)) ** -powers[0]
        X.data = X.data * np.repeat(by_user, strengths.lengths())
        X.data *= self.inputs[X.indices]
        self._matrix = Sparse(X, center=False, units=None)

    def spectrum(
        self, rank: int, start: np.ndarray | None, monitor: Monitor, rng: np.random.Generator
    ) -> Spectrum:
        """`start` holds vectors on the shorter side. Random ones make up their number."""
        A, (long, short) = self._matrix, self._matrix.shape
        rank = min(rank, short)
        job = f"Fitting {rank:,} factors of what users choose"
        check_memory(rank * (16.0 * short + 12.0 * long * A.transposed), job, "Give a lower rank.")
        Y = rng.standard_normal((short, rank), np.float32)
        if start is not None:
            Y[:, : start.shape[1]] = start[:, :rank]
        energy = 0.0
        while True:
            Q = _orthonormal(Y)
            Y = A.quick_normal(Q)
            quotients = np.einsum("ij,ij->j", Q, Y)
            # The first component is popularity, which is found at once and would drown the rest.
            before, energy = energy, float(quotients.sum() - quotients.max() * (rank > 1))
            if not next(monitor.steps(), 0):
                break
            monitor.record(gain := 1 - before / energy if energy > 0 else 0)
            if gain < TOLERANCE or rank == short:
                break
            # A shift by half the least value halves what lies under it, and so hastens its decay.
            Q *= quotients.min() / 2
            Y -= Q
        # Nyström's approximation, Y (QᵀY)⁻¹ Yᵀ, is half a step ahead of Rayleigh and Ritz's.
        # A faint shift keeps it stable where the matrix has fewer directions than the basis.
        Y += 5 * _ROUNDING * quotients.max() * Q
        B = combine(Y, _whitener(inner(Q, Y)), out=Y)
        values, turn = np.linalg.eigh(inner(B, B))
        count = max(np.count_nonzero(values > 10 * _ROUNDING * values[-1]), 1)
        values, turn = np.maximum(values[::-1][:count], 1e-30), turn[:, ::-1][:, :count]
        vectors = basis = combine(B, turn / np.sqrt(values))
        if A.transposed:
            # The kernel takes a panel in the precision of the matrix.
            vectors = A.times((basis / np.sqrt(values)).astype(np.float32)).astype(np.float32)
        return Spectrum(values, vectors, basis)


def _padded(sums: np.ndarray) -> np.ndarray:
    """Unpadded, each island of a few users and items would make a leading component of its own."""
    return sums + np.float32(_PADDING * sums.sum() / max(np.count_nonzero(sums), 1) + 1e-20)


def _orthonormal(Y: np.ndarray) -> np.ndarray:
    return combine(Y, _whitener(inner(Y, Y)), out=Y)


def _whitener(gram: np.ndarray) -> np.ndarray:
    """W with Wᵀ gram W = I, but for directions that hold only rounding, which it shrinks."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), _ROUNDING**2 * gram.max() + 1e-30), dtype=float)
    unit = (gram + gram.T) / (2 * np.outer(lengths, lengths))
    unit[np.diag_indices_from(unit)] = 1 + _ROUNDING * np.abs(unit).sum(axis=0).max()
    try:
        return np.linalg.inv(np.linalg.cholesky(unit)).T / lengths[:, np.newaxis]
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(unit)
        return (
            vectors
            / np.sqrt(np.maximum(values, -10 * values[0] + _ROUNDING))
            / lengths[:, np.newaxis]
        )
