"""Compile every kernel now, as when building an image.

It runs a small example of each kind of job, and says where the compiled code is kept: in
NUMBA_CACHE_DIR if that is set, or else beside the package, or else in the user's cache. A folder
that is later read-only still serves. The exit code is 2 if nothing could be written.

Example:
  rankfold compile
"""

import sys


def run() -> int:
    import warnings
    from os.path import commonpath

    from rankfold._cli.examples import EXAMPLES, run_example
    from rankfold._cli.output import show
    from rankfold._cli.running import BAD_INPUT, INTERRUPTED
    from rankfold._engine.cache import Cache
    from rankfold._engine.jit import NOTICE

    NOTICE.said = True
    try:
        for example in EXAMPLES:
            show(f"Compiling for {example.__name__.replace('_', ' ')}.", sys.stdout)
            with warnings.catch_warnings(action="ignore"):
                run_example(example)
            if Cache.unsaved:
                problem = f"Cannot write to {commonpath(Cache.unsaved)}."
                remedy = "Set NUMBA_CACHE_DIR to a folder that you can write to."
                show(f"rankfold compile: error: {problem} {remedy}", sys.stderr)
                return BAD_INPUT
    except KeyboardInterrupt:
        show("\nInterrupted.", sys.stderr)
        return INTERRUPTED
    show("\n  ".join(["The compiled code is in:", *sorted(Cache.used)]), sys.stdout)
    return 0
