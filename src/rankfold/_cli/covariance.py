"""Find outlying rows, and the location and covariance of the rest.

Uses the minimum covariance determinant. Writes distances.csv (every row), outliers.csv (the
flagged rows, farthest first), location.csv and covariance.csv.

Example:
  rankfold covariance patients.csv --out results
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rankfold._cli import options
from rankfold._cli.options import Setting
from rankfold._cli.output import Output

if TYPE_CHECKING:
    from rankfold._core.result import Result
    from rankfold._files.tables import FileTable

_WIDEST = 2000


def configure(parser: ArgumentParser) -> None:
    options.add_input(parser)
    parser.add_argument(
        "--support-size",
        action=Setting,
        type=options.number_or_word,
        metavar="H",
        help="how many rows to trust (default: just over half)",
    )
    options.add_seed(parser)
    options.add_limits(parser)


def run(args: Namespace, out: Output) -> Result:
    from rankfold._cli.inputs import Input
    from rankfold._covariance.robust_covariance import robust_covariance

    out.reserve("distances.csv", "outliers.csv", "location.csv", "covariance.csv")
    table = Input.open(args, out).table()
    result = robust_covariance(table.numbers, **args.settings)
    write_distances(out, table, result.distances, result.outliers, support=result.support)
    tables = {"location": result.location.to_frame("location")}
    if result.shape[1] <= _WIDEST:
        tables["covariance"] = result.covariance
    else:
        out.conclusions.append("The covariance is too large for a CSV file: model.npz holds it.")
    for name, frame in tables.items():
        out.write_by_column(name, frame, table.style)
    return result


def write_distances(
    out: Output, table: FileTable, distances: Any, flagged: Any, **more: Any
) -> None:
    import numpy as np

    rows = table.by_row({"distance": distances, "outlier": flagged, **more})
    farthest = np.argsort(-np.asarray(distances), kind="stable")
    out.write_list("distances", rows, table.style)
    out.write_list("outliers", rows.iloc[farthest[np.asarray(flagged)[farthest]]], table.style)
