"""The leading singular triplets of a tall matrix that is seen one row block at a time.

A `Sketch` says what to add up over the blocks of W, and turns that sum into a `Spectrum`. The
Gram sketch, W'W, is exact. The subspace sketch is one warm-started step of subspace iteration: the
SVD of Q Q'W, where Q spans W V for the last step's V. That is cheaper while the rank is low.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfold._core.elsewhere import keep
from rankfold._engine.linalg import sum_of_squares, whitener

# A Gram matrix resolves singular values down to the largest over this ratio, by item size.
_GRAM_RANGE = {4: 1e2, 8: 1e4}
# Below this width the Gram sketch costs too little to be worth replacing.
_NARROW = 48

_NOTHING = np.zeros(0)

# The thresholded matrix is `source @ first @ second`.
Multipliers = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Spectrum:
    """Singular values and right vectors, and the sum of the squares of the values left out.

    The left vectors are `source @ left`, where the source is the sketch's: T if kept, else W.
    Large vectors stay on the device, if there is one.
    """

    left: np.ndarray
    sigma: np.ndarray
    Vt: np.ndarray
    tail: float

    def shrunk(self, threshold: float) -> np.ndarray:
        """The singular values that remain after thresholding."""
        return self.sigma[self.sigma > threshold] - threshold

    def multipliers(self, threshold: float, dtype: Any) -> Multipliers:
        """What takes the source to the matrix with its singular values shrunk by `threshold`."""
        s = self.shrunk(threshold)
        first, second = self.left[:, : len(s)] * s, self.Vt[: len(s)]
        return first.astype(dtype, order="C"), second.astype(dtype, order="C")


def multiply(source: Any, multipliers: Multipliers) -> Any:
    first, second = multipliers
    return source @ first @ second


@dataclass(frozen=True)
class Sketch:
    """With T = W V: T'T, T'W, and either W'W or (where T is kept) just its trace.

    The first `dominant` directions of V are taken out of W first, lest they drown the rest.
    """

    V: np.ndarray
    dominant: int
    keeps_T: bool

    def measure(self, W: np.ndarray, T: Any) -> tuple[np.ndarray, ...]:
        """One block's summand. Its rows of T are filled in, where T is kept."""
        if not (self.keeps_T or self.dominant):
            return _NOTHING, _NOTHING, keep((W.T @ W).astype(np.float64, copy=False))
        T, rest = W @ self.V if T is None else np.matmul(W, self.V, out=T), W
        if self.dominant:
            rest = T[:, : self.dominant] @ self.V[:, : self.dominant].T
            np.subtract(W, rest, out=rest)
        squares = sum_of_squares(rest) if self.keeps_T else rest.T @ rest
        sums = [part.astype(np.float64, copy=False) for part in (T.T @ T, T.T @ rest, squares)]
        return sums[0], keep(sums[1]), keep(sums[2])

    def spectrum(self, sums: tuple[np.ndarray, ...]) -> Spectrum:
        inner, cross, squares = sums
        taken = self.V[:, : self.dominant].T
        if not self.keeps_T:
            if self.dominant:
                half = taken.T @ (cross + inner @ taken / 2)
                squares = squares + half + half.T
            sigma, V = _roots(squares)
            return Spectrum(V / np.where(sigma > 0, sigma, 1), sigma, V.T, 0.0)
        # With Q = T E orthonormal, the triplets are those of Q Q'W = Q B.
        E = whitener(inner, float(np.finfo(self.V.dtype).eps))
        B = E.T @ cross
        if self.dominant:
            squares = squares - float(sum_of_squares(B))
            B = B + E.T @ inner[:, : self.dominant] @ taken
        sigma, rotation = _roots(B @ B.T)
        tail = max(float(squares - (0 if self.dominant else sigma @ sigma)), 0.0)
        if sigma[0] < _GRAM_RANGE[8] * sigma[-1]:
            Vt = (rotation / sigma).T @ B
        else:
            rotation, sigma, Vt = np.linalg.svd(B, full_matrices=False)
        return Spectrum(E @ rotation, sigma, Vt, tail)


def choose_sketch(
    sigma: np.ndarray, Vt: np.ndarray, threshold: float, dtype: Any, rng: np.random.Generator
) -> Sketch:
    """The cheapest sketch that will resolve a matrix like the one with these leading pairs."""
    n, top = Vt.shape[1], sigma[0] if len(sigma) else 0.0
    resolved = _GRAM_RANGE[np.dtype(dtype).itemsize] * threshold
    if n <= _NARROW and top <= resolved:
        return Sketch(Vt[:0].T.astype(dtype), 0, keeps_T=False)
    rank, dominant = (int(np.count_nonzero(sigma > bar)) for bar in (threshold, resolved))
    # NumPy multiplies by a single column without BLAS.
    dominant = min(2, len(sigma)) if dominant == 1 else dominant
    # Values just under the threshold slow a power step down, unless it carries them too.
    near = int(np.count_nonzero(sigma > 0.85 * threshold))
    width = near + max(8, near // 6)
    if rank == len(sigma):
        # The rank may be far higher.
        width = max(2 * rank, 16)
    if (n <= _NARROW or width > n / 2) and top < _GRAM_RANGE[8] * threshold:
        return Sketch(Vt[:dominant].T.astype(dtype, order="C"), dominant, keeps_T=False)
    V = directions(Vt, min(width, n), rng)
    return Sketch(V.astype(dtype, order="C"), dominant, keeps_T=True)


def directions(Vt: np.ndarray, width: int, rng: np.random.Generator) -> np.ndarray:
    """The first `width` right vectors as columns, made up with random ones if there are too few."""
    V, n = Vt[:width].T, Vt.shape[1]
    if extra := width - V.shape[1]:
        fresh = rng.standard_normal((n, extra)) / np.sqrt(n)
        V = np.hstack([V, fresh - V @ (V.T @ fresh)])
    return V


def _roots(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The singular values, largest first, and right vectors of a matrix with this Gram matrix."""
    values, vectors = np.linalg.eigh(gram)
    return np.sqrt(np.maximum(values[::-1], 0)), vectors[:, ::-1].copy()
