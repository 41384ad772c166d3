"""One Douglas-Rachford step on one row block, fused with the sketch that the next step needs.

The state is the one matrix W = L + N + τY, where N is the noise. Thresholding W at τ/θ gives L,
and P = θ(W - L), which is τ times a point of the spectral ball. Clipping gives C, which is τ
times a point of the dual's box. W moves by C - P, so it rests where the two agree.
"""

from typing import NamedTuple

import numpy as np

from rankfold._engine.jit import kernel
from rankfold._pursuit.spectrum import Sketch, multiply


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
    M: np.ndarray,
    W: np.ndarray,
    source: np.ndarray,
    T: np.ndarray,
    chain: tuple[np.ndarray, ...],
    step: Step,
    sketch: Sketch,
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Advance W in place, and sketch the result."""
    return advance(M, W, multiply(source, chain), *step), sketch.measure(W, T)


@kernel
def advance(
    M: np.ndarray,
    W: np.ndarray,
    L: np.ndarray,
    scale: float,
    stretch: float,
    box: float,
    theta: float,
    soft: float,
    relaxation: float,
) -> np.ndarray:
    """Advance W, overwrite L with C, and return the `Sums`."""
    data, state, fit = M.reshape(-1), W.reshape(-1), L.reshape(-1)
    l1 = slack = noise = overlap = dual = free = residual = drift = 0.0
    for cell in range(data.size):
        low = np.float64(fit[cell])
        rest = state[cell] - low
        p, shift = stretch * theta * rest, (1 - theta) * rest
        misfit = data[cell] * scale - low
        seen = misfit == misfit
        misfit = misfit if seen else 0.0
        z = misfit - shift + p if seen else 0.0
        c = _clip(z, box)
        state[cell] = low + (shift + p + relaxation * (c - p))
        fit[cell] = c
        small = _clip(misfit, soft)
        spike = misfit - small
        l1 += abs(spike)
        # Kept apart from l1, since the difference of two sums would drown under one huge spike.
        slack += spike * ((box if spike > 0 else -box) - c)
        noise += small * small
        overlap += c * small
        dual += c * c
        free += 1.0 if seen & (c == z) else 0.0
        residual += (c - p) * (c - p)
        drift += (c - p) * (low + shift)
    return np.array([l1, slack, noise, overlap, dual, free, residual, drift])


@kernel
def _clip(value: float, limit: float) -> float:
    value = value if value < limit else limit
    return value if value > -limit else -limit
