"""Nonlinear shrinkage of a sample covariance: Ledoit and Wolf's quadratic-inverse formula (2022).

Sampling spreads eigenvalues apart. Each is replaced by an estimate of the true variance along its
own eigenvector, which draws it towards the eigenvalues near it and leaves a lone one almost alone.
"""

import math

import numpy as np

# The bandwidth's exponent, as its authors chose it.
_RATE = 0.35


def shrink_spectrum(values: np.ndarray, rows: float) -> np.ndarray:
    """Shrink the rising eigenvalues of so many `rows`, less one if their mean was taken off.

    Their sum is kept. Those that are zero for want of rows are raised. A zero that the rows do
    show, because some columns depend on others, stays zero.
    """
    p, most = len(values), max(math.floor(rows), 1)
    rank = int(np.count_nonzero(values > p * np.finfo(values.dtype).eps * values[-1]))
    shrunk = np.zeros(p)
    if not rank:
        return shrunk
    if rank < most:
        p, most = (rank, most) if p <= most else (p, rank)
    inverses = values[-1] / values[-min(rank, most) :].astype(np.float64)
    ratio = p / most
    width = (min(ratio, 1 / ratio) ** 2 / p) ** _RATE
    apart = 1 - inverses[:, np.newaxis] / inverses
    # The Stieltjes transform of the smoothed spectrum, in its real and imaginary parts.
    kernel = 1 / (apart**2 + width**2)
    pull, density = (apart * kernel).mean(axis=1), width * kernel.mean(axis=1)
    share = min(ratio, 1)
    squares = (1 - share + share * pull) ** 2 + (share * density) ** 2
    if ratio > 1:
        shrunk[:] = 1 / ((ratio - 1) * inverses.mean())
    shown = 1 / (inverses * squares)
    # With about as many rows as columns, the k-th eigenvalue is about (k + |rows − p|/2)² times a
    # constant. The first few are then over a bandwidth apart, and take their neighbour's estimate.
    lone = min(int(2 * p**_RATE - abs(most - p) / 2), (len(shown) - 1) // 2)
    if lone > 0:
        shown[:lone] = shown[:lone].clip(shown[lone])
        shrunk = shrunk.clip(shown[lone])
    shrunk[-len(shown) :] = shown
    # The estimates are noisy, and the true values rise. Sorting can only bring the two closer.
    shrunk.sort()
    return shrunk * (values.sum() / shrunk.sum())
