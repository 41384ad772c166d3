"""Kalman's filter and de Jong's smoother for one column within units, at irregular times.

    x(t) = level(t) + cycle(t) + noise,    d level / dt = slope(t)

The slope and the cycle are Ornstein-Uhlenbeck processes, so the first gives a smooth drift and the
second a rough one. With a long memory, the cycle is a random walk. Each array's first axis is the
job: one column under one set of parameters. Each unit's rows are in order of time.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rankfold._engine.jit import inlined, kernel

# A job's parameters. The first and the last are variances; memories are in units of time.
LEVEL, SLOPE, SLOPE_MEMORY, CYCLE_RATE, CYCLE_MEMORY, NOISE = range(6)


class Clock(NamedTuple):
    """Each row's unit, numbered from 0, and the time since that unit's last row."""

    units: np.ndarray
    waits: np.ndarray


def first_covariances(parameters: np.ndarray, units: int) -> np.ndarray:
    """Of (level, slope, cycle) in a unit with no past: three variances, then ls, lc and sc."""
    found = np.zeros((len(parameters), units, 6))
    cycle = parameters[:, CYCLE_RATE] * parameters[:, CYCLE_MEMORY] / 2
    found[..., :3] = np.column_stack([parameters[:, :2], cycle])[:, np.newaxis]
    return found


@inlined
def _transition(own: np.ndarray, wait: float) -> tuple[float, ...]:
    """What a slope adds to the level, what is left of it and of the cycle, and the new variance."""
    memory, slope = own[SLOPE_MEMORY], own[SLOPE]
    x = wait / memory
    lost, faded = -math.expm1(-x), -math.expm1(-wait / own[CYCLE_MEMORY])
    # The closed form cancels for a short wait.
    spread = 2 * (x - lost) - lost * lost if x > 1e-3 else 2 / 3 * x**3
    cycle = own[CYCLE_RATE] * own[CYCLE_MEMORY] / 2 * faded * (2 - faded)
    news = slope * memory**2 * spread, slope * lost * (2 - lost), slope * memory * lost * lost
    return memory * lost, 1 - lost, 1 - faded, news[0], news[1], news[2], cycle


@kernel
def run_filter(
    Y: np.ndarray, parameters: np.ndarray, units: np.ndarray, waits: np.ndarray, jumps: np.ndarray,
    simulate: bool, means: np.ndarray, covariances: np.ndarray, expected: np.ndarray,
    gains: np.ndarray,
) -> None:  # fmt: skip
    """Predict each row of Y (jobs × m × q) from its unit's earlier ones, and learn from it.

    The q series share the gaps of the first. The units' `means` (jobs × units × 3 × q) and
    `covariances` move on. `gains` gets the state's covariance with the cell, and the cell's
    variance. `jumps`, unless empty, are variances to add to the level. To `simulate`, Y holds
    standard normal scores, and is replaced by a draw.
    """
    for job in range(len(Y)):
        own, last = parameters[job], 0.0
        reach, kept, left, ll_new, ss_new, ls_new, cc_new = _transition(own, last)
        for i in range(len(units)):
            if waits[i] != last:
                last = waits[i]
                reach, kept, left, ll_new, ss_new, ls_new, cc_new = _transition(own, last)
            u = units[i]
            ll, ss, cc = covariances[job, u, 0], covariances[job, u, 1], covariances[job, u, 2]
            ls, lc, sc = covariances[job, u, 3], covariances[job, u, 4], covariances[job, u, 5]
            ll += reach * (2 * ls + reach * ss) + ll_new + (jumps[job, i] if len(jumps) else 0.0)
            ls, lc = kept * (ls + reach * ss) + ls_new, left * (lc + reach * sc)
            ss, cc, sc = kept * kept * ss + ss_new, left * left * cc + cc_new, kept * left * sc
            level, slope, cycle = ll + lc, ls + sc, lc + cc
            variance = max(level + cycle, 0.0) + own[NOISE]
            gains[job, i, 0], gains[job, i, 1] = level, slope
            gains[job, i, 2], gains[job, i, 3] = cycle, variance
            seen = not math.isnan(Y[job, i, 0])
            weight = 1 / variance if seen else 0.0
            for k in range(Y.shape[2]):
                a = means[job, u, 0, k] + reach * means[job, u, 1, k]
                b, c = kept * means[job, u, 1, k], left * means[job, u, 2, k]
                expected[job, i, k] = a + c
                if simulate:
                    Y[job, i, k] = a + c + math.sqrt(variance) * Y[job, i, k]
                pull = (Y[job, i, k] - a - c) * weight if seen else 0.0
                means[job, u, 0, k], means[job, u, 1, k] = a + level * pull, b + slope * pull
                means[job, u, 2, k] = c + cycle * pull
            covariances[job, u, 0] = ll - level * level * weight
            covariances[job, u, 1] = ss - slope * slope * weight
            covariances[job, u, 2] = cc - cycle * cycle * weight
            covariances[job, u, 3] = ls - level * slope * weight
            covariances[job, u, 4] = lc - level * cycle * weight
            covariances[job, u, 5] = sc - slope * cycle * weight


@kernel
def run_smoother(
    Y: np.ndarray, parameters: np.ndarray, units: np.ndarray, waits: np.ndarray,
    expected: np.ndarray, gains: np.ndarray, found: np.ndarray,
) -> None:  # fmt: skip
    """After the filter, for one series whose units each lie together.

    `found` (jobs × 3 × m) gets each cell's mean and variance given all the *other* cells of its
    unit, and the normal score of a jump in the level at that row.
    """
    for job in range(len(Y)):
        own, last = parameters[job], 0.0
        reach, kept, left = 0.0, 1.0, 1.0
        a = b = c = ll = ss = cc = ls = lc = sc = 0.0
        for i in range(len(units) - 1, -1, -1):
            if i + 1 == len(units) or units[i] != units[i + 1]:
                a = b = c = ll = ss = cc = ls = lc = sc = 0.0
            level, slope = gains[job, i, 0], gains[job, i, 1]
            cycle, variance = gains[job, i, 2], gains[job, i, 3]
            first = ll * level + ls * slope + lc * cycle
            second = ls * level + ss * slope + sc * cycle
            third = lc * level + sc * slope + cc * cycle
            told = first * level + second * slope + third * cycle
            mean, value = expected[job, i, 0] + level * a + slope * b + cycle * c, Y[job, i, 0]
            if math.isnan(value):
                found[job, 0, i], found[job, 1, i] = mean, max(variance - told, own[NOISE])
            else:
                pull, precision = (value - mean) / variance, (1 + told / variance) / variance
                found[job, 0, i], found[job, 1, i] = value - pull / precision, 1 / precision
                a, c = a + pull, c + pull
                ll, cc = (
                    ll + precision - 2 * first / variance,
                    cc + precision - 2 * third / variance,
                )
                lc += precision - (first + third) / variance
                ls, sc = ls - second / variance, sc - second / variance
            found[job, 2, i] = a / math.sqrt(max(ll, 1e-300))
            if waits[i] != last:
                last = waits[i]
                reach, kept, left = _transition(own, last)[:3]
            b, c = reach * a + kept * b, left * c
            ss = reach * reach * ll + 2 * reach * kept * ls + kept * kept * ss
            ls, sc = reach * ll + kept * ls, left * (reach * lc + kept * sc)
            lc, cc = left * lc, left * left * cc
