"""A file's bytes, from a path or standard input, unpacked; and its failures as `InputError`."""

from __future__ import annotations

import re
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

# The folders by which a table format says that only some of its parts are current.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
_UNPACKERS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_CHUNK = 2**28
# The bytes, the cells cut from them and the numbers are all held at one moment.
_MEMORY_PER_BYTE = 4


@dataclass(frozen=True)
class Source:
    """A file's name for messages, its suffix under any compression, and its content.

    A `folder` of Parquet parts is left to be read in place.
    """

    name: str
    suffix: str
    data: bytes
    folder: Path | None = None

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
            if path.is_dir():
                for log, kind in _LOGS.items():
                    if any([*path.rglob(log), *path.resolve().parent.glob(log)]):
                        raise InputError(
                            f"{path} holds {kind} table, whose log says which parts are current. "
                            "Export it as Parquet."
                        )
                if not parquet_parts(path):
                    raise InputError(f"{path} is a folder, with no Parquet files in it.")
                return cls(path.resolve().name, ".parquet", b"", path)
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


def parquet_parts(folder: Path) -> list[Path]:
    """A folder's Parquet files, without the hidden ones and the notes that Spark leaves."""
    shown = re.compile(r"([^._][^/]*/)*[^._][^/]*\.(parquet|pq)").fullmatch
    files = filter(Path.is_file, folder.rglob("*"))
    parts = (file for file in files if shown(file.relative_to(folder).as_posix()))
    return sorted(parts, key=natural_order)


def natural_order(path: Path) -> str:
    """A key by which part2 comes before part10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(32), str(path))


def _only_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """The one file in an archive, not counting the hidden ones that macOS adds."""
    files = list(filter(re.compile(r"(.*/)?[^./][^/]*").fullmatch, archive.namelist()))
    if len(files) != 1:
        raise InputError(f"{name} holds {len(files)} files. Unpack it, and name one of them.")
    return archive.getinfo(files[0])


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
