"""A table as it came, taken apart into numbers for a model, and put together again."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rankfold._core.elsewhere import beside, fetch, to_numpy
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix, as_matrix
from rankfold._core.parameters import DATA, UNSAVED, Saved
from rankfold._core.result import Absent
from rankfold._core.settings import check_choice
from rankfold._core.wording import listing
from rankfold._description.description import KINDS, NO_LIMITS, Description
from rankfold._description.order import read_times
from rankfold._engine.places import admit, admit_rows, in_memory

if TYPE_CHECKING:
    import pandas as pd

    from rankfold._description.frames import Layout, Source


@dataclass(frozen=True, eq=False)
class Table(Matrix):
    """`values` and `labels` are those of the modelled columns. Text is held as its level's number.

    Attributes
    ----------
    layout
        How the user's columns differ from `values`, if they do.
    limits, bounds
        The lowest and the highest value that each gap can have, where any are known: 2 × m × n.
        And those that hold for every gap of a column, in new rows too: 2 × n.
    unknown
        In new rows, the cells that hold a level which the description lacks, if there are any.
    keys, units
        In a long table, each row's position among the `units`, or −1, and its time: m × 2.
    times
        Each row's time, in a table without units whose time was declared.
    """

    values: Annotated[Any, Saved("m n", allow="nan", data=True)]
    single_row: Annotated[bool, UNSAVED] = False
    description: Description = field(kw_only=True)
    layout: Annotated[Layout | None, DATA] = None
    limits: Annotated[np.ndarray | None, Saved("2 m n", allow="inf", data=True)] = None
    unknown: Annotated[np.ndarray | None, UNSAVED] = None
    bounds: Annotated[np.ndarray | None, Saved("2 n", allow="inf")] = None
    keys: Annotated[np.ndarray | None, Saved("m 2", allow="nan", data=True)] = None
    units: Annotated[pd.Index | None, DATA] = None
    times: Annotated[np.ndarray | None, UNSAVED] = None

    @property
    def has_rows(self) -> bool:
        """False in a model that was saved without its data."""
        return not isinstance(self.values, Absent)

    @property
    def gaps(self) -> np.ndarray:
        """The cells that the user left empty. A level that was never seen is NaN, but no gap."""
        gaps = np.isnan(self.values)
        return gaps if self.unknown is None else gaps & ~self.unknown

    def gap_limits(self) -> np.ndarray | None:
        """Those of each gap: its own, or else its column's. Observed cells have none."""
        own = self.limits
        if self.bounds is not None:
            shared = self.bounds[:, np.newaxis]
            own = shared if own is None else np.where(np.isfinite(own), own, shared)
            # A cell written "<0.5" in a column that is bounded below by 1 is believed.
            own = np.where((own[0] > own[1]) & (own == shared), NO_LIMITS, own)
        return None if own is None else np.where(np.isnan(self.values), own, NO_LIMITS)

    @cached_property
    def numbers(self) -> Matrix:
        """The columns that can stand in a matrix."""
        numeric, names = self.description.numeric, self.labels.columns
        if names is None or len(numeric) == len(names):
            return Matrix(self.values, self.labels, self.single_row)
        labels = replace(self.labels, columns=names[numeric])
        values = (
            self.values[:, numeric] if self.has_rows else Absent((len(self.values), len(numeric)))
        )
        return Matrix(values, labels, self.single_row)

    @cached_property
    def date_column(self) -> pd.Index | None:
        """The first of the columns that are not modelled, if any, that starts with a date."""
        if self.layout is None:
            return None
        import pandas as pd

        for _, cells in self.layout.labels.items():
            head = pd.Index(cells.head(1).tolist())
            if head.dtype.kind not in "iuf" and (times := read_times(head)) and times.dated:
                native = isinstance(cells.dtype, pd.ArrowDtype)
                return pd.Index(cells.tolist() if native else cells, name=cells.name)
        return None

    def strangers(self, known: Description) -> list[Any]:
        """In new rows, the columns that a model does not know."""
        given = self.layout.names if self.layout else self.labels.columns
        if given is None or known.names is None or given.equals(known.names):
            return []
        return given[
            ~given.isin([*known.names, *(known.keys.levels if known.keys else ())])
        ].tolist()

    def take(self, rows: np.ndarray | None, labelled: bool = True) -> Table:
        """Some rows, or all, in memory. If `labelled`, they keep their labels and other columns."""
        values = np.ascontiguousarray(fetch(self.values, rows))
        if rows is None:
            return replace(self, values=values)
        limits = None if self.limits is None else self.limits[:, rows]
        part = Table(values, limits=limits, bounds=self.bounds, description=self.description)
        part = part if self.keys is None else replace(part, keys=self.keys[rows], units=self.units)
        if not labelled:
            return part
        import pandas as pd

        names = pd.RangeIndex(len(self.values)) if self.labels.rows is None else self.labels.rows
        labels = replace(self.labels, rows=names[rows])
        return replace(part, labels=labels, layout=self.layout and self.layout.take(rows))

    def restore(self, values: Any, changed: np.ndarray | None = None) -> Any:
        """The user's own kind of table, with `values` in the cells `changed`: by default the gaps.

        Labels, dtypes and all other cells are as they came, if `values` left them alone too.
        """
        if self.layout is None:
            return self.wrap(beside(self.values, values))
        changed = self.gaps if changed is None else changed
        table = self.layout.restore(values, changed, self.description.texts, self.labels.library)
        return getattr(table, "iloc", table)[0] if self.single_row else table

    def by_cell(self, figures: Any) -> Any:
        """One figure a cell, in the user's shape and place. Columns that are not modelled get 0."""
        if self.layout is None:
            return self.wrap(beside(self.values, figures))
        places, names = self.layout.places, self.layout.names
        spread = np.zeros((len(figures), len(names)), figures.dtype)
        spread[:, places[places >= 0]] = figures[:, places >= 0]
        return Matrix(spread, replace(self.labels, columns=names), self.single_row).wrap(spread)

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        texts = self.description.texts
        named = self.labels.library and self.labels.columns is not None
        units = -1 if self.units is None else len(self.units)
        if self.keys is not None and not np.isin(self.keys[:, 0], np.arange(-1, units)).all():
            return False
        return (bool(named) or not texts) and all(
            np.isin(np.nan_to_num(self.values[:, j]), np.arange(len(words))).all()
            for j, words in (texts.items() if self.has_rows else ())
        )


