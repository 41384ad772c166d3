"""One step of relaxed Douglas-Rachford splitting, and the choice of its step size τ.

The state is the one matrix W = L + N + τY, where N is the noise. A step is

    L = W, with its singular values shrunk by τ/θ
    P = θ (W − L)                     τ times a point of the spectral ball
    C = clip(M − L − N + P, ±lam τ)   τ times a point of the dual's box, with N = (1 − θ)(W − L)
    W = W + relaxation (C − P)

so W rests where the two points agree. The pass that takes it also sketches the next step's L.

A small τ makes L fit the data; a large one lets L travel and makes the dual feasible. Each step
reports what either fault would cost in the duality gap, and τ moves to keep them equal. The
constants come from a search over unlike matrices, where the iteration count was flat around them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rankfold._engine.cells import cellwise, clip, where
from rankfold._engine.jit import inlined
from rankfold._pursuit.program import Program
from rankfold._pursuit.sketch import Multipliers, Sketch, Spectrum, multiply


class Step(NamedTuple):
    """The scalars of one step."""

    scale: float  # takes M to the solver's units
    stretch: float  # this step's τ over the last one's
    box: float  # lam τ
    theta: float  # the share of W - L that is not noise
    soft: float  # the misfit beyond which a cell goes to S
    relaxation: float


class Sums(NamedTuple):
    """What a step adds up over the cells, with M - L split into S and the noise N."""

    l1: float  # |S|
    slack: float  # how far C is from the box's edge, where S is not 0
    noise: float  # N²
    overlap: float  # C N
    dual: float  # C²
    free: float  # observed cells inside the box
    residual: float  # (C - P)²
    drift: float  # (C - P) L


def sweep_block(
    M: Any, W: Any, source: Any, T: Any, multipliers: Multipliers, step: Step, sketch: Sketch
) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Advance W in place, and sketch the result."""
    return advance(W, M, multiply(source, multipliers), step), sketch.measure(W, T)


@inlined
def _reflect(step: Step, W: Any, M: Any, L: Any) -> tuple[Any, ...]:
    """One cell's P and C, its noise as the spectrum sees it, and the terms of the `Sums`."""
    rest = W - L
    P, shift = step.stretch * step.theta * rest, (1 - step.theta) * rest
    seen = M == M
    misfit = where(seen, M * step.scale - L, 0.0)
    Z = where(seen, misfit - shift + P, 0.0)
    C, N = clip(Z, step.box), clip(misfit, step.soft)
    S, move = misfit - N, C - P
    # Summed apart from |S|, since the difference of two sums would drown under one huge spike.
    slack = S * (where(S > 0, step.box, -step.box) - C)
    free = where(seen & (C == Z), 1.0, 0.0)
    return P, C, shift, (abs(S), slack, N * N, C * N, C * C, free, move * move, move * (L + shift))


def _advance(step: Step, W: Any, M: Any, L: Any) -> tuple[Any, tuple[Any, ...]]:
    P, C, shift, terms = _reflect(step, W, M, L)
    return L + (shift + P + step.relaxation * (C - P)), terms


def _read_box(step: Step, L: Any, M: Any, W: Any) -> tuple[Any, tuple[Any, ...]]:
    _, C, _, terms = _reflect(step, W, M, L)
    return C, terms


advance = cellwise(_advance)
# Takes no step, and overwrites L with C.
read_box = cellwise(_read_box)


@dataclass(frozen=True)
class Progress:
    """What one step shows. Its gaps are estimates, which prove nothing."""

    upper: float  # the objective, in the solver's units
    gap: float
    unrest: float  # where an offset or a huge spike swamps the objective, the gap without it
    rough: float  # the gap, were the dual point taken as it stands
    balance: float  # the part that a larger τ would close, over the part that a smaller one would
    residual: float  # ||C - P|| / ||C||
    exact: bool  # whether L fits more cells than its degrees of freedom can explain
    noisy: bool  # whether the residual is too large a part of the objective to vanish


