"""Codes for missing, such as −999: values that repeat, far outside the rest of their column.

Zero is never one, since it so often means "none".
"""

from __future__ import annotations

import itertools
import math
import re

import numpy as np

from rankfold._description.profile import FEWEST

# At each end of a column, as in 97, 98 and 99 for "refused", "not asked" and "does not know".
MOST_CODES = 3
# How far a code lies from the other values, in their range: one that is spelt as codes are, and
# any other. Two or three values have hardly a range, so there the first is in their largest step.
_APART, _FAR_APART, _STEPS_APART = 3, 30, 6
_FEWEST_OTHERS = 10
_SPELLING = re.compile(r"-\d|-?(9+[5-9]|([78])\2+|9+0)")


def find_codes(X: np.ndarray, ends: np.ndarray, eligible: np.ndarray) -> np.ndarray | None:
    """Each column's codes, as a row that NaN pads; None if no column has any.

    `ends` has the least and the greatest cell of the columns that X is a sample of.
    """
    repeats = [(np.count_nonzero(end == X, axis=0) > 1) & (end != 0) for end in ends]
    at = np.flatnonzero(eligible & (repeats[0] | repeats[1]))
    ordered = np.sort(X.T[at].astype(np.float64))
    steps = np.diff(ordered)
    widest = np.fmax.reduce(steps, axis=1, initial=0)
    # Only a column with a void in it, or with few negative values, is worth a closer look.
    void = (widest > 0.3 * np.diff(ends[:, at], axis=0)[0]) & (
        widest > _APART * steps.min(axis=1, where=steps > 0, initial=math.inf)
    )
    negatives = np.count_nonzero((steps > 0) & (ordered[:, :-1] < 0), axis=1)
    void |= (negatives > 0) & (negatives <= MOST_CODES)
    codes = np.full((X.shape[1], 2 * MOST_CODES), math.nan)
    for j, cells in zip(at[void], ordered[void], strict=True):
        found = _codes_among(*np.unique(cells[cells == cells], return_counts=True))
        codes[j, : len(found)] = found
    used = (codes == codes).any(axis=0)
    return codes[:, used] if used.any() else None


def coded(X: np.ndarray, codes: np.ndarray | None) -> np.ndarray:
    """Mark the cells that hold one of their column's codes."""
    found = np.zeros(X.shape, bool)
    for each in () if codes is None else codes.T:
        found |= each == X
    return found


def without_codes(X: np.ndarray, codes: np.ndarray | None) -> np.ndarray:
    return X if codes is None else np.where(coded(X, codes), math.nan, X)


def _codes_among(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The most values at the two ends that all stand apart from those between."""
    for below, above in itertools.product(range(MOST_CODES, -1, -1), repeat=2):
        inner = slice(below, max(len(values) - above, 0))
        rest = values[inner]
        if len(rest) < 2 or counts[inner].sum() < FEWEST:
            continue
        span, step = rest[-1] - rest[0], np.diff(rest).max()
        outer = np.delete(np.arange(len(values)), inner)
        spelt = np.array([_is_spelt_as_code(value) for value in values[outer]], bool)
        # One digit is a code only among whole numbers.
        short = (np.abs(values[outer]) < 10) & (rest != np.rint(rest)).any()
        gaps = np.abs(values[outer] - values[outer].clip(rest[0], rest[-1]))
        # A code that is spelt like one needs no twin, if another code shows that there are such.
        sure = np.where(
            spelt & ~short,
            gaps > max(_APART * span, min(_STEPS_APART * step, _FAR_APART * span)),
            (gaps > _FAR_APART * span) & (counts[outer] > 1) & (len(rest) >= _FEWEST_OTHERS),
        )
        # Below amounts, a −9 need not be far, nor a pile at −1 where those thin out towards 0.
        if rest[0] >= 0 and len(rest) >= _FEWEST_OTHERS:
            piled = counts[:below].sum() > _APART * counts[inner][:2].sum()
            sure |= spelt & (values[outer] < (0 if piled else -_STEPS_APART * (rest[1] + 0.1)))
        if (sure & (values[outer] != 0)).all() and (counts[outer] > 1).any():
            return values[outer]
    return values[:0]


def _is_spelt_as_code(value: float) -> bool:
    """As −1, 9, 98, 777 and −99.9 are."""
    digits = f"{value:.7g}".replace(".", "")
    return digits == "9" or bool(_SPELLING.fullmatch(digits))
