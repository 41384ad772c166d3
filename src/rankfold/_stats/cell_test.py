"""The test of each cell against the rest of its row, for rows with a Student or Gaussian law.

With precision P, cell j differs from what the others predict by (Px)_j / P_jj. The cell that
differs most is set aside and the rest are tested again, for one bad cell smears over its row.
Of that path, the step is kept at which "these cells are wrong" explains the row best.
"""

from typing import Any, NamedTuple

import numpy as np

from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import inner, kernel

# A lone cell this many deviations from the rest of its row is set aside.
CUT = 3.3
# Past this many degrees of freedom, Student's law is the Gaussian.
_GAUSSIAN = 1e6
# The path is given up once it explains the row this much worse, in logarithms, than its best step.
_HOPELESS = 20.0


class CellTest(NamedTuple):
    """Rows against their law. No row reads another.

    `expected` is each cell as the kept cells of its row predict it, and `deviations` the error to
    expect of that, which is greater in a wild row. `scores` is the actual error over it, and NaN in
    a gap. `kept` is False for the gaps and the cells set aside. `distances` is each row's squared
    Mahalanobis distance over its kept cells, and `costs` minus its log-likelihood, up to a term
    that depends on its gaps alone. `doubt` sums the covariances of the cells that are not kept.
    """

    scores: np.ndarray
    expected: np.ndarray
    deviations: np.ndarray
    kept: np.ndarray
    distances: np.ndarray
    costs: np.ndarray
    doubt: np.ndarray


def judge_cells(
    X: np.ndarray, precision: np.ndarray, tails: float = np.inf, cut: float = CUT
) -> CellTest:
    """Test centred rows, with gaps, whose scatter is the inverse of `precision`.

    `tails` is the law's degrees of freedom. At most half of a row's cells are set aside.

    >>> precision = np.linalg.inv(0.01 * np.eye(4) + 1)
    >>> test = judge_cells(np.array([[2.0, 2, -1, 2]]), precision)
    >>> test.kept.tolist(), test.expected.round(1).tolist()
    ([[True, True, False, True]], [[2.0, 2.0, 2.0, 2.0]])
    """
    X = np.ascontiguousarray(X, np.float64).clip(-1e100, 1e100)
    expected, deviations = np.empty((2, *X.shape))
    kept, figures = np.empty(X.shape, bool), np.empty((len(X), 2))
    law = np.ascontiguousarray(precision, np.float64), float(min(tails, _GAUSSIAN)), float(cut)
    doubt = sum_blocks(_judge_block, [X, expected, deviations, kept, figures], *law, effort=4)
    scores = (X - expected) / deviations
    return CellTest(scores, expected, deviations, kept, figures[:, 0], figures[:, 1], doubt)


def _judge_block(X: np.ndarray, *rest: Any) -> np.ndarray:
    n = X.shape[1]
    doubt = np.zeros((n, n))
    rest += doubt, np.empty((2, n, n)), np.empty((4, n)), np.empty(n, np.intp)
    _judge_rows(X, *rest)
    return doubt


