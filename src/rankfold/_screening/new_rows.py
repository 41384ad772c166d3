"""New rows, matched to a screen's columns by name, and the verdict on them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, cast

import numpy as np

from rankfold._columns.schema import Schema
from rankfold._columns.table import as_new_rows
from rankfold._core.elsewhere import on_host
from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix
from rankfold._core.wording import count, listing
from rankfold._engine.places import admit_rows
from rankfold._screening.events import Events
from rankfold._screening.findings import Findings
from rankfold._screening.labelled import LabelledFindings
from rankfold._screening.screen import Screen


@dataclass(frozen=True, eq=False, repr=False)
class Screening(LabelledFindings):
    """What `Decomposition.screen` finds in new rows.

    Attributes
    ----------
    new_columns, missing_columns
        The columns that the model does not know, which pass through unjudged, and those of its
        own that the rows lack.
    """

    _findings: Findings = field()
    _given: Matrix = field()
    _order: Any = field()
    new_columns: list[Any]
    missing_columns: list[Any]

    @classmethod
    def of(cls, rows: Any, screen: Screen) -> Screening:
        schema, names = screen.schema, _column_names(rows)
        if names is None or schema.names is None or names.equals(schema.names):
            given = read_rows(rows, schema)
            return cls(Findings.of_new(on_host(given.values), screen), given, slice(None), [], [])
        if not (names.is_unique and schema.names.is_unique):
            raise InputError("Column names repeat, so give the columns in the model's order.")
        known = schema.names[schema.modelled]
        places = known.get_indexer(names)
        order = places[places >= 0]
        if not len(order):
            raise InputError(f"The rows have none of the model's columns: {listing(list(known))}.")
        given = as_new_rows(rows, rearranged(schema, names))
        X = np.full((len(given.values), len(schema.modelled)), np.nan, given.values.dtype)
        X[:, order] = given.values
        new, missing = names[~names.isin(schema.names)], known.delete(order)
        result = cls(Findings.of_new(X, screen), given, order, list(new), list(missing))
        for notice in result._notices():
            warn(notice)
        return result

    def _parts(self) -> dict[str, np.ndarray]:
        """`low_rank`, `sparse` and `scores` of rows in memory, in the given columns' order."""
        found = self._findings
        parts = np.empty((2, *found.X.shape), found.X.dtype)
        found.screen.split_fitted(found.X, found.A, found.signs, parts[0], parts[1], found.B)
        named = {"low_rank": parts[0], "sparse": parts[1], "scores": found.finite_scores()}
        return {name: part[:, self._order] for name, part in named.items()}

    def describe(self) -> list[str]:
        """The verdict, in a few plain sentences."""
        found = self._findings
        cells, rows = count(found.flagged, "cell"), count(len(found.X), "new row")
        first = f"Flagged {cells} and found {count(len(found.row_events.positions), 'event')}"
        return [f"{first} in {rows}.", *self._notes(), *self._notices()]

    def __repr__(self) -> str:
        return "\n".join(self.describe())

    def _repr_html_(self) -> str:
        return f"<p>{escape(' '.join(self.describe()))}</p>"

    def _events(self) -> tuple[Events, Events]:
        return self._findings.row_events, Events.joined([])

    def _notices(self) -> list[str]:
        notices = {
            "The model does not know {} ({}), left as given and not judged.": self.new_columns,
            "The rows lack {} of the model's ({}), taken as gaps.": self.missing_columns,
        }
        return [
            sentence.format(count(len(names), "column"), listing(names))
            for sentence, names in notices.items()
            if names
        ]


def read_rows(rows: Any, schema: Schema) -> Matrix:
    """New rows that have the screen's columns."""
    if schema.texts or schema.width > len(schema.modelled) or hasattr(rows, "columns"):
        return as_new_rows(rows, schema)
    return admit_rows(rows, Labels(None, schema.names), schema.width, gaps=True)


def _column_names(rows: Any) -> Any:
    """Those of a data frame, or of one labelled row; None for anything else."""
    if isinstance(rows, np.ndarray | list | tuple):
        return None
    import pandas as pd

    from rankfold._columns.frame import source_of

    if isinstance(rows, pd.Series):
        return rows.index
    return source.labels.columns if (source := source_of(rows)) else None


def rearranged(schema: Schema, names: Any) -> Schema:
    """The schema of a table with these columns. One that is new is a label."""
    places = cast(Any, schema.columns).get_indexer(names)
    order = places[places >= 0]
    arrays = {
        key: getattr(schema, key)[order] for key in ("kinds", "low", "high", "mass", "integers")
    }
    levels, texts = (
        {new: known[old] for new, old in enumerate(order.tolist()) if old in known}
        for known in (schema.levels, schema.texts)
    )
    arrays |= {"modelled": np.flatnonzero(places >= 0), "levels": levels, "texts": texts}
    return replace(schema, names=names, width=len(names), **arrays)
