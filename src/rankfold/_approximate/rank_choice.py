"""The one rank chooser: the exact rank where there is one, else what stands clear of the noise.

`top_spectrum.py` tries the leading singular values first, `whole_spectrum.py` reads them all, and
`threshold.py` has the rule that cuts them. Here are the choice between those, and the inputs that
need more: filled tables, operators too large to read, and matrices with hardly any cells.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._approximate.operators import PROBES, Operator
from rankfold._approximate.threshold import RankChoice, RankEstimate
from rankfold._approximate.top_spectrum import estimate_from_top
from rankfold._approximate.whole_spectrum import WIDEST, Rules, estimate_from_whole
from rankfold._core.elsewhere import each_block, fetch
from rankfold._core.matrix import largest_cell
from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._engine.linalg import binary_scale, sum_of_squares, sum_tall
from rankfold._engine.places import in_memory
from rankfold._stats.sampling import sample_rows

__all__ = ["RankChoice", "choose_rank", "rank_for_error"]

# A component this many times the largest that a model's noise would give is certain.
_CLEAR = 2.0
# Predictions end at a solver's tolerance. Noise of this share of each column's deviation covers
# their errors, which would otherwise pass for components in a table that has no noise of its own.
_FILL_PRECISION = 1e-5
# The rank of a table with gaps nearly always repeats by the second estimate.
_MOST_ROUNDS = 5

# A sketch holds at most this many cells.
_SKETCH_CELLS = 2**23

# Random cells hold no block with three in each row and column until there are 1.67 for each row
# or column: the threshold of a random graph's 3-core. Below that, such a block is structure.
_BLOCK, _SCATTERED = 3, 1.5
# Random cells are all peeled away in far fewer rounds.
_PEELS = 50


def choose_rank(
    X: Any,
    *,
    center: bool = False,
    known: np.ndarray | None = None,
    noise: float | None = None,
    leading: bool = False,
    derived: bool = True,
    gram: Callable[[], np.ndarray] | None = None,
) -> RankChoice:
    """Choose the rank of the signal in a dense matrix of finite cells, in any place.

    Parameters
    ----------
    center
        Take the column means off first.
    known
        For a filled table in memory, which cells were observed. The others hold predictions.
    noise
        The deviation that a model of X leaves in a cell. It shows signal that fills over half of
        the spectrum. Any other rank is then held to half.
    leading
        Count the leading singular vectors of X itself that it takes to hold the signal. Noisy
        columns or rows can make those more than the signal's rank. In a few columns, every
        correlation then counts as signal.
    derived
        Leave out the columns or rows that copy or add up others.
    gram
        Gives the Gram matrix on X's short side, after any centring, if the caller needs it too.
    """
    if known is not None and known.all():
        known = None
    if known is not None:
        (X, known), gram = _informative(X, known), None
    Y, scale, rounding = _working_copy(X, center)
    if known is not None:
        blur = _FILL_PRECISION * Y.std(axis=0)
        Y = Y + blur * np.random.default_rng(0).uniform(-1, 1, Y.shape)
    wide = len(Y) < Y.shape[1]
    Y, constraints = (Y.T, (0, center)) if wide else (Y, (center, 0))
    # Centring a few rows spreads each one's noise over the others.
    rules = Rules(rounding, derived, shared=leading and not constraints[1])

    def read(Y: Any) -> RankEstimate:
        top = estimate_from_top(Y)
        # Only a whole spectrum shows how far down the unweighted components the signal lies.
        if top and not (leading and top.for_unweighted() is not top.choice):
            return top
        return estimate_from_whole(Y, rules, constraints, gram if scale == 1 else None)

    estimate = read(Y)
    if noise is not None and (choice := _above_model(estimate.values, noise / scale, Y.shape)):
        return _in_units(choice, scale)
    if known is not None:
        estimate = _through_gaps(Y, known.T if wide else known, estimate, read)
    choice = _in_units(estimate.for_unweighted() if leading else estimate.choice, scale)
    return choice if noise is None else replace(choice, rank=min(choice.rank, Y.shape[1] // 2))


def _working_copy(X: Any, center: bool) -> tuple[Any, float, float]:
    """X / scale in float64, centred if asked; that scale; and the norm of its rounding errors.

    It is X itself where that will do, so it must not be written to.
    """
    scale, squares = 1.0, sum_tall(_squares, [X], 1.0)
    if not 1e-20 < squares < 1e30:
        scale = binary_scale(max(each_block(X, largest_cell)))
        squares = sum_tall(_squares, [X], scale)
    rounding = math.sqrt(squares) * np.finfo(X.dtype).eps
    if not center and scale == 1 and X.dtype == np.float64:
        return X, scale, rounding
    # Taking the first row off first makes a constant column vanish exactly.
    Y, first = allocate(X), fetch(X, np.arange(1)).astype(np.float64) / scale * center
    sums = sum_tall(_rescale, [X, Y], scale, first, writes=[Y])
    if center:
        Y -= sums / len(Y)
    return Y, scale, rounding


@np.errstate(over="ignore")
def _squares(X: Any, scale: float) -> float:
    return float(sum_of_squares(X if scale == 1 else X / scale))


def _rescale(X: Any, out: Any, scale: float, first: np.ndarray) -> Any:
    np.divide(X, scale, out=out, dtype=np.float64)
    out -= first
    return np.ones(len(out)) @ out


def _in_units(choice: RankChoice, scale: float) -> RankChoice:
    if choice.equalised:
        return choice
    return replace(choice, spectrum=choice.spectrum * scale, threshold=choice.threshold * scale)


def _above_model(s: np.ndarray | None, noise: float, shape: tuple[int, ...]) -> RankChoice | None:
    """The noise is otherwise measured on the lower half of the spectrum, where signal hides it."""
    if s is None:
        return None
    edge = math.hypot(_CLEAR * noise * sum(map(math.sqrt, shape)), 3e-7 * s[0])
    if (clear := int(np.sum(s > edge))) < shape[1] // 2:
        return None
    return RankChoice(clear, f"{clear} components stand clear of the model's noise.", s, edge)


def _informative(X: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A bounded sample of the rows, without any row or column that is all prediction."""
    rows = sample_rows(X.shape)
    X, known = fetch(X, rows), fetch(known, rows)
    cells = np.ix_(known.any(axis=1), known.any(axis=0))
    return (X[cells], known[cells]) if known.any() else (X, ~known)


