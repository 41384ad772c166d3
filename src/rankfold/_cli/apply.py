"""Apply a saved model to new rows, matching columns by name.

A model from svd writes filled and scores.csv; from complete, filled and gaps.csv (or, for new
users' ratings, recommendations.csv); from rpca, the files of that verb and each cell's scores; from
covariance, distances.csv and outliers.csv. Columns that the model does not know pass through.

With --update, the model also learns from the rows, and its file is replaced once all else is
written. A file or a date that it has already learnt is refused, so a run is safe to repeat.

Examples:
  rankfold apply results/model.npz new_rows.csv --out new
  rankfold apply results/result.npz today.csv --update --out today
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rankfold._cli import options
from rankfold._cli.complete import fill_new_rows
from rankfold._cli.covariance import measure_new_rows, write_forecast
from rankfold._cli.folder import checksum
from rankfold._cli.rpca import screen_new_rows
from rankfold._cli.svd import numbered
from rankfold._core.errors import InputError

if TYPE_CHECKING:
    from rankfold._cli.inputs import Input
    from rankfold._cli.output import Output

_REMEMBERED = 1000


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model.npz that another verb or `save` wrote")
    options.add_input(parser)
    parser.add_argument("--update", action="store_true", help="learn from the rows, and save MODEL")
    options.add_horizon(parser)
    options.add_rating_options(parser)


def run(args: Namespace, out: Output) -> None:
    from rankfold._cli.inputs import Input
    from rankfold._files.saved.archive import load
    from rankfold._report.lists import head_of

    out.protect(args.model)
    if args.update:
        out.lock(args.model)
    model = load(args.model)
    kind = model.public_name
    if kind not in _APPLY:
        raise InputError(f"{args.model} holds a {kind}, which has nothing to apply to new rows.")
    out.lists, (rows, columns) = {}, model.summary()["shape"]
    finding, new = _APPLY[kind](model, given := Input.open(args, out), out)
    if args.update:
        _update(model, new, given, out)
    out.finding += [
        finding,
        f"The model in {args.model.name} was fitted to {rows:,} rows of {columns:,} columns.",
    ]
    names = sorted(out.lists, key=lambda name: name != "outliers")
    by_line = out.facts["input"].get("row_labels", "") is None
    out.answer += [head_of(name, out.lists[name], by_line) for name in names]
    out.facts["model"] = model.summary()
    out.write_report(model)


def _update(model: Any, rows: Any, given: Input, out: Output) -> None:
    """Rows without dates could be learnt twice, so the model lists the last files that it met."""
    from rankfold._files.atomic import atomic_path
    from rankfold._files.saved.archive import files_learnt, save

    path, learnt = given.args.model, files_learnt(given.args.model)
    own = [checksum(given.args.input)] if given.args.input.exists() else []
    if {*own} & {*learnt}:
        raise InputError(f"{path.name} has already learnt from {given.name}. Nothing was changed.")
    if rows is None:
        from rankfold._cli.recommending import updated

        model = updated(model, given)
    else:
        model = model.update(rows)
    if model.public_name == "RobustCovariance":
        write_forecast(model, given.args, out, given.style)
    save(model, out.last.enter_context(atomic_path(path)), files=[*learnt, *own][-_REMEMBERED:])
    out.conclusions.append(
        f"{path.name} has learnt from these rows. It may now hold their last values, so share it "
        "only as you would the data."
    )


def _project(model: Any, given: Input, out: Output) -> tuple[str, Any]:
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
    ), rows


def _complete(model: Any, given: Input, out: Output) -> tuple[str, Any]:
    if model.is_table:
        return fill_new_rows(model, given, out)
    from rankfold._cli.recommending import recommend_to_new

    out.reserve("recommendations.csv")
    return recommend_to_new(model, given, out), None


_APPLY = {
    "LowRank": _project,
    "Completion": _complete,
    "Decomposition": screen_new_rows,
    "RobustCovariance": measure_new_rows,
}
