"""Fill the gaps of a table, or predict ratings and recommend items.

A table may have numbers, text, ids, dates, and limits such as <0.5. Writes filled (every other cell
as it came), gaps.csv (each filled cell, with its 90% interval or the probability of its level) and
accuracy.csv (each column's error on held-out cells). A .npy table that does not fit in memory is
streamed from the disk.

For user, item, rating rows, a log of user, item rows or a sparse matrix, writes
recommendations.csv. The input may also be a picture.

Examples:
  rankfold complete survey.xlsx --out results
  rankfold complete trial.csv --kinds stage=ordinal --draws 10
  rankfold complete u.data --ratings --top 5 --predict pairs.csv
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rankfold._cli import options, pictures
from rankfold._cli.options import Setting
from rankfold._core.errors import InputError

if TYPE_CHECKING:
    from rankfold._cli.inputs import Input
    from rankfold._cli.output import Output
    from rankfold._core.result import Result
    from rankfold._files.tables import FileTable
    from rankfold._files.text.grid import Style

# The file, the cells as lists, the model's work and the filled table.
_BYTES_A_CELL = 120
_MOST_LISTED, _MOST_DRAWS = 2_000_000, 1000


def configure(parser: ArgumentParser) -> None:
    options.add_input(parser)
    kind = parser.add_mutually_exclusive_group().add_argument
    kind("--ratings", action="store_true", help="the file has ratings, or is a log")
    kind("--table", action="store_true", help="the file is a table, however narrow")
    add = parser.add_argument
    add("--method", action=Setting, help="auto (the default), bayes, als, covariance or nuclear")
    add("--rank", action=Setting, type=int, help="the number of factors (default: learnt)")
    add("--penalty", action=Setting, type=float, help="the ridge penalty of als")
    options.add_ordered(parser)
    about = "also write draw_1 to draw_N: tables for multiple imputation"
    add("--draws", type=int, metavar="N", help=about)
    options.add_rating_options(parser)
    add("--predict", type=Path, metavar="FILE", help="user, item rows to write predictions.csv for")
    about = "what the values are (default: told from them)"
    add("--values-are", choices=["ratings", "counts", "events"], help=about)
    about = "a table with each item's id first, to recommend items that nobody has chosen"
    add("--item-features", type=Path, metavar="FILE", help=about)
    options.add_seed(parser)
    options.add_limits(parser)
    options.add_places(parser)
    pictures.add_mask(parser)


def run(args: Namespace, out: Output) -> Result | None:
    if options.is_picture(args.input) and not args.scheduler:
        _refuse_draws(args)
        return pictures.run_complete(args, out)
    import numpy as np

    from rankfold._cli import places
    from rankfold._cli.inputs import Input, refuse_if_like_ratings
    from rankfold._complete import complete
    from rankfold._files.text.grid import Style

    declared = any([args.ratings, args.columns, args.values_are, args.item_features, args.repeats])
    if args.mask:
        raise InputError("--mask is for a picture. In a table, leave the damaged cells empty.")
    streams = args.input.suffix.lower() == ".npy" and not (declared or args.predict)
    if args.memory is not None and not streams:
        raise InputError("--memory needs a table as a .npy file.")
    if streams and (X := places.open_matrix(args, out, _BYTES_A_CELL)) is not None:
        if not args.table:
            refuse_if_like_ratings(np.asarray(X[:1000]), args.input.name)
        out.reserve("filled", *_draw_names(args), "accuracy.csv", suffix=".npy")
        result: Any = complete(X, **args.settings)
        out.write_array("filled", result.filled)
        for name, drawn in _draws(result, args):
            out.write_array(name, drawn)
        _write_accuracy(result, out, Style())
        return _sampled(result, out)
    if args.scheduler:
        from rankfold._cli.recommending import open_head

        given = open_head(args, out)
    else:
        given = Input.open(args, out)
    if not args.table and (declared or given.holds_ratings()):
        _refuse_draws(args)
        return _run_ratings(args, given, out)
    if args.predict:
        raise InputError("--predict is for ratings. For a table, every gap is predicted.")
    if args.scheduler:
        raise InputError(f"--scheduler needs a table as a .npy file, and {given.name} is not one.")
    return _run_table(args, given.table(typed=True), out)


def _run_table(args: Namespace, table: FileTable, out: Output) -> Result:
    from rankfold._complete import complete

    out.reserve("filled", *_draw_names(args), "gaps.csv", "accuracy.csv", suffix=table.style.suffix)
    result: Any = complete(table.frame, kinds=table.kinds, **args.settings)
    out.write_patched("filled", table, result.filled)
    for name, drawn in _draws(result, args):
        out.write_patched(name, table, drawn)
    if out.facts["input"]["gaps"] <= _MOST_LISTED:
        out.write_list("gaps", table.located(result.gap_table()), table.style)
    else:
        out.conclusions.append("The gaps are too many for gaps.csv: --save-result keeps them.")
    _write_accuracy(result, out, table.style)
    labels = [
        name for name, kind in result.kinds.items() if kind == "label" and name in table.frame
    ]
    if left := [str(name) for name in labels if table.frame[name].isna().to_numpy().any()]:
        names = ", ".join(left[:5]) + " and more" * (len(left) > 5)
        out.conclusions.append(
            f"Gaps in labels were not filled: {names}. To fill one, give --kinds COLUMN=category."
        )
    return result


def fill_new_rows(model: Any, given: Input, out: Output) -> tuple[str, Any]:
    """What `apply` does with the model of a table."""
    known = model.description.widened(model.later and model.later.feed.admitted)
    table, rows, back = given.table_for(known, lenient=bool(model.later))
    out.reserve("filled", "gaps.csv", suffix=table.style.suffix)
    gaps = model.gap_table(rows=rows)
    out.write_patched("filled", table, back(model.fold_in(rows)))
    out.write_list("gaps", table.located(gaps), table.style)
    return f"Filled {len(gaps):,} gaps in {len(rows):,} new rows.", rows


def _write_accuracy(result: Any, out: Output, style: Style) -> None:
    if result.validation is not None:
        out.write_by_column("accuracy", result.validation.by_column, style)


def _draw_names(args: Namespace) -> list[str]:
    from rankfold._core.settings import check_count

    count = 0 if args.draws is None else check_count("--draws", args.draws, high=_MOST_DRAWS)
    return [f"draw_{number}" for number in range(1, count + 1)]


def _draws(result: Any, args: Namespace) -> Iterator[tuple[str, Any]]:
    """One at a time, so that memory holds only one. They are those of `result.draw(N, seed)`."""
    import numpy as np

    rng = np.random.default_rng(args.settings.get("rng", 0))
    return ((name, result.draw(1, rng)[0]) for name in _draw_names(args))


def _refuse_draws(args: Namespace) -> None:
    if args.draws is not None:
        raise InputError("--draws is for a table, not for ratings or a picture.")


def _run_ratings(args: Namespace, given: Input, out: Output) -> Result:
    from rankfold._cli.recommending import fit_and_recommend

    result = fit_and_recommend(given, out)
    return _sampled(result, out) if args.scheduler else result


def _sampled(result: Any, out: Output) -> Result:
    out.model = result.sample
    if result.sample.shape != result.shape:
        rows = result.sample.shape[0]
        out.conclusions.append(f"The report, and any result.npz, show {rows:,} of the rows.")
    return result
