"""Arrays of any library that follows the array API, such as PyTorch's and CuPy's on a GPU.

`OnDevice` answers the NumPy calls that the steps make, so a step is written once, for NumPy.
Small NumPy operands go to the device as they meet it. A pass's summands come back in one copy,
which is the only time that this process waits for the device.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from rankfold._core.elsewhere import Elsewhere, detached, to_numpy
from rankfold._core.errors import InputError
from rankfold._engine.blocks import add_summands, spans, sum_blocks
from rankfold._engine.libraries import Library

# A block's cells: what any device has room for, and what 32-bit positions can count.
_FEW_CELLS, _MOST_CELLS = 2**22, 2**30
# Twice the most that a step's temporaries take.
_BYTES_A_CELL = 64
# From this many cells on, a summand or a square matrix is worked on faster where it is.
_WORTH_KEEPING = 2**15
_RENAMED = {"absolute": "abs", "invert": "bitwise_invert"}


class OnDevice(Elsewhere):
    # Whether, as a summand, it is left here.
    _stays = False
    _transpose: OnDevice | None = None
    _block_cells: int | None = None

    def __init__(self, array: Any, library: Library | None = None) -> None:
        self.array, self.library = array, library or Library.of(array)
        self.xp, self.shape = self.library.xp, tuple(array.shape)
        self.dtype = next(kind for kind, own in self.library.kinds.items() if own == array.dtype)

    @classmethod
    def admit(cls, X: Any) -> OnDevice:
        """The user's array, in float32 or float64, and cut off from any gradient."""
        if getattr(X, "is_mps", False):
            raise InputError("Apple's GPUs have no float64, which the solvers need. Pass X.cpu().")
        X, xp = detached(X), array_namespace(X)
        if xp.isdtype(X.dtype, "complex floating"):
            raise TypeError("it holds complex values")
        return cls(X if X.dtype == xp.float32 else xp.astype(X, xp.float64, copy=False))

    def __reduce__(self) -> tuple[Any, ...]:
        return OnDevice, (self.array,)

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> OnDevice:
        return self._new(self.xp.empty(shape, dtype=self._kind(dtype), device=self.library.device))

    def sum_blocks(
        self,
        step: Callable[..., Any],
        matrices: Sequence[Any],
        operands: tuple[Any, ...] = (),
        writes: Sequence[Any] = (),
        min_rows: int = 128,
    ) -> Any:
        def summand(blocks: Sequence[Any]) -> Any:
            return step(*map(self.adopt, blocks), *operands)

        count = self._count_blocks(max(getattr(matrix, "size", 0) for matrix in matrices))
        cuts = spans(len(self), max(min(count, len(self) // min_rows), 1))
        cut = ([m if m is None else m[rows] for m in matrices] for rows in cuts)
        with self.library.current():
            total = reduce(add_summands, map(summand, cut if len(cuts) > 1 else [matrices]), None)
            return self._collect(total)

    def _count_blocks(self, cells: int) -> int:
        if cells <= _FEW_CELLS:
            return 1
        if self._block_cells is None:
            # A power of two, so that small changes in the free memory change no rounding.
            room = (self.library.free_bytes(2 * _BYTES_A_CELL * cells) or 0) // _BYTES_A_CELL
            self._block_cells = min(max(2 ** int(room).bit_length() // 2, _FEW_CELLS), _MOST_CELLS)
        return -(-cells // self._block_cells)

    def _collect(self, total: Any) -> Any:
        """Bring back the arrays in nested tuples and lists, all in one copy."""
        parts = list(_leaves(total))
        if len(parts) < 2:
            return _rebuilt(total, (part.fetch()[()] for part in parts))
        flat = [part.ravel().astype(np.float64, copy=False).array for part in parts]
        cuts = np.cumsum([part.size for part in parts[:-1]])
        found = zip(np.split(to_numpy(self.xp.concat(flat)), cuts), parts, strict=True)
        return _rebuilt(
            total, (v.astype(p.dtype, copy=False).reshape(p.shape)[()] for v, p in found)
        )

    def keep(self) -> OnDevice:
        self._stays = self.size >= _WORTH_KEEPING
        return self

    def cellwise(
        self, rule: Any, loop: Any, blocks: Sequence[Any], scalars: Any, writes: bool
    ) -> Any:
        """Run a formula, by the compiled `loop` if it can reach the blocks, and give its sums."""
        arrays = [block.array for block in blocks]
        if loop and self.library.shared(self.array) is not None:
            return sum_blocks(loop, [self.library.shared(array) for array in arrays], scalars)
        formula = rule, type(scalars), len(scalars), writes
        if self.size and (sums := self.library.fused(formula, arrays, scalars)) is not None:
            return self._new(sums)
        total = None
        # One operation at a time, each with a temporary of its own.
        for rows in spans(len(self), 1 + self.size // _FEW_CELLS):
            value, terms = rule(scalars, *(b[rows].astype(np.float64, copy=False) for b in blocks))
            total = add_summands(total, self._new(self.xp.stack([t.sum().array for t in terms])))
            if writes:
                self[rows] = value
        return total

    def sum_of_squares(self) -> OnDevice:
        cells = self.ravel("K")
        if (self.dtype == np.float64 and self.library.has_dot) or not self.size:
            return cells @ cells
        return cells.cellwise(_square, None, [cells], (0.0,), writes=False)[0]

    def fetch(self, rows: np.ndarray | None = None) -> np.ndarray:
        values = np.asarray(to_numpy(self.array if rows is None else self[rows].array))
        return (
            values
            if values.flags.owndata or getattr(self.array, "is_cuda", False)
            else values.copy()
        )

    def on_host(self) -> np.ndarray:
        return self.fetch()

    def export(self) -> Any:
        return self.array

    def beside(self, values: np.ndarray) -> Any:
        return self._native(values)

    @property
    def T(self) -> OnDevice:
        turned = self._new(self.array.T)
        turned._transpose = self
        return turned

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> OnDevice:
        """BLAS takes either layout here, so `order` is not needed."""
        if self.dtype == dtype and not copy:
            return self
        return self._new(self.xp.astype(self.array, self._kind(dtype)))

    def copy(self) -> OnDevice:
        return self.astype(self.dtype)

    def sum(self, axis: int | None = None, dtype: Any = None) -> OnDevice:
        cells = self.astype(dtype or (np.int64 if self.dtype == bool else self.dtype), copy=False)
        return self._new(self.xp.sum(cells.array, axis=axis))

    def mean(self, axis: int) -> OnDevice:
        return self.sum(axis) / self.shape[axis]

    def any(self, axis: int | None = None) -> OnDevice:
        return self._new(self.xp.any(self.array, axis=axis))

    def ravel(self, order: str = "C") -> OnDevice:
        turn = order == "K" and self.ndim == 2 and self.library.by_columns(self.array)
        return self._new(self.xp.reshape(self.array.T if turn else self.array, (-1,)))

    def reshape(self, *shape: int) -> OnDevice:
        return self._new(self.xp.reshape(self.array, shape))

    def max(self, axis: int | None = None) -> OnDevice:
        return self._new(self.xp.max(self.array, axis=axis))

    def min(self, axis: int | None = None) -> OnDevice:
        return self._new(self.xp.min(self.array, axis=axis))

    def __float__(self) -> float:
        return float(self.array)

    def __getitem__(self, index: Any) -> OnDevice:
        index = index if isinstance(index, tuple) else (index,)
        if isinstance(last := index[-1], slice) and last.step:
            # PyTorch has no negative steps.
            index = *index[:-1], np.arange(self.shape[len(index) - 1])[last]
        if isinstance(index[-1], np.ndarray):
            return self._new(self.xp.take(self.array, self._native(index[-1]), axis=len(index) - 1))
        return self._new(self.array[self._standard(index)])

    def __setitem__(self, index: Any, values: Any) -> None:
        # The copy itself casts, in the libraries that allow it.
        ready = self._native(values, None if self.library.writes_out else self.dtype)
        self.array[self._standard(index if isinstance(index, tuple) else (index,))] = ready

    def _standard(self, index: tuple[Any, ...]) -> tuple[Any, ...]:
        """The standard wants every axis named, and no slice past an end."""
        lengths, parts = iter(self.shape), []
        for part in index:
            length = 0 if part is None or part is ... else next(lengths)
            parts.append(slice(*part.indices(length)[:2]) if isinstance(part, slice) else part)
        return tuple(parts) if ... in parts else (*parts, ...)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduce" and ufunc in (np.fmax, np.fmin):
            cells = np.where(self == self, self, options["initial"])
            return cells.max() if ufunc is np.fmax else cells.min()
        (out,) = options.get("out", [None])
        dtype = options.get("dtype") or _common_type(inputs)
        arrays = [self._native(value, dtype) for value in inputs]
        function = getattr(self.xp, _RENAMED.get(ufunc.__name__, ufunc.__name__))
        if ufunc is np.matmul:
            with self.library.exact():
                gram = getattr(inputs[0], "_transpose", None) is inputs[1]
                result = self._new(self._gram(arrays[1]) if gram else function(*arrays))
        elif out is not None and out.dtype == dtype and self.library.writes_out:
            function(*arrays, out=out.array)
            return out
        else:
            result = self._new(function(*arrays))
        if out is None:
            return result
        out[...] = result if isinstance(out, OnDevice) else result.fetch()
        return out

    def _gram(self, A: Any) -> Any:
        """AᵀA. The libraries do not see the symmetry, so a large one is made in panels."""
        n = A.shape[1]
        if n < 2048:
            return A.T @ A
        gram = self.xp.empty((n, n), dtype=A.dtype, device=self.library.device)
        for panel in spans(n, min(n // 512, 8)):
            rest = slice(panel.start, n)
            product = A[:, panel].T @ A[:, rest]
            gram[rest, panel], gram[panel, rest] = product.T, product
        return gram

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        name = function.__name__
        if function is np.vdot:
            first, second = inputs
            return first.sum_of_squares() if first is second else (first * second).sum()
        if function is np.empty_like:
            return self.allocate(self.shape, inputs[1])
        if function is np.where:
            choices = (self._native(value, _common_type(inputs[1:])) for value in inputs[1:])
            return self._new(self.xp.where(inputs[0].array, *choices))
        if function is np.hstack:
            parts = [self._native(part, _common_type(inputs[0])) for part in inputs[0]]
            return self._new(self.xp.concat(parts, axis=1))
        if function in (np.sort, np.take_along_axis):
            return self._new(getattr(self.xp, name)(*map(self._native, inputs), **options))
        if function is np.trace:
            return self._new(self.xp.linalg.trace(self.array))
        if function in (np.linalg.eigh, np.linalg.eigvalsh) and self.size >= _WORTH_KEEPING:
            with self.library.exact():
                found = getattr(self.xp.linalg, name)(self.array)
            if function is np.linalg.eigvalsh:
                return self._new(found).fetch()
            return self._new(found[0]).fetch(), self._new(found[1])
        if function in (np.linalg.eigh, np.linalg.eigvalsh, np.linalg.svd):
            return function(self.fetch(), **options)
        return NotImplemented

    def spectrum_is_below(self, bound: float) -> bool:
        eye = self.xp.eye(len(self), dtype=self.array.dtype, device=self.library.device)
        try:
            with self.library.exact():
                factor = self.xp.linalg.cholesky(float(bound) * eye - self.array)
        except np.linalg.LinAlgError:
            return False
        # Some libraries give NaN instead of an error.
        return bool(self.xp.all(self.xp.isfinite(factor)))

    def _new(self, array: Any) -> OnDevice:
        return OnDevice(array, self.library)

    def _kind(self, dtype: Any) -> Any:
        return self.library.kinds[np.dtype(dtype)]

    def adopt(self, values: Any) -> Any:
        """Any array, NumPy's or the library's, as one on this device."""
        if values is None or isinstance(values, OnDevice | range):
            return values
        return self._new(self._native(values) if isinstance(values, np.ndarray) else values)

    def _native(self, values: Any, dtype: Any = None) -> Any:
        if isinstance(values, OnDevice):
            return values.astype(dtype or values.dtype, copy=False).array
        values = np.asarray(values, dtype) if np.isscalar(values) else values
        if not values.ndim:
            kind = self._kind(values.dtype)
            return self.xp.full((), values.item(), dtype=kind, device=self.library.device)
        # A row or a column that is repeated, as a centre is, crosses to the device once.
        once = values[tuple(slice(None if step else 1) for step in values.strides)]
        sent = self.library.send(np.array(once, dtype))
        return sent if once.shape == values.shape else self.xp.broadcast_to(sent, values.shape)


def _square(_: Any, cell: Any) -> tuple[Any, tuple[Any]]:
    return cell, (cell * cell,)


def _common_type(values: Sequence[Any]) -> np.dtype:
    return np.result_type(*(getattr(value, "dtype", value) for value in values))


def _leaves(total: Any) -> Iterator[OnDevice]:
    if isinstance(total, tuple | list):
        for part in total:
            yield from _leaves(part)
    elif isinstance(total, OnDevice) and not total._stays:
        yield total


def _rebuilt(total: Any, found: Iterator[Any]) -> Any:
    if isinstance(total, tuple | list):
        return type(total)([_rebuilt(part, found) for part in total])
    return next(found) if isinstance(total, OnDevice) and not total._stays else total
