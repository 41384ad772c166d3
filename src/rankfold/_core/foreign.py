"""Other libraries' arrays, such as PyTorch's and CuPy's, known without importing the library."""

from typing import Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.settings import check_memory

# PyTorch's tensors follow the array API through array-api-compat, and do not say so.
_MARKS = ("__array_namespace__", "__torch_function__", "__cuda_array_interface__")


def is_foreign(X: Any) -> bool:
    return not isinstance(X, np.ndarray | np.generic) and any(hasattr(type(X), m) for m in _MARKS)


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
    """A foreign array's values in this process's memory, which they may share. Else X itself."""
    if not is_foreign(X):
        return X
    X = detached(X)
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
