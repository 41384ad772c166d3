"""Estimate a covariance that bad data cannot move, and find the outlying rows and cells.

Writes covariance.csv, location.csv, distances.csv (every row), outliers.csv (the flagged rows,
farthest first), blamed_cells.csv (the cells that make the first 1,000 far) and bad_cells.csv (the
cells that were set aside). Gaps are taken as they are.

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
    options.add_seed(parser)
    options.add_limits(parser)


def run(args: Namespace, out: Output) -> Result:
    from rankfold._cli.inputs import Input
    from rankfold._covariance.robust_covariance import robust_covariance

    out.reserve("distances.csv", "outliers.csv", "location.csv", "covariance.csv")
    out.reserve("blamed_cells.csv", "bad_cells.csv")
    table = Input.open(args, out).table(typed=True)
    table.columns.refuse_limits()
    result = robust_covariance(table.frame, kinds=table.kinds, **args.settings)
    _write_distances(out, table, result.distances, result.outliers, support=result.support)
    out.write_list("blamed_cells", table.located(result.outlier_table(_MOST_BLAMED)), table.style)
    out.write_list("bad_cells", table.located(result.bad_cell_table()), table.style)
    tables = {"location": result.location.to_frame("location")}
    if result.shape[1] <= _WIDEST:
        tables["covariance"] = result.covariance
    else:
        out.conclusions.append("The covariance is too large for a CSV file: model.npz holds it.")
    for name, frame in tables.items():
        out.write_by_column(name, frame, table.style)
    return result


def measure_new_rows(model: Any, given: Input, out: Output) -> str:
    """What `apply` does with a saved covariance."""
    import numpy as np
    import pandas as pd

    out.reserve("distances.csv", "outliers.csv", "bad_cells.csv")
    table, rows, _ = given.table_for(model.description)
    table.columns.refuse_limits()
    distances, bad = model.distances_to(rows), model.bad_cells_in(rows)
    _write_distances(out, table, distances, flagged := distances > model.cutoff)
    found = f"Flagged {flagged.sum():,} of {len(rows):,} new rows"
    if model.method == "mcd":
        return f"{found}."
    at, columns = np.nonzero(np.asarray(bad))
    names = rows.columns[columns]
    cells = pd.DataFrame({"row": table.index[at], "column": names})
    out.write_list("bad_cells", table.located(cells), table.style)
    return f"{found}, and set aside {len(cells):,} bad cells."


def _write_distances(
    out: Output, table: FileTable, distances: Any, flagged: Any, **more: Any
) -> None:
    import numpy as np

    rows = table.by_row({"distance": distances, "outlier": flagged, **more})
    farthest = np.argsort(-np.asarray(distances), kind="stable")
    out.write_list("distances", rows, table.style)
    out.write_list("outliers", rows.iloc[farthest[np.asarray(flagged)[farthest]]], table.style)
