"""The lower bound that a dual point proves, once it is cut to the box and scaled into the ball.

    bound = (<Y, M> − δ ||Y||_F) / max(1, ||Y||₂, ||Y||_F / nu)

That needs an upper bound on ||Y||₂², and an iteration could give only lower ones. G = Y'Y has no
eigenvalue above t just when t I − G has a Cholesky factor, which costs a tenth of the eigenvalues.
"""

from __future__ import annotations

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from rankfold._core.elsewhere import Elsewhere, keep
from rankfold._core.parameters import Saved
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.cells import cellwise, clip, where
from rankfold._engine.tiles import map_tiles
from rankfold._pursuit.program import Program

# Up to this many columns, the eigenvalues cost next to nothing.
CHEAP_WIDTH = 200
# What is set aside, of the room between G's leading eigenvalues and the rest: for the coupling of
# the two, and for rounding in the factor.
_COUPLING, _FACTORING = 0.02, 0.03
# Float32's unit roundoff, and a little more for the terms of second order.
_ROUNDOFF = 1.01 * 2.0**-24


class Bound(NamedTuple):
    """No split costs less than `value`, as the dual point `factor` Y proves."""

    value: Annotated[float, Saved(allow="inf")]
    Y: Annotated[Any, Saved("m n", data=True)]
    factor: float = 1.0

    def point(self) -> Any:
        """That point, in float64. Until it is asked for, Y may take half the memory."""
        if (factor := self.factor) == 1:
            return self.Y
        return map_tiles(lambda Y: Y.astype(np.float64) * factor, [self.Y], dtype=np.float64)


def prove(program: Program, Y: Any, *slacks: float, Vt: Any = None) -> Bound:
    """Cut any tall Y to the box, in place, and give the bound that it proves.

    `slacks` are gaps that would do. A little of one may be given up for a cheaper proof.
    So may a knowledge of `Vt`, the only directions in which Y is near the ball's edge.
    """
    M, (m, n) = program.tall(program.M), Y.shape
    known = Vt is not None and n > CHEAP_WIDTH and not isinstance(Y, Elsewhere)
    V = np.linalg.qr(Vt.T.astype(np.float64))[0] if known else None
    # Y's own precision must hold the box's edge.
    box = np.dtype(Y.dtype).type(program.box)
    box = float(box if float(box) <= program.box else np.nextafter(box, 0 * box))
    sums, H = sum_blocks(_cut, [M, Y], (box, 1 / program.unit), V, writes=[Y])
    inner, squares = sums.tolist()
    top = (V is not None and bound_beside(Y, squares, V, H)) or bound_by_gram(Y, slacks)
    value = inner * program.unit - program.radius * math.sqrt(squares)
    rounding = float(np.finfo(np.float64).eps) * (math.sqrt(m) + n) * max(squares, 1)
    excess = max(1, math.sqrt(top), math.sqrt(squares) / program.nu)
    factor = (value > 0) / (excess * (1 + rounding))
    return Bound(max(value, 0.0) * factor, program.tall(Y), factor)


def _cut(M: Any, Y: Any, scalars: tuple[float, float], V: Any) -> tuple[Any, Any]:
    sums = into_box(Y, M, scalars)
    if V is None:
        return sums, 0.0
    Y = Y.astype(np.float64, copy=False)
    return sums, Y.T @ (Y @ V)


def _into_box(scalars: tuple[float, float], Y: Any, M: Any) -> tuple[Any, tuple[Any, Any]]:
    """Clip Y to ±lam, and to 0 where M is missing. The terms are <Y, M>, scaled, and Y²."""
    (lam, scale), seen = scalars, M == M
    Y = where(seen, clip(Y, lam), 0.0)
    return Y, (where(seen, Y * (M * scale), 0.0), Y * Y)


into_box = cellwise(_into_box)


def bound_by_gram(Y: Any, slacks: tuple[float, ...]) -> float:
    """In float64. The bound may be over 1 by half of a slack."""
    gram = sum_blocks(_gram, [Y], np.float64, min_rows=512)[0]
    for slack in sorted(set(slacks)) if len(gram) > CHEAP_WIDTH else ():
        bound = 1 + slack / 2
        if not isinstance(gram, np.ndarray):
            if gram.spectrum_is_below(bound):
                return bound
        elif _factor(-gram, bound) is not None:
            return bound
    return float(np.linalg.eigvalsh(gram)[-1])


def bound_beside(Y: np.ndarray, squares: float, V: np.ndarray, H: np.ndarray) -> float | None:
    """In half the time, if Y is clearly shorter off the orthonormal V. H = G V, in float64.

    In the basis of V and the rest, G = [[A, B'], [B, C]]. If A + B'B / c <= t and C <= t - c, then
    G <= t. Only the first needs float64. Float32 shows the second, with the worst case of its
    rounding allowed for (Higham, Accuracy and Stability of Numerical Algorithms, 3.5 and 10.3).
    """
    from scipy.linalg.blas import ssyr2k

    n, rank = V.shape
    A = V.T @ H
    B, K = H - V @ A, H - V @ A / 2
    bound = float(np.linalg.eigvalsh(A + B.T @ B / _COUPLING)[-1])
    gram, heights = sum_blocks(_gram, [Y], np.float32, min_rows=max(512, n // 2))
    # This is -C, with zeros along V.
    rest = ssyr2k(1.0, K, V, beta=-1.0, c=gram.T, lower=True, overwrite_c=True).T
    rounding = (max(heights) + len(heights) + 4) * squares + 2 * bound
    rounding += (2 * rank + 4) * 2 * np.linalg.norm(K) * np.sqrt(rank)
    R = _factor(rest, bound - _COUPLING - _FACTORING - _ROUNDOFF * rounding)
    if R is None:
        return None
    R, ones = np.abs(R, out=R), np.ones(n, np.float32)
    error = _ROUNDOFF * (n + 1) * 1.1 * (R @ ones).max() * (ones @ R).max()
    return bound if error <= _FACTORING else None


def _gram(Y: Any, kind: Any) -> tuple[Any, list[int]]:
    Y = Y.astype(kind, copy=False)
    return keep(Y.T @ Y), [len(Y)]


def _factor(matrix: np.ndarray, shift: float) -> np.ndarray | None:
    """The Cholesky factor of matrix + shift I, if it has one, in the matrix's own memory."""
    from scipy.linalg.lapack import get_lapack_funcs

    matrix.flat[:: len(matrix) + 1] += shift
    R, failed = get_lapack_funcs("potrf", [matrix])(matrix.T, lower=True, overwrite_a=True)
    return None if failed else R
