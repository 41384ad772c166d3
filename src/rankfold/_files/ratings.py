"""A file of user, item, rating rows, or a log of user, item rows."""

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
from rankfold._files.rows import Rows
from rankfold._files.source import Source
from rankfold._files.text.block import Block
from rankfold._files.text.spelling import gaps, matches, warn_of_twins
from rankfold._files.triplets import find_places
from rankfold._ratings.ratings import Ratings, as_times


def read_ratings(
    path: str | PathLike[str],
    *,
    columns: Sequence[Any] | None = None,
    header: bool | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    variable: str | None = None,
) -> Ratings:
    """Read user, item, rating rows from any file that `read_table` reads, or a MovieLens file.

    `columns` gives the user, the item, the rating and the time, each by name or by number from 1.
    The last two may be left off, or be None; with no rating the file is a log. Without `columns`
    they are found by their usual names, or else come in that order.
    Ids that are all plain whole numbers become integers. Of a sparse matrix, the stored cells are
    the ratings. The other settings are those of `read_table`.
    """
    source = Source.of(path)
    dialect: dict[str, Any] = {"header": header, "sep": sep, "decimal": decimal}
    content = read_content(source, **dialect, encoding=encoding, sheet=sheet, variable=variable)
    if hasattr(content, "tocsr"):
        return Ratings.from_sparse(content)
    return as_ratings(content, find_places(content, source.name, columns), columns is not None)


def as_ratings(
    content: Any, places: dict[str, int], named: bool, values_are: Any = None
) -> Ratings:
    found = read_events(content, places, named)
    events = found["user"], found["item"], found.get("rating")
    return Ratings(*events, times=found.get("time"), values_are=values_are)


def read_events(content: Any, places: dict[str, int], named: bool) -> dict[str, Any]:
    """Take these columns of what `read_content` found.

    Times that the user has not `named` are left out, with a warning, if they cannot be read.
    """
    found = {}
    if "rating" in places:
        content, found["rating"] = _read_values(content, places)
    found |= {role: read_ids(content, places[role]) for role in ("user", "item")}
    try:
        if "time" in places:
            found["time"] = as_times(_read_times(content, places["time"]))
    except InputError as error:
        if named:
            raise
        warn(f"Column {places['time'] + 1} was not used to put the events in order: {error}")
    return found


def _read_times(content: Rows, place: int) -> Any:
    if not isinstance(content, Block):
        return content.original(place)
    numbers = content.parse(place).values
    if np.isfinite(numbers).all():
        return numbers
    return pc.utf8_trim_whitespace(content.words(place)).to_numpy(zero_copy_only=False)


def _read_values(content: Rows, places: dict[str, int]) -> tuple[Rows, pd.Series]:
    """The content without the rows that hold nothing, and the ratings of the rest."""
    if isinstance(content, Block):
        parsed = content.parse(places["rating"])
        content.refuse_doubts(places["rating"], parsed)
        content.refuse_strays(places["rating"], parsed, "name the columns with --columns")
        values = pd.Series(parsed.values, copy=False)
    else:
        values = content.original(places["rating"])
    # A rule such as -,-,- or an outer join's NULLs would turn every id into text.
    if (void := np.flatnonzero(values.isna())).size:
        user, item = (gaps(content.words(places[role]).take(void)) for role in ("user", "item"))
        void = void[user | item]
    if not void.size:
        return content, values
    if void.size == len(values):
        raise InputError("The file has no ratings.")
    warn(f"Left out {void.size:,} of the rows, which lack both a rating and an id.")
    return content.without(void), values.drop(void).reset_index(drop=True)


def read_ids(content: Rows, place: int) -> Any:
    """One column of ids: integers if all are plain whole numbers, and text otherwise."""
    if isinstance(content, Block):
        ids, absent = _spelled_ids(content, place)
    else:
        ids = content.original(place)
        absent = ids.isna() | ids.isin([""] * (ids.dtype.kind == "O"))
        if ids.dtype.kind in "if" and (ids % 1 == 0).fillna(False).all():
            ids = ids.astype("int64")
    if absent.any():
        problem = "the id is missing. Give it, or delete the row."
        raise content.error(int(absent.argmax()), place, problem)
    return ids


def _spelled_ids(block: Block, place: int) -> tuple[np.ndarray, np.ndarray]:
    """The ids, and which are missing. Each is looked at once, however many ratings it has."""
    coded = pc.dictionary_encode(block.words(place)).combine_chunks()
    distinct, codes = pc.utf8_trim_whitespace(coded.dictionary), coded.indices.to_numpy()
    # 007 and 7 are different ids, and stay so as text.
    plain, absent = matches(distinct, r"^(0|-?[1-9]\d{0,17})(\.0+)?$"), gaps(distinct)
    if plain.all():
        whole = pc.replace_substring_regex(distinct, r"\.0+$", "")
        return pc.cast(whole, pa.int64()).to_numpy()[codes], absent
    # NA is a name among names, but a gap among numbers.
    if not (plain.any() and (plain | absent).all()):
        absent = matches(distinct, "^$")
    # Generated ids are ASCII, and may differ in any one mark.
    if not pc.all(pc.string_is_ascii(distinct)).as_py():
        warn_of_twins(pc.unique(distinct), block.name_of(place), ignore_case=False)
    return distinct.to_numpy(zero_copy_only=False)[codes], absent[codes]
