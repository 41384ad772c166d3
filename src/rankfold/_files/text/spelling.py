"""How people spell numbers and gaps, and the exactly rounded floats that they mean."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.errors import InputError, warn

Cells: TypeAlias = pa.Array | pa.ChunkedArray

# What a cell holds. A measure is a number with a unit, a currency or a per cent sign.
EMPTY, GAP, NUMBER, MEASURE, DATE, WORD = range(6)

GAP_WORDS = [
    *("na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "missing"),
    *("null", "(null)", r"\n"),
    *("?", ":", ".", "..", "...", "-", "--", "---", "–", "—"),
    *("#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#nv"),
]
# Among numbers these may mean zero, and among words they are words.
DOUBTFUL = r"(?i)^(none|nil)$"
_GAPS = pa.array(["", *GAP_WORDS, "none", "nil"])
LIMIT = r"^\s*[<>≤≥]=?\s*"

# A footnote's mark: a sign, a letter in brackets, or a letter that is no common unit or magnitude.
_FOOTNOTE = r"\s*(?:[*†‡]+|\p{Lm}|\[[a-z]\]|\([a-z]\))|\s+(?:[a-fijn-suvx-z]|[b-fprsuz]{2,3})"
# Punctuation alone, but for a per cent sign, which is a unit; or Eurostat's gap with a footnote.
_PUNCTUATION = r"^(([^\PP%‰]|[−\s])+|: [a-z]{1,3})$"
_LIST = r"^[\[({]?-?[\d.]+(?:(?:[,;|] ?| )-?[\d.]+)+[\])}]?$|^[\[{]-?[\d.]*[\]}]$"
_DATE = (
    r"(?i)^(\d{4}[-/ .]?[qmw]?\d\d?(\b|t)|\d\d?[-/. ]\w+[-/. ]\d\d"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ]\d\d)"
)

_FORMULA, IN_QUOTES = r"'*[\s]*[-+=@]", '"?'

_SPACES = r"[ '’\x{a0}\x{202f}\x{2009}]"
_DIGITS = {
    mark: rf"(?:(?:[1-9]\d{{0,2}}(?:(?:\{group}\d\d)*\{group}\d{{3}})+"
    rf"|[1-9]\d{{0,2}}(?:{_SPACES}\d{{3}})+|\d+)(?:\{mark}\d*)?|\{mark}\d+)(?:[eE][-+]?\d+)?"
    for mark, group in [(".", ","), (",", ".")]
}
_EITHER = f"(?:{_DIGITS['.']}|{_DIGITS[',']})"
_UNIT = r"[\s\pZ]?(?:%|\p{Sc})|[\s\pZ][\pL°][^\s\d)]*"


def _pattern(digits: str, unit: str = _UNIT, currency: str = r"\p{Sc}") -> str:
    return (
        rf"^(?P<open>\(?)(?P<sign>[-+−]?)(?P<currency>{currency}|)[\s\pZ]*(?P<inner>[-−(]?)"
        rf"(?P<digits>{digits}|(?i:inf|infinity))(?P<after>-?)(?P<unit>{unit}|)(?P<close>\)?)$"
    )


class Parsed(NamedTuple):
    """A column's values, the rows whose cells are neither numbers nor gaps, and the verdict.

    Where every such cell is a limit, as <0.5 is, `limits` has the numbers in them.
    """

    values: np.ndarray
    strays: np.ndarray
    mostly_numbers: bool
    limits: np.ndarray | None = None


def kinds(cells: Cells, width: int, missing: Sequence[str] = ()) -> np.ndarray:
    """What each of some rows' trimmed cells holds, under either decimal mark."""
    # Most cells are numbers, so only the others take the further tests.
    other = ~matches(cells, _pattern(_EITHER, unit="", currency=""))
    rest = cells.filter(other)
    held: np.ndarray = np.full(len(cells), NUMBER)
    absent = _mask(_is_gap(rest)) | _mask(pc.is_in(rest, pa.array(missing, pa.string())))
    tests = {
        EMPTY: _mask(pc.equal(rest, "")),
        GAP: absent | matches(rest, _PUNCTUATION),
        MEASURE: matches(rest, _pattern(_EITHER)),
        DATE: matches(rest, _DATE),
    }
    held[other] = np.select(list(tests.values()), list(tests), WORD)
    marked, lists = np.zeros((2, len(cells)), bool)
    marked[other] = matches(rest, f"{LIMIT}-?{_EITHER}$|^[-−]?{_EITHER}(?:{_FOOTNOTE})$")
    lists[other] = matches(rest, _LIST)
    held, marked, lists = (each.reshape(-1, width) for each in (held, marked, lists))
    # <18 or 5 y may name a column or a level. Under a name and among numbers, each is a number.
    named = np.logical_or.accumulate((held >= MEASURE) & ~marked | (held == NUMBER))
    held[marked & named & (held == NUMBER).any(axis=0)] = NUMBER
    # Beside 1,2,3 a cell such as 1,2 is a list too.
    held[(held == NUMBER) & (2 * lists.sum(axis=0) > (held == NUMBER).sum(axis=0) + 2)] = WORD
    return held


