"""The one small Cholesky factorisation, for kernels that solve a system for every row.

LAPACK's call costs more than the arithmetic at these sizes. Each function works on the leading
`size` rows of its arrays, so one buffer serves systems of any size. A factor L is a lower triangle
whose diagonal is stored inverted, which spares every division.
"""

import math

import numpy as np

from rankfold._engine.jit import inner

_LEAST_PIVOT = 1e-14


@inner
def factor(A: np.ndarray, L: np.ndarray, size: int, unit: float) -> None:
    """Factor the lower triangle of A = L Lᵀ. L may be A itself.

    A pivot that rounding has swallowed is raised to 1e-14 of its diagonal entry, or of `unit` if
    that is larger.
    """
    for a in range(size):
        row = L[a]
        for b in range(a + 1):
            rest, above = A[a, b], L[b]
            for c in range(b):
                rest -= row[c] * above[c]
            if b < a:
                row[b] = rest * above[b]
            else:
                row[a] = 1 / math.sqrt(max(rest, _LEAST_PIVOT * max(A[a, a], unit)))


@inner
def log_det(L: np.ndarray, size: int) -> float:
    """log det L Lᵀ."""
    total = 0.0
    for a in range(size):
        total -= 2 * math.log(L[a, a])
    return total


@inner
def forward(L: np.ndarray, v: np.ndarray, size: int) -> float:
    """Multiply v by inv(L) in place, and return its squared length."""
    length = 0.0
    for a in range(size):
        rest, row = v[a], L[a]
        for b in range(a):
            rest -= row[b] * v[b]
        v[a] = rest * row[a]
        length += v[a] * v[a]
    return length


@inner
def backward(L: np.ndarray, v: np.ndarray, size: int) -> None:
    """Multiply v by inv(Lᵀ) in place."""
    for a in range(size - 1, -1, -1):
        row = L[a]
        value = v[a] = v[a] * row[a]
        for b in range(a):
            v[b] -= row[b] * value


@inner
def invert(L: np.ndarray, W: np.ndarray, size: int) -> None:
    """Set W to inv(L), with zeros above its diagonal."""
    for a in range(size):
        row, inverse = L[a], W[a]
        for c in range(size):
            inverse[c] = 0.0
        for b in range(a):
            weight, above = row[b] * row[a], W[b]
            for c in range(b + 1):
                inverse[c] -= weight * above[c]
        inverse[a] = row[a]
