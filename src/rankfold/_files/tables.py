"""A file as a table: what a solver is handed, and the way back into the user's own cells."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rankfold._core.errors import InputError, warn
from rankfold._core.labels import LINES
from rankfold._core.settings import check_memory
from rankfold._description.columns import read_column
from rankfold._files.columns import KEYS, Columns, Wishes, find_each, sort_columns
from rankfold._files.content import read_content
from rankfold._files.labels import are_dates, as_dates, identifies
from rankfold._files.outputs import as_words
from rankfold._files.patch import Patch
from rankfold._files.rows import Rows
from rankfold._files.source import Source
from rankfold._files.stored import Bare
from rankfold._files.text.grid import Style
from rankfold._files.text.spelling import warn_of_twins


@dataclass(frozen=True)
class FileTable:
    """A solver takes `numbers`, or `frame` and `kinds` if it can learn from text as well.

    Both have `index`, which tells every row apart. A column's place is its position in the file.
    """

    columns: Columns

    @property
    def content(self) -> Rows:
        return self.columns.content

    @property
    def style(self) -> Style:
        return self.content.style

    @property
    def label_name(self) -> Any:
        return next(iter(self._names(self.columns.label_places)), None)

    @property
    def set_aside(self) -> list[Any]:
        """The names of the columns that are neither measured numbers nor row labels."""
        return self._names(sorted({*self.columns.others} - {*self.columns.label_places}))

    @cached_property
    def index(self) -> pd.Index:
        """The row labels, as dates if they have only that reading.

        Failing those, the rows' lines, so that whatever is said of a row leads to it in the file.
        """
        if self._in_index:
            return as_dates(self.columns.labels)
        if (lines := self.content.lines) is None:
            return pd.RangeIndex(len(self.content.rows))
        unbroken = lines[-1] - lines[0] == len(lines) - 1
        return pd.Index(range(lines[0], lines[-1] + 1) if unbroken else lines, name=LINES)

    @cached_property
    def numbers(self) -> pd.DataFrame:
        """The measured columns, as floats."""
        return self.measured().set_axis(self.index)

    def measured(self) -> pd.DataFrame:
        """The same, with rows that are numbered from 0."""
        if not (places := self.columns.measured):
            raise InputError(f"{self.content.name} has no column of numbers.")
        self.columns.refuse_limits()
        return self.columns.numbers(places).set_axis(self._heading(places), axis=1)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Every column that is not in the index, typed. Text has NaN in its gaps."""
        columns, places = self.columns, self._frame_places
        special = {*columns.others, *columns.limits, *columns.found.whole, *columns.kinds}
        plain, typed = sorted({*places} - special), sorted({*places} & special)
        frame = columns.numbers(plain)
        if typed:
            frame = pd.concat([frame, *map(self._typed, typed)], axis=1)
            frame = frame.iloc[:, np.argsort([*plain, *typed])]
        return frame.set_axis(self._heading(places), axis=1).set_axis(self.index)

    @property
    def kinds(self) -> dict[Any, str] | None:
        """The kinds that the user gave, or that only the file shows."""
        places = self._frame_places
        named = zip(places, self._heading(places), strict=True)
        return {name: self._kinds[at] for at, name in named if at in self._kinds} or None

    def modelled(self) -> tuple[pd.DataFrame, list[Any]]:
        """The part of `frame` that the library will model, and the names of the other columns."""
        frame = self.frame.iloc[:, ~np.isin(self._frame_places, self._passed)]
        return frame, self._names(sorted({*self._passed} - {*self.columns.label_places}))

    def write(self, path: Path, values: Any, *, patched: bool, where: Any = None) -> None:
        """Write the file with a solver's table in it, whose columns are among those handed over.

        `patched` changes only the cells that differ, or those marked in `where`, and keeps each
        column's type. Otherwise the solver's numbers replace their columns whole.
        """
        self.content.write(self._patch(values, patched, where), path)

    def by_row(self, found: Mapping[str, Any], *, lines: bool = True) -> pd.DataFrame:
        """One row for each of the file's: its label or position, its text, `found`, its line."""
        left = list(map(self.content.original, self.columns.others))
        if not self.columns.label_places:
            left.insert(0, self._row_names)
        right = pd.DataFrame({name: np.asarray(values) for name, values in found.items()})
        if lines and self.content.lines is not None:
            right["line"] = self.content.lines
        return pd.concat([*left, right], axis=1)

    def located(self, found: pd.DataFrame) -> pd.DataFrame:
        """A solver's list, with its rows named as the file spells them, or from 0, and their lines.

        The rows are in the column `row`; or in `label`, where the column `axis` says "row".
        """
        found, lines = found.reset_index(drop=True), self.content.lines
        key = "row" if "row" in found else "label"
        listed = found[key] if key == "row" else found[key][found["axis"] == "row"].infer_objects()
        rows = self.index.get_indexer(pd.Index(listed))
        if self.index.nlevels == 1:
            names = self._row_names.take(rows).set_axis(listed.index)
            if key == "label":
                names = found[key].astype(object).mask(found["axis"] == "row", names.astype(object))
            found[key] = names
        if lines is not None:
            found["line"] = pd.Series(lines[rows], listed.index, "Int64")
        return found

    def stray_table(self, mended: pd.DataFrame) -> pd.DataFrame:
        """The words among numbers: row, column, value as spelled, and what `mended` expects."""
        cells = [
            (self.index[row], mended.columns[at], text, mended.iloc[row, at])
            for at, place in enumerate(self._places_of(mended))
            for row, text in self.columns.strays.get(place, {}).items()
        ]
        return pd.DataFrame(cells, columns=["row", "column", "value", "expected"])

    def _typed(self, place: int) -> pd.Series:
        """A column of dates may be a long table's time, however they are spelled."""
        cells, free = self.columns.typed(place), self.columns.kinds.get(place, "time")
        text = self.content.is_text(place)
        if not (text and free in ("time", "label") and are_dates(self.content.words(place, 99))):
            return cells
        codes, distinct = pd.factorize(cells)
        dates = as_dates(pd.Index(distinct.astype(str)))
        return pd.Series(dates.take(codes, fill_value=pd.NaT)) if dates.dtype.kind == "M" else cells

    def _names(self, places: Sequence[int]) -> list[Any]:
        return list(map(self.content.names.__getitem__, places))

    def _heading(self, places: Sequence[int]) -> pd.Index:
        return pd.Index(self._names(places) if self.style.header else range(len(places)))

    @cached_property
    def _row_names(self) -> pd.Series:
        if places := self.columns.label_places:
            return self.content.original(places[0])
        return pd.Series(range(len(self.index)), name="row")

    @cached_property
    def _in_index(self) -> set[int]:
        """Labels that repeat stay columns, and so do those that were named the unit or the time."""
        places, labels = self.columns.label_places, self.columns.labels
        keyed = {*map(self.columns.kinds.get, places)} & {*KEYS}
        return set(places) if places and not keyed and identifies(labels) else set()

    @cached_property
    def _seen_as_labels(self) -> set[int]:
        """Ask the library which of the columns that are no measurements it would not model."""
        columns, labels = self.columns, set()
        for place in sorted({*columns.others} - self._in_index - columns.kinds.keys()):
            column = read_column(self._typed(place), name := self.content.names[place])
            if column.kind in ("label", *KEYS):
                labels.add(place)
            elif column.texts is not None:
                warn_of_twins(pa.array(map(str, column.texts), pa.string()), name, ignore_case=True)
        return labels

    @cached_property
    def _kinds(self) -> dict[int, str]:
        """An id that the library sees for itself is left open: it may be the unit or the time."""
        columns = self.columns
        unseen = dict.fromkeys(columns.ids - self._in_index - self._seen_as_labels, "label")
        return dict.fromkeys(columns.limits, "number") | unseen | columns.kinds

    @cached_property
    def _passed(self) -> list[int]:
        """The columns outside the index that the library will not model."""
        return sorted((self.columns.ids | self._seen_as_labels) - self._in_index)

    @cached_property
    def _frame_places(self) -> list[int]:
        names = self.content.names
        # `kinds` goes by name, so it cannot mark a label where names repeat.
        left_out = self._in_index.union(self._passed * (len(set(names)) < len(names)))
        return sorted(set(range(len(names))) - left_out)

    def _places_of(self, values: Any) -> list[int]:
        measured, names = self.columns.measured, getattr(values, "columns", None)
        if len(measured) == values.shape[1] and (
            names is None or self._heading(measured).equals(names)
        ):
            return measured
        places = self._frame_places
        return np.array(places)[find_each(self._heading(places), values.columns)].tolist()

    def _patch(self, values: Any, patched: bool, where: Any) -> Patch:
        columns, found = self.columns, dict(zip(self._places_of(values), count()))
        values, own = pd.DataFrame(values), sorted(found.keys() & columns.measured)
        theirs = list(map(found.__getitem__, own))
        new = values.iloc[:, theirs]
        if np.dtype(object) in set(new.dtypes):
            new = new.apply(pd.to_numeric, errors="coerce")  # a limit that is left as it was
        single = set(new.dtypes) == {np.dtype(np.float32)}
        numbers = new.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
        if not patched:
            return Patch(own, numbers)
        marked = np.ones(values.shape, bool) if where is None else np.asarray(where)
        differs = (numbers != columns.numbers(own).to_numpy()) & ~np.isnan(numbers)
        levels = {}
        for place in found.keys() - {*own, *self._passed}:
            old, cells = columns.typed(place), values.iloc[:, found[place]].reset_index(drop=True)
            changed = np.asarray(pc.not_equal(as_words(cells), as_words(old)))
            if (changed := changed & cells.notna().to_numpy() & marked[:, found[place]]).any():
                levels[place] = changed, cells[changed].to_numpy(object)
        return Patch(own, numbers, differs & marked[:, theirs], levels)


