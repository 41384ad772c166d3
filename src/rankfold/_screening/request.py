"""The table to be screened, and what the user says of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from rankfold._columns.table import Table, as_table, given_kinds
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix
from rankfold._engine.places import admit, in_memory

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Request:
    """What the user said. `kinds` has each column's, or None; `texts` are as in a `Schema`.

    `ordered` is None where the data is to tell.
    """

    rate: float
    ordered: bool | None
    names: pd.Index | None
    kinds: list[str | None]
    texts: dict[int, pd.Index] = field(default_factory=dict)

    @cached_property
    def modelled_kinds(self) -> np.ndarray:
        return np.array([kind or "" for kind in self.kinds if kind != "label"], "U8")

    @cached_property
    def numeric(self) -> np.ndarray:
        """The modelled columns that the convex program sees: all but those of text."""
        worded = [j for j, texts in self.texts.items() if texts.inferred_type != "boolean"]
        return np.delete(np.arange(len(self.modelled_kinds)), worded)


def read_input(
    X: Any, kinds: Any, ordered: Any, rate: float
) -> tuple[Matrix, Table | None, Request]:
    """The numbers for the convex program, and the table where it holds more than those."""
    if not (
        isinstance(ordered, bool | np.bool_) or (isinstance(ordered, str) and ordered == "auto")
    ):
        raise InputError(f'ordered must be True, False or "auto", not {ordered!r}.')
    order = None if isinstance(ordered, str) else bool(ordered)
    if not hasattr(X, "columns"):
        matrix = admit(X).check_cells(gaps=True)
        given = given_kinds(kinds, matrix.labels, matrix.values.shape[1])
        if "label" not in given:
            return matrix, None, Request(rate, order, matrix.labels.columns, given)
        if not in_memory(matrix.values):
            raise InputError("Only a table in memory can have a label column. Leave it out.")
    # A negative count is to be flagged, and not refused.
    loose = "number" if isinstance(kinds, str) and kinds == "count" else kinds
    if isinstance(kinds, Mapping):
        loose = {name: "number" if kind == "count" else kind for name, kind in kinds.items()}
    table = as_table(X, loose)
    schema = table.schema
    given = given_kinds(kinds, Labels(None, schema.names), schema.width)
    for at in np.setdiff1d(np.arange(schema.width), schema.modelled):
        given[at] = "label"
    for j in schema.texts:
        given[schema.modelled[j]] = str(schema.kinds[j])
    if order is None and _are_rising_dates(table.labels.rows):
        order = True
    request = Request(rate, order, schema.names, given, schema.texts)
    if not len(numeric := request.numeric):
        raise InputError("X has only text, and robust PCA needs a column of numbers.")
    matrix = Matrix(table.values, table.labels)
    if len(numeric) < len(schema.modelled):
        labels = replace(table.labels, columns=cast(Any, table.labels.columns)[numeric])
        matrix = Matrix(table.values[:, numeric], labels)
    return matrix, table if table.kept else None, request


def _are_rising_dates(rows: Any) -> bool:
    dated = rows is not None and rows.inferred_type in ("datetime64", "datetime", "date", "period")
    return dated and rows.is_monotonic_increasing and rows.is_unique
