"""The rank from a whole spectrum: exact where it is, else what stands clear of the noise.

Noise of variance x_i y_j in cell (i, j) is first evened out by the Dyson equaliser (Landa and
Kluger), which estimates x and y from the ridge leverages of the rows and of the columns.

Columns that copy or add up others lower the rank of a table, and it is as noisy as ever, so they
are left out. What tells them from a table of low rank is the way that one column follows from the
others: from a few of them, or in equal parts, and not from all in parts of every size.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from rankfold._approximate.threshold import (
    MOST_SIGNAL,
    RankChoice,
    RankEstimate,
    at_least_one,
    at_least_shared,
    cut_spectrum,
    steep_drop,
    with_measured,
)
from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._engine.linalg import sum_tall, thin_qr
from rankfold._engine.places import in_memory

EXACT = "The matrix has rank {} exactly: its other singular values are rounding."
# A whole spectrum is slow to find beyond this short side.
WIDEST = 1500
# Fewer singular values than this say nothing about the shape of the noise.
_FEWEST_VALUES = 5
# A copy that was rounded agrees with its source a hundred times better than noise would.
_ROUNDED = 0.01

# With more copies than this of the average column, the copying is what the table is made of.
MOST_COPIES = 5


class Rules(NamedTuple):
    """The norm of the matrix's `rounding` errors; whether to leave out `derived` columns or rows,
    and whether a few columns' `shared` patterns all count.
    """

    rounding: float
    derived: bool
    shared: bool


def estimate_from_whole(
    Y: Any,
    rules: Rules,
    constraints: tuple[int, int] = (0, 0),
    gram: Callable[[], np.ndarray] | None = None,
) -> RankEstimate:
    """Y is tall, and `gram` gives YᵀY. Centring has tied its rows, or its columns, by one of the
    `constraints`.
    """
    # Rows and columns of zeros say nothing, so the sides are counted without them.
    rows, live = sum_tall(_count_live, [Y])
    if not rows:
        return _without_vectors(RankChoice(0, "The matrix does not vary.", np.zeros(1), 0.0))
    short, long = sorted([int(rows), int(live.sum())])
    most = int(min(rows - constraints[0], live.sum() - constraints[1]))
    products = gram() if gram else sum_tall(lambda b: b.T @ b, [Y])
    s, Vt = _right_svd(Y, products, most)
    s, floor = s[:short], 2 * rules.rounding + 8 * math.sqrt(long) * np.finfo(float).eps * s[0]
    exact = int(np.sum(s > floor))
    if exact >= max(_FEWEST_VALUES, most / (1 + MOST_COPIES)):
        equalised = _DysonEqualiser(Y, s[:exact], Vt[:exact], live)
        estimate = _without_derived(equalised, most, long, rules) if rules.derived else None
        choice = estimate.choice if estimate else cut_spectrum(equalised.spectrum[:exact], long)
        if not estimate and (exact >= most or (choice.rank and exact > MOST_SIGNAL * most)):
            if rules.shared:
                choice = at_least_shared(choice, equalised.gram[np.ix_(live, live)], long)
            estimate = RankEstimate(
                choice, s, equalised.weights, equalised.vectors, lambda: Vt[:exact].T
            )
        if estimate and rules.shared and not choice.rank:
            return replace(estimate, choice=at_least_one(choice, products, long))
        if estimate:
            return estimate
    reason = EXACT.format(exact)
    if exact >= most:
        reason = "The matrix is too small to tell signal from noise, so every component is kept."
    return _without_vectors(RankChoice(exact, reason, s, floor))


def _without_vectors(choice: RankChoice) -> RankEstimate:
    none = partial(np.empty, (0, 0), True)
    return RankEstimate(choice, choice.spectrum, np.empty(0), none, none)


def _count_live(block: Any) -> tuple[Any, Any]:
    live = block != 0
    return live.any(axis=1).sum(), live.any(axis=0)


def _right_svd(Y: Any, gram: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The singular values and right vectors of a tall matrix, the first `count` accurately."""
    values, vectors = np.linalg.eigh(gram)
    if values[-count] > 1e-11 * values[-1]:
        return np.sqrt(values[: -count - 1 : -1]), vectors.T[: -count - 1 : -1]
    return np.linalg.svd(np.linalg.qr(Y, mode="r") if in_memory(Y) else thin_qr(Y)[1])[1:]


