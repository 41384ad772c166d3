"""Saved results: one .npz file, with a versioned JSON header and no pickle.

`declared.py` turns a result into parameters, and `values.py` those into JSON and arrays. An older
file first passes through `format_1.py` and `format_2.py`.
"""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

import rankfold
from rankfold._core.errors import InputError
from rankfold._core.result import Result
from rankfold._files.arrays import open_archive, write_array
from rankfold._files.atomic import atomic_path
from rankfold._files.saved.declared import read, write
from rankfold._files.saved.values import Encoder, decode
from rankfold._files.source import reading

# Raise this whenever an older release could not read what is written.
VERSION = 3
_FORMAT = "rankfold model"
# Each kind of result, as files name it: its module and its class.
_KINDS = {
    "low_rank": ("_approximate.low_rank", "LowRank"),
    "completion": ("_completion.table", "TableCompletion"),
    "ratings": ("_ratings.completion", "RatingsCompletion"),
    "certificate": ("_pursuit.certificate", "Certificate"),
    "decomposition": ("_screening.decomposition", "Decomposition"),
    "robust_covariance": ("_covariance.result", "RobustCovariance"),
    "stress_result": ("lab.stress_result", "StressResult"),
}


def save(
    result: Result, path: str | PathLike[str], data: bool = True, files: Sequence[str] = ()
) -> None:
    """Write a result to exactly this path. `files` are checksums, as `files_learnt` gives them."""
    write_parameters(path, _with_kind(write(result, data)) | {"files": [*files]})


def files_learnt(path: Path) -> list[str]:
    """The checksums of the files that the command has updated a saved model with."""
    with np.load(path) as archive:
        tree = json.loads(archive["header"].item())["result"]
    return [*map(str, decode(tree.get("files", []), {}))]


def load(path: str | PathLike[str]) -> Any:
    """Open what `result.save(path)` wrote. No code from the file is run.

    A file that is damaged, edited or from a newer release raises `InputError`.
    """
    with reading(str(path), "a saved model"):
        parameters = read_parameters(path)
        module, name = _KINDS[_known(parameters["kind"])]
        return read(parameters, getattr(import_module(f"rankfold.{module}"), name))


def write_parameters(path: str | PathLike[str], parameters: dict[str, Any]) -> None:
    encoder = Encoder()
    tree = encoder.encode(parameters)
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


def read_parameters(path: str | PathLike[str]) -> Any:
    """A file's parameters in today's format, not yet checked."""
    with Path(path).expanduser().open("rb") as file:
        archive = open_archive(file, str(path))
        header = json.loads(archive["header"].item()) if "header" in archive else {}
        if header.get("format") != _FORMAT:
            raise ValueError("it has no rankfold header")
        if header["version"] > VERSION:
            raise InputError(
                f"{path} is in version {header['version']} of the format, and this release reads "
                f"up to version {VERSION}. It was saved by a newer rankfold: upgrade to open it."
            )
        tree = header["result"]
        if header["checksum"] != _checksum(tree, archive.zip):
            raise ValueError("it was damaged or edited after it was saved")
        arrays = dict(archive)
    if header["version"] == VERSION:
        return decode(tree, arrays)
    from rankfold._files.saved import format_1, format_2

    if header["version"] == 1:
        old = {"kind": tree["kind"], **decode(format_1.respelled(tree), arrays)}
        old = getattr(format_1, _known(old["kind"]))(old)
    else:
        old = decode(tree, arrays)
    return _with_kind(write(getattr(format_2, _known(old["kind"]))(old), compute=False))


def _known(kind: Any) -> str:
    """Format 2 had a kind of its own for series."""
    if kind not in (*_KINDS, "series"):
        raise ValueError(f"it holds a {kind!r}, which this release does not know")
    return kind


def _with_kind(parameters: dict[str, Any]) -> dict[str, Any]:
    [kind] = (kind for kind, (_, name) in _KINDS.items() if name == parameters["type"])
    return {"kind": kind, **parameters}


def _store(archive: zipfile.ZipFile, name: str, array: Any) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        write_array(member, array)


def _checksum(tree: Any, archive: zipfile.ZipFile) -> int:
    """Covers the tree, and each array by the sum that the archive itself checks on reading."""
    sums = {item.filename: item.CRC for item in archive.infolist() if item.filename != "header.npy"}
    return zlib.crc32(json.dumps([tree, sums], sort_keys=True).encode())
