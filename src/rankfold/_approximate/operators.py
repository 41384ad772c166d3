"""A matrix as the iterative SVD sees it: tall, centred, of moderate size, and known by products.

    Dense          an array in any place; every pass over it is a step on row blocks
    SparseChunks   sparse row chunks on a cluster, none of which is made dense
    MatrixFree     a SciPy LinearOperator

A sparse matrix in memory needs compiled kernels, and is in `sparse.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from rankfold._core.elsewhere import fetch, keep
from rankfold._core.errors import InputError
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.linalg import (
    binary_scale,
    column_means,
    column_moments,
    inner,
    project_off,
    shifted,
)
from rankfold._engine.places import in_memory

# Random vectors behind an estimated norm, which is then good to a tenth or better.
PROBES = 64

# Enough rows that packing the thin operand, and adding the summand, cost little beside a product.
_ROWS = 256

# Up to this short side, the norm is measured column by column even where an estimate would do.
_MEASURED_WIDTH = 512


class Operator(ABC):
    """A = X / scale − center, transposed if X is wide, and never formed.

    `total` is ‖A‖². `offset` is the same for what centring took off, which sets the rounding.
    `mean` is the part of the centre that `_times` has not taken off.
    `rows` is some matrix with X's rows, in X's place.
    """

    total: float
    offset = 0.0
    scale = 1.0
    mean: np.ndarray | None = None
    total_is_estimate = False
    # Whether the cells are at hand, so that `quick_normal` is quicker than `normal`.
    stored = True

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.transposed = shape[0] < shape[1]
        self.shape = max(shape), min(shape)
        self.center = np.zeros(shape[1])
        self.rows: Any = np.empty((shape[0], 0))

    @abstractmethod
    def _times(self, V: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _transposed_times(self, U: np.ndarray) -> np.ndarray: ...

    def times(self, V: np.ndarray) -> np.ndarray:
        """A V, in float64."""
        if self.mean is None:
            return self._times(V)
        if self.transposed:
            return self._times(V - V.mean(axis=0))
        return self._times_less(V, self.mean @ V)

    def _times_less(self, V: np.ndarray, row: np.ndarray) -> np.ndarray:
        product = self._times(V)
        product -= row
        return product

    def transposed_times(self, U: np.ndarray) -> np.ndarray:
        """AᵀU, in float64. On a device, a large one stays there."""
        if self.mean is None:
            return self._transposed_times(U)
        if not self.transposed:
            return self._transposed_times(shifted(U, column_means(U)))
        product = self._transposed_times(U)
        return product - product.mean(axis=0)

    def normal(self, V: np.ndarray, found: np.ndarray) -> np.ndarray:
        """Aᵀ(I − UUᵀ)A V, for the left vectors U `found` so far."""
        product = self.times(V)
        # Twice, because what is taken off can dwarf what is left.
        for _ in range(2 if found.size else 0):
            project_off(product, found)
        return fetch(self.transposed_times(product))

    def quick_normal(self, V: np.ndarray) -> np.ndarray:
        """AᵀA V, to float32's precision."""
        return self.normal(V.astype(np.float64), np.empty(0)).astype(np.float32)

    def remainder(
        self, U: np.ndarray, s: np.ndarray, V: np.ndarray, rng: np.random.Generator
    ) -> tuple[float, bool]:
        """‖A − U diag(s) Vᵀ‖² for Ritz triplets, and whether that is an estimate."""
        left = self.total - s @ s
        # The subtraction loses digits, and more of them where centring has taken off a large mean.
        rounding = 1e-10 * self.total + 1e-13 * (self.total * self.offset) ** 0.5
        if self.total_is_estimate or left < rounding:
            return self._measure_remainder(U, s, V, rng)
        return left, False

    def _measure_remainder(
        self, U: np.ndarray, s: np.ndarray, V: np.ndarray, rng: np.random.Generator
    ) -> tuple[float, bool]:
        probes = rng.standard_normal((len(V), PROBES))
        project_off(probes, V)
        product = self.times(probes)
        return float(np.trace(inner(product, product))) / PROBES, True


