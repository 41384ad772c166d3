"""Parts of kernels. Python never calls them, so no wrapper or cache entry is compiled for them."""

from typing import Any

import numba

from rankfold._engine.jit import OPTIONS

_BARE: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **OPTIONS}

inner: Any = numba.njit(**_BARE)
# Each copy is optimised anew, so this is only for a short loop that is called many times a row.
inlined: Any = numba.njit(forceinline=True, **_BARE)
