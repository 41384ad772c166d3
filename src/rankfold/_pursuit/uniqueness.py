"""Whether the program has one answer: True or False where that can be shown, else None.

Both verdicts are to working precision, and need a split that leaves no residual.

One answer: let T be the tangent space at L, and call a cell free if it is observed and S is 0
there. The answer is unique if no matrix in T vanishes on the free cells, and some dual point is
strictly inside its bounds away from T and on the free cells (Candès, Li, Ma and Wright, 2011).

Many answers: the objective is flat along a segment that starts at an optimal split.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._pursuit.dual import Bound
from rankfold._pursuit.primal import Split
from rankfold._pursuit.program import Program
from rankfold._stats.conjugate_gradients import conjugate_gradients

# The most cells looked at, and the multiplications that one search may spend.
_MOST_CELLS, _BUDGET = 10**7, 2e10
_PRECISION, _MARGIN = 1e-6, 1e-5


def is_unique(
    program: Program, split: Split, bound: Bound, residual: float, gap: float
) -> bool | None:
    """Decide, at a bounded cost, whether an optimal split is the program's only answer."""
    if program.norm <= program.radius:
        # L = S = 0 is feasible, and nothing else costs nothing.
        return True
    precision = max(_PRECISION, 100 * float(np.finfo(program.M.dtype).eps))
    # The second bound is for a few huge cells in S, beside which everything else is rounding.
    allowed = min(precision * program.norm, 1e-3 * split.s.sum())
    exact = residual <= allowed
    if program.radius or not exact or program.M.size > _MOST_CELLS:
        return None
    U, Vt = map(fetch, program.tall_factors(split.U, split.Vt))
    M, S, Y = (fetch(program.tall(part)) for part in (program.M, split.S, bound.point()))
    s, S = split.s / program.norm, np.divide(S, program.norm, dtype=float)
    # What is dropped as rounding must, in all, be within the precision.
    real = s > precision / max(len(s), 1) ** 0.5
    S[np.abs(S) <= precision / S.size**0.5] = 0
    point = _Point(U[:, real], s[real], Vt[real].T, S, M == M, program.lam, program.nu)
    if _strictly_optimal(point, Y):
        return True
    return False if gap <= _PRECISION and _has_flat_segment(point, Y) else None


@dataclass(frozen=True, eq=False)
class _Point:
    """A tall split L = U diag(s) Vᵀ and S, of a matrix of norm 1."""

    U: np.ndarray
    s: np.ndarray
    V: np.ndarray
    S: np.ndarray
    observed: np.ndarray
    lam: float
    nu: float

    def tangent(self, X: np.ndarray) -> np.ndarray:
        """Project on T."""
        U, V = self.U, self.V
        left = U.T @ X
        return np.hstack([U, X @ V - U @ (left @ V)]) @ np.vstack([left, V.T])


def _strictly_optimal(point: _Point, hint: np.ndarray) -> bool:
    (m, n), rank = point.S.shape, len(point.s)
    free = point.observed & (point.S == 0)
    if free.sum() < rank * (m + n - rank) or m * n * n > _BUDGET:
        return False
    steps = iter(range(int(min(_BUDGET / (m * n * (4 * rank + 100)), 5000))))
    # A random matrix in T has a part in any subspace that the free cells do not see, and
    # conjugate gradients cannot bring that part back.
    probe = point.tangent(np.random.default_rng(0).standard_normal((m, n)))
    found = _solve(point, free, point.tangent(free * probe), steps)
    if found is None or np.linalg.norm(found - probe) > _PRECISION:
        return False

    signs, fixed = point.U @ point.V.T, np.where(point.S == 0, 0, np.copysign(point.lam, point.S))
    Y = fixed
    # The shortest dual point usually serves. If not, draw the solver's in from its bounds.
    for attempt in range(int(min(_BUDGET / (m * n * n), 40))):
        correction = _solve(point, free, signs - point.tangent(Y), steps)
        if correction is None:
            break
        Y = Y + free * correction
        W = Y - signs
        squares, Q = np.linalg.eigh(W.T @ W)
        box = np.abs(Y).max(where=free, initial=0) / point.lam
        if max(squares[-1], box, np.linalg.norm(Y) / point.nu) < 1 - _MARGIN:
            return True
        inside = 0.99 if attempt else 1.0
        Y = signs + W @ (Q * (inside / np.sqrt(np.maximum(squares, inside**2)))) @ Q.T
        Y = (Y if attempt else hint).clip(-0.99 * point.lam, 0.99 * point.lam)
        Y = np.where(free, Y, fixed)
    return False


@np.errstate(over="ignore", invalid="ignore")
def _solve(
    point: _Point, free: np.ndarray, target: np.ndarray, steps: Iterator[int]
) -> np.ndarray | None:
    """Find X in T whose free cells project to `target`, by conjugate gradients, if steps last."""
    X, residual = np.zeros(target.shape), target.copy()
    lengths = conjugate_gradients(lambda direction: point.tangent(free * direction), X, residual)
    while np.vdot(residual, residual) > 1e-18:
        # A step this long is along a direction that the free cells hardly see.
        if next(steps, None) is None or not 0 < next(lengths) < 1e8:
            return None
    return X


def _has_flat_segment(point: _Point, Y: np.ndarray) -> bool:
    """Try moving mass between S and L along the face of the optimum that Y exposes."""
    if 30 * Y.size * Y.shape[1] > _BUDGET / 10:
        return False
    L = point.U * point.s @ point.V.T

    def objective(move: np.ndarray) -> float:
        l1_norm = np.abs(point.S - move).sum(where=point.observed)
        # With S forbidden, a finite price that keeps it at zero serves as well.
        return np.linalg.svd(L + move, compute_uv=False).sum() + min(point.lam, 2) * l1_norm

    here = objective(0 * L)
    return any(
        all(abs(objective(length * move) - here) <= 1e-10 for length in (0.01, 0.02))
        for move in _moves(point, L, Y.astype(float))
    )


def _moves(point: _Point, L: np.ndarray, Y: np.ndarray) -> Iterator[np.ndarray]:
    """Unit matrices P Σ Qᵀ, for Y's top singular vectors and symmetric Σ, that S can give up."""
    P, values, Qt = np.linalg.svd(Y, full_matrices=False)
    first, second = np.triu_indices(int(np.sum(values > 1 - 1e-3)))
    if not 0 < len(first) * Y.size <= _MOST_CELLS or len(first) > 300:
        return
    basis = np.einsum("ik,kj->kij", P[:, first], Qt[second])
    basis += np.einsum("ik,kj->kij", P[:, second], Qt[first])
    basis /= np.linalg.norm(basis, axis=(1, 2), keepdims=True)
    pinned = basis[:, point.observed & (np.abs(Y) < (1 - 1e-3) * point.lam)]
    squares, mixes = np.linalg.eigh(pinned @ pinned.T)
    loose = np.tensordot(mixes[:, squares < 1e-10].T, basis, 1)
    towards = [np.tensordot(np.tensordot(loose, goal, 2), loose, 1) for goal in (point.S, -L)]
    for move in [*towards, *loose[:4], *-loose[:4]]:
        if (size := np.linalg.norm(move)) > 1e-3:
            yield move / size
