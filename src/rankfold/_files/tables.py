"""A file as a table: what a solver is handed, and the way back into the user's own cells."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rankfold._core.errors import InputError, warn
from rankfold._core.labels import LINES
from rankfold._description.columns import read_column
from rankfold._files import outputs
from rankfold._files.columns import Columns, Wishes
from rankfold._files.content import read_content
from rankfold._files.labels import as_dates, identifies
from rankfold._files.parquet import write_parquet
from rankfold._files.patch import Patch
from rankfold._files.sorting import sort_columns
from rankfold._files.source import Source
from rankfold._files.text.grid import Style
from rankfold._files.text.spelling import warn_of_twins
from rankfold._files.workbook import write_workbook


@dataclass(frozen=True)
class FileTable:
    """A solver takes `numbers`, or `frame` and `kinds` if it can learn from text as well.

    Both have `index`, which tells every row apart. A column's place is its position in the file.
    """

    columns: Columns
    source: Source
    given_kinds: dict[int, str] = field(default_factory=dict)

    @property
    def style(self) -> Style:
        return self.columns.style

    @property
    def label_name(self) -> Any:
        place = self.columns.label_place
        return None if place is None else self.columns.names[place]

    @property
    def set_aside(self) -> list[Any]:
        """The names of the columns that are neither numbers nor row labels."""
        columns = self.columns
        return [columns.names[place] for place in columns.others if place not in columns.in_labels]

    @cached_property
    def index(self) -> pd.Index:
        """The row labels, as dates if they have only that reading.

        Failing those, the rows' lines, so that whatever is said of a row leads to it in the file.
        """
        labels, lines = self.columns.labels, self.columns.lines
        if labels is not None and identifies(labels):
            dates = as_dates(labels)
            return dates if dates is not None and dates.is_unique else labels
        if lines is None:
            return pd.RangeIndex(len(self.columns.numbers))
        unbroken = lines[-1] - lines[0] == len(lines) - 1
        return pd.Index(range(lines[0], lines[-1] + 1) if unbroken else lines, name=LINES)

    @cached_property
    def numbers(self) -> pd.DataFrame:
        """The measured columns, as floats."""
        if self.columns.numbers.empty:
            raise InputError(f"{self.source.name} has no column of numbers.")
        self.columns.refuse_limits()
        return self.columns.numbers.set_axis(self.index)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Every column but the row labels, typed. Text has NaN in its gaps, and <0.5 stays so."""
        columns = self.columns
        typed = {place: columns.typed(place) for place in self._typed_places}
        frame = columns.numbers
        if typed:
            plain = [at for at, place in enumerate(columns.places) if place not in typed]
            frame = pd.concat([frame.iloc[:, plain], *typed.values()], axis=1)
            frame = frame.iloc[:, np.argsort([*(columns.places[at] for at in plain), *typed])]
            frame.columns = self._frame_names
        return frame.set_axis(self.index)

    @property
    def kinds(self) -> dict[Any, str] | None:
        """The kinds that the user gave, or that only the file's own spelling shows."""
        columns = self.columns
        kinds = dict.fromkeys(columns.limits, "number") | dict.fromkeys(columns.ids, "label")
        kinds |= self.given_kinds
        named = zip(self._frame_places, self._frame_names, strict=True)
        return {name: kinds[at] for at, name in named if at in kinds} or None

    def with_free_text_as_labels(self) -> FileTable:
        """Ask the library which columns of text it would not model, so that a verb can say so."""
        columns = self.columns
        text = columns.others.keys() - columns.ids - columns.in_labels - self.given_kinds.keys()
        free = set()
        for at in sorted(text):
            column = read_column(columns.typed(at), columns.names[at])
            if column.kind == "label":
                free.add(at)
            elif column.texts is not None:
                levels = pa.array([*map(str, column.texts)])
                warn_of_twins(levels, columns.names[at], ignore_case=True)
        return replace(self, columns=replace(columns, ids=columns.ids | free))

    def write(self, path: Path, values: Any, *, patched: bool, where: Any = None) -> None:
        """Write the file with a solver's table in it, whose columns are among those handed over.

        `patched` changes only the cells that differ, or those marked in `where`, and keeps each
        column's type. Otherwise the solver's numbers replace their columns whole.
        """
        columns, patch = self.columns, self._patch(values, patched, where)
        if columns.block is not None:
            write = outputs.write_block if columns.block.grid.typed is None else write_workbook
            write(columns.block, patch, path)
        elif self.style.suffix == ".parquet":
            write_parquet(self.source, columns.rows, columns.index_levels, patch, path)
        else:
            matrix = columns.numbers.to_numpy(patch.numbers.dtype, copy=True)
            matrix[:, patch.places] = np.where(patch.where, patch.numbers, matrix[:, patch.places])
            outputs.write_matrix(matrix, path)

    def by_row(self, found: Mapping[str, Any], *, lines: bool = True) -> pd.DataFrame:
        """One row for each of the file's: its label or position, its text, `found`, its line."""
        left = list(self.columns.others.values())
        if self.columns.label_place is None:
            left.insert(0, self._row_names)
        right = pd.DataFrame({name: np.asarray(values) for name, values in found.items()})
        if lines and self.columns.lines is not None:
            right["line"] = self.columns.lines
        return pd.concat([*left, right], axis=1)

    def located(self, found: pd.DataFrame) -> pd.DataFrame:
        """A solver's list, with its rows named as the file spells them, or from 0, and their lines.

        The rows are in the column `row`; or in `label`, where the column `axis` says "row".
        """
        found, columns = found.reset_index(drop=True), self.columns
        key = "row" if "row" in found else "label"
        listed = found[key] if key == "row" else found[key][found["axis"] == "row"].infer_objects()
        rows = self.index.get_indexer(pd.Index(listed))
        if self.index.nlevels == 1:
            names = self._row_names.take(rows).set_axis(listed.index)
            if key == "label":
                names = found[key].astype(object).mask(found["axis"] == "row", names.astype(object))
            found[key] = names
        if columns.lines is not None:
            found["line"] = pd.Series(columns.lines[rows], listed.index, "Int64")
        return found

    def stray_table(self, mended: pd.DataFrame) -> pd.DataFrame:
        """The words among numbers: row, column, value as spelled, and what `mended` expects."""
        columns, places = self.columns, self._places_of(mended)
        cells = [
            (self.index[row], mended.columns[at], text, mended.iloc[row, at])
            for at, place in enumerate(places)
            for row, text in columns.strays.get(place, {}).items()
        ]
        return pd.DataFrame(cells, columns=["row", "column", "value", "expected"])

    @property
    def _row_names(self) -> pd.Series:
        if (place := self.columns.label_place) is None:
            return pd.Series(range(len(self.index)), name="row")
        return self.columns.others[place]

    @cached_property
    def _frame_places(self) -> list[int]:
        columns = self.columns
        # `kinds` goes by name, so it cannot mark an id where names repeat.
        repeat = len(set(columns.names)) < len(columns.names)
        left_out = columns.in_labels | (columns.ids if repeat else set())
        return [at for at in range(len(columns.names)) if at not in left_out]

    @property
    def _frame_names(self) -> pd.Index:
        names, places = self.columns.names, self._frame_places
        return pd.Index([names[at] for at in places] if self.style.header else range(len(places)))

    @property
    def _typed_places(self) -> list[int]:
        """The frame's columns that are more than floats."""
        columns = self.columns
        typed = {*columns.others, *columns.limits, *columns.whole}
        return [at for at in self._frame_places if at in typed]

    def _places_of(self, values: Any) -> list[int]:
        columns, names = self.columns, getattr(values, "columns", None)
        handed = (columns.places, columns.numbers.columns), (self._frame_places, self._frame_names)
        for places, own in handed:
            if len(own) == values.shape[1] and (names is None or own.equals(names)):
                return places
        # Columns of one name keep their order.
        by_name: dict[Any, list[int]] = {}
        for place, name in zip(self._frame_places, self._frame_names, strict=True):
            by_name.setdefault(name, []).append(place)
        return [by_name[name].pop(0) for name in values.columns]

    def _patch(self, values: Any, patched: bool, where: Any) -> Patch:
        columns, places = self.columns, self._places_of(values)
        values, found = pd.DataFrame(values), {place: at for at, place in enumerate(places)}
        own = [at for at, place in enumerate(columns.places) if place in found]
        theirs = [found[columns.places[at]] for at in own]
        new = values.iloc[:, theirs]
        if any(kind.kind == "O" for kind in new.dtypes):
            new = new.apply(pd.to_numeric, errors="coerce")  # a limit that is left as it was
        single = set(new.dtypes) == {np.dtype(np.float32)}
        numbers = new.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
        patch = Patch([columns.places[at] for at in own], numbers)
        if not patched:
            return patch
        marked = np.ones(values.shape, bool) if where is None else np.asarray(where)
        differs = (numbers != columns.numbers.iloc[:, own].to_numpy()) & ~np.isnan(numbers)
        levels = {}
        for place in found.keys() & columns.others.keys() - columns.ids:
            old, cells = columns.typed(place), values.iloc[:, found[place]].reset_index(drop=True)
            changed = cells.notna().to_numpy() & marked[:, found[place]]
            if not cells.equals(old):
                both = changed & old.notna().to_numpy()
                changed[both] = cells[both].astype(str).array != old[both].astype(str).array
                levels[place] = changed, cells[changed].to_numpy(object)
        levels = {place: change for place, change in levels.items() if change[0].any()}
        return replace(patch, changed=differs & marked[:, theirs], levels=levels)