def reference_objective(program: Program, spread: float, noise: float = 0.0) -> float:
    """A hundred times the objective of pure noise with this spread, which no offset or huge cell
    can inflate. A residual of norm `noise` that is large enough to hold such cells sets it itself.
    """
    return 100 * math.sqrt(min(program.M.shape)) * max(spread * math.sqrt(program.observed), noise)


class StepSize:
    """Holds τ, θ and the relaxation from one step to the next."""

    def __init__(self, program: Program, unit: float, spread: float, warm: bool) -> None:
        self.program, self.unit, self.spread = program, unit, spread
        self.m, self.n = program.tall(program.M).shape
        self.radius = program.radius / unit
        # About the objective of a matrix of pure noise with this spread.
        self.bulk = spread * math.sqrt(program.observed * self.n)
        self.tau = max((1 if warm else 10) * self.bulk / self.n, self.radius / math.sqrt(self.n))
        self.last_tau = self.tau
        self.theta, self.relaxation = 1.0, 1.2
        self._balance = self._exact_weight = 1.0
        self._residuals: list[float] = []

    def start_high(self) -> None:
        """Before the first step, for a matrix in which some rows have two levels.

        The objective is nearly flat between them, and L crosses at a speed in proportion to τ.
        That is best done first, while the rank is low and steps are cheap. Less of the later drift
        is then travel, so it counts for less.
        """
        self.tau = self.last_tau = 15 * self.tau
        self._exact_weight = 0.35

    @property
    def threshold(self) -> float:
        """What is taken off the singular values of the current W."""
        return self.last_tau / self.theta

    @property
    def soft(self) -> float:
        """The misfit beyond which a cell goes to S."""
        lam = self.program.lam
        return lam * (self.threshold - self.last_tau) if lam <= 1 else math.inf

    def step(self) -> Step:
        stretch, box = self.tau / self.last_tau, self.program.box * self.tau
        return Step(1 / self.unit, stretch, box, self.theta, self.soft, self.relaxation)

    def read(self, sums: Sums, s: np.ndarray) -> Progress:
        """Price the step just taken, whose L had the singular values s.

        The gap has a `primal` part, which a smaller τ would close, and a `dual` part, from the
        dual point's infeasibility, which a larger one would.
        """
        values = s.tolist()
        nuclear_norm, rank = sum(values), len(values)
        loss, primal = self._loss_and_primal_gap(sums)
        upper = max(nuclear_norm + loss, 1e-300)
        residual = math.sqrt(sums.residual / sums.dual) if sums.dual else 1.0
        drift = abs(sums.drift) / self.tau
        # The drift changes sign now and then, when the residual is the better guide.
        floor = 0.01 * residual * min(self.bulk, upper)
        # A large offset swells the top value and its drift, though it costs L nothing.
        swelling = max(1, nuclear_norm / (10 * (self.bulk + sum(values[1:]))))
        dual = floor + drift / swelling

        df = rank * (self.m + self.n - rank)
        exact = self.theta == 1 and sums.free > 1.3 * df
        balance = min(self._dual_weight(exact) * dual / primal, 30) if primal else 30

        noise = math.sqrt(sums.noise) if self.theta < 1 else 0.0
        reference = reference_objective(self.program, self.spread, noise)
        unrest = (primal + dual) / reference
        # An objective that is not swamped is some twentieth of the reference.
        rough = max((primal + drift + floor) / upper + 0.01 * residual, 20 * unrest)
        # Increasing τ for the dual point takes away most of the dual part.
        gap = (primal + 0.35 * floor + 0.06 * dual) / upper
        unrest *= upper > reference
        noisy = noise * math.sqrt(sums.dual) / self.tau > 30 * (primal + dual)
        return Progress(upper, max(gap, unrest), unrest, rough, balance, residual, exact, noisy)

    def _dual_weight(self, exact: bool) -> float:
        """What the gap's dual part counts for beside its primal part, in each form."""
        if self.theta < 1:
            return 0.15
        if self.program.lam > 1:
            return 2.0
        return self._exact_weight if exact else 0.5

    def adapt(self, progress: Progress) -> None:
        """Set the next step's scalars."""
        self._residuals.append(progress.residual)
        self._balance = (self._balance + progress.balance) / 2
        spiral = self._spiral() if progress.exact else 0.0
        self.relaxation = 1.8 - 0.55 * spiral
        # The changes fade, so that the convergence of a fixed step takes over.
        pace = 0.12 / (1 + len(self._residuals) / 200)
        self.tau *= max(self._balance**pace, 0.7)
        # N moves by about τ a step, so τ must keep up with the part of the threshold that is noise.
        self.tau = max(self.tau, min((self.threshold - self.last_tau) / 2, 3 * self.last_tau))

    def increase(self) -> None:
        """Set the next step to care far more for the dual point than the last did."""
        self.tau, self.relaxation = 3 * self.last_tau, 1.5

    def share_noise(self, spectrum: Spectrum) -> None:
        """Set θ for a W with this spectrum.

        The noise term is a function of the dual's singular values, like the spectral ball, so
        it needs no pass over the cells. At the threshold t = τ/θ, the squared norm of W - L is
        the least over r of below[r] + r t².
        """
        if self.program.noise == 0:
            return
        below = np.full(len(spectrum.sigma) + 1, spectrum.tail)
        below[-2::-1] += (spectrum.sigma[::-1] ** 2).cumsum()
        ranks, tau = np.arange(len(below)), self.last_tau
        if not self.radius:
            # ||P|| <= nu τ
            most = math.ceil(self.program.nu**2)
            threshold = math.sqrt((below[:most] / (self.program.nu**2 - ranks[:most])).min())
            self.theta = tau / max(threshold, tau)
            return
        # ||N|| = δ. N grows with t, so the values at which it is already too large are the rank.
        sigma = spectrum.sigma[spectrum.sigma > tau]
        norms = np.sqrt(below[: len(sigma)] + ranks[: len(sigma)] * sigma**2) * (1 - tau / sigma)
        rank = int(np.count_nonzero(norms > self.radius))
        low, high, rest = 1e-12, 1.0, float(below[rank])
        for _ in range(60):
            theta = (low + high) / 2
            too_large = (1 - theta) * math.sqrt(rest + rank * (tau / theta) ** 2) > self.radius
            low, high = (theta, high) if too_large else (low, theta)
        self.theta = high

    def _loss_and_primal_gap(self, sums: Sums) -> tuple[float, float]:
        """What M - L adds to the objective, and how much of that the dual does not account for."""
        noise, dual = math.sqrt(sums.noise), math.sqrt(sums.dual) / self.tau
        loss = self.program.box * sums.l1
        misfit = max((sums.slack - sums.overlap) / self.tau + dual * noise, 0.0)
        if self.program.noise == "auto":
            unspent = max(self.program.nu - dual, 0) * noise if self.theta == 1 else 0.0
            return loss + self.program.nu * noise, misfit + unspent
        if self.program.lam <= 1:
            # To first order, what moving the residual to its bound will change in S.
            over = noise - self.radius
            second_order = dual * over**2 / max(noise, self.radius, 1e-300)
            return loss + dual * over, misfit + second_order
        repair = math.sqrt(self.n) * max(noise - self.radius, 0)
        return repair, misfit + repair + dual * max(self.radius - noise, 0)

    def _spiral(self) -> float:
        """From 0, where W drifts and over-relaxing helps, to 1, where it spirals in and that hurts.

        With relaxation a, a step keeps 1 - a(2 - a) sin² of the squared residual, where the angle
        is the one between the two constraints.
        """
        if len(self._residuals) < 4 or not self._residuals[-3]:
            return 1.0
        kept, a = self._residuals[-1] / self._residuals[-3], self.relaxation
        return min(max(((1 - kept) / (a * (2 - a)) - 0.1) / 0.3, 0), 1)
