"""The search for the h rows whose covariance has the least determinant.

Many starts take a few steps on a sample of the rows. The best go on to larger samples, and the
finalists run to a fixed point on all rows. A small ridge keeps every determinant positive, so
an exact fit is simply a very good subset, and the search goes on within its plane.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._covariance.mcd.kernels import concentrate, moment_change, smallest
from rankfold._covariance.mcd.subset import Ridge, Subset, all_leverages, ridge_moments
from rankfold._engine.blocks import row_blocks
from rankfold._engine.threads import run
from rankfold._stats.quantiles import median_and_mad


def deterministic_starts(Z: np.ndarray, count: int) -> np.ndarray:
    """The moments of the `count` most central rows, by each of several robust measures.

    A random start must miss every outlier, which is hopeless with many columns. These instead
    take axes from a bounded transform of the data, and a robust scale along each axis.
    """
    X = Z[:, 1:]
    radii = np.vecdot(X, X)
    directions = X / np.sqrt(np.maximum(radii, 1e-200))[:, np.newaxis]
    inner = X[smallest(radii, count)]
    measures = [radii]
    for bounded in (np.tanh(X), directions, inner):
        centred = bounded - bounded.mean(axis=0)
        scores = X @ np.linalg.eigh(centred.T @ centred)[1]
        median, spread = median_and_mad(scores)
        deviations = (scores - median) / np.maximum(spread, 1e-12)
        # The sum misses a cluster that stands out along one axis of many; the maximum does not.
        measures += [np.vecdot(deviations, deviations), np.abs(deviations).max(axis=1)]
    return np.array([central_start(Z, measure, count) for measure in measures])


def central_start(Z: np.ndarray, measure: np.ndarray, count: int) -> np.ndarray:
    """The moments of the `count` rows that are least by some measure."""
    return moment_change(Z, np.zeros(len(Z), bool), smallest(measure, count))


def random_starts(Z: np.ndarray, size: int, number: int, rng: np.random.Generator) -> np.ndarray:
    """The moments of `number` random subsets of `size` rows, dealt from shuffles of them all."""
    hands = len(Z) // size
    shuffles = rng.random((-(-number // hands), len(Z))).argsort()
    rows = Z[shuffles[:, : hands * size].reshape(-1, size)[:number]]
    return rows.transpose(0, 2, 1) @ rows


# Candidates are allotted by work: about this many multiplications for one step of them all.
_WORK = 3e7
_MOST_STARTS = 500
_FIRST_STEPS, _GLANCE_STEPS, _BAND_STEPS = 4, 16, 50
_GROWTH = 4
# On a small table, starts come in doubling rounds until so many have met at the best subset.
_FIRST_ROUND, _MET = 128, 12


class Found(NamedTuple):
    """The best h rows, whether they are a fixed point, and the deterministic starts' moments."""

    support: np.ndarray
    converged: bool = True
    central: tuple[np.ndarray, ...] = ()


class Ends(NamedTuple):
    """The subset that each of some starts reached."""

    log_dets: np.ndarray
    moments: np.ndarray
    supports: np.ndarray

    def best(self, most: int) -> np.ndarray:
        """The moments of distinct subsets, least determinant first."""
        distinct: dict[bytes, int] = {}
        for index in self.log_dets.argsort(kind="stable"):
            distinct.setdefault(self.supports[index].tobytes(), index)
            if len(distinct) == most:
                break
        return self.moments[list(distinct.values())]

    def have_met(self) -> bool:
        return (self.supports == self.supports[self.log_dets.argmin()]).all(axis=1).sum() >= _MET

    def joined(self, other: Ends) -> Ends:
        return Ends(*map(np.concatenate, zip(self, other, strict=True)))


def sample_size(n: int, p: int) -> int:
    """How many rows the starts are tried on."""
    size = max(1000, 10 * p)
    return n if n < 1.5 * size else size


def glance(Z: np.ndarray, h: int, ridge: Ridge) -> Found:
    """A tight subset from one start: enough to see the tails, at a small part of the work."""
    base = ridge_moments(Z, h, ridge)
    start = central_start(Z, np.vecdot(Z, Z), h) + base
    return Found(race(Z, base, h, start[np.newaxis], _GLANCE_STEPS).supports[0])


def search(
    Z: np.ndarray, h: int, ridge: Ridge, rng: np.random.Generator, monitor: Monitor
) -> Found:
    """Search the lifted rows Z, with `ridge` added to every variance."""
    if h == len(Z):
        return Found(np.ones(h, bool))
    leaders, central = _tournament(Z, h, ridge, rng)
    finalists = [_Descent(Z, h, ridge, moments) for moments in leaders]
    for _ in monitor.steps():
        run(lambda index: finalists[index].advance(), len(finalists))
        best = min(finalists, key=lambda finalist: finalist.log_det)
        monitor.record(best.movement)
        if all(finalist.movement == 0 for finalist in finalists):
            break
    return Found(best.support, best.movement == 0, tuple(central))


def race(Z: np.ndarray, base: np.ndarray, h: int, starts: np.ndarray, steps: int) -> Ends:
    """Take some steps from each start's moments, towards h rows whose own are added to `base`."""
    ends = Ends(np.empty(len(starts)), starts.copy(), np.empty((len(starts), len(Z)), bool))
    teams = row_blocks((len(starts), Z.size), min_rows=1, effort=steps)
    run(lambda i: concentrate(Z, base, h, steps, *(part[teams[i]] for part in ends)), len(teams))
    return ends


def _tournament(
    Z: np.ndarray, h: int, ridge: Ridge, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the moments of the finalists, and those that the deterministic starts reached."""
    n, width = Z.shape
    size = sample_size(n, width - 1)

    def affordable(rows: int, most: int) -> int:
        return min(math.ceil(_WORK / (rows * (width**2 + 100))), most)

    def draw(rows: int) -> tuple[np.ndarray, np.ndarray, int]:
        sample = Z if rows == n else Z[rng.choice(n, rows, replace=False, shuffle=False)]
        count = math.ceil(h * rows / n)
        return sample, ridge_moments(Z, count, ridge), count

    sample, base, count = draw(size)
    # Where steps are cheap, twice as many take most starts to their end, so that they can meet.
    small = affordable(size, _MOST_STARTS) == _MOST_STARTS
    steps, most = (1 + small) * _FIRST_STEPS, affordable((1 + small) * size, _MOST_STARTS)
    ends = race(sample, base, count, deterministic_starts(sample, count) + base, steps)
    central, tried = ends.best(len(ends.moments)), 0
    while tried < most:
        number = min(max(tried, _FIRST_ROUND), most - tried) if small else most
        starts = random_starts(sample, min(width, count // 2 + 2), number, rng) + base
        ends, tried = ends.joined(race(sample, base, count, starts, steps)), tried + number
        if small and ends.have_met():
            return ends.best(1), central
    while (size := size * _GROWTH) < n / 2:
        ends = race(*draw(size), ends.best(max(affordable(size, 10), 2)), _FIRST_STEPS)
    # A ranking on a sample is less sure than one on all rows, so more go through.
    return ends.best(affordable(2 * n, 10 if sample is Z else 20)), central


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
        ends = race(Z[band], base, count, self.moments[np.newaxis], _BAND_STEPS)
        log_det, moments, chosen = (part[0] for part in ends)
        support = self.core.members.copy()
        support[band] = chosen
        self.movement = 0.0
        if log_det < self.log_det:
            self.movement = np.count_nonzero(support & ~self.support) / self.h
            self.log_det, self.moments, self.support = log_det, moments, support