def decimal_mark(cells: Cells, delimiter: str, name: str) -> str:
    """The mark that more of the cells can only be read with. 1,234 alone settles nothing."""
    if delimiter != ";" and not matches(cells, r",|\..*\.").any():
        return "."
    cells = pc.replace_substring_regex(_bare(pc.utf8_trim_whitespace(cells)), LIMIT, "")
    point, comma = (matches(cells, _pattern(_DIGITS[mark])) for mark in ".,")
    if (point != comma).any():
        return "," if comma.sum() > point.sum() else "."
    # Without proof a point is a decimal point, except in the semicolon files of comma countries.
    doubtful = point & matches(cells, {",": "$^", ";": "[.,]"}.get(delimiter, ","))
    if doubtful.any():
        raise InputError(
            f"{name}: the mark in {cells[int(doubtful.argmax())].as_py()!r} may be a decimal mark "
            "or may separate thousands. Name the decimal mark: --decimal , or --decimal ."
        )
    return "."


def parse_numbers(cells: Cells, decimal: str) -> Parsed:
    """Read one column, by the cheapest route that fits its spelling."""
    if cells.type == pa.float64():
        return Parsed(_floats(cells), np.empty(0, np.intp), True)
    for plain in _plain_spellings(cells, decimal):
        with suppress(pa.ArrowInvalid):
            # A cast that fails still visits every cell, so try a few first.
            pc.cast(plain[:32], pa.float64())
            return Parsed(_floats(plain), np.empty(0, np.intp), True)
    cells = _bare(pc.utf8_trim_whitespace(cells))
    if (rows := np.flatnonzero(matches(cells, LIMIT))).size:
        bare = _parse_decorated(pc.replace_substring_regex(cells, LIMIT, ""), decimal)
        values, limits = bare.values.copy(), bare.values[rows]
        values[rows] = np.nan
        if not (bare.strays.size or np.isnan(limits).any() or np.isnan(values).all()):
            return Parsed(values, rows, True, limits)
    return _parse_decorated(cells, decimal)


def _plain_spellings(cells: Cells, decimal: str) -> Iterator[Cells]:
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return
        cells = pc.replace_substring(cells, ",", ".")
    yield cells
    cells = pc.utf8_trim_whitespace(cells)
    yield pc.if_else(_is_gap(cells), None, cells)


def _parse_decorated(cells: Cells, decimal: str) -> Parsed:
    """Read the numbers that carry the column's commonest unit, or none."""
    marks = matches(cells, _PUNCTUATION) & ~gaps(cells)
    filled = ~gaps(cells) & ~marks
    values = np.full(len(cells), np.nan)
    # A number under the wrong decimal mark is a stray, and no reason to call its column text.
    numbers, needed = int(matches(cells, _pattern(_EITHER)).sum()), 0.5
    rows = np.flatnonzero(matches(cells, _pattern(_DIGITS[decimal])) if numbers else [])
    if rows.size:
        found = pc.extract_regex(cells.take(rows), _pattern(_DIGITS[decimal]))
        units = pc.utf8_trim_whitespace(_joined(found, "currency", "unit"))
        unit = max(pc.value_counts(units).to_pylist(), key=lambda seen: seen["counts"])["values"]
        same_unit = _mask(pc.equal(units, unit))
        values[rows] = np.where(same_unit, _signed(found, decimal, unit), np.nan)
        numbers -= int((~same_unit).sum())
        # "3 beds" beside "4+ beds" is a category, and so are the bands "50-", "55-" and "60-".
        needed = 0.9 if unit.isalpha() else needed
        numbers *= not matches(cells.filter(filled), r"^\d+-$").all()
    strays = np.flatnonzero(filled & np.isnan(values))
    # Stars with no number among them are levels. One list may be a slip, but two are not.
    odd = cells.take(strays)
    lists = matches(odd, _LIST) & ~matches(odd, _pattern(_EITHER))
    enough = numbers >= max(needed * filled.sum(), marks.any())
    return Parsed(values, strays, enough and lists.sum() < 2)


def _bare(cells: Cells) -> Cells:
    """Numbers without their footnotes."""
    if not matches(cells, f"(?:{_FOOTNOTE})$").any():
        return cells
    return pc.replace_substring_regex(cells, rf"([\d%)])(?:{_FOOTNOTE})$", r"\1")


def _signed(found: Cells, decimal: str, unit: str) -> np.ndarray:
    """The values of what `_pattern` found: (5) and 5- are negative."""
    digits = pc.replace_substring(_digits(found, decimal), ",", ".")
    if unit == "%":
        # Moving the exponent rounds once, where a division would round twice.
        bare = pc.match_substring_regex(digits, r"^[\d.]+$")
        digits = pc.if_else(bare, pc.binary_join_element_wise(digits, "e-2", ""), None)
    signs = _joined(found, "open", "sign", "inner", "after", "close")
    cases = [matches(signs, r"^\+?$"), matches(signs, r"^([-−]|\(\))$")]
    return np.select(cases, [1, -1], np.nan) * _floats(digits)


