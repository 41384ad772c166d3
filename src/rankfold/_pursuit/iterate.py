"""The solver's state: W in row blocks, and the passes that advance it and read answers off it."""

import math
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._engine.blocks import allocate, copy_blocks, map_blocks, sum_blocks
from rankfold._pursuit.assembly import assemble, left_vectors
from rankfold._pursuit.cap import ROUGH, keeps_cap
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.primal import Cost
from rankfold._pursuit.program import Program
from rankfold._pursuit.spectrum import Chain, Sketch, Spectrum, choose_sketch, multiply
from rankfold._pursuit.split import Split
from rankfold._pursuit.start import Levels
from rankfold._pursuit.sweep import Step, Sums, advance, read_box, sweep_block
from rankfold._pursuit.tuning import Reading, Tuner

# Below this many cells the calls cost more than the arithmetic, and float32 gains nothing.
_SMALL = 2**14
# Steps without a smaller residual, near the answer, after which float32 is taken to be the cause.
_STALL = 20
_MOST_SOARING = 12


class Iterate:
    """W = L + τY for the tall form of a program, in float32 for as long as that resolves it."""

    def __init__(self, program: Program, start: Certificate | None, may_raise_nu: bool) -> None:
        self.program, self.M = program, program.tall(program.M)
        self.rng = np.random.default_rng(0)
        self.levels = Levels.of(program, self.rng)
        self.tuner = Tuner(program, self.levels.unit, self.levels.spread, start is not None)
        self.may_raise_nu = may_raise_nu and program.at_full_price() is not program
        self.T: Any = None
        self.rounded, self._least, self._stalls = False, math.inf, 0
        self.spectrum: Spectrum
        if start is None:
            sigma, Vt = self.levels.directions(len(self.M))
        else:
            U, Vt = program.tall_factors(start.split.U, start.split.Vt)
            sigma = start.split.s / self.levels.unit + self.tuner.tau
        tau = self.tuner.tau
        coarse = self.M.size > _SMALL and sigma.max(initial=0) < 1e3 * tau
        self.W = allocate(self.M, dtype=np.float32 if coarse else np.float64)
        if start is None:
            map_blocks(_cold_start, [self.M], self.levels, program.box * tau, out=self.W)
        else:
            right = (sigma - tau)[:, np.newaxis] * Vt
            blocks = [self.M, U, program.tall(start.split.S), program.tall(start.bound.Y)]
            map_blocks(
                _warm_start, blocks, right, self.levels.unit, tau * start.bound.factor, out=self.W
            )
        # These directions are a guess, so none of them may count as the end of the rank.
        self._use(choose_sketch(np.maximum(sigma, 2 * tau), Vt, tau, self.W.dtype, self.rng))
        self._sketch_afresh()
        self.tuner.share_noise(self.spectrum)

    def advance(self) -> Reading:
        """Take one step, and return what it showed of the state that it started from."""
        last, (reading, sums) = self.spectrum, self._sweep()
        self.tuner.adapt(reading)
        if self.may_raise_nu and reading.rough < ROUGH:
            self._judge_cap()
            reading = replace(reading, gap=ROUGH)
        # What rounding W alone would leave of the residual.
        size = math.sqrt(last.sigma @ last.sigma / sums.dual + 1) if sums.dual else 1.0
        eps = float(np.finfo(self.W.dtype).eps)
        self.rounded = reading.residual < 12 * eps * size or reading.gap < 5 * eps
        if self.rounded or (self.W.dtype == np.float32 and self._outgrows_float32(reading)):
            self.refine()
        return reading

    def _sweep(self) -> tuple[Reading, Sums]:
        last, source, tuner = self.spectrum, self._source, self.tuner
        self._use(choose_sketch(last.sigma, last.Vt, tuner.threshold, self.W.dtype, self.rng))
        chain = last.multipliers(tuner.threshold, self.W.dtype)
        totals, sketched = sum_blocks(
            sweep_block,
            [self.M, self.W, source, self.T],
            chain,
            tuner.step(),
            self.sketch,
            writes=[self.W, self.T],
            min_rows=256,
        )
        self.spectrum = self.sketch.spectrum(sketched)
        sums = Sums(*totals.tolist())
        reading = tuner.read(sums, last.shrunk(tuner.threshold))
        tuner.last_tau = tuner.tau
        tuner.share_noise(self.spectrum)
        return reading, sums

    def _judge_cap(self) -> None:
        tuner, last, self.may_raise_nu = self.tuner, self.spectrum, False
        rank = len(last.shrunk(tuner.threshold))
        chain = last.multipliers(tuner.threshold, self.W.dtype)
        if not keeps_cap(self.program, rank, [self.M, self.W, self._source], chain, tuner.step()):
            self.program = tuner.program = self.program.at_full_price()
            tuner.share_noise(last)

    def _outgrows_float32(self, reading: Reading) -> bool:
        """Whether rounding in the sketch holds the residual up."""
        self._stalls = 0 if reading.residual < 0.95 * self._least else self._stalls + 1
        self._least = self._least if self._stalls else reading.residual
        # A Gram matrix squares the ratio of its largest value to those at the threshold.
        ratio = self.spectrum.sigma[self.sketch.dominant :].max(initial=0) / self.tuner.threshold
        floor = 0.0 if self.sketch.keeps_T else 0.15 * float(np.finfo(np.float32).eps) * ratio**2
        return reading.residual < (1e-3 if self._stalls > _STALL else floor)

    def refine(self) -> None:
        """Go on in float64."""
        if self.W.dtype != np.float64:
            last, self.rounded = self.spectrum, False
            self.W = copy_blocks(self.W, np.float64)
            self._use(choose_sketch(last.sigma, last.Vt, self.tuner.threshold, "f8", self.rng))
            self._sketch_afresh()

    def dual(self, gap: float) -> tuple[Any, float]:
        """A tall dual point that is about `gap` from feasible, and the present objective.

        While τ suits L, the dual point lags it by a digit or two. A soaring τ makes that point
        feasible in a few steps, but spoils L, so those are taken on a copy.
        """
        fork = copy(self)
        fork.tuner = tuner = copy(self.tuner)
        fork.W = copy_blocks(self.W, self.W.dtype)
        fork.T = None if self.T is None else copy_blocks(self.T, self.T.dtype)
        readings = []
        for _ in range(_MOST_SOARING):
            tuner.soar()
            readings.append(fork._sweep()[0])
            if readings[-1].residual < gap / 2:
                break
        chain = fork.spectrum.multipliers(tuner.threshold, fork.W.dtype)
        operands = chain, tuner.step(), 1 / tuner.tau
        sum_blocks(_into_dual, [fork.M, fork.W, fork._source], *operands, writes=[fork.W])
        return fork.W, readings[0].upper * self.levels.unit

    def into_split(self, tol: float) -> tuple[Split, Cost]:
        """The split, and its cost. W is given up to make room for S."""
        program, last, unit = self.program, self.spectrum, self.levels.unit
        s = last.shrunk(self.tuner.threshold)
        # What is left of a part that is on its way to exactly 0.
        typical = program.norm / math.sqrt(self.M.size)
        dust = min(min(5e-7, tol / 2) * typical, 1e-4 * self.levels.spread * unit)
        rank = int(np.count_nonzero(s * unit > dust))
        U, gram = left_vectors(self._source, last, rank)
        del self.W, self.T
        soft, dust = self.tuner.soft * unit, 0.0 if program.radius else dust
        return assemble(program, U, gram, s[:rank] * unit, last.Vt, soft, dust)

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
    M: Any,
    U: Any,
    S: Any,
    Y: Any,
    right: np.ndarray,
    unit: float,
    tau: float,
) -> np.ndarray:
    return np.where(np.isnan(M), U @ right, (M - S) / np.float64(unit)) + np.float64(tau) * Y


def _into_dual(M: Any, W: Any, source: Any, chain: Chain, step: Step, factor: float) -> None:
    C = multiply(source, chain)
    read_box(C, M, W, step)
    np.multiply(C, factor, out=W)
