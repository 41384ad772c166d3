"""The type of the input picks the place where it is worked on: memory, disk, a GPU or a cluster."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rankfold._core.elsewhere import Elsewhere, export
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix, as_matrix, check_new_rows, check_shape, float_type
from rankfold._engine.blocks import copy_blocks, is_mapped, on_disk, sum_blocks


def admit(X: Any, *, any_shape: bool = False) -> Matrix:
    """As `as_matrix`, but a memory map, a Dask array or a device's array stays where it is.

    A cluster cannot turn a matrix, so it takes a wide one only for `any_shape`.
    """
    if (place := _place_of(X)) is None:
        return as_matrix(X)
    if place is _spread and np.isnan(X.size):
        X = X.copy().compute_chunk_sizes()
    check_shape(tuple(X.shape))
    if place is _spread and len(X) < X.shape[1] and current_client() and not any_shape:
        raise InputError(
            f"A Dask array must be at least as tall as it is wide, but its shape is {X.shape}. "
            "Pass its transpose."
        )
    try:
        if isinstance(X.dtype, np.dtype) and X.dtype.kind not in "biuf":
            raise TypeError(f"it holds {X.dtype.name} values")
        return Matrix(place(X))
    except TypeError as error:
        raise InputError(f"X is not a matrix of real numbers: {error}.") from None


def admit_rows(rows: Any, fitted: Labels, width: int, *, gaps: bool) -> Matrix:
    """As `check_new_rows`, but the rows stay where they are."""
    if _place_of(rows) is None:
        return check_new_rows(rows, fitted, width, gaps=gaps)
    flat = rows.ndim == 1
    values = admit(rows[None, :] if flat else rows, any_shape=True).values
    if values.shape[1] != width:
        raise InputError(f"The rows have {values.shape[1]} columns, but the model has {width}.")
    return (_FlatRow if flat else Matrix)(values, single_row=flat).check_cells(gaps=gaps)


class _FlatRow(Matrix):
    def wrap(self, values: Any) -> Any:
        return export(values)[0, :]


def _place_of(X: Any) -> Callable[[Any], Any] | None:
    """What admits a user's array to its place; None for what is worked on in memory."""
    if isinstance(X, np.ndarray | np.generic):
        return _mapped if is_mapped(X) else None
    if type(X).__module__.startswith("dask.array"):
        return _spread
    # PyTorch's tensors follow the standard through array-api-compat, and do not say so.
    known = hasattr(type(X), "__array_namespace__") or hasattr(type(X), "__torch_function__")
    if not (known or hasattr(type(X), "__cuda_array_interface__")):
        return None
    from array_api_compat import is_writeable_array

    # Steps write in place, which JAX's arrays forbid: those are copied to memory.
    return _on_device if is_writeable_array(X) else None


def in_memory(matrix: Any) -> bool:
    """Whether an admitted matrix, or one made beside it, is an ordinary array."""
    return not (isinstance(matrix, Elsewhere) or is_mapped(matrix))


def sum_whole(
    step: Callable[..., Any], matrices: Sequence[Any], *operands: Any, **options: Any
) -> Any:
    """As `sum_blocks`, but arrays in memory are one block, so a small job starts no threads."""
    if all(map(in_memory, matrices)):
        return step(*matrices, *operands)
    return sum_blocks(step, matrices, *operands, **options)


def _mapped(X: np.memmap) -> np.ndarray:
    kind = float_type(X.dtype)
    return X if X.dtype == kind else copy_blocks(X, kind)


def _spread(X: Any) -> Any:
    if (client := current_client()) is None:
        # With no cluster to hold the state between steps, the disk does.
        stored = on_disk(X.shape, float_type(X.dtype))
        X.astype(stored.dtype).map_blocks(np.ma.filled, np.nan).store(stored, scheduler="threads")
        return stored
    from rankfold._engine.cluster import OnCluster

    return OnCluster.admit(X, client)


def current_client() -> Any:
    """The user's Dask client, if there is one."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def _on_device(X: Any) -> Any:
    from rankfold._engine.device import OnDevice

    return OnDevice.admit(X)