def as_table(X: Any, kinds: Any = None, *, stay: bool = True, keys: bool = False) -> Table:
    """Check X, and note the kinds that `kinds`, its types and its names give.

    With `stay`, a matrix on disk, on a cluster or on a device is left there. With `keys`, a unit
    and a time are sought even if `kinds` names none.
    """
    source = _source_of(X)
    if source is None:
        matrix = (admit(X) if stay else as_matrix(X)).check_cells(gaps=True)
        given = given_kinds(kinds, matrix.labels, matrix.values.shape[1])
        if not {"label", "unit", "time"} & set(given):
            plain = Description.plain(matrix.labels.columns, len(given))
            description = replace(plain, kinds=np.array([kind or "" for kind in given], "U8"))
            return Table(matrix.values, matrix.labels, description=description)
        if not in_memory(matrix.values):
            raise InputError("Only a table in memory can have a column of labels. Leave it out.")
        from rankfold._description.frames import Source

        source = Source.of_array(matrix.values)
    from rankfold._description.columns import Column
    from rankfold._description.keys import find_keys, level_kinds

    kinds, declared = level_kinds(source.frame, kinds)
    given = given_kinds(kinds, source.labels, source.frame.shape[1])
    declared |= {at: kind for at, kind in enumerate(given) if kind}
    # A time that is a number is modelled like any other, and a unit is a label.
    given = [None if kind == "time" else "label" if kind == "unit" else kind for kind in given]
    columns = source.read(given)
    given = [columns[at].kind if at in columns else kind for at, kind in enumerate(given)]
    infer = keys and source.labels.library is not None
    found = find_keys(source.frame, columns, declared, infer) if infer or declared else None
    for at in found.unit if found and not found.grouping else ():
        if at >= 0:
            given[at], columns[at] = "label", Column("label")
    modelled = np.flatnonzero([kind != "label" for kind in given])
    if not len(modelled):
        raise InputError(
            f"X has no column to learn from: {source.frame.columns[0]!r} and any others hold ids, "
            "dates or free text. To model one, give its kind with kinds=."
        )
    values, limits, layout = source.stack(modelled, columns)
    texts = {j: columns[at].texts for j, at in enumerate(modelled.tolist()) if at in columns}
    # A column of integers without a gap may be NumPy's, which holds floats once it has gaps.
    integers = np.array([dtype.kind in "iu" for dtype in source.frame.dtypes])[modelled]
    description = replace(
        Description.plain(source.labels.columns, len(modelled)),
        width=len(given),
        modelled=modelled,
        kinds=np.array([given[at] or "" for at in modelled], "U8"),
        integers=integers & np.isnan(values).any(axis=0) if integers.any() else integers,
        texts={j: words for j, words in texts.items() if words is not None},
        keys=found,
    )
    labels = replace(source.labels, columns=description.columns)
    table = Table(values, labels, layout=layout, limits=limits, description=description)
    table.check_cells(gaps=True)
    return _with_keys(table, source)


