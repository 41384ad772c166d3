"""Which columns of a file are the user, the item, the rating and the time, and whether any are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from rankfold._core.errors import InputError
from rankfold._files.columns import position
from rankfold._files.text.block import Block

# As in userId, "User-ID", user_id:token and Book-Rating.
_ROLES = [
    re.compile(rf"(?i)({words})([-_ .]?(id|name))?(:\w+)?")
    for words in [
        "user|customer|member|reviewer|u(?=id)",
        "item|movie|product|book|anime|song|track|business|isbn|asin|i(?=id)",
        r"(\w+[-_ ])?ratings?|score|stars|overall",
        # These stand for the item only where nothing better does.
        r"(\w+[-_ ]?)?title|film|game|album|artist",
    ]
]
_LIKE_TIME = re.compile(r"(?i).*(time|date).*")
_COUNT = re.compile(r"(?i)(\w+[-_ ]?)?(counts?|plays|clicks|views|purchases|quantity)")
# Seconds or milliseconds since 1970, or a date.
_STAMP = r"\d{9,13}(\.0)?|\d{4}-\d\d-\d\d.*"
_ORDER = ("user", "item", "rating", "time")


def column_names(content: Any) -> list[Any]:
    """The header, or positions where there is none."""
    if isinstance(content, Block):
        return [*(content.names or range(content.cells.num_columns))]
    return list(pd.DataFrame(content).columns)


def find_places(content: Any, file: str, columns: Sequence[str | int] | None) -> dict[str, int]:
    """Where the "user" and the "item" are, and the "rating" and the "time" if there are any."""
    names = column_names(content)
    if columns is not None:
        given = zip(_ORDER, columns, strict=False)
        places = {
            role: position(names, name, file) for role, name in given if name not in ("", None)
        }
        distinct = len(set(places.values())) == len(places)
        if len(columns) > 4 or not distinct or not {"user", "item"} <= set(places):
            raise InputError(
                f"Name two to four columns (user, item, rating and time), not {columns!r}."
            )
        return places
    named, spare, times = _sorted_places(content, names)
    if None in named[:2] or (named[2] is None and spare):
        if len(spare) not in (named.count(None), named.count(None) - (named[2] is None)):
            raise InputError(
                f"Cannot tell the user, the item and the rating among the columns {names[:12]} of "
                f"{file}. Name them, as in --columns 1,2,3, or --columns 1,2 for a log of clicks."
            )
        named = [spare.pop(0) if place is None and spare else place for place in named]
    found = zip(_ORDER, [*named, *times], strict=False)
    return {role: place for role, place in found if place is not None}


def _sorted_places(content: Any, names: list[Any]) -> tuple[list[int | None], list[int], list[int]]:
    """The columns named as user, item and rating; those that may be one of them; and the times."""
    # Every table's header is tested in this module, and only ratings should load the compiler.
    from rankfold._ratings.ratings import TIME_NAME

    named, times, spare = _named_places(names), [], []
    for place, name in enumerate(names):
        if place in named or name in ("", "Unnamed: 0"):
            continue
        last_of_few = place == len(names) - 1 and len(names) in (3, 4)
        if TIME_NAME.fullmatch(str(name)) or (last_of_few and _are_stamps(content, place)):
            times.append(place)
        elif not (_LIKE_TIME.fullmatch(str(name)) or (last_of_few and name == 3)):
            spare.append(place)
    return named, spare, times


def pair_places(content: Any, file: str) -> list[int]:
    """Where the user and the item are in a file that needs no ratings: named, or the first two."""
    names = column_names(content)
    if len(names) < 2:
        raise InputError(f"{file} needs a column of users and a column of items.")
    user, item, _ = _named_places(names)
    return [0, 1] if user is None or item is None else [user, item]


def named_as_ratings(content: Any) -> bool:
    """Whether the header itself says user, item and rating, or user, item and at most a count."""
    names = column_names(content)
    if None in (named := _named_places(names))[:2] or named[2] is not None:
        return None not in named
    spare = _sorted_places(content, names)[1]
    return not spare or (len(spare) == 1 and bool(_COUNT.fullmatch(str(names[spare[0]]))))


def shaped_as_ratings(content: Any) -> bool:
    """Whether the first rows could be two ids, one of which repeats, then a value and a time."""
    width = len(column_names(content))
    if width not in (2, 3, 4) or (width == 4 and not _are_stamps(content, 3)):
        return False
    text = [_first_cells(content, place) for place in (0, 1)]
    not_an_id = r"(?i)\s*(|na|nan|-\d.*|\d*[.,]\d*[1-9]\d*(e.*)?)\s*"
    if any(ids.str.fullmatch(not_an_id).any() for ids in text):
        return False
    return not (text[0].is_unique and text[1].is_unique)


def _first_cells(content: Any, place: int) -> pd.Series:
    cells = content.cells[:1000].to_pandas() if isinstance(content, Block) else content[:1000]
    return pd.DataFrame(cells).iloc[:, place].astype(str).fillna("")


def _are_stamps(content: Any, place: int) -> bool:
    return bool(_first_cells(content, place).str.fullmatch(_STAMP).all())


def _named_places(names: list[Any]) -> list[int | None]:
    user, item, rating, title = (
        next((place for place, name in enumerate(names) if role.fullmatch(str(name))), None)
        for role in _ROLES
    )
    return [user, title if item is None else item, rating]
