"""What a robust covariance found, in plain sentences."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._core.result import Absent
from rankfold._core.wording import NAMED, count, listing, number, percent
from rankfold._covariance.tails import LEVEL

if TYPE_CHECKING:
    from rankfold._covariance.result import RobustCovariance

# Shrinkage is worth a sentence from here.
_NOTABLE = 0.05


def findings(fit: RobustCovariance) -> list[str]:
    n, p = fit.shape
    if isinstance(fit.rows, Absent):
        saved = (
            f"A robust covariance of {p:,} columns, saved without its {n:,} rows. A new row is "
            f"flagged beyond a distance of {number(fit.cutoff)}."
        )
        return [saved, _method(fit), *_columns(fit)]
    flagged = np.count_nonzero(fit.row_distances > fit.cutoff)
    found = [
        f"Found {count(flagged, 'unusual row')} among {n:,} ({percent(flagged / n)}), far from the "
        "bulk of the data.",
    ]
    if flagged:
        farthest = np.argsort(-fit.row_distances, kind="stable")[:flagged]
        which = "That is row" if flagged == 1 else "Most unusual first, they are rows"
        found.append(f"{which} {_names(fit, farthest, 0)}.")
    chance = f"Chance alone would flag up to about {percent(1 - LEVEL)} of ordinary rows"
    few = 0 < int(flagged) <= (1 - LEVEL) * n
    found.append(f"{chance}{', so this many is no sign of a problem' * few}.")
    if flagged > n / 3 and fit.method == "mcd":
        found.append(
            "So many flags may mean frequent jumps (heavy tails), skew or several groups, and not "
            'bad rows. If so, use method="student".'
        )
    basis = [] if fit.bad_mask is None else _student_basis(fit, fit.bad_mask)
    return [*found, _method(fit), *basis, *_columns(fit), *caveats(fit)]


def caveats(fit: RobustCovariance) -> list[str]:
    (n, p), ellipsoid = fit.shape, fit.ellipsoid
    if ellipsoid.ridge:
        return [
            f"{n:,} rows are too few for {p:,} columns, so the covariance is regularised: "
            f"shrunk {fit.shrinkage:.0%} of the way to a diagonal one."
        ]
    if not fit.exact_fit:
        return []
    spanned = (ellipsoid.axes[ellipsoid.variances > 0] ** 2).sum(axis=0)
    return [
        f"Exact fit: at least {np.count_nonzero(fit.support_mask):,} of {n:,} rows lie on a "
        f"plane of {ellipsoid.dimension} dimensions in {p}, on which these columns are "
        f"constant or dependent: {_names(fit, np.flatnonzero(spanned < 1 - 1e-6), 1)}. Rows off it "
        "are flagged, or lose a cell, and the rest are judged within it."
    ]


def _method(fit: RobustCovariance) -> str:
    if fit.method == "mcd":
        masked = " The tightest core of all took in a separate cluster, so another was used."
        return (
            "The covariance was learnt from the rows that agree with a tight core (the minimum "
            f"covariance determinant, or MCD).{masked * fit.support_is_masked}"
        )
    because = f". That was chosen because {fit.reason}" if fit.reason else ""
    return f"The covariance was fitted with Student's law, which allows for extremes{because}."


def _student_basis(fit: RobustCovariance, bad: np.ndarray) -> list[str]:
    gaps = np.isnan(fit.rows)
    left_out = np.count_nonzero(~fit.support_mask & ~gaps.all(axis=1))
    without = (left_out, "extreme row"), (np.count_nonzero(bad), "bad cell")
    but = " and ".join(count(amount, noun) for amount, noun in without if amount)
    found = [f"It rests on all of the data{f' but {but}' * bool(but)}."]
    if bad.any():
        found[0] += " A row is not flagged for a lone bad cell."
    if gaps.any():
        counts = len(gaps) - np.count_nonzero(gaps, axis=0)
        found.append(
            f"{gaps.mean():.1%} of the cells are gaps, and were not filled. The shortest column, "
            f"{_names(fit, [counts.argmin()], 1)}, has {counts.min():,} values."
        )
    if fit.shrinkage >= _NOTABLE:
        found.append(
            f"To undo sampling noise, the correlations were shrunk by {fit.shrinkage:.0%} overall."
        )
    return found


def _columns(fit: RobustCovariance) -> list[str]:
    """How the columns that are not plain numbers were judged."""
    if (reading := fit.judge.reading) is None:
        return []
    blurred = reading.blur > 0
    kinds = {
        "Two-valued columns split the rows into groups, and neither value counts as far": (
            reading.groups
        ),
        "In these columns many values tie, so one next to the commonest is not unusual": (
            reading.judged[blurred]
        ),
        "Skewed columns were judged on a logarithmic scale": (
            reading.judged[reading.bend.bent & ~blurred]
        ),
    }
    return [f"{how}: {_names(fit, which, 1)}." for how, which in kinds.items() if len(which)]


def _names(fit: RobustCovariance, positions: Any, axis: int) -> str:
    return listing(fit.labels.names(positions[:NAMED], axis), len(positions))
