"""The certificate: how far a split can be from the optimum. It trusts no solver."""

from __future__ import annotations

from dataclasses import dataclass, field
from decimal import ROUND_FLOOR, Context
from functools import cached_property
from typing import Annotated, Any

from rankfold._core.convergence import Convergence
from rankfold._core.labels import Labels
from rankfold._core.parameters import Saved
from rankfold._core.result import Result
from rankfold._core.wording import number
from rankfold._pursuit.dual import Bound
from rankfold._pursuit.primal import Split
from rankfold._pursuit.program import Program
from rankfold._pursuit.uniqueness import is_unique

Figure = Annotated[float, Saved(low=0, allow="inf")]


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
    bound: Bound
    l1_norm: Figure
    residual_norm: Figure
    objective: Figure
    upper_bound: Figure
    tol: Figure
    unrest: Figure = 0.0
    labels: Labels = field(default_factory=Labels)
    convergence: Convergence = field(default_factory=Convergence)

    @property
    def nuclear_norm(self) -> float:
        return float(self.split.s.sum())

    @property
    def nu(self) -> float:
        return self.program.nu

    @property
    def lower_bound(self) -> float:
        return self.bound.value

    @cached_property
    def dual(self) -> Any:
        return self.labels.wrap(self.bound.point())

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
        return is_unique(self.program, self.split, self.bound, self.residual_norm, self.gap)

    def describe(self) -> list[str]:
        gap, tol = (f"{number(100 * share, 2)}%" for share in (self.gap, self.tol))
        if self.optimal:
            verdict = f"This is the best split of the data, to within the {tol} that was asked for."
        elif self.feasible:
            verdict = (
                f"This split is not shown to be the best: another may be up to {gap} better, "
                f"where {tol} was asked for."
            )
        else:
            verdict = (
                f"This split is not valid: its parts miss the data by "
                f"{number(self.residual_norm)}, where {number(self.program.radius)} is allowed."
            )
        return [
            verdict,
            "A split parts the data into shared patterns and odd cells, and costs less the simpler "
            f"both are. This one costs {number(self.objective, 7)}, and no valid one can go below "
            f"{rounded_down(self.lower_bound)}.",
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
    return number(float(Context(7, ROUND_FLOOR).create_decimal(float(bound))), 7)


def relative_gap(upper: float, lower: float) -> float:
    return max(0.0, 1 - lower / upper) if upper > 0 else 0.0
