"""Primal points: a split into L and S, the best S for a given L, and what the split costs.

Given L, the best residual is clip(M − L, ±t) for one threshold t, and S is the rest: soft
thresholding.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._core.parameters import Saved
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.cells import cellwise, clip, where
from rankfold._engine.linalg import peak_signs
from rankfold._pursuit.program import Program
from rankfold._pursuit.sketch import Spectrum


@dataclass(frozen=True, eq=False)
class Split:
    """L = U diag(s) Vt, a singular value decomposition in float64, and S, 0 where M is missing."""

    U: Annotated[Any, Saved("m k", -1.01, 1.01, dtype="float64", data=True)]
    s: Annotated[np.ndarray, Saved("k", 0)]
    Vt: Annotated[Any, Saved("k n", -1.01, 1.01)]
    S: Annotated[Any, Saved("m n", data=True)]

    def low_rank(self) -> Any:
        """L, in the data's precision."""
        if len(self.U) < self.Vt.shape[1]:
            return Split(self.Vt.T, self.s, self.U.T, self.S.T).low_rank().T
        right = self.s[:, np.newaxis] * self.Vt
        return map_blocks(np.matmul, [self.U], right, out=allocate(self.S, dtype=self.S.dtype))


class Cost(NamedTuple):
    """A split's figures, as the certificate names them."""

    l1_norm: float
    residual_norm: float
    objective: float
    upper_bound: float


def separate(program: Program, R: Any, guess: float = 0.0, negligible: float = 0.0) -> np.ndarray:
    """Turn the tall R = M - L into the best S, in place, and return the sums that `price` needs.

    `guess` is near the noise threshold. Cells of R up to `negligible` are left out of S.
    """
    soft = _noise_threshold(program, R, guess / program.unit)
    return sum_blocks(shrink, [R], (program.unit, soft, negligible / program.unit), writes=[R])


def tally(R: np.ndarray, S: np.ndarray, unit: float) -> np.ndarray:
    """The sums that `price` needs, for a given S."""
    rest = np.nan_to_num((R - S) / unit)
    return np.array([np.abs(S / unit).sum(), np.abs(rest).sum(), np.square(rest).sum()])


def price(program: Program, nuclear_norm: float, sums: np.ndarray) -> Cost:
    """The objective, and what it would come to once the split was made exactly feasible."""
    l1_norm, residual_l1 = float(sums[0]) * program.unit, float(sums[1]) * program.unit
    residual = math.sqrt(sums[2]) * program.unit
    objective = nuclear_norm + (program.lam * l1_norm if l1_norm else 0.0)
    if program.noise == "auto":
        objective += program.nu * residual
    elif residual > program.radius:
        # Move the share of the residual that is over its bound to S or to L, whichever costs less.
        whole = min(program.lam * residual_l1, math.sqrt(min(program.M.shape)) * residual)
        repair = (1 - program.radius / residual) * whole
        return Cost(l1_norm, residual, objective, objective + repair)
    return Cost(l1_norm, residual, objective, objective)


def _noise_threshold(program: Program, R: Any, guess: float) -> float:
    """The t for which clip(R, ±t) is the best residual, in the program's unit.

    With u = t², it solves sum(min(R², u)) = δ², or = (nu / lam)² u in the square-root form.
    The sum is concave and piecewise linear in u, so Newton's method ends in a few passes.
    """
    if program.lam > 1:
        return math.inf
    if program.noise == 0:
        return 0.0
    target, slope = (program.radius / program.unit) ** 2, 0.0
    if program.noise == "auto":
        slope = (program.nu / program.lam) ** 2
    u = guess**2 if guess or target else math.inf
    for _ in range(50):
        inside, outside = sum_blocks(census, [R], (1 / program.unit, u)).tolist()
        if target and not outside and inside <= target:
            return math.inf
        last = u
        if target:
            u = max(target - inside, 0) / outside if outside else 0.0
        else:
            u = inside / (slope - outside) if outside < slope else math.inf
        # A step of Newton's never breaks the bound, and what it leaves is of second order.
        if abs(u - last) <= 1e-4 * u < math.inf:
            break
    return math.sqrt(u)


def _census(scalars: tuple[float, float], R: Any) -> tuple[Any, tuple[Any, Any]]:
    """The terms are the squares up to u, and the count of those above it."""
    scale, u = scalars
    square = (R * scale) * (R * scale)
    return R, (where(square <= u, square, 0.0), where(square > u, 1.0, 0.0))


def _shrink(scalars: tuple[float, float, float], R: Any) -> tuple[Any, tuple[Any, Any, Any]]:
    unit, soft, negligible = scalars
    R = where(R == R, R / unit, 0.0)
    rest = where(abs(R) > negligible, clip(R, soft), R)
    return (R - rest) * unit, (abs(R - rest), abs(rest), rest * rest)


census = cellwise(_census, writes=False)
shrink = cellwise(_shrink)


def left_vectors(source: Any, spectrum: Spectrum, rank: int) -> tuple[Any, np.ndarray]:
    """The first left vectors, and their Gram matrix."""
    U = allocate(source, rank)
    return U, sum_blocks(_left_vectors, [source, U], spectrum.left[:, :rank].copy(), writes=[U])


def assemble(
    program: Program,
    U: Any,
    gram: np.ndarray,
    s: np.ndarray,
    Vt: Any,
    soft: float,
    negligible: float,
) -> tuple[Split, Cost]:
    """The split with the tall L = U diag(s) Vt. `soft` and `negligible` are as for `separate`."""
    M = program.tall(program.M)
    # The sketch's vectors are only nearly orthonormal, and the nuclear norm must be exact.
    right = fetch(Vt[: len(s)]).astype(np.float64)
    R, T = (np.linalg.cholesky(product).T for product in (gram, right @ right.T))
    turn, s, back = np.linalg.svd((R * (s / program.unit)) @ T.T)
    s, Vt = s * program.unit, np.linalg.solve(T, back.T).T @ right
    signs = peak_signs(Vt)
    Vt, turn = signs[:, np.newaxis] * Vt, np.linalg.solve(R, turn * signs)

    S = allocate(M, dtype=M.dtype)
    sum_blocks(_misfit, [M, U, S], turn, s[:, np.newaxis] * Vt, writes=[U, S])
    sums = separate(program, S, soft, negligible)
    U, Vt = program.tall_factors(U, Vt)
    return Split(U, s, Vt, program.tall(S)), price(program, float(s.sum()), sums)


def _left_vectors(source: Any, U: Any, left: np.ndarray) -> np.ndarray:
    np.matmul(source.astype(np.float64, copy=False), left, out=U)
    return U.T @ U


def _misfit(M: Any, U: Any, R: Any, turn: np.ndarray, right: np.ndarray) -> None:
    U[...] = U @ turn
    np.subtract(M, U @ right, out=R, casting="same_kind")
