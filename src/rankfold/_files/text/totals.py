"""Rows that total other rows: a name suggests one, and arithmetic tells.

A row named like a total is one if it adds up. A row under any other name (World, Europe) is one if
it closes the table, at either end, and adds up to more digits than chance would give.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from rankfold._files.text.spelling import Cells, matches
from rankfold._stats.sampling import sample

_SUM = r"(?:sub-?)?totals?|totale|totaal|sum|(?:zwischen|gesamt)?summe|(?:ins)?gesamt|all|overall"
_MEAN = r"averages?|avg|mean|mittelwert|durchschnitt|moyenne"
TOTAL_WORD = rf"(?i)\b(?:(?P<sum>{_SUM})|(?P<mean>{_MEAN}))\b"
_MOST_COLUMNS = 8
# Groups within groups within the table.
_DEPTH = 3
_DIGITS_OF_PROOF = 3
# Only a total of the whole table is looked for further than this many rows away.
_REACH = 4096


def find_totals(values: np.ndarray, names: Iterable[Cells]) -> np.ndarray:
    """The rows that are totals, given the columns of text that may call them so."""
    values = values[:, sample(values.shape[1], _MOST_COLUMNS)].astype(np.float64, copy=False)
    values[np.isinf(values)] = np.nan
    with np.errstate(all="ignore"):
        unit = _last_digit(values)
        named = _named(values, unit, names)
        rows = np.delete(np.arange(len(values)), named)
        rest = values[rows] if named.size else values
        overall = np.nansum(rest, axis=0)
        for way in (1, -1):
            if found := _closing(rest[::way], unit, overall):
                return np.union1d(named, rows[::way][found])
    return named


def _last_digit(values: np.ndarray) -> np.ndarray:
    """What each column is rounded to, judging by both ends."""
    ends = np.nan_to_num(np.concatenate([values[:64], values[-64:]]))
    units = 10.0 ** -np.arange(9)[:, np.newaxis]
    scaled = ends[:, np.newaxis] / units
    whole = np.isclose(scaled, scaled.round(), rtol=1e-12, atol=0).all(axis=0)
    unit = np.where(whole, units, 0).max(axis=0)
    return np.maximum(unit, 1e-12 * np.abs(ends).max(axis=0))


def _adds_up(
    total: np.ndarray, found: np.ndarray, unit: np.ndarray, count: np.ndarray
) -> np.ndarray:
    """Whether every cell of a row agrees, up to the rounding of `count` members.

    Columns of rates do not add up, so half will do for a sum that agrees to three digits. Rounding
    excuses no more than a fiftieth, or else small counts would agree with anything.
    """
    size, telling = np.abs(total), ~np.isnan(total) & ((total != 0) | (found != 0))
    agree = telling & (np.abs(total - found) <= np.minimum(_slack(unit, count), size / 50))
    sharp = (agree & (size >= 100 * unit) & (count > 1)).any(axis=-1)
    return (1 + sharp) * agree.sum(axis=-1) >= np.maximum(telling.sum(axis=-1), 1)


def _slack(unit: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Half a digit for the total itself, and over three deviations of its members' rounding."""
    return unit * (0.5 + np.sqrt(count))


def _named(values: np.ndarray, unit: np.ndarray, names: Iterable[Cells]) -> np.ndarray:
    """The rows that are named like totals and add up, under a word that mostly means that here."""
    said: dict[int, tuple[str, bool]] = {}
    for cells in names:
        rows = np.flatnonzero(matches(cells, TOTAL_WORD))
        found = pc.extract_regex(pc.utf8_lower(cells.take(rows)), TOTAL_WORD).to_pylist()
        for row, word in zip(rows.tolist(), found, strict=True):
            said[row] = word["sum"] or word["mean"], bool(word["mean"])
    named = np.array(sorted(said), np.intp)
    if not named.size:
        return named
    words, is_mean = map(np.array, zip(*map(said.get, named), strict=True))
    members = _members(values, unit, named, is_mean, passed=named)
    # A named row that is data after all belongs in the others' totals, so look again with it.
    members = np.maximum(members, _members(values, unit, named, is_mean, named[members > 0]))
    # Total Recall and Mean Girls may agree by chance, and a row may repeat its neighbour.
    _, word, uses = np.unique(words, return_inverse=True, return_counts=True)
    meant = (3 * np.bincount(word, members > 0) >= 2 * uses) & (np.bincount(word, members > 1) > 0)
    return named[(members > 0) & meant[word]]


