"""Cuts the lineage of a cluster's chunks, by writing them where every worker can read them."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import dask
import numpy as np
from distributed import Client, Future, wait

from rankfold._core.errors import InputError


class Checkpoint:
    """A folder of chunks, which is removed when nothing depends on it any longer."""

    def __init__(self, client: Client) -> None:
        self.client = client
        parent = dask.config.get("temporary-directory", None)
        self.folder = Path(tempfile.mkdtemp(prefix="rankfold-", dir=parent))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def check_shared(self) -> None:
        """Refuse at once, rather than in mid-solve, if some worker cannot see the folder."""
        if not all(self.client.run(self.folder.is_dir).values()):
            raise InputError(
                f"The workers cannot see {self.folder.parent}, where checkpoints are kept. Set "
                "Dask's temporary-directory here to a folder that all machines share."
            )

    def replace(self, tasks: list[Future]) -> list[Future]:
        """Futures of the same chunks (all but the last item of each), which depend on nothing."""
        paths = [str(self.folder / f"{index}.npz") for index in range(len(tasks))]
        self.client.gather(self.client.map(_write, tasks, paths, pure=False))
        loaded = self.client.map(_read, paths, pure=False)
        wait(loaded)
        return loaded


def _write(task: tuple[Any, ...], path: str) -> None:
    np.savez(path, *task[:-1])


def _read(path: str) -> tuple[np.ndarray, ...]:
    with np.load(path) as arrays:
        return tuple(arrays[name] for name in arrays.files)
