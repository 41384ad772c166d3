"""Primal points: the best S for a given L, and what a split costs."""

import math
from typing import NamedTuple

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import kernel
from rankfold._pursuit.program import Program


class Cost(NamedTuple):
    """A split's figures, as the certificate names them."""

    l1_norm: float
    residual_norm: float
    objective: float
    upper_bound: float


def separate(program: Program, R: np.ndarray, guess: float = 0.0, dust: float = 0.0) -> np.ndarray:
    """Turn the tall R = M - L into the best S, in place, and return the sums that `price` needs.

    `guess` is near the noise threshold. Cells of R up to `dust` are left out of S.
    """
    soft = _noise_threshold(program, R, guess / program.unit)
    return sum_blocks(_shrink, [R], program.unit, soft, dust / program.unit)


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


def _noise_threshold(program: Program, R: np.ndarray, guess: float) -> float:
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
        inside, outside = sum_blocks(_census, [R], 1 / program.unit, u)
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


@kernel
def _census(R: np.ndarray, scale: float, u: float) -> tuple[float, float]:
    """The sum of the squares up to u, and the count of those above it."""
    inside = outside = 0.0
    for value in R.reshape(-1):
        square = (value * scale) ** 2
        inside += square if square <= u else 0.0
        outside += 1.0 if square > u else 0.0
    return inside, outside


@kernel
def _shrink(R: np.ndarray, unit: float, soft: float, dust: float) -> np.ndarray:
    cells, scale = R.reshape(-1), 1 / unit
    l1 = rest_l1 = rest_squares = 0.0
    for cell in range(cells.size):
        value = cells[cell] * scale if cells[cell] == cells[cell] else 0.0
        size = abs(value)
        rest = soft if size > max(soft, dust) else size
        cells[cell] = math.copysign(size - rest, value) * unit if size > rest else 0.0
        l1 += size - rest
        rest_l1 += rest
        rest_squares += rest * rest
    return np.array([l1, rest_l1, rest_squares])
