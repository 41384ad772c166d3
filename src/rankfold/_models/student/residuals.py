"""Left-out residuals under one Student law, by backward elimination.

With precision P, cell j differs from what the others predict by (Px)_j / P_jj. The cell that
differs most is set aside and the rest are tested again, for one bad cell smears over its row.
Of that path, the step is kept at which "these cells are wrong" explains the row best.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rankfold._description.encoding import LARGEST
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.jit import inner, kernel

# The path is given up once it explains the row this much worse, in logarithms, than its best step.
_HOPELESS = 20.0


class LeftOut(NamedTuple):
    """Rows against their law. No row reads another.

    `expected` is each cell as the kept cells of its row predict it, and `deviations` the error to
    expect of that, which is greater in a wild row. `scores` is the actual error over it, and NaN in
    a gap. `kept` is False for the gaps and the cells set aside. `distances` is each row's squared
    Mahalanobis distance over its kept cells, and `costs` minus its log-likelihood, up to a term
    that depends on its gaps alone.
    """

    scores: np.ndarray
    expected: np.ndarray
    deviations: np.ndarray
    kept: np.ndarray
    distances: np.ndarray
    costs: np.ndarray


def leave_out(X: np.ndarray, mean: np.ndarray, P: np.ndarray, df: float, cut: float) -> LeftOut:
    """Test rows with gaps, under the precision P. At most half of a row's cells are set aside.

    >>> precision = np.linalg.inv(0.01 * np.eye(4) + 1)
    >>> test = leave_out(np.array([[2.0, 2, -1, 2]]), np.zeros(4), precision, 1e6, 3.3)
    >>> test.kept.tolist(), test.expected.round(1).tolist()
    ([[True, True, False, True]], [[2.0, 2.0, 2.0, 2.0]])
    """
    X, n = np.subtract(X, mean, order="C").clip(-LARGEST, LARGEST), len(P)
    expected, deviations = np.empty((2, *X.shape))
    kept, figures = np.empty(X.shape, bool), np.empty((len(X), 2))

    def step(X: Any, expected: Any, deviations: Any, kept: Any, figures: Any) -> None:
        work = np.empty((2, n, n)), np.empty((4, n)), np.empty(n, np.intp)
        judge_rows(X, expected, deviations, kept, figures, P, float(df), float(cut), *work)

    sum_blocks(step, [X, expected, deviations, kept, figures], effort=4)
    return LeftOut((X - expected) / deviations, expected + mean, deviations, kept, *figures.T)


@kernel
def judge_rows(
    X: np.ndarray, expected: np.ndarray, deviations: np.ndarray, kept: np.ndarray,
    figures: np.ndarray, P: np.ndarray, df: float, cut: float,
    squares: np.ndarray, work: np.ndarray, aside: np.ndarray,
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
        cost = (df + n - gaps) / 2 * math.log1p(distance / df)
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
            left = df + n - count
            gain += _log_odds(largest * left / (df + distance), left)
            gain -= _log_odds(cut * cut, left)
            if gain > most:
                best, most = count, gain
        if best < count:
            for a in range(best, count):
                held[aside[a]] = True
            distance = _condition(x, held, P, C, aside, best, work)
        figures[i, 0], figures[i, 1] = distance, cost - most
        left = df + n - best
        for j in range(n):
            if held[j]:
                others = max(distance - pull[j] ** 2 / diagonal[j], 0.0)
                expected[i, j] = x[j] - pull[j] / diagonal[j]
                deviations[i, j] = math.sqrt((df + others) / (left - 1) / diagonal[j])
        _invert(C, aside, best, inverse)
        for a in range(best):
            value = variance = 0.0
            for c in range(a, best):
                value -= inverse[a, c] * steps[c]
                variance += inverse[a, c] ** 2
            expected[i, aside[a]] = value
            deviations[i, aside[a]] = math.sqrt(variance * (df + distance) / left)


@inner
def _log_odds(square: float, df: float) -> float:
    """The log-odds, less a constant, that a score is an error of any size rather than noise."""
    return (df + 1) / 2 * math.log1p(square / df) - math.log(max(square, 1.0)) / 2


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
    root = math.sqrt(row[cell])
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
