"""Estimate a covariance that bad data cannot move, and find the outlying rows and cells.

Writes covariance.csv, location.csv, distances.csv (every row), outliers.csv (the flagged rows,
farthest first), blamed_cells.csv (the cells that make the first 1,000 far) and bad_cells.csv (the
cells that were set aside). For a series, forecast.csv has the covariance of the next
rows. Gaps are taken as they are.

Example:
  rankfold covariance returns.csv --out results
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rankfold._cli import options
from rankfold._cli.options import Setting

if TYPE_CHECKING:
    from rankfold._cli.inputs import Input
    from rankfold._cli.output import Output
    from rankfold._core.result import Result
    from rankfold._files.tables import FileTable
    from rankfold._files.text.grid import Style

_WIDEST, _MOST_BLAMED = 2000, 1000


def configure(parser: ArgumentParser) -> None:
    options.add_input(parser)
    parser.add_argument(
        "--method",
        action=Setting,
        choices=["auto", "mcd", "student"],
        help="mcd for a normal core with bad rows; student for gaps, bad cells and heavy tails "
        "(default: auto, which chooses)",
    )
    parser.add_argument(
        "--support-size",
        action=Setting,
        type=options.number_or_word,
        metavar="H",
        help="how many rows MCD trusts, which selects it (default: just over half)",
    )
    options.add_ordered(parser)
    options.add_horizon(parser)
    options.add_seed(parser)
    options.add_limits(parser)


def run(args: Namespace, out: Output) -> Result:
    from rankfold._cli.inputs import Input
    from rankfold._covariance.robust_covariance import robust_covariance

    out.reserve("distances.csv", "outliers.csv", "location.csv", "covariance.csv")
    out.reserve("blamed_cells.csv", "bad_cells.csv", "forecast.csv")
    table = Input.open(args, out).table(typed=True)
    table.columns.refuse_limits()
    result = robust_covariance(table.frame, kinds=table.kinds, **args.settings)
    figures = {"distance": result.distances, "outlier": result.outliers, "support": result.support}
    cells = {
        "blamed_cells": result.outlier_table(_MOST_BLAMED),
        "bad_cells": result.bad_cell_table(),
    }
    _write_lists(out, table, result, figures, cells)
    out.write_by_column("location", result.location.to_frame("location"), table.style)
    if result.shape[1] <= _WIDEST:
        out.write_by_column("covariance", result.covariance, table.style)
        write_forecast(result, args, out, table.style)
    else:
        out.conclusions.append("The covariance is too large for a CSV file: model.npz holds it.")
    return result


def measure_new_rows(model: Any, given: Input, out: Output) -> tuple[str, Any]:
    """What `apply` does with a saved covariance."""
    import numpy as np
    import pandas as pd

    out.reserve("distances.csv", "outliers.csv", "bad_cells.csv", "forecast.csv")
    table, rows, _ = given.table_for(model.long or model.description, lenient=bool(model.moving))
    table.columns.refuse_limits()
    distances, bad = model.distances_to(rows), model.bad_cells_in(rows)
    at, columns = np.nonzero(np.asarray(bad))
    cells = pd.DataFrame({"row": bad.index[at], "column": bad.columns[columns]})
    figures = {"distance": distances, "outlier": distances > model.cutoff}
    _write_lists(out, table, model, figures, {} if model.method == "mcd" else {"bad_cells": cells})
    found = f"Flagged {figures['outlier'].sum():,} of {len(distances):,} new rows"
    aside = f", and set aside {len(cells):,} bad cells" * (model.method != "mcd")
    return f"{found}{aside}.", rows


def write_forecast(model: Any, args: Namespace, out: Output, style: Style) -> None:
    if model.moving and model.shape[1] <= _WIDEST:
        out.write_by_column("forecast", model.forecast(args.horizon), style)


def _write_lists(
    out: Output, table: FileTable, model: Any, figures: dict[str, Any], cells: dict[str, Any]
) -> None:
    """The rows of a long table's covariance are its dates, and not the file's lines."""
    import numpy as np
    import pandas as pd

    rows = pd.DataFrame(figures).reset_index() if model.long else table.by_row(figures)
    farthest = np.argsort(-np.asarray(figures["distance"]), kind="stable")
    out.write_list("distances", rows, table.style)
    flagged = farthest[np.asarray(figures["outlier"])[farthest]]
    out.write_list("outliers", rows.iloc[flagged], table.style)
    for name, found in cells.items():
        out.write_list(name, found if model.long else table.located(found), table.style)
