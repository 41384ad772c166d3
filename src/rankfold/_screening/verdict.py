"""Findings as the user reads them: in the table's own form, for fitted rows and for new ones."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rankfold._core.elsewhere import on_host
from rankfold._core.errors import warn
from rankfold._core.result import Absent
from rankfold._core.settings import check_count
from rankfold._core.wording import count, listing, percent
from rankfold._description.description import column_ends
from rankfold._description.table import Table
from rankfold._models.paths.later import Later
from rankfold._models.recent import YOUNG
from rankfold._screening.events import Events
from rankfold._screening.findings import Findings
from rankfold._screening.later import judge_alone, judge_in_order
from rankfold._screening.shifts import Shifts

if TYPE_CHECKING:
    import pandas as pd

    from rankfold._completion.imputer import Imputer

_EVENTS = (
    "Found {}{}. An event is a row that is unusual as a whole. It is taken as a real common move, "
    "and left alone but for any cell that stands out even there."
)
_LONERS = "Noise drowns any link to the others in {}{}."
_STALE = "Values that stayed the same for too long were flagged as stale. They form {}{}."
_SHIFTS = (
    "Cells that moved together are no errors, and were left as they are. They form {}{}. See "
    "shift_table()."
)


class RowSplit(NamedTuple):
    """New rows: their signal, without gaps, and their outliers' distances from it (else 0)."""

    low_rank: Any
    sparse: Any


