"""A SciPy LinearOperator as an operator."""

from typing import Any

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import aslinearoperator

from rankfold._approximate.operator import PROBES, Operator
from rankfold._core.errors import InputError
from rankfold._engine.linalg import binary_scale

# Up to this short side, the norm is measured column by column even where an estimate would do.
_MEASURED_WIDTH = 512


class MatrixFree(Operator):
    def __init__(
        self,
        X: Any,
        center: bool,
        units: np.ndarray | None,
        exact_norm: bool,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(X.shape)
        if units is not None:
            X = X @ aslinearoperator(diags_array(1 / units))
        rows, width = X.shape[0], self.shape[1]
        try:
            sums = X.rmatvec(np.ones(rows))
        except NotImplementedError:
            raise InputError("The LinearOperator needs rmatvec as well as matvec.") from None
        self._tall = X.H if self.transposed else X
        self.scale = binary_scale(np.abs(self._times(rng.standard_normal((width, 1)))).max())
        if center:
            self.center = self.mean = np.asarray(sums, np.float64) / rows / self.scale
            self.offset = rows * (self.mean @ self.mean)
        self.total_is_estimate = width > _MEASURED_WIDTH and not exact_norm
        if self.total_is_estimate:
            self.total = self._squares(rng.standard_normal((width, PROBES))) / PROBES
        else:
            firsts = range(0, width, PROBES)
            self.total = sum(
                self._squares(np.eye(width, min(PROBES, width - j), -j)) for j in firsts
            )
        if self.total < 1e-29 * self.offset:
            # Constant columns: centring after the product left nothing but its rounding.
            self.total = 0.0

    def _squares(self, V: np.ndarray) -> float:
        return float(np.linalg.norm(self.times(V)) ** 2)

    def _times(self, V: np.ndarray) -> np.ndarray:
        return self._checked(self._tall.matmat(V))

    def _transposed_times(self, U: np.ndarray) -> np.ndarray:
        return self._checked(self._tall.rmatmat(U))

    def _checked(self, product: Any) -> np.ndarray:
        if not np.isfinite(product).all():
            raise InputError("The LinearOperator returned a value that is infinite or NaN.")
        return np.asarray(product, np.float64) / self.scale
