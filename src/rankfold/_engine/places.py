"""The type of the input picks the place where it is worked on: memory, disk, a GPU or a cluster."""

import sys
from typing import Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.matrix import Matrix, as_matrix, check_shape, float_type
from rankfold._engine.blocks import copy_blocks, is_mapped, on_disk


def admit(X: Any) -> Matrix:
    """As `as_matrix`, but a memory map, a Dask array or a device's array stays where it is."""
    library = type(X).__module__.partition(".")[0]
    on_cluster = library == "dask" and isinstance(X, sys.modules["dask"].array.Array)
    standard = library in ("torch", "cupy") or hasattr(type(X), "__array_namespace__")
    if not (
        is_mapped(X) or on_cluster or (standard and not isinstance(X, np.ndarray | np.generic))
    ):
        return as_matrix(X)
    if on_cluster and np.isnan(X.size):
        X = X[...].compute_chunk_sizes()
    check_shape(tuple(X.shape))
    try:
        if isinstance(X.dtype, np.dtype) and X.dtype.kind not in "biuf":
            raise TypeError(f"it holds {X.dtype.name} values")
        return Matrix(_mapped(X) if is_mapped(X) else _spread(X) if on_cluster else _on_device(X))
    except TypeError as error:
        raise InputError(f"X is not a matrix of real numbers: {error}.") from None


def _mapped(X: np.memmap) -> np.ndarray:
    kind = float_type(X.dtype)
    return X if X.dtype == kind else copy_blocks(X, kind)


def _spread(X: Any) -> Any:
    if (client := current_client()) is None:
        # With no cluster to hold the state between steps, the disk does.
        X.store(stored := on_disk(X.shape, float_type(X.dtype)), scheduler="threads")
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
