"""The type of the input picks the place where it is worked on: memory, disk, a GPU or a cluster."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rankfold._core.elsewhere import Elsewhere, is_foreign
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix, as_matrix, check_new_rows, check_shape, float_type
from rankfold._engine.blocks import copy_blocks, is_mapped, on_disk, sum_blocks


def admit(X: Any) -> Matrix:
    """As `as_matrix`, but a memory map, a Dask array or a device's array stays where it is."""
    if (place := _place_of(X)) is None:
        return as_matrix(X)
    if has_sparse_chunks(X):
        raise InputError("X has sparse chunks, and this method needs a dense matrix.")
    X = with_known_shape(X)
    try:
        if isinstance(X.dtype, np.dtype) and X.dtype.kind not in "biuf":
            raise TypeError(f"it holds {X.dtype.name} values")
        return Matrix(place(X))
    except TypeError as error:
        raise InputError(f"X is not a matrix of real numbers: {error}.") from None


def with_known_shape(X: Any) -> Any:
    """X, which must be a matrix. A Dask array from a filter or a data frame is measured."""
    if _place_of(X) is _spread and np.isnan(X.size):
        X = X.copy().compute_chunk_sizes()
    check_shape(tuple(X.shape))
    return X


def has_sparse_chunks(X: Any) -> bool:
    return type(X).__module__.startswith("dask.array") and hasattr(X._meta, "tocsr")


def admit_rows(rows: Any, fitted: Labels, width: int, *, gaps: bool) -> Matrix:
    """As `check_new_rows`, but the rows stay where they are."""
    if _place_of(rows) is None:
        return check_new_rows(rows, fitted, width, gaps=gaps)
    flat = rows.ndim == 1
    values = admit(rows[None, :] if flat else rows).values
    if values.shape[1] != width:
        raise InputError(f"The rows have {values.shape[1]} columns, but the model has {width}.")
    return Matrix(values, single_row=flat).check_cells(gaps=gaps)


def _place_of(X: Any) -> Callable[[Any], Any] | None:
    """What admits a user's array to its place; None for what is worked on in memory."""
    if isinstance(X, np.ndarray | np.generic):
        return _mapped if is_mapped(X) else None
    if type(X).__module__.startswith("dask.array"):
        return _spread
    if not is_foreign(X):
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
    kind = float_type(X.dtype)
    X = X.map_blocks(_as_floats, kind, dtype=kind, meta=np.empty((0, 0), kind))
    if (client := current_client()) is None:
        # With no cluster to hold the state between steps, the disk does.
        stored = on_disk(X.shape, kind)
        X.store(stored, scheduler="threads")
        return stored
    from rankfold._engine.cluster import OnCluster

    return OnCluster.admit(X, client)


def _as_floats(chunk: Any, kind: type[np.floating]) -> np.ndarray:
    if hasattr(chunk, "tocsr"):
        raise InputError("X has sparse chunks, but its `meta` says dense. Make them all CSR.")
    return np.ma.filled(chunk.astype(kind, copy=False), np.nan)


def current_client() -> Any:
    """The user's Dask client, if there is one."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def _on_device(X: Any) -> Any:
    from rankfold._engine.device import OnDevice

    return OnDevice.admit(X)


def admit_sparse(X: Any) -> Any:
    """A SciPy matrix, or a Dask array of such chunks, as float64 CSR. Absent cells are zeros.

    A cluster keeps it in chunks of whole rows. Without one, they are joined here.
    """
    if not has_sparse_chunks(X):
        return _as_csr(X)
    from dask import compute, delayed
    from scipy.sparse import vstack

    X = with_known_shape(X)
    rows = zip(X.to_delayed(), np.cumsum((0, *X.chunks[0])), X.chunks[0], strict=False)
    parts = [delayed(_join)(list(row), first) for row, first, size in rows if size]
    if (client := current_client()) is None:
        return vstack([part for (part,) in compute(*parts)], format="csr")
    from rankfold._engine.cluster import OnCluster

    return OnCluster.holding(client, X, parts)


def _as_csr(X: Any, first: int = 0) -> Any:
    """Return X as float64 CSR with each cell once. It may share X's memory: never write to it.

    `first` is the number that a message gives to its first row.
    """
    from scipy.sparse import csr_array

    matrix = csr_array(X, dtype=np.float64)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        cell = np.isfinite(matrix.data).argmin()
        row = first + np.searchsorted(matrix.indptr, cell, side="right") - 1
        raise InputError(
            f"The cell at row {row}, column {matrix.indices[cell]} is "
            f"{'missing' if np.isnan(matrix.data[cell]) else 'infinite'}. A sparse matrix needs "
            "finite values here; if its absent cells are unknown, use rankfold.complete."
        )
    return matrix


def _join(chunks: list[Any], first: int) -> tuple[Any]:
    from scipy.sparse import csr_array, hstack

    return (_as_csr(hstack([csr_array(chunk.tocsr()) for chunk in chunks]), first),)
