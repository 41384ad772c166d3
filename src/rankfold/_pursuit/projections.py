"""Hard steps of an `Alternation`, under a falling limit, until only noise or rounding is left."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rankfold._pursuit.alternation import Alternation

# The limit, in deviations, and the reach, in limits.
_CUT, _REACH = 3.0, 3.0
# A residual under this share of the weakest component is no noise.
_EXACT = 1e-5
# A residual that does not halve in this many steps is neither noise nor about to vanish.
_PATIENCE = 7
# A component is this many times the largest that the residual would give, were it noise.
_CLEAR = 1.25
# While the residual falls to this share or less in a step, it is not yet noise.
_FALLING = 0.8
# Until then, a new component is at least this share of the last.
_LIKE = 0.25
# Past this share of the short side, a fit has too much freedom to tell errors from signal.
MOST_RANK = 0.25


class Settled(NamedTuple):
    """The deviation of the cells that were kept, their share, and the limit that kept them.

    `even` says that those cells are about Gaussian, and `exact` that they are rounding.
    """

    noise: float
    share: float
    limit: float
    even: bool
    exact: bool


def project(
    fit: Alternation, observed: int, steps: Iterable[int], accuracy: float
) -> Settled | None:
    """Find the rank too. None if it grows too high or without end, or if the steps run out.

    An exact fit is taken to `accuracy`, as a share of a typical cell.
    """
    (m, n), limit, noises = fit.M.shape, math.inf, [math.inf] * _PATIENCE
    floor = max(accuracy, 2 * float(np.finfo(fit.M.dtype).eps))
    for _ in steps:
        rank, stride, spread = len(fit.s), fit.stride, fit.spread()
        if not (limit := max(_CUT * spread, fit.lag(limit), floor * fit.typical)):
            return None
        seen = fit.step(limit, _REACH)
        share = seen.cells / observed
        before, noise = noises[-1], limit * math.sqrt(seen.squares / max(seen.cells, 1))
        noises.append(noise)
        edge = stride * noise * math.sqrt(seen.cells / fit.M.size) * (m**0.5 + n**0.5)
        sigma, falling = fit.spectrum.sigma, noise < _FALLING * before or fit.moved > spread
        clear = int(np.count_nonzero(sigma > max(_CLEAR * edge, 10 * floor * sigma[0])))
        if falling:
            # The fit's own error passes for weak components, which then shrink. A real one will
            # halt the fall.
            shrunk = np.flatnonzero(sigma[:rank] < 0.6 * fit.s)
            like = int(np.count_nonzero(sigma > _LIKE * sigma[max(rank - 1, 0)]))
            clear = min(clear, like, *shrunk.tolist())
        fit.s = sigma[:clear]
        if not 0 < clear <= MOST_RANK * n or share < 0.4 or 2 * noise > noises[-1 - _PATIENCE]:
            return None
        halted = fit.searching and not falling
        fit.searching = not (clear == rank and noise < min(before / 2, 0.02 * fit.typical))
        if clear == rank and (halted or noise <= floor * fit.typical):
            even = 0.75 * spread < noise < 1.15 * spread
            return Settled(
                noise,
                share,
                limit,
                even,
                noise * fit.M.size**0.5 <= max(_EXACT * fit.s[-1], 4 * floor * fit.s[0]),
            )
    return None
