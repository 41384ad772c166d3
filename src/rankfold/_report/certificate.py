"""The report of a certificate: a split, and how far it can be from the optimum."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix
from rankfold._pursuit.certificate import Certificate, rounded_down
from rankfold._report import charts, matrices
from rankfold._report.parts import PROVED, UNSHOWN, Claims, Picture, Table
from rankfold._report.pixels import shrink_note

TITLE = "Certificate of a low-rank and sparse split"


def pictures(certificate: Certificate) -> Iterator[Picture]:
    split = certificate.split
    yield from split_pictures(certificate.program.M, split.low_rank(), split.S, certificate.labels)
    axes = charts.spectrum_chart(split.s, len(split.s))
    yield charts.picture("spectrum", axes, "The singular values, whose sum is the nuclear norm.")
    whose = " These are the gaps of the solver that sought the lower bound, not of this split."
    yield from charts.convergence_picture(certificate.convergence, whose + charts.ESTIMATED)


def split_pictures(M: Any, L: Any, S: Any, labels: Labels) -> Iterator[Picture]:
    """The data and its two parts."""
    shading, note = matrices.Shading.of(M), shrink_note(M.shape)
    axes = matrices.matrix_chart("Data", M, labels, shading)
    gaps = " Gaps are grey." * Matrix(M).has_gaps
    yield charts.picture("data", axes, f"The matrix that was split.{gaps}{note}")
    axes = matrices.matrix_chart("Low-rank part", L, labels, shading)
    yield charts.picture("low_rank", axes, "What the rows share, in the same colours as the data.")
    axes = matrices.spike_chart("Sparse part", S, labels, shading)
    yield charts.picture("sparse", axes, f"What was set apart, cell by cell.{note}")


def tables(certificate: Certificate) -> Iterator[Table]:
    figures = {
        "Nuclear norm": certificate.nuclear_norm,
        "Sparse 1-norm": certificate.l1_norm,
        "Residual norm": certificate.residual_norm,
        "Objective": certificate.objective,
        "Upper bound": certificate.upper_bound,
        "Lower bound": certificate.lower_bound,
        "Relative gap": certificate.gap,
    }
    yield Table(
        "Certificate",
        "The optimum of the convex program lies between the two bounds.",
        ("Quantity", "Value"),
        [(name, f"{value:.8g}") for name, value in figures.items()],
    )


def claims(certificate: Certificate) -> Claims:
    proved = [f"No feasible split has an objective below {rounded_down(certificate.lower_bound)}."]
    unshown = []
    if not certificate.feasible:
        proved.append("This split is not feasible: its residual is larger than is allowed.")
    elif certificate.optimal:
        proved.append(f"This split is feasible, and optimal to a relative {certificate.gap:.1e}.")
    else:
        proved.append("This split is feasible.")
        unshown.append(f"That it is optimal: the gap is {certificate.gap:.1e}.")
    if certificate.unique is None:
        unshown.append("That the program has only one answer.")
    else:
        proved.append(
            f"The program has {'only' if certificate.unique else 'more than'} one answer."
        )
    unshown.append("That the true matrix was recovered. A certificate is about the program alone.")
    return {PROVED: proved, UNSHOWN: unshown}
