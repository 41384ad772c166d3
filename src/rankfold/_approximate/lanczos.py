"""Leading eigenpairs of a positive semidefinite operator, by block Lanczos with thick restarts.

With Q an orthonormal basis of span(S, A S, A² S, ...) for a random block S, the eigenpairs (θ, y)
of QᵀA Q give the Ritz pairs (θ, Q y). A restart keeps the best of those, and goes on from them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.settings import check_memory
from rankfold._engine.linalg import combine, project_off, thin_svd

Product = Callable[[np.ndarray], np.ndarray]


def lanczos(
    product: Product,
    start: np.ndarray,
    wanted: Callable[[np.ndarray], int],
    monitor: Monitor,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return falling values, vectors for the first `wanted(values)`, and whether those converged.

    They have converged once each square root has a relative error within the monitor's tolerance.
    """
    space, width = _Space(start), start.shape[1]
    tolerance, next_check = max(monitor.tolerance, 1e-15), 0
    for step in monitor.steps():
        space.grow(product)
        if not (space.complete or monitor.limit_reached) and (step < next_check or space.young):
            continue
        values, vectors, residuals = space.ritz_pairs()
        count = wanted(values)
        error = 0.0 if space.complete else _error(values, residuals, count, width)
        monitor.record(error)
        if error > tolerance and not monitor.limit_reached:
            next_check = step + _steps_to_wait(error / tolerance, space.size, width)
            if space.size > 4 * count + 24 * width:
                space.restart(values, vectors, 2 * count + 4 * width)
        elif space.complete or not _may_hide_copies(values[:count], width, tolerance):
            return values, space.lift(vectors[:, :count]), error <= tolerance
        elif monitor.limit_reached:
            return values, space.lift(vectors[:, :count]), False
        else:
            width = min(4 * width, count)
            space = _Space(rng.standard_normal((len(start), width), start.dtype))
    return np.empty(0), start[:, :0], False


def _error(values: np.ndarray, residuals: np.ndarray, count: int, width: int) -> float:
    """The largest relative error in the square roots of the first `count` values.

    A value is within its residual r of an eigenvalue, and within r²/gap, where the gap reaches
    to what the space has not resolved. A block resolves as many neighbours as it is wide.
    """
    if count + width > len(values):
        return 1.0
    gaps = values[:count] - values[width - 1 : count + width - 1]
    r = residuals[:count]
    bounds = r**2 / np.maximum(np.maximum(gaps, r), 1e-300)
    return min(float(np.max(bounds / (2 * values[:count]), initial=0)), 1.0)


def _steps_to_wait(excess: float, size: int, width: int) -> int:
    """A step seldom gains two digits. In a large space, a check costs more than a wasted step."""
    return max(math.ceil(math.log(excess, 100 if size < 128 else 20)), size // width // 16)


def _may_hide_copies(values: np.ndarray, width: int, tolerance: float) -> bool:
    """A block sees only as many copies of a value as it is wide: did one fill it?"""
    first, last = values[: 1 - width], values[width - 1 :]
    tied = last >= first * (1 - 100 * tolerance)
    return len(values) > width and bool(np.any(tied & (last > values[-1] * (1 + tolerance))))


class _Space:
    """An orthonormal basis Q of a Krylov space, the operator's matrix in it, and the next block."""

    def __init__(self, start: np.ndarray) -> None:
        self.size = self._recent = 0
        self._basis = np.empty((len(start), 0), start.dtype, order="F")
        self._matrix = np.empty((0, 0))
        self._next = thin_svd(start.copy())[0]
        self._coupling = np.empty((0, 0))

    @property
    def complete(self) -> bool:
        return self.size == len(self._basis)

    @property
    def young(self) -> bool:
        return self.size < 2 * self._next.shape[1]

    def grow(self, product: Product) -> None:
        """Add the next block to the basis, and find the one after it."""
        first, self.size = self.size, self.size + self._next.shape[1]
        self._make_room(first)
        self._basis[:, first : self.size] = self._next
        basis, block = self._basis[:, : self.size], product(self._next)
        column = self._matrix[: self.size, first : self.size]
        column[: self._recent] = 0
        column[self._recent :] = project_off(block, basis[:, self._recent :])
        self._recent = first
        if self.size + block.shape[1] < len(basis):
            self._next, self._coupling = _orthonormalise(block, basis, column)
        else:
            column += project_off(block, basis)
            self._next = np.linalg.qr(basis, mode="complete").Q[:, self.size :]
            self._coupling = self._next.T @ block

    def ritz_pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Falling values, their vectors in this basis, and the lengths of their residuals."""
        values, vectors = np.linalg.eigh(self._matrix[: self.size, : self.size], UPLO="U")
        values, vectors = values[::-1], vectors[:, ::-1]
        return values, vectors, np.linalg.norm(self._coupling @ vectors[self._recent :], axis=0)

    def lift(self, vectors: np.ndarray) -> np.ndarray:
        return combine(self._basis[:, : self.size], vectors)

    def restart(self, values: np.ndarray, vectors: np.ndarray, keep: int) -> None:
        """Shrink the basis to its best `keep` vectors."""
        self._basis[:, :keep] = self.lift(vectors[:, :keep])
        self._matrix[:keep, :keep] = np.diag(values[:keep])
        self.size, self._recent = keep, 0

    def _make_room(self, used: int) -> None:
        if self.size <= len(self._matrix):
            return
        length, basis = len(self._basis), self._basis
        room = min(max(2 * self.size, 512), length)
        size = room * (length * basis.itemsize + 24 * room)
        check_memory(size, "The Krylov basis", "Ask for a lower rank or a larger error.")
        self._basis = np.empty((length, room), basis.dtype, order="F")
        self._basis[:, :used] = basis[:, :used]
        self._matrix = np.pad(self._matrix, (0, room - len(self._matrix)))


def _orthonormalise(
    block: np.ndarray, basis: np.ndarray, column: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Write block = basis @ C + Q @ R with Q orthogonal to the basis; add C to `column`.

    Where the block has run out of directions, rounding supplies new ones.
    """
    block, s, Vt = thin_svd(block, condition=0.01 / np.finfo(block.dtype).eps)
    R = s[:, np.newaxis] * Vt
    for _ in range(5):
        column += project_off(block, basis) @ R
        block, s, Vt = thin_svd(block)
        R = s[:, np.newaxis] * Vt @ R
        if s[-1] > 0.5:
            break
    return block, R
