"""Fill the gaps of a table, or predict ratings and recommend items.

For a table, writes filled (observed cells unchanged) and gaps.csv (each filled cell, its 90%
interval, and whether the data determine it). For user, item, rating rows, a log of user, item
rows or a sparse matrix, writes recommendations.csv. The input may also be a picture. A .npy table
that does not fit in memory is streamed from the disk.

Examples:
  rankfold complete survey.xlsx --out results
  rankfold complete u.data --ratings --top 5 --predict pairs.csv
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rankfold._cli import options, pictures
from rankfold._cli.options import Setting
from rankfold._cli.output import Output
from rankfold._core.errors import InputError

if TYPE_CHECKING:
    from rankfold._cli.inputs import Input
    from rankfold._core.result import Result

# The file, the cells as lists, the model's work and the filled table.
_BYTES_A_CELL = 120
_MOST_LISTED = 2_000_000


def configure(parser: ArgumentParser) -> None:
    options.add_input(parser)
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--ratings", action="store_true", help="the file has ratings, or is a log")
    kind("--table", action="store_true", help="the file is a table, however narrow")
    add = parser.add_argument
    add("--method", action=Setting, help="auto (the default), bayes, als, covariance or nuclear")
    add("--rank", action=Setting, type=int, help="the number of factors (default: learnt)")
    add("--penalty", action=Setting, type=float, help="the ridge penalty of als")
    options.add_rating_options(parser)
    add("--predict", type=Path, metavar="FILE", help="user, item rows to write predictions.csv for")
    options.add_seed(parser)
    options.add_limits(parser)
    options.add_places(parser)
    pictures.add_mask(parser)


def run(args: Namespace, out: Output) -> Result | None:
    if options.is_picture(args.input) and not args.scheduler:
        return pictures.run_complete(args, out)
    import numpy as np

    from rankfold._cli import places
    from rankfold._cli.inputs import Input, refuse_if_like_ratings
    from rankfold._complete import complete

    declared = args.ratings or args.columns
    if args.mask:
        raise InputError("--mask is for a picture. In a table, leave the damaged cells empty.")
    streams = args.input.suffix.lower() == ".npy" and not (declared or args.predict)
    if args.memory is not None and not streams:
        raise InputError("--memory needs a table as a .npy file.")
    if streams and (X := places.open_matrix(args, out, _BYTES_A_CELL)) is not None:
        if not args.table:
            refuse_if_like_ratings(np.asarray(X[:1000]), args.input.name)
        out.reserve("filled.npy")
        result = complete(X, **args.settings)
        out.write_array("filled", result.filled)
        return _sampled(result, out)
    given = places.open_head(args, out) if args.scheduler else Input.open(args, out)
    if not args.table and (declared or given.holds_ratings()):
        return _run_ratings(args, given, out)
    if args.predict:
        raise InputError("--predict is for ratings. For a table, every gap is predicted.")
    if args.scheduler:
        raise InputError(f"--scheduler needs a table as a .npy file, and {given.name} is not one.")
    table = given.table()
    out.reserve("filled", "gaps.csv", suffix=table.style.suffix)
    result = complete(table.numbers, **args.settings)
    out.write_patched("filled", table, result.filled)
    if out.facts["input"]["gaps"] <= _MOST_LISTED:
        out.write_list("gaps", table.located(result.gap_table()), table.style)
    else:
        out.conclusions.append("The gaps are too many for gaps.csv: --save-result keeps them.")
    return result


def _run_ratings(args: Namespace, given: Input, out: Output) -> Result:
    from rankfold._cli.places import open_ratings
    from rankfold._cli.recommending import predict_pairs
    from rankfold._complete import complete
    from rankfold._core.settings import check_count

    top = check_count("--top", args.top)
    out.reserve("recommendations.csv", *["predictions.csv"] * bool(args.predict))
    pairs = args.predict and given.companion(args.predict, header=given.has_header)
    result = complete(open_ratings(given) if args.scheduler else given.ratings(), **args.settings)
    out.write_list("recommendations", result.recommend(None, top, by=args.by), given.style)
    if pairs:
        predict_pairs(result, pairs, out)
    return _sampled(result, out) if args.scheduler else result


def _sampled(result: Any, out: Output) -> Result:
    out.model = result.sample
    if result.sample.shape != result.shape:
        rows = result.sample.shape[0]
        out.conclusions.append(f"The report, and any result.npz, show {rows:,} of the rows.")
    return result
