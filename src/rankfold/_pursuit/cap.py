"""Whether nu keeps its cap, judged once, from a rough answer.

The cap keeps noise out of L. But exact recovery needs room in ||Y||_F <= nu for L's and S's own
dual point, and a capped nu takes a quarter of gross errors for noise. So the cap stays only where
the dual point is mostly noise, and looks like it. The limits are from planted problems.
"""

import math
from typing import Any

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._pursuit.program import Program
from rankfold._pursuit.spectrum import Chain, multiply
from rankfold._pursuit.sweep import Step, Sums, read_box

# The gap at which to judge. No tolerance changes it, so none changes nu.
ROUGH = 1e-2
# The most that L and S may take of nu².
_CROWDED = 0.6
# Gaussian noise, cut at the box, has a mean size of 0.8 deviations or more, and no skew.
_EVEN, _SKEW = 0.77, 0.3


def keeps_cap(program: Program, rank: int, blocks: list[Any], chain: Chain, step: Step) -> bool:
    """`blocks` are the tall M, the state W, and the source that `chain` takes to L."""
    totals, powers = sum_blocks(_powers, blocks, chain, step)
    free = Sums(*totals.tolist()).free
    # Each cell of S takes lam². Each component, and one to spare, takes 1, spread over the free
    # cells beyond those that its degrees of freedom use up.
    (m, n), rank = program.M.shape, rank + 1
    freedom = rank * (m + n - rank)
    if free <= freedom:
        return False
    taken = min(program.lam, 1) ** 2 * (program.observed - free)
    taken += rank * (m * n - freedom) / (free - freedom)
    size, mean, square, cube = (float(power) / free for power in powers)
    third, variance = cube - 3 * mean * square + 2 * mean**3, max(square - mean**2, 0)
    noisy = size > _EVEN * math.sqrt(square) and abs(third) < _SKEW * variance**1.5
    return noisy and taken < _CROWDED * program.nu**2


def _powers(M: Any, W: Any, source: Any, chain: Chain, step: Step) -> tuple[Any, tuple[Any, ...]]:
    """A step's sums, and those of the size and the powers of the dual's cells inside the box."""
    C = multiply(source, chain)
    totals = read_box(C, M, W, step)
    C *= abs(C) < (1 - 1e-6) * step.box
    squares = C * C
    return totals, tuple(part.sum(dtype=np.float64) for part in (abs(C), C, squares, squares * C))
