"""Sparse input, whose absent cells are zeros: a SciPy matrix, or a Dask array of such chunks."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from rankfold._core.errors import InputError
from rankfold._engine.places import current_client, has_sparse_chunks, with_known_shape


def admit_sparse(X: Any) -> Any:
    """As `check_sparse`, in chunks of whole rows on a cluster. Without one they are joined here."""
    if not has_sparse_chunks(X):
        return check_sparse(X)
    from dask import compute, delayed

    X = with_known_shape(X)
    rows = zip(X.to_delayed(), np.cumsum((0, *X.chunks[0])), X.chunks[0], strict=False)
    parts = [delayed(_join)(list(row), first) for row, first, size in rows if size]
    if (client := current_client()) is None:
        return vstack([part for (part,) in compute(*parts)], format="csr")
    from rankfold._engine.cluster import OnCluster

    return OnCluster.holding(client, X, parts)


def check_sparse(X: Any, first: int = 0) -> csr_array:
    """Return X as float64 CSR with each cell once. It may share X's memory: never write to it.

    `first` is the number that a message gives to its first row.
    """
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


def _join(chunks: list[Any], first: int) -> tuple[csr_array]:
    return (check_sparse(hstack([csr_array(chunk.tocsr()) for chunk in chunks]), first),)
