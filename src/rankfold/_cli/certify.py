"""Audit a split into low-rank and sparse parts, from any program.

Says whether the split solves principal component pursuit, and how far from the optimum it can
be. Writes dual, the point that proves the lower bound. A verdict of either kind has exit code 0.

Example:
  rankfold certify data.csv low_rank.csv sparse.csv --out audit
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rankfold._cli import options

if TYPE_CHECKING:
    from rankfold._cli.output import Output
    from rankfold._core.result import Result


def configure(parser: ArgumentParser) -> None:
    options.add_input(parser)
    add = parser.add_argument
    add("low_rank", type=Path, help="the low-rank part")
    add("sparse", type=Path, nargs="?", help="the sparse part (default: the best for that L)")
    add("--dual", type=Path, metavar="FILE", help="a dual point to start from")
    options.add_program(parser, noise="0")
    options.add_limits(parser)


def run(args: Namespace, out: Output) -> Result:
    from rankfold._cli.inputs import Input
    from rankfold._pursuit.certify import certify

    given = Input.open(args, out)
    table = given.table()
    out.reserve("dual", suffix=table.style.suffix)

    def part(path: Path) -> Any:
        numbers = given.companion(path, args.header).table().numbers
        return _aligned(numbers, table.numbers, path.name)

    paths = {name: getattr(args, name) for name in ("low_rank", "sparse", "dual")}
    parts = {name: part(path) for name, path in paths.items() if path}
    result = certify(table.numbers, **parts, **args.settings)
    out.write_like("dual", table, result.dual)
    return result


def _aligned(part: Any, data: Any, name: str) -> Any:
    """The part's values in the data's order: by label where both have the same, else as given."""
    from rankfold._core.errors import InputError

    if part.shape != data.shape:
        raise InputError(f"{name} has the shape {part.shape}, but the data have {data.shape}.")
    for axis, (own, wanted) in enumerate(zip(part.axes, data.axes, strict=True)):
        if own.is_unique and wanted.is_unique and own.isin(wanted).all():
            part = part.reindex(wanted, axis=axis)
    return part.to_numpy()
