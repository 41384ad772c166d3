"""A candidate answer: the low-rank part, kept factored, and the sparse part."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Split:
    """L = U diag(s) Vt, a singular value decomposition in float64, and S, 0 where M is missing."""

    U: np.ndarray
    s: np.ndarray
    Vt: np.ndarray
    S: np.ndarray

    def low_rank(self) -> np.ndarray:
        """L, in the data's precision."""
        return (self.U @ (self.s[:, np.newaxis] * self.Vt)).astype(self.S.dtype, copy=False)