class Verdict:
    """The `findings` in a `table`."""

    table: Table

    if TYPE_CHECKING:

        @property
        def findings(self) -> Findings: ...
        @property
        def imputer(self) -> Imputer | None: ...

    @cached_property
    def scores(self) -> Any:
        """Each cell's signed distance from what is expected of it, in deviations of its noise.

        It is 0 in a gap, a label, and a cell that holds its column's tied value.
        """
        return self.table.by_cell(self.findings.finite_scores())

    @property
    def threshold(self) -> float:
        """The size of score from which a cell is flagged."""
        return self.findings.screen.threshold.score

    @property
    def ordered(self) -> bool:
        """Whether the rows were taken as a series."""
        screen, keys = self.findings.screen, self.findings.screen.description.keys
        return screen.in_time and not (keys and keys.unit and not keys.time)

    @cached_property
    def outliers(self) -> Any:
        """True for the cells whose score reaches the threshold, but for those of a shift."""
        return self.table.by_cell(self.findings.outliers())

    @cached_property
    def cleaned(self) -> Any:
        """The input with its outlying numbers replaced and its gaps filled, and no more."""
        values, table = self.findings.cleaned(self.imputer), self.table
        if table.layout is None and table.unknown is None:
            return table.restore(values)
        changed = (self.findings.signs != 0) & ~self.findings.screen.description.worded | table.gaps
        return table.restore(np.where(changed, values, table.values), changed)

    def outlier_table(self, top: int | None = None) -> pd.DataFrame:
        """The flagged cells, worst first: row, column, value, expected and score.

        The table is in this process's memory. `top` keeps only that many of the worst.
        """
        import pandas as pd

        top = None if top is None else check_count("top", top)
        rows, columns, values, expected, scores = self.findings.flags(top)
        spell = self.findings.screen.description.spell
        return pd.DataFrame(
            {
                "row": self.table.labels.names(rows, 0),
                "column": self.table.labels.names(columns, 1),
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

        (rows, columns), names = self._events(), self.table.labels.names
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

        (columns, starts, lengths, values), names = self.findings.stale, self.table.labels.names
        first, last = np.maximum(starts, 0), starts + lengths - 1
        if (by_date := self.findings.by_date) is not None:
            first, last = by_date[first], by_date[last]
        return pd.DataFrame(
            {
                "column": names(columns, 1),
                "first": names(first, 0),
                "last": names(last, 0),
                "length": lengths,
                "value": values,
            }
        )

    def shift_table(self) -> pd.DataFrame:
        """The groups of cells that moved together: column, first and last row, rows and size.

        A group is a lasting shift, a second population, or the rows of one level of a category.
        Its size is its median distance from what was expected, in the column's units.
        """
        import pandas as pd

        (columns, first, last, rows, size), names = self._shifts, self.table.labels.names
        places = {"column": names(columns, 1), "first": names(first, 0), "last": names(last, 0)}
        return pd.DataFrame(places | {"rows": rows, "size": size})

    @property
    def _shifts(self) -> Shifts:
        return self.findings.shifts or Shifts.of([])

    def _events(self) -> tuple[Any, Any]:
        return self.findings.row_events, self.findings.screen.broken

    def _bar(self) -> str:
        """What a flag means, and how far its stated rate can be believed."""
        screen = self.findings.screen
        how = f"About {percent(screen.threshold.rate)} of flags are expected to be false alarms"
        if screen.heavy_tailed:
            how = "In data like this a rare true value can be that far out too, so check each flag"
        basis = "the rest of its row suggests"
        if screen.by_path is not None:
            basis = "the rest of its row, and its neighbours in time or in its unit, suggest"
        return f"A cell is flagged if it is far from what {basis}. {how}."

    def _notes(self) -> list[str]:
        """A sentence for each kind of finding that is not a lone cell."""
        rows, columns = (events.positions for events in self._events())
        found = (
            (_EVENTS, "event", rows, 0, " in these rows:" if len(rows) > 1 else " in this row:"),
            (_LONERS, "column", columns, 1, ":"),
            (_STALE, "run", self.findings.stale.columns, 1, " in"),
            (_SHIFTS, "group", self._shifts.columns, 1, " in"),
        )
        sentences = []
        for sentence, noun, positions, axis, link in found:
            if len(positions):
                which = ""
                if not isinstance(positions, Absent):
                    names = dict.fromkeys(self.table.labels.names(positions, axis))
                    which = f"{link} {listing(list(names))}"
                sentences.append(sentence.format(count(len(positions), noun), which))
        if gaps := self.findings.gaps:
            sentences.append(f"The cleaned table also fills {count(gaps, 'gap')}.")
        return sentences


@dataclass(frozen=True, eq=False, repr=False)
class Screening(Verdict):
    """What `Decomposition.screen` finds in new rows.

    Attributes
    ----------
    new_columns, missing_columns
        The columns that the model does not know, or never saw vary, which pass through unjudged;
        and those of its own that the rows lack.
    """

    table: Table = field()
    findings: Findings = field()
    new_columns: list[Any]
    missing_columns: list[Any]
    fitted: Verdict
    tracked: bool = False

    @classmethod
    def of(cls, rows: Any, fitted: Verdict, later: Later | None) -> Screening:
        screen, tracked = fitted.findings.screen, bool(later and later.tracker)
        if later:
            later.feed.check_age(arrival := later.read(rows, screen.description, learn=False))
            table, found = judge_in_order(later, arrival, screen)
        else:
            table, found = judge_alone(rows, screen)
        known = screen.description.widened(later.feed.admitted if later else None)
        new, missing = table.strangers(known), []
        if table.layout and known.names is not None:
            absent = table.layout.places < 0
            absent &= ~later.retired(len(absent)) if later else True
            missing = table.labels.names(np.flatnonzero(absent), 1)
        if screen.unlearnt.any() and not tracked:
            low, high = column_ends(on_host(table.values))
            moved = (low < known.center) | (high > known.center)
            new += table.labels.names(np.flatnonzero(screen.unlearnt & moved), 1)
        result = cls(table, found, new, missing, fitted, tracked)
        for notice in result._notices():
            warn(notice)
        return result

    @property
    def imputer(self) -> Imputer | None:
        """A tracker fills the gaps of the columns that it follows."""
        followed = self.findings.screen.followed
        return (
            None
            if self.tracked and followed is not None and followed.any()
            else self.fitted.imputer
        )

    def split(self) -> RowSplit:
        """The signal of rows in memory, and their outliers' distances from it, by cell."""
        return RowSplit(*map(self.table.by_cell, self.parts()))

    def parts(self) -> np.ndarray:
        """The same for the modelled columns, without their labels."""
        found = self.findings
        low_rank, sparse = parts = np.empty((2, *found.X.shape), found.X.dtype)
        found.screen.split_fitted(found.X, found.A, found.signs, low_rank, sparse, found.B)
        return parts

    def describe(self) -> list[str]:
        """The verdict, in a few plain sentences."""
        found = self.findings
        cells, rows = count(found.flagged, "cell"), count(len(found.X), "new row")
        first = f"Flagged {cells} and found {count(len(found.row_events.positions), 'event')}"
        return [f"{first} in {rows}.", *self._notes(), *self._notices()]

    def __repr__(self) -> str:
        return "\n".join(self.describe())

    def _repr_html_(self) -> str:
        return f"<p>{escape(' '.join(self.describe()))}</p>"

    def _events(self) -> tuple[Events, Events]:
        return self.findings.row_events, Events.joined([])

    def _notices(self) -> list[str]:
        how = f"judged only after {YOUNG} numbers" if self.tracked else "not judged"
        notices = {
            f"The model does not know {{}} ({{}}), left as given and {how}.": self.new_columns,
            "The rows lack {} of the model's ({}), taken as gaps.": self.missing_columns,
        }
        return [
            sentence.format(count(len(names), "column"), listing(names))
            for sentence, names in notices.items()
            if names
        ]
