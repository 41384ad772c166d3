"""Alternating projections and proximal gradient steps on a factored L, one pass a step.

With C = clip(M - L, ±limit), a step replaces L by the leading singular triplets of L + stride C.

    projection   C is 0 where M - L is out of reach, at a few times the limit, and the values are
                 kept whole. Unbiased and quick, but not convex, so it proves nothing.
    proximal     The values are shrunk by stride limit / lam. This solves the convex program, and
                 lam C / limit tends to its dual point.

Only C is multiplied, and L is added in its factors, so float32 serves at any accuracy.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.cells import cellwise, clip, where
from rankfold._engine.linalg import binary_scale
from rankfold._pursuit.sketch import Sketch, Spectrum, directions
from rankfold._stats.sampling import sample

# The residual's size is read from so many rows and columns, before a pass needs it.
_PROBES = 64
# Rounding L to float32 is harmless while the limit is above this share of a typical cell.
_COARSE = 2e-3
_FIRST_WIDTH = 16
# A step makes many small calls for each block, so its blocks are twice the usual size.
_BLOCK_CELLS = 2**18
# A stride of 2 would diverge in a row that has lost no cell.
_LONGEST = 1.6
# A Gaussian's median size.
_MEDIAN = 0.6745

# The limit, in deviations, and the reach, in limits.
_CUT, _REACH = 3.0, 3.0
# A residual under this share of the weakest component is no noise.
_EXACT = 1e-5
# A residual that does not halve in this many steps is neither noise nor about to vanish.
_PATIENCE = 7
# A component is this many times the largest that the residual would give, were it noise.
_CLEAR = 1.25
# While the residual falls to this share or less in a step, it is not yet noise.
_FALLING = 0.8
# Until then, a new component is at least this share of the last.
_LIKE = 0.25
# Past this share of the short side, a fit has too much freedom to tell errors from signal.
MOST_RANK = 0.25


class StepSums(NamedTuple):
    """What a step saw of the fit that it started from.

    `cells` were within the limit, with `squares` in all, as multiples of its square. `pull` is
    C V for L's right vectors V, as its Gram matrix, and as its product with L's left vectors.
    """

    cells: float
    squares: float
    pull: np.ndarray
    along: np.ndarray


class Alternation:
    """L = (T @ spectrum.left) diag(s) Vt over the first len(s) triplets, for a tall M / unit.

    `moved` is the most that the last step changed a row or a column, as a typical cell of it.
    While `searching`, a step looks for more components too, which costs an SVD.
    """

    def __init__(self, M: Any, unit: float) -> None:
        self.M, self.unit, self._grows = M, unit, True
        self.rng, (m, n) = np.random.default_rng(0), M.shape
        self._rows, self._columns = (sample(side, _PROBES, self.rng) for side in (m, n))
        self._probes = fetch(M, self._rows)[:, self._columns].astype(np.float64) / unit
        self.T: Any = allocate(M, 0)
        self.spectrum = Spectrum(np.empty((0, 0)), np.empty(0), np.empty((0, n)), 0.0)
        self._block_rows = max(min(_BLOCK_CELLS // n, m // 2), 64)
        self.searching, self._nodes = True, cycle((-math.sqrt(0.5), math.sqrt(0.5)))
        self.s, self.stride, self.moved = np.empty(0), 1.0, 0.0

    @classmethod
    def at(cls, M: Any, A: Any, B: np.ndarray, rank: int) -> Alternation:
        """From the first components of L = A @ B, in the data's units."""
        fit = cls(M, binary_scale(float(np.abs(fetch(A, sample(len(M), 16)) @ B).max())))
        Q, R = np.linalg.qr(B.T / fit.unit)
        some = fetch(A, fit._rows) @ R.T
        _, s, turn = np.linalg.svd(some, full_matrices=len(some) < len(B))
        s = np.pad(s, (0, len(B) - len(s))) + 1e-16 * s[0] + 1e-300
        s *= math.sqrt(len(A) / len(some))
        fit.T, fit.s, fit._grows = A, s[:rank], False
        fit.spectrum = Spectrum(R.T @ turn.T / s, s, turn @ Q.T, 0.0)
        return fit

    def factor(self) -> Any:
        """The A of L = A @ Vt, in the data's units."""
        out = allocate(self.M, len(self.s))
        return map_blocks(np.matmul, [self.T], self.left * self.unit, out=out)

    @property
    def left(self) -> np.ndarray:
        """What T is multiplied by, to give L's left vectors times its values."""
        return self.spectrum.left[:, : len(self.s)] * self.s

    @property
    def Vt(self) -> np.ndarray:
        return self.spectrum.Vt[: len(self.s)]

    @property
    def typical(self) -> float:
        """The size of a cell of L."""
        return math.sqrt(self.s @ self.s / self.M.size)

    def misfit(self, share: float) -> float:
        """The size that this share of the residual's cells stay under, judged from a sample."""
        fitted = fetch(self.T, self._rows) @ self.left if len(self.s) else np.empty((1, 0))
        sizes = np.abs(self._probes - fitted @ self.Vt[:, self._columns]).ravel()
        known = np.count_nonzero(sizes == sizes)
        return float(np.partition(sizes, place := int(share * known))[place]) if known else 0.0

    def spread(self) -> float:
        """The residual's deviation, were it Gaussian."""
        return self.misfit(0.5) / _MEDIAN

    def lag(self, limit: float) -> float:
        """The least limit that may follow this one, lest a row that lags lose all its cells.

        One that moved by nearly the limit was held back by it.
        """
        return self.moved * (0.6 + 1.5 * self.moved / limit)

    def step(self, limit: float, reach: float, *, fine: bool = False) -> StepSums:
        """Find the triplets of L + stride C. The caller then sets `s` from `spectrum.sigma`.

        `reach` is in limits, and `fine` multiplies C in float64.
        """
        V, Vt, rank = self._directions(), self.Vt, len(self.s)
        T, gain = allocate(self.M, V.shape[1]), self.stride * limit
        operands = self._operands(limit, reach), V.astype(np.float64 if fine else np.float32)
        blocks = [self.M, self.T, T]
        sums, inner, mixed, cross, pull, along, rows = sum_blocks(
            _step, blocks, *operands, Vt @ V, gain, writes=[T], min_rows=self._block_rows
        )
        m, n = self.M.shape
        # A first step cuts off the cells of the largest rows, which then lag.
        self.moved = 0.4 * limit
        if rank:
            columns = np.square(cross[:rank] / np.sqrt(inner.diagonal()[:rank, np.newaxis])).sum(0)
            self.moved = gain * math.sqrt(max(max(rows) / n, columns.max() / m))
        cross = mixed @ Vt + gain * cross
        self.T, self.spectrum = T, Sketch(V, 0, True).spectrum((inner, cross, np.zeros(())))
        lost, df = 1 - sums[0] / (m * n), rank * (m + n - rank) / (m * n)
        node = next(self._nodes)
        self.stride = best_stride(lost, df, 0.0 if self.searching else node)
        return StepSums(float(sums[0]), float(sums[1]), pull, along / self.s[:, np.newaxis])

    def pulls(self, limit: float, factor: float) -> Any:
        """A proximal step's C, scaled so that the limit is `factor`."""
        operands = self._operands(limit, math.inf)
        out = allocate(self.M, dtype=operands[1].dtype)
        return map_blocks(
            _pulls, [self.M, self.T], operands, factor, out=out, min_rows=self._block_rows
        )

    def _operands(self, limit: float, reach: float) -> tuple[Any, ...]:
        kind = np.float32 if limit > _COARSE * self.typical else np.float64
        return self.left, self.Vt.astype(kind), (1 / self.unit, 1 / limit, reach)

    def _directions(self) -> np.ndarray:
        """L's right vectors, and some more in which another component would show."""
        Vt, rank, n = self.spectrum.Vt, len(self.s), self.M.shape[1]
        width = (rank + 11) // 8 * 8 if rank else len(Vt)
        if self._grows and rank > len(Vt) - 4:
            width = max(2 * rank + min(2 * rank, 32), _FIRST_WIDTH)
        width = min(width, n) if self.searching else rank
        return np.ascontiguousarray(directions(Vt, width, self.rng))


