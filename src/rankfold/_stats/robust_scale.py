"""A noise level that up to half of the values cannot move, without sorting them."""

import numpy as np

from rankfold._engine.jit import inlined, inner, kernel

# The variance of the logarithm of `robust_scale`, times the degrees of freedom.
SCALE_VARIANCE = 0.65


@inner
def robust_scale(values: np.ndarray) -> float:
    """The deviation about zero of values whose noise is near 1, ignoring NaN and up to half."""
    half = 0.0
    for value in values:
        half += 0.5 * (value == value)
    if half == 0:
        return 1.0
    # Bracketing the median by counting is several times faster than selecting it.
    scale = 1.0
    while within(values, scale)[0] < half and scale < 1e150:
        scale *= 2
    while scale > 1e-9 and within(values, scale / 2)[0] >= half:
        scale /= 2
    # Start from below: a window that takes in one outlier would widen to take in the rest.
    scale *= 0.6 if within(values, 0.7 * scale)[0] >= half else 0.85
    for _ in range(3):
        count, squares = within(values, 3 * scale)
        # Cutting a Gaussian at three deviations leaves this share of its variance.
        scale = max(np.sqrt(squares / (0.9733 * max(count, 1.0))), 1e-9)
    return scale


@inlined
def within(values: np.ndarray, limit: float) -> tuple[float, float]:
    """How many values lie within ±limit, and the sum of their squares."""
    count = squares = 0.0
    for j in range(len(values)):
        inside = abs(values[j]) <= limit
        count += 1.0 if inside else 0.0
        squares += values[j] * values[j] if inside else 0.0
    return count, squares


@kernel
def robust_scales(rows: np.ndarray, out: np.ndarray) -> None:
    """Write `robust_scale` of each row to `out`."""
    for i in range(len(rows)):
        out[i] = robust_scale(rows[i])
