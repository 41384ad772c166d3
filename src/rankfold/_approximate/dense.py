"""A dense matrix as an operator. Every pass over it is a step on row blocks."""

from typing import Any

import numpy as np

from rankfold._approximate.operator import Stored
from rankfold._core.elsewhere import keep
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.places import in_memory

# Enough rows that packing the thin operand, and adding the summand, cost little beside a product.
_ROWS = 256


class Dense(Stored):
    """`total` is NaN or infinite if a cell is, or if the squares overflow.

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

    def _transposed_times(self, U: np.ndarray) -> np.ndarray:
        return sum_blocks(_transposed_product, [*self._shifted(), U], min_rows=_ROWS)

    def quick_normal(self, V: np.ndarray) -> np.ndarray:
        if self._single is self.values and (self.offset or self.values.itemsize > 4):
            return self.normal(V.astype(np.float64), np.empty(0)).astype(np.float32)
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
