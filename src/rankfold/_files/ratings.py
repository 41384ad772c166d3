"""A file of user, item, rating rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._completion.ratings import Ratings
from rankfold._core.errors import InputError
from rankfold._files.block import Block
from rankfold._files.content import read_content
from rankfold._files.source import Source
from rankfold._files.spelling import matches, unescape
from rankfold._files.tables import position

# As in userId, "User-ID", user_id:token and Book-Rating.
_ROLES = [
    re.compile(rf"(?i)({words})([-_ .]?(id|name))?(:\w+)?")
    for words in [
        "user|customer|member|reviewer|u(?=id)",
        "item|movie|product|book|anime|song|track|business|isbn|asin|i(?=id)",
        r"(\w+[-_ ])?ratings?|score|stars|overall",
    ]
]
_TIME = re.compile(r"(?i).*(time|date).*")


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
    return as_ratings(content, rating_places(content, source.name, columns))


def as_ratings(content: Any, places: list[int]) -> Ratings:
    """Take the user, item and rating columns of what `read_content` found."""
    users, items = (_ids(content, place) for place in places[:2])
    if not isinstance(content, Block):
        return Ratings(users, items, pd.DataFrame(content).iloc[:, places[2]])
    parsed = content.parse(places[2])
    content.refuse_strays(places[2], parsed, ", or name the three columns with --columns")
    return Ratings(users, items, parsed.values)


def column_names(content: Any) -> list[Any]:
    """The header, or positions where there is none."""
    if isinstance(content, Block):
        return [*(content.names or range(content.cells.num_columns))]
    return list(pd.DataFrame(content).columns)


def rating_places(content: Any, file: str, columns: Sequence[str | int] | None) -> list[int]:
    """Where the user, the item and the rating are."""
    names = column_names(content)
    if columns is not None:
        places = [position(names, name, file) for name in columns]
        if len(places) != 3 or len(set(places)) != 3:
            raise InputError(f"Name three columns (user, item and rating), not {columns!r}.")
        return places
    named = _named_places(names)
    spare = [
        place
        for place, name in enumerate(names)
        if place not in named and name not in ("", "Unnamed: 0") and not _TIME.fullmatch(str(name))
    ]
    if names == [0, 1, 2, 3]:
        spare.pop()
    if None in named and len(spare) != named.count(None):
        raise InputError(
            f"Cannot tell the user, the item and the rating among the columns {names[:12]} of "
            f"{file}. Name them, as in --columns 1,2,3."
        )
    return [spare.pop(0) if place is None else place for place in named]


def named_as_ratings(content: Any) -> bool:
    """Whether the header itself says user, item and rating."""
    return None not in _named_places(column_names(content))


def shaped_as_ratings(content: Any) -> bool:
    """Whether the first rows could be two ids, one of which repeats, then a value and a time."""
    names = column_names(content)
    if len(names) not in (3, 4):
        return False
    cells = content.cells[:1000].to_pandas() if isinstance(content, Block) else content[:1000]
    text = [column.astype(str).fillna("") for _, column in pd.DataFrame(cells).items()]
    if len(names) == 4 and not text[3].str.fullmatch(r"\d{9,13}(\.0)?|\d{4}-\d\d-\d\d.*").all():
        return False
    not_an_id = r"(?i)\s*(|na|nan|-\d.*|\d*[.,]\d*[1-9]\d*(e.*)?)\s*"
    if any(ids.str.fullmatch(not_an_id).any() for ids in text[:2]):
        return False
    return not (text[0].is_unique and text[1].is_unique)


def _named_places(names: list[Any]) -> list[int | None]:
    return [
        next((place for place, name in enumerate(names) if role.fullmatch(str(name))), None)
        for role in _ROLES
    ]


def _ids(content: Any, place: int) -> Any:
    if not isinstance(content, Block):
        ids = pd.DataFrame(content).iloc[:, place]
        return ids.astype("int64") if ids.dtype.kind == "f" and (ids % 1 == 0).all() else ids
    # Each distinct id is looked at once, however many ratings it has.
    coded = pc.dictionary_encode(content.cells[place]).combine_chunks()
    distinct, codes = pc.utf8_trim_whitespace(coded.dictionary), coded.indices.to_numpy()
    if (blank := matches(distinct, "^$")).any():
        row = int(blank[codes].argmax())
        raise content.error(row, place, "the id is missing. Give it, or delete the row.")
    # 007 and 7 are different ids, and stay so as text.
    if matches(distinct, r"^(0|-?[1-9]\d{0,17})(\.0+)?$").all():
        whole = pc.replace_substring_regex(distinct, r"\.0+$", "")
        return pc.cast(whole, pa.int64()).to_numpy()[codes]
    return np.asarray(unescape(distinct).to_pylist(), dtype=object)[codes]
