"""Files that are never read whole: mapped from the disk, or read in pieces by Dask's workers."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rankfold._core.errors import InputError
from rankfold._core.matrix import check_shape
from rankfold._files.content import read_content
from rankfold._files.ratings import read_events
from rankfold._files.source import Source, reading

# A task on this many cells, or this much text, outweighs the cost of scheduling it.
_CHUNK_CELLS = 2**24
_TEXT_BYTES = 2**26
_HEAD_BYTES = 2**20
_IDS = ("user", "item")
_EPOCH = pd.Timestamp(0, tz="UTC")


def map_array(path: Path) -> np.memmap:
    """The matrix of a .npy file, unread."""
    with reading(path.name, "a NumPy file"):
        X = np.lib.format.open_memmap(path, "r")
    check_shape(X.shape, path.name)
    return X


def spread_array(path: Path, threads: int) -> Any:
    """A .npy file as a Dask array, with at least a chunk for each of the cluster's threads."""
    import dask.array as da

    X = map_array(path)
    m, n = X.shape
    rows = max(min(_CHUNK_CELLS // n, -(-m // threads)), n if m >= n else 1)
    chunks = da.core.normalize_chunks((rows, -1), X.shape)
    meta = np.empty((0, 0), X.dtype)
    return da.map_blocks(_read_chunk, str(path.resolve()), chunks=chunks, dtype=X.dtype, meta=meta)


def _read_chunk(path: str, block_info: Any = None) -> np.ndarray:
    return np.array(map_array(Path(path))[slice(*block_info[None]["array-location"][0])])


def head_of(path: Path) -> Source:
    """The first whole lines of a text file."""
    with reading(str(path)), path.open("rb") as file:
        return Source(path.name, path.suffix.lower(), b"".join(file.readlines(_HEAD_BYTES)))


def spread_ratings(path: Path, places: dict[str, int], client: Any, **dialect: Any) -> Any:
    """A text file's columns of ratings, as a Dask DataFrame that the workers parse."""
    import dask.dataframe as dd
    from dask import delayed
    from dask.bytes import read_bytes

    empty = Source(path.name, path.suffix.lower(), b"")
    _, (pieces,) = read_bytes(str(path.resolve()), b"\n", blocksize=_TEXT_BYTES, sample=False)
    parse = delayed(_parse_piece)
    frames = client.compute([parse(p, k, empty, places, dialect) for k, p in enumerate(pieces)])
    # An id column is text throughout if it is text anywhere.
    kinds = client.gather(client.map(lambda frame: frame.dtypes, frames))
    text = {name: str for kind in kinds for name in _IDS if kind[name] != np.int64}
    return dd.from_delayed([delayed(frame).astype(text) for frame in frames])


def _parse_piece(
    data: bytes, number: int, file: Source, places: dict[str, int], dialect: dict[str, Any]
) -> pd.DataFrame:
    if not data.strip():
        return pd.DataFrame(columns=list(places), dtype=float).astype(dict.fromkeys(_IDS, np.int64))
    if number:
        file = replace(file, name=f"part {number + 1} of {file.name}")
        dialect = dialect | {"header": False}
    content = read_content(replace(file, data=data), **dialect)
    if content.cells.num_columns <= max(places.values()):
        raise InputError(f"There are too few columns in {file.name}.")
    frame = pd.DataFrame(read_events(content, places, named=True))[list(places)]
    if "time" in places:
        # One type in every part, whether it has rows or not.
        times = frame["time"]
        frame["time"] = (
            (times - _EPOCH).dt.total_seconds() if times.dtype.kind == "M" else times * 1.0
        )
    return frame
