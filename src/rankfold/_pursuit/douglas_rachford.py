"""Douglas-Rachford splitting: its start, its state W, and the answers that are read off W.

`step.py` has the recurrence. A cell's fit moves by about one spread a step, so an offset must be
known in advance: the start is robust row and column levels, from medians of a small sample.
"""

from __future__ import annotations

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, copy_blocks, map_blocks, sum_blocks
from rankfold._engine.linalg import binary_scale
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.primal import Cost, Split, assemble, left_vectors
from rankfold._pursuit.program import Program
from rankfold._pursuit.sketch import Multipliers, Sketch, Spectrum, choose_sketch, multiply
from rankfold._pursuit.step import Progress, Step, StepSize, Sums, advance, read_box, sweep_block
from rankfold._stats.quantiles import row_middles
from rankfold._stats.sampling import sample

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 63, 15

# Below this many cells the calls cost more than the arithmetic, and float32 gains nothing.
_SMALL = 2**14
# Steps without a smaller residual, near the answer, after which float32 is taken to be the cause.
_STALL = 20
# The most steps that are spent on making a dual point feasible.
_MOST_DUAL_STEPS = 12

# A row with this share of its cells so many spreads to one side has two levels, as a pixel has
# where someone stands for half of a clip.
_TWO_LEVELS, _FAR = 0.4, 10.0

# The gap at which the cap on nu is judged. No tolerance changes it, so none changes nu.
_ROUGH = 1e-2
# The most that L and S may take of nu².
_CROWDED = 0.6
# Gaussian noise, cut at the box, has a mean size of 0.8 deviations or more, and no skew.
_EVEN, _SKEW = 0.77, 0.3


@dataclass(frozen=True)
class Levels:
    """The solver's unit, and in that unit each column's median and the typical deviation."""

    unit: float
    columns: np.ndarray
    spread: float
    probes: np.ndarray
    live_columns: np.ndarray | None  # those with an observed cell, where there are gaps

    @classmethod
    def of(cls, program: Program, rng: np.random.Generator) -> Levels:
        M = program.tall(program.M)
        rows = fetch(M, sample(len(M), _SAMPLE_ROWS, rng)).astype(np.float64) / program.unit
        columns = row_middles(rows.T, row_middles(rows.reshape(1, -1), 0.0)[0])
        deviations = rows - columns
        deviations = np.abs(deviations - row_middles(deviations, 0.0)[:, np.newaxis])
        # Ties, as in counts or a still background, say nothing about the size of the other cells.
        deviations[deviations <= 1e-14 * np.abs(rows)] = np.nan
        typical = row_middles(deviations.T, 0.0)
        # The mean, since the columns in the largest units make up most of the objective.
        spread = min(typical.mean(), 1e4 * np.median(typical[typical > 0])) if typical.any() else 1
        spread = max(spread, 1e-30)
        unit = binary_scale(spread)
        probes = sample(M.shape[1], _SAMPLE_COLUMNS, rng)
        live = None
        if program.observed < M.size:
            live = sum_blocks(lambda block: (block == block).sum(axis=0), [M]) > 0
        return cls(unit * program.unit, columns / unit, float(spread / unit), probes, live)

    def fit(self, M: Any) -> Any:
        """A block of the first guess at L: each column's level plus each row's."""
        rows = row_middles(
            M[:, self.probes] / np.float64(self.unit) - self.columns[self.probes], 0.0
        )
        L = self.columns + rows[:, np.newaxis]
        if self.live_columns is None:
            return L
        # An empty row or column ends at 0, which may be far from any level.
        return np.where(((M == M).sum(axis=1) > 0)[:, np.newaxis] & self.live_columns, L, 0.0)

    def most_to_one_side(self, M: Any) -> list[Any]:
        """In a list, the largest net count of a row's cells that lie far to one side of `fit`."""
        R, far = M / np.float64(self.unit) - self.fit(M), _FAR * self.spread
        return [abs((far < R).sum(axis=1) - (-far > R).sum(axis=1)).max()]

    def directions(self, m: int) -> tuple[np.ndarray, np.ndarray]:
        """About the singular values and right vectors of that guess."""
        rows = np.stack([self.columns, np.full_like(self.columns, self.spread)]) * np.sqrt(m)
        _, sigma, Vt = np.linalg.svd(rows, full_matrices=False)
        return sigma, Vt