def _members(
    values: np.ndarray, unit: np.ndarray, named: np.ndarray, is_mean: np.ndarray, passed: np.ndarray
) -> np.ndarray:
    """How many rows each named row totals, up or down to another such row or an end; else 0."""
    cells, totals = values.copy(), values[named]
    cells[passed] = np.nan
    running, counted = (
        np.vstack([np.zeros_like(unit), np.nancumsum(terms, axis=0)])
        for terms in (cells, ~np.isnan(cells))
    )
    own, members = np.arange(1, named.size + 1), np.zeros(named.size, int)
    starts, stops = np.r_[0, named + 1], np.r_[0, named, len(values)]
    for reach in [*range(1, min(named.size, 16)), named.size]:
        above = starts[(own - reach).clip(0)], named
        below = named + 1, stops[(own + reach).clip(0, named.size + 1)]
        for first, last in above, below:
            found, count = running[last] - running[first], counted[last] - counted[first]
            agrees = _adds_up(totals, found, unit, count) & ~is_mean
            if reach in (1, named.size):
                agrees |= _adds_up(totals, found / count, unit, np.zeros(1)) & is_mean
            members[agrees] = np.maximum(members, count.max(axis=1))[agrees]
    return members


def _closing(values: np.ndarray, unit: np.ndarray, overall: np.ndarray) -> list[int]:
    """The totals of a table whose every group ends in its total; none for any other table."""
    for depth in range(1, _DEPTH + 1):
        found, stop = _Found(overall), len(values)
        while stop > 0:
            stop = _group(values, unit, stop - 1, depth, found)
        members = len(values) - len(found.rows)
        if stop == 0 and members > 2 and found.digits >= _DIGITS_OF_PROOF:
            return found.rows
    return []


@dataclass
class _Found:
    """Totals, the digits to which they agree beyond chance, and how many have only one member."""

    overall: np.ndarray
    rows: list[int] = field(default_factory=list)
    digits: float = 0
    alone: int = 0


def _group(values: np.ndarray, unit: np.ndarray, row: int, depth: int, found: _Found) -> int:
    """Where the group starts that `row` totals, or -1.

    With `depth` - 1 levels of subtotals among them, its rows add up to `depth` times the total.
    """
    total, reach, near = depth * values[row], 0, np.empty(0, np.intp)
    while not near.size and reach < min(row, _REACH):
        reach = min(64 * reach or 64, row)
        above = np.nancumsum(values[row - reach : row][::-1], axis=0)
        counts = np.arange(1, reach + 1)[:, np.newaxis]
        if reach == _REACH and row == len(values) - 1:
            above[-1], counts[-1] = found.overall - np.nan_to_num(values[row]), row
        # Most tables have no totals, and one comparison shows it. One column alone proves nothing.
        close = np.abs(above - total) <= _slack(depth * unit, counts)
        near = np.flatnonzero(close.sum(axis=1) >= min(len(unit), 2))
        near = near[_adds_up(total, above[near], depth * unit, counts[near])]
    if not near.size:
        return -1
    # Of the closest sums take the longest, since rows of zeros or gaps belong to a group too.
    errors = np.nan_to_num(np.abs(above[near] - total) / (np.abs(total) + unit)).clip(max=0.02)
    best = near[::-1][errors.sum(axis=1)[::-1].argmin()]
    count = int(counts[best, 0])
    found.rows.append(row)
    if count > depth:
        digits = np.log10(np.abs(total) / (np.abs(above[best] - total) + depth * unit / 2))
        # Columns of low-rank data agree together, so the best one speaks for all.
        # Each length that was tried was a chance to agree, but the whole table is only one.
        found.digits += np.nanmax(digits) - np.log10(min(count, 10) if count == row else count)
    found.alone += count <= depth
    if 2 * found.alone > len(found.rows) + 2:
        return -1  # These are rows that repeat.
    stop = row
    while depth > 1 and stop > row - count:
        stop = _group(values, unit, stop - 1, depth - 1, found)
    return row - count if depth == 1 or stop == row - count else -1
