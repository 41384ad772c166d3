"""Print each suite as a Markdown table: `python -m benchmarks [--page] [SUITE[:CASE] ...]`.

A suite is a module of `benchmarks.suites`; its cases are its public generators of `Row`s.
"""

import argparse
import inspect
import os
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE[:CASE]", help="default: all")
    parser.add_argument(
        "--page", action="store_true", help="renew the rows that docs/benchmarks.md lists"
    )
    args = parser.parse_args()
    # Fair to the peers, and read by OpenBLAS only as it loads: a forced core type halves its
    # speed, and idle threads that spin slow any peer that alternates between two copies of it.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    from benchmarks import suites

    first, *others = args.suites or [found.name for found in pkgutil.iter_modules(suites.__path__)]
    if others:
        # One suite's peers must not leave their threads, settings or memory to the next.
        for choice in first, *others:
            command = [sys.executable, "-m", "benchmarks", choice, *["--page"] * args.page]
            subprocess.run(command, check=True)
        return
    name, _, case = first.partition(":")
    suite = import_module(f"benchmarks.suites.{name}")
    if missing := getattr(suite, "lacks", lambda: None)():
        print(f"{suite.__name__} is left out: it needs {missing}.", file=sys.stderr)
        return
    rows = run(suite, case)
    if args.page:
        lines = PAGE.read_text("utf-8").splitlines()
        PAGE.write_text("".join(f"{renewed(line, rows)}\n" for line in lines), "utf-8")


def renewed(line, rows):
    """The page chooses its rows. One is known by its problem, and among those by its peer."""
    same = [row for row in rows if line.startswith(f"| {row.problem} |")]
    same = [row for row in same if f"| {row.peer} |" in line] or same
    return f"| {' | '.join(same[0].cells())} |" if same else line


def run(suite, only):
    from benchmarks.measure import markdown

    rows = []
    for label, case in list(vars(suite).items()):
        wanted = label == only if only else not label.startswith("_")
        if wanted and inspect.isgeneratorfunction(case):
            print(f"{suite.__name__}: {label}", file=sys.stderr, flush=True)
            rows += case()
    if not rows:
        sys.exit(f"{suite.__name__} has no case named {only}.")
    table = markdown(rows)
    print(f"\n### {suite.__doc__.splitlines()[0].rstrip('.')}\n\n{table}", flush=True)
    return rows


if __name__ == "__main__":
    main()
