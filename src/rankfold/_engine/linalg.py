"""Linear algebra that several solvers share. It calls NumPy's BLAS only, never SciPy's."""

import math
from typing import Any

import numpy as np

from rankfold._core.matrix import largest_cell


def binary_scale(magnitude: float) -> float:
    """A power of two near `magnitude`: dividing by it is exact, and keeps squares in range."""
    return math.ldexp(1.0, math.frexp(magnitude)[1] - 1) if magnitude > 0 else 1.0


def sum_of_squares(block: Any) -> Any:
    """In float64, with no copy. In memory, each row is summed in its own precision."""
    if isinstance(block, np.ndarray):
        return np.vecdot(block, block).sum(dtype=np.float64)
    return block.sum_of_squares()


@np.errstate(over="ignore")
def norm_and_count(M: Any) -> tuple[list[float], float]:
    """The Frobenius norm of a block's known cells, in a list for `math.hypot`, and their number."""
    M = M.astype(np.float64, copy=False)
    if 1e-200 < (squares := float(np.vdot(M, M))) < math.inf:
        return [math.sqrt(squares)], M.size
    seen, unit = M == M, binary_scale(largest_cell(M))
    M = np.where(seen, M / unit, 0)
    return [unit * math.sqrt(np.vdot(M, M))], float(seen.sum())


def peak_signs(Vt: np.ndarray) -> np.ndarray:
    """The sign of each row's peak: the first entry near it, so that rounding decides no tie."""
    sizes = np.abs(Vt)
    peaks = (sizes >= 0.999 * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    return np.copysign(1, Vt[np.arange(len(Vt)), peaks])


def fix_signs(U: np.ndarray, Vt: np.ndarray) -> None:
    """Flip pairs of singular vectors in place, so that each row of Vt peaks above zero."""
    signs = peak_signs(Vt)
    U *= signs
    Vt *= signs[:, np.newaxis]
