"""Apply a saved model to new rows, matching columns by name.

A model from svd writes filled and scores.csv; from complete, filled (or, for new users' ratings,
recommendations.csv); from rpca, the files of that verb and each cell's scores; from covariance,
distances.csv and outliers.csv. Columns that the model does not know pass through.

Example:
  rankfold apply results/model.npz new_rows.csv --out new
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rankfold._cli import options
from rankfold._cli.complete import fill_new_rows
from rankfold._cli.covariance import measure_new_rows
from rankfold._cli.output import Output
from rankfold._cli.rpca import screen_new_rows
from rankfold._cli.svd import numbered
from rankfold._core.errors import InputError

if TYPE_CHECKING:
    from rankfold._cli.inputs import Input
    from rankfold._files.tables import FileTable


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model.npz that another verb or `save` wrote")
    options.add_input(parser)
    options.add_rating_options(parser)


def run(args: Namespace, out: Output) -> None:
    from rankfold._cli.inputs import Input
    from rankfold._files.saved.archive import load

    out.protect(args.model)
    model = load(args.model)
    kind = model.public_name
    if kind not in (*_APPLY, "Completion", "Decomposition"):
        raise InputError(f"{args.model} holds a {kind}, which has nothing to apply to new rows.")
    given = Input.open(args, out)
    if kind == "Completion" and not model.is_table:
        from rankfold._cli.recommending import recommend_to_new

        finding = recommend_to_new(model, given, out)
    elif kind == "Completion":
        finding = fill_new_rows(model, given, out)
    elif kind == "Decomposition":
        finding = screen_new_rows(model, given, out)
    else:
        finding = _APPLY[kind](model, *_matched(model, given), out)
    out.say(f"{finding} The model is the {kind} in {args.model.name}.")
    out.facts["model"] = model.summary()
    out.write_report(model)


def _matched(model: Any, given: Input) -> tuple[FileTable, Any, Callable[[Any], Any]]:
    """The table, its numbers in the model's order, and the way back to the file's order."""
    import numpy as np
    import pandas as pd

    from rankfold._files.triplets import column_names

    fitted, found = model.labels.columns, column_names(given.content)
    wanted = [] if fitted is None or isinstance(fitted, pd.RangeIndex) else list(map(str, fitted))
    if not wanted or not isinstance(found[0], str):
        table = given.table()
        return table, table.numbers.to_numpy(), np.asarray
    table = given.table(set(wanted))
    columns = table.numbers.columns.astype(str)
    if absent := [name for name in wanted if name not in columns]:
        raise InputError(
            f"{given.name} has no column of numbers named {absent[0]!r}, which the model needs. "
            "Add it, with empty cells if its values are unknown."
        )
    if columns.tolist() == wanted:
        return table, table.numbers.to_numpy(), np.asarray
    if not columns.is_unique or len(columns) != len(wanted):
        raise InputError("Column names repeat, so give the columns in the model's order.")
    order = columns.get_indexer(wanted)
    return table, table.numbers.to_numpy()[:, order], lambda values: values[:, order.argsort()]


def _fill(model: Any, table: FileTable, rows: Any, back: Callable[[Any], Any], out: Output) -> str:
    out.write_patched("filled", table, back(model.fold_in(rows)), table.numbers.isna())
    return f"Filled {table.numbers.isna().to_numpy().sum():,} gaps in {len(rows):,} new rows."


def _project(
    model: Any, table: FileTable, rows: Any, back: Callable[[Any], Any], out: Output
) -> str:
    scores = table.by_row(numbered(model.project(rows)), lines=bool(table.set_aside))
    out.write_list("scores", scores, table.style)
    return f"{_fill(model, table, rows, back, out)} Scored them on {model.rank} components."


def _measure(
    model: Any, table: FileTable, rows: Any, back: Callable[[Any], Any], out: Output
) -> str:
    return measure_new_rows(model, table, rows, out)


_APPLY = {
    "LowRank": _project,
    "RobustCovariance": _measure,
}
