"""Separate a matrix into a low-rank part and bad cells, with a certificate.

Writes low_rank, sparse, cleaned (the input with only flagged cells and gaps replaced),
outliers.csv (worst first), events.csv (whole rows or columns that break the model), shifts.csv
(any cells that moved together) and, for a series, stale.csv (runs of frozen values).
The input may also be a video or a folder of frames. A .npy file that does not fit in memory is
streamed from the disk.

Example:
  rankfold rpca returns.csv --out results
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rankfold._cli import options, pictures
from rankfold._cli.options import Setting

if TYPE_CHECKING:
    import pandas as pd

    from rankfold._cli.inputs import Input
    from rankfold._cli.output import Output
    from rankfold._core.result import Result
    from rankfold._files.tables import FileTable

# The file, the solver's state, the findings and three outputs.
_BYTES_A_CELL = 100
_MOST_LISTED = 200_000
_LISTS = "outliers.csv", "events.csv", "stale.csv", "shifts.csv"


def configure(parser: ArgumentParser) -> None:
    options.add_input(parser)
    options.add_program(parser, noise="auto")
    add = parser.add_argument
    for name, rule, verb in ("center", "median", "centre"), ("scale", "mad", "scale"):
        add(
            f"--{name}",
            action=Setting,
            choices=["auto", rule, "none"],
            help=f"{verb} each column first (default: auto, where their units differ)",
        )
    options.add_ordered(parser)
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
    for name in "center", "scale":
        if args.settings.get(name) == "none":
            args.settings[name] = None
    if options.is_picture(args.input) and not args.scheduler:
        return pictures.run_rpca(args, out)
    from rankfold._cli.inputs import Input
    from rankfold._cli.places import open_matrix
    from rankfold._screening.robust_pca import robust_pca

    parts = "low_rank", "sparse", "cleaned"
    out.reserve(*_LISTS)
    if (X := open_matrix(args, out, _BYTES_A_CELL)) is None:
        table = Input.open(args, out).for_screening().table(typed=True)
        out.reserve(*parts, suffix=table.style.suffix)
        result = robust_pca(table.frame, kinds=table.kinds, **args.settings)
        out.write_like("low_rank", table, result.low_rank)
        out.write_like("sparse", table, result.sparse)
        out.write_patched("cleaned", table, result.cleaned)
        _write_lists(out, result, table, _tell_strays(out, table, result.cleaned))
    else:
        out.reserve(*parts, suffix=".npy")
        result = robust_pca(X, **args.settings)
        for name in parts:
            out.write_array(name, getattr(result, name))
        if _write_lists(out, result, top=_MOST_LISTED) == _MOST_LISTED:
            out.conclusions.append(
                f"outliers.csv has the worst {_MOST_LISTED:,}. cleaned.npy mends them all."
            )
    if args.sensitivity:
        sensitivity = result.sensitivity()
        out.facts["sensitivity"] = sensitivity.to_dict()
        out.conclusions += sensitivity.sentences()
    return result


def screen_new_rows(model: Any, given: Input, out: Output) -> tuple[str, Any]:
    """The work of `apply`. A screen goes on where columns come and go."""
    import pandas as pd

    from rankfold._report.decomposition import findings

    known = model.description.widened(model.later and model.later.feed.admitted)
    table, rows, back = given.for_screening().table_for(known, lenient=True)
    out.reserve(*_LISTS, "low_rank", "sparse", "scores", "cleaned", suffix=table.style.suffix)
    verdict, texts = (
        model.screen(rows),
        [] if known.columns is None else known.columns[known.worded],
    )
    for name, part in (verdict.split()._asdict() | {"scores": verdict.scores}).items():
        part = pd.DataFrame(part)
        numbers = ~part.columns.isin(texts)[: (own := back(part)).shape[1]]
        out.write_like(name, table, own.loc[:, numbers])
    out.write_patched("cleaned", table, cleaned := back(verdict.cleaned))
    _write_lists(out, verdict, table, _tell_strays(out, table, cleaned))
    # The page shows these lists as it does a fit's, and not as they were written.
    out.lists = {}
    out.answer += findings(verdict)
    return " ".join(verdict.describe()), rows


def _tell_strays(out: Output, table: FileTable, cleaned: Any) -> pd.DataFrame | None:
    """The solver saw the words among numbers as gaps, so its own findings lack them."""
    if not table.columns.strays:
        return None
    from rankfold._core.wording import count, label
    from rankfold._report.lists import stray_cells

    strays = table.stray_table(cleaned)
    row, column, value, _ = strays.iloc[0]
    out.warn(
        f"Also flagged {count(len(strays), 'cell')} with no usable number, such as "
        f"{value[:40]!r} in row {label(row)}, column {column!r}. Such cells come first in "
        "outliers.csv, and are replaced in the cleaned table. The other counts leave them out."
    )
    out.answer.append(stray_cells(strays, table.index))
    return strays


def _write_lists(
    out: Output,
    verdict: Any,
    table: FileTable | None = None,
    strays: pd.DataFrame | None = None,
    top: int | None = None,
) -> int:
    """Write the flagged cells, events, shifts and stale runs. Return how many cells are listed."""
    import pandas as pd

    from rankfold._files.text.grid import Style

    events = verdict.event_table()
    events["cells"] = [", ".join(map(str, names)) for names in events["cells"]]
    lists = {"outliers": verdict.outlier_table(top), "events": events}
    if strays is not None:
        lists["outliers"] = pd.concat([strays, lists["outliers"]])
    if table is not None:
        lists = {name: table.located(found) for name, found in lists.items()}
    if verdict.ordered:
        lists["stale"] = verdict.stale_table()
    if len(shifts := verdict.shift_table()):
        lists["shifts"] = shifts
    for name, found in lists.items():
        for end in found.columns.intersection(["first", "last"]) if table else ():
            found[end] = table.located(found[[end]].set_axis(["row"], axis=1))["row"]  # type: ignore[union-attr]
        out.write_list(name, found, Style() if table is None else table.style)
    return len(lists["outliers"])
