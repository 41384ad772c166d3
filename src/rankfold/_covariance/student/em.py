"""EM for a centre and a scatter matrix from weighted rows with gaps, shrunk in every step."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from rankfold._core.convergence import Monitor
from rankfold._covariance.student.gaps import Conditioned, by_gaps, condition
from rankfold._engine.blocks import sum_blocks
from rankfold._stats.shrinkage import shrink_spectrum

# EM ends when a step is this share of the sampling error.
TOLERANCE = 0.05
# Past this many rows, other errors outweigh that of sampling.
_MANY_ROWS = 10_000
# The most that mixing may change a deviation.
_BOLDEST = 1.5
_PSEUDO_ROWS = 3
_REMEMBERED, _PATIENCE = 4, 6
# A start must not look like an exact fit, which EM could never leave.
_LEAST_START = 0.05

# Each row's weight, from its squared distance and its number of cells. They average 1.
Weigh = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Spectrum(NamedTuple):
    """The rising eigenvalues of the correlations of `size` rows, as `seen` and as `shrunk`.

    `axes` has a column for each of the last ones. `spread` is what the columns were divided by.
    """

    seen: np.ndarray
    shrunk: np.ndarray
    axes: np.ndarray
    spread: np.ndarray
    size: float

    def loadings(self) -> np.ndarray:
        """Of the common factors: the last eigenvectors, past the largest value of pure noise.

        A factor fades in, as a jump would make EM cycle.
        """
        edge = (1 + math.sqrt(len(self.seen) / self.size)) ** 2
        top = self.shrunk[-self.axes.shape[1] :]
        strengths = (top - np.median(self.shrunk)) * (top / edge - 1).clip(0, 1)
        return self.axes[:, strengths > 0] * np.sqrt(strengths[strengths > 0])


@dataclass(frozen=True, eq=False)
class Scatter:
    """A centre and a scatter `matrix`, with the Cholesky `root` of that plus a floor.

    `optimism` is the ratio of a new row's squared distance to that of a fitted one.
    """

    mean: np.ndarray
    matrix: np.ndarray
    root: np.ndarray
    shrinkage: float = 0.0
    optimism: float = 1.0
    spectrum: Any = None

    @cached_property
    def deviations(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1)

    @cached_property
    def whitener(self) -> np.ndarray:
        return lapack.dtrtri(self.root.T)[0].T

    @cached_property
    def precision(self) -> np.ndarray:
        return self.whitener.T @ self.whitener


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows with gaps. A variance under `resolution` is rounding; `blur` is added to each."""

    Z: np.ndarray
    resolution: float
    blur: np.ndarray | float = 0.0

    @cached_property
    def seen(self) -> np.ndarray:
        return self.Z == self.Z

    @cached_property
    def counts(self) -> np.ndarray:
        return np.count_nonzero(self.seen, axis=1)

    @cached_property
    def coverage(self) -> np.ndarray:
        return np.count_nonzero(self.seen, axis=0) / len(self.Z)

    @cached_property
    def order(self) -> np.ndarray:
        return by_gaps(self.seen)

    def without(self, cells: np.ndarray) -> Rows:
        return replace(self, Z=np.where(cells, np.nan, self.Z)) if cells.any() else self

    def expect(self, scatter: Scatter, *, doubt: bool = True) -> Conditioned:
        return condition(self.Z, scatter.mean, scatter.precision, self.order, doubt)

    def start(self, deviations: np.ndarray, weigh: Weigh) -> Scatter:
        """From each pair's own rows, roughly: exact for late starts, and too small otherwise."""
        Z = np.where(self.seen, self.Z, 0)
        weights = weigh(np.square(Z) @ deviations**-2.0, self.counts)
        share = np.maximum(self.coverage, 1 / len(Z))
        S = _gram(Z, weights) / (len(Z) * np.minimum.outer(share, share))
        spread = np.sqrt(S.diagonal())
        if len(Z) > len(S) / 2:
            values, axes = np.linalg.eigh(_correlation(S, spread))
            root = axes * np.sqrt(values.clip(_LEAST_START + len(S) / len(Z) / 4))
            S = spread[:, np.newaxis] * (root @ root.T) * spread
        else:
            Z *= np.sqrt(weights[:, np.newaxis] / share / len(Z))
            S = (Z.T @ Z + np.diag(spread**2)) / 2
        return self.scatter(np.zeros(len(S)), S)

    def maximise(
        self, old: Scatter, rows: Conditioned, weights: np.ndarray, used: int = 0, size: float = 0
    ) -> Scatter:
        """The M-step, over `used` rows whose weights are worth `size` equal ones.

        By default, both are the number of rows that have any weight.
        """
        n, p = self.Z.shape
        weights = weights * (self.counts > 0)
        used = used or int(np.count_nonzero(weights))
        size = max((size or used) - 1, 1)
        shift = weights @ rows.filled / weights.sum()
        S = _gram(rows.filled, weights) - weights.sum() * np.outer(shift, shift)
        S, doubt = S / max(used - 1, 1), rows.doubt / np.count_nonzero(self.counts)
        spread = np.sqrt((S.diagonal() + doubt.diagonal()).clip(0))
        spread[spread**2 * self.coverage <= self.resolution] = 0
        # Only the rows' own part has sampling noise. The doubt about the fills is added afterwards.
        R = _correlation(S, spread)
        if p > 2 * n:
            span = np.linalg.qr(((rows.filled - shift) / np.where(spread, spread, np.inf)).T)[0]
            values, axes = np.linalg.eigh(span.T @ R @ span)
            values, axes = np.append(np.zeros(p - n), values), span @ axes
        else:
            values, axes = np.linalg.eigh(R)
        shrunk = shrink_spectrum(values, size)
        least = shrunk.min()
        root = axes * np.sqrt(shrunk[-axes.shape[1] :] - least)
        R = root @ root.T + least * np.eye(p)
        spectrum = Spectrum(values, shrunk, axes, spread, size)
        if len(self.order):
            R = self._steady_short_columns(R + _correlation(doubt, spread), spectrum)
        shown = shrunk > 0
        ratio = np.mean(values[shown] / shrunk[shown]) if shown.any() else 1.0
        return self.scatter(
            old.mean + shift,
            spread[:, np.newaxis] * R * spread,
            float(np.clip(1 - shrunk.std() / values.std(), 0, 1)) if values.std() else 0.0,
            # The mean and the variances are fitted too.
            (size + 2) / max(size - 2, 1) * (size + 1) / size / ratio,
            spectrum,
        )

    def converge(
        self, scatter: Scatter, weigh: Weigh, monitor: Monitor, tolerance: float = TOLERANCE
    ) -> tuple[Scatter, bool]:
        """Iterate to a fixed point, which short columns would make slow without Anderson mixing.

        It is the Cholesky factors that are mixed, so that every mixture is a covariance.
        """
        n, p = self.Z.shape
        unit = math.sqrt(min(n, _MANY_ROWS) / (p * (p + 3) / 2))
        ends: list[np.ndarray] = []
        moves: list[np.ndarray] = []
        fitted, steps = scatter, [math.inf]
        for _ in monitor.steps():
            rows = self.expect(scatter)
            fitted = self.maximise(scatter, rows, weigh(rows.squares, self.counts))
            end = np.column_stack([fitted.root, fitted.mean])
            move = scatter.whitener @ (end - np.column_stack([scatter.root, scatter.mean]))
            step = unit * float(np.linalg.norm(move))
            monitor.record(step)
            steps.append(step)
            # With very few rows the shrinkage itself is rough, and the steps stop falling early.
            stalled = len(steps) - np.argmin(steps) > _PATIENCE and step < 10 * tolerance
            if step <= tolerance or stalled:
                return fitted, True
            keep = _REMEMBERED if step < 0.98 * steps[-2] else 0
            ends, moves = [end, *ends[:keep]], [move.ravel(), *moves[:keep]]
            scatter = _mixed(ends, moves) or fitted
        return fitted, False

    def _steady_short_columns(self, R: np.ndarray, spectrum: Spectrum) -> np.ndarray:
        """Draw the correlations of columns with gaps towards those that the common factors give.

        The spectrum is shrunk as suits all the rows. A column that has few of them would still be
        fitted by the others almost exactly, and seem a perfect hedge. So each column gets a few
        pseudo-rows from the factor model for each other column, in proportion to its gaps.
        """
        loadings = spectrum.loadings()
        common = loadings @ loadings.T
        trust = spectrum.size / (spectrum.size + _PSEUDO_ROWS * len(R) * (1 - self.coverage))
        kept = np.outer(trust, trust)
        np.fill_diagonal(kept, 1)
        return common + kept * (R - common)

    def scatter(self, mean: np.ndarray, matrix: np.ndarray, *figures: Any) -> Scatter:
        matrix[np.diag_indices(len(mean))] += self.blur
        root = np.linalg.cholesky(matrix + np.diag(self._floor(matrix)))
        return Scatter(mean, matrix, root, *figures)

    def is_real(self, scatter: Scatter, variances: np.ndarray) -> np.ndarray:
        """Whether these variances, one for each column, are more than rounding."""
        return variances > 100 * self._floor(scatter.matrix) + 1e-9 * scatter.matrix.diagonal()

    def _floor(self, matrix: np.ndarray) -> np.ndarray:
        return self.resolution + 1e-13 * len(matrix) * matrix.diagonal()


def _mixed(ends: list[np.ndarray], moves: list[np.ndarray]) -> Scatter | None:
    """The mixture of the latest steps whose moves cancel best, unless it is a wild one."""
    if len(ends) < 2:
        return None
    products = np.array([[first @ second for second in moves] for first in moves])
    products += np.diag(1e-6 * products.diagonal())
    shares = np.linalg.solve(products, np.ones(len(ends)))
    end = np.tensordot(shares / shares.sum(), ends, 1)
    change = end.diagonal() / ends[0].diagonal()
    if change.min() < 1 / _BOLDEST or change.max() > _BOLDEST:
        return None
    return Scatter(end[:, -1], np.empty(0), end[:, :-1])


def _gram(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    def step(block: np.ndarray, share: np.ndarray) -> np.ndarray:
        rows = block * np.sqrt(share)[:, np.newaxis]
        return rows.T @ rows

    return sum_blocks(step, [X, weights], min_rows=max(X.shape[1], 128))


def _correlation(S: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """A constant column has none, even with itself."""
    inverse = 1 / np.where(spread > 0, spread, np.inf)
    return inverse[:, np.newaxis] * S * inverse
