"""Show where recovery breaks, on synthetic matrices or on your own table.

With no input, removes cells under a Gaussian that narrows to a hole, and plots each method's
error. With a table, hides known cells under several patterns, its own gaps' among them.
Writes results.csv (one row a trial) and the plots. After Ctrl-C, the same command resumes.

Examples:
  rankfold stress --out lab
  rankfold stress survey.csv --out lab
  rankfold stress --task separate --sweep rank=5,10,20 --sweep corrupted=0.1,0.2,0.3
"""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from rankfold._cli import options
from rankfold._cli.options import Setting

if TYPE_CHECKING:
    from rankfold._cli.output import Output
    from rankfold._core.result import Result


def configure(parser: ArgumentParser) -> None:
    options.add_input(parser, nargs="?")
    add = parser.add_argument
    add("--task", action=Setting, choices=["complete", "separate", "fold_in"])
    add("--methods", action=Setting, type=lambda text: text.split(","), metavar="A,B")
    add(
        "--sweep",
        action="append",
        type=_values,
        metavar="NAME=A,B",
        help="vary one or two settings",
    )
    add("--set", action="append", type=_value, metavar="NAME=VALUE", help="fix one, as in rank=8")
    add("--trials", action=Setting, type=int, metavar="N", help="at each setting (default: 3)")
    add("--jobs", action=Setting, type=int, metavar="N", help="in parallel (default: all cores)")
    options.add_seed(parser)


def run(args: Namespace, out: Output) -> Result:
    from dataclasses import fields

    from rankfold._cli.inputs import Input
    from rankfold._core.settings import check_choice
    from rankfold._files.text.grid import Style
    from rankfold.lab.problems import Settings
    from rankfold.lab.stress_test import stress_test

    fixed, known = dict(args.set or []), [field.name for field in fields(Settings)]
    for name in fixed:
        check_choice("A setting's name", name, known)
    out.reserve("results.csv")
    data = Input.open(args, out).table().numbers if args.input else None
    sweep = dict(args.sweep) if args.sweep else None
    result = stress_test(data, sweep=sweep, checkpoint=args.out, **args.settings, **fixed)
    out.write_list("results", result.results, Style())
    for name, figure in result.plot().items():
        figure.savefig(out.path(f"{name}.png"), dpi=150)
    return result


def _value(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name, options.number_or_word(value)


def _values(text: str) -> tuple[str, list[Any]]:
    name, values = _value(text)
    return name, [options.number_or_word(value) for value in str(values).split(",")]
