"""What the array API leaves to each library: precision, free memory, copies and compilers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_cupy_array, is_torch_array

from rankfold._core.errors import warn
from rankfold._engine import fusion

# The precision of products is the whole process's, so one thread at a time may change it.
_SETTINGS = threading.RLock()


class Library:
    """One device of a library that follows the array API, and of which no more is known."""

    # Whether its functions take `out`.
    writes_out = False
    # Whether it multiplies float16 matrices quickly, summing in float32.
    has_tensor_cores = False
    # Whether it multiplies two vectors without a temporary as long as they are.
    has_dot = True

    def __init__(self, xp: Any, place: Any) -> None:
        self.xp, self.device = xp, place
        kinds = map(np.dtype, ("float32", "float64", "bool", "int64"))
        self.kinds = {kind: getattr(xp, kind.name) for kind in kinds}

    @staticmethod
    def of(array: Any) -> Library:
        kind = _PyTorch if is_torch_array(array) else _CuPy if is_cupy_array(array) else Library
        return kind(array_namespace(array), device(array))

    def send(self, values: np.ndarray) -> Any:
        """A copy on the device of a new array, which it may keep."""
        return self.xp.asarray(values, device=self.device)

    def free_bytes(self, enough: int) -> int | None:
        """The device's free memory, which need be counted no further than `enough`."""
        return None

    def current(self) -> AbstractContextManager[Any]:
        """Within this, kernels start on this device."""
        return nullcontext()

    def exact(self) -> AbstractContextManager[Any]:
        """Within this, products keep their operands' precision, and failures raise LinAlgError."""
        return nullcontext()

    def by_columns(self, array: Any) -> bool:
        """Whether a matrix's columns are contiguous."""
        return False

    def multiply(self, array: Any, factor: float, out: Any) -> None:
        """Write the product to `out`, in its type. Needed only with tensor cores."""
        self.xp.multiply(array, factor, out=out)

    def orthonormalise(self, A: Any) -> tuple[Any, Any]:
        """Q, and R's diagonal, of A = QR by a Cholesky factor. Needed only with tensor cores."""
        raise NotImplementedError

    def shared(self, array: Any) -> np.ndarray | None:
        """The same memory as NumPy's array, if it is this process's."""
        return None

    def fused(self, formula: Any, arrays: list[Any], scalars: Sequence[float]) -> Any:
        """Run `fusion.trace(*formula)` as one kernel, and give its sums; None with no compiler."""
        return None

    def _run(self, compiler: Any, formula: Any, cells: list[Any], scalars: Sequence[float]) -> Any:
        numbers = np.array([*scalars, *fusion.trace(*formula).constants], np.float64)
        with self.current():
            return _compiled(compiler, formula)(cells, self.send(numbers))


def _multiple(scalars: Any, _: Any, cell: Any) -> tuple[Any, tuple[Any]]:
    return scalars[0] * cell, (cell,)


@cache
def _compiled(compiler: Callable[..., Any], formula: Any) -> Any:
    return compiler(fusion.trace(*formula))


