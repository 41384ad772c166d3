"""Other libraries' arrays, such as PyTorch's and CuPy's, known without importing the library."""

from functools import lru_cache
from typing import Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.settings import check_memory

# PyTorch's tensors follow the array API through array-api-compat, and do not say so.
_MARKS = ("__array_namespace__", "__torch_function__", "__cuda_array_interface__")
# The most bytes that are taken off a cluster for work in memory: about two usual chunks.
_SMALL_DASK = 2**28


def is_foreign(X: Any) -> bool:
    kind: Any = type(X)
    return _is_foreign(kind)


@lru_cache
def _is_foreign(kind: type) -> bool:
    return not issubclass(kind, np.ndarray | np.generic) and any(hasattr(kind, m) for m in _MARKS)


def detached(X: Any) -> Any:
    """A foreign array without its gradient, and in a type that NumPy has."""
    if not hasattr(type(X), "__torch_function__"):
        return X
    import torch

    if X.layout != torch.strided:
        raise InputError("This is a sparse tensor. Pass a dense one, or a SciPy sparse matrix.")
    X = X.detach()
    # bfloat16 and the 8-bit floats are promoted as float16 is. Apple's GPUs have no float64.
    narrow = X.is_floating_point() and X.itemsize < 4
    return (X.cpu() if X.is_mps else X).double() if narrow else X


def to_numpy(X: Any) -> Any:
    """Another library's array, or a list of them, in this process's memory. Else X itself."""
    if isinstance(X, list | tuple) and X and is_foreign(X[0]):
        # Tensors hash by identity, so as ids they must become numbers.
        return [to_numpy(part) for part in X]
    if type(X).__module__.startswith("dask.array"):
        check_unasked(X.nbytes, "This")
        return X.compute()
    if not is_foreign(X):
        return X
    values = _fetched(detached(X))
    return values if values.ndim else values[()]


def check_unasked(size: float, job: str) -> None:
    """Refuse to take a large array off a cluster. An unknown size is NaN."""
    if not size <= _SMALL_DASK:
        large = "unknown size" if np.isnan(size) else f"{size / 1e6:,.0f} MB"
        raise InputError(
            f"{job} needs every row in memory, and will not fetch a Dask array of {large} "
            "unasked. Pass its .compute(), or a sample of its rows."
        )


def _fetched(X: Any) -> np.ndarray:
    if hasattr(type(X), "__torch_function__"):
        _check_room(0 if X.is_cpu else X.nbytes)
        return X.numpy(force=True)
    if type(X).__module__.startswith("cupy"):
        _check_room(X.nbytes)
        return X.get()
    from array_api_compat import is_writeable_array

    # The standard promises only DLPack. JAX's arrays, which may span devices, copy themselves.
    return np.from_dlpack(X, device="cpu") if is_writeable_array(X) else np.asarray(X)


def _check_room(size: int) -> None:
    check_memory(2 * size, "A copy from the device", "Keep to what the device holds.")
