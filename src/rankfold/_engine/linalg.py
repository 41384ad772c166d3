"""Linear algebra that several solvers share. It calls NumPy's BLAS only, never SciPy's."""

import math

import numpy as np


def binary_scale(magnitude: float) -> float:
    """A power of two near `magnitude`: dividing by it is exact, and keeps squares in range."""
    return math.ldexp(1.0, math.frexp(magnitude)[1] - 1) if magnitude > 0 else 1.0


def fix_signs(U: np.ndarray, Vt: np.ndarray) -> None:
    """Flip pairs of singular vectors in place, so that each row of Vt peaks above zero."""
    sizes = np.abs(Vt)
    # The first entry near the peak, so that rounding cannot decide a tie.
    peaks = np.argmax(sizes >= 0.999 * sizes.max(axis=1, keepdims=True), axis=1)
    signs = np.copysign(1, Vt[np.arange(len(Vt)), peaks])
    U *= signs
    Vt *= signs[:, np.newaxis]
