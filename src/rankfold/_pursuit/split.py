"""A candidate answer: the low-rank part, kept factored, and the sparse part."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfold._engine.blocks import allocate, map_blocks


@dataclass(frozen=True, eq=False)
class Split:
    """L = U diag(s) Vt, a singular value decomposition in float64, and S, 0 where M is missing."""

    U: Any
    s: np.ndarray
    Vt: Any
    S: Any

    def low_rank(self) -> Any:
        """L, in the data's precision."""
        if len(self.U) < self.Vt.shape[1]:
            return Split(self.Vt.T, self.s, self.U.T, self.S.T).low_rank().T
        right = self.s[:, np.newaxis] * self.Vt
        return map_blocks(np.matmul, [self.U], right, out=allocate(self.S, dtype=self.S.dtype))
