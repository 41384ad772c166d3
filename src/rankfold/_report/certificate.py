"""The report of a certificate: a split, and how far it can be from the optimum."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rankfold._core.labels import Labels
from rankfold._core.matrix import Matrix
from rankfold._pursuit.certificate import Certificate, rounded_down
from rankfold._report import charts, matrices
from rankfold._report.parts import PROVED, UNSHOWN, Claims, Notes, Picture, name_matrix
from rankfold._report.pixels import shrink_note

KIND = "Check of a split"


def subject(certificate: Certificate) -> str:
    return name_matrix(certificate.program.M.shape, certificate.labels)


def _split(certificate: Certificate) -> Iterator[Picture]:
    split = certificate.split
    yield from split_pictures(certificate.program.M, split.low_rank(), split.S, certificate.labels)


def _solver(certificate: Certificate) -> Iterator[Picture]:
    axes = charts.spectrum_chart(certificate.split.s, len(certificate.split.s))
    yield charts.picture("spectrum", axes, "The singular values, whose sum is the nuclear norm.")
    whose = " These are the gaps of the solver that sought the lower bound, not of this split."
    yield from charts.convergence_picture(certificate.convergence, whose + charts.ESTIMATED)


def split_pictures(M: Any, L: Any, S: Any, labels: Labels, remark: str = "") -> Iterator[Picture]:
    """The data and its two parts."""
    shading, note = matrices.Shading.of(M), shrink_note(M.shape)
    axes = matrices.matrix_chart("Data", M, labels, shading)
    gaps = " Gaps are grey." * Matrix(M).has_gaps
    yield charts.picture("data", axes, f"The data as given.{gaps}{note}")
    axes = matrices.matrix_chart("Shared patterns (low-rank part)", L, labels, shading)
    yield charts.picture("low_rank", axes, "What the rows share, in the same colours as the data.")
    axes = matrices.spike_chart("Odd cells (sparse part)", S, labels, shading)
    yield charts.picture("sparse", axes, f"What was set apart, cell by cell.{remark}{note}")


def _bounds(certificate: Certificate) -> Iterator[Notes]:
    cost = "A split's cost is the objective of the convex program, whose optimum lies between the "
    yield Notes(
        "Certificate", [f"{cost}two bounds below. Their relative distance is the duality gap."]
    )


def claims(certificate: Certificate) -> Claims:
    proved = [f"No valid split has a cost below {rounded_down(certificate.lower_bound)}."]
    unshown = []
    if not certificate.feasible:
        proved.append("This split is not valid: its parts are too far from adding up to the data.")
    elif certificate.optimal:
        proved.append("This split is valid, and is the best to within the tolerance.")
    else:
        proved.append("This split is valid: its parts add up to the data as closely as they must.")
        unshown.append("That it is the best one.")
    if certificate.unique is None:
        unshown.append("That there is only one best split.")
    else:
        proved.append(f"There is {'only' if certificate.unique else 'more than'} one best split.")
    unshown.append("That the best split is the true one. Only its cost was checked.")
    return {PROVED: proved, UNSHOWN: unshown}


ANSWER = (_split,)
DETAILS = _bounds, _solver
