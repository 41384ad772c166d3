"""The report of a truncated singular value decomposition."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._core.elsewhere import each_block, fetch
from rankfold._core.wording import count, number, percent
from rankfold._report import charts, matrices
from rankfold._report.parts import (
    OBSERVED,
    UNSHOWN,
    Claims,
    Notes,
    Part,
    Picture,
    Table,
    Whole,
    row_note,
)
from rankfold._report.parts import subject as subject
from rankfold._report.pixels import SIDE
from rankfold._report.text import label_text, share

KIND = "Main patterns"


def _approximation(fit: LowRank) -> Iterator[Picture]:
    rows, columns = (charts.spread_over(side, SIDE) for side in fit.shape)
    pixels = (fetch(fit.left, rows) * fit.values) @ fit.right[:, columns]
    pixels = fit.origin[columns] + pixels * (1 if fit.units is None else fit.units[columns])
    shading = matrices.Shading.of(pixels)
    pixels = (pixels - shading.offset) / shading.unit
    axes = matrices.pixel_chart("Approximation", pixels, fit.shape, fit.labels, shading)
    sampled = ", at evenly spaced rows and columns" * (pixels.shape != fit.shape)
    caption = f"The data as rebuilt from {count(fit.rank, 'component')}{sampled}."
    yield charts.picture("approximation", axes, caption)


def _spectrum(fit: LowRank) -> Iterator[Picture]:
    yield scree_picture(fit)


def scree_picture(fit: LowRank) -> Picture:
    """The spectrum, with the cut where the rank was chosen from it."""
    if (choice := fit.choice) is None:
        axes = charts.spectrum_chart(fit.values, fit.rank)
        return charts.picture("spectrum", axes, "The singular values of the fitted components.")
    unit = "Strength, against a typical component" if choice.equalised else "Singular value"
    # It can take more plain components than were counted in the equalised spectrum.
    kept = min(fit.rank, int(np.sum(choice.spectrum > choice.threshold)))
    axes = charts.spectrum_chart(choice.spectrum, kept, cut=choice.threshold, unit=unit)
    return charts.picture("spectrum", axes, choice.reason)


def _error_picture(fit: LowRank) -> Iterator[Picture]:
    if not fit.rank:
        return
    axes = charts.chart("Error by rank", "Components kept", "Error, as a share of the data")
    errors = _errors_by_rank(fit)
    axes.plot(errors, ".-" if fit.rank < 60 else "-", color=charts.BLUE, clip_on=False)
    axes.set_ylim(0, 1.05)
    axes.locator_params("x", integer=True)
    yield charts.picture("error", axes, "The relative error at each rank, in the Frobenius norm.")


def _errors_by_rank(fit: LowRank) -> np.ndarray:
    """The relative error at ranks 0 to `fit.rank`."""
    left_out = np.append(fit.explained_variance_ratio, fit.error**2)
    return np.sqrt(np.cumsum(left_out[::-1])[::-1])


def _scores_picture(fit: LowRank) -> Iterator[Picture]:
    if fit.rank < 2:
        return
    shares = fit.explained_variance_ratio
    across, up = f"Component 1 ({percent(shares[0])})", f"Component 2 ({percent(shares[1])})"
    axes = charts.chart("Map of the rows", across, up)
    rows, sample = fit.shape[0], charts.spread_over(fit.shape[0], charts.POINTS)
    extremes = _extremes(np.vstack(each_block(fit.left, lambda U: _extremes(fetch(U[:, :2])))))
    points = fetch(fit.left, sample)[:, :2]
    scores = (points if len(sample) == rows else np.vstack([points, extremes])) * fit.values[:2]
    axes.plot(*scores.T, "o", color=charts.BLUE, ms=3.5, mew=0, alpha=0.6)
    if len(sample) == rows:
        outermost = np.union1d(scores.argmin(axis=0), scores.argmax(axis=0))
        for name, point in zip(fit.labels.names(outermost, 0), scores[outermost], strict=True):
            charts.name_point(axes, name, point, scores[:, 0])
    some = f" {len(sample):,} of the {rows:,} rows are drawn, and the extremes."
    caption = "Each dot is a row. Rows that lie close are alike in the two strongest patterns."
    named = f" The outermost are named.{row_note(fit.labels)}"
    yield charts.picture("scores", axes, caption + (some if len(sample) < rows else named))


def _extremes(points: np.ndarray) -> np.ndarray:
    return points[[*points.argmin(axis=0), *points.argmax(axis=0)]]


def components(fit: LowRank) -> Table:
    shares = fit.explained_variance_ratio
    return Table.of(
        "Components",
        "A component is a pattern that the rows share, each row to its own degree. The strongest "
        "comes first. Columns whose weights have the same sign rise and fall together in it.",
        {
            "Component": range(1, fit.rank + 1),
            "Share of the data": map(share, shares),
            "Share so far": map(share, shares.cumsum().clip(0, 1)),
            "Its three heaviest columns (weight)": map(partial(_heaviest, fit), range(fit.rank)),
        },
        Whole(fit.rank, "components", "components.csv", "components"),
    )


def _kept(fit: LowRank) -> Iterator[Part]:
    yield components(fit)
    why = [fit.choice.reason if fit.choice else "That is the number that was asked for."]
    if fit.choice and fit.choice.equalised:
        why.insert(
            0,
            "Noise alone makes weak components too. So each is set against the strength that "
            "noise could reach in this table, which is the dashed line below.",
        )
    why.append("For more or fewer, give a rank, or the error to reach (--rank or --error).")
    yield Notes(f"Why {count(fit.rank, 'component')}", why)
    caption = "Each dot is a component's strength (its singular value). The full dots were kept."
    yield scree_picture(fit)._replace(caption=caption)


def _heaviest(fit: LowRank, component: int) -> str:
    loadings = fit.right[component]
    top = np.argsort(-np.abs(loadings))[:3]
    named = zip(fit.labels.names(top, 1), loadings[top], strict=True)
    return "; ".join(f"{label_text(name)} ({loading:+.2f})" for name, loading in named)


def claims(fit: LowRank) -> Claims:
    how = "estimated from random probes" if fit.error_is_estimate else "measured on every cell"
    filled = ", after the gaps were filled" * bool(fit.filled_cells)
    observed = [f"The relative error, {number(fit.error)}, was {how}{filled}."]
    if fit.units is not None:
        observed.append("Errors, shares and weights are those of the columns on a common scale.")
    unshown = [
        "That each component has a meaning of its own. Blends of them fit as well, and those of "
        "nearly equal strength can swap or mix.",
        "That new rows will fit as well as these did.",
        "That no wrong value bent the fit: a single wild cell can. Screening the table "
        "(robust_pca, or rankfold rpca) finds such cells.",
    ]
    return {OBSERVED: observed, UNSHOWN: unshown}


ANSWER = _kept, _scores_picture, _approximation
DETAILS = (_error_picture,)
SOLVER = _spectrum, _error_picture
