"""The certificate: how far a split can be from the optimum. It trusts no solver."""

from __future__ import annotations

from dataclasses import dataclass, field
from decimal import ROUND_FLOOR, Context
from functools import cached_property
from typing import Any

from rankfold._core.convergence import Convergence
from rankfold._core.labels import Labels
from rankfold._core.result import Result
from rankfold._pursuit.program import Program
from rankfold._pursuit.split import Split
from rankfold._pursuit.uniqueness import is_unique


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Result):
    """Evidence that a split solves the convex program, never that it recovered the truth.

    Attributes
    ----------
    nuclear_norm, l1_norm, residual_norm
        ||L||_*, ||S||_1 and ||M - L - S||_F, the last two over the observed cells.
    objective
        The program's objective at the split.
    nu
        The price of the residual in the square-root form; infinite in the others.
    feasible
        Whether the residual keeps its bound, give or take `tol` times ||M||_F.
    lower_bound, dual
        A value that no feasible split can go below, and the dual point that proves it.
    upper_bound
        `objective`, plus the cost of making the split exactly feasible.
    gap
        (upper_bound - lower_bound) / upper_bound, or `unrest` if that is larger.
    unrest
        0, unless an offset or a huge cell swamps the objective and makes that ratio small for any
        split. Then it is the estimated excess over the optimum, beside the spread of the cells.
    optimal
        Whether the split is feasible and the gap is at most `tol`.
    unique
        Whether the program has just one answer: True, False, or None for unknown.
    """

    program: Program
    split: Split
    Y: Any
    l1_norm: float
    residual_norm: float
    objective: float
    upper_bound: float
    lower_bound: float
    tol: float
    unrest: float = 0.0
    labels: Labels = field(default_factory=Labels)
    convergence: Convergence = field(default_factory=Convergence)

    @property
    def nuclear_norm(self) -> float:
        return float(self.split.s.sum())

    @property
    def nu(self) -> float:
        return self.program.nu

    @property
    def dual(self) -> Any:
        return self.labels.wrap(self.Y)

    @property
    def feasible(self) -> bool:
        excess = self.residual_norm - self.program.radius
        return self.program.noise == "auto" or excess <= self.tol * self.program.norm

    @property
    def gap(self) -> float:
        return max(relative_gap(self.upper_bound, self.lower_bound), self.unrest)

    @property
    def optimal(self) -> bool:
        return self.feasible and self.gap <= self.tol

    @cached_property
    def unique(self) -> bool | None:
        if not self.optimal:
            return None
        return is_unique(self.program, self.split, self.Y, self.residual_norm, self.gap)

    def describe(self) -> list[str]:
        if self.optimal:
            verdict = f"The split solves the program: its duality gap is {self.gap:.1e}"
        elif self.feasible:
            verdict = f"The split is not shown to be optimal: its duality gap is {self.gap:.1e}"
        else:
            verdict = (
                f"The split is not feasible: it leaves a residual of {self.residual_norm:.3g}, "
                f"where {self.program.radius:.3g} is allowed"
            )
        return [
            f"{verdict} (tolerance {self.tol:.0e}).",
            f"Its objective is {self.objective:.7g}, from a nuclear norm of "
            f"{self.nuclear_norm:.7g} and a 1-norm of {self.l1_norm:.7g}; no feasible split can "
            f"go below {rounded_down(self.lower_bound)}.",
            "This says nothing about whether the true parts were recovered.",
        ]

    def _figures(self) -> dict[str, Any]:
        names = (
            "nuclear_norm", "l1_norm", "residual_norm", "objective", "feasible",
            "upper_bound", "lower_bound", "gap", "optimal", "tol",
        )  # fmt: skip
        return {
            "shape": list(self.program.M.shape),
            "settings": {"lam": self.program.lam, "noise": self.program.noise, "tol": self.tol},
            **{name: getattr(self, name) for name in names},
        }


def rounded_down(bound: float) -> str:
    """A proved lower bound to seven digits. Rounding it up would claim more than was proved."""
    return f"{float(Context(7, ROUND_FLOOR).create_decimal(float(bound))):.7g}"


def relative_gap(upper: float, lower: float) -> float:
    return max(0.0, 1 - lower / upper) if upper > 0 else 0.0