def best_stride(lost: float, df: float, node: float) -> float:
    """How much harder the other cells must pull, where a share of them is `lost` at random.

    Of a change in L, which has `df` degrees of freedom a cell, the lost cells hold a share between
    the edges of Wachter's law, here taken to ±1. A step is Richardson's, and removes the error at
    `node`. The best for one step is 0, and for two in turn they are Chebyshev's, ±√½.
    """
    a, b = math.sqrt(lost * (1 - df)), math.sqrt(df * (1 - lost))
    least, most = max(a - b, 0) ** 2, (a + b) ** 2
    held = (most + least) / 2 + node * (most - least) / 2
    return 1 / max(1 - held, 1 / _LONGEST)


def _residual(M: Any, T: Any, left: np.ndarray, Vt: np.ndarray, scalars: Any) -> tuple[Any, ...]:
    """L's left factor, and C with its sums."""
    A = T @ left
    C = A.astype(Vt.dtype, copy=False) @ Vt
    return A, C, keep_near(C, _contiguous(M), scalars)


def _contiguous(M: Any) -> Any:
    return np.ascontiguousarray(M) if isinstance(M, np.ndarray) else M


def _step(
    M: Any, old: Any, T: Any, operands: Any, V: np.ndarray, overlap: np.ndarray, gain: float
) -> tuple[Any, ...]:
    A, C, sums = _residual(M, old, *operands)
    C, rank = C.astype(V.dtype, copy=False), len(overlap)
    G = (C @ V).astype(np.float64, copy=False)
    T[...] = A @ overlap + gain * G
    cross = (T.astype(V.dtype, copy=False).T @ C).astype(np.float64, copy=False)
    G = G[:, :rank]
    return sums, T.T @ T, T.T @ A, cross, G.T @ G, A.T @ G, [(G * G).sum(axis=1).max()]


