"""The report of a completion of ratings or of a log: how good its lists and its predictions are."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm

from rankfold._completion.validation import Validation
from rankfold._models.cells import Cells
from rankfold._ratings.choice.trial import ListQuality
from rankfold._ratings.completion import RatingsCompletion
from rankfold._report import charts, low_rank, matrices
from rankfold._report.parts import OBSERVED, PROVED, UNSHOWN, Claims, Picture, Table
from rankfold._report.text import label_text

TITLE = "Recommendations"

_DENSITY_SIDE = 100
_EXAMPLES, _NEIGHBOURS = 6, 4
_THINNEST = 8


def pictures(result: RatingsCompletion) -> Iterator[Picture]:
    if lists := _lists(result):
        yield _list_picture(lists)
    yield from charts.convergence_picture(result.convergence, "")
    yield _density_picture(result.sample.cells)
    if result.values_are == "ratings":
        if held_out := result._predictor.held_out:
            yield _error_picture(held_out)
        yield low_rank.scree_picture(result.sample.pca)


def _lists(result: RatingsCompletion) -> ListQuality | None:
    return result.validation and result.validation.lists


def _list_picture(lists: ListQuality) -> Picture:
    axes = charts.chart("Top tens", "", "On held-out choices")
    bars = [
        ("model", charts.BLUE, lists.ndcg, lists.recall),
        ("most popular items", charts.RED, lists.baseline_ndcg, lists.baseline_recall),
    ]
    for shift, (name, colour, *heights) in zip((-0.2, 0.2), bars, strict=True):
        axes.bar_label(
            axes.bar(np.arange(2) + shift, heights, 0.38, color=colour, label=name), fmt="%.3f"
        )
    axes.set_xticks([0, 1], ["NDCG", "Recall"])
    axes.set_ylim(0, 1.45 * max(max(bar[2:]) for bar in bars) or 1)
    charts.legend(axes, "best")
    caption = (
        "Recall is the share of a user's held-out choices that their top ten holds. NDCG counts "
        "them for more near the top, and is 1 for the best possible list. Higher is better."
    )
    return charts.picture("lists", axes, caption)


def _density_picture(cells: Cells) -> Picture:
    """Count the observed cells in a coarse grid, so that the matrix is never made dense."""
    bins, sizes = [], []
    for positions, side in zip((cells.rows, cells.columns), cells.shape, strict=True):
        order = np.argsort(-np.bincount(positions, minlength=side), kind="stable")
        band = np.empty(side, np.int16)
        band[order] = np.arange(side) * min(side, _DENSITY_SIDE) // side
        bins.append(band[positions])
        sizes.append(np.bincount(band))
    capacity = np.outer(*sizes)
    counts = np.bincount(bins[0] * len(sizes[1]) + bins[1], minlength=capacity.size)
    shares = np.ma.masked_equal(counts.reshape(capacity.shape) / capacity, 0)
    axes = charts.chart(
        "Observed cells", "Items, most observed first", "Users, most observed first",
        box=matrices.BOX,
    )  # fmt: skip
    image = axes.imshow(
        shares,
        colormaps["viridis"].with_extremes(bad=charts.PALE),
        LogNorm(min(shares.min(), shares.max() / 10), shares.max()),
        aspect="auto",
        interpolation="none",
        extent=(0, cells.shape[1], cells.shape[0], 0),
    )
    axes.locator_params(nbins=4, integer=True)
    matrices.colour_bar(axes, image, "Share observed")
    caption = "Predictions rest on the least evidence at the lower right. Grey has no value at all."
    return charts.picture("observed", axes, caption)


def _error_picture(held_out: Validation) -> Picture:
    axes = charts.chart("Held-out ratings", "Absolute error", "Share of ratings within it")
    shares = np.linspace(0, 0.99, 100)
    axes.plot(np.quantile(held_out.errors, shares), shares, color=charts.BLUE, label="model")
    baseline = np.quantile(held_out.baseline_errors, shares)
    axes.plot(baseline, shares, "--", color=charts.RED, label="item means")
    axes.set_ylim(0, 1)
    charts.legend(axes, "lower right")
    caption = f"Errors on {held_out.cells:,} ratings that were hidden from a fit. Higher is better."
    return charts.picture("validation", axes, caption)


def tables(result: RatingsCompletion) -> Iterator[Table]:
    rated = result.values_are == "ratings"
    if lists := _lists(result):
        yield Table(
            "Top tens",
            f"On {lists.events:,} held-out choices by {lists.users:,} users"
            f"{', their latest' * lists.latest}{', rated above the mean' * rated}. "
            f"The model's NDCG has a standard error of {lists.ndcg_error:.2g}.",
            ("Lists", "NDCG", "Recall"),
            [
                ("Model", lists.ndcg, lists.recall),
                ("Most popular items", lists.baseline_ndcg, lists.baseline_recall),
            ],
        )
    if rated and (held_out := result.validation):
        yield Table(
            "Predicted ratings",
            f"On {held_out.cells:,} held-out ratings.",
            ("Predictor", "RMSE", "Mean absolute difference"),
            [
                (f"Model ({result.method})", held_out.rmse, held_out.mae),
                ("Item means", held_out.baseline_rmse, held_out.baseline_mae),
            ],
        )
    yield _neighbours(result)
    yield _thinnest(result, 1, result.column_counts)
    users = result.sample
    yield _thinnest(users, 0, np.bincount(users.cells.rows, minlength=users.shape[0]))


def _thinnest(result: RatingsCompletion, axis: int, counts: np.ndarray) -> Table:
    noun, others = ("User", "Items") if axis == 0 else ("Item", "Users")
    fewest = np.argsort(counts, kind="stable")[:_THINNEST]
    names = map(label_text, result.labels.names(fewest, axis))
    return Table(
        f"{noun}s with the fewest {others.lower()}",
        "What the model says of them rests on the least evidence.",
        (noun, others),
        list(zip(names, counts[fewest], strict=True)),
    )


def _neighbours(result: RatingsCompletion) -> Table:
    busiest = np.argsort(-result.column_counts, kind="stable")[:_EXAMPLES]
    return Table(
        "Items that go together",
        "The most chosen items, each with those whose users are most like its own.",
        ("Item", "Users", "Most like it"),
        [
            (label_text(item), count, "; ".join(map(label_text, result.similar(item, _NEIGHBOURS))))
            for item, count in zip(
                result.labels.names(busiest, 1), result.column_counts[busiest], strict=True
            )
        ],
    )


def claims(result: RatingsCompletion) -> Claims:
    found: Claims = {PROVED: [], OBSERVED: [], UNSHOWN: []}
    if result.values_are == "ratings":
        if result.validation:
            verdict = "beats" if result.validation.helps else "does not clearly beat"
            found[OBSERVED].append(f"On held-out ratings the model {verdict} each item's mean.")
        found[UNSHOWN].append(
            "That ratings of the items which users did not pick are predicted as well as those of "
            "the items which they did."
        )
    if lists := _lists(result):
        verdict = "beat" if lists.helps else "do not clearly beat"
        found[OBSERVED].append(f"On held-out choices the lists {verdict} the most popular items.")
    else:
        found[UNSHOWN].append("How good the lists are: no user had a choice to hold out.")
    found[UNSHOWN].append(
        "That showing these lists would change what users choose. Held-out choices were made "
        "without them: only an experiment on live users measures that."
    )
    return found
