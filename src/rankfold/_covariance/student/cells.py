"""Which cells of a row are bad, and how far the row lies without them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from rankfold._covariance.student.gaps import Conditioned, condition
from rankfold._covariance.tails import Tails
from rankfold._engine.blocks import sum_blocks
from rankfold._stats.cell_test import judge_cells
from rankfold._stats.quantiles import column_quantiles
from rankfold._stats.sampling import sample

# A cell this many deviations from the rest of its row is set aside however heavy the rows' tails,
# and one this many even where columns jump by themselves, as stocks do.
GROSS, _JUMP = 8.0, 10.0
_SCORED = 20_000
_NORMAL_MEDIAN = float(special.ndtri(0.75))


class CellRule(NamedTuple):
    """A cell is bad beyond `cut` deviations. A row with over `allowance` of them is bad itself."""

    cut: float
    allowance: int


class Verdicts(NamedTuple):
    """Each row's `bad` cells, and its squared distance as if it had every cell."""

    bad: np.ndarray
    squares: np.ndarray


def judge_rows(
    Z: np.ndarray,
    mean: np.ndarray,
    P: np.ndarray,
    deviations: np.ndarray,
    tails: Tails,
    rule: CellRule,
) -> Verdicts:
    """Judge rows under a `mean` and a precision P. The `deviations` are the columns' own."""

    def step(block: np.ndarray, bad: np.ndarray, squares: np.ndarray) -> None:
        bad[...], squares[...] = _judge_centred(block - mean, P, deviations, tails, rule)

    verdicts = Verdicts(np.empty(Z.shape, bool), np.empty(len(Z)))
    sum_blocks(step, [Z, *verdicts], min_rows=max(len(P), 128))
    return verdicts


def _judge_centred(
    X: np.ndarray, P: np.ndarray, deviations: np.ndarray, tails: Tails, rule: CellRule
) -> Verdicts:
    """The test of a cell costs p² for each that it sets aside, so it is spared the rows whose
    verdict is plain from one product with P.
    """
    bad, zero = gross_cells(X / deviations), np.zeros(len(P))
    shown = np.where(bad, np.nan, X)
    filled, squares, _ = condition(shown, zero, P)
    counts = np.count_nonzero(shown == shown, axis=1)
    roots, (rows, columns) = np.sqrt(P.diagonal()), np.nonzero(bad)
    largest = np.abs(filled @ (P / roots)).max(axis=1) ** 2
    others = tails.freedom * tails.scale + (squares - largest).clip(0)
    variances = others / np.maximum(tails.freedom + counts - 1, 1)
    # Gaps make these scores too small for the cells shown, and too large for those set aside.
    unsure = largest > (0.75 * rule.cut) ** 2 * variances
    errors = (X[rows, columns] - filled[rows, columns]) * roots[columns]
    unsure[rows[errors**2 < (1.5 * rule.cut) ** 2 * variances[rows]]] = True
    if unsure.any():
        test = judge_cells(X[unsure], P / tails.scale, tails.freedom, rule.cut)
        bad[unsure] = ~test.kept & ~np.isnan(X[unsure])
        squares[unsure], counts[unsure] = test.distances * tails.scale, test.kept.sum(axis=1)
    if (spoilt := bad.sum(axis=1) > rule.allowance).any():
        squares[spoilt] = condition(X[spoilt], zero, P).squares
        counts[spoilt] = np.count_nonzero(~np.isnan(X[spoilt]), axis=1)
    return Verdicts(bad, tails.as_whole(squares, counts - (len(P) - tails.cells)))


def gross_cells(Z: np.ndarray, limit: float = GROSS) -> np.ndarray:
    """The cells, in their columns' deviations, that stand out from their own row too."""
    sizes = np.abs(Z)
    gross = sizes > limit
    rows = np.flatnonzero(gross.any(axis=1))
    sizes = sizes[rows].clip(max=1e30).astype(np.float32)
    gross[rows] &= sizes > limit / _NORMAL_MEDIAN * column_quantiles(sizes.T, 0.5)[:, np.newaxis]
    return gross


def cell_cut(seen: Conditioned, shown: np.ndarray, P: np.ndarray, tails: Tails, size: int) -> float:
    """The score that `size` good cells reach one time in twenty, by their tails or the rows'."""
    rows, chance = sample(len(shown), max(_SCORED // len(P), 1)), 0.05 / size
    squares = (seen.filled[rows] @ P) ** 2 / P.diagonal()
    others = (seen.squares[rows, np.newaxis] - squares).clip(0) + tails.freedom * tails.scale
    squares *= (tails.freedom + shown[rows].sum(axis=1, keepdims=True) - 1) / others
    own = Tails.of(np.sort(np.append(squares[shown[rows]], 1)), 1).limit(chance)
    usual = Tails(1, tails.freedom + tails.cells - 1, 1.0).limit(chance)
    return min(min(math.sqrt(usual), GROSS) * math.sqrt(max(own / usual, 1)), _JUMP)


def allowance(bad: np.ndarray) -> int:
    """How many bad cells a row can hold by chance, if they fall as they do in most columns."""
    n, p = bad.shape
    counts = np.sort(bad.sum(axis=0))[: math.ceil(0.6 * p)]
    expected = p * (counts[-1] + 1) / n
    return int(np.clip(np.ceil(special.pdtrik(0.999, expected)), 1, max((p - 1) // 2, 1)))