class Iterate:
    """W = L + τY for the tall form of a program, in float32 for as long as that resolves it."""

    def __init__(self, program: Program, start: Certificate | None, may_raise_nu: bool) -> None:
        self.program, self.M = program, program.tall(program.M)
        self.rng = np.random.default_rng(0)
        self.levels = Levels.of(program, self.rng)
        self.step_size = StepSize(program, self.levels.unit, self.levels.spread, start is not None)
        self.may_raise_nu = may_raise_nu and program.at_full_price() is not program
        self.T: Any = None
        self.rounded, self._least, self._stalls = False, math.inf, 0
        self.spectrum: Spectrum
        sigma, Vt = self._start_cold() if start is None else self._start_from(start)
        tau = self.step_size.tau
        # These directions are a guess, so none of them may count as the end of the rank.
        self._use(choose_sketch(np.maximum(sigma, 2 * tau), Vt, tau, self.W.dtype, self.rng))
        self._sketch_afresh()
        self.step_size.share_noise(self.spectrum)

    def _start_cold(self) -> tuple[np.ndarray, np.ndarray]:
        """Set W from the levels. Return about its singular values and right vectors."""
        sigma, Vt = self.levels.directions(len(self.M))
        if max(sum_blocks(self.levels.most_to_one_side, [self.M])) > _TWO_LEVELS * self.M.shape[1]:
            self.step_size.start_high()
        box = self.program.box * self.step_size.tau
        self.W = map_blocks(_cold_start, [self.M], self.levels, box, out=self._allocate(sigma))
        return sigma, Vt

    def _start_from(self, start: Certificate) -> tuple[np.ndarray, np.ndarray]:
        """The same, from an earlier split and its dual point."""
        program, unit, tau = self.program, self.levels.unit, self.step_size.tau
        U, Vt = program.tall_factors(start.split.U, start.split.Vt)
        s = start.split.s / unit
        blocks = [self.M, U, program.tall(start.split.S), program.tall(start.bound.Y)]
        operands = s[:, np.newaxis] * Vt, unit, tau * start.bound.factor
        self.W = map_blocks(_warm_start, blocks, *operands, out=self._allocate(s + tau))
        return s + tau, Vt

    def _allocate(self, sigma: np.ndarray) -> Any:
        """Room for a W with these singular values, in float32 if that resolves τ beside them."""
        single = self.M.size > _SMALL and sigma.max(initial=0) < 1e3 * self.step_size.tau
        return allocate(self.M, dtype=np.float32 if single else np.float64)

    def advance(self) -> Progress:
        """Take one step, and return what it showed of the state that it started from."""
        last, (progress, sums) = self.spectrum, self._sweep()
        self.step_size.adapt(progress)
        if self.may_raise_nu and progress.rough < _ROUGH:
            self._judge_cap()
            progress = replace(progress, gap=_ROUGH)
        # What rounding W alone would leave of the residual.
        size = math.sqrt(last.sigma @ last.sigma / sums.dual + 1) if sums.dual else 1.0
        eps = float(np.finfo(self.W.dtype).eps)
        self.rounded = progress.residual < 12 * eps * size or progress.gap < 5 * eps
        if self.rounded or self._has_stalled(progress.residual):
            self._to_float64()
        return progress

    def _sweep(self) -> tuple[Progress, Sums]:
        last, source, step_size = self.spectrum, self._source, self.step_size
        self._use(choose_sketch(last.sigma, last.Vt, step_size.threshold, self.W.dtype, self.rng))
        multipliers = last.multipliers(step_size.threshold, self.W.dtype)
        totals, sketched = sum_blocks(
            sweep_block,
            [self.M, self.W, source, self.T],
            multipliers,
            step_size.step(),
            self.sketch,
            writes=[self.W, self.T],
            min_rows=256,
        )
        self.spectrum = self.sketch.spectrum(sketched)
        sums = Sums(*totals.tolist())
        progress = step_size.read(sums, last.shrunk(step_size.threshold))
        step_size.last_tau = step_size.tau
        step_size.share_noise(self.spectrum)
        return progress, sums

    def _judge_cap(self) -> None:
        step_size, last, self.may_raise_nu = self.step_size, self.spectrum, False
        rank = len(last.shrunk(step_size.threshold))
        multipliers = last.multipliers(step_size.threshold, self.W.dtype)
        blocks = [self.M, self.W, self._source]
        if not _keeps_cap(self.program, rank, blocks, multipliers, step_size.step()):
            self.program = step_size.program = self.program.at_full_price()
            step_size.share_noise(last)

    def _has_stalled(self, residual: float) -> bool:
        """Whether the residual has stopped falling, near the answer."""
        if residual < 0.95 * self._least:
            self._least, self._stalls = residual, 0
        else:
            self._stalls += 1
        return self._stalls > _STALL and residual < 1e-3

    def _to_float64(self) -> None:
        """Go on in float64, if W is not in it yet."""
        if self.W.dtype != np.float64:
            last, self.rounded = self.spectrum, False
            self.W = copy_blocks(self.W, np.float64)
            self._use(choose_sketch(last.sigma, last.Vt, self.step_size.threshold, "f8", self.rng))
            self._sketch_afresh()

    def dual(self, gap: float) -> tuple[Any, float]:
        """A tall dual point that is about `gap` from feasible, and the present objective.

        While τ suits L, the dual point lags it by a digit or two. Tripling τ at each step
        makes that point feasible in a few, but spoils L, so those are taken on a copy.
        """
        fork = copy(self)
        fork.step_size = step_size = copy(self.step_size)
        fork.W = copy_blocks(self.W, self.W.dtype)
        fork.T = None if self.T is None else copy_blocks(self.T, self.T.dtype)
        history = []
        for _ in range(_MOST_DUAL_STEPS):
            step_size.increase()
            history.append(fork._sweep()[0])
            if history[-1].residual < gap / 4:
                break
        multipliers = fork.spectrum.multipliers(step_size.threshold, fork.W.dtype)
        operands = multipliers, step_size.step(), 1 / step_size.tau
        sum_blocks(_into_dual, [fork.M, fork.W, fork._source], *operands, writes=[fork.W])
        return fork.W, history[0].upper * self.levels.unit

    def into_split(self, tol: float) -> tuple[Split, Cost]:
        """The split, and its cost. W is given up to make room for S."""
        program, last, unit = self.program, self.spectrum, self.levels.unit
        s = last.shrunk(self.step_size.threshold)
        typical = program.norm / math.sqrt(self.M.size)
        # What is left of a part that is on its way to exactly 0.
        negligible = min(min(5e-7, tol / 2) * typical, 1e-4 * self.levels.spread * unit)
        rank = int(np.count_nonzero(s * unit > negligible))
        U, gram = left_vectors(self._source, last, rank)
        del self.W, self.T
        soft, negligible = self.step_size.soft * unit, 0.0 if program.radius else negligible
        return assemble(program, U, gram, s[:rank] * unit, last.Vt, soft, negligible)

    @property
    def _source(self) -> np.ndarray:
        return self.W if self.T is None else self.T

    def _use(self, sketch: Sketch) -> None:
        self.sketch = sketch
        if not sketch.keeps_T:
            self.T = None
        elif self.T is None or (self.T.shape[1], self.T.dtype) != (sketch.V.shape[1], self.W.dtype):
            self.T = allocate(self.W, sketch.V.shape[1], self.W.dtype)

    def _sketch_afresh(self) -> None:
        sums = sum_blocks(self.sketch.measure, [self.W, self.T], writes=[self.T])
        self.spectrum = self.sketch.spectrum(sums)


