"""Cuts the lineage of a cluster's chunks, by writing them where every worker can read them."""

import os
import shutil
import tempfile
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
from distributed import Client, Future, wait

from rankfold._core.errors import warn
from rankfold._engine.tasks import start_each

_SETTING = "rankfold.checkpoint-directory"


class Checkpoint:
    """A folder of chunks, which is removed when nothing depends on it any longer.

    `futures` hold the same chunks as `tasks` (all but the last item of each) and depend on nothing.
    """

    def __init__(self, client: Client, tasks: list[Future]) -> None:
        # A temporary folder is on a local disk, which is enough where the workers are local too.
        parent = dask.config.get(_SETTING, None) or dask.config.get("temporary-directory", None)
        folder = Path(tempfile.mkdtemp(prefix="rankfold-", dir=parent))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        allowed = client.run(os.access, folder, os.W_OK)
        if not all(allowed.values()):
            raise OSError(f"some workers cannot write to {folder.parent}")
        paths = [str(folder / f"{index}.npz") for index in range(len(tasks))]
        client.gather(start_each(client, (partial(_write, path) for path in paths), tasks))
        # A worker that joins later may not see the folder.
        nearby: dict[str, Any] = {"workers": list(allowed), "allow_other_workers": True}
        self.futures = client.map(_read, paths, pure=False, **nearby)
        wait(self.futures)


def try_checkpoint(client: Client, tasks: list[Future]) -> Checkpoint | None:
    """None where there is nowhere to write one. The answer does not depend on it."""
    try:
        return Checkpoint(client, tasks)
    except OSError as error:
        warn(
            f"A checkpoint was skipped: {error.strerror or error}. The answer is the same, but the "
            "task graph grows, and what a lost worker held is computed again from the start. To "
            f"avoid that, set Dask's {_SETTING} to a folder that all machines share."
        )
        return None


def _write(path: str, task: tuple[Any, ...]) -> None:
    np.savez(path, *task[:-1])


def _read(path: str) -> tuple[np.ndarray, ...]:
    with np.load(path) as arrays:
        return tuple(arrays[name] for name in arrays.files)
