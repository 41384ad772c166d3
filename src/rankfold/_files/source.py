"""A file's bytes, from a path or standard input, unpacked; and its failures as `InputError`."""

from __future__ import annotations

import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from rankfold._core.errors import InputError, missing_extra
from rankfold._core.settings import check_memory

_UNPACKERS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_CHUNK = 2**28
# The bytes, the cells cut from them and the numbers are all held at one moment.
_MEMORY_PER_BYTE = 4


@dataclass(frozen=True)
class Source:
    """A file's name for messages, its suffix under any compression, and its content."""

    name: str
    suffix: str
    data: bytes

    @classmethod
    def of(cls, path: str | PathLike[str]) -> Source:
        """Read a file whole. The path "-" is standard input."""
        if str(path) == "-":
            return cls("standard input", "", sys.stdin.buffer.read())
        if not isinstance(path, str | PathLike):
            raise InputError(f"Give the path of a file, not a {type(path).__name__}.")
        path = Path(path).expanduser()
        suffix = path.suffix.lower()
        way_out = "Split it, or save it as .npy, which svd, complete and rpca can stream."
        with reading(str(path)):
            if suffix == ".zip":
                with zipfile.ZipFile(path) as archive:
                    member = _only_member(archive, path.name)
                    check_memory(_MEMORY_PER_BYTE * member.file_size, f"Unpacking {path}", way_out)
                    return cls(
                        path.name, Path(member.filename).suffix.lower(), archive.read(member)
                    )
            if suffix not in _UNPACKERS:
                check_memory(_MEMORY_PER_BYTE * path.stat().st_size, f"Reading {path}", way_out)
                return cls(path.name, suffix, path.read_bytes())
            chunks: list[bytes] = []
            with import_module(_UNPACKERS[suffix]).open(path) as packed:
                while chunk := packed.read(_CHUNK):
                    chunks.append(chunk)
                    size = sum(map(len, chunks))
                    check_memory((_MEMORY_PER_BYTE - 1) * size, f"Unpacking {path}", way_out)
        return cls(path.name, Path(path.stem).suffix.lower(), b"".join(chunks))


def _only_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """The one file in an archive, not counting the hidden ones that macOS adds."""
    files = [item for item in archive.infolist() if not item.is_dir()]
    files = [item for item in files if not Path(item.filename).name.startswith(".")]
    if len(files) != 1:
        raise InputError(f"{name} holds {len(files)} files. Unpack it, and name one of them.")
    return files[0]


@contextmanager
def reading(name: str, kind: str = "") -> Iterator[None]:
    """Turn whatever a library raises on a missing or damaged file into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    # Decoders of binary formats document no closed list of what they raise.
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(
            f"Cannot read {name}{kind and ' as '}{kind}: {cause.rstrip('.')}."
        ) from error


def excel_library(module: str) -> Any:
    """Import a library of the `excel` extra."""
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra("A workbook", "excel") from None
