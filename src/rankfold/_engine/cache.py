"""Where compiled kernels are kept, and when they are out of date."""

import pickle
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar

import numba
from numba.core import caching, serialize

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)
_COMPILERS = ("numba", "rankfold._engine.jit", "rankfold._engine.cells")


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
    """Has one of Numba's cache locators go by `source_stamp`, and take a read-only folder too."""

    module: str

    @classmethod
    def from_function(cls: Any, function: Callable[..., Any], file: str) -> Any:
        locator = cls(function, file)
        locator.module = function.__module__
        return locator

    def get_source_stamp(self) -> str:
        return source_stamp(self.module)


class _Chosen(_Stamped, caching.UserProvidedCacheLocator): ...


class _InTree(_Stamped, caching.InTreeCacheLocator): ...


class _UserWide(_Stamped, caching.UserWideCacheLocator): ...


class _Checked(caching.CompileResultCacheImpl):
    """Keeps a digest beside the machine code, which would crash the process if it were damaged."""

    def reduce(self, compiled: Any) -> tuple[bytes, bytes]:
        code = serialize.dumps(super().reduce(compiled))
        return sha256(code).digest(), code

    def rebuild(self, context: Any, kept: tuple[bytes, bytes]) -> Any:
        digest, code = kept
        sound = sha256(code).digest() == digest
        return super().rebuild(context, pickle.loads(code)) if sound else None


class _Folder(caching.Cache):
    _impl_class: Any = _Checked


_SETTING = threading.Lock()


def _folder(function: Callable[..., Any], locator: type) -> Any:
    # The setting is the whole process's, and other code must keep its own locators.
    config: Any = numba.config
    with _SETTING:
        theirs = config.CACHE_LOCATOR_CLASSES
        config.CACHE_LOCATOR_CLASSES = f"{__name__}.{locator.__name__}"
        try:
            return _Folder(function)
        finally:
            config.CACHE_LOCATOR_CLASSES = theirs


class Cache(caching.NullCache):
    """Reads from any of a kernel's folders, and writes to the first that lets it.

    That is NUMBA_CACHE_DIR alone where it is set, and else the source's folder and then the user's.
    No damaged file, full disk or read-only folder ends a call.
    """

    # The folders that this process has read or written, and those where it failed to keep a kernel.
    used: ClassVar[set[str]] = set()
    unsaved: ClassVar[set[str]] = set()

    def __init__(self, function: Callable[..., Any]) -> None:
        config: Any = numba.config
        locators = [_Chosen] if config.CACHE_DIR else [_InTree, _UserWide]
        self.folders = [_folder(function, locator) for locator in locators]

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in self.folders:
            try:
                if compiled := folder.load_overload(signature, context):
                    Cache.used.add(folder.cache_path)
                    return compiled
            # Unpickling may raise anything: the file may be damaged, or name a module that is gone.
            except Exception:
                with suppress(OSError):
                    folder.flush()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        for folder in self.folders:
            try:
                folder.save_overload(signature, compiled)
                return Cache.used.add(folder.cache_path)
            except OSError:
                # The index is written first, and must not point at an older version's code.
                with suppress(OSError):
                    folder.flush()
        Cache.unsaved.add(self.folders[-1].cache_path)
        return None
