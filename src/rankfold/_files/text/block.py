"""The table of a text file: its cells as they are spelled, and the numbers that they mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.errors import InputError, warn
from rankfold._engine.threads import run
from rankfold._files import outputs
from rankfold._files.labels import spelled_labels
from rankfold._files.patch import Patch
from rankfold._files.rows import MEASURED, Numbers, Rows
from rankfold._files.text.grid import Grid
from rankfold._files.text.layout import Layout, Look, find_layout
from rankfold._files.text.spelling import (
    DATE,
    DOUBTFUL,
    EMPTY,
    IN_QUOTES,
    LIMIT,
    MEASURE,
    NUMBER,
    Cells,
    Parsed,
    decimal_mark,
    escape,
    gaps,
    levels_of,
    matches,
    parse_numbers,
    unescape,
    without_marks,
)

# Leading zeros, a telephone's plus, or more digits than a float holds: arithmetic would spoil it.
_CODE = r"^\s*(0\d+|\+\d{8,}|9\d{15}|\d{17,})\s*$"
_ENOUGH_WORDS = 24


@dataclass(frozen=True, kw_only=True)
class Block(Rows):
    """`rows` are records of the `grid`, and `places` its columns that have a name or a value.

    `cells` has all its columns, some as floats. Those that are `worded` start with words alone.
    `missing` has the user's own marks for a gap.
    """

    grid: Grid
    layout: Layout
    places: list[int]
    cells: pa.Table
    worded: np.ndarray
    missing: Sequence[str]

    @classmethod
    def of(
        cls,
        grid: Grid,
        header: bool | None,
        decimal: str | None,
        missing: Sequence[str],
        keep_totals: bool,
        **more: Any,
    ) -> Self:
        look = Look.of(grid, missing)
        layout = find_layout(look, header, keep_totals)
        body = np.flatnonzero(
            (look.at >= layout.rows[0]) & (look.at <= layout.rows[-1]) & look.full
        )
        held, first = look.held[body], look.cells(body)
        numbers = (held == NUMBER) | (held == MEASURE)
        evidence = first.filter(numbers.ravel())
        decimal = decimal or decimal_mark(evidence, grid.style.delimiter, grid.name)

        # The first two columns are often ids, whose spelling matters.
        plain = (held <= NUMBER).all(axis=0) & numbers.any(axis=0) & ~_may_be_codes(first, held)
        cells = grid.read(layout.rows, look.width, np.flatnonzero(plain[2:]) + 2, decimal)
        names = pa.array(layout.names or [""] * look.width)
        used = (held != EMPTY).any(axis=0) | matches(names, ".")
        for place in np.flatnonzero(~used).tolist():
            used[place] = matches(cells[place], r"\S").any()
        if layout.names is None:
            # An empty column of a matrix keeps its place among the others.
            used[used.argmax() : len(used) - used[::-1].argmax()] = True
            named: list[Any] = list(range(used.sum()))
        else:
            # numpy.savetxt makes a comment of the header.
            named = cls._unescaped(names).filter(used).to_pylist()
            named[0] = named[0].removeprefix("# ")
        worded = ((held >= DATE).sum(axis=0) >= _ENOUGH_WORDS) & ~numbers.any(axis=0)
        return cls(
            name=grid.name,
            names=named,
            style=replace(grid.style, decimal=decimal, header=bool(layout.names)),
            rows=layout.rows,
            noun=grid.noun,
            missing=missing,
            grid=grid,
            layout=layout,
            places=np.flatnonzero(used).tolist(),
            cells=cells,
            worded=worded[used],
            **more,
        )

    @cached_property
    def lines(self) -> np.ndarray:
        return self.grid.lines[self.rows]

    def numbers(self, kinds: Mapping[int, str]) -> Numbers:
        cells = self.cells.select(self.places)
        floats = np.array(cells.schema.types) == pa.float64()
        text = {place for place, kind in kinds.items() if kind == "text"}
        unsure, parsed, codes = np.flatnonzero(~floats & ~self.worded).tolist(), {}, set()

        def read(task: int) -> None:
            place, kind = unsure[task], kinds.get(unsure[task])
            if kind not in MEASURED and _are_codes(cells[place]):
                codes.add(place)
                return
            found = self.parse(place)
            levels = found.strays.size and kind == "category"
            only_none = np.isnan(found.values).all() and matches(cells[place], DOUBTFUL).any()
            if found.mostly_numbers and not (levels or only_none):
                parsed[place] = found

        run(read, len(unsure))
        places = sorted({*np.flatnonzero(floats).tolist(), *parsed} - text)
        # Arrow gathers the columns into one array in a single pass, on all cores.
        values = {str(at): parsed[at].values if at in parsed else cells[at] for at in places}
        frame = pa.table(values).to_pandas().reindex(range(len(self.rows)))
        return Numbers(frame, places, dict(sorted(parsed.items())), codes=codes)

    def parse(self, place: int) -> Parsed:
        return parse_numbers(self._blanked(self._column(place)), self.style.decimal)

    def words(self, place: int, rows: int | None = None) -> Cells:
        if rows:
            return self._column(place)[:rows].cast(pa.string()).fill_null("")
        return self._unescaped(self._spelled(self.places[place]))

    def original(self, place: int) -> pd.Series:
        return self.words(place).to_pandas().rename(self.names[place])

    def levels(self, place: int) -> pd.Series:
        return levels_of(self._blanked(self.words(place))).to_pandas()

    def _as_index(self, place: int) -> pd.Index:
        return spelled_labels(self.words(place))

    def without(self, rows: np.ndarray) -> Self:
        kept = np.delete(np.arange(self.rows.size), rows)
        return replace(self, rows=self.rows[kept], cells=self.cells.take(kept))

    def error(self, row: int, place: int, problem: str) -> InputError:
        return self.grid.error(self.rows[row], self.name_of(place), problem)

    def refuse_strays(self, place: int, parsed: Parsed, other_fix: str) -> None:
        """Stop at the first cell of a numeric column that is not a number."""
        if not parsed.strays.size:
            return
        cells = self._column(place)
        row = int(parsed.strays[matches(cells.take(parsed.strays), LIMIT).argmin()])
        problem = (
            f"is not a number like the others (the decimal mark is {self.style.decimal!r}). "
            f"Correct it, leave it empty, or {other_fix}."
            if parsed.limits is None
            else f"is a limit, not a value. Fill it with `rankfold complete` first, or {other_fix}."
        )
        raise self.error(row, place, f"{cells[row].as_py()[:40]!r} {problem}")

    def refuse_doubts(self, place: int, parsed: Parsed) -> None:
        """Stop at none or nil. None, as Python writes it, is a gap."""
        rows = np.flatnonzero(np.isnan(parsed.values))
        cells = self._blanked(self._column(place).take(rows).cast(pa.string()).fill_null(""))
        cells = pc.utf8_trim_whitespace(cells)
        doubtful, python = matches(cells, DOUBTFUL), matches(cells, "^None$")
        if (asked := doubtful & ~python).any():
            word = cells[int(asked.argmax())].as_py()
            problem = f"{word!r} may mean zero, or missing. Write 0, or give --missing {word}."
            raise self.error(int(rows[asked.argmax()]), place, problem)
        if python.any():
            warn(f"Read None in {self.name} as missing. Where it means zero, write 0.")

    def write(self, patch: Patch, path: Path) -> None:
        """A computed table has only its header. A patched one has all that the file had."""
        style, text = self.style, {}
        numeric = np.take(self.places, patch.places).tolist()
        for column in sorted(set(range(self.cells.num_columns)).difference(numeric)):
            text[column] = unescape(self._spelled(column)).combine_chunks()
        for place, (changed, levels) in patch.levels.items():
            column = self.places[place]
            new = outputs.as_words(pd.Series(levels))
            text[column] = pc.replace_with_mask(text[column], changed, new)
        text = {column: outputs.as_cells(cells, style) for column, cells in text.items()}
        around = self.layout.heading
        if not patch.is_whole:
            around = np.delete(np.arange(len(self.grid.lines)), self.layout.rows)
            for column in numeric:
                text[column] = cells = self._spelled(column)
                # A column that Arrow took for floats has no marks, and is not even copied.
                if self.cells[column].type == pa.string() or style.decimal == style.delimiter:
                    plain = without_marks(cells.combine_chunks(), style.decimal)
                    text[column] = outputs.quoted(plain, style)
        # Before each row, and after the last, stand the records that are not of the table.
        starts = np.r_[0, around.searchsorted(self.rows), len(around)].astype(np.int32)
        between = pc.binary_join(pa.ListArray.from_arrays(starts, self._as_they_came(around)), "")
        outputs.write_delimited(path, text, replace(patch, places=numeric), between, style)

    def _as_they_came(self, records: np.ndarray) -> pa.Array:
        """Lines of text, in which only a formula changes. Names are spelled as the cells are."""
        lists, style = self.grid.split(records), self.style
        naming = np.isin(records, self.layout.heading)
        raw = lists.flatten()
        names = outputs.as_cells(unescape(self.grid.unquoted(raw)), style)
        raw = pc.if_else(matches(raw, "^\"?'"), raw, escape(raw, IN_QUOTES))
        cells = pc.if_else(naming[lists.value_parent_indices()], names, raw)
        marks = pc.if_else(naming, style.delimiter, self.grid.delimiter)
        lines = pc.binary_join(pa.ListArray.from_arrays(lists.offsets, cells), marks)
        return pc.binary_join_element_wise(lines, style.newline, "")

    _unescaped = staticmethod(unescape)

    def _column(self, place: int) -> Cells:
        return self.cells[self.places[place]]

    def _spelled(self, column: int) -> Cells:
        return (self.cells if self.cells[column].type == pa.string() else self._all_text)[column]

    @cached_property
    def _all_text(self) -> pa.Table:
        return self.grid.read(self.rows, self.cells.num_columns)

    def _blanked(self, cells: Cells) -> Cells:
        if not self.missing:
            return cells
        if cells.type != pa.string():
            numbers = parse_numbers(pa.array(self.missing), self.style.decimal).values
            return pc.if_else(pc.is_in(cells, pa.array(numbers)), None, cells)
        listed = pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(self.missing))
        return pc.if_else(listed, "", cells)


def _may_be_codes(cells: Cells, held: np.ndarray) -> np.ndarray:
    """The columns that start with a code, or with digits of one width, as zip codes do."""
    digits, codes = (matches(cells, kind).reshape(held.shape) for kind in (r"^\d\d+$", _CODE))
    widths = np.asarray(pc.binary_length(cells)).reshape(held.shape)
    alike = digits & (widths == (widths * digits).max(axis=0, initial=0))
    return codes.any(axis=0) | (alike | (held != NUMBER)).all(axis=0)


def _are_codes(cells: Cells) -> bool:
    """Whether a column is all whole numbers, some of which only text can hold."""
    return _all_digits(cells[:32]) and bool(matches(cells, _CODE).any()) and _all_digits(cells)


def _all_digits(cells: Cells) -> bool:
    return bool(gaps(cells.filter(~matches(cells, r"^\s*\+?\d+\s*$"))).all())