class Dense(Operator):
    """An array in any place. `total` is NaN or infinite if a cell is, or if the squares overflow.

    `repeated` keeps a float32 copy for `quick_normal`, made during a pass that is needed anyway.
    Without it, `quick_normal` takes the cells as they are.
    """

    def __init__(self, X: Any, center: bool, repeated: bool) -> None:
        super().__init__(X.shape)
        self._grams: dict[type, np.ndarray] = {}
        copy = None
        if repeated and (center or X.itemsize > 4):
            # In memory the copy keeps X's layout, whichever that is.
            copy = np.empty_like(X, np.float32) if in_memory(X) else allocate(X, dtype=np.float32)
        if center:
            self._find_center(X, copy)
        else:
            self.total = _survey(X, None, copy, with_sums=False)[0]
        self.rows, self.values = X, self._turn(X)
        self._single = self.values if copy is None else self._turn(copy)
        self._centers = self._turn(np.broadcast_to(self.center, X.shape)) if center else None

    @np.errstate(all="ignore")
    def _find_center(self, X: np.ndarray, copy: np.ndarray | None) -> None:
        squares, sums = _survey(X, None, None, with_sums=True)
        self.center = sums / len(X)
        self.offset = sums @ self.center
        self.total = squares - self.offset
        # A modest mean can be taken off after a product. A large one must come off each cell.
        modest = self.offset < 100 * self.total
        self.mean = self.center if modest else None
        if copy is not None or not modest:
            shifts = np.broadcast_to(self.center, X.shape)
            squares, sums = _survey(X, shifts, copy, with_sums=True)
            self.center = self.center + sums / len(X)
            self.total = max(squares - sums @ sums / len(X), 0.0)

    def _turn(self, matrix: np.ndarray) -> np.ndarray:
        return matrix.T if self.transposed else matrix

    def _shifted(self) -> list[np.ndarray | None]:
        return [self.values, self._centers if self.mean is None else None]

    def _times(self, V: np.ndarray) -> np.ndarray:
        out = allocate(self.values, V.shape[1])
        return map_blocks(_product, self._shifted(), V, out=out, min_rows=_ROWS)

    def _times_less(self, V: np.ndarray, row: np.ndarray) -> np.ndarray:
        """In one pass."""
        out = allocate(self.values, V.shape[1])
        return map_blocks(
            lambda block: _product(block, None, V) - row, [self.values], out=out, min_rows=_ROWS
        )

    def _transposed_times(self, U: np.ndarray) -> np.ndarray:
        return sum_blocks(_transposed_product, [*self._shifted(), U], min_rows=_ROWS)

    def quick_normal(self, V: np.ndarray) -> np.ndarray:
        if self._single is self.values and (self.offset or self.values.itemsize > 4):
            return super().quick_normal(V)
        return sum_blocks(_normal_product, [self._single], V, min_rows=_ROWS)

    @property
    def has_gram(self) -> bool:
        return np.float64 in self._grams

    def gram(self, kind: type[np.floating] = np.float64, found: Any = None) -> np.ndarray:
        """Aᵀ(I − UUᵀ)A, for any left vectors U `found` so far. AᵀA itself is formed once."""
        rows = max(2048, 2 * self.shape[1])
        if found is not None and found.size:
            part = self.transposed_times(found).T
            return sum_blocks(_gram, [self.values, self._centers, found], part, kind, min_rows=rows)
        if kind not in self._grams:
            # A mean below the spread costs the product no digits, and comes off afterwards.
            after = self.offset < self.total and not self.transposed
            centers = None if after else self._centers
            if centers is not None and self.values.dtype == kind:
                # Subtraction is three times as fast in one precision as across two.
                centers = self._turn(np.broadcast_to(self.center.astype(kind), self.rows.shape))
            gram = sum_blocks(_gram, [self.values, centers, None], None, kind, min_rows=rows)
            if after and self.offset:
                gram = gram - len(self.rows) * np.outer(self.center, self.center)
            self._grams[kind] = gram
        return self._grams[kind]

    def _measure_remainder(
        self, U: np.ndarray, s: np.ndarray, V: np.ndarray, rng: np.random.Generator
    ) -> tuple[float, bool]:
        part = (V * s).T
        return sum_blocks(_squares_left, [self.values, self._centers, U], part), False


def _shift(block: np.ndarray, shift: np.ndarray | None) -> np.ndarray:
    return block if shift is None else block - shift


