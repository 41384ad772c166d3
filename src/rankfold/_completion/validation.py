"""What held-out cells say of the fills: their errors, column by column, and their calibration."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from rankfold._completion.calibration import Calibration
from rankfold._completion.predictive import Predictive
from rankfold._core.parameters import Saved
from rankfold._core.wording import count, number, percent
from rankfold._description.encoding import Encoding
from rankfold._description.transform import ColumnScale
from rankfold._models.held_out import HeldOut, is_clear
from rankfold._stats.sampling import halves

if TYPE_CHECKING:
    import pandas as pd

BY_COLUMN = ("gaps", "cells", "error", "baseline_error", "coverage")
# The shares of the held-out cells at which their errors are kept, for the report.
CURVE = np.linspace(0, 0.99, 100)
_FIGURES = (
    *("cells", "rmse", "mae", "baseline_rmse", "baseline_mae"),
    *("category_error", "baseline_category_error", "standardized", "helps"),
)

Error = Annotated[float, Saved(low=0, allow="nan inf")]


class ByColumn(NamedTuple):
    """Each column's name and kind, and its `figures` as in `BY_COLUMN`."""

    names: Annotated[pd.Index | None, Saved("n")]
    kinds: Annotated[np.ndarray, Saved("n", dtype="str")]
    figures: Annotated[np.ndarray, Saved(f"n {len(BY_COLUMN)}", 0, allow="nan inf")]

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return bool(np.isfinite(self.figures[:, :2]).all())


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """Known cells that were hidden from a fit, and then predicted by it and by a simple guess.

    A table's columns count by their numbers of gaps, so the figures are those of the fills.

    Attributes
    ----------
    rmse, mae, baseline_rmse, baseline_mae
        The root mean square and the mean absolute error in numeric columns, of the model and of
        the baseline. Where `standardized`, they count in each column's standard deviations.
    category_error, baseline_category_error
        The share of wrong levels, for the model and for the commonest level; NaN without any.
    baseline
        What the baseline's numbers are, in words.
    helps
        Whether the model beats those baselines by more than chance would.
    overconfident
        Whether the model is as sure of cells that it was free to choose as of the rest, which
        the held-out cells could not show. Such cells get their column's own interval.
    curves
        The quantiles of the model's errors, and of the baseline's, at the shares `CURVE`.
    """

    cells: Annotated[int, Saved(low=1)]
    rmse: Error
    mae: Error
    baseline_rmse: Error
    baseline_mae: Error
    helps: bool
    overconfident: bool
    curves: Annotated[np.ndarray | None, Saved(f"2 {len(CURVE)}", 0, allow="inf")]
    standardized: bool = False
    category_error: Error = math.nan
    baseline_category_error: Error = math.nan
    columns: ByColumn | None = None
    baseline: str = "column averages"

    @classmethod
    def of(cls, errors: np.ndarray, weights: np.ndarray | None = None) -> Validation:
        """`errors` has a row for the model and one for the baseline. The weights add up to 1."""
        weights = np.full(errors.shape[1], 1 / errors.shape[1]) if weights is None else weights
        rmse, mae = np.hypot.reduce(errors * np.sqrt(weights), axis=1), errors @ weights
        return cls(
            errors.shape[1],
            *(float(rmse[0]), float(mae[0]), float(rmse[1]), float(mae[1])),
            helps=is_clear(_gains(errors), weights),
            overconfident=bool(np.median(errors[0]) < np.median(errors[1]) / 2),
            curves=np.quantile(errors, CURVE, axis=1).T,
        )

    @property
    def by_column(self) -> pd.DataFrame:
        """Each column's kind, gaps and held-out cells; its error and the baseline's; and coverage.

        The error is the root mean square in the column's own units, or a category's share of wrong
        levels. The coverage is that of 90% intervals that were calibrated on other rows.
        """
        import pandas as pd

        if self.columns is None:
            raise AttributeError("Only the validation of a table has by_column.")
        names, kinds, figures = self.columns
        table = pd.DataFrame(figures, names, BY_COLUMN).astype({"gaps": int, "cells": int})
        table.insert(0, "kind", kinds)
        return table

    def to_dict(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in _FIGURES}
        return {name: figure for name, figure in figures.items() if figure == figure}

    def __repr__(self) -> str:
        found = []
        if self.columns is None or (self.columns.kinds != "category").any():
            found.append(self._numbers())
        if not math.isnan(self.category_error):
            better = self.category_error < self.baseline_category_error
            found.append(
                f"{percent(self.category_error)} of the categories were wrong, "
                f"{'against' if better else 'which is no better than the'} "
                f"{percent(self.baseline_category_error)} for always taking the commonest"
            )
        verdict = "" if self.helps else " Overall that is not clearly better than such guesses."
        return f"In a test that hid {count(self.cells, 'known cell')}, {'; '.join(found)}.{verdict}"

    def _numbers(self) -> str:
        """Columns in unlike units have no common error, so theirs is given beside the baseline."""
        if not (self.standardized and self.baseline_rmse):
            return (
                f"numbers were typically off by {number(self.rmse)}, against "
                f"{number(self.baseline_rmse)} for {self.baseline}"
            )
        gain = 1 - self.rmse / self.baseline_rmse
        change = f"{percent(abs(gain))} {'less' if gain > 0 else 'more'}"
        return f"filled numbers had {change} error than {self.baseline}"


