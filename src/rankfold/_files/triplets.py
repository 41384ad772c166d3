"""Which columns of a file are the user, the item and the rating, and whether any are."""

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
_TIME = re.compile(r"(?i).*(time|date).*")


def column_names(content: Any) -> list[Any]:
    """The header, or positions where there is none."""
    if isinstance(content, Block):
        return [*(content.names or range(content.cells.num_columns))]
    return list(pd.DataFrame(content).columns)


def find_places(content: Any, file: str, columns: Sequence[str | int] | None) -> list[int]:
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


def pair_places(content: Any, file: str) -> list[int]:
    """Where the user and the item are in a file that needs no ratings: named, or the first two."""
    names = column_names(content)
    if len(names) < 2:
        raise InputError(f"{file} needs a column of users and a column of items.")
    user, item, _ = _named_places(names)
    return [0, 1] if user is None or item is None else [user, item]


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
    user, item, rating, title = (
        next((place for place, name in enumerate(names) if role.fullmatch(str(name))), None)
        for role in _ROLES
    )
    return [user, title if item is None else item, rating]