def _with_keys(table: Table, source: Source) -> Table:
    if not (keys := table.description.keys):
        return table
    from rankfold._description.keys import read_panel, read_time

    if panel := read_panel(source.frame, keys, table.description.names):
        return replace(table, keys=panel.keys, units=panel.names)
    if keys.unit or not (times := read_time(source.frame, keys, table.description.names)):
        return table
    if len(np.unique(times.values[times.values == times.values])) < len(times.values):
        raise InputError(
            "The time is missing or repeats in some rows, and no column says whose each row is. "
            'Give that column the kind "unit".'
        )
    return replace(table, times=times.values)


def as_new_rows(rows: Any, description: Description, *, lenient: bool = False) -> Table:
    """Check new rows, or one flat row, for a fitted table. Columns are matched by name.

    A label column may be left out. A level that was never seen is NaN, with a warning. If
    `lenient`, other columns may come and go too, and the rows keep their own order of columns.
    """
    names, n = description.names, len(description.modelled)
    plain = n == description.width and not (description.texts or description.keys)
    # A live feed's rows are plain floats, and reading each column would cost more than the work.
    if plain and hasattr(rows, "iloc") and len(rows) and rows.axes[-1].equals(names):
        flat = rows.ndim == 1
        if {*([rows.dtype] if flat else rows.dtypes.tolist())} == {np.dtype(np.float64)}:
            labels = Labels(None if flat else rows.index, names, "pandas")
            table = Table(np.atleast_2d(rows.to_numpy()), labels, flat, description=description)
            table.check_cells(gaps=True)
            return table
    source, flat = _source_of_rows(rows, description, plain)
    if source is None:
        new = admit_rows(rows, Labels(None, description.columns), n, gaps=True)
        named = (
            new.labels if new.labels.library else replace(new.labels, columns=description.columns)
        )
        return Table(new.values, named, new.single_row, description=description)
    whole, given, places = source, source.frame.columns, description.modelled
    if names is None and len(given) != description.width:
        raise InputError(
            f"The rows have {len(given)} columns, but the model has {description.width}."
        )
    if names is not None and not given.equals(names):
        levels = description.keys.levels if description.keys else []
        source, places = _matched(source, names, description.modelled, levels, lenient)
    columns, unknown = source.read_like(places, description.texts)
    values, limits, layout = source.stack(places, columns)
    own = (
        description.columns if names is not None or source.labels.library is None else given[places]
    )
    labels = replace(source.labels, columns=own)
    table = Table(values, labels, flat, layout, limits, unknown, description=description)
    table.check_cells(gaps=True)
    return _with_keys(table, whole)


def new_numbers(rows: Any, description: Description) -> pd.Index | None:
    """The columns of some new rows that hold floats, and that the description lacks, if any."""
    known, names = description.names, getattr(rows, "columns", None)
    if known is None or names is None or known.equals(names) or not (source := _source_of(rows)):
        return None
    levels, frame = description.keys.levels if description.keys else [], source.frame
    frame = frame.loc[:, ~frame.columns.isin([*known, *levels])].select_dtypes("floating")
    new = frame.columns[frame.notna().any().to_numpy(bool)]
    return new if len(new) and new.is_unique else None


