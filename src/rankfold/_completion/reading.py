"""The input of `complete` as a checked table, with the rows that are to be learnt from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfold._columns.table import Table, as_table
from rankfold._completion import row_sample
from rankfold._completion.bounds import read_bounds
from rankfold._completion.codec import TableCodec
from rankfold._completion.request import Request
from rankfold._completion.table import TableCompletion
from rankfold._core.elsewhere import fetch
from rankfold._core.errors import InputError
from rankfold._core.settings import check_memory
from rankfold._engine.blocks import is_mapped
from rankfold._engine.places import admit
from rankfold._models.image import looks_like_picture

# These take every cell as a number, and the whole table at once.
_PLAIN = ("nuclear", "image")


@dataclass(frozen=True, eq=False)
class Reading:
    """What every model starts from.

    Attributes
    ----------
    counts
        The observed cells of each column.
    learnt, sample
        The rows to learn from, or None for all; and their cells, in memory.
    bounds
        The limits that hold for whole columns.
    smooth
        Whether the table may be a picture.
    channels
        For a picture that came with three dimensions.
    """

    table: Table
    counts: np.ndarray
    learnt: np.ndarray | None
    sample: np.ndarray
    bounds: np.ndarray | None
    smooth: bool
    channels: int | None

    def completion(self, request: Request, codec: TableCodec, **found: Any) -> TableCompletion:
        return TableCompletion(
            table=replace(self.table, schema=codec.encoding.schema),
            labels=self.table.labels,
            shape=self.table.values.shape,
            column_counts=self.counts,
            sampled=self.learnt,
            channels=self.channels,
            settings=request.settings,
            codec=codec,
            **found,
        )


def read_table(X: Any, request: Request, kinds: Any, bounds: Any, channels: int | None) -> Reading:
    """The kinds of a table on disk or on a cluster are told from its sample."""
    elsewhere = (is_mapped(X) or type(X).__module__.startswith("dask.array")) and X.ndim == 2
    table = None if elsewhere else as_table(X, kinds)
    values = (table or admit(X).check_cells(gaps=True)).values
    counts, learnt = row_sample.column_counts(values), None
    free = request.method == "auto" and not request.rank
    smooth = free and table is not None and not table.schema.texts and looks_like_picture(values)
    if request.method not in _PLAIN and not smooth:
        learnt = row_sample.draw_rows(values, counts, request.rng)
        learnt = None if len(learnt) == len(values) else learnt
    _check_size((len(values if learnt is None else learnt), values.shape[1]), request)
    values = values if elsewhere else np.array(values, order="C")
    sample = np.ascontiguousarray(fetch(values, learnt))
    if table is None:
        table = as_table(sample, kinds)
        if table.kept is not None:
            raise InputError("A table on disk or on a cluster can have no column of labels.")
        smooth = free and learnt is None and looks_like_picture(sample)
    table = replace(table, values=values)
    shared, own = read_bounds(bounds, table)
    limited = shared is not None or own is not None
    if request.method in _PLAIN:
        _check_plain(table, request.method, limited)
    if not counts.any():
        raise InputError("Every cell of X is missing, so there is nothing to learn from.")
    table = replace(table, limits=own)
    return Reading(table, counts, learnt, sample, shared, smooth and not limited, channels)


def _check_size(shape: tuple[int, int], request: Request) -> None:
    request.check_rank(shape)
    m, n = shape
    squares = 100 * min(m, n) ** 2 if request.method == "covariance" else 0
    job = f"Completing a {m:,}×{n:,} table"
    check_memory(80 * m * n + squares, job, "Pass its observed cells as rankfold.Ratings.")


def _check_plain(table: Table, method: str, limited: bool) -> None:
    if table.schema.texts:
        [name] = table.labels.names(list(table.schema.texts)[:1], 1)
        raise InputError(f'method="{method}" takes only numbers, and column {name!r} holds text.')
    if limited:
        raise InputError(f'method="{method}" takes no limits on the gaps. Use "auto".')
