"""A completed matrix: its predictions, how far to trust each, and what follows for new rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import choose_rank
from rankfold._approximate.svd import truncated_svd
from rankfold._completion import description, users
from rankfold._completion.recommend import best_of, top_items
from rankfold._completion.spikes import without_spikes
from rankfold._completion.units import ColumnUnits
from rankfold._completion.validation import Validation, deviation_of, gaussian_multiplier
from rankfold._core.convergence import Convergence
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.matrix import check_new_rows
from rankfold._core.result import Result
from rankfold._core.settings import check_count, check_memory, check_number
from rankfold._engine.blocks import map_blocks
from rankfold._models.cells import Cells, Forecast, Model
from rankfold._models.factor.determined import Undetermined

if TYPE_CHECKING:
    import pandas as pd

    from rankfold._models.factor.model import FactorModel
    from rankfold._pursuit.certificate import Certificate

# The share of a column's spread to which a solver pins down a cell of an exact fit.
_SOLVED_TO = 1e-5


@dataclass(frozen=True, eq=False, repr=False)
class Completion(Result):
    """What `complete` found.

    Cells are named by paired `rows, cols`: positions for an array or a sparse matrix, labels for
    a data frame, and ids for `Ratings`, where an id that was never seen gets the prior.

    Attributes
    ----------
    data
        The table, with NaN in its gaps, or the observed cells of ratings.
    method
        The model that was used, which "auto" chose if it was left to.
    bounds
        The low and the high end of each column's rating scale, which predictions keep to.
    certificate
        For method="nuclear", the proof that no completion has a smaller nuclear norm.
    channels
        For a picture that came with three dimensions. They lie side by side in `data`.
    fences
        If the table has spikes: each column's median, and how far from it a lone cell is one.
    """

    data: np.ndarray | Cells
    labels: Labels
    method: str
    model: Model
    units: ColumnUnits
    convergence: Convergence
    held_out: Validation | None = None
    bounds: np.ndarray | None = None
    certificate: Certificate | None = None
    channels: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    fences: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape[0], self.data.shape[1]

    @property
    def is_table(self) -> bool:
        return isinstance(self.data, np.ndarray)

    @property
    def observed(self) -> int:
        """The number of observed cells."""
        return len(self.cells)

    @cached_property
    def rank(self) -> int:
        """The rank that was given, or else of a table's signal, or of the factors of ratings."""
        # An exact fit, which has no bounds, has no factors to spare.
        settled = self.settings.get("rank") or self.bounds is None
        if settled or self.method != "bayes" or not self.is_table:
            return self.model.rank
        # Some factors stand in for noisy columns. They help predictions, but are not signal.
        filled = self.units.to_model(self._dense)
        filled[self.spikes] = self.model.forecast(*self.spikes).mean
        found = choose_rank(filled, noise=self.model.noise).rank
        return min(found, self.model.rank)

    @property
    def noise(self) -> float:
        """The standard deviation of what the model leaves unexplained, in a typical column."""
        return self.model.noise * float(np.median(self.units.scale))

    @cached_property
    def cells(self) -> Cells:
        """The observed cells, sorted by row."""
        return self.data if isinstance(self.data, Cells) else Cells.of(self.data)

    @cached_property
    def spikes(self) -> tuple[np.ndarray, ...]:
        """The rows and columns, as positions, of the wild cells that the model was not shown."""
        if self.fences is None:
            return np.arange(0), np.arange(0)
        table = cast("np.ndarray", self.data)
        return np.nonzero(np.isnan(without_spikes(table, self.fences)) & ~np.isnan(table))

    @cached_property
    def filled(self) -> Any:
        """The input with its gaps filled and its observed cells unchanged. It is always dense."""
        values = self._dense.copy()
        if self.channels:
            return values.reshape(len(values), -1, self.channels)
        return self.labels.wrap(values)

    @cached_property
    def validation(self) -> Validation | None:
        """The errors on held-out cells, beside those of column means; None if cells are too few."""
        found = self.held_out
        if self.certificate is not None:
            from rankfold._completion.nuclear import validate_nuclear

            found = validate_nuclear(self.certificate.program.M, self.units)
        return found if found and found.cells else None

    @cached_property
    def undetermined(self) -> Undetermined:
        """The rows, columns and blocks that the observed cells leave open at this rank."""
        return Undetermined(self.cells, max(self.rank, 1))

    @cached_property
    def pca(self) -> LowRank:
        """The principal components and scores of the completed matrix, centred, at `rank`."""
        rank = min(max(self.rank, 1), *self.shape)
        if self.is_table:
            return truncated_svd(self.labels.wrap(self._dense), rank, center=True)
        A, B = self._factor_model.factors()
        residual = self.noise * math.sqrt(math.prod(self.shape))
        return LowRank.from_factors(
            A, B.T, residual=residual, rank=rank, recenter=True, labels=self.labels
        )

    def predict(self, rows: Any, cols: Any) -> np.ndarray:
        """The model's value for each cell. For an observed cell, that is not the observation."""
        rows, columns = self._positions(rows, cols)
        mean = self._forecast(rows, columns).mean
        return self._bounded(self.units.to_data(mean, columns), columns)

    def interval(self, rows: Any, cols: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The low and the high ends of intervals that hold about `level` of unseen values.

        The model gives each cell's relative width, and its errors on held-out cells the scale.
        """
        return self._interval(*self._positions(rows, cols), level)[1:]

    def determined(self, rows: Any, cols: Any) -> np.ndarray:
        """Whether each cell is observed, or pinned down by the observed cells at this rank."""
        return self._determined(*self._positions(rows, cols))

    def gap_table(self, level: float = 0.9) -> pd.DataFrame:
        """One line for each missing cell: row, column, value, low, high, determined."""
        import pandas as pd

        self._check_dense(100, "A line for every missing cell")
        rows, columns = np.nonzero(np.isnan(self.cells.to_table()))
        names = self.labels.names(rows, 0), self.labels.names(columns, 1)
        found = *names, *self._interval(rows, columns, level), self._determined(rows, columns)
        headings = "row", "column", "value", "low", "high", "determined"
        return pd.DataFrame(dict(zip(headings, found, strict=True)))

    def fold_in(self, rows: Any) -> Any:
        """Return new rows with their gaps filled, without a refit. Each row is filled alone.

        `rows` is one row or a table, with NaN in the gaps. It may also be one user's
        `{item: rating}`, or `Ratings` or a sparse matrix of several users.
        """
        if users.is_by_item(rows, self.is_table):
            cells, wrap = users.read_new_users(rows, self)
        else:
            new = check_new_rows(rows, self.labels, self.shape[1], gaps=True)
            cells, wrap = Cells.of(new.values), new.wrap
        return wrap(self._fill_new(cells))

    def recommend(self, user: Any = None, n: int = 10) -> Any:
        """The `n` best items that a user has not rated, as `{item: predicted rating}`, best first.

        `user` is the id of a known user, or a new user's `{item: rating}`. With None, the answer
        is a data frame (user, item, score) for every known user.
        """
        n = min(check_count("n", n), self.shape[1])
        if user is None:
            return users.recommend_to_all(self, n)
        if isinstance(user, Mapping) or hasattr(user, "items"):
            return users.recommend_to_new(self, user, n)
        return users.recommend_to_known(self, int(self._look_up([user], 0)[0]), n)

    def describe(self) -> list[str]:
        return description.sentences(self)

    def _figures(self) -> dict[str, Any]:
        return description.figures(self)

    @cached_property
    def _dense(self) -> np.ndarray:
        self._check_dense(24, "The filled matrix")
        return self._overlay(self.model.to_dense(), self.cells)

    @property
    def _factor_model(self) -> FactorModel:
        """The only model that ratings are fitted with."""
        return cast("FactorModel", self.model)

    @cached_property
    def _items(self) -> users.Items:
        return users.Items.of(self.labels, self.shape[1])

    @cached_property
    def _counts(self) -> np.ndarray:
        """The number of observed cells in each column."""
        return np.bincount(self.cells.columns, minlength=self.shape[1])

    @cached_property
    def _column_laws(self) -> ColumnUnits:
        """What is known of a cell from its column alone."""
        if isinstance(self.data, Cells):
            return ColumnUnits.shared(self.data)
        return ColumnUnits.standard(without_spikes(self.data, self.fences))

    def _check_dense(self, bytes_a_cell: int, job: str) -> None:
        way_out = "Ask for the cells that you need with predict, interval or recommend."
        check_memory(bytes_a_cell * math.prod(self.shape), job, way_out)

    def _fill_new(self, cells: Cells) -> np.ndarray:
        return self._overlay(self.model.fold_in(self._for_model(cells)), cells)

    def _for_model(self, cells: Cells) -> Cells:
        """New rows as the model sees them: in its units, and without their spikes."""
        if self.fences is not None:
            cells = Cells.of(without_spikes(cells.to_table(), self.fences))
        values = self.units.to_model(cells.values, cells.columns)
        return Cells(cells.rows, cells.columns, values, cells.shape)

    def _overlay(self, means: np.ndarray, cells: Cells) -> np.ndarray:
        """Put a model's means in the data's units and precision, under the observed cells."""
        filled = np.empty(means.shape, cells.values.dtype)
        map_blocks(lambda block: self._bounded(self.units.to_data(block)), [means], out=filled)
        filled[cells.rows, cells.columns] = cells.values
        return filled

    def _bounded(self, values: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        if self.bounds is None:
            return values
        return np.minimum(np.maximum(values, self.bounds[0, columns]), self.bounds[1, columns])

    def _positions(self, rows: Any, cols: Any) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = self._look_up(rows, 0), self._look_up(cols, 1)
        if rows.ndim > 1 or columns.ndim > 1:
            raise InputError("rows and cols must be flat: give one row and one column a cell.")
        if len(rows) != len(columns) and 1 not in (len(rows), len(columns)):
            raise InputError(f"There are {len(rows):,} rows for {len(columns):,} cols: pair them.")
        rows, columns = np.broadcast_arrays(rows, columns)
        return rows.astype(np.intp), columns.astype(np.intp)

    def _look_up(self, names: Any, axis: int) -> np.ndarray:
        """The positions of labels or ids; -1 for an id that the ratings do not hold."""
        ids = self.labels.columns if axis else self.labels.rows
        if self.is_table or ids is None:
            return self.labels.positions(names, axis, self.shape[axis])
        return users.positions_of(names, ids)

    def _forecast(self, rows: np.ndarray, columns: np.ndarray) -> Forecast:
        return self.model.forecast(rows, columns)

    def _pinned(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.undetermined.pinned(rows, columns)

    def _top(self, rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The best unrated items of some known users, given in order, and their scores."""
        if isinstance(self.data, Cells):
            return top_items(self._factor_model, self.data, rows, n)
        return best_of(np.where(np.isnan(self.data[rows]), self._dense[rows], math.nan), n)

    def _determined(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        known = (rows >= 0) & (columns >= 0)
        known[known] = self._pinned(rows[known], columns[known])
        return known

    def _interval(
        self, rows: np.ndarray, columns: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The prediction, and the low and the high end around it."""
        level, held_out = check_number("level", level, 0, 1), self.validation
        forecast = self._forecast(rows, columns)
        mean = self.units.to_data(forecast.mean, columns)
        multiplier = held_out.multiplier(level) if held_out else gaussian_multiplier(level)
        reach = multiplier * deviation_of(forecast) * self.units.scale[columns]
        # A close low-rank fit is as sure of the cells that it was free to choose as of the rest.
        low_rank = self.method not in ("covariance", "image")
        if not held_out or (low_rank and held_out.leaves_under(0.5)):
            free = ~self._determined(rows, columns) if held_out else np.ones(len(rows), bool)
            least = self._ignorance(mean, columns, level) * np.where(free, 1, _SOLVED_TO)
            reach = np.maximum(reach, least)
        if self.is_table and self.method != "image":
            # Held-out cells helped to set their column's units, which flatters a thin column.
            counts = self._counts[columns]
            reach = np.where(counts, reach * (1 + 1 / np.maximum(counts, 1)), math.inf)
        low, high = self._bounded(mean - reach, columns), self._bounded(mean + reach, columns)
        return self._bounded(mean, columns), low, high

    def _ignorance(self, mean: np.ndarray, columns: np.ndarray, level: float) -> np.ndarray:
        """How far from `mean` an interval must reach to hold the one that column means give."""
        usual = self._column_laws
        reach = gaussian_multiplier(level) * usual.scale[columns]
        return reach + np.abs(mean - usual.center[columns])