def file_table(content: Any, source: Source, wishes: Wishes) -> FileTable:
    """Take what `read_content` found as a table."""
    columns = sort_columns(content, source, wishes)
    return FileTable(columns, source, wishes.kinds_by_place(columns.names, source.name))


def read_table(
    path: str | PathLike[str],
    *,
    index: str | int | bool | None = None,
    text: Collection[str | int] = (),
    missing: Collection[str] = (),
    keep_totals: bool = False,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    variable: str | None = None,
) -> pd.DataFrame:
    """Read a table of numbers as a labelled DataFrame of floats, NaN where a cell is missing.

    The file may be CSV or other delimited text, a workbook, Parquet, .npy, .npz, .mat, Matrix
    Market or Octave text, compressed or not; "-" is standard input. Text and id columns are set
    aside with a `DataWarning`. A stray word among numbers, or a real ambiguity, is an `InputError`.

    Parameters
    ----------
    index
        The column of row labels, by name or by number from 1; False for none. Found if not given.
    text
        Columns to set aside although they hold numbers.
    missing
        Further words or numbers that mark a gap, such as "nil" or "-999".
    keep_totals
        Take rows of totals as data.
    header, decimal, encoding
        Whether a row names the columns; "." or ","; a codec. Each is found if not given.
    sheet, variable
        Which part of a workbook, or of a .npz, .mat or Octave file.
    """
    source = Source.of(path)
    dialect: dict[str, Any] = {"header": header, "decimal": decimal, "encoding": encoding}
    content = read_content(
        source, **dialect, sheet=sheet, variable=variable, keep_totals=keep_totals
    )
    labels = dict.fromkeys([text] if isinstance(text, str) else text, "label")
    words = [missing] if isinstance(missing, str) else [*map(str, missing)]
    wishes = Wishes(index, labels, words, keep_totals, find_ids=index is None)
    table = file_table(content, source, wishes)
    numbers, rows = table.columns.numbers, table.columns.labels
    if numbers.empty:
        raise InputError(f"{source.name} has no column of numbers.")
    table.columns.refuse_limits()
    if table.set_aside:
        warn(f"Set aside the text columns {table.set_aside} of {source.name}.")
    if rows is not None:
        numbers.index = rows
    return numbers
