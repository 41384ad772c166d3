"""A text file of ratings that is read in pieces by Dask's workers."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rankfold._core.errors import InputError
from rankfold._files.content import read_content
from rankfold._files.ratings import read_events
from rankfold._files.source import Source, reading

# A task on this much text outweighs the cost of scheduling it.
_TEXT_BYTES = 2**26
_HEAD_BYTES = 2**20
_IDS = ("user", "item")
_EPOCH = pd.Timestamp(0, tz="UTC")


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
    whole = pd.DataFrame(kinds)[list(_IDS)].isin([np.dtype(np.int64)]).all()
    text = dict.fromkeys(whole.index[~whole], str)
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
    if len(content.names) <= max(places.values()):
        raise InputError(f"There are too few columns in {file.name}.")
    frame = pd.DataFrame(read_events(content, places, named=True))[list(places)]
    if "time" in places:
        # One type in every part, whether it has rows or not.
        times = frame["time"]
        frame["time"] = (
            (times - _EPOCH).dt.total_seconds() if times.dtype.kind == "M" else times * 1.0
        )
    return frame