def _pulls(M: Any, T: Any, operands: Any, factor: float) -> Any:
    C = _residual(M, T, *operands)[1]
    C *= factor
    return C


def _keep_near(scalars: tuple[float, float, float], L: Any, M: Any) -> tuple[Any, tuple[Any, Any]]:
    """C as a share of the limit. The terms count the cells within it, and their squares."""
    scale, reciprocal, reach = scalars
    R = (M * scale - L) * reciprocal
    near = abs(R) <= 1.0
    inside = where(near, R, 0.0)
    C = where(abs(R) <= reach, clip(R, 1.0), 0.0)
    return C, (where(near, 1.0, 0.0), inside * inside)


keep_near = cellwise(_keep_near)


class Residual(NamedTuple):
    """The deviation of the cells that were kept, their share, and the limit that kept them.

    `even` says that those cells are about Gaussian, and `exact` that they are rounding.
    """

    noise: float
    share: float
    limit: float
    even: bool
    exact: bool


def project(
    fit: Alternation, observed: int, steps: Iterable[int], accuracy: float
) -> Residual | None:
    """Projections under a falling limit, until only noise or rounding is left.

    They find the rank too. None if it grows too high or without end, or if the steps run out.
    An exact fit is taken to `accuracy`, as a share of a typical cell.
    """
    (m, n), limit, noises = fit.M.shape, math.inf, [math.inf] * _PATIENCE
    floor = max(accuracy, 2 * float(np.finfo(fit.M.dtype).eps))
    for _ in steps:
        rank, stride, spread = len(fit.s), fit.stride, fit.spread()
        if not (limit := max(_CUT * spread, fit.lag(limit), floor * fit.typical)):
            return None
        seen = fit.step(limit, _REACH)
        share = seen.cells / observed
        before, noise = noises[-1], limit * math.sqrt(seen.squares / max(seen.cells, 1))
        noises.append(noise)
        edge = stride * noise * math.sqrt(seen.cells / fit.M.size) * (m**0.5 + n**0.5)
        sigma, falling = fit.spectrum.sigma, noise < _FALLING * before or fit.moved > spread
        clear = int(np.count_nonzero(sigma > max(_CLEAR * edge, 10 * floor * sigma[0])))
        if falling:
            # The fit's own error passes for weak components, which then shrink. A real one will
            # halt the fall.
            shrunk = np.flatnonzero(sigma[:rank] < 0.6 * fit.s)
            like = int(np.count_nonzero(sigma > _LIKE * sigma[max(rank - 1, 0)]))
            clear = min(clear, like, *shrunk.tolist())
        fit.s = sigma[:clear]
        if not 0 < clear <= MOST_RANK * n or share < 0.4 or 2 * noise > noises[-1 - _PATIENCE]:
            return None
        halted = fit.searching and not falling
        fit.searching = not (clear == rank and noise < min(before / 2, 0.02 * fit.typical))
        if clear == rank and (halted or noise <= floor * fit.typical):
            even = 0.75 * spread < noise < 1.15 * spread
            return Residual(
                noise,
                share,
                limit,
                even,
                noise * fit.M.size**0.5 <= max(_EXACT * fit.s[-1], 4 * floor * fit.s[0]),
            )
    return None