@kernel
def _judge_rows(
    X: np.ndarray, expected: np.ndarray, deviations: np.ndarray, kept: np.ndarray,
    figures: np.ndarray, P: np.ndarray, tails: float, cut: float,
    doubt: np.ndarray, squares: np.ndarray, work: np.ndarray, aside: np.ndarray,
) -> None:  # fmt: skip
    n = X.shape[1]
    C, inverse = squares[0], squares[1]
    pull, diagonal, steps = work[0], work[1], work[2]
    for i in range(len(X)):
        x, held, gaps = X[i], kept[i], 0
        for j in range(n):
            held[j] = x[j] == x[j]
            if not held[j]:
                _set_aside(P, C, aside, gaps, j)
                gaps += 1
        count = best = gaps
        gain = most = 0.0
        distance = _condition(x, held, P, C, aside, count, work)
        cost = (tails + n - gaps) / 2 * np.log1p(distance / tails)
        while 2 * (count + 1 - gaps) <= n - gaps + (n - gaps == 1) and gain > most - _HOPELESS:
            worst, largest = -1, cut * cut
            for j in range(n):
                if held[j] and pull[j] ** 2 > largest * diagonal[j]:
                    worst, largest = j, pull[j] ** 2 / diagonal[j]
            if worst < 0:
                break
            held[worst] = False
            _set_aside(P, C, aside, count, worst)
            count += 1
            distance = _condition(x, held, P, C, aside, count, work)
            freedom = tails + n - count
            gain += _surprise(largest * freedom / (tails + distance), freedom)
            gain -= _surprise(cut * cut, freedom)
            if gain > most:
                best, most = count, gain
        if best < count:
            for a in range(best, count):
                held[aside[a]] = True
            distance = _condition(x, held, P, C, aside, best, work)
        figures[i, 0], figures[i, 1] = distance, cost - most
        freedom = tails + n - best
        for j in range(n):
            if held[j]:
                others = max(distance - pull[j] ** 2 / diagonal[j], 0.0)
                expected[i, j] = x[j] - pull[j] / diagonal[j]
                deviations[i, j] = np.sqrt((tails + others) / (freedom - 1) / diagonal[j])
        _invert(C, aside, best, inverse)
        for a in range(best):
            value = 0.0
            for c in range(a, best):
                value -= inverse[a, c] * steps[c]
            expected[i, aside[a]] = value
            for b in range(best):
                covariance = 0.0
                for c in range(max(a, b), best):
                    covariance += inverse[a, c] * inverse[b, c]
                doubt[aside[a], aside[b]] += covariance
                if a == b:
                    deviations[i, aside[a]] = np.sqrt(covariance * (tails + distance) / freedom)


@inner
def _surprise(square: float, freedom: float) -> float:
    """The log-odds, less a constant, that a score is an error of any size rather than noise."""
    return (freedom + 1) / 2 * np.log1p(square / freedom) - np.log(max(square, 1.0)) / 2


@inner
def _set_aside(P: np.ndarray, C: np.ndarray, aside: np.ndarray, count: int, cell: int) -> None:
    """Add a row to C, the Cholesky factor of P with the cells set aside as its pivots."""
    row, aside[count] = C[count], cell
    for j in range(len(row)):
        row[j] = P[cell, j]
    for a in range(count):
        factor = C[a, cell]
        for j in range(len(row)):
            row[j] -= factor * C[a, j]
    row[cell] = max(row[cell], 1e-14 * P[cell, cell])
    root = np.sqrt(row[cell])
    for j in range(len(row)):
        row[j] /= root


@inner
def _condition(
    x: np.ndarray, held: np.ndarray, P: np.ndarray, C: np.ndarray,
    aside: np.ndarray, count: int, work: np.ndarray,
) -> float:  # fmt: skip
    """Write Px and diag(P) for the law of the held cells, and return their squared distance.

    It starts afresh, because taking a huge cell out of a sum would leave only rounding.
    """
    pull, diagonal, steps, cells = work[0], work[1], work[2], work[3]
    n = len(x)
    for j in range(n):
        cells[j], diagonal[j] = x[j] if held[j] else 0.0, P[j, j]
    for j in range(n):
        total = 0.0
        for k in range(n):
            total += P[j, k] * cells[k]
        pull[j] = total
    for a in range(count):
        step = steps[a] = pull[aside[a]] / C[a, aside[a]]
        for j in range(n):
            pull[j] -= step * C[a, j]
            diagonal[j] -= C[a, j] ** 2
    distance = 0.0
    for j in range(n):
        distance += cells[j] * pull[j]
        diagonal[j] = max(diagonal[j], 1e-14 * P[j, j])
    return max(distance, 0.0)


@inner
def _invert(C: np.ndarray, aside: np.ndarray, count: int, inverse: np.ndarray) -> None:
    """The inverse of the upper triangle that C has in the columns set aside."""
    for b in range(count):
        for a in range(b, -1, -1):
            rest = 1.0 if a == b else 0.0
            for c in range(a + 1, b + 1):
                rest -= C[a, aside[c]] * inverse[c, b]
            inverse[a, b] = rest / C[a, aside[a]]
