"""Which findings survive halving and doubling λ."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.findings.findings import Findings
from rankfold._pursuit.findings.wording import count
from rankfold._pursuit.preprocessing import Preprocessing
from rankfold._pursuit.solver import pursue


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
    events: int
    trials: tuple[Trial, ...]
    survives: Any

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        certificate: Certificate,
        preprocessing: Preprocessing,
        findings: Findings,
        **limits: Any,
    ) -> Sensitivity:
        program, split = certificate.program, certificate.split
        if program.lam == math.inf:
            raise InputError("lam is infinite, so it cannot be halved or doubled.")
        trials, survives, events = [], findings.outliers.copy(), _events(findings)
        for lam in (program.lam / 2, program.lam * 2):
            other = pursue(replace(program, lam=lam), start=certificate, **limits)
            found = Findings.of(X, other, preprocessing, findings.threshold.rate)
            survives &= found.outliers
            moved = other.split
            trials.append(
                Trial(
                    lam=lam,
                    gap=float(other.gap),
                    rank=len(moved.s),
                    signal_rank=found.rank,
                    low_rank_change=_change(
                        split.U * split.s, split.Vt, moved.U * moved.s, moved.Vt
                    ),
                    signal_change=_change(findings.A, findings.B, found.A, found.B),
                    outliers_kept=int(np.sum(found.outliers & findings.outliers)),
                    outliers_added=int(np.sum(found.outliers & ~findings.outliers)),
                    events_kept=len(events & _events(found)),
                )
            )
        flagged, wrapped = int(findings.outliers.sum()), certificate.labels.wrap(survives)
        return cls(findings.rank, flagged, len(events), tuple(trials), wrapped)

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain data."""
        return {
            "signal_rank": self.signal_rank,
            "outliers": self.outliers,
            "outliers_surviving": int(np.count_nonzero(self.survives)),
            "events": self.events,
            "trials": [asdict(trial) for trial in self.trials],
        }

    def sentences(self) -> list[str]:
        steady = all(trial.signal_rank == self.signal_rank for trial in self.trials)
        return [
            f"Halving and doubling λ {'keeps' if steady else 'changes'} the signal rank of "
            f"{self.signal_rank}, and keeps {np.count_nonzero(self.survives):,} of "
            f"{count(self.outliers, 'flagged cell')}.",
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
    axes = enumerate((findings.row_events, findings.column_events))
    return {(axis, position) for axis, events in axes for position in events.positions.tolist()}


def _change(A: np.ndarray, B: np.ndarray, C: np.ndarray, D: np.ndarray) -> float:
    """‖AB − CD‖ over the larger of the two norms, without forming either product."""
    R, k = np.asarray(np.linalg.qr(np.hstack([A, C]), mode="r")), len(B)
    before, after = R[:, :k] @ B, R[:, k:] @ D
    unit = max(np.abs(before).max(initial=0), np.abs(after).max(initial=0))
    if not unit:
        return 0.0
    norms = [np.linalg.norm(part / unit) for part in (before - after, before, after)]
    return float(norms[0] / max(norms[1:]))
