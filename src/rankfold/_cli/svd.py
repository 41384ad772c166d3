"""Approximate a matrix by its leading components.

Writes low_rank (the approximation), scores.csv, components.csv and singular_values.csv.
Without --rank or --error, the rank is the number of components that stand above the noise.
The input may also be a picture (which by default keeps enough to look like itself), a video or a
folder of frames. A .npy file that does not fit in memory is streamed from the disk, and then the
scores go to scores.npy.

Example:
  rankfold svd measurements.csv --rank 3 --center --scale sd --out results
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rankfold._cli import options, pictures
from rankfold._cli.options import Setting
from rankfold._core.errors import InputError

if TYPE_CHECKING:
    from rankfold._approximate.low_rank import LowRank
    from rankfold._cli.output import Output
    from rankfold._core.result import Result
    from rankfold._files.text.grid import Style

# The file, the matrix, its approximation and the copies on their way out.
_BYTES_A_CELL = 40


def configure(parser: ArgumentParser) -> None:
    options.add_input(parser)
    add = parser.add_argument
    add("--rank", action=Setting, type=int, help="the number of components")
    add("--error", action=Setting, type=float, help="or the relative error to reach, such as 0.05")
    add("--center", action=Setting, nargs=0, const=True, help="take off column means, as PCA does")
    add("--scale", action=Setting, choices=["sd"], help="for unlike units: scale each column first")
    add("--tol", action=Setting, type=float, help="the accuracy of the singular values")
    options.add_seed(parser)
    options.add_limits(parser)
    options.add_places(parser)


def run(args: Namespace, out: Output) -> Result | None:
    if options.is_picture(args.input) and not args.scheduler:
        if "scale" in args.settings:
            raise InputError("--scale is for tables. A picture's cells are all in one unit.")
        return pictures.run_svd(args, out)
    import pandas as pd

    from rankfold._cli.inputs import Input
    from rankfold._cli.places import open_matrix
    from rankfold._files.text.grid import Style
    from rankfold._svd import svd

    out.reserve("components.csv", "singular_values.csv")
    if (X := open_matrix(args, out, _BYTES_A_CELL)) is not None:
        out.reserve("low_rank.npy", "scores.npy")
        result = svd(X, **args.settings)
        out.write_array("low_rank", result.to_dense())
        out.write_array("scores", result.scores)
        return _write_components(result, out, Style())
    out.reserve("scores.csv")
    given = Input.open(args, out)
    if given.is_sparse:
        result = svd(given.sparse("0"), **args.settings)
        scores = pd.DataFrame(numbered(result.scores)).rename_axis("row").reset_index()
    else:
        table = given.table()
        out.reserve("low_rank", suffix=table.style.suffix)
        result = svd(table.numbers, **args.settings)
        out.write_like("low_rank", table, result.to_dense())
        # Without text columns the file is a plain matrix, which programs read as one.
        scores = table.by_row(numbered(result.scores), lines=bool(table.set_aside))
    out.write_list("scores", scores, given.style)
    return _write_components(result, out, given.style)


def _write_components(result: LowRank, out: Output, style: Style) -> Result:
    import pandas as pd

    scale = {} if result.units is None else {"scale": result.scale}
    components = pd.DataFrame(
        {"center": result.center, **scale, **numbered(result.Vt.T)}, result.labels.columns
    )
    spectrum = {
        "component": range(1, result.rank + 1),
        "singular_value": result.s,
        "share": result.explained_variance_ratio,
    }
    out.write_by_column("components", components, style)
    out.write_list("singular_values", pd.DataFrame(spectrum), style)
    return result


def numbered(matrix: Any) -> dict[str, Any]:
    """A matrix's columns, named as components."""
    import numpy as np

    return {f"component_{k}": column for k, column in enumerate(np.asarray(matrix).T, 1)}
