"""The report of a truncated singular value decomposition."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._core.elsewhere import each_block, fetch
from rankfold._report import charts, matrices
from rankfold._report.parts import OBSERVED, TOP, UNSHOWN, Claims, Picture, Table
from rankfold._report.pixels import SIDE
from rankfold._report.text import label_text

TITLE = "Low-rank approximation"


def pictures(fit: LowRank) -> Iterator[Picture]:
    yield scree_picture(fit)
    if fit.rank:
        yield _error_picture(fit)
    rows, columns = (charts.spread_over(side, SIDE) for side in fit.shape)
    pixels = (fetch(fit.left, rows) * fit.values) @ fit.right[:, columns]
    pixels = fit.origin[columns] + pixels * (1 if fit.units is None else fit.units[columns])
    shading = matrices.Shading.of(pixels)
    pixels = (pixels - shading.offset) / shading.unit
    axes = matrices.pixel_chart("Approximation", pixels, fit.shape, fit.labels, shading)
    sampled = ", at evenly spaced rows and columns" * (pixels.shape != fit.shape)
    yield charts.picture("approximation", axes, f"The matrix rebuilt at rank {fit.rank}{sampled}.")
    if fit.rank >= 2:
        yield _scores_picture(fit)


def scree_picture(fit: LowRank) -> Picture:
    """The spectrum, with the cut where the rank was chosen from it."""
    if (choice := fit.choice) is None:
        axes = charts.spectrum_chart(fit.values, fit.rank)
        return charts.picture("spectrum", axes, "The singular values of the fitted components.")
    unit = "Equalised singular value / typical" if choice.equalised else "Singular value"
    # It can take more plain components than were counted in the equalised spectrum.
    kept = min(fit.rank, int(np.sum(choice.spectrum > choice.threshold)))
    axes = charts.spectrum_chart(choice.spectrum, kept, cut=choice.threshold, unit=unit)
    return charts.picture("spectrum", axes, choice.reason)


def _error_picture(fit: LowRank) -> Picture:
    axes = charts.chart("Error by rank", "Rank", "Relative error")
    errors = _errors_by_rank(fit)
    axes.plot(errors, ".-" if fit.rank < 60 else "-", color=charts.BLUE, clip_on=False)
    axes.set_ylim(0, 1.05)
    axes.locator_params("x", integer=True)
    return charts.picture("error", axes, "What a smaller rank would leave out (Frobenius norm).")


def _errors_by_rank(fit: LowRank) -> np.ndarray:
    """The relative error at ranks 0 to `fit.rank`."""
    left_out = np.append(fit.explained_variance_ratio, fit.error**2)
    return np.sqrt(np.cumsum(left_out[::-1])[::-1])


def _scores_picture(fit: LowRank) -> Picture:
    shares = fit.explained_variance_ratio
    axes = charts.chart(
        "Scores", f"Component 1 ({shares[0]:.1%})", f"Component 2 ({shares[1]:.1%})"
    )
    count, sample = fit.shape[0], charts.spread_over(fit.shape[0], charts.POINTS)
    extremes = _extremes(np.vstack(each_block(fit.left, lambda U: _extremes(fetch(U[:, :2])))))
    points = fetch(fit.left, sample)[:, :2]
    scores = (points if len(sample) == count else np.vstack([points, extremes])) * fit.values[:2]
    axes.plot(*scores.T, "o", color=charts.BLUE, ms=3.5, mew=0, alpha=0.6)
    which = (
        "Each row" if len(sample) == count else f"{len(sample):,} of the rows, and the extremes,"
    )
    return charts.picture("scores", axes, f"{which} on the first two components.")


def _extremes(points: np.ndarray) -> np.ndarray:
    return points[[*points.argmin(axis=0), *points.argmax(axis=0)]]


def tables(fit: LowRank) -> Iterator[Table]:
    shares, errors = fit.explained_variance_ratio, _errors_by_rank(fit)
    yield Table(
        "Components",
        "Strongest first, each with its share of the sum of squares, the relative error left "
        "after it, and the columns that weigh most in it.",
        ("Component", "Singular value", "Share, %", "Error left", "Heaviest columns (loading)"),
        [
            (
                i + 1,
                fit.values[i],
                100 * shares[i],
                errors[i + 1],
                _heaviest(fit, i),
            )
            for i in range(min(fit.rank, TOP))
        ],
    )


def _heaviest(fit: LowRank, component: int) -> str:
    loadings = fit.right[component]
    top = np.argsort(-np.abs(loadings))[:3]
    named = zip(fit.labels.names(top, 1), loadings[top], strict=True)
    return ", ".join(f"{label_text(name, 30)} ({loading:+.2f})" for name, loading in named)


def claims(fit: LowRank) -> Claims:
    how = "estimated from random probes" if fit.error_is_estimate else "measured on this matrix"
    filled = ", after its gaps were filled" * bool(fit.filled_cells)
    observed = [f"The relative error, {fit.error:.3g}, was {how}{filled}."]
    if fit.units is not None:
        observed.append("Errors, shares and loadings are those of the scaled columns.")
    if fit.choice and fit.choice.equalised:
        observed.append("The rank was read from the spectrum, which hides any weaker component.")
    unshown = [
        "That the components mean anything apart: any rotation of them fits as well, and those "
        "with nearly equal singular values can swap or mix.",
        "That new rows will fit as well as these did.",
        "That no gross error bent the fit: least squares follows a single wild cell. Robust PCA "
        "sets such cells apart.",
    ]
    return {OBSERVED: observed, UNSHOWN: unshown}
