"""One column of a data frame as numbers: ids, dates, text, and limits such as "<0.5"."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rankfold._core.errors import InputError, warn

_NUMERIC = {"empty", "integer", "floating", "mixed-integer-float", "decimal"}
_TIMES = {"date", "datetime", "datetime64", "time", "timedelta", "timedelta64", "period"}
_ID_WORDS = {
    *("id", "ids", "uid", "uuid", "barcode", "ean", "isbn", "sku", "rownames"),
    *("zip", "zipcode", "postcode", "phone", "telephone", "iban", "cusip", "permno"),
}
# The length of a tax code and the balance of an account are measured, so here the values decide.
_CODE_WORDS = {"code", "key", "account"}
# "order no" is an id, and "copy number" is not: these count only where no value repeats.
_SERIAL_WORDS = {"no", "nr", "num", "number"}
_DATE = re.compile(
    r"\d{4}-\d\d(-\d\d.*)?|(\d\d?[./-]\d\d?[./-]\d{2,4}|\d{4}/\d\d?/\d\d?)( .*)?|\d\d?:\d\d.{0,9}"
)
_LIMIT = r"^\s*(?:(<=?|≤)|(>=?|≥))?\s*(.*?)\s*$"
_PADDED = re.compile(r"\s*(\+|0\d)")
_LETTERED = re.compile(r"[A-Za-z]+-?\d+")
_FEW_LEVELS = 10


class Column(NamedTuple):
    """A kind of None is left to the values. With `texts`, a value is a position among them."""

    kind: str | None
    values: np.ndarray | None = None
    texts: pd.Index | None = None
    limits: tuple[np.ndarray, np.ndarray] | None = None


def read_column(cells: pd.Series, name: Any, kind: str | None = None) -> Column:
    """Read a column as the given kind, or as the one that its type and its name show."""
    if kind == "label":
        return Column(kind)
    cells = unpacked(cells)
    if isinstance(cells.dtype, pd.CategoricalDtype) and kind in (None, "category", "ordinal"):
        kind = kind or ("ordinal" if cells.cat.ordered else "category")
        used = cells.cat.remove_unused_categories().cat
        if not len(used.categories):
            return Column("label")
        return Column(kind, _positions(used.codes.to_numpy()), used.categories)
    if cells.dtype.kind == "c":
        raise InputError(f"Column {name!r} holds complex values, not real numbers.")
    held = "floating" if cells.dtype.kind in "iuf" else pd.api.types.infer_dtype(cells.dropna())
    if held in _NUMERIC or (held == "boolean" and kind in ("number", "count")):
        values = _floats(cells)
        # No one counts past 2⁵³, where a float would also lose digits.
        long = cells.dtype.kind in "iu" and (np.abs(values) > 2**53).any()
        named = kind is None and (long or is_id(name, values))
        return Column("label") if named else Column(kind, values)
    if held in _TIMES and kind is None:
        return Column("label")
    return _read_text(cells, name, kind)


def unpacked(cells: pd.Series) -> pd.Series:
    """A column without its compression: sparse cells are dense, and a dictionary is categories."""
    if isinstance(cells.dtype, pd.SparseDtype):
        return cells.sparse.to_dense()
    if isinstance(getattr(cells.dtype, "pyarrow_dtype", None), pa.DictionaryType):
        return pa.array(cells).to_pandas().set_axis(cells.index)
    return cells


def read_levels(cells: pd.Series, name: Any, texts: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's position among `texts`, or NaN; and which hold a level that is not there."""
    codes, distinct = pd.factorize(unpacked(cells))
    places = texts.astype(object).get_indexer(np.asarray(distinct, object))
    unknown = (places < 0) & np.array([bool(str(level).strip()) for level in distinct], bool)
    if new := distinct[unknown].tolist():
        others = f" and {len(new) - 1:,} more" if len(new) > 1 else ""
        warn(
            f"Column {name!r} has the level {new[0]!r}{others}, which the model has never seen. "
            "It stays in its row, but tells the model nothing."
        )
    return _positions(np.append(places, -1)[codes]), np.append(unknown, False)[codes]


def is_id(name: Any, values: np.ndarray) -> bool:
    """Whether a column of numbers names its rows, and does not measure them."""
    known = values[~np.isnan(values)]
    if not len(known) or (known != np.round(known)).any() or known.min() < 0:
        return False
    words = words_of(name)
    if words[-1] in _ID_WORDS or (words[0] == "id" and len(words) > 1):
        # "has phone" is a yes or a no.
        return bool(known.max() != 1 or known.min() == 1)
    if words[-1] in _CODE_WORDS:
        return _look_like_codes(known)
    serial = len(words) > 1 and words[-1] in _SERIAL_WORDS
    # What a data frame's own row numbers are called, once they have been through a file.
    serial |= words[0] == "unnamed" or words == ["index"]
    return serial and len(np.unique(known)) == len(known)


