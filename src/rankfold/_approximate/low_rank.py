"""A matrix held as its leading singular triplets, and what can be done with new rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from rankfold._approximate.threshold import RankChoice
from rankfold._core.convergence import Convergence
from rankfold._core.elsewhere import beside, export, fetch
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.parameters import POSITIVE, Saved
from rankfold._core.result import Absent, Result
from rankfold._core.settings import check_memory
from rankfold._core.wording import count, number, percent
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._engine.linalg import column_means, peak_signs, shifted, thin_qr
from rankfold._engine.places import (
    admit_rows,
    admit_sparse,
    has_sparse_chunks,
    in_memory,
    sum_whole,
)

# Below this share of the largest eigenvalue, a row's normal equations hold only rounding.
_ROUNDING = 1e-14


class Stream(NamedTuple):
    """The rows' mean, the next directions after Vt times their values, and two sums of squares.

    `total` is that of all the rows. `lost` is the most of it that any k directions could hold of
    what merging has cut off.
    """

    mean: Annotated[np.ndarray, Saved("n")]
    spare: Annotated[np.ndarray, Saved("* n")]
    total: Annotated[float, Saved(low=0)]
    lost: Annotated[float, Saved(low=0)]


@dataclass(frozen=True, eq=False, repr=False)
class LowRank(Result):
    """X ≈ center + U diag(s) Vt diag(scale).

    Attributes
    ----------
    U, s, Vt
        Arrays: orthonormal columns, falling values, and orthonormal rows that peak above zero.
        U lives where the input did: in memory, on disk or on a cluster. A device holds all three.
    center, scale
        What was taken off each column first, and what it was then divided by; zeros and ones if
        nothing was. U, s, Vt and the errors describe (X − center) / scale.
    error
        ‖X − to_dense()‖ / ‖X − center‖ in the Frobenius norm, with columns divided by `scale`.
    choice
        Why this rank, with the spectrum that shows it. None where the rank was given.
    error_is_estimate
        True where `error` comes from random probes: for a large LinearOperator, and for a sparse
        matrix whose error is too small to find by subtraction.
    filled_cells
        How many gaps were filled first. U, s, Vt and `error` describe the filled matrix.
    unseen
        By column, the share of all the variation that those fills lack, being smoother than values.
    settings
        What `svd` was asked for.
    left, values, right, origin, units
        U, s, Vt, the centre and any scale as they are stored: all but U are always NumPy's.
    left_mean
        The column means of U, where a saved file holds them in its place.
    stream
        What `update` keeps in place of U, once it has been called.
    """

    # Orthonormal rows and columns have no cell above 1.
    left: Annotated[Any, Saved("m k", -1.01, 1.01, data=True, name="U")]
    values: Annotated[np.ndarray, Saved("k", 0, name="s")]
    right: Annotated[np.ndarray, Saved("k n", -1.01, 1.01, name="Vt")]
    origin: Annotated[np.ndarray, Saved("n", name="center")]
    error: Annotated[float, Saved(low=0, high=1e6)]
    labels: Labels = field(default_factory=Labels)
    convergence: Convergence = field(default_factory=Convergence)
    choice: RankChoice | None = None
    error_is_estimate: bool = False
    filled_cells: Annotated[int, Saved(low=0)] = 0
    settings: dict[str, Any] = field(default_factory=dict)
    left_mean: Annotated[np.ndarray | None, Saved("k", -1.01, 1.01, name="U_mean")] = None
    units: Annotated[np.ndarray | None, Saved("n", POSITIVE, name="scale")] = None
    unseen: Annotated[np.ndarray | None, Saved("n", 0, 1)] = None
    stream: Stream | None = None

    @classmethod
    def from_factors(
        cls,
        A: Any,
        B: np.ndarray,
        *,
        center: np.ndarray | None = None,
        residual: float = 0.0,
        rank: int | None = None,
        recenter: bool = False,
        **fields: Any,
    ) -> LowRank:
        """Put `center + A @ B` in singular form, without forming it. A may be in any place.

        `residual` is the Frobenius norm of the part of the data that the factors leave out.
        `rank` keeps only the leading components; `recenter` first moves the column means of
        `A @ B` into the centre. `fields` are `labels`, `convergence` and `choice`.
        """
        kind = np.result_type(A.dtype, B)
        center = np.zeros(B.shape[1], kind) if center is None else center
        if recenter:
            mean = column_means(A).astype(kind)
            A, center = shifted(A, mean), center + mean @ B
        (left, R), (right, T) = thin_qr(A), np.linalg.qr(B.T)
        P, s, Qt = np.linalg.svd(R @ T.T, full_matrices=False)
        Vt = (Qt[:rank] @ right.T).astype(kind, copy=False)
        signs = peak_signs(Vt).astype(kind)
        U = _product(left, P[:, :rank] * signs, kind)
        total = math.hypot(residual, *s)
        error = math.hypot(residual, *s[len(Vt) :]) / total if total else 0.0
        return cls(U, s[:rank].astype(kind), Vt * signs[:, np.newaxis], center, error, **fields)

    @property
    def U(self) -> Any:
        return export(self.left)

    @property
    def s(self) -> Any:
        return beside(self.left, self.values)

    @property
    def Vt(self) -> Any:
        return beside(self.left, self.right)

    @property
    def center(self) -> Any:
        return beside(self.left, self.origin)

    @property
    def scale(self) -> Any:
        return beside(self.left, self._units)

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), self.right.shape[1]

    @property
    def explained_variance_ratio(self) -> np.ndarray:
        """Each component's share of ‖(X − center) / scale‖²."""
        seen = (self.values / (math.hypot(*self.values) or 1.0)) ** 2 * (1 - self.error**2)
        if self.unseen is None:
            return seen
        return seen * (1 - self.unseen.sum()) + self.right**2 @ self.unseen

    @property
    def scores(self) -> Any:
        """U diag(s), with the rows' labels: what `project` gives for the fitted rows."""
        scores = allocate(self.left, dtype=self.values.dtype)
        sum_whole(_stretch, [scores, self.left], self.values, writes=[scores])
        return replace(self.labels, columns=None).wrap(scores)

    @property
    def components(self) -> Any:
        """Vt, with the columns' labels."""
        return replace(self.labels, rows=None).wrap(self.Vt)

    def to_dense(self) -> Any:
        """The approximation itself, in the input's shape, units and place."""
        if in_memory(self.left):
            size = math.prod(self.shape) * self.values.itemsize
            check_memory(size, "The dense approximation", "Work with U, s and Vt instead.")
        loadings = self.values[:, np.newaxis] * self.right * self._units
        return self.labels.wrap(_product(self.left, loadings, loadings.dtype, self.origin))

    def project(self, rows: Any) -> Any:
        """The scores of new rows, in their place: (rows − center) / scale Vtᵀ, gaps folded in."""
        weights = self.right / self._units
        if hasattr(rows, "tocsr") or has_sparse_chunks(rows):
            return _score_sparse(rows, self.origin, weights)
        new = admit_rows(rows, self.labels, self.shape[1], gaps=True)
        values = self._fill(new.values, shrink=True) if new.has_gaps else new.values
        scores = allocate(values, self.rank, np.result_type(values.dtype, self.right))
        sum_whole(_score, [values, scores], self.origin, weights, writes=[scores], min_rows=1)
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
        new = admit_rows(rows, self.labels, self.shape[1], gaps=True)
        return new.wrap(self._fill(new.values, shrink))

    @property
    def update_cost(self) -> float:
        """At most this share of the variation was missed, beside one SVD of all the rows."""
        own = self.stream
        return min(own.lost / own.total, self.error**2) if own and own.total else 0.0

    def update(self, rows: Any) -> LowRank:
        """The SVD of the same rank with a dense or sparse batch of rows added, in one pass.

        It holds no U, since that grows with the rows: `project` gives any row's scores.

        >>> import numpy as np, rankfold as rf
        >>> X = np.outer(np.arange(10), [3, 0, 4])
        >>> fit = rf.svd(X[:5], 1, center=True).update(X[5:])
        >>> fit.shape, fit.center.tolist(), bool(fit.update_cost < 1e-9)
        ((10, 3), [13.5, 0.0, 18.0], True)
        """
        from rankfold._approximate.merge import merge

        (m, n), k, kind, units = self.shape, self.rank, self.values.dtype, self._units
        if hasattr(rows, "tocsr"):
            _check_width(rows, n)
            X = admit_sparse(rows).multiply(1 / units).tocsr()
        else:
            new = admit_rows(rows, self.labels, n, gaps=True)
            X = fetch(self._fill(new.values, shrink=True) if new.has_gaps else new.values)
            X = X if self.units is None else X / units
        own, centred = self.stream or self._first_stream(), self.settings.get("center")
        centred = bool(self.origin.any() if centred is None else centred)
        D = np.vstack([self.values[:, np.newaxis] * self.right, own.spare])
        # Twice the rank is kept, and one more value shows how much is cut off.
        mean, s, Vt, added = merge(own.mean, D, m, X, 2 * k + 1, centred)
        m, squares, total = m + X.shape[0], s.astype(np.float64) ** 2, own.total + added
        spare, lost = (s[:, np.newaxis] * Vt)[k : 2 * k], own.lost + k * squares[2 * k :].sum()
        average = (Vt[:k] @ mean * (not centred) / s[:k].clip(1e-30)).clip(-1, 1)
        return replace(
            self, left=Absent((m, k)), values=s[:k].astype(kind), right=Vt[:k].astype(kind),
            origin=(mean * units * centred).astype(kind), labels=replace(self.labels, rows=None),
            error=math.sqrt(max(1 - squares[:k].sum() / total, 0)) if total else 0.0,
            left_mean=average, unseen=None, stream=Stream(mean, spare, total, float(lost)),
        )  # fmt: skip

    def with_unseen(self, squares: np.ndarray) -> LowRank:
        """Given each column's expected sum of its fills' squared errors, in the fit's units."""
        total = math.hypot(*self.values) ** 2 / max(1 - self.error**2, 1e-16)
        return replace(self, unseen=squares / (squares.sum() + total) if squares.any() else None)

    def to_save(self, data: bool) -> LowRank:
        """`fold_in` needs the means of the scores, even without them."""
        return (
            self
            if data or self.left_mean is not None
            else replace(self, left_mean=column_means(self.left))
        )

    def describe(self) -> list[str]:
        m, n = self.shape
        whole = "variation in" if self.origin.any() else "total size (sum of squares) of"
        scaled = "" if self.units is None else ", with its columns on a common scale"
        naive = "column averages" if self.origin.any() else "all zeros"
        held = float(self.explained_variance_ratio.sum())
        about = "an estimated" if self.error_is_estimate else "a"
        sentences = [
            f"{count(self.rank, 'component')} (rank {self.rank}) "
            f"{'holds' if self.rank == 1 else 'hold'} {percent(held)} of the {whole} "
            f"this {m:,} × {n:,} matrix{scaled}.",
            f"Rebuilt from {'it' if self.rank == 1 else 'them'}, the data has {about} relative "
            f"error of {number(self.error)}, where 0 is exact and 1 is no better than {naive}.",
        ]
        if self.stream:
            sentences.append(
                f"The rows were learnt in batches. One SVD of them all would hold at most "
                f"{percent(self.update_cost)} more, and the error is at most as stated."
            )
        if self.choice:
            sentences.append(self.choice.reason)
        if self.filled_cells:
            sentences.append(
                f"Missing cells ({self.filled_cells:,}) were filled first. The share allows for "
                "what they might have held, but the error is that of the filled table."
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
            "update_cost": self.update_cost,
            "centered": bool(self.origin.any()),
            "scaled": self.units is not None,
            "singular_values": self.values.tolist(),
            "explained_variance_ratio": self.explained_variance_ratio.tolist(),
            "settings": self.settings,
        }

    @property
    def _units(self) -> np.ndarray:
        return np.ones_like(self.origin) if self.units is None else self.units

    def _first_stream(self) -> Stream:
        """No direction that the first fit left out held more than its last one."""
        squares, n = self.values.astype(np.float64) ** 2, self.shape[1]
        total = float(squares.sum()) / max(1 - self.error**2, 1e-16)
        lost = min(self.rank * float(squares[-1:].sum()), total * self.error**2)
        return Stream(self.origin / self._units + self._prior()[0], np.empty((0, n)), total, lost)

    def _fill(self, rows: Any, shrink: bool) -> Any:
        mean, *model = self._prior() if shrink else (0.0, self.right[self.values > 0], None)
        law = self.origin + mean * self._units, *model, self._units
        # Each row has a small system of its own, which is solved in this process.
        return map_blocks(_fill, [rows], *law, out=allocate(rows, dtype=rows.dtype), min_rows=1)

    def _prior(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Model a scaled row as mean + w @ basis + noise, with w standard normal."""
        (m, n), k = self.shape, self.rank
        loadings = self.values[:, np.newaxis] * self.right.astype(np.float64)
        average = column_means(self.left) if self.left_mean is None else self.left_mean
        # The rows of U have covariance I/m − aaᵀ for their average a, whose own uncertainty adds
        # aaᵀ/m. This is the square root of the sum.
        lean = math.sqrt(m - 1) * average
        root = np.eye(k) - np.outer(lean, lean) / (1 + math.sqrt(max(1 - lean @ lean, 0)))
        residual = math.hypot(*self.values) * self.error / math.sqrt(max(1 - self.error**2, 1e-16))
        noise = residual / math.sqrt(max((m - k) * (n - k), 1))
        return average @ loadings, root @ loadings / math.sqrt(m), noise


def _product(A: Any, B: np.ndarray, kind: Any, offset: np.ndarray | None = None) -> Any:
    """A @ B + offset, in A's place."""

    def multiply(out: Any, block: Any) -> None:
        np.matmul(block, B, out=out)
        if offset is not None:
            out += offset

    product = allocate(A, B.shape[1], kind)
    sum_whole(multiply, [product, A], writes=[product])
    return product


def _stretch(out: Any, U: Any, s: np.ndarray) -> None:
    np.multiply(U, s, out=out)


def _score(rows: Any, out: Any, center: np.ndarray, Vt: np.ndarray) -> None:
    np.matmul(rows - center, Vt.T, out=out)


def _check_width(rows: Any, width: int) -> None:
    if rows.shape[-1] != width:
        raise InputError(f"The rows must have {width} columns, as the model has.")


def _score_sparse(rows: Any, center: np.ndarray, Vt: np.ndarray) -> Any:
    _check_width(rows, len(center))
    shift = center @ Vt.T
    if in_memory(rows := admit_sparse(rows)):
        return rows @ Vt.T - shift
    out = allocate(rows, len(Vt))
    return export(map_blocks(lambda R: R @ Vt.T - shift, [rows], out=out, min_rows=len(rows)))


def _fill(rows: Any, *law: Any) -> np.ndarray:
    return fill_rows(fetch(rows), *law)


def fill_rows(
    rows: np.ndarray, mean: np.ndarray, basis: np.ndarray, noise: float | None, units: np.ndarray
) -> np.ndarray:
    """A copy of the rows, whose gaps hold `mean + (w @ basis) * units` for each row's own w."""
    gaps = np.isnan(rows)
    partial = gaps.any(axis=1)
    scores = np.zeros((len(rows), len(basis)))
    scores[partial] = fit_scores((rows[partial] - mean) / units, basis, noise)
    return np.where(gaps, mean + scores @ (basis * units), rows)


def fit_scores(rows: np.ndarray, basis: np.ndarray, noise: float | None) -> np.ndarray:
    """Find each row's w in `row ≈ w @ basis` from its cells that are not NaN.

    With `noise`, the standard deviation of a cell, w is the posterior mean under a standard
    normal prior. With None, it is the shortest least-squares solution.
    """
    scores = np.zeros((len(rows), len(basis)))
    if not basis.any():
        return scores
    size = np.abs(basis).max()
    basis = basis.astype(np.float64) / size
    ridge = None if noise is None else max((noise / size) ** 2, _ROUNDING * np.sum(basis**2))
    return map_blocks(_solve, [rows], basis, ridge, out=scores, min_rows=1) / size


def _solve(rows: np.ndarray, basis: np.ndarray, ridge: float | None) -> np.ndarray:
    known = rows == rows
    target = (np.where(known, rows, 0) @ basis.T)[..., np.newaxis]
    # Of the three factors, the two that make the smaller product are multiplied first.
    if len(rows) > len(basis):
        mask = known.astype(np.float64)
        normal = np.stack([mask @ (vector * basis).T for vector in basis], axis=1)
    else:
        normal = (known[:, np.newaxis] * basis) @ basis.T
    if ridge is None:
        inverse = np.linalg.pinv(normal, _ROUNDING * len(basis), hermitian=True)
        return (inverse @ target)[..., 0]
    normal += ridge * np.eye(len(basis))
    return np.linalg.solve(normal, target)[..., 0]
