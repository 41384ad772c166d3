"""Saved results: one .npz file, with a versioned JSON header and no pickle.

Each kind of result has a module here, with three functions. docs/saved-models.md lists what
they store.

    write(result, data)   its parameters, as nested dictionaries of plain values and arrays
    read(reader)          the result again, through getters that check each parameter
    upgrade(tree)         the parameters, from the fields that format 1 stored
"""

from __future__ import annotations

import json
import zipfile
import zlib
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
from rankfold._files.saved.reader import Reader
from rankfold._files.saved.values import TYPES, Encoder, decode
from rankfold._files.source import reading

# Raise this whenever an older release could not read what is written.
VERSION = 2
_FORMAT = "rankfold model"
# Each public class, and its kind: the name in saved files, and that of its module here.
KINDS = {
    "LowRank": "low_rank",
    "TableCompletion": "completion",
    "SeriesCompletion": "series",
    "RatingsCompletion": "ratings",
    "Certificate": "certificate",
    "Decomposition": "decomposition",
    "RobustCovariance": "robust_covariance",
    "StressResult": "stress_result",
}


def save(result: Result, path: str | PathLike[str], data: bool = True) -> None:
    """Write a result to exactly this path."""
    kind = next(KINDS[c.__name__] for c in type(result).__mro__ if c.__name__ in KINDS)
    write_parameters(path, {"kind": kind, **_module(kind).write(result, data)})


def load(path: str | PathLike[str]) -> Any:
    """Open what `result.save(path)` wrote. No code from the file is run.

    A file that is damaged, edited or from a newer release raises `InputError`.
    """
    with reading(str(path), "a saved model"):
        parameters = read_parameters(path)
        return _module(parameters["kind"]).read(Reader(parameters))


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
    return _upgrade(tree, arrays) if header["version"] == 1 else decode(tree, arrays)


def _upgrade(tree: Any, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Format 1 stored private objects. Each arrives as a dictionary of its fields and "class"."""

    def respelled(node: Any) -> Any:
        if isinstance(node, list):
            return [respelled(item) for item in node]
        if not isinstance(node, dict):
            return node
        parts = {key: respelled(part) for key, part in node.get("parts", node).items()}
        return {"$type" if node["kind"] in TYPES else "class": node["kind"], **parts}

    kind, old = tree["kind"], decode(respelled(tree), arrays)
    # One class held both tables and ratings.
    kind = "ratings" if kind == "completion" and isinstance(old["data"], dict) else kind
    return {"kind": kind, **_module(kind).upgrade(old)}


def _module(kind: Any) -> Any:
    if kind not in KINDS.values():
        raise ValueError(f"it holds a {kind!r}, which this release does not know")
    return import_module(f"rankfold._files.saved.{kind}")


def _store(archive: zipfile.ZipFile, name: str, array: Any) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        write_array(member, array)


def _checksum(tree: Any, archive: zipfile.ZipFile) -> int:
    """Covers the tree, and each array by the sum that the archive itself checks on reading."""
    sums = {item.filename: item.CRC for item in archive.infolist() if item.filename != "header.npy"}
    return zlib.crc32(json.dumps([tree, sums], sort_keys=True).encode())