def _cold_start(M: Any, levels: Levels, box: float) -> np.ndarray:
    L = levels.fit(M)
    W = L.copy()
    advance(W, M, L, Step(1 / levels.unit, 1.0, box, 1.0, 0.0, 1.0))
    return W


def _warm_start(
    M: Any, U: Any, S: Any, Y: Any, right: np.ndarray, unit: float, tau: float
) -> np.ndarray:
    return np.where(np.isnan(M), U @ right, (M - S) / np.float64(unit)) + np.float64(tau) * Y


def _into_dual(
    M: Any, W: Any, source: Any, multipliers: Multipliers, step: Step, factor: float
) -> None:
    C = multiply(source, multipliers)
    read_box(C, M, W, step)
    np.multiply(C, factor, out=W)


def _keeps_cap(
    program: Program, rank: int, blocks: list[Any], multipliers: Multipliers, step: Step
) -> bool:
    """Whether nu keeps its cap: only where the dual point is mostly noise, and looks like it.

    The cap keeps noise out of L. But exact recovery needs room in ||Y||_F <= nu for L's and S's own
    dual point, and a capped nu takes a quarter of gross errors for noise. The limits are from
    planted problems. They are stricter than the short cut's, which has told errors from noise.

    `blocks` are the tall M, the state W, and the source that `multipliers` take to L.
    """
    totals, powers = sum_blocks(_powers, blocks, multipliers, step)
    free = Sums(*totals.tolist()).free
    # Each cell of S takes lam². Each component, and one to spare, takes 1, spread over the free
    # cells beyond those that its degrees of freedom use up.
    (m, n), rank = program.M.shape, rank + 1
    df = rank * (m + n - rank)
    if free <= df:
        return False
    taken = min(program.lam, 1) ** 2 * (program.observed - free)
    taken += rank * (m * n - df) / (free - df)
    size, mean, square, cube = (float(power) / free for power in powers)
    third, variance = cube - 3 * mean * square + 2 * mean**3, max(square - mean**2, 0)
    noisy = size > _EVEN * math.sqrt(square) and abs(third) < _SKEW * variance**1.5
    return noisy and taken < _CROWDED * program.nu**2


def _powers(
    M: Any, W: Any, source: Any, multipliers: Multipliers, step: Step
) -> tuple[Any, tuple[Any, ...]]:
    """A step's sums, and those of the size and the powers of the dual's cells inside the box."""
    C = multiply(source, multipliers)
    totals = read_box(C, M, W, step)
    C *= abs(C) < (1 - 1e-6) * step.box
    squares = C * C
    return totals, tuple(part.sum(dtype=np.float64) for part in (abs(C), C, squares, squares * C))
