"""`certify`: audit any candidate split."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.errors import InputError
from rankfold._core.limits import Limits
from rankfold._core.matrix import Matrix, as_matrix, check_matrix
from rankfold._core.settings import check_number
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.linalg import binary_scale, fix_signs
from rankfold._engine.threads import own_threads
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.douglas_rachford import Levels
from rankfold._pursuit.dual import Bound, prove
from rankfold._pursuit.primal import Split, price, separate, tally
from rankfold._pursuit.program import Program
from rankfold._pursuit.solver import DEFAULT_GAP, new_monitor, settle_nu, solve
from rankfold._pursuit.step import reference_objective

_EPSILON = float(np.finfo(np.float64).eps)


def certify(
    X: Any,
    low_rank: Any,
    sparse: Any = None,
    *,
    noise: float | str = 0,
    lam: float | None = None,
    dual: Any = None,
    tol: float = 1e-6,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> Certificate:
    """Say how far a split of X, from any source, is from solving principal component pursuit.

    The program is to minimise ||L||_* + lam ||S||_1 over the observed cells. A certificate says
    that a split solves it, never that the true parts were recovered.

    Parameters
    ----------
    X : array or data frame
        The data. NaN is a missing cell.
    low_rank, sparse : array or data frame
        The candidate's L and S. Without `sparse`, the best S for that L is used.
    noise : float or "auto"
        The bound on ||X - L - S||_F, or "auto" for the square-root form. The default is 0, as in
        other libraries: to audit a default `robust_pca`, pass "auto".
    lam : float, optional
        By default 1/sqrt(max(m, n)), allowing for missing cells; inf for completion.
    dual : array or data frame, optional
        A hint, which is made feasible before it is believed. If it does not close the gap, a
        better dual point is sought.
    tol : float
        The largest relative gap that counts as optimal.
    max_iter, time_limit, progress
        Limits on the search for a dual point, and whether to draw its progress.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> X = np.ones((3, 3)); X[1, 1] = 9
    >>> proof = rf.certify(X, np.ones((3, 3)))
    >>> round(proof.objective, 6), proof.optimal
    (7.618802, True)
    >>> rf.certify(X, X).optimal
    False
    """
    data = check_matrix(X, gaps=True)
    tol = check_number("tol", tol, high=1)
    monitor = new_monitor(tol, Limits(max_iter, time_limit, progress))
    program = Program.of(data.values, lam, noise)
    L = _part(low_rank, "low_rank", data, everywhere=True)
    S = None if sparse is None else _part(sparse, "sparse", data)
    Y = np.zeros_like(program.M, np.float64)
    with own_threads():
        factors, certificate = _factorise(program, L), None
        if dual is not None:
            Y[...] = _part(dual, "dual", data)
            # A dual point's length shows whether its solver kept the cap on nu.
            uncapped = np.linalg.norm(Y.clip(-1, 1)) > program.nu
            hinted = program.at_full_price() if uncapped else program
            certificate = _assess(hinted, L, factors, S, Y, tol)
        if certificate is None or not certificate.optimal:
            program = settle_nu(program, monitor)
            if certificate is None or certificate.nu != program.nu:
                certificate = _assess(program, L, factors, S, Y, tol)
        certificate, settled = _search(certificate, monitor)
    return replace(certificate, labels=data.labels, convergence=monitor.finish(settled))


def _part(values: Any, name: str, data: Matrix, *, everywhere: bool = False) -> np.ndarray:
    """Check one of the candidate's matrices. Unless needed `everywhere`, it is 0 at X's gaps."""
    part = as_matrix(values, name)
    if part.values.shape != data.values.shape:
        raise InputError(f"{name} has shape {part.values.shape}, but X has {data.values.shape}.")
    if _reordered(data.labels.rows, part.labels.rows) or _reordered(
        data.labels.columns, part.labels.columns
    ):
        raise InputError(f"{name} has X's labels in another order: reindex it to match.")
    cells = part.values if everywhere else np.where(np.isnan(data.values), 0, part.values)
    if not np.isfinite(cells).all():
        cell = data.labels.cell(*np.argwhere(~np.isfinite(cells))[0])
        raise InputError(f"{name} must be finite, but its cell at {cell} is not.")
    return cells.astype(np.float64, copy=False)


def _reordered(ours: Any, theirs: Any) -> bool:
    """Other labels altogether, such as the positions of a bare frame, say nothing about order."""
    if ours is None or theirs is None or ours.equals(theirs):
        return False
    return bool(ours.isin(theirs).all())


def _factorise(program: Program, L: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every singular value, and the vectors of those that are more than rounding."""
    unit = binary_scale(float(np.abs(L).max()))
    U, s, Vt = np.linalg.svd(program.tall(L) / unit, full_matrices=False)
    rank = np.count_nonzero(s > s[0] * len(s) * _EPSILON)
    U, Vt = program.tall_factors(U[:, :rank].copy(), Vt[:rank].copy())
    fix_signs(U, Vt)
    return U, s * unit, Vt


def _assess(
    program: Program,
    L: np.ndarray,
    factors: tuple[np.ndarray, ...],
    S: np.ndarray | None,
    Y: np.ndarray,
    tol: float,
) -> Certificate:
    """Price the candidate, and make Y feasible."""
    R = np.subtract(program.tall(program.M), program.tall(L), order="C")
    if S is None:
        sums, S = separate(program, R), program.tall(R)
    else:
        sums = sum_blocks(tally, [R, program.tall(S)], program.unit)
    U, s, Vt = factors
    split = Split(U, s[: len(Vt)], Vt, S.astype(program.M.dtype, copy=False))
    bound = prove(program, program.tall(Y), tol) if Y.any() else Bound(0.0, Y)
    found = Certificate(program, split, bound, *price(program, float(s.sum()), sums), tol)
    # No bound can vouch for a split whose objective is swamped, so it must meet a rival.
    return replace(found, unrest=float(found.upper_bound > _reference(program, program.radius)))


def _reference(program: Program, noise: float) -> float:
    if not program.norm:
        return math.inf
    levels = Levels.of(program, np.random.default_rng(0))
    return reference_objective(program, levels.spread * levels.unit, noise)


def _search(candidate: Certificate, monitor: Monitor) -> tuple[Certificate, bool]:
    """Raise the lower bound until it closes the gap, or the gap is seen to be the candidate's own.

    The second answer is whether either happened within the monitor's limits.
    """
    program, upper = candidate.program, candidate.upper_bound
    tol, required, start = candidate.tol, max(DEFAULT_GAP, candidate.tol), None
    # A poor candidate is a worse start than none, so it serves only beside a good dual point.
    if candidate.gap < 1e-2:
        required, start = candidate.gap / 5, candidate
    while candidate.gap > tol and not monitor.limit_reached:
        rival = solve(program, monitor, required, tol / 10, start, settled=True)
        if rival.lower_bound > candidate.lower_bound:
            candidate = replace(candidate, bound=rival.bound)
        scale = min(upper, _reference(program, rival.residual_norm))
        # Rounding in the two objectives could hide this much.
        excess = max(upper - rival.upper_bound, _EPSILON * upper) / scale
        unrest = min(excess + rival.unrest, 1.0) if scale < upper else 0.0
        candidate = replace(candidate, unrest=unrest)
        if (excess > tol and rival.gap <= candidate.gap / 2) or rival.gap <= tol / 100:
            return candidate, True
        if not rival.optimal:
            break
        required, start = max(min(rival.gap, candidate.gap) / 5, tol / 100), rival
    return candidate, candidate.gap <= tol
