"""A .npy file that is never read whole: mapped from the disk, or read in chunks by a cluster."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from rankfold._core.matrix import check_shape
from rankfold._files.source import reading

# A task on this many cells outweighs the cost of scheduling it.
_CHUNK_CELLS = 2**24


def map_array(path: Path) -> np.memmap:
    """The matrix of a .npy file, unread."""
    with reading(path.name, "a NumPy file"):
        X = np.lib.format.open_memmap(path, "r")
    check_shape(X.shape, path.name)
    return X


def spread_array(path: Path, threads: int) -> Any:
    """A .npy file as a Dask array, with at least a chunk for each of the cluster's threads."""
    import dask.array as da

    X = map_array(path)
    m, n = X.shape
    rows = max(min(_CHUNK_CELLS // n, -(-m // threads)), n if m >= n else 1)
    chunks = da.core.normalize_chunks((rows, -1), X.shape)
    meta = np.empty((0, 0), X.dtype)
    return da.map_blocks(_read_chunk, str(path.resolve()), chunks=chunks, dtype=X.dtype, meta=meta)


def _read_chunk(path: str, block_info: Any = None) -> np.ndarray:
    return np.array(map_array(Path(path))[slice(*block_info[None]["array-location"][0])])
