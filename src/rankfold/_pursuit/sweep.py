"""One Douglas-Rachford step on one row block, fused with the sketch that the next step needs.

The state is the one matrix W = L + N + τY, where N is the noise. Thresholding W at τ/θ gives L,
and P = θ(W - L), which is τ times a point of the spectral ball. Clipping gives C, which is τ
times a point of the dual's box. W moves by C - P, so it rests where the two agree.
"""

from typing import Any, NamedTuple

import numpy as np

from rankfold._engine.cells import cellwise, clip, formula, where
from rankfold._pursuit.spectrum import Chain, Sketch, multiply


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
    M: Any, W: Any, source: Any, T: Any, chain: Chain, step: Step, sketch: Sketch
) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Advance W in place, and sketch the result."""
    return advance(W, M, multiply(source, chain), step), sketch.measure(W, T)


@formula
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
