"""The convex program: minimise ||L||_* + lam ||S||_1 over the observed cells of M.

With R = M - L - S, and Y in the spectral ball, within ±lam, and 0 where M is missing:

    noise    primal                  dual
    δ >= 0   ||R||_F <= δ            maximise <Y, M> - δ ||Y||_F
    "auto"   + nu ||R||_F            maximise <Y, M>, with ||Y||_F <= nu

lam = inf forbids S, which leaves nuclear-norm completion.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.settings import check_memory, check_number
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.linalg import binary_scale


@dataclass(frozen=True, eq=False)
class Program:
    """One instance of the program. NaN marks the missing cells of M."""

    M: np.ndarray
    lam: float
    noise: float | str

    @classmethod
    def of(cls, M: np.ndarray, lam: Any = None, noise: Any = "auto") -> Program:
        """Check the settings, and copy M so that its long side is cut into contiguous blocks."""
        if not isinstance(noise, str):
            noise = check_number("noise", noise, ends="[)")
        elif noise != "auto":
            raise InputError(f'noise must be "auto" or a number of at least 0, not {noise!r}.')
        if lam is not None:
            lam = check_number("lam", lam, ends="(]")
        check_memory(
            M.size * (2 * M.itemsize + 12),
            f"Pursuit on a {M.shape[0]:,}×{M.shape[1]:,} matrix",
            "Fit on a sample of the rows, and fold in the rest.",
        )
        M = np.array(M, order="F" if len(M) < M.shape[1] else "C")
        observed = M.size - np.count_nonzero(np.isnan(M))
        if not observed:
            raise InputError("Every cell is missing, so there is nothing to fit.")
        if lam is None:
            # 1/sqrt(max(m, n)), with the long side counted in observed cells.
            lam = math.sqrt(min(M.shape) / max(observed, min(M.shape)))
        return cls(M, lam, noise)

    @property
    def radius(self) -> float:
        """The bound δ on the residual; 0 in the square-root form, which prices it instead."""
        return 0.0 if isinstance(self.noise, str) else self.noise

    @property
    def nu(self) -> float:
        """The price of the residual; infinite in the forms that bound it instead."""
        return math.sqrt(min(self.M.shape) / 2) if self.noise == "auto" else math.inf

    @property
    def box(self) -> float:
        """lam, kept finite: no dual point has a cell above 1, so a wider box changes nothing."""
        return min(self.lam, 2.0)

    @property
    def wide(self) -> bool:
        return len(self.M) < self.M.shape[1]

    def tall(self, matrix: np.ndarray) -> np.ndarray:
        """Turn a matrix of M's shape so that it is tall, or turn it back."""
        return matrix.T if self.wide else matrix

    def tall_factors(self, U: np.ndarray, Vt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `tall`, for the two factors of such a matrix."""
        return (Vt.T, U.T) if self.wide else (U, Vt)

    @cached_property
    def observed(self) -> int:
        return self.M.size - int(np.count_nonzero(np.isnan(self.M)))

    @cached_property
    def unit(self) -> float:
        """A power of two near M's largest cell, in which squares stay in range."""
        high = np.fmax.reduce(self.M, axis=None, initial=0)
        return binary_scale(float(max(high, -np.fmin.reduce(self.M, axis=None, initial=0))))

    @cached_property
    def norm(self) -> float:
        """The Frobenius norm of the observed cells."""
        return self.unit * math.sqrt(sum_blocks(_squares, [self.tall(self.M)], 1 / self.unit))


def _squares(M: np.ndarray, scale: float) -> float:
    return float(np.nansum(np.square(M * scale, dtype=np.float64)))
