"""Apply a saved model to new rows, matching columns by name.

A model from svd writes filled and scores.csv; from complete, filled and gaps.csv (or, for new
users' ratings, recommendations.csv); from rpca, the files of that verb and each cell's scores; from
covariance, distances.csv and outliers.csv. Columns that the model does not know pass through.

Example:
  rankfold apply results/model.npz new_rows.csv --out new
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rankfold._cli import options
from rankfold._cli.complete import fill_new_rows
from rankfold._cli.covariance import measure_new_rows
from rankfold._cli.rpca import screen_new_rows
from rankfold._cli.svd import numbered
from rankfold._core.errors import InputError

if TYPE_CHECKING:
    from rankfold._cli.inputs import Input
    from rankfold._cli.output import Output


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model.npz that another verb or `save` wrote")
    options.add_input(parser)
    options.add_rating_options(parser)


def run(args: Namespace, out: Output) -> None:
    from rankfold._cli.inputs import Input
    from rankfold._files.saved.archive import load
    from rankfold._report.lists import head_of

    out.protect(args.model)
    model = load(args.model)
    kind = model.public_name
    if kind not in _APPLY:
        raise InputError(f"{args.model} holds a {kind}, which has nothing to apply to new rows.")
    out.lists, (rows, columns) = {}, model.summary()["shape"]
    finding = _APPLY[kind](model, Input.open(args, out), out)
    out.finding += [
        finding,
        f"The model in {args.model.name} was fitted to {rows:,} rows of {columns:,} columns.",
    ]
    names = sorted(out.lists, key=lambda name: name != "outliers")
    by_line = out.facts["input"].get("row_labels", "") is None
    out.answer += [head_of(name, out.lists[name], by_line) for name in names]
    out.facts["model"] = model.summary()
    out.write_report(model)


def _project(model: Any, given: Input, out: Output) -> str:
    import numpy as np
    import pandas as pd

    from rankfold._core.matrix import as_matrix
    from rankfold._description.description import Description

    table, frame, back = given.table_for(Description.plain(model.labels.columns, model.shape[1]))
    table.columns.refuse_limits()
    rows = as_matrix(frame).values
    out.reserve("filled", "scores.csv", suffix=table.style.suffix)
    scores = table.by_row(numbered(model.project(rows)), lines=bool(table.set_aside))
    out.write_list("scores", scores, table.style)
    out.write_patched("filled", table, back(pd.DataFrame(model.fold_in(rows))), np.isnan(rows))
    return (
        f"Filled {np.isnan(rows).sum():,} gaps in {len(rows):,} new rows. "
        f"Scored them on {model.rank} components."
    )


def _complete(model: Any, given: Input, out: Output) -> str:
    if model.is_table:
        return fill_new_rows(model, given, out)
    from rankfold._cli.recommending import recommend_to_new

    out.reserve("recommendations.csv")
    return recommend_to_new(model, given, out)


_APPLY = {
    "LowRank": _project,
    "Completion": _complete,
    "Decomposition": screen_new_rows,
    "RobustCovariance": measure_new_rows,
}
