"""The precision matrix of a series' gaps, and its Cholesky factor, in time linear in the length.

Gaps are numbered row by row. Two of them meet in an equation only if their rows are within the
longest lag, so row i of the matrix is zero before column `first[i]`, and so is its factor's.
Only that envelope is stored: entry (i, j) is `Q[base[i] + j]`. Observed cells cost nothing here.
"""

import math

import numpy as np

from rankfold._engine.jit import kernel


@kernel
def exchange(
    Q: np.ndarray,
    base: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    lags: np.ndarray,
    G: np.ndarray,
    gather: bool,
) -> None:
    """For the equation of each of `rows`, add G's entries at its gaps to Q; or Q's to G.

    G has a block for each pair of `lags`, which rise from 0. Gathering fills one of each two
    mirrored entries.
    """
    width = len(G) // len(lags)
    gaps, places = np.empty(len(G), np.int64), np.empty(len(G), np.int64)
    for t in rows:
        count, weight = 0, weights[t]
        for k in range(len(lags) - 1, -1, -1):
            for i in range(starts[t - lags[k]], starts[t - lags[k] + 1]):
                gaps[count], places[count] = i, k * width + columns[i]
                count += 1
        for a in range(count):
            row, place = base[gaps[a]], places[a]
            if gather:
                for b in range(a + 1):
                    G[place, np.uint64(places[b])] += weight * Q[np.uint64(row + gaps[b])]
            else:
                for b in range(a + 1):
                    Q[np.uint64(row + gaps[b])] += weight * G[place, np.uint64(places[b])]


@kernel
def factor(Q: np.ndarray, base: np.ndarray, first: np.ndarray, x: np.ndarray) -> None:
    """Overwrite Q = L Lᵀ with L, its diagonal inverted, and x with inv(L) x."""
    for i in range(len(first)):
        own, known = np.uint64(base[i] + first[i]), x[i]
        for j in range(first[i], i + 1):
            other, total = np.uint64(base[j] + first[i]), 0.0
            # Unsigned positions spare the test for a negative index, so the loop vectorises.
            for k in range(np.uint64(j - first[i])):
                total += Q[own + k] * Q[other + k]
            entry = Q[base[i] + j]
            if j < i:
                Q[base[i] + j] = (entry - total) * Q[base[j] + j]
                known -= Q[base[i] + j] * x[j]
            else:
                # A little more than rounding can take away, so that exact relations do no harm.
                Q[base[i] + i] = 1 / math.sqrt(max(entry - total, 0.0) + 1e-13 * entry)
        x[i] = known * Q[base[i] + i]


@kernel
def solve_back(L: np.ndarray, base: np.ndarray, first: np.ndarray, x: np.ndarray) -> None:
    """Overwrite x with inv(Lᵀ) x."""
    for i in range(len(first) - 1, -1, -1):
        x[i] *= L[base[i] + i]
        value, own, start = x[i], np.uint64(base[i] + first[i]), np.uint64(first[i])
        for k in range(np.uint64(i - first[i])):
            x[start + k] -= value * L[own + k]


@kernel
def invert(L: np.ndarray, base: np.ndarray, first: np.ndarray, widest: int) -> None:
    """Overwrite L with the entries of inv(L Lᵀ) in the envelope, by Takahashi's recurrence."""
    column, product = np.empty(widest), np.empty(widest)
    last = len(first) - 1
    for j in range(len(first) - 1, -1, -1):
        while first[last] > j:
            last -= 1
        pivot = L[base[j] + j]
        for a in range(last - j):
            own, slope = np.uint64(base[j + 1 + a] + j + 1), L[base[j + 1 + a] + j] * pivot
            total = slope * L[own + np.uint64(a)]
            for b in range(np.uint64(a)):
                total += L[own + b] * column[b]
                product[b] += L[own + b] * slope
            column[a], product[a] = slope, total
        variance = pivot * pivot
        for a in range(last - j):
            L[base[j + 1 + a] + j] = -product[a]
            variance += product[a] * column[a]
        L[base[j] + j] = variance