def file_table(content: Any, source: Source, wishes: Wishes) -> FileTable:
    """Take what `read_content` found as a table."""
    if hasattr(content, "toarray"):
        size = 8.0 * content.shape[0] * content.shape[1]
        check_memory(size, f"A dense copy of {source.name}", "svd and complete keep it sparse.")
        content = Bare.of(content.toarray(), source.name, source.suffix)
    return FileTable(sort_columns(content.with_index(), wishes))


def read_table(
    path: str | PathLike[str],
    *,
    index: str | int | bool | None = None,
    text: Collection[str | int] = (),
    missing: Collection[str] = (),
    keep_totals: bool = False,
    header: bool | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    variable: str | None = None,
) -> pd.DataFrame:
    """Read a table of numbers as a labelled DataFrame of floats, NaN where a cell is missing.

    The file may be CSV or other delimited text, a workbook, Parquet, Feather, JSON Lines, Stata,
    SPSS, SAS, .npy, .npz, .mat, Matrix Market or Octave text, compressed or not; "-" is standard
    input. Text and id columns are set aside with a `DataWarning`. A stray word among numbers, or a
    real ambiguity, is an `InputError`.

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
    header, sep, decimal, encoding
        Whether a row names the columns; what stands between cells; "." or ","; a codec. Each is
        found if not given.
    sheet, variable
        Which part of a workbook, or of a .npz, .mat or Octave file.
    """
    source, words = Source.of(path), [*map(str, _listed(missing))]
    dialect: dict[str, Any] = {"header": header, "sep": sep, "decimal": decimal, "sheet": sheet}
    content = read_content(
        source,
        **dialect,
        encoding=encoding,
        variable=variable,
        missing=words,
        keep_totals=keep_totals,
    )
    labels = dict.fromkeys(_listed(text), "label")
    wishes = Wishes(index, labels, words, keep_totals, find_ids=index is None)
    table = file_table(content, source, wishes)
    numbers, rows = table.measured(), table.columns.labels
    if table.set_aside:
        warn(f"Set aside the text columns {table.set_aside} of {source.name}.")
    return numbers if rows is None else numbers.set_axis(rows)


def _listed(given: Any) -> Collection[Any]:
    return [given] if isinstance(given, str) else given
