"""The search for the h rows whose covariance has the least determinant.

Many starts take a few steps on a sample of the rows. The best go on to larger samples, and the
finalists run to a fixed point on all rows. A small ridge keeps every determinant positive, so
an exact fit is simply a very good subset, and the search goes on within its plane.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._covariance.mcd.kernels import concentrate, smallest
from rankfold._covariance.mcd.starts import deterministic_starts, random_starts
from rankfold._covariance.mcd.subset import Ridge, Subset, all_leverages, ridge_moments
from rankfold._engine.threads import run

# Candidates are allotted by work: about this many multiplications for one step of them all.
_WORK = 3e7
_FIRST_STEPS = 4
_BAND_STEPS = 50
_GROWTH = 4

# A log-determinant, its moments and its rows.
_End = tuple[float, np.ndarray, np.ndarray]


class Found(NamedTuple):
    """The best h rows, whether they are a fixed point, and the deterministic starts' moments."""

    support: np.ndarray
    converged: bool
    central: list[np.ndarray]


def sample_size(n: int, p: int) -> int:
    """How many rows the starts are tried on."""
    size = max(1000, 10 * p)
    return n if n < 1.5 * size else size


def search(
    Z: np.ndarray, h: int, ridge: Ridge, rng: np.random.Generator, monitor: Monitor
) -> Found:
    """Search the lifted rows Z, with `ridge` added to every variance."""
    if h == len(Z):
        return Found(np.ones(h, bool), True, [])
    leaders, central = _tournament(Z, h, ridge, rng)
    finalists = [_Descent(Z, h, ridge, moments) for moments in leaders]
    for _ in monitor.steps():
        run(lambda index: finalists[index].advance(), len(finalists))
        best = min(finalists, key=lambda finalist: finalist.log_det)
        monitor.record(best.movement)
        if all(finalist.movement == 0 for finalist in finalists):
            break
    return Found(best.support, best.movement == 0, central)


def _tournament(
    Z: np.ndarray, h: int, ridge: Ridge, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the moments of the finalists, and those that the deterministic starts reached."""
    n, width = Z.shape
    size = sample_size(n, width - 1)

    def affordable(rows: int, most: int) -> int:
        return min(math.ceil(_WORK / (rows * (width**2 + 100))), most)

    def draw(rows: int) -> tuple[np.ndarray, int]:
        if rows == n:
            return Z, h
        return Z[rng.choice(n, rows, replace=False, shuffle=False)], math.ceil(h * rows / n)

    sample, count = draw(size)
    fixed = deterministic_starts(sample, count)
    drawn = random_starts(sample, min(width, count // 2 + 2), affordable(size, 500), rng)
    base = ridge_moments(Z, count, ridge)
    ends = _race(sample, count, ridge, [start + base for start in (*fixed, *drawn)])
    central = _ranked(ends[: len(fixed)])
    while (size := size * _GROWTH) < n / 2:
        ends = _race(*draw(size), ridge, _ranked(ends)[: max(affordable(size, 10), 2)])
    # A ranking on a sample is less sure than one on all rows, so more go through.
    return _ranked(ends)[: affordable(2 * n, 10 if sample is Z else 20)], central


def _race(Z: np.ndarray, h: int, ridge: Ridge, starts: Sequence[np.ndarray]) -> list[_End]:
    """Take a few steps from each start."""
    base = ridge_moments(Z, h, ridge)
    reached: list = [None] * len(starts)

    def step(index: int) -> None:
        reached[index] = concentrate(Z, base, starts[index], h, _FIRST_STEPS)

    run(step, len(starts))
    return reached


def _ranked(ends: Sequence[_End]) -> list[np.ndarray]:
    """The moments of the distinct subsets, least determinant first."""
    ends = sorted(ends, key=lambda end: end[0])
    return list({support.tobytes(): moments for _, moments, support in ends}.values())


class _Descent:
    """One finalist on all rows.

    Only rows near the boundary of the subset change sides. So a round measures every row once,
    and then takes its many steps on a band around the boundary, holding the core inside it fixed.
    """

    def __init__(self, Z: np.ndarray, h: int, ridge: Ridge, moments: np.ndarray) -> None:
        n = len(Z)
        reach = max(n // 16, 500)
        self.core_size, self.outer_size = max(h - reach, 0), min(h + reach, n)
        self.h, self.ridge = h, ridge_moments(Z, h, ridge)
        self.core = Subset.empty(Z)
        self.support, self.moments = self.core.members, moments
        self.log_det, self.movement = math.inf, 1.0

    def advance(self) -> None:
        """Take one round, and note the share of the subset that it replaced."""
        if self.movement == 0:
            return
        Z = self.core.Z
        leverage = all_leverages(Z, self.moments)
        self.core = self.core.moved_to(smallest(leverage, self.core_size))
        band = np.flatnonzero(smallest(leverage, self.outer_size) & ~self.core.members)
        base, count = self.core.moments + self.ridge, self.h - self.core_size
        log_det, moments, chosen = concentrate(Z[band], base, self.moments, count, _BAND_STEPS)
        support = self.core.members.copy()
        support[band] = chosen
        self.movement = 0.0
        if log_det < self.log_det:
            self.movement = np.count_nonzero(support & ~self.support) / self.h
            self.log_det, self.moments, self.support = log_det, moments, support
