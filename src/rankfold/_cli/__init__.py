"""The command line. Each verb is a module: its docstring is its help, and it has `configure`
and `run`. They import what is heavy inside `run`, so that `--help` answers at once.
"""

import argparse
import gc
import signal
import sys
from collections.abc import Sequence

import rankfold
from rankfold._cli import apply, certify, compile, complete, covariance, demo, rpca, stress, svd
from rankfold._cli.options import add_output

_VERBS = (svd, complete, rpca, covariance, certify, apply, stress, demo, compile)
_EPILOG = """\
Start with:  rankfold demo
Help on one: rankfold VERB --help

Exit codes: 0 done, 2 bad input, 3 no convergence (the best answer is written), 130 interrupted.
"""


def program() -> int:
    """`main`, as a process of its own."""
    # Importing the libraries makes many lasting objects. Searching them for garbage, as they
    # load and again at exit, would take a fifth of a small run.
    gc.set_threshold(1_000_000)
    # A batch system or a container ends a job with SIGTERM, which should leave no drafts either.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = main()
    gc.freeze()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    args = build_parser().parse_args(argv)
    from rankfold._cli.running import execute

    # A console that cannot show a label should not stop the run.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    if args.verb == "compile":
        return compile.run()
    return demo.run(args, main) if args.verb == "demo" else execute(args)


def build_parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "rankfold", description=rankfold.__doc__, epilog=_EPILOG, formatter_class=layout
    )
    parser.add_argument("--version", action="version", version=f"rankfold {rankfold.__version__}")
    verbs = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for module in _VERBS:
        name, about = module.__name__.rpartition(".")[2], module.__doc__ or ""
        verb = verbs.add_parser(
            name, help=about.partition("\n")[0], description=about, formatter_class=layout
        )
        verb.set_defaults(run=module.run, settings={}, save_result=False)
        if module is not compile:
            add_output(verb, name)
        if module not in (compile, demo):
            module.configure(verb)
    return parser