def _digits(found: Cells, decimal: str) -> Cells:
    return pc.replace_substring_regex(_joined(found, "digits"), rf"[^\w+\{decimal}-]", "")


def has_marks(cells: Cells, decimal: str) -> np.ndarray:
    """Which cells of a column of numbers have a unit or a thousands mark, and no footnote."""
    marked = ~matches(cells, rf"(?i)^[\s(+−-]*([\d\{decimal}]*(e[-+]?\d+)?|inf\w*)[\s)-]*$")
    rest = pc.utf8_trim_whitespace(cells.filter(marked))
    marked[marked] = matches(rest, _pattern(_DIGITS[decimal])) & ~matches(rest, f"(?:{_FOOTNOTE})$")
    return marked


def without_marks(cells: pa.Array, decimal: str) -> pa.Array:
    """Take units and thousands marks off a column of numbers, and leave every digit."""
    if not (marked := has_marks(cells, decimal)).any():
        return cells
    found = pc.extract_regex(
        pc.utf8_trim_whitespace(cells.filter(marked)), _pattern(_DIGITS[decimal])
    )
    shares = pc.cast(pa.array(_signed(found, decimal, "%")), pa.string())
    minus = pc.if_else(_signed(found, decimal, "") < 0, "-", "")
    plain = pc.if_else(
        pc.ends_with(_joined(found, "unit"), "%"),
        pc.replace_substring(shares, ".", decimal),
        pc.binary_join_element_wise(minus, _digits(found, decimal), ""),
    )
    return pc.replace_with_mask(cells, marked, plain)


def _joined(found: Cells, *groups: str) -> Cells:
    return pc.binary_join_element_wise(*(pc.struct_field(found, name) for name in groups), "")


def escape(cells: Cells, opening: str = "") -> Cells:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    `opening` is `IN_QUOTES` for cells that are written with any quotes that they have.
    """
    if not matches(cells, f"^{opening}{_FORMULA}").any():
        return cells
    escaped = pc.replace_substring_regex(cells, f"^({opening})({_FORMULA})", r"\1'\2")
    # A number or a telephone number can call nothing.
    number = rf"^{opening}\s*[-+][-\d.,()/ ]*([eE][-+]?\d+)?%?({_FOOTNOTE})?\s*{opening}$"
    return pc.if_else(pc.match_substring_regex(cells, number), cells, escaped)


def unescape(cells: Cells) -> Cells:
    """Undo `escape`."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, f"^'({_FORMULA})", r"\1")


def matches(cells: Cells, pattern: str) -> np.ndarray:
    """Which cells a regular expression is found in."""
    return _mask(pc.match_substring_regex(cells, pattern))


def gaps(cells: Cells) -> np.ndarray:
    """Which cells are empty, or spell a missing value."""
    return _mask(_is_gap(pc.utf8_trim_whitespace(cells)))


def levels_of(cells: Cells) -> Cells:
    """A column of text, trimmed, with nulls in its gaps. A dash or none is a level."""
    cells = pc.utf8_trim_whitespace(cells)
    levels = pc.unique(cells)
    absent = matches(levels, r"(?i)^$|[a-z?]") & gaps(levels) & ~matches(levels, DOUBTFUL)
    # Among codes of two letters, NA is Namibia or North America.
    if matches(levels, "^[A-Z]{2}$")[~absent].sum() > (~absent).sum() / 2:
        absent &= ~matches(levels, "^NA$")
    return pc.if_else(pc.is_in(cells, levels.filter(absent)), None, cells)


def warn_of_twins(levels: Cells, column: object, *, ignore_case: bool) -> None:
    """Warn of two distinct texts that may be one, typed twice. Aa and AA show that they may not."""
    keys = pc.utf8_normalize(levels, "NFKC")
    keys = pc.replace_substring_regex(keys, r"""['‘’"“”]|\.$""", "")
    keys = pc.replace_substring_regex(keys, "[–—]", "-")
    keys = pc.utf8_lower(keys) if ignore_case else keys
    seen = pc.value_counts(keys)
    if len(seen) < len(keys):
        key = seen.field("values")[int(np.argmax(seen.field("counts")))]
        first, second = levels.filter(pc.equal(keys, key))[:2].to_pylist()
        warn(
            f"Column {column!r} has both {first!a} and {second!a}, which were taken as different. "
            "If they are the same, spell them alike."
        )


def _is_gap(cells: Cells) -> Cells:
    return pc.is_in(pc.ascii_lower(cells), _GAPS)


def _floats(cells: Cells) -> np.ndarray:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _mask(flags: Cells) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)
