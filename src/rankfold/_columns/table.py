"""A table as it came, taken apart into numbers for a model, and put together again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._columns.kinds import KINDS
from rankfold._columns.schema import Schema
from rankfold._core.elsewhere import fetch
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix, check_matrix, check_new_rows
from rankfold._core.settings import check_choice

if TYPE_CHECKING:
    from rankfold._columns.frame import Kept


@dataclass(frozen=True, eq=False)
class Table(Matrix):
    """`values` and `labels` are those of the modelled columns. Text is held as its level's number.

    Attributes
    ----------
    kept
        The user's columns that `values` alone cannot restore.
    limits
        The lowest and the highest value that each gap can have, where any are known: 2 × m × n.
    unknown
        In new rows, the cells that hold a level which the schema lacks, if there are any.
    """

    schema: Schema = field(kw_only=True)
    kept: Kept | None = None
    limits: np.ndarray | None = None
    unknown: np.ndarray | None = None

    @property
    def gaps(self) -> np.ndarray:
        """The cells that the user left empty. A level that was never seen is NaN, but no gap."""
        gaps = np.isnan(self.values)
        return gaps if self.unknown is None else gaps & ~self.unknown

    def take(self, rows: np.ndarray | None, kept: bool = True) -> Table:
        """Some rows, or all, in memory. With `kept`, they keep their labels and other columns."""
        values = np.ascontiguousarray(fetch(self.values, rows))
        if rows is None:
            return replace(self, values=values)
        part = Table(
            values, limits=None if self.limits is None else self.limits[:, rows], schema=self.schema
        )
        if not kept:
            return part
        import pandas as pd

        names = pd.RangeIndex(len(self.values)) if self.labels.rows is None else self.labels.rows
        labels = replace(self.labels, rows=names[rows])
        return replace(part, labels=labels, kept=self.kept and self.kept.take(rows))

    def restore(self, values: Any, changed: np.ndarray | None = None) -> Any:
        """The user's own kind of table, with `values` in the cells `changed`: by default the gaps.

        Labels, dtypes and all other cells are as they came, if `values` left them alone too.
        """
        if self.kept is None:
            return self.wrap(values)
        changed = self.gaps if changed is None else changed
        table = self.kept.restore(values, changed, self.schema, self.labels)
        return getattr(table, "iloc", table)[0] if self.single_row else table


def as_table(X: Any, kinds: Any = None) -> Table:
    """Check X, and tell the kind of each column that `kinds` does not name."""
    if not isinstance(X, np.ndarray | list | tuple):
        from rankfold._columns import frame

        if (source := frame.source_of(X)) is not None:
            return _of_frame(source, given_kinds(kinds, source.labels, source.width))
    matrix = check_matrix(X, gaps=True)
    given = given_kinds(kinds, matrix.labels, matrix.values.shape[1])
    if "label" in given:
        from rankfold._columns import frame

        return _of_frame(frame.Source.of_array(matrix.values), given)
    schema = Schema.of(matrix.values, matrix.labels.columns, given, {})
    return Table(matrix.values, matrix.labels, schema=schema)


def as_new_rows(rows: Any, schema: Schema) -> Table:
    """Check new rows, or one flat row, for a fitted table. Columns are matched by name.

    A label column may be left out. A level that was never seen is NaN, with a warning.
    """
    plain = len(schema.modelled) == schema.width and not schema.texts
    if not (plain and isinstance(rows, np.ndarray | list | tuple)):
        from rankfold._columns import frame

        if (found := frame.source_of_rows(rows, schema)) is not None:
            source, single_row = found
            values, kept, limits, unknown = source.read_like(schema)
            labels = replace(source.labels, columns=schema.columns)
            if schema.names is None and source.labels.columns is not None:
                labels = replace(labels, columns=source.labels.columns[schema.modelled])
            table = Table(values, labels, single_row, kept, limits, unknown, schema=schema)
            table.check_cells(gaps=True)
            return table
    new = check_new_rows(rows, Labels(None, schema.columns), len(schema.modelled), gaps=True)
    return Table(new.values, new.labels, new.single_row, schema=schema)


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


def _of_frame(source: Any, given: list[str | None]) -> Table:
    values, schema, kept, limits = source.read(given)
    labels = replace(source.labels, columns=schema.columns)
    table = Table(values, labels, False, kept, limits, schema=schema)
    table.check_cells(gaps=True)
    return table
