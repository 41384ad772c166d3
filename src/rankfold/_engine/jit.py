"""The one way that a kernel is compiled."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.core.caching import FunctionCache

F = TypeVar("F", bound=Callable[..., Any])

# Named one by one, because plain fastmath assumes that there is no NaN.
OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
}


class _Cache(FunctionCache):
    """What `cache=True` sets up, except that a full disk or quota does not end the call."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            # The index is written first, and must not point at an older version's code.
            with suppress(OSError):
                self.flush()


def kernel(function: F) -> F:
    """Compile a serial loop that releases the GIL, to be run on the engine's threads."""
    options = {"nogil": True, "no_cfunc_wrapper": True, **OPTIONS}
    compiled = numba.njit(**options)(function)
    # Numba raises this where no cache folder is writable.
    with suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


# For parts of kernels. Python never calls them, so no wrapper or cache entry is compiled for them.
_BARE: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, **OPTIONS}
inner: Any = numba.njit(**_BARE)
# Each copy is optimised anew, so this is only for a short loop that is called many times a row.
inlined: Any = numba.njit(forceinline=True, **_BARE)


class _CompileNotice(event.Listener):
    """Says once why a first call is slow. Numba sends no event for a kernel that it has cached."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("rankfold."):
            self.said = True
            logging.getLogger("rankfold").warning(
                "rankfold: compiling for first use, which takes a few seconds."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
