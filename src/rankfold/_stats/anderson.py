"""Anderson mixing, which speeds a fixed-point iteration that creeps along a few directions."""

from __future__ import annotations

import numpy as np


class Anderson:
    """Remembers the last `memory` results beside the latest, and the steps that led to them."""

    def __init__(self, memory: int) -> None:
        self.memory = memory
        self._results: list[np.ndarray] = []
        self._steps: list[np.ndarray] = []

    def mix(self, result: np.ndarray, step: np.ndarray, *, restart: bool) -> np.ndarray:
        """The affine mixture of the results whose mixed step is the shortest."""
        kept = slice(0) if restart else slice(-self.memory, None)
        results, steps = self._results[kept], self._steps[kept]
        self._results, self._steps = [*results, result.ravel()], [*steps, step.ravel()]
        if not steps:
            return result
        changes = np.array(steps) - step.ravel()
        lengths = np.sqrt(np.vecdot(changes, changes)) + 1e-300
        changes /= lengths[:, np.newaxis]
        gram = changes @ changes.T + 1e-10 * np.eye(len(changes))
        shares = np.linalg.solve(gram, changes @ step.ravel()) / lengths
        return result - (shares @ (np.array(results) - result.ravel())).reshape(result.shape)
