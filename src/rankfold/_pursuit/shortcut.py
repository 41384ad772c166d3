"""The program's answer in a few passes, where the rank is low and the rest is noise or nothing.

Alternating projections find the rank and the noise. With noise, the best S for each L leaves

    minimise ||L||_* + (lam / t) Huber_t(M - L),   where ||clip(M - L, ±t)||_F = t nu / lam,

which proximal gradient steps solve. Without, the projections' fit is the answer, and proximal steps
at a tiny t find its dual point. Either way the bound is proved as any other is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.elsewhere import fetch
from rankfold._pursuit.alternation import MOST_RANK, Alternation, Residual, project
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.dual import prove
from rankfold._pursuit.primal import assemble, left_vectors
from rankfold._pursuit.program import Program
from rankfold._stats.quantiles import row_middles
from rankfold._stats.sampling import sample

# On fewer columns or cells, the general solver is as quick.
_NARROWEST, _FEWEST_CELLS = 64, 2**14
_FEWEST_STEPS, _PROJECTION_STEPS, _PROXIMAL_STEPS = 12, 40, 24
# The most that L and S may take of a capped nu², and leave the noise its room. Douglas-Rachford's
# stricter test would not do alone: it lets L fit noise, at rank 265 for 50 on a noisy 1000×1000.
_CROWDED = 0.85
_SWAMPED = 100.0


def fit_by_projections(
    program: Program, monitor: Monitor, hoped: float
) -> tuple[Program, Alternation, Residual] | None:
    """The fit, and the program with the nu that suits it. None where the fit shows nothing."""
    M = program.tall(program.M)
    if M.shape[1] < _NARROWEST or M.size < _FEWEST_CELLS or program.radius or program.lam > 1:
        return None
    # A run that is cut short has more to show for a few steps of the general solver.
    if (most := min(_PROJECTION_STEPS, monitor.max_iter // 2)) < _FEWEST_STEPS:
        return None
    # Beside a large offset, all the rest would pass for rounding.
    rows = fetch(M, sample(len(M), 15)) / np.float64(program.unit)
    levels = row_middles(rows.T)
    spreads = row_middles(np.abs(rows - levels).T)
    if np.abs(levels).max() > _SWAMPED * spreads.mean():
        return None
    unit, accuracy = program.unit / math.sqrt(M.size), min(hoped, 1e-5) / 10
    fit = Alternation(M, unit)
    # Most real data leaves uneven noise, which a few of a tall matrix's rows show as well as all.
    if len(M) > 8 * (count := max(4 * M.shape[1], 1024)):
        rows = fetch(M, sample(len(M), count))
        pilot = Alternation(rows, unit)
        if not _promising(
            program, project(pilot, int(np.sum(rows == rows)), range(_PROJECTION_STEPS), 1e-6)
        ):
            return None
        fit.spectrum = replace(pilot.spectrum, left=fit.spectrum.left)
    residual = project(fit, program.observed, islice(monitor.steps(), most), accuracy)
    if residual is None or not _promising(program, residual):
        return None
    if residual.exact:
        return program.at_full_price(), fit, residual
    taken = program.lam**2 * program.observed * (1 - residual.share) + len(fit.s) / residual.share
    return (program, fit, residual) if taken < _CROWDED * program.nu**2 else None


def _promising(program: Program, residual: Residual | None) -> bool:
    return residual is not None and (residual.exact or (residual.even and program.noise == "auto"))


def finish(
    program: Program,
    fit: Alternation,
    residual: Residual,
    monitor: Monitor,
    required: float,
    hoped: float,
) -> Certificate | None:
    """A split and its bound, which may fall short. None if the proximal steps lead nowhere."""
    # An exact fit is kept as it is, and the steps below serve only to find its dual point.
    projected = (fit.T, fit.spectrum, fit.s) if residual.exact else None
    fit.searching = not residual.exact
    if residual.exact:
        # What the limit costs the bound is of second order, and a smaller one magnifies rounding.
        limit = max(300 * residual.noise, 1e-5 * fit.typical)
    else:
        limit = _huber_threshold(program, residual, len(fit.s))
        fit.stride = min(fit.stride / math.erf(limit / residual.noise / math.sqrt(2)), 2.0)
    # An exact fit's digits are its own. Its dual point gains one or two a step.
    wanted, answer = hoped if residual.exact else required, None
    for last, likely_gap, slow in _proximal_steps(program, fit, limit, residual.exact, monitor):
        if likely_gap > (required if slow else wanted / 2) and not monitor.limit_reached:
            continue
        answer, slack = None, min(12 * likely_gap, required)
        bound = prove(program, fit.pulls(last, program.lam), slack, required, Vt=fit.Vt)
        T, spectrum, s = projected or (fit.T, fit.spectrum, fit.s)
        U, gram = left_vectors(T, spectrum, len(s))
        soft, negligible = (
            (0.0, 10 * residual.limit * fit.unit) if projected else (last * fit.unit, 0.0)
        )
        split, cost = assemble(program, U, gram, s * fit.unit, spectrum.Vt, soft, negligible)
        answer = Certificate(program, split, bound, *cost, required)
        # A near miss is the estimate's fault, and a far one the fit's.
        if answer.optimal or answer.gap > 5 * required or wanted < required:
            break
        wanted /= 10
    return answer


def _huber_threshold(program: Program, residual: Residual, rank: int) -> float:
    """The t at which Gaussian noise and the outliers, cut at ±t, have the norm t nu / lam."""
    t = np.geomspace(0.05, 20, 200)
    tail = np.array([math.erfc(each / math.sqrt(2)) for each in t])
    squares = (1 - tail - t * np.exp(-(t**2) / 2) * math.sqrt(2 / math.pi)) / t**2 + tail
    room = (program.nu**2 - rank / residual.share) / program.lam**2 / program.observed
    return residual.noise * float(
        np.interp(-room, -(residual.share * squares + 1 - residual.share), t)
    )


def _proximal_steps(
    program: Program, fit: Alternation, limit: float, held: bool, monitor: Monitor
) -> Iterator[tuple[float, float, bool]]:
    """Proximal steps, and Newton's for a limit that is not `held`.

    Yield it, the likely gap, and whether they have become too slow to go on.
    """
    lam, slope = program.lam, (program.nu / program.lam) ** 2
    gaps: list[float] = []
    fit.s = fit.s[fit.s > fit.stride * limit / lam] - fit.stride * limit / lam
    for _ in islice(monitor.steps(), _PROXIMAL_STEPS):
        if not 0 < (rank := len(fit.s)) <= MOST_RANK * fit.M.shape[1]:
            return
        stride, length = fit.stride, 0.0
        seen = fit.step(limit, math.inf, fine=min(gaps, default=1) < 3e-6)
        fit.s = fit.spectrum.shrunk(stride * limit / lam)
        if not held:
            outside = program.observed - seen.cells
            # So much of the residual is L's shrinkage, which grows with the limit.
            tied = rank * fit.M.size / max(seen.cells, 1) / lam**2
            if min(slope - outside, seen.squares) <= tied:
                return
            length = math.sqrt((seen.squares + outside) / slope) - 1
            change = limit * (math.sqrt((seen.squares - tied) / (slope - outside - tied)) - 1)
            limit, fit.s = limit + change, fit.s - fit.stride * change / lam
            fit.s = fit.s[fit.s > 0]
        # At the answer, lam C is U Vᵀ along L's vectors. What it has beside them counts squared.
        along, pull = lam * seen.along - np.eye(rank), lam**2 * seen.pull - np.eye(rank)
        top = np.linalg.eigvalsh(2 * pull - 1.5 * (along + along.T))[-1]
        gaps.append(float(max(top, length, 0) + max(-length, 0) + abs(along.trace()) / rank / 2))
        monitor.record(gaps[-1])
        # That was the fit before this step, which has gained about as much as the last did.
        gain = min(max(gaps[-1] / gaps[-2], 0.1), 1) if len(gaps) > 1 else 1.0
        slow = len(gaps) == _PROXIMAL_STEPS or (len(gaps) > 5 and gaps[-1] > gaps[-4] / 3)
        if len(fit.s):
            yield limit, gain * gaps[-1] if len(fit.s) == rank else 1.0, slow
        if slow:
            return
