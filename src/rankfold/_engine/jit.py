"""The one way that a kernel is compiled."""

import logging
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, event

F = TypeVar("F", bound=Callable[..., Any])

# Named one by one, because plain fastmath assumes that there is no NaN.
OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",
}
_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_COMPILERS = ("numba", __name__, "rankfold._engine.cells")


def source_stamp(module: str) -> str:
    """A digest of a module, and of every file of compiled code that it reaches through imports.

    A kernel holds a copy of all that it calls, and Numba itself watches only the kernel's file.
    """
    reached, packages = [module], (module.partition(".")[0], "rankfold")
    for name in reached:
        for other in _read(name)[1]:
            new = other.partition(".")[0] in packages and other not in reached
            if new and _read(other)[1].intersection(_COMPILERS):
                reached.append(other)
    return sha256(b"".join(sorted(_read(name)[0] for name in reached))).hexdigest()


def _read(module: str) -> tuple[bytes, set[str]]:
    """A module's digest, and the dotted names in its imports, any of which may be a module."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return _scan(Path(file).read_bytes() if file else b"")


@cache
def _scan(source: bytes) -> tuple[bytes, set[str]]:
    names = set()
    for home, members in _IMPORT.findall(source.decode()):
        names |= {home, home.partition(".")[0]}
        names |= {f"{home}.{member}" for member in re.findall(r"\w+", members)}
    return sha256(source).digest(), names


class _Stamped:
    """Has one of Numba's cache locators go by `source_stamp`."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        super().__init__(function, file)  # type: ignore[call-arg]
        self.module = function.__module__

    def get_source_stamp(self) -> str:
        return source_stamp(self.module)


class _Chosen(_Stamped, caching.UserProvidedCacheLocator): ...


class _InTree(_Stamped, caching.InTreeCacheLocator): ...


class _UserWide(_Stamped, caching.UserWideCacheLocator): ...


_LOCATORS = ",".join(f"{__name__}.{cls.__name__}" for cls in (_Chosen, _InTree, _UserWide))
_SETTING = threading.Lock()


class _Cache(caching.FunctionCache):
    """What `cache=True` sets up, except that no damaged file or full disk ends the call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # The setting is the whole process's, and other code must keep its own locators.
        config: Any = numba.config
        with _SETTING:
            theirs, config.CACHE_LOCATOR_CLASSES = config.CACHE_LOCATOR_CLASSES, _LOCATORS
            try:
                super().__init__(function)
            finally:
                config.CACHE_LOCATOR_CLASSES = theirs

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        # Unpickling may raise anything: the file may be damaged, or name a module that has moved.
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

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
# For a part that allocates nothing, itself or below. It is spared two atomic counts for each array.
_UNCOUNTED: dict[str, Any] = {"_nrt": False, **_BARE}
borrowing: Any = numba.njit(**_UNCOUNTED)


class _CompileNotice(event.Listener):
    """Says once why a first call is slow. Numba sends no event for a kernel that it has cached."""

    said = False

    def on_start(self, started: Any) -> None:
        # This hears the user's own functions too, and those that `exec` made have no module.
        module = started.data["dispatcher"].py_func.__module__ or ""
        if not self.said and module.startswith("rankfold."):
            self.said = True
            logging.getLogger("rankfold").warning(
                "rankfold: compiling for first use, which may take 20 seconds."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