def _survey(X: Any, shifts: np.ndarray | None, copy: Any, with_sums: bool) -> Any:
    # Several rows share out the cost of a summand, unless one is long enough to strain memory.
    rows = 16 if X.shape[1] < 2**20 else 1
    return sum_blocks(_survey_block, [X, shifts, copy], with_sums, writes=[copy], min_rows=rows)


@np.errstate(all="ignore")
def _survey_block(
    block: np.ndarray, shift: np.ndarray | None, copy: np.ndarray | None, with_sums: bool
) -> tuple[float, np.ndarray | None]:
    """The sum of squares and the column sums."""
    block = _shift(block, shift)
    # A device sums float32 squares in float64 as it reads them.
    if with_sums or isinstance(block, np.ndarray):
        block = block.astype(np.float64, copy=False)
    cells = block.ravel("K")
    if copy is not None:
        copy[...] = block
    sums = np.ones(len(block)) @ block if with_sums else None
    return float(np.vdot(cells, cells)), sums


def _product(block: np.ndarray, shift: np.ndarray | None, V: np.ndarray) -> np.ndarray:
    return _shift(block, shift) @ V


def _transposed_product(block: np.ndarray, shift: np.ndarray | None, U: np.ndarray) -> np.ndarray:
    return keep((_shift(block, shift).T @ U).astype(np.float64, copy=False))


def _normal_product(block: np.ndarray, V: np.ndarray) -> np.ndarray:
    return block.T @ (block @ V)


def _gram(
    block: np.ndarray,
    shift: np.ndarray | None,
    U: np.ndarray,
    part: np.ndarray | None,
    kind: type[np.floating],
) -> np.ndarray:
    if part is not None:
        block = _shift(block, shift) - U @ part
    elif shift is not None:
        block = np.subtract(block, shift, out=np.empty_like(block, kind))
    block = block.astype(kind, copy=False)
    return keep((block.T @ block).astype(np.float64, copy=False))


def _squares_left(
    block: np.ndarray, shift: np.ndarray | None, U: np.ndarray, part: np.ndarray
) -> float:
    left = _shift(block, shift) - U @ part
    return float(np.vdot(left, left))


class SparseChunks(Operator):
    """X with each column divided by its entry in `units`. Only thin operands are divided."""

    def __init__(self, X: Any, center: bool, units: np.ndarray | float) -> None:
        super().__init__(X.shape)
        self.rows = X
        means, deviations = (moment / units for moment in column_moments(X, sparse=True))
        self.scale = binary_scale(max(np.abs(means).max(), deviations.max()))
        means, deviations = means / self.scale, deviations / self.scale
        self._units = np.reshape(units * self.scale, (-1, 1))
        self.total = len(X) * float(deviations @ deviations)
        if center:
            self.center, self.mean, self.offset = means, means, len(X) * float(means @ means)
        else:
            self.total += len(X) * float(means @ means)

    def _times(self, V: np.ndarray) -> np.ndarray:
        return self._by_columns(V) if self.transposed else self._by_rows(V)

    def _transposed_times(self, U: np.ndarray) -> np.ndarray:
        return fetch(self._by_rows(U)) if self.transposed else self._by_columns(U)

    def quick_normal(self, V: np.ndarray) -> np.ndarray:
        """A pass costs its tasks more than its arithmetic: a tall matrix needs one, in float64."""
        if self.transposed:
            return super().quick_normal(V)
        X, center = self.rows, self.center
        product = sum_blocks(_normal_product, [X], V / self._units, min_rows=len(X)) / self._units
        return (product - np.outer(center, len(X) * (center @ V))).astype(V.dtype)

    def _by_rows(self, V: np.ndarray) -> Any:
        X, out = self.rows, allocate(self.rows, V.shape[1])
        return map_blocks(lambda rows, V: rows @ V, [X], V / self._units, out=out, min_rows=len(X))

    def _by_columns(self, U: Any) -> np.ndarray:
        X = self.rows
        return sum_blocks(lambda rows, U: rows.T @ U, [X, U], min_rows=len(X)) / self._units


class MatrixFree(Operator):
    """X is known only by its products. With `exact_norm`, ‖A‖ is measured however wide X is."""

    stored = False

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
            from scipy.sparse import diags_array
            from scipy.sparse.linalg import aslinearoperator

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
