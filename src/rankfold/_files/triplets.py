"""Which columns of a file are the user, the item, the rating and the time, and whether any are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from rankfold._core.errors import InputError
from rankfold._description.keys import names_a_time
from rankfold._files.columns import position
from rankfold._files.labels import are_dates
from rankfold._files.rows import Rows
from rankfold._files.text.spelling import matches

# As in userId, "User-ID", user_id:token and Book-Rating.
_ROLES = [
    (role, re.compile(rf"(?i)({words})([-_ .]?(id|name))?(:\w+)?"))
    for role, words in [
        ("user", "user|customer|member|reviewer|u(?=id)"),
        ("item", "item|movie|product|book|anime|song|track|business|isbn|asin|i(?=id)"),
        ("rating", r"(\w+[-_ ])?ratings?|score|stars|overall"),
        # These stand for the item only where nothing better does.
        ("item", r"(\w+[-_ ]?)?title|film|game|album|artist"),
    ]
]
_UNNAMED = re.compile("|Unnamed: 0")
_LIKE_TIME = re.compile(r"(?i).*(time|date).*")
_COUNT = re.compile(r"(?i)(\w+[-_ ]?)?(counts?|plays|clicks|views|purchases|quantity)")
# Seconds or milliseconds since 1970, or a date.
_STAMP = r"^(\d{9,13}(\.0)?$|\d{4}-\d\d-\d\d|\d(\.\d+)?e\+1[0-2]$)"
_NO_ID = r"(?i)^\s*(|na|nan|-\d.*|\d*[.,]\d*[1-9]\d*(e.*)?)\s*$"
_GLANCE = 1000
_ORDER = ("user", "item", "rating", "time")


def column_names(content: Rows) -> list[Any]:
    """The header, or positions where there is none."""
    return content.names


def find_places(content: Rows, file: str, columns: Sequence[Any] | None) -> dict[str, int]:
    """Where the "user" and the "item" are, and the "rating" and the "time" if there are any."""
    names = content.names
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
    places = _named_places(names)
    spare, times = _other_places(content, places)
    # The spare columns take the open roles in their order. Only the rating may go without.
    open_roles = [role for role in _ORDER[:3] if role not in places]
    places |= dict(zip(open_roles, spare, strict=False))
    if not {"user", "item"} <= set(places) or len(spare) > len(open_roles) > 0:
        raise InputError(
            f"Cannot tell the user, the item and the rating among the columns {names[:12]} of "
            f"{file}. Name them, as in --columns 1,2,3, or --columns 1,2 for a log of clicks."
        )
    places |= dict(zip(["time"], times, strict=False))
    return dict(sorted(places.items(), key=lambda found: _ORDER.index(found[0])))


def _named_places(names: list[Any]) -> dict[str, int]:
    """The first column that is named for each role."""
    places: dict[str, int] = {}
    for role, pattern in _ROLES:
        for place in _matching(pattern, names)[:1]:
            places.setdefault(role, place)
    return places


def _other_places(content: Rows, named: dict[str, int]) -> tuple[list[int], list[int]]:
    """The columns that may be a user, an item or a rating; and the times."""
    # Every table's header is tested in this module, and only ratings should load the compiler.
    from rankfold._ratings.ratings import TIME_NAME

    names, last = content.names, len(content.names) - 1
    free = set(range(len(names))) - {*named.values(), *_matching(_UNNAMED, names)}
    times, unusable = set(_matching(TIME_NAME, names)), set(_matching(_LIKE_TIME, names))
    if last in (2, 3) and _are_stamps(content, last):
        times.add(last)
    elif names[-1] == last == 3:
        unusable.add(last)
    return sorted(free - times - unusable), sorted(free & times)


def pair_places(content: Rows, file: str) -> list[int]:
    """Where the user and the item are in a file that needs no ratings: named, or the first two."""
    if len(content.names) < 2:
        raise InputError(f"{file} needs a column of users and a column of items.")
    named = _named_places(content.names)
    return [named["user"], named["item"]] if {"user", "item"} <= set(named) else [0, 1]


def named_as_ratings(content: Rows) -> bool:
    """Whether the header itself says user, item and rating, or user, item and at most a count."""
    named = _named_places(content.names)
    if set(named) != {"user", "item"}:
        return len(named) == 3
    spare = _other_places(content, named)[0]
    return len(spare) < 2 and set(spare) <= set(_matching(_COUNT, content.names))


def shaped_as_ratings(content: Rows) -> bool:
    """Whether the first rows could be two ids, one of which repeats, then a value and a time."""
    width = len(content.names)
    if width not in (2, 3, 4) or (width == 4 and not _are_stamps(content, 3)):
        return False
    users, items = content.words(0, _GLANCE), content.words(1, _GLANCE)
    # A time is neither a user nor an item, so with one these are a long table's keys.
    if any(map(are_dates, (users, items))) or any(map(names_a_time, content.names[:2])):
        return False
    repeats = min(len(users.unique()), len(items.unique())) < len(users)
    return repeats and not (matches(users, _NO_ID) | matches(items, _NO_ID)).any()


def _are_stamps(content: Rows, place: int) -> bool:
    return bool(matches(content.words(place, _GLANCE), _STAMP).all())


def _matching(pattern: re.Pattern[str], names: list[Any]) -> list[int]:
    return [place for place, name in enumerate(names) if pattern.fullmatch(str(name))]
