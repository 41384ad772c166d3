"""The parameters of some columns' paths (`kalman.py`): learning them, and what follows from them.

Columns are given as rows here, p × m, each with its units together and in order of time. A unit's
variances are its column's times a scale of its own, since small places are noisier than large ones.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from rankfold._core.parameters import POSITIVE, Saved
from rankfold._engine.blocks import sum_blocks
from rankfold._models.paths.kalman import Clock, first_covariances, run_filter, run_smoother

# The degrees of freedom of a step's tails, and the cells that its column lends to a unit's scale.
_DF, _LENT = 8.0, 12.0
# A step counts for at most this many variances in a unit's scale.
_CLIP = 16.0
# Fisher's scoring on the parameters' logarithms: the difference that stands for a derivative, the
# longest move, the precision of a prior around the start, and the gain in likelihood that is none.
_NUDGE, _STRIDE, _PRIOR, _SETTLED = 1e-3, 1.5, 0.05, 0.1
_LEAST, _MOST = np.log([1e-10, 1e-14, 1, 1e-12, 0.3, 1e-10]), np.log([1e3, 1e2, 1e3, 1e2, 1e5, 1e2])
NO_JUMPS = np.empty((0, 0))


class State(NamedTuple):
    """What each column's filter knows of each unit, after its last row."""

    means: Annotated[np.ndarray, Saved("p units 3 *", dtype="float64")]
    covariances: Annotated[np.ndarray, Saved("p units 6", dtype="float64")]


class Smoothed(NamedTuple):
    """Each cell given the other cells of its unit; and the score of a jump in the level there."""

    mean: np.ndarray
    variance: np.ndarray
    jumps: np.ndarray


