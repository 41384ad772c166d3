"""What a flagged cell opens with: its row, the cells that predicted it, and its place.

A cell's predictors are the largest terms of a ridge regression of its column on the others,

    z_j ≈ Σ_k β_k z_k,    z = a number's standardised rank, or a level's standardised indicator,

fitted without the flagged cells. It stands in for whichever model judged the cell, so that one
account serves them all.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from rankfold._core.wording import number, percent
from rankfold._description.table import Table
from rankfold._report.parts import Detail, Sketch
from rankfold._report.text import exact, label_text, moment_text

# The columns that a detail regresses on and shows of a wide row, and those that it names.
_RELATED, _PREDICTORS = 30, 3
# The ridge, as a share of a column's variance, spreads the credit over near copies.
_RIDGE = 0.1
# Predictors are named if they explain this share of the column, in at least so many rows.
_TELLING, _FEWEST = 0.05, 30
_BARS, _SKETCH = 30, (300, 66)
_UNPREDICTED = "No other cell of the row says much about it."
_TOO_FEW = "The rows here are too few to tell."
_KEY = " The dot is this cell, and the ring is what was expected, {}."


class Surroundings:
    """Some `rows` in memory, with a mask of their `flags`.

    Those at `sample` stand for the whole table, which has this `height`. If it was judged
    `by_path`, a cell's neighbours predicted it too.
    """

    def __init__(
        self, rows: Table, sample: np.ndarray, flags: np.ndarray, height: int, by_path: bool
    ) -> None:
        self.partial, self.by_path = len(sample) < height, by_path
        self.rows, self.sample, self.nominal = rows, sample, rows.description.nominal
        self.names = np.array([*map(label_text, rows.labels.names(range(flags.shape[1]), 1))], "O")
        sound = np.where(flags, np.nan, rows.values)
        numbers = np.flatnonzero(~self.nominal)
        terms, owners = [pd.DataFrame(sound[:, numbers]).rank().to_numpy()], [numbers]
        for j in np.flatnonzero(self.nominal):
            levels = pd.Series(sound[:, j]).value_counts().index[:_RELATED].to_numpy()
            terms.append(sound[:, [j]] == levels)
            owners.append(np.full(len(levels), j))
        Z, self.owners = pd.DataFrame(np.hstack(terms)), np.concatenate(owners)
        self.Z = ((Z - Z.mean()) / Z.std()).fillna(0).to_numpy()
        self.sampled = self.Z[sample]
        # The cells that no model reads, such as a name or an id.
        texts = rows.layout.labels if rows.layout else pd.DataFrame(index=range(len(flags)))
        self.text_names = [*map(label_text, texts.columns[:_RELATED])]
        self.texts = texts.iloc[:, :_RELATED].astype(object).fillna("–").to_numpy()

    def details(self, j: int, windows: np.ndarray, expected: np.ndarray) -> Iterator[Detail]:
        """Of some cells of column j, each in the middle of its window of rows."""
        X, at = self.rows.values, windows[:, windows.shape[1] // 2]
        related, terms = self._terms(j, at)
        shown, rest = np.arange(X.shape[1]), []
        if len(shown) > _RELATED:
            shown = np.union1d(related, [j])
            rest = [f"These are the most related of {X.shape[1]:,} columns."]
        values = self.rows.description.spell(X[np.ix_(at, shown)].ravel(), np.tile(shown, len(at)))
        cells = self.names[shown] + ": " + np.vectorize(exact, "O")(values).reshape(len(at), -1)
        ways = np.where(terms > 0, " (suggests a high value)", " (suggests a low value)")
        reasons = cells[:, shown.searchsorted(related)] + np.where(self.nominal[j], "", ways)
        column = pd.Series(X[self.sample, j]).dropna().sort_values().to_numpy()
        enough = len(self.sample) >= _FEWEST
        for k, window in enumerate(windows):
            sizes = np.abs(terms[k])
            strongest = np.argsort(-sizes)[: min(_PREDICTORS, np.count_nonzero(sizes))]
            texts = map("{}: {}".format, self.text_names, map(label_text, self.texts[at[k]]))
            named = ([*reasons[k, strongest]] or [_UNPREDICTED]) if enough else [_TOO_FEW]
            yield Detail(
                self.names[j],
                [*texts, *cells[k], *rest],
                [*self._neighbours(j, window), *named],
                *self._place(j, window, column, expected[k]),
            )

    def _neighbours(self, j: int, window: np.ndarray) -> list[str]:
        """The nearest known value on either side."""
        if self.nominal[j] or not self.by_path:
            return []
        values, middle = pd.Series(self.rows.values[window, j]), len(window) // 2
        known = values[window != window[middle]].dropna().map(exact)
        before, after = known.loc[:middle].tail(1), known.loc[middle:].head(1)
        return [*map("Before it: {}".format, before), *map("After it: {}".format, after)]

    def _terms(self, j: int, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns that are most correlated with j, and each one's term in the rows `at`."""
        Z, own = self.sampled, self.owners == j
        links = Z.T @ Z[:, own] / len(Z)
        strength = np.abs(links).max(axis=1, initial=0)
        near = np.flatnonzero(~own)[np.argsort(-strength[~own])[:_RELATED]]
        gram = Z[:, near].T @ Z[:, near] / len(Z) + _RIDGE * np.eye(len(near))
        weights = np.linalg.solve(gram, links[near])
        # Each term of a regression explains about one row's worth of the variance by chance.
        explained = np.sum(weights * links[near], axis=0) - len(near) / len(Z)
        weights *= explained > _TELLING
        # A category has a regression for each level, so its terms have only a size.
        weights = np.linalg.norm(weights, axis=1) if self.nominal[j] else weights[:, 0]
        related = np.unique(self.owners[near])
        return related, self.Z[np.ix_(at, near)] * weights @ (self.owners[near, None] == related)

    def _place(
        self, j: int, window: np.ndarray, column: np.ndarray, expected: float
    ) -> tuple[str, Sketch | None]:
        """A cell among the sorted values of its `column`, and in a `window` of its series."""
        values, middle = self.rows.values[window, j], len(window) // 2
        value = values[middle]
        lower, upper = column.searchsorted(value), column.searchsorted(value, "right")
        if len(column) < 2:
            return _TOO_FEW, None
        if self.nominal[j]:
            return f"{percent((upper - lower) / len(column))} of the column holds this value.", None
        place = (
            f"It is higher than {lower:,} of the column's {len(column):,} values, and lower than "
            f"{len(column) - upper:,}."
        )
        place += " Only a sample was counted." * self.partial
        if middle:
            ends = map(moment_text, self.rows.labels.names(window[[0, -1]], 0))
            # A window repeats the first or last row where it would run past it.
            steps = np.cumsum(np.diff(window, prepend=-1) != 0)
            marks = (steps[middle], value), (steps[middle], expected)
            return place + _KEY.format("among the rows around it"), _sketch(
                steps, values, marks, ends
            )
        reach = [*column[:1], *column[-1:], value, expected]
        edges = np.linspace(min(reach), max(reach), _BARS + 1)
        counts = np.diff(column.searchsorted(edges[1:], "right"), prepend=0)
        bars, marks = (edges.repeat(2), np.pad(counts.repeat(2), 1)), ((value, 0), (expected, 0))
        return place + _KEY.format("on the spread of the column"), _sketch(
            *bars, marks, map(number, edges[[0, -1]])
        )


def _sketch(x: np.ndarray, y: np.ndarray, marks: Any, ends: Iterable[str]) -> Sketch:
    """Stretch a line and two marks over the sketch, whose y runs downwards."""
    points = np.vstack([np.column_stack([x, y])[y == y], marks]) * [1, -1]
    points -= np.nanmin(points, axis=0)
    spans = np.maximum(np.nanmax(points, axis=0), np.finfo(float).tiny)
    *line, value, expected = np.nan_to_num(points / spans * _SKETCH).astype(int).tolist()
    return Sketch(" ".join(map("{0[0]},{0[1]}".format, line)), value, expected, [*ends])
