"""The bound that a dual point proves, once it is cut to the box and scaled into the ball."""

import math
from typing import Any, NamedTuple

import numpy as np

from rankfold._core.elsewhere import Elsewhere
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.cells import cellwise, clip, where
from rankfold._engine.tiles import map_tiles
from rankfold._pursuit.program import Program
from rankfold._pursuit.spectral_norm import CHEAP_WIDTH, bound_beside, bound_by_gram


class Bound(NamedTuple):
    """No split costs less than `value`, as the dual point `factor` Y proves."""

    value: float
    Y: Any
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
