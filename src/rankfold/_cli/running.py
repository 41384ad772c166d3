"""Run one verb, and turn how it ended into a message and an exit code."""

from __future__ import annotations

import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from rankfold._cli.output import Output, show, with_flags
from rankfold._core.errors import ConvergenceWarning, DataWarning, InputError

BAD_INPUT, NO_CONVERGENCE, INTERRUPTED = 2, 3, 130


def execute(args: Namespace) -> int:
    """Write all of a verb's files or none of them."""
    out = Output(args.out, args.verb)
    if args.input:
        out.protect(args.input)
    try:
        with out.folder.opened(), out.last:
            out.reserve("summary.json", "report.html", *["model.npz"] * (args.verb != "apply"))
            out.reserve(*["result.npz"] * args.save_result)
            if args.verb == "stress":
                # It waits on other processes, which joblib ends tidily if it sees Ctrl-C itself.
                _work(args, out)
            else:
                _interruptibly(lambda: _work(args, out))
            out.folder.publish()
    except (InputError, OSError, MemoryError) as error:
        show(f"rankfold {args.verb}: error: {_explain(error, out)}", sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        show("\nInterrupted.", sys.stderr)
        if args.verb != "stress":
            os._exit(INTERRUPTED)  # An ordinary exit would wait for the threads that still compute.
        return INTERRUPTED
    out.print(as_json=args.json)
    return 0 if out.converged else NO_CONVERGENCE


def _explain(error: Exception, out: Output) -> str:
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}".strip()
    if isinstance(error, OSError) and error.filename is None:
        return f"Nothing was written to {out.folder.path}, whose disk may be full: {error}"
    return with_flags(str(error))


def _work(args: Namespace, out: Output) -> None:
    with warnings.catch_warnings(), out.held:
        for kind in (DataWarning, ConvergenceWarning):
            warnings.simplefilter("always", kind)
        warnings.showwarning = lambda message, *_, **__: out.warn(str(message))
        out.finish(args.run(args, out), args.save_result)


def _interruptibly(work: Callable[[], None]) -> None:
    """Python sees Ctrl-C only between native calls, so keep the main thread out of them."""
    pool = ThreadPoolExecutor(1)
    done = pool.submit(work)
    pool.shutdown(wait=False)
    while wait([done], 0.1).not_done:
        pass
    done.result()