class _DysonEqualiser:
    """Y with its rows and its `live` columns scaled to a common noise level, as a Gram matrix."""

    def __init__(self, Y: Any, s: np.ndarray, Vt: np.ndarray, live: np.ndarray) -> None:
        self.Y, self.live, self.rank = Y, live, len(s)
        self._model = Vt, 1 / (s**2 + np.median(s) ** 2)
        self.weights = np.where(live, _weights((s**2 * self._model[1]) @ np.square(Vt)), 1)
        self.gram = gram = sum_tall(_weighted_gram, [Y], *self._model)
        gram *= np.outer(self.weights, self.weights)
        spectrum = np.sqrt(np.maximum(np.linalg.eigvalsh(gram)[::-1], 0))
        # Weights many digits apart can leave most of the values below the Gram matrix's rounding.
        spectrum = np.maximum(spectrum, 1e-8 * spectrum[0])
        self.spectrum = spectrum / np.median(spectrum[: self.rank])
        self.vectors = cache(lambda: np.linalg.eigh(gram).eigenvectors[:, ::-1])

    def underived_columns(self, rank: int, slack: float) -> np.ndarray | None:
        kept = underived(self.vectors()[self.live, :rank].T, self.weights[self.live], slack)
        return None if kept is None else np.flatnonzero(self.live)[kept]

    def underived_rows(self, rank: int, slack: float) -> np.ndarray | None:
        Y = fetch(self.Y)
        weights = _row_weights(Y, *self._model)
        scores = Y @ (self.vectors()[:, :rank] * self.weights[:, np.newaxis])
        return underived(np.linalg.qr(scores * weights[:, np.newaxis]).Q.T, weights, slack)


def _without_derived(
    equalised: _DysonEqualiser, most: int, long: int, rules: Rules
) -> RankEstimate | None:
    """The estimate without copies and sums, if those are why the spectrum ends in a steep drop."""
    Y, spectrum = equalised.Y, equalised.spectrum[:most]
    first, steps = math.ceil(most / (1 + MOST_COPIES)), spectrum[1:] / spectrum[:-1]
    steep = first + np.flatnonzero(steps[first - 1 : equalised.rank] < _ROUNDED)
    rank = int(steep[-1]) if steep.size else steep_drop(spectrum[: equalised.rank], long)
    if rank < _FEWEST_VALUES:
        return None
    slack, rest = min(math.sqrt(steps[rank - 1]), 0.05), None
    if (columns := equalised.underived_columns(rank, slack)) is not None:
        rest = map_blocks(lambda block: block[:, columns], [Y], out=allocate(Y, rank))
    elif len(Y) <= (1 + MOST_COPIES) * rank:
        rows = equalised.underived_rows(rank, slack)
        rest = None if rows is None else fetch(Y, rows).T
    if rest is None or not (estimate := estimate_from_whole(rest, rules)).choice.equalised:
        return None
    # Blocks of equal cells are copies too. Where most are, it takes plain signal to infer noise.
    if 2 * rank <= most and estimate.choice.spectrum[0] < 2 * estimate.choice.threshold:
        return None
    note = f"Columns or rows that copy or add up others were left out, which left {rank}."
    choice = replace(estimate.choice, reason=f"{estimate.choice.reason} {note}")
    if columns is not None:
        if rules.shared and not steep.size:
            choice = with_measured(choice, equalised.gram, columns, long)
        return replace(estimate, choice=choice, values=None, columns=columns[estimate.columns])
    return _turned(replace(estimate, choice=choice), rest)


def _turned(estimate: RankEstimate, rest: np.ndarray) -> RankEstimate:
    """The same components as vectors of the other side, which gets no weights."""
    rest, weights = rest[:, estimate.columns], estimate.weights[:, np.newaxis]
    counted = np.linalg.qr(rest @ (estimate.vectors()[:, : estimate.choice.rank] * weights)).Q
    unweighted = np.linalg.qr(rest @ estimate.unweighted()).Q
    return RankEstimate(
        estimate.choice, None, np.ones(len(rest)), lambda: counted, lambda: unweighted
    )


def _weighted_gram(rows: Any, Vt: np.ndarray, damping: np.ndarray) -> Any:
    rows = rows * _row_weights(rows, Vt, damping)[:, np.newaxis]
    return rows.T @ rows


def _row_weights(rows: Any, Vt: np.ndarray, damping: np.ndarray) -> Any:
    return _weights(np.square(rows @ Vt.T) @ damping)


def _weights(leverage: Any) -> Any:
    """A ridge leverage h means a noise variance in proportion to h / (1 − h)."""
    return np.sqrt(np.maximum(1 - leverage, 1e-15) / np.maximum(leverage, 1e-30))


def underived(basis: np.ndarray, weights: np.ndarray, slack: float) -> np.ndarray | None:
    """The positions of the columns from which the rest are derived; None if they are not.

    `basis` has orthonormal rows that span those of a table, whose columns have been multiplied by
    `weights` to even out their noise. A part below `slack` times the largest counts as none.
    """
    from scipy.linalg import qr, solve_triangular

    rank, width = basis.shape
    # A total is noisier than its parts, so in these units pivoting leaves it for last.
    R, order = qr(basis, mode="r", pivoting=True)
    parts = np.abs(solve_triangular(R[:, :rank], R[:, rank:]))
    used = parts > slack * parts.max(axis=0)
    sizes = parts * weights[order[:rank], np.newaxis]
    least, most = sizes.min(0, where=used, initial=np.inf), sizes.max(0, where=used, initial=0)
    plain = (2 * used.sum(axis=0) <= rank) | (least >= (1 - slack) * most)
    return np.sort(order[:rank]) if rank + plain.sum() > MOST_SIGNAL * width else None