def _look_like_codes(known: np.ndarray) -> bool:
    """Codes repeat, fill their range, or have one length; sizes that were measured do not."""
    distinct = np.unique(known)
    lengths = np.bincount(np.log10(np.maximum(known, 1)).astype(int))
    repeat, dense = 2 * len(distinct) <= len(known), 2 * len(distinct) > np.ptp(distinct)
    return bool(repeat or dense or lengths.max() >= 0.8 * len(known))


def words_of(name: Any) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name if isinstance(name, str) else "")
    return re.findall(r"[^\W_]+", spaced.lower()) or [""]


def _read_text(cells: pd.Series, name: Any, kind: str | None) -> Column:
    try:
        codes, texts = pd.factorize(cells)
        spelt = pd.Series(np.asarray(texts, object)).astype(str)
    except (TypeError, UnicodeDecodeError):
        if kind is None:
            return Column("label")
        raise InputError(f"Column {name!r} holds lists or the like, so it is a label.") from None
    if (blank := (spelt.str.strip() == "").to_numpy()).any():
        codes = np.append(np.where(blank, -1, np.cumsum(~blank) - 1), -1)[codes]
        texts, spelt = texts[~blank], spelt[~blank].reset_index(drop=True)
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    if kind is None:
        if (
            not len(texts)
            or words_of(name)[-1] in _ID_WORDS | _CODE_WORDS
            or _DATE.fullmatch(spelt[0])
        ):
            return Column("label")
        kind = _kind_of_text(spelt, counts, name)
    if kind == "label":
        return Column(kind)
    if kind == "category":
        order = np.argsort(spelt.to_numpy(object), kind="stable")
        return Column(kind, _positions(np.append(np.argsort(order), -1)[codes]), texts[order])
    numbers, below, above = _spelt_numbers(spelt)
    if np.isnan(numbers).any():
        remedy = "Make it an ordered pandas Categorical." if kind == "ordinal" else "Correct it."
        raise InputError(
            f"Column {name!r} holds {texts[np.isnan(numbers).argmax()]!r} among its numbers. "
            f'{remedy} Or leave the cell empty, or give the column the kind "category" or "label".'
        )
    values = np.append(np.where(below | above, math.nan, numbers), math.nan)[codes]
    if not (below | above).any():
        return Column(kind, values)
    low = np.append(np.where(above, numbers, -math.inf), -math.inf)[codes]
    high = np.append(np.where(below, numbers, math.inf), math.inf)[codes]
    return Column(kind, values, None, (low, high))


def _kind_of_text(spelt: pd.Series, counts: np.ndarray, name: Any) -> str | None:
    """None for numbers that were read as text."""
    common = np.argsort(-counts, kind="stable")[:1000]
    numbers, below, above = _spelt_numbers(spelt[common])
    numeric = ~np.isnan(numbers)
    whole = numeric & (numbers == np.round(numbers))
    coded = whole.any() and spelt[common][whole].str.match(_PADDED).any()
    # One "c168" among whole numbers may be a slip. Several show that all of them are codes.
    coded |= (whole == numeric).all() and spelt[common].str.fullmatch(_LETTERED).sum() > 2
    # "1", "2", "3+" are levels, and so are "<5", "5-9", ">9".
    exact = np.count_nonzero(numeric & ~below & ~above)
    if not coded and exact and (numeric.all() or (exact > _FEW_LEVELS and numeric.mean() > 0.8)):
        return "label" if numeric.all() and is_id(name, numbers) else None
    repeats = len(counts) <= max(counts.sum() / 2, min(_FEW_LEVELS, counts.sum() - 1))
    # One word and blanks may mean yes and no, so the blanks are not filled with the word.
    return "category" if repeats and len(counts) > 1 else "label"


def _spelt_numbers(spelt: pd.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The number in each text, or NaN, and whether it is given as an upper or a lower limit."""
    if not re.search(r"\d", "".join(spelt)):
        never = np.zeros(len(spelt), bool)
        return np.full(len(spelt), math.nan), never, never
    parts = spelt.str.extract(_LIMIT)
    numbers = pd.to_numeric(parts[2], errors="coerce").to_numpy(float, na_value=math.nan)
    return numbers, parts[0].notna().to_numpy(), parts[1].notna().to_numpy()


def _floats(cells: pd.Series) -> np.ndarray:
    cells = pd.to_numeric(cells.astype(object)) if cells.dtype.kind == "O" else cells
    return cells.to_numpy(np.float64, na_value=math.nan)


def _positions(codes: np.ndarray) -> np.ndarray:
    return np.where(codes < 0, math.nan, codes)
