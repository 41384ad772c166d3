"""Separate a matrix into a low-rank part and bad cells, with a certificate.

Writes low_rank, sparse, cleaned (the input with only flagged cells and gaps replaced),
outliers.csv (worst first) and events.csv (whole rows or columns that break the model).
The input may also be a video or a folder of frames. A .npy file that does not fit in memory is
streamed from the disk.

Example:
  rankfold rpca returns.csv --scale mad --out results
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from rankfold._cli import options, pictures
from rankfold._cli.options import Setting
from rankfold._cli.output import Output

if TYPE_CHECKING:
    from rankfold._core.result import Result

# The file, the solver's state, the findings and three outputs.
_BYTES_A_CELL = 100
_MOST_LISTED = 200_000


def configure(parser: ArgumentParser) -> None:
    options.add_input(parser)
    options.add_program(parser, noise="auto")
    add = parser.add_argument
    add("--center", action=Setting, choices=["median"], help="centre each column first")
    add("--scale", action=Setting, choices=["mad"], help="scale each column first")
    add(
        "--false-discovery-rate",
        action=Setting,
        type=float,
        metavar="RATE",
        help="the share of flags that may be false (default: 0.01)",
    )
    add("--sensitivity", action="store_true", help="see which flags survive half and twice --lam")
    options.add_limits(parser)
    options.add_places(parser)


def run(args: Namespace, out: Output) -> Result | None:
    if options.is_picture(args.input) and not args.scheduler:
        return pictures.run_rpca(args, out)
    from rankfold._cli.inputs import Input
    from rankfold._cli.places import open_matrix
    from rankfold._files.text.grid import Style
    from rankfold._screening.robust_pca import robust_pca

    parts = "low_rank", "sparse", "cleaned"
    out.reserve("outliers.csv", "events.csv")
    if (X := open_matrix(args, out, _BYTES_A_CELL)) is None:
        table = Input.open(args, out).table()
        out.reserve(*parts, suffix=table.style.suffix)
        result = robust_pca(table.numbers, **args.settings)
        out.write_like("low_rank", table, result.low_rank)
        out.write_like("sparse", table, result.sparse)
        out.write_patched("cleaned", table, result.cleaned)
        out.write_list("outliers", table.located(result.outlier_table()), table.style)
        out.write_list("events", table.located(result.event_table()), table.style)
    else:
        out.reserve(*parts, suffix=".npy")
        result = robust_pca(X, **args.settings)
        for name in parts:
            out.write_array(name, getattr(result, name))
        out.write_list("outliers", outliers := result.outlier_table(_MOST_LISTED), Style())
        out.write_list("events", result.event_table(), Style())
        if len(outliers) == _MOST_LISTED:
            out.conclusions.append(
                f"outliers.csv has the worst {_MOST_LISTED:,}. cleaned.npy mends them all."
            )
    if args.sensitivity:
        sensitivity = result.sensitivity()
        out.facts["sensitivity"] = sensitivity.to_dict()
        out.conclusions += sensitivity.sentences()
    return result
