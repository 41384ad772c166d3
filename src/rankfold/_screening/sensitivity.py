"""Which findings survive halving and doubling λ."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._core.elsewhere import on_host
from rankfold._core.errors import InputError
from rankfold._core.limits import Limits
from rankfold._core.matrix import largest_cell
from rankfold._core.wording import count
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.linalg import binary_scale
from rankfold._engine.tiles import count_nonzero, map_tiles, sum_tiles
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.program import Program
from rankfold._pursuit.solver import DEFAULT_GAP, pursue
from rankfold._screening.findings import Findings

# The findings have settled at this gap, and one more digit would double the iterations.
_GAP = 1e-3


@dataclass(frozen=True)
class Trial:
    """The answer at another λ. The changes are relative, in the Frobenius norm."""

    lam: float
    gap: float
    rank: int
    signal_rank: int
    low_rank_change: float
    signal_change: float
    outliers_kept: int
    outliers_added: int
    events_kept: int


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """The findings at λ/2 and 2λ. `survives` marks the cells that are flagged at all three."""

    signal_rank: int
    outliers: int
    outliers_surviving: int
    events: int
    trials: tuple[Trial, ...]
    survives: Any

    @classmethod
    def of(
        cls,
        certificate: Certificate,
        found: tuple[Findings, LowRank],
        find: Callable[[Certificate], tuple[Findings, LowRank]],
        hand_back: Callable[[Any], Any],
        limits: Limits,
    ) -> Sensitivity:
        """`find` gives the findings of another answer, as `found` are those of this one."""
        program, (findings, pca) = certificate.program, found
        if program.lam == math.inf:
            raise InputError("lam is infinite, so it cannot be halved or doubled.")
        trials, survives, events = [], findings.outliers(), _events(findings)
        # An exact split shows as one only with all its digits.
        exact = pca.choice is None and certificate.tol <= DEFAULT_GAP
        tol = None if exact else max(certificate.tol, _GAP)
        for lam in (program.lam / 2, program.lam * 2):
            changed = replace(program, lam=lam)
            other = pursue(changed, start=certificate, tol=tol, limits=limits)
            again, other_pca = find(other)
            survives = map_tiles(np.logical_and, [survives, again.signs])
            kept = int(sum_tiles(_both, [again.signs, findings.signs]))
            signals = (_factors(program, p.left, p.values, p.right) for p in (pca, other_pca))
            splits = (
                _factors(program, c.split.U, c.split.s, c.split.Vt) for c in (certificate, other)
            )
            trials.append(
                Trial(
                    lam=lam,
                    gap=float(other.gap),
                    rank=len(other.split.s),
                    signal_rank=other_pca.rank,
                    low_rank_change=_change(*splits),
                    signal_change=_change(*signals),
                    outliers_kept=kept,
                    outliers_added=again.flagged - kept,
                    events_kept=len(events & _events(again)),
                )
            )
        counts = findings.flagged, count_nonzero(survives), len(events)
        return cls(pca.rank, *counts, tuple(trials), hand_back(survives))

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain data."""
        return {
            "signal_rank": self.signal_rank,
            "outliers": self.outliers,
            "outliers_surviving": self.outliers_surviving,
            "events": self.events,
            "trials": [asdict(trial) for trial in self.trials],
        }

    def sentences(self) -> list[str]:
        steady = all(trial.signal_rank == self.signal_rank for trial in self.trials)
        return [
            f"Halving and doubling λ, the price of setting a cell apart, keeps "
            f"{self.outliers_surviving:,} of {count(self.outliers, 'flagged cell')}, and "
            f"{'keeps' if steady else 'changes'} the signal rank of {self.signal_rank}.",
            *(
                f"At λ = {trial.lam:.4g} the convex low-rank part has rank {trial.rank} and moves "
                f"by {trial.low_rank_change:.1%}; the signal has rank {trial.signal_rank} and "
                f"moves by {trial.signal_change:.1%}. It keeps {trial.events_kept:,} of "
                f"{count(self.events, 'event')} and {count(trial.outliers_kept, 'flag')}, and "
                f"adds {count(trial.outliers_added, 'flag')}."
                for trial in self.trials
            ),
        ]

    def __repr__(self) -> str:
        return "\n".join(self.sentences())


def _events(findings: Findings) -> set[tuple[int, int]]:
    axes = enumerate((findings.row_events, findings.screen.broken))
    return {(axis, position) for axis, events in axes for position in events.positions.tolist()}


def _both(first: np.ndarray, second: np.ndarray) -> int:
    return int(np.count_nonzero(first * second))


def _factors(program: Program, U: Any, s: np.ndarray, Vt: Any) -> tuple[Any, np.ndarray]:
    U, Vt = program.tall_factors(on_host(U), on_host(Vt))
    return U, s[:, np.newaxis] * Vt


def _change(before: tuple[Any, np.ndarray], after: tuple[Any, np.ndarray]) -> float:
    """‖AB − CD‖ over the larger of the two norms, for two pairs of a tall and a small factor."""
    (A, B), (C, D) = before, after

    def norms(_: Any, A: np.ndarray, C: np.ndarray) -> list[np.ndarray]:
        old, new = A @ B, C @ D
        unit = binary_scale(max(largest_cell(old), largest_cell(new)))
        return [unit * np.array([np.linalg.norm(part / unit) for part in (old - new, old, new)])]

    # Blocks are cut to suit the first matrix, so it has the shape of the products.
    shape = np.broadcast_to(0.0, (len(A), B.shape[1]))
    change, *sizes = np.hypot.reduce(sum_blocks(norms, [shape, A, C]), axis=0)
    return float(change / max(sizes)) if change else 0.0
