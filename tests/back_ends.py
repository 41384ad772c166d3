"""The places where an array can be. Those that this machine lacks are skipped."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import array_api_strict as strict
import dask.array as da
import numpy as np
import pytest
from distributed import Client

from rankfold._engine.blocks import is_mapped

DEVICES = ["strict", "torch", "cuda", "cupy"]


class Place(NamedTuple):
    name: str
    put: Callable[[np.ndarray], Any]
    holds: Callable[[Any], bool]
    get: Callable[[Any], np.ndarray] = np.asarray

    def take(self, result):
        assert self.holds(result)
        return self.get(result)

    def small(self, result):
        return self.take(result) if self.name in DEVICES else np.asarray(result)

    def read(self, result):
        """A result that may be in this place or in memory."""
        return np.asarray(result) if isinstance(result, np.ndarray) else self.take(result)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


@pytest.fixture(params=["disk", *DEVICES, "cluster"])
def place(request, tmp_path):
    name = request.param
    if name == "memory":
        return Place(name, np.array, lambda X: isinstance(X, np.ndarray))
    if name == "disk":
        return Place(name, lambda X: mapped(X, tmp_path), is_mapped)
    if name == "strict":
        # NumPy cannot read an array on this device, as it cannot read one on a GPU.
        device, host = strict.Device("device1"), strict.Device("CPU_DEVICE")
        return Place(
            name,
            lambda X: strict.asarray(X, device=device),
            lambda X: X.device == device,
            lambda X: np.from_dlpack(X.to_device(host)),
        )
    if name in ("torch", "cuda"):
        torch, kind = pytest.importorskip("torch"), "cpu" if name == "torch" else name
        if name == "cuda" and not torch.cuda.is_available():
            pytest.skip("There is no GPU.")
        return Place(
            name,
            lambda X: torch.tensor(X, device=kind),
            lambda X: torch.is_tensor(X) and X.device.type == kind,
            lambda X: X.cpu().numpy(),
        )
    if name == "cupy":
        cupy = pytest.importorskip("cupy")
        return Place(name, cupy.array, lambda X: isinstance(X, cupy.ndarray), cupy.asnumpy)
    request.getfixturevalue("client")
    return Place(name, chunked, lambda X: isinstance(X, da.Array), lambda X: X.compute())


def on(*names):
    """Run a test in these places only."""
    return pytest.mark.parametrize("place", names, indirect=True)


def mapped(X, folder):
    np.save(path := folder / f"{os.urandom(4).hex()}.npy", X)
    return np.load(path, mmap_mode="r")


def chunked(X):
    # A wide array keeps its column chunks, and each costs a task a pass.
    across = 7 if X.shape[-1] < 1000 else 3000
    return da.from_array(X, chunks=(-(-2 * len(X) // 3), *[across] * (X.ndim - 1)))


def table(shape=(300, 20), noise=0.05, spikes=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], 3)) * [3, 2, 1] @ rng.normal(size=(3, shape[1]))
    return X + noise * rng.normal(size=shape) + 20 * (rng.random(shape) < spikes)
