"""The automatic rank of an operator too large to read whole, from a smaller matrix like it."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from rankfold._approximate.operator import PROBES, Operator
from rankfold._approximate.rank_choice import WIDEST, RankChoice, choose_rank

_CELLS = 2**23


def choose_by_sketch(A: Operator, kind: type[np.floating], rng: np.random.Generator) -> RankChoice:
    """Add up rows, and columns, in random groups with random signs, and choose from the sums.

    That keeps strong components and their number, and raises the noise under weak ones.
    """
    if not A.total:
        return choose_rank(np.zeros((1, 1)))
    right = _grouping(A.shape[1], WIDEST, rng)
    left = _grouping(A.shape[0], _CELLS // right.shape[0], rng)
    firsts = range(0, right.shape[0], PROBES)
    sketch = np.hstack([left @ A.times(right[j : j + PROBES].toarray().T) for j in firsts])
    choice = choose_rank(sketch.astype(kind, copy=False))
    if not choice.equalised:
        spectrum, threshold = choice.spectrum * A.scale, choice.threshold * A.scale
        choice = replace(choice, spectrum=spectrum, threshold=threshold)
    if sketch.shape == A.shape:
        return choice
    caveat = "That was judged on a {:,} × {:,} random sketch, which can hide weak components."
    return replace(choice, reason=f"{choice.reason} {caveat.format(*sketch.shape)}")


def _grouping(length: int, most: int, rng: np.random.Generator) -> csr_array:
    groups = rng.permutation(length) % most
    return csr_array((rng.choice([-1.0, 1.0], length), (groups, np.arange(length))))
