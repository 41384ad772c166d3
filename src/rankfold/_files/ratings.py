"""A file of user, item, rating rows."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.errors import InputError, warn
from rankfold._files.content import read_content
from rankfold._files.source import Source
from rankfold._files.text.block import Block
from rankfold._files.text.spelling import gaps, matches
from rankfold._files.triplets import find_places
from rankfold._ratings.ratings import Ratings


def read_ratings(
    path: str | PathLike[str],
    *,
    columns: Sequence[str | int] | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    variable: str | None = None,
) -> Ratings:
    """Read user, item, rating rows from any file that `read_table` reads, or a MovieLens file.

    `columns` gives the user, the item and the rating, each by name or by number from 1. Without
    it they are found by their usual names, or else are the first three; a timestamp may follow.
    Ids that are all plain whole numbers become integers. Of a sparse matrix, the stored cells are
    the ratings. The other settings are those of `read_table`.
    """
    source = Source.of(path)
    content = read_content(
        source, header=header, decimal=decimal, encoding=encoding, sheet=sheet, variable=variable
    )
    if hasattr(content, "tocsr"):
        return Ratings.from_sparse(content)
    return as_ratings(content, find_places(content, source.name, columns))


def as_ratings(content: Any, places: list[int]) -> Ratings:
    return Ratings(*read_triplets(content, places))


def read_triplets(content: Any, places: list[int]) -> tuple[Any, Any, Any]:
    """Take the user, item and rating columns of what `read_content` found."""
    if isinstance(content, Block):
        parsed = content.parse(places[2])
        content.refuse_strays(places[2], parsed, "name the three columns with --columns")
        values = parsed.values
    else:
        content = pd.DataFrame(content).reset_index(drop=True)
        values = content.iloc[:, places[2]].array
    # A rule such as -,-,- or an outer join's NULLs would turn every id into text.
    if (void := np.flatnonzero(pd.isna(values))).size:
        void = void[_absent(content, places[0], void) | _absent(content, places[1], void)]
    if void.size:
        if void.size == len(values):
            raise InputError("The file has no ratings.")
        warn(f"Left out {void.size:,} of the rows, which lack both a rating and an id.")
        content = content.without(void) if isinstance(content, Block) else content.drop(void)
        values = values[np.delete(np.arange(len(values)), void)]
    values = pd.Series(values, copy=False)
    return read_ids(content, places[0]), read_ids(content, places[1]), values


def _absent(content: Any, place: int, rows: np.ndarray) -> np.ndarray:
    if isinstance(content, Block):
        return gaps(content.text(place).take(rows))
    ids = content.iloc[rows, place]
    return (ids.isna() | ids.isin([""])).to_numpy()


def read_ids(content: Any, place: int) -> Any:
    """One column of ids: integers if all are plain whole numbers, and text otherwise."""
    if not isinstance(content, Block):
        ids = pd.DataFrame(content).iloc[:, place]
        absent = ids.isna() | ids.isin([""] * (ids.dtype.kind == "O"))
        if absent.any():
            column = ids.name if isinstance(ids.name, str) else place + 1
            raise InputError(
                f"Row {np.argmax(absent) + 1}, column {column!r}: the id is missing. "
                "Give it, or delete the row."
            )
        whole = ids.dtype.kind == "i" or (ids.dtype.kind == "f" and (ids % 1 == 0).all())
        return ids.astype("int64") if whole else ids
    # Each distinct id is looked at once, however many ratings it has.
    coded = pc.dictionary_encode(content.text(place)).combine_chunks()
    distinct, codes = pc.utf8_trim_whitespace(coded.dictionary), coded.indices.to_numpy()
    # 007 and 7 are different ids, and stay so as text.
    plain, absent = matches(distinct, r"^(0|-?[1-9]\d{0,17})(\.0+)?$"), gaps(distinct)
    # NA is a name among names, but a gap among numbers.
    if not (plain.any() and (plain | absent).all()):
        absent = matches(distinct, "^$")
    if absent.any():
        row = int(absent[codes].argmax())
        raise content.error(row, place, "the id is missing. Give it, or delete the row.")
    if plain.all():
        whole = pc.replace_substring_regex(distinct, r"\.0+$", "")
        return pc.cast(whole, pa.int64()).to_numpy()[codes]
    return distinct.to_numpy(zero_copy_only=False)[codes]
