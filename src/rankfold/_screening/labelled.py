"""Findings as the user reads them: in the table's own form, for fitted rows and for new ones."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._columns.table import Table
from rankfold._core.elsewhere import beside
from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix
from rankfold._core.result import Absent
from rankfold._core.settings import check_count
from rankfold._core.wording import count, listing, percent
from rankfold._screening.findings import Findings

if TYPE_CHECKING:
    import pandas as pd

_EVENTS = (
    "Found {}{}. An event is a row that is unusual as a whole. It is taken as a real common move, "
    "and left alone but for any cell that stands out even there."
)
_LONERS = "Noise drowns any link to the others in {}{}."
_STALE = "Values that stayed the same for too long were flagged as stale. They form {}{}."


class LabelledFindings:
    """`_given` holds the rows as they came. Its columns are the screen's, or those in `_order`."""

    _findings: Findings
    _given: Matrix
    _order: Any = slice(None)

    @cached_property
    def scores(self) -> Any:
        """Each cell's signed distance from what is expected of it, in deviations of its noise.

        It is 0 in a gap, a label, and a cell that holds its column's tied value.
        """
        return self._hand_back(self._findings.finite_scores())

    @property
    def threshold(self) -> float:
        """The size of score from which a cell is flagged."""
        return self._findings.screen.threshold.score

    @property
    def ordered(self) -> bool:
        """Whether the rows were taken as a series."""
        return self._findings.screen.series is not None

    @cached_property
    def outliers(self) -> Any:
        """True for the cells whose score reaches the threshold."""
        return self._hand_back(self._findings.outliers())

    @cached_property
    def cleaned(self) -> Any:
        """The input with its outliers replaced, its gaps filled, and nothing else changed."""
        values, given = self._cleaned_values(), self._given
        if not isinstance(given, Table):
            return given.wrap(beside(given.values, values))
        changed = (self._findings.signs[:, self._order] != 0) | given.gaps
        return given.restore(np.where(changed, values[:, self._order], given.values), changed)

    def outlier_table(self, top: int | None = None) -> pd.DataFrame:
        """The flagged cells, worst first: row, column, value, expected and score.

        The table is in this process's memory. `top` keeps only that many of the worst.
        """
        import pandas as pd

        top = None if top is None else check_count("top", top)
        rows, columns, values, expected, scores = self._findings.worst(top)
        spell = self._findings.screen.schema.spell
        return pd.DataFrame(
            {
                "row": self._names.names(rows, 0),
                "column": self._names.names(columns, 1),
                "value": spell(values, columns),
                "expected": spell(expected, columns),
                "score": scores,
            }
        )

    def event_table(self) -> pd.DataFrame:
        """The rows and columns that are unusual as a whole: axis, label, noise, size and cells.

        Noise and size are multiples of the typical row's or column's. `cells` lists the columns
        that did most to make a row an event.
        """
        import pandas as pd

        (rows, columns), names = self._events(), self._names.names
        return pd.DataFrame(
            {
                "axis": ["row"] * len(rows.positions) + ["column"] * len(columns.positions),
                "label": names(rows.positions, 0) + names(columns.positions, 1),
                "noise": np.concatenate([rows.noise, columns.noise]),
                "size": np.concatenate([rows.size, columns.size]),
                "cells": [names(at[at >= 0], 1) for at in (*rows.cells, *columns.cells)],
            }
        )

    def stale_table(self) -> pd.DataFrame:
        """The runs of frozen values: column, first and last row, length and value.

        A run that began among the fitted rows starts here at the first new one.
        """
        import pandas as pd

        (columns, starts, lengths, values), names = self._findings.stale, self._names.names
        return pd.DataFrame(
            {
                "column": names(columns, 1),
                "first": names(np.maximum(starts, 0), 0),
                "last": names(starts + lengths - 1, 0),
                "length": lengths,
                "value": values,
            }
        )

    def _cleaned_values(self) -> Any:
        return self._findings.cleaned()

    def _events(self) -> tuple[Any, Any]:
        return self._findings.row_events, self._findings.screen.broken

    @cached_property
    def _names(self) -> Labels:
        """The labels of the findings' rows and columns."""
        columns = self._findings.screen.schema.columns
        return (
            self._given.labels if columns is None else replace(self._given.labels, columns=columns)
        )

    def _bar(self) -> str:
        """What a flag means, and how far its stated rate can be believed."""
        screen = self._findings.screen
        how = f"About {percent(screen.threshold.rate)} of flags are expected to be false alarms"
        if screen.heavy_tailed:
            how = "In data like this a rare true value can be that far out too, so check each flag"
        return f"A cell is flagged if it is far from what the rest of its row suggests. {how}."

    def _notes(self) -> list[str]:
        """A sentence for each kind of finding that is not a lone cell."""
        rows, columns = (events.positions for events in self._events())
        found = (
            (_EVENTS, "event", rows, 0, " in these rows:" if len(rows) > 1 else " in this row:"),
            (_LONERS, "column", columns, 1, ":"),
            (_STALE, "run", self._findings.stale.columns, 1, " in"),
        )
        sentences = []
        for sentence, noun, positions, axis, link in found:
            if len(positions):
                which = ""
                if not isinstance(positions, Absent):
                    names = dict.fromkeys(self._names.names(positions, axis))
                    which = f"{link} {listing(list(names))}"
                sentences.append(sentence.format(count(len(positions), noun), which))
        return sentences

    def _hand_back(self, values: Any) -> Any:
        """One figure a cell, in the input's shape and place. Columns that are not judged get 0."""
        given = self._given
        if isinstance(given, Table):
            schema, judged = given.schema, values[:, self._order]
            values = judged
            if schema.width > len(schema.modelled):
                values = np.zeros((len(judged), schema.width), judged.dtype)
                values[:, schema.modelled] = judged
                given = Matrix(
                    values, replace(given.labels, columns=schema.names), given.single_row
                )
        return given.wrap(beside(given.values, values))
