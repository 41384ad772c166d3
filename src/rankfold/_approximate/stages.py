"""Singular triplets of an operator, found in stages from the largest down.

The eigenvectors of AᵀA are quick to find, but squaring loses the small values to rounding. So a
stage keeps only the values that its precision resolves, and the next works on what they leave.
The first stage, which is usually the only one, may run in float32: its values are kept only as
far as a product in float64 confirms them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rankfold._approximate import half_precision
from rankfold._approximate.lanczos import lanczos
from rankfold._approximate.operators import Dense, Operator
from rankfold._core.convergence import Monitor
from rankfold._core.elsewhere import fetch
from rankfold._engine.linalg import combine, thin_svd

_EPSILON = float(np.finfo(np.float64).eps)
# A float32 stage resolves squared values down to this share of the largest.
_SINGLE_RANGE = 1e-5
# Below this many multiplications a float32 stage on float64 cells saves less than it risks.
_SINGLE_WORK = 2e9


class Triplets(NamedTuple):
    """A V = U diag(s), and the squared norm of the `remainder` A − U diag(s) Vᵀ."""

    U: np.ndarray
    s: np.ndarray
    V: np.ndarray
    remainder: float
    estimated: bool = False


@dataclass(frozen=True)
class StagedSearch:
    """The search for `rank` triplets of A, or for enough of them to leave a relative `error`."""

    A: Operator
    rank: int | None
    error: float
    monitor: Monitor
    rng: np.random.Generator
    through_gram: bool = False
    in_half_precision: bool = False

    def run(self) -> tuple[Triplets, bool]:
        """Return the triplets, and whether they reached the monitor's tolerance."""
        m, n = self.A.shape
        found = Triplets(np.empty((m, 0)), np.empty(0), np.empty((n, 0)), self.A.total)
        single, converged = self._may_start_single(), True
        if self.in_half_precision and self.A.total:
            found, converged = self._in_half_precision(found)
        while converged and not self._enough(found):
            values, vectors, converged = self._stage(found, single)
            if not (vectors.size or single):
                break
            found = self._extend(found, vectors, values if single and converged else None)
            single = False
        if self.rank and len(found.s) < self.rank:
            # What is left is rounding, or time ran out: any further directions will do.
            found = self._extend(found, self.rng.standard_normal((n, self.rank - len(found.s))))
        return self._from_the_left(found) if self.A.transposed else found, converged

    def _in_half_precision(self, nothing: Triplets) -> tuple[Triplets, bool]:
        A = self.A
        assert isinstance(A, Dense)
        assert self.rank
        if (rough := half_precision.search(A, self.rank, self.monitor, self.rng)) is None:
            return nothing, True
        U, s, V, converged = rough
        if s @ s > (1 - 1e-3) * A.total:
            # What error V may have would show in so small a remainder.
            return self._extend(nothing, fetch(A.transposed_times(U))), converged
        return Triplets(U, s, V, A.total - s @ s), converged

    def _enough(self, found: Triplets) -> bool:
        if len(found.s) == (self.A.shape[1] if self.rank is None else self.rank):
            return True
        return found.remainder <= max(self.error**2 * self.A.total, self._rounding)

    @property
    def _rounding(self) -> float:
        """Squared values below this are lost in the rounding of the cells themselves."""
        return _EPSILON**2 * (16 * self.A.total + self.A.offset)

    def _may_start_single(self) -> bool:
        m, n = self.A.shape
        worthwhile = True
        if self.through_gram and isinstance(self.A, Dense):
            cheaper = self.A.values.dtype == np.float32 or m * n * n > _SINGLE_WORK
            worthwhile = cheaper and not self.A.has_gram
        return self.A.stored and self.monitor.tolerance >= 1e-6 and worthwhile

    def _stage(self, found: Triplets, single: bool) -> tuple[np.ndarray, np.ndarray, bool]:
        """Eigenpairs of Aᵀ(I − UUᵀ)A, and whether they converged."""
        A, kind = self.A, np.float32 if single else np.float64
        wanted = partial(self._wanted, found, single)
        if self.through_gram:
            assert isinstance(A, Dense)
            values, vectors = np.linalg.eigh(A.gram(kind, found.U))
            count = wanted(values[::-1])
            return values[::-1], fetch(vectors[:, ::-1][:, :count]), True
        product = A.quick_normal if single else partial(A.normal, found=found.U)
        # A dense product has a high fixed cost, which a wider block shares out.
        width = 32 if isinstance(A, Dense) and (self.rank or 64) > 48 else 16
        start = self.rng.standard_normal((A.shape[1], min(width, A.shape[1])), kind)
        return lanczos(product, start, wanted, self.monitor, self.rng)

    def _wanted(self, found: Triplets, single: bool, values: np.ndarray) -> int:
        """How many of a stage's falling `values` are both needed and resolved."""
        span = _SINGLE_RANGE if single else min(10 * _EPSILON / self.monitor.tolerance, 1e-2)
        resolved = int(np.sum(values > max(span * values[0], self._rounding)))
        if self.rank is not None:
            return min(resolved, self.rank - len(found.s))
        excess = found.remainder - self.error**2 * self.A.total
        needed = 1 + int(np.sum(np.cumsum(values[:resolved]) < excess))
        return min(resolved, needed, self.A.shape[1] - len(found.s))

    def _extend(
        self, found: Triplets, vectors: np.ndarray, claimed: np.ndarray | None = None
    ) -> Triplets:
        """Add directions. Of values `claimed` in float32, keep the run that float64 confirms."""
        if not vectors.size:
            return found
        U, s, V = self._best_within(np.hstack([found.V, vectors]))
        if claimed is not None:
            count = _confirmed(claimed, s, self.monitor.tolerance)
            U, s, V = U[:, :count], s[:count], V[:, :count]
        if s @ s > (1 - 1e-6) * self.A.total and len(s) < len(V):
            # The remainder is so small that an error in V would show in it. A power step removes
            # that error, because what it must damp is as small as the remainder.
            U, s, V = self._best_within(fetch(self.A.transposed_times(U)))
        return Triplets(U, s, V, *self.A.remainder(U, s, V, self.rng))

    def _from_the_left(self, found: Triplets) -> Triplets:
        """Make AᵀU = V diag(s) exact instead: for wide input, that is what `project` computes."""
        if not found.s.size:
            return found
        V, s, Wt = thin_svd(fetch(self.A.transposed_times(found.U)))
        U = combine(found.U, Wt.T, out=found.U)
        return Triplets(U, s, V, *self.A.remainder(U, s, V, self.rng))

    def _best_within(self, span: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Rayleigh-Ritz step."""
        # The nearest orthonormal basis keeps the columns of A V apart, which makes its SVD quick.
        Q, _, Zt = thin_svd(span)
        V = Q @ Zt
        U, s, Wt = thin_svd(self.A.times(V))
        return U, s, V @ Wt.T


def _confirmed(claimed: np.ndarray, s: np.ndarray, tolerance: float) -> int:
    """How many leading values `s` are within `tolerance`, given their squares found in float32.

    The two differ by the rounding e in float32. That turned each vector towards those left out by
    an angle of about e/gap, so its value in float64 is off by e²/gap, and never by more than e.
    """
    claimed = np.sqrt(np.maximum(np.append(claimed, 0), 0))
    rounding = np.abs(claimed[: len(s)] - s)
    gaps = np.maximum(s - claimed[len(s)], 0)
    sound = (rounding <= tolerance * s) | (10 * rounding**2 <= tolerance * s * gaps)
    return int(np.logical_and.accumulate(sound).sum())
