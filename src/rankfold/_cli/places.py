"""Where a command works on a matrix that is not in memory: on the disk, or on a cluster."""

from __future__ import annotations

import math
import os
from argparse import Namespace
from importlib.util import find_spec
from typing import Any

from rankfold._cli.options import OVERHEAD
from rankfold._cli.output import Output
from rankfold._core.errors import InputError, missing_extra
from rankfold._core.settings import check_number, free_memory
from rankfold._files import mapped
from rankfold._files.source import reading


def open_matrix(args: Namespace, out: Output, bytes_a_cell: int) -> Any:
    """A .npy input as a memory map or a Dask array; None for an input to be read into memory.

    `bytes_a_cell` is what the verb needs at its peak in memory.
    """
    name, budget = args.input.name, args.memory
    if args.input.suffix.lower() != ".npy":
        if args.scheduler or budget is not None:
            option = "--scheduler" if args.scheduler else "--memory"
            raise InputError(f"{option} needs the matrix as a .npy file, and {name} is not one.")
        return None
    if budget is not None and 1e9 * check_number("--memory", budget) < OVERHEAD:
        raise InputError(f"{name} needs --memory {OVERHEAD / 1e9:g} or more.")
    X = mapped.map_array(args.input)
    if args.scheduler:
        threads = connect(args, out).nthreads()
        X = mapped.spread_array(args.input, sum(threads.values()))
        place, how = "cluster", f"in {X.npartitions:,} chunks on {len(threads):,} workers"
    elif bytes_a_cell * X.size > min(free_memory(), 1e9 * (budget or math.inf) - OVERHEAD):
        out.use_scratch()
        place, how = "disk", "from the disk, a block at a time"
    else:
        return None
    if args.missing or args.kinds or args.text:
        raise InputError(f"--missing, --kinds and --text need {name} in memory, not read {how}.")
    out.say(f"Read {name} as a table of {len(X):,} rows and {X.shape[1]:,} columns, {how}.")
    out.facts["input"] = {"file": name, "kind": "table", "shape": X.shape, "place": place}
    return X


def connect(args: Namespace, out: Output) -> Any:
    """A client that stays open until the command has written its files."""
    if not (find_spec("dask") and find_spec("distributed")):
        raise missing_extra("--scheduler", "dask")
    from distributed import Client

    with reading(f"the scheduler at {args.scheduler}"):
        client = out.held.enter_context(Client(args.scheduler))
    found = client.run(os.path.isfile, path := args.input.resolve())
    if not found:
        raise InputError(f"The scheduler at {args.scheduler} has no workers.")
    if not all(found.values()):
        raise InputError(f"Some workers cannot see {path}. Put it where all machines share it.")
    out.use_scratch()
    return client