class Assessment(NamedTuple):
    validation: Validation | None
    calibration: Calibration


def assess(
    held_out: HeldOut,
    X: np.ndarray,
    encoding: Encoding,
    usual: ColumnScale,
    exact: bool = False,
    low_rank: bool = False,
    standardized: bool = True,
    settled: np.ndarray | None = None,
) -> Assessment:
    """Judge cells of the table X, which `held_out` has as the model's cells of `encoding`.

    `usual` has each column's mean and deviation. `low_rank` says that the model is, and that the
    cells may miss what it leaves undetermined. `settled` has the values of the cells that follow
    exactly from others, as their column's gaps do, and NaN elsewhere.
    """
    width, counts = X.shape[1], np.count_nonzero(X == X, axis=0)
    if not len(held_out):
        return Assessment(None, Calibration.uniform(width))
    first = np.isin(held_out.columns, encoding.starts)
    rows, columns = held_out.rows[first], encoding.starts.searchsorted(held_out.columns[first])
    cells = Predictive(encoding, columns, held_out.forecast, None, exact)
    actual, guesses = X[rows, columns].astype(np.float64), cells.value()
    if settled is not None:
        guesses = np.where(settled == settled, settled, guesses)
    # A cell that was predicted several times is worth a share of one each time.
    keys = rows.astype(np.int64) * width + columns
    _, which, repeats = np.unique(keys, return_inverse=True, return_counts=True)
    worth, numeric, spreads = 1 / repeats[which], encoding.numeric[columns], usual.scale[columns]

    simple = encoding.to_data(held_out.baseline[first], columns)
    errors = np.abs([guesses - actual, simple - actual]) / spreads
    for here, classes, _ in cells.categories():
        errors[:, here] = guesses[here] != actual[here], classes.levels[0] != actual[here]
    tested, gaps = np.bincount(columns, minlength=width), len(X) - counts

    def by_column(values: np.ndarray) -> np.ndarray:
        return np.bincount(columns, values, width) / np.where(tested, tested, math.nan)

    def weights_of(chosen: Any) -> np.ndarray:
        weights = (gaps / np.maximum(tested, 1))[columns[chosen]]
        weights = weights if weights.any() else weights + 1
        return weights / weights.sum()

    squares = np.array([by_column(each**2) for each in errors])
    own = np.where(encoding.numeric, np.sqrt(squares) * usual.scale, squares)
    covered = by_column(_covered(cells, rows, actual, worth, usual, counts))
    figures = gaps, np.bincount(columns, worth, width).round(), *own
    figures += (np.where(encoding.numeric, covered, math.nan),)
    measured, description = numeric | ~numeric.any(), encoding.description
    shown = errors if standardized else errors * spreads
    found = Validation.of(shown[:, measured], weights_of(measured))
    wrong = (
        [math.nan] * 2 if numeric.all() else (errors[:, ~numeric] @ weights_of(~numeric)).tolist()
    )
    found = replace(
        found,
        cells=round(worth.sum()),
        helps=is_clear(_gains(errors), weights_of(slice(None)), worth),
        overconfident=low_rank and found.overconfident,
        standardized=standardized,
        category_error=wrong[0],
        baseline_category_error=wrong[1],
        columns=ByColumn(description.columns, description.kinds, np.column_stack(figures)),
    )
    return Assessment(found, Calibration.of(cells, actual, worth, usual))


def _gains(errors: np.ndarray) -> np.ndarray:
    squares = (errors / (errors.max() or 1)) ** 2
    return squares[1] - squares[0]


def _covered(
    cells: Predictive, rows: np.ndarray, actual: np.ndarray, worth: np.ndarray,
    usual: ColumnScale, counts: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Whether each cell lies in the 90% interval that the other half of the rows gives it."""
    covered, (distinct, which) = np.zeros(len(actual)), np.unique(rows, return_inverse=True)
    first = halves(len(distinct))[which] == 1
    for half in (first, ~first):
        calibration = Calibration.of(cells.take(~half), actual[~half], worth[~half], usual)
        own = cells.take(half)
        low, high = map(own.within, calibration.ends(own, 0.9, counts[own.columns]))
        covered[half] = (low <= actual[half]) & (actual[half] <= high)
    return covered