def _through_gaps(
    Y: np.ndarray,
    known: np.ndarray,
    estimate: RankEstimate,
    read: Callable[[np.ndarray], RankEstimate],
) -> RankEstimate:
    """Predictions confirm every component of the model that made them, so they are not read.

    The counted components stand in for them. To those is added what the known cells have left,
    divided by the chance of being known: on average that is the whole table, with more noise.
    """
    chance = np.outer(known.mean(axis=1), known.mean(axis=0) / known.mean())
    gain = known / np.minimum(chance, 1)
    # More components than half of a row's known cells would leave too little of them to read.
    ranks = [min(estimate.choice.rank, int(known.sum() / len(Y)) // 2)]
    while estimate.choice.equalised and len(ranks) <= _MOST_ROUNDS:
        directions = estimate.vectors()[:, : ranks[-1]] * estimate.weights[:, np.newaxis]
        scores = np.linalg.qr(Y[:, estimate.columns] @ directions).Q
        signal = scores @ (scores.T @ Y)
        estimate = read(signal + gain * (Y - signal))
        if estimate.choice.rank in ranks:
            break
        ranks.append(estimate.choice.rank)
    return estimate


def rank_for_error(s: np.ndarray, beyond: float, error: float) -> RankChoice:
    """The smallest rank within a relative `error`, from leading values and the norm `beyond`."""
    total = math.hypot(beyond, *s) or 1.0
    left = (beyond / total) ** 2 + np.cumsum((s[::-1] / total) ** 2)
    rank = int(np.sum(left > error**2))
    reason = f"It is the smallest rank with a relative error within {error:g}."
    if beyond > error * total:
        reason = f"No rank that was reached has a relative error within {error:g}."
    return RankChoice(
        rank, reason, s, float(s[max(rank - 1, 0) : rank + 1].mean()) if rank else 0.0
    )


def choose_by_sketch(A: Operator, kind: type[np.floating], rng: np.random.Generator) -> RankChoice:
    """Add up rows, and columns, in random groups with random signs, and choose from the sums.

    This CountSketch is for an operator too large to read whole. It keeps strong components and
    their number, and raises the noise under weak ones.
    """
    if not A.total:
        return choose_rank(np.zeros((1, 1)))
    (m, n), height = A.shape, min(_SKETCH_CELLS // min(A.shape[1], WIDEST), A.shape[0])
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


def _grouping(groups: np.ndarray, signs: np.ndarray, count: int) -> Any:
    from scipy.sparse import csr_array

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


def unless_scattered(choice: RankChoice, X: Any) -> RankChoice:
    """Rank 0 in place of a count of components, if X has a cell or two in each row and column.

    Such a matrix has no noise level to measure, and every chance group of cells would be counted.
    """
    if not (choice.equalised and choice.rank and _is_scattered(X)):
        return choice
    reason = (
        "No component can be told from chance, because the rows and columns hold only a cell or "
        "two each. To compress the matrix anyway, give a rank or an error."
    )
    return replace(choice, rank=0, reason=reason, threshold=float(choice.spectrum[0]))


def _is_scattered(X: Any) -> bool:
    if not (in_memory(X) and hasattr(X, "nonzero")):
        return False
    most = _SCATTERED * sum(X.shape)
    # A few rows of an ordinary matrix are enough to show that it is none.
    parts = X[: int(2 * most / X.shape[1]) + 1], X
    if any((part != 0).sum() > most for part in parts):
        return False
    rows, columns = X.nonzero()
    if len(rows) > _SCATTERED * (len(np.unique(rows)) + len(np.unique(columns))):
        return False
    for _ in range(_PEELS):
        kept = np.minimum(np.bincount(rows)[rows], np.bincount(columns)[columns]) >= _BLOCK
        rows, columns = rows[kept], columns[kept]
    return not len(rows)
