"""Separate a matrix into a low-rank part and bad cells, with a certificate.

Writes low_rank, sparse, cleaned (the input with only flagged cells and gaps replaced),
outliers.csv (worst first) and events.csv (whole rows or columns that break the model).
The input may also be a video or a folder of frames.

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
    pictures.add_options(parser, "rpca")


def run(args: Namespace, out: Output) -> Result | None:
    if options.is_picture(args.input):
        return pictures.run_rpca(args, out)
    from rankfold._cli.inputs import Input
    from rankfold._pursuit.robust_pca import robust_pca

    table = Input.open(args, out).table()
    result = robust_pca(table.numbers, **args.settings)
    for name in ("low_rank", "sparse", "cleaned"):
        out.write_like(name, table, getattr(result, name))
    out.write_list("outliers", result.outlier_table(), table.style)
    out.write_list("events", result.event_table(), table.style)
    if args.sensitivity:
        sensitivity = result.sensitivity()
        out.facts["sensitivity"] = sensitivity.to_dict()
        out.conclusions += sensitivity.sentences()
    return result
