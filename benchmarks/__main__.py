"""Print each suite as a Markdown table: `python -m benchmarks [SUITE[:CASE] ...]`.

A suite is a module of `benchmarks.suites`; its cases are its public generators of `Row`s.
"""

import inspect
import os
import pkgutil
import sys
from importlib import import_module


def main():
    # Fair to the peers, and read by OpenBLAS only as it loads: a forced core type halves its
    # speed, and idle threads that spin slow any peer that alternates between two copies of it.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    from benchmarks import suites
    from benchmarks.measure import HEADER

    for choice in sys.argv[1:] or [found.name for found in pkgutil.iter_modules(suites.__path__)]:
        name, _, only = choice.partition(":")
        suite = import_module(f"benchmarks.suites.{name}")
        print(f"\n### {suite.__doc__.splitlines()[0].rstrip('.')}\n\n{HEADER}")
        for label, case in vars(suite).items():
            wanted = label == only if only else not label.startswith("_")
            if wanted and inspect.isgeneratorfunction(case):
                for row in case():
                    print(row, flush=True)


if __name__ == "__main__":
    main()
