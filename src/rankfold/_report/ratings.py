"""The report of a completion of ratings or of a log: how good its lists and its predictions are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import LogNorm

from rankfold._completion.validation import CURVE
from rankfold._core.wording import count, number
from rankfold._ratings.completion import RatingsCompletion
from rankfold._ratings.holdout import ListQuality
from rankfold._report import charts, low_rank, matrices
from rankfold._report.lists import RECOMMENDED
from rankfold._report.parts import (
    MOST,
    OBSERVED,
    UNSHOWN,
    Claims,
    Part,
    Picture,
    Table,
    Whole,
)
from rankfold._report.text import Amount, label_text, names_text

KIND = "Recommendations"

_DENSITY_SIDE = 100
_LENGTH, _LIKED = 10, 3
# An item's neighbours cost a pass over the catalogue. A page makes about this many comparisons.
_COMPARISONS = MOST**2


def subject(result: RatingsCompletion) -> str:
    return f"{count(result.shape[0], 'user')} and {count(result.shape[1], 'item')}"


def of_other_lists(result: RatingsCompletion, **asked: Any) -> tuple[list[str], list[Part]]:
    """The finding and the answer, where lists were `asked` for that are not those of the test."""
    rows = [*_rating_errors(result)]
    how = {"rating": "predicted rating", "choice": "choice"}[asked["by"]]
    finding = [
        result.describe()[0],
        f"The lists are ranked by {how}{', with repeats' * asked['repeats']}. Such lists were not "
        "tested: any NDCG or recall elsewhere is that of the default ones.",
    ]
    header, note = ("Measure", "This model", "Item's average"), "Those ratings were hidden."
    answer = *_recommendations(result, **asked), Table("Predicted ratings", note, header, rows)
    return finding, [*answer, *_neighbours(result)]


def _recommendations(result: RatingsCompletion, **asked: Any) -> Iterator[Table]:
    fit = result.sample
    cells, rated = fit.cells, fit.values_are == "ratings"
    users = np.arange(min(fit.shape[0], MOST))
    names = fit.labels.names(users, 0)
    lists = fit.recommend(names, _LENGTH, **asked)
    scored = map("{} ({})".format, map(label_text, lists["item"]), map(number, lists["score"]))
    # The cells are sorted by user. Of equal values, a user's latest comes first.
    own = pd.DataFrame({"user": cells.rows, "value": cells.values}, copy=False)
    own = own[: cells.rows.searchsorted(len(users))][::-1]
    best = (
        own.sort_values("value", ascending=False, kind="stable").groupby("user").head(_LIKED).index
    )
    meaning = "A score is the predicted rating." if asked.get("by") == "rating" else RECOMMENDED
    popular = np.argsort(-result.column_counts, kind="stable")[:_LENGTH]
    yield Table.of(
        "Recommendations",
        f"The first {_LENGTH} items for each user, with their scores. {meaning} To compare, "
        f"the most popular items are: {names_text(result.labels.names(popular, 1))}.",
        {
            "User": map(label_text, names),
            "Ratings" if rated else "Choices": np.bincount(cells.rows, minlength=len(users))[users],
            f"{_LIKED} that they {'rated highest' if rated else 'chose'}": _by_user(
                fit.labels.names(cells.columns[best], 1), cells.rows[best], users
            ),
            "Recommended": _by_user(scored, pd.Index(names).get_indexer(lists["user"]), users),
        },
        Whole(result.shape[0], "users", "recommendations.csv", "recommend()"),
    )


def _by_user(items: Iterable[object], owners: np.ndarray, users: np.ndarray) -> pd.Series:
    lists = pd.Series([*items], dtype=object).groupby(owners).agg(names_text)
    return lists.reindex(users, fill_value="none")


def _against_popularity(result: RatingsCompletion) -> Iterator[Table]:
    rows = []
    if lists := _lists(result):
        recalls = f"{lists.recall:.1%}", f"{lists.baseline_recall:.1%}"
        gains = f"{lists.ndcg:.3f}", f"{lists.baseline_ndcg:.3f}"
        rows += [
            ("Hidden choices found in a top ten (recall)", *map(Amount, recalls)),
            ("Quality of the order, where 1 is perfect (NDCG)", *map(Amount, gains)),
        ]
    note = "Some of what users chose was hidden from the model, which then had to find it."
    if lists and lists.calendar:
        note += (
            " It was all that came after one date. Popularity is recent, or of all time if better."
        )
    if errors := [*_rating_errors(result)]:
        rows += errors
        note += (
            " Only ratings above the average count as choices. For a rating, popularity means the "
            "item's average, and a lower error is better."
        )
    yield Table("Against popularity", note, ("Measure", "This model", "Popularity"), rows)


def _rating_errors(result: RatingsCompletion) -> Iterator[tuple[str, Amount, Amount]]:
    if result.values_are == "ratings" and (held_out := result.validation):
        errors = Amount(number(held_out.rmse)), Amount(number(held_out.baseline_rmse))
        yield "Typical error of a predicted rating (RMSE)", *errors


def _solver(result: RatingsCompletion) -> Iterator[Picture]:
    if result.values_are == "ratings":
        yield low_rank.scree_picture(result.sample.pca)
    yield from charts.convergence_picture(
        result.convergence, charts.AFRESH * (result.values_are != "ratings")
    )


def _lists(result: RatingsCompletion) -> ListQuality | None:
    return result.validation and result.validation.lists


def _density_picture(result: RatingsCompletion) -> Iterator[Picture]:
    """Count the observed cells in a coarse grid, so that the matrix is never made dense."""
    cells, bins, sizes = result.sample.cells, [], []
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
    yield charts.picture("observed", axes, caption)


def _error_picture(result: RatingsCompletion) -> Iterator[Picture]:
    if (
        not (held_out := result.values_are == "ratings" and result.validation)
        or held_out.curves is None
    ):
        return
    axes = charts.error_chart("ratings", "", CURVE, *held_out.curves)
    caption = (
        f"Errors on {held_out.cells:,} ratings that were hidden from a fit, beside those of each "
        "item's average. Higher is better."
    )
    yield charts.picture("validation", axes, caption)


def _neighbours(result: RatingsCompletion) -> Iterator[Table]:
    busiest = np.argsort(-result.column_counts, kind="stable")[
        : _COMPARISONS // result.shape[1] + 1
    ]
    items = result.labels.names(busiest, 1)
    yield Table.of(
        "Items that go together",
        "Each item, the most chosen first, with those whose users are most like its own.",
        {
            "Item": map(label_text, items),
            "Users": result.column_counts[busiest],
            "Most like it": (names_text(result.similar(item, _LENGTH // 2)) for item in items),
        },
        Whole(result.shape[1], "items", attribute="similar(item)"),
    )


def claims(result: RatingsCompletion) -> Claims:
    observed, unshown = [], []
    if lists := _lists(result):
        verdict = "beat" if lists.helps else "did not clearly beat"
        observed.append(f"On hidden choices, the lists {verdict} the most popular items.")
    else:
        unshown.append("How good the lists are: no user had a choice to hide.")
    if result.values_are == "ratings":
        if result.validation:
            verdict = "beat" if result.validation.helps else "did not clearly beat"
            observed.append(f"On hidden ratings, the model {verdict} each item's average.")
        unshown.append(
            "That ratings of the items which users did not pick are predicted as well as those of "
            "the items which they did."
        )
    unshown.append(
        "That showing these lists would change what users choose. The hidden choices were made "
        "without them: only an experiment on live users measures that."
    )
    return {OBSERVED: observed, UNSHOWN: unshown}


ANSWER = _recommendations, _against_popularity, _neighbours
DETAILS = _error_picture, _density_picture, _solver
