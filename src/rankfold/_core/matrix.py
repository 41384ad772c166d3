"""The one input check: anything table-like in, a float matrix with its labels out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from rankfold._core.elsewhere import Elsewhere, each_block, export, fetch, to_numpy
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.settings import check_memory


@dataclass(frozen=True, eq=False)
class Matrix:
    """A two-dimensional float32 or float64 matrix, NaN where a cell is missing.

    `values` may be the user's own memory, in any layout: read it, never write to it. For
    the solvers that admit them, it may be a memory map or `Elsewhere`.
    """

    values: Any
    labels: Labels = field(default_factory=Labels)
    single_row: bool = False

    @cached_property
    def has_gaps(self) -> bool:
        return bool(np.isnan(each_block(self.values, lambda block: block.max())).any())

    @cached_property
    def magnitude(self) -> float:
        """The largest absolute value; 0 if every cell is missing."""
        return max(each_block(self.values, largest_cell))

    def check_cells(self, *, gaps: bool) -> Matrix:
        """Refuse an infinity, and a missing cell unless `gaps` allows it."""
        if self.magnitude == np.inf:
            raise InputError(
                f"The cell at {self._first(np.isinf)} is infinite. "
                "Give it a finite value, or mark it as missing with NaN."
            )
        if not gaps and self.has_gaps:
            raise InputError(
                f"The cell at {self._first(np.isnan)} is missing (NaN), and this method needs "
                "every cell. Fill the gaps first with rankfold.complete."
            )
        return self

    def wrap(self, values: np.ndarray) -> Any:
        """Return a matrix with this one's rows and columns in the form that this one came in."""
        if not self.single_row:
            return self.labels.wrap(values)
        return (
            export(values)[0, :]
            if isinstance(values, Elsewhere)
            else self.labels.wrap_vector(values[0], axis=1)
        )

    def _first(self, test: np.ufunc) -> str:
        def count(block: Any) -> Any:
            return test(block).sum(axis=1)

        # A memory map may be larger than memory, and so would a boolean array of its shape.
        whole = isinstance(self.values, Elsewhere)
        pieces = (
            [self.values] if whole else np.array_split(self.values, 1 + self.values.size // 2**20)
        )
        rows = np.concatenate([found for piece in pieces for found in each_block(piece, count)])
        first = np.flatnonzero(rows)[:1]
        return self.labels.cell(first[0], int(test(fetch(self.values, first)).argmax()))


def largest_cell(block: Any) -> float:
    """The largest absolute value, ignoring NaN."""
    high = np.fmax.reduce(block, axis=None, initial=0)
    return max(float(high), -float(np.fmin.reduce(block, axis=None, initial=0)))


def check_matrix(X: Any, *, gaps: bool, name: str = "X") -> Matrix:
    """Convert X and check every cell."""
    return as_matrix(X, name).check_cells(gaps=gaps)


def as_matrix(X: Any, name: str = "X") -> Matrix:
    """Convert X without reading its cells.

    For a solver whose own first pass shows a NaN or an infinity: it then calls `check_cells`.
    """
    values, labels = _numbers(X, name)
    check_shape(values.shape, name)
    return Matrix(values, labels)


def check_shape(shape: tuple[int, ...], name: str = "X") -> None:
    if len(shape) != 2:
        raise InputError(
            f"{name} must have two dimensions (rows are samples), but its shape is {shape}."
        )
    if 0 in shape:
        raise InputError(f"{name} is empty: its shape is {shape}.")


def check_new_rows(rows: Any, fitted: Labels, width: int, *, gaps: bool) -> Matrix:
    """Check rows (or one flat row) for a model fitted on `width` columns, matched by name."""
    values, labels = _numbers(rows, "rows")
    single_row = values.ndim == 1
    if single_row:
        values = values[np.newaxis]
    if values.ndim != 2 or values.size == 0:
        raise InputError(f"rows must be one row or a matrix, but its shape is {values.shape}.")
    given, wanted = labels.columns, fitted.columns
    if given is not None and wanted is not None and not given.equals(wanted):
        unknown = given.difference(wanted, sort=False)
        if len(unknown):
            raise InputError(f"The model was not fitted on a column labelled {unknown[0]!r}.")
        values = values[:, labels.positions(wanted, 1, len(given))]
        labels = replace(labels, columns=wanted)
    if values.shape[1] != width:
        raise InputError(f"The rows have {values.shape[1]} columns, but the model has {width}.")
    return Matrix(values, labels, single_row).check_cells(gaps=gaps)


def _numbers(X: Any, name: str) -> tuple[np.ndarray, Labels]:
    if not isinstance(X, np.ndarray | list | tuple):
        if isinstance(X, str | PathLike):
            raise InputError(f"{name} is a path. Read the file first, with rankfold.read_table.")
        if hasattr(X, "tocsr"):
            raise InputError(f"{name} is sparse, and this method needs a dense matrix.")
        from rankfold._core.frames import unpack_frame

        if unpacked := unpack_frame(X):
            return unpacked
    try:
        values = np.asarray(X := to_numpy(X))
        if values.dtype.kind not in "biufO":
            kind = "text" if values.dtype.kind in "SUT" else values.dtype.name
            raise TypeError(f"it holds {kind} values")
        if values.dtype.kind == "O":
            import pandas as pd

            # A frame with nullable columns gives such an array, with pd.NA for its gaps.
            values = np.where(pd.isna(values), np.nan, values)
        if values.dtype != (floats := np.dtype(float_type(values.dtype))):
            way_out = "Save it with numpy.save, and pass a memory map of the file."
            check_memory(values.size * floats.itemsize, f"A copy of {name} as floats", way_out)
            values = values.astype(floats)
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} is not a matrix of real numbers: {error}.") from None
    # Testing the type first spares plain arrays the import of numpy.ma.
    if type(X) is not np.ndarray and np.ma.is_masked(X):
        values = np.where(np.ma.getmaskarray(X), np.nan, values)
    return values, Labels()


def float_type(dtype: np.dtype) -> type[np.floating]:
    """float32 stays float32; everything else is computed in float64."""
    return np.float32 if dtype.type is np.float32 else np.float64
