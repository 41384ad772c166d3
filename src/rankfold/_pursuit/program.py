"""The convex program: minimise ||L||_* + lam ||S||_1 over the observed cells of M.

With R = M - L - S, and Y in the spectral ball, within ±lam, and 0 where M is missing:

    noise    primal                  dual
    δ >= 0   ||R||_F <= δ            maximise <Y, M> - δ ||Y||_F
    "auto"   + nu ||R||_F            maximise <Y, M>, with ||Y||_F <= nu

lam = inf forbids S, which leaves nuclear-norm completion.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from rankfold._core.elsewhere import Elsewhere
from rankfold._core.errors import InputError
from rankfold._core.parameters import POSITIVE, Saved
from rankfold._core.settings import check_memory, check_number
from rankfold._engine.blocks import copy_blocks, is_mapped, sum_blocks
from rankfold._engine.linalg import binary_scale, norm_and_count


@dataclass(frozen=True, eq=False)
class Program:
    """One instance of the program. NaN marks the missing cells of M.

    `observed` counts the other cells, and `norm` is their Frobenius norm. `nu` is the price of
    the residual; infinite in the forms that bound it instead.
    """

    M: Annotated[Any, Saved("m n", allow="nan", data=True)]
    lam: Annotated[float, Saved(low=POSITIVE, allow="inf")]
    noise: Annotated[float | Literal["auto"], Saved(low=0)]
    observed: Annotated[int, Saved(low=1)]
    norm: Annotated[float, Saved(low=0)]
    nu: Annotated[float, Saved(low=POSITIVE, allow="inf")]

    @classmethod
    def of(cls, M: Any, lam: Any = None, noise: Any = "auto") -> Program:
        """Check the settings, and copy M so that its long side is cut into contiguous blocks."""
        if not isinstance(noise, str):
            noise = check_number("noise", noise, ends="[)")
        elif noise != "auto":
            raise InputError(f'noise must be "auto" or a number of at least 0, not {noise!r}.')
        if lam is not None:
            lam = check_number("lam", lam, ends="(]")
        if not (is_mapped(M) or isinstance(M, Elsewhere)):
            check_memory(
                M.size * (2 * M.itemsize + 12),
                f"Pursuit on a {M.shape[0]:,}×{M.shape[1]:,} matrix",
                "Save it as .npy and pass np.load(path, mmap_mode='r'), to work from the disk.",
            )
        wide = len(M) < M.shape[1]
        M = M.T if wide else M
        # A copy shields the result from later edits. A file or a cluster's chunks need none.
        if not (M.immutable if isinstance(M, Elsewhere) else is_mapped(M) and M.flags.c_contiguous):
            M = copy_blocks(M, M.dtype)
        norms, observed = sum_blocks(norm_and_count, [M])
        if not observed:
            raise InputError("Every cell is missing, so there is nothing to fit.")
        if lam is None:
            # 1/sqrt(max(m, n)), with the long side counted in observed cells.
            lam = math.sqrt(M.shape[1] / max(observed, M.shape[1]))
        nu = min(_noise_edge(*M.shape), _full_price(M.shape)) if noise == "auto" else math.inf
        return cls(M.T if wide else M, lam, noise, int(observed), math.hypot(*norms), nu)

    def at_full_price(self) -> Program:
        """The same program with nu uncapped; itself, if nu has no cap."""
        full = _full_price(self.M.shape)
        return replace(self, nu=full) if self.nu < full else self

    @property
    def radius(self) -> float:
        """The bound δ on the residual; 0 in the square-root form, which prices it instead."""
        return 0.0 if isinstance(self.noise, str) else self.noise

    @property
    def box(self) -> float:
        """lam, kept finite. No dual point has a cell above 1, so past that it is as if infinite."""
        return self.lam if self.lam <= 1 else 1e12

    @property
    def wide(self) -> bool:
        return len(self.M) < self.M.shape[1]

    def tall(self, matrix: Any) -> Any:
        """Turn a matrix of M's shape so that it is tall, or turn it back."""
        return matrix.T if self.wide else matrix

    def tall_factors(self, U: Any, Vt: Any) -> tuple[Any, Any]:
        """As `tall`, for the two factors of such a matrix."""
        return (Vt.T, U.T) if self.wide else (U, Vt)

    @property
    def unit(self) -> float:
        """A power of two near M's norm, in which squares stay in range."""
        return binary_scale(self.norm)


def _full_price(shape: tuple[int, ...]) -> float:
    """Zhang, Yan and Wright's nu, for square-root pursuit."""
    return math.sqrt(min(shape) / 2)


def _noise_edge(m: int, n: int) -> float:
    """A little under the nu at which pure noise, scaled to ||Y||_F = nu, leaves the spectral ball.

    Above it L fits noise, at a high rank and many times the cost.
    """
    return 0.95 * math.sqrt(m * n) / (math.sqrt(m) + math.sqrt(n))
