"""The one way that a kernel is compiled."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.extending import register_jitable

from rankfold._engine.cache import Cache
from rankfold._engine.compiler import Compiler, RolledCompiler

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    # Named one by one, because plain fastmath assumes that there is no NaN.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": Compiler,
}


def kernel(function: F, **options: Any) -> F:
    """Compile a serial loop that releases the GIL, to be run on the engine's threads."""
    compiled = numba.njit(nogil=True, **_OPTIONS | options)(function)
    compiled._cache = Cache(function)
    return compiled


# For code that is written in whole vectors. Unrolling that takes long, and gains nothing.
rolled: Any = partial(kernel, pipeline_class=RolledCompiler)

# For parts of kernels. They stay plain functions in Python, and have no cache entry of their own.
PART: dict[str, Any] = {"no_cpython_wrapper": True, **_OPTIONS}
inner: Any = register_jitable(forceinline=False, **PART)
# Each copy is optimised anew, so this is only for a short loop that is called many times a row.
inlined: Any = register_jitable(forceinline=True, **PART)
# For a part that allocates nothing, itself or below. It is spared two atomic counts for each array.
borrowing: Any = register_jitable(forceinline=False, _nrt=False, **PART)


class _CompileNotice(event.Listener):
    """Says once why a first call is slow. Numba sends no event for a kernel that it has cached."""

    said = False

    def on_start(self, started: Any) -> None:
        # This hears the user's own functions too, and those that `exec` made have no module.
        module = started.data["dispatcher"].py_func.__module__ or ""
        if not self.said and module.startswith("rankfold."):
            self.said = True
            logging.getLogger("rankfold").warning(
                "rankfold: compiling for first use, which may take 10 seconds."
            )

    def on_end(self, ended: Any) -> None:
        pass


NOTICE = _CompileNotice()
event.register("numba:compile", NOTICE)
