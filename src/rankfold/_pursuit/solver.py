"""Every form of the program, by a short cut or by Douglas-Rachford splitting, to a duality gap."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.labels import Labels
from rankfold._core.limits import Limits
from rankfold._core.settings import check_number
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._engine.threads import own_threads
from rankfold._pursuit.certificate import Certificate, relative_gap
from rankfold._pursuit.douglas_rachford import Iterate
from rankfold._pursuit.dual import Bound, prove
from rankfold._pursuit.primal import Cost, Split
from rankfold._pursuit.program import Program
from rankfold._pursuit.shortcut import finish, fit_by_projections
from rankfold._pursuit.step import Progress

DEFAULT_GAP, _HOPED_GAP = 1e-4, 1e-8
_MAX_ITER = 10_000

# Beside noise, digits serve only to pass `certify` at its default of 1e-6. So they do in the short
# cut, where an exact fit at this gap is right to about eight digits.
_ENOUGH = 5e-7
# A proved gap is usually within this factor of the estimated one.
_MARGIN = 1.15


def pursue(
    program: Program,
    labels: Labels | None = None,
    *,
    tol: float | None = None,
    limits: Limits | None = None,
    start: Certificate | None = None,
) -> Certificate:
    """Solve the program to a gap of `tol`; by default 1e-4, and further while that is cheap."""
    required = DEFAULT_GAP if tol is None else check_number("tol", tol, high=1)
    monitor = new_monitor(required, limits or Limits())
    hoped = _HOPED_GAP if tol is None else required
    answer = solve(program, monitor, required, hoped, start)
    return replace(answer, labels=labels or Labels(), convergence=monitor.finish(answer.optimal))


def settle_nu(program: Program, monitor: Monitor) -> Program:
    """The program that `pursue` would end on: the first steps decide whether nu keeps its cap."""
    if program.at_full_price() is program or not program.norm:
        return program
    if first := fit_by_projections(program, monitor, DEFAULT_GAP):
        return first[0]
    state = Iterate(program, None, may_raise_nu=True)
    for _ in monitor.steps():
        state.advance()
        if state.rounded or not state.may_raise_nu:
            break
    return state.program


def new_monitor(tol: float, limits: Limits) -> Monitor:
    return limits.monitor("Pursuit", "duality gap", tol, _MAX_ITER)


def solve(
    program: Program,
    monitor: Monitor,
    required: float,
    hoped: float,
    start: Certificate | None,
    settled: bool = False,
) -> Certificate:
    """Iterate until the gap is at most `required`, or `monitor` or rounding ends the run.

    A cold start may lift the cap on nu, unless that is `settled`.
    """
    with own_threads():
        if program.norm <= program.radius:
            return _nothing_to_split(program, required)
        cold, enough = start is None and not settled, max(hoped, min(_ENOUGH, required))
        if cold and (first := fit_by_projections(program, monitor, enough)):
            program, settled = first[0], True
            quick = finish(*first, monitor, required, enough)
            if quick and (quick.optimal or monitor.limit_reached):
                monitor.record(quick.gap)
                return quick
            # An exact fit may be the answer, and lack only its dual point.
            start = quick if first[2].exact else None
            del first, quick
        # A run prices its split by estimates, and the split may turn out a little dearer.
        for margin in (1, 4, 16, 64):
            state = Iterate(program, start, may_raise_nu=start is None and not settled)
            answer = _run(state, monitor, required / margin, hoped)
            answer = start = replace(answer, tol=required)
            program = answer.program
            if answer.optimal or state.rounded or monitor.limit_reached:
                break
    monitor.record(answer.gap)
    return answer


def _run(state: Iterate, monitor: Monitor, required: float, hoped: float) -> Certificate:
    stop, progress = StoppingRule(required, hoped, state.M.size), None
    for _ in monitor.steps():
        progress = state.advance()
        monitor.record(progress.gap)
        if state.rounded or (stop.worth_checking(progress) and not state.may_raise_nu):
            bound, gap = _bound(state, progress.gap, stop)
            if state.rounded or stop.accepts(gap):
                break
            del bound
    else:
        bound, _ = _bound(state, progress.gap if progress else 1.0, stop)
    split, cost = state.into_split(required)
    unrest = 1.0 if progress is None else progress.unrest
    return Certificate(state.program, split, bound, *cost, required, unrest)


def _bound(state: Iterate, estimate: float, stop: StoppingRule) -> tuple[Bound, float]:
    """A proved bound, and the gap that it leaves."""
    Y, upper = state.dual(max(estimate, stop.hoped))
    bound = prove(state.program, Y, stop.hoped, stop.required)
    return bound, relative_gap(upper, bound.value)


def _nothing_to_split(program: Program, tol: float) -> Certificate:
    """L = S = 0 is feasible."""
    M = program.tall(program.M)
    U, S, Y = (
        map_blocks(lambda _: 0.0, [M], out=allocate(M, width, dtype))
        for width, dtype in ((0, np.float64), (None, M.dtype), (None, np.float64))
    )
    U, Vt = program.tall_factors(U, np.empty((0, M.shape[1])))
    split = Split(U, np.empty(0), Vt, program.tall(S))
    cost = Cost(0.0, program.norm, 0.0, 0.0)
    return Certificate(program, split, Bound(0.0, program.tall(Y)), *cost, tol)


class StoppingRule:
    """Asks for a bound once the estimated gap is down to `required`.

    While digits still come cheaply, as they do where recovery is exact, it waits for `hoped`.
    """

    def __init__(self, required: float, hoped: float, cells: int) -> None:
        self.required, self.hoped = required, min(hoped, required)
        # The iterations that one more digit is worth: many, where they cost next to nothing.
        self._patience = 5 + 1e6 / (cells + 1e4)
        self._estimates: list[float] = []
        self._not_before = 0

    def worth_checking(self, progress: Progress) -> bool:
        self._estimates.append(progress.gap)
        if len(self._estimates) < self._not_before:
            return False
        hoped = min(max(self.hoped, _ENOUGH * progress.noisy), self.required)
        target = hoped if self._digits_are_cheap(progress) else self.required
        return _MARGIN * self._latest() <= target

    def accepts(self, gap: float) -> bool:
        """Whether a proved gap ends the run. If not, the next proof waits a while."""
        if gap <= 0.98 * self.required:
            return True
        count = len(self._estimates)
        self._not_before = count + max(4, count // 8)
        return False

    def _latest(self) -> float:
        """The estimate swings through low values, so one alone is not believed."""
        return (self._estimates[-1] + max(self._estimates[-3:]) / 2) / 1.5

    def _digits_are_cheap(self, progress: Progress) -> bool:
        patience = max(self._patience, 50) if progress.exact else self._patience
        patience = min(patience, 15) if progress.noisy else patience
        span = int(min(patience, len(self._estimates) / 2))
        before = max(self._estimates[-span - 3 : -span], default=1.0)
        return max(self._estimates[-3:]) < before * 10 ** (-span / patience)