def _matched(
    source: Source, names: pd.Index, modelled: np.ndarray, levels: list[Any], lenient: bool
) -> tuple[Source, np.ndarray]:
    """The rows, and the place among their columns of each modelled one."""
    given = source.frame.columns
    if not (given.is_unique and names.is_unique):
        raise InputError("Column names repeat, so give the columns in the model's order.")
    if not lenient:
        if len(unknown := given.difference([*names, *levels], sort=False)):
            raise InputError(f"The model was not fitted on a column labelled {unknown[0]!r}.")
        wanted = names[names.isin(given) | np.isin(np.arange(len(names)), modelled)]
        wanted = given[~given.isin(names)].append(wanted) if not given.isin(names).all() else wanted
        source = source.take(source.labels.positions(wanted, 1, len(given)))
    places = source.frame.columns.get_indexer(names[modelled])
    if (places < 0).all():
        raise InputError(f"The rows have none of the model's columns: {listing(names[modelled])}.")
    return source, places


def _source_of(X: Any) -> Source | None:
    if not hasattr(X, "columns"):
        return None
    from rankfold._description.frames import Source

    return Source.of(X)


def _source_of_rows(rows: Any, description: Description, plain: bool) -> tuple[Source | None, bool]:
    """New rows as a frame, unless they are `plain` numbers; and whether they were one flat row."""
    if isinstance(rows, np.ndarray | list | tuple):
        cells: Any = rows if plain or isinstance(rows, np.ndarray) else np.array(rows, object)
        if plain or cells.ndim not in (1, 2) or cells.shape[-1] != description.width:
            return None, False
        from rankfold._description.frames import Source

        return Source.of_array(np.atleast_2d(cells), description.names), cells.ndim == 1
    if not hasattr(rows, "to_frame"):
        return _source_of(rows), False
    return _source_of(rows.to_frame().T.infer_objects()), True


def given_kinds(kinds: Any, labels: Labels, width: int) -> list[str | None]:
    """Check the `kinds` setting, and spell it out for every column."""
    if kinds is None or isinstance(kinds, str):
        return [kinds and check_choice("kinds", kinds, KINDS)] * width
    if not isinstance(kinds, Mapping):
        raise InputError(f"kinds must be a dictionary from columns to kinds, not {kinds!r}.")
    given: list[str | None] = [None] * width
    for name, kind in kinds.items():
        check_choice(f"The kind of column {name!r}", kind, KINDS)
        given[labels.positions([name], 1, width)[0]] = kind
    return given


def with_bounds(table: Table, bounds: Any) -> Table:
    """Add the `bounds` setting to what is known of a table's gaps."""
    if bounds is None:
        return table
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise InputError(f"bounds must be a pair (low, high), not {bounds!r}.")
    own, shared = table.limits, NO_LIMITS[:, 0].repeat(table.values.shape[1], axis=1)
    for side, given in enumerate(bounds):
        end = _end(to_numpy(given), ("low", "high")[side], table)
        end = np.where(np.isnan(end), shared[side], end)
        if end.ndim < 2:
            shared[side] = end
        else:
            own = np.full((2, *end.shape), NO_LIMITS) if own is None else own
            own[side] = np.where(np.isfinite(own[side]), own[side], end)
    for low, high in [shared] if own is None else [shared, own]:
        if (wrong := (low > high) | (low == math.inf) | (high == -math.inf)).any():
            [name] = table.labels.names(np.nonzero(wrong)[-1][:1], 1)
            raise InputError(f"The bounds leave no value for a gap in column {name!r}.")
    return replace(table, limits=own, bounds=shared if np.isfinite(shared).any() else None)


def _end(given: Any, name: str, table: Table) -> np.ndarray:
    """One end, for each modelled column or cell. NaN is no limit."""
    description, (m, n) = table.description, table.values.shape
    named, width = Labels(None, description.names), description.width
    try:
        if isinstance(given, Mapping) or (named.columns is not None and hasattr(given, "iloc")):
            keys = list(given.keys())
            parts = np.array([given[key] for key in keys], float).T
            end = np.full((*parts.shape[:-1], width), math.nan)
            end[..., named.positions(keys, 1, width)] = parts
        else:
            end = np.array(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} bounds cannot be used: {error}") from None
    if end.ndim and end.shape[-1] == width:
        end = end[..., description.modelled]
    if end.shape not in ((), (n,), (m, n)):
        raise InputError(
            f"The {name} bounds must be None, a number, one for each column or one for each cell "
            f"of the {m:,} × {width:,} table, but their shape is {np.shape(given)}."
        )
    return end