class _PyTorch(Library):
    writes_out = True
    # Until Triton fails, as it does where it is not installed or finds no C compiler.
    compiles = True

    def __init__(self, xp: Any, place: Any) -> None:
        import torch

        super().__init__(xp, place)
        self.torch, self.cuda = torch, place.type == "cuda"
        self.has_tensor_cores = self.cuda

    def send(self, values: np.ndarray) -> Any:
        # CUDA has staged pageable memory by the time that it returns, so nothing need wait.
        return self.torch.from_numpy(values).to(self.device, non_blocking=self.cuda)

    def free_bytes(self, enough: int) -> int | None:
        if not self.cuda:
            return None
        cuda, place = self.torch.cuda, self.device
        # Asking what PyTorch holds idle takes as long as a pass over a gigabyte.
        if (free := cuda.mem_get_info(place)[0]) >= enough:
            return free
        held = cuda.memory_stats_as_nested_dict(place)
        reserved, used = (held[f"{k}_bytes"]["all"]["current"] for k in ("reserved", "allocated"))
        return free + reserved - used

    def current(self) -> AbstractContextManager[Any]:
        return self.torch.cuda.device(self.device) if self.cuda else nullcontext()

    @contextmanager
    def exact(self) -> Iterator[None]:
        torch, kind = self.torch, self.device.type
        cast = torch.is_autocast_enabled(kind)
        with _SETTINGS, torch.autocast(kind, enabled=False) if cast else nullcontext():
            restore = self._forbid_tf32()
            try:
                yield
            except torch.linalg.LinAlgError as error:
                raise np.linalg.LinAlgError(str(error)) from None
            finally:
                restore()

    def _forbid_tf32(self) -> Callable[[], None]:
        """Returns what puts the user's settings back.

        PyTorch 2.9 added a setting for each back end. It refuses to read the older, overall one
        while the two disagree, so both are set, and both are put back.
        """
        torch, overall = self.torch, "highest"
        with suppress(RuntimeError):
            overall = torch.get_float32_matmul_precision()
        ends: Any = torch.backends.cuda.matmul, getattr(torch.backends.mkldnn, "matmul", None)
        own = [(end, end.fp32_precision) for end in ends if hasattr(end, "fp32_precision")]
        if overall == "highest" and all(value in ("none", "ieee") for _, value in own):
            return lambda: None

        def restore() -> None:
            torch.set_float32_matmul_precision(overall)
            for end, value in own:
                # What was inherited goes on being so.
                end.fp32_precision = "none"
                if end.fp32_precision != value:
                    end.fp32_precision = value

        torch.set_float32_matmul_precision("highest")
        return restore

    def by_columns(self, array: Any) -> bool:
        return array.stride(0) == 1

    def orthonormalise(self, A: Any) -> tuple[Any, Any]:
        R = self.torch.linalg.cholesky(A.T @ A, upper=True)
        return self.torch.linalg.solve_triangular(R, A, upper=True, left=False), R.diagonal()

    def shared(self, array: Any) -> np.ndarray | None:
        return array.numpy() if array.is_cpu else None

    def fused(self, formula: Any, arrays: list[Any], scalars: Sequence[float]) -> Any:
        if not (self.cuda and self.compiles):
            return None
        cells = [array.view(-1) for array in arrays]
        try:
            return self._run(fusion.for_triton, formula, cells, scalars)
        except self.torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:
            _PyTorch.compiles = False
            warn(f"Triton could not compile a kernel, so the GPU will be slower: {error}")
            return None


class _CuPy(Library):
    writes_out, has_tensor_cores, has_dot = True, True, False

    def free_bytes(self, enough: int) -> int | None:
        import cupy

        with self.current():
            pool, free = cupy.get_default_memory_pool(), self.device.mem_info[0]
            allowed = pool.get_limit() - pool.used_bytes() if pool.get_limit() else np.inf
            return int(min(free + pool.free_bytes(), allowed))

    def current(self) -> AbstractContextManager[Any]:
        return self.device

    @contextmanager
    def exact(self) -> Iterator[None]:
        import cupyx
        from cupy import _core as core

        # CUPY_TF32 sets this, and CuPy has no public way to undo it. 1 is its default.
        with _SETTINGS, self.current(), cupyx.errstate(linalg="raise"):
            theirs = core.get_compute_type(np.float32)
            core.set_compute_type(np.float32, 1)
            try:
                yield
            finally:
                core.set_compute_type(np.float32, theirs)

    def by_columns(self, array: Any) -> bool:
        return array.flags.f_contiguous

    def multiply(self, array: Any, factor: float, out: Any) -> None:
        # CuPy's own takes twice as long where it casts.
        if array.flags.c_contiguous and out.flags.c_contiguous:
            self.fused((_multiple, tuple, 1, True), [out, array], (factor,))
        else:
            super().multiply(array, factor, out)

    def orthonormalise(self, A: Any) -> tuple[Any, Any]:
        from cupyx.scipy.linalg import solve_triangular

        L = self.xp.linalg.cholesky(A.T @ A)
        return solve_triangular(L, A.T, lower=True).T, L.diagonal()

    def fused(self, formula: Any, arrays: list[Any], scalars: Sequence[float]) -> Any:
        assert arrays[0].flags.c_contiguous
        return self._run(fusion.for_cupy, formula, [array.ravel() for array in arrays], scalars)
