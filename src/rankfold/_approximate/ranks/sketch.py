"""The automatic rank of an operator too large to read whole, from a smaller matrix like it."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from rankfold._approximate.operator import PROBES, Operator
from rankfold._approximate.rank_choice import RankChoice, choose_rank
from rankfold._approximate.ranks.whole import WIDEST
from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import sum_blocks

_CELLS = 2**23


def choose_by_sketch(A: Operator, kind: type[np.floating], rng: np.random.Generator) -> RankChoice:
    """Add up rows, and columns, in random groups with random signs, and choose from the sums.

    That keeps strong components and their number, and raises the noise under weak ones.
    """
    if not A.total:
        return choose_rank(np.zeros((1, 1)))
    (m, n), height = A.shape, min(_CELLS // min(A.shape[1], WIDEST), A.shape[0])
    right = _grouping(*_draw(n, WIDEST, rng), min(n, WIDEST))
    left, parts = _draw(m, height, rng), []
    for first in range(0, right.shape[0], PROBES):
        product = A.times(right[first : first + PROBES].toarray().T)
        parts.append(sum_blocks(_group_rows, [product, *left], height, min_rows=16 * height))
    sketch = np.hstack(parts)
    # Columns that were added up here say nothing of sums in A.
    choice = choose_rank(sketch.astype(kind, copy=False), leading=True, derived=n <= WIDEST)
    if not choice.equalised:
        spectrum, threshold = choice.spectrum * A.scale, choice.threshold * A.scale
        choice = replace(choice, spectrum=spectrum, threshold=threshold)
    if sketch.shape == A.shape:
        return choice
    caveat = "That was judged on a {:,} × {:,} random sketch, which can hide weak components."
    return replace(choice, reason=f"{choice.reason} {caveat.format(*sketch.shape)}")


def _draw(length: int, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return rng.permutation(length) % most, rng.choice([-1.0, 1.0], length)


def _grouping(groups: np.ndarray, signs: np.ndarray, count: int) -> csr_array:
    return csr_array((signs, (groups, np.arange(len(groups)))), (count, len(groups)))


def _group_rows(block: Any, groups: Any, signs: Any, count: int) -> np.ndarray:
    grouping = _grouping(fetch(groups), fetch(signs), count)
    if isinstance(block, np.ndarray):
        return grouping @ block
    # A device has no sparse product in the standard, so it gathers each group, padded with zeros.
    firsts, ends = grouping.indptr[:-1, np.newaxis], grouping.indptr[1:, np.newaxis]
    members = firsts + np.arange((ends - firsts).max())
    inside, members = members < ends, np.minimum(members, len(block) - 1)
    rows = block[grouping.indices[members].ravel().astype(np.int64)].reshape(*members.shape, -1)
    return (rows * (grouping.data[members] * inside)[..., np.newaxis]).sum(axis=1)