@dataclass(frozen=True, eq=False)
class Paths:
    parameters: Annotated[np.ndarray, Saved("p 6", POSITIVE, dtype="float64")]

    @classmethod
    def start(cls, Y: np.ndarray, clock: Clock) -> Paths:
        """Share the variance of the steps out among the parts."""
        moves, waits = steps(Y, clock)
        step = np.maximum(known_mean(np.abs(moves) / np.sqrt(waits.clip(1))), 1e-4) ** 2
        ones = np.ones(len(Y))
        return cls(np.column_stack([ones, step / 10, 8 * ones, step / 3, 8 * ones, step / 3]))

    def learn(self, Y: np.ndarray, clock: Clock, most_steps: int) -> Paths:
        """Raise Student's likelihood of each column's one-step errors."""
        logs, active = np.log(self.parameters), np.arange(len(Y))
        start, nudges, last = logs.copy(), _NUDGE * np.eye(7, 6, -1), np.zeros(logs.shape)
        for _ in range(most_steps):
            own, jobs = Y[active], Paths(np.exp(logs[active, np.newaxis] + nudges).reshape(-1, 6))
            expected, gains = jobs.filter(own.repeat(7, axis=0)[..., np.newaxis], clock)
            expected, variances = (
                each.reshape(len(own), 7, -1) for each in (expected, gains[..., 3])
            )
            deviations, seen = np.sqrt(variances[:, :1]), (own == own)[:, np.newaxis]
            errors = (own[:, np.newaxis] - expected[:, :1]) / deviations
            weights = weigh(errors[:, 0], clock)[:, np.newaxis]
            errors = np.where(seen, errors, 0)
            moved = (expected[:, 1:] - expected[:, :1]) * (np.sqrt(weights) / deviations / _NUDGE)
            widened = (variances[:, 1:] / variances[:, :1] - 1) * (seen / _NUDGE)
            errors *= np.sqrt(weights)
            score = (moved @ errors.mT + widened @ (errors**2 - 1).mT / 2)[..., 0]
            score -= _PRIOR * (logs - start)[active]
            information = moved @ moved.mT + widened @ widened.mT / 2 + _PRIOR * np.eye(6)
            # Levenberg's damping keeps a part that hardly shows from holding the others back.
            move = np.linalg.solve(
                information + np.eye(6) * np.abs(score[..., np.newaxis]) / _STRIDE,
                score[..., np.newaxis],
            )[..., 0]
            move *= np.where(move * last[active] < 0, 0.5, 1)
            last[active] = move = move.clip(-_STRIDE, _STRIDE)
            logs[active] = (logs[active] + move).clip(_LEAST, _MOST)
            if not len(active := active[np.sum(move * score, axis=1) > _SETTLED]):
                break
        return Paths(np.exp(logs))

    def take(self, columns: np.ndarray | list[int]) -> Paths:
        return Paths(self.parameters[columns])

    def new_state(self, units: int, series: int = 1) -> State:
        means = np.zeros((len(self.parameters), units, 3, series))
        return State(means, first_covariances(self.parameters, units))

    def filter(
        self, Y: np.ndarray, clock: Clock, state: State | None = None,
        jumps: np.ndarray = NO_JUMPS, simulate: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
        """What `run_filter` finds of Y (p × m × q). A `state` is moved on in place."""
        state = state or self.new_state(int(clock.units.max()) + 1, Y.shape[2])
        found = np.empty(Y.shape), np.empty((*Y.shape[:2], 4))

        def step(Y: np.ndarray, own: np.ndarray, jumps: np.ndarray, *rest: np.ndarray) -> None:
            run_filter(Y, own, *clock, NO_JUMPS if jumps is None else jumps, simulate, *rest)

        blocks = [np.ascontiguousarray(Y), self.parameters, jumps if len(jumps) else None]
        sum_blocks(step, [*blocks, *state, *found], min_rows=1, effort=2)
        return found

    def smooth(
        self, Y: np.ndarray, clock: Clock, state: State | None = None, jumps: np.ndarray = NO_JUMPS
    ) -> Smoothed:
        found, cells = np.empty((len(Y), 3, Y.shape[1])), np.ascontiguousarray(Y)[..., np.newaxis]

        def step(Y: np.ndarray, own: np.ndarray, *rest: np.ndarray) -> None:
            run_smoother(Y, own, *clock, *rest)

        filtered = self.filter(cells, clock, state, jumps)
        sum_blocks(step, [cells, self.parameters, *filtered, found], min_rows=1, effort=2)
        return Smoothed(*found.swapaxes(0, 1))

    def draw_scores(self, Y: np.ndarray, clock: Clock, news: np.ndarray) -> np.ndarray:
        """A joint draw of the gaps as normal scores: the errors of filling a simulated table.

        `news` are the standard normal scores that drive it.
        """
        twins = np.array(news, order="C")[..., np.newaxis]
        self.filter(twins, clock, simulate=True)
        found = self.smooth(twins[..., 0] + 0 * Y, clock)
        return (twins[..., 0] - found.mean) / np.sqrt(found.variance)


def steps(Y: np.ndarray, clock: Clock) -> tuple[np.ndarray, np.ndarray]:
    """Each cell less its unit's last known one, or NaN; and the time between the two."""
    rows = np.arange(Y.shape[1])
    before = np.maximum.accumulate(np.where(Y == Y, rows, 0), axis=1)[:, np.maximum(rows - 1, 0)]
    moves, times = Y - np.take_along_axis(Y, before, axis=1), np.cumsum(clock.waits)
    moves[(clock.units[before] != clock.units) | (rows == 0)] = math.nan
    return moves, times - times[before]


def known_mean(Y: np.ndarray) -> np.ndarray:
    """Of each row's cells that are not NaN; 0 if it has none."""
    return np.nansum(Y, axis=1) / np.maximum(np.count_nonzero(Y == Y, axis=1), 1)


def by_unit(values: np.ndarray, clock: Clock) -> np.ndarray:
    """For each row, the sum over its unit."""
    starts = np.flatnonzero(np.diff(clock.units, prepend=-1))
    sizes = np.diff(starts, append=len(clock.units))
    return np.add.reduceat(values, starts, axis=1).repeat(sizes, axis=1)


def unit_scales(errors: np.ndarray, clock: Clock) -> np.ndarray:
    """For each cell, the mean square of the other standardised errors of its unit, drawn to 1."""
    seen = (errors == errors) * 1.0
    squares = np.nan_to_num(errors**2).clip(max=_CLIP)
    return (_LENT + by_unit(squares, clock) - squares) / (_LENT + by_unit(seen, clock) - seen)


def weigh(errors: np.ndarray, clock: Clock) -> np.ndarray:
    """Student's weight of each standardised error, given its unit's scale; 0 in a gap."""
    return np.nan_to_num((_DF + 1) / (_DF * unit_scales(errors, clock) + errors**2))


def regress(
    paths: Paths, Y: np.ndarray, design: np.ndarray, terms: np.ndarray, clock: Clock,
    rng: np.random.Generator | None = None,
) -> np.ndarray:  # fmt: skip
    """Each column's slopes on its `terms`, which are rows of the design, given its path.

    The filter whitens the column and its terms alike. Each slope has a normal prior whose variance
    is learnt with it (MacKay), so a term that does nothing drops out. With `rng`, the slopes are a
    draw from their posterior, under a prior too weak to bias what is estimated from the draws.
    """
    slopes, unit = np.empty(terms.shape), np.eye(terms.shape[1])
    for own in np.array_split(np.arange(len(Y)), math.ceil(terms.size * Y.shape[1] / 2**20) or 1):
        W = np.concatenate([Y[own, :, np.newaxis], design.T[:, terms[own]].swapaxes(0, 1)], axis=2)
        expected, gains = paths.take(own).filter(W, clock)
        W -= expected
        W /= np.sqrt(gains[..., 3:])
        errors, W[..., 0] = W[..., 0].copy(), np.nan_to_num(W[..., 0])
        found, prior = np.zeros((len(own), len(unit), 1)), np.ones((len(own), len(unit), 1))
        for _ in range(2):
            gram = W.mT * weigh(errors - (W[..., 1:] @ found)[..., 0], clock)[:, np.newaxis] @ W
            G, products = gram[:, 1:, 1:], gram[:, 1:, :1]
            sizes = G.diagonal(0, 1, 2)[..., np.newaxis]
            for _ in range(3):
                C = np.linalg.inv(G + (prior + 1e-10 * sizes) * unit)
                found, variances = C @ products, C.diagonal(0, 1, 2)[..., np.newaxis]
                used = (1 - prior * variances).clip(1e-3)
                prior = (used / (found**2 + 1e-12)).clip(0.1, 1e3 * sizes + 1)
        if rng:
            C = np.linalg.inv(G + (np.minimum(prior, 1 + sizes / 100) + 1e-10 * sizes) * unit)
            values, axes = np.linalg.eigh(C)
            found = (
                C @ products
                + axes @ (np.sqrt(values.clip(0)) * rng.normal(size=values.shape))[..., np.newaxis]
            )
        slopes[own] = found[..., 0]
    return slopes
