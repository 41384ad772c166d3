"""A matrix held as its leading singular triplets, and what can be done with new rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rankfold._approximate.fold_in import fit_scores
from rankfold._approximate.rank_choice import RankChoice
from rankfold._core.convergence import Convergence
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.matrix import check_new_rows
from rankfold._core.result import Result
from rankfold._core.settings import check_memory
from rankfold._engine.linalg import fix_signs


@dataclass(frozen=True, eq=False, repr=False)
class LowRank(Result):
    """X ≈ center + U diag(s) Vt.

    Attributes
    ----------
    U, s, Vt
        Arrays: orthonormal columns, falling values, and orthonormal rows that peak above zero.
    center
        What was taken off each column first; zeros if nothing was.
    error
        ‖X − to_dense()‖ / ‖X − center‖ in the Frobenius norm.
    choice
        Why this rank, with the spectrum that shows it. None where the rank was given.
    error_is_estimate
        True where `error` comes from random probes: for a large LinearOperator, and for a sparse
        matrix whose error is too small to find by subtraction.
    filled_cells
        How many gaps were filled first. The other figures describe the filled matrix.
    settings
        What `svd` was asked for.
    """

    U: np.ndarray
    s: np.ndarray
    Vt: np.ndarray
    center: np.ndarray
    error: float
    labels: Labels = field(default_factory=Labels)
    convergence: Convergence = field(default_factory=Convergence)
    choice: RankChoice | None = None
    error_is_estimate: bool = False
    filled_cells: int = 0
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_factors(
        cls,
        A: np.ndarray,
        B: np.ndarray,
        *,
        center: np.ndarray | None = None,
        residual: float = 0.0,
        rank: int | None = None,
        recenter: bool = False,
        **fields: Any,
    ) -> LowRank:
        """Put `center + A @ B` in singular form, without forming it.

        `residual` is the Frobenius norm of the part of the data that the factors leave out.
        `rank` keeps only the leading components; `recenter` first moves the column means of
        `A @ B` into the centre. `fields` are `labels`, `convergence` and `choice`.
        """
        kind = np.result_type(A, B)
        center = np.zeros(B.shape[1], kind) if center is None else center
        if recenter:
            mean = A.mean(axis=0, dtype=np.float64).astype(kind)
            A, center = A - mean, center + mean @ B
        (left, R), (right, T) = np.linalg.qr(A), np.linalg.qr(B.T)
        P, s, Qt = np.linalg.svd(R @ T.T, full_matrices=False)
        U, Vt = left @ P[:, :rank], Qt[:rank] @ right.T
        fix_signs(U, Vt)
        total = math.hypot(residual, *s)
        error = math.hypot(residual, *s[len(Vt) :]) / total if total else 0.0
        return cls(U, s[:rank], Vt, center, error, **fields)

    @property
    def rank(self) -> int:
        return len(self.s)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.U), self.Vt.shape[1]

    @property
    def explained_variance_ratio(self) -> np.ndarray:
        """Each component's share of ‖X − center‖²."""
        return (self.s / (math.hypot(*self.s) or 1.0)) ** 2 * (1 - self.error**2)

    @property
    def scores(self) -> Any:
        """U diag(s), with the rows' labels: what `project` gives for the fitted rows."""
        return replace(self.labels, columns=None).wrap(self.U * self.s)

    @property
    def components(self) -> Any:
        """Vt, with the columns' labels."""
        return replace(self.labels, rows=None).wrap(self.Vt)

    def to_dense(self) -> Any:
        """The approximation itself, in the input's shape and units."""
        size = math.prod(self.shape) * self.s.itemsize
        check_memory(size, "The dense approximation", "Work with U, s and Vt instead.")
        dense = (self.U * self.s) @ self.Vt
        dense += self.center
        return self.labels.wrap(dense)

    def project(self, rows: Any) -> Any:
        """The scores of new rows: (rows − center) Vtᵀ, with any gaps folded in first."""
        if hasattr(rows, "tocsr"):
            from rankfold._approximate.sparse import check_sparse

            if rows.shape[-1] != self.shape[1]:
                raise InputError(f"The rows must have {self.shape[1]} columns, as the model has.")
            return check_sparse(rows) @ self.Vt.T - self.center @ self.Vt.T
        new = check_new_rows(rows, self.labels, self.shape[1], gaps=True)
        values = self._fill(new.values, shrink=True) if new.has_gaps else new.values
        scores = (values - self.center) @ self.Vt.T
        return replace(new, labels=replace(new.labels, columns=None)).wrap(scores)

    def fold_in(self, rows: Any, shrink: bool = True) -> Any:
        """Return new rows with their gaps filled and their known cells unchanged.

        By default a row's scores are drawn towards those of the fitted rows, the more so the
        fewer cells it has and the larger `error` is. `shrink=False` solves plain least squares,
        which is unstable when a row has about as many known cells as there are components.

        >>> import numpy as np, rankfold as rf
        >>> fit = rf.svd([[1, 3, 5], [2, 4, 4], [2, 3, 5], [1, 3, 4]], rank=2)
        >>> fit.fold_in([2, 4, np.nan], shrink=False).round(6)
        array([2.      , 4.      , 4.641329])
        """
        new = check_new_rows(rows, self.labels, self.shape[1], gaps=True)
        return new.wrap(self._fill(new.values, shrink))

    def describe(self) -> list[str]:
        m, n = self.shape
        whole = "variance" if self.center.any() else "sum of squares"
        about = "an estimated" if self.error_is_estimate else "a"
        found = (
            f"Rank {self.rank} holds {1 - self.error**2:.2%} of the {whole} of this {m:,} × {n:,} "
            f"matrix, with {about} relative error of {self.error:.3g}."
        )
        sentences = [found, self.choice.reason] if self.choice else [found]
        if self.filled_cells:
            sentences.append(
                f"Missing cells ({self.filled_cells:,}) were filled first. The fills carry no "
                "noise, so the error of the whole table would be higher."
            )
        return sentences

    def _figures(self) -> dict[str, Any]:
        return {
            "shape": list(self.shape),
            "rank": self.rank,
            "rank_reason": self.choice.reason if self.choice else "The rank was given.",
            "error": self.error,
            "error_is_estimate": self.error_is_estimate,
            "filled_cells": self.filled_cells,
            "centered": bool(self.center.any()),
            "singular_values": self.s.tolist(),
            "explained_variance_ratio": self.explained_variance_ratio.tolist(),
            "settings": self.settings,
        }

    def _fill(self, values: np.ndarray, shrink: bool) -> np.ndarray:
        filled, gaps = values.copy(), np.isnan(values)
        partial = gaps.any(axis=1)
        mean, basis, noise = self._prior() if shrink else (self.center, self.Vt[self.s > 0], None)
        guess = mean + fit_scores(values[partial] - mean, basis, noise) @ basis
        filled[gaps] = guess[gaps[partial]]
        return filled

    def _prior(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Model a row as mean + w @ basis + noise, with w standard normal, from the fitted rows."""
        (m, n), k = self.shape, self.rank
        loadings = self.s[:, np.newaxis] * self.Vt.astype(np.float64)
        average = self.U.mean(axis=0, dtype=np.float64)
        # The rows of U have covariance I/m − aaᵀ for their average a, whose own uncertainty adds
        # aaᵀ/m. This is the square root of the sum.
        lean = math.sqrt(m - 1) * average
        root = np.eye(k) - np.outer(lean, lean) / (1 + math.sqrt(max(1 - lean @ lean, 0)))
        residual = math.hypot(*self.s) * self.error / math.sqrt(max(1 - self.error**2, 1e-16))
        noise = residual / math.sqrt(max((m - k) * (n - k), 1))
        return self.center + average @ loadings, root @ loadings / math.sqrt(m), noise
