"""Saved results: one .npz file, with a versioned JSON header and no pickle."""

from __future__ import annotations

import json
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

import rankfold
from rankfold._core.errors import InputError
from rankfold._core.result import Result
from rankfold._files.arrays import open_archive, write_array
from rankfold._files.atomic import atomic_path
from rankfold._files.saved.codec import Encoder, decode
from rankfold._files.source import reading

# Raise this whenever an older release could not read what is written.
VERSION = 1
_FORMAT = "rankfold model"


def save(result: Result, path: str | PathLike[str]) -> None:
    """Write the fields of a result to exactly this path."""
    encoder = Encoder()
    tree = encoder.encode(result, "result")
    with atomic_path(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in encoder.arrays.items():
            _store(archive, name, array)
        header = {
            "format": _FORMAT,
            "version": VERSION,
            "written_by": rankfold.__version__,
            "checksum": _checksum(tree, archive),
            "result": tree,
        }
        _store(archive, "header", np.array(json.dumps(header, allow_nan=False).encode()))


def load(path: str | PathLike[str]) -> Any:
    """Open what `result.save(path)` wrote. No code from the file is run.

    A file that is damaged, edited or from a newer release raises `InputError`.
    """
    with reading(str(path), "a saved model"), Path(path).expanduser().open("rb") as file:
        archive = open_archive(file, str(path))
        header = json.loads(archive["header"].item()) if "header" in archive else {}
        if header.get("format") != _FORMAT:
            raise ValueError("it has no rankfold header")
        if header["version"] > VERSION:
            raise InputError(
                f"{path} is in version {header['version']} of the format, and this release reads "
                f"up to version {VERSION}. It was saved by a newer rankfold: upgrade to open it."
            )
        # The kernels trust a model's shapes and indices, so its parts must belong together.
        if header["checksum"] != _checksum(header["result"], archive.zip):
            raise ValueError("it was damaged or edited after it was saved")
        result = decode(header["result"], dict(archive))
        if not isinstance(result, Result):
            raise ValueError("it holds no result")
        return result


def _store(archive: zipfile.ZipFile, name: str, array: Any) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        write_array(member, array)


def _checksum(tree: Any, archive: zipfile.ZipFile) -> int:
    """Covers the tree, and each array by the sum that the archive itself checks on reading."""
    sums = {item.filename: item.CRC for item in archive.infolist() if item.filename != "header.npy"}
    return zlib.crc32(json.dumps([tree, sums], sort_keys=True).encode())
