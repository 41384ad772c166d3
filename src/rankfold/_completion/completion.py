"""What every completion offers: predictions for cells, and how far to trust each."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._completion import description
from rankfold._completion.by_item import Items
from rankfold._completion.validation import Validation
from rankfold._core.convergence import Convergence
from rankfold._core.elsewhere import to_numpy
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.result import Result
from rankfold._core.settings import check_memory, check_number

if TYPE_CHECKING:
    from rankfold._pursuit.certificate import Certificate


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Completion(Result):
    """What `complete` found, for a table, a picture or a set of ratings.

    Cells are named by paired `rows, cols`: positions for an array or a sparse matrix, labels for
    a data frame, and ids for `Ratings`, where an id that was never seen gets the prior.

    Attributes
    ----------
    filled
        The input with its gaps filled and its observed cells unchanged. It is always dense.
    method, rank, noise
        The model used; the rank that was given or found; the deviation of what is unexplained.
    shape, observed
        The size of the matrix, and the number of its observed cells.
    pca
        The principal components and scores of the completed matrix, centred, at `rank`.
    undetermined
        The rows, columns and blocks that the observed cells leave open at this rank.
    certificate
        For method="nuclear", the proof that no completion has a smaller nuclear norm.
    """

    public_name = "Completion"

    labels: Labels
    shape: tuple[int, int]
    method: str
    convergence: Convergence
    held_out: Validation | None = None
    certificate: Certificate | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    if TYPE_CHECKING:

        @property
        def is_table(self) -> bool: ...
        @property
        def filled(self) -> Any: ...
        @property
        def rank(self) -> int: ...
        @property
        def noise(self) -> float: ...
        @property
        def undetermined(self) -> Any: ...

        column_counts: Any = None

    @property
    def has_rows(self) -> bool:
        """False for a model that was saved without its data."""
        return True

    @property
    def observed(self) -> int:
        return int(self.column_counts.sum())

    @property
    def unknowable(self) -> np.ndarray:
        """The positions of the columns that nothing speaks for."""
        return np.flatnonzero(self.column_counts == 0)

    @property
    def validation(self) -> Validation | None:
        """The errors on held-out cells, beside those of column means; None if cells are too few."""
        return self.held_out

    @property
    def spikes(self) -> tuple[np.ndarray, ...]:
        """The rows and columns, as positions, of the wild cells that the model was not shown."""
        return np.arange(0), np.arange(0)

    def predict(self, rows: Any, cols: Any) -> np.ndarray:
        """The model's value for each cell. For an observed cell, that is not the observation."""
        return self._predict(*self._positions(rows, cols))

    def interval(self, rows: Any, cols: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The low and the high ends of intervals that hold about `level` of unseen values.

        The model gives each cell's relative width, and its errors on held-out cells the scale.
        """
        return self._interval(*self._positions(rows, cols), check_number("level", level, 0, 1))

    def determined(self, rows: Any, cols: Any) -> np.ndarray:
        """Whether each cell is observed, or pinned down by the observed cells at this rank."""
        return self._determined(*self._positions(rows, cols))

    @abstractmethod
    def fold_in(self, rows: Any) -> Any:
        """Return new rows with their gaps filled, without a refit. Each row is filled alone.

        `rows` is one row or a table, with NaN in the gaps. It may also be one user's
        `{item: rating}`, or `Ratings` or a sparse matrix of several users.
        """

    def describe(self) -> list[str]:
        return description.sentences(self)

    def _figures(self) -> dict[str, Any]:
        return description.figures(self)

    @abstractmethod
    def _headline(self) -> str:
        """What was fitted, and with which model."""

    @abstractmethod
    def _predict(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _interval(self, rows: np.ndarray, columns: np.ndarray, level: float) -> Any: ...

    @abstractmethod
    def _determined(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray: ...

    @cached_property
    def _items(self) -> Items:
        return Items.of(self.labels, self.shape[1])

    def _look_up(self, names: Any, axis: int) -> np.ndarray:
        return self.labels.positions(names, axis, self.shape[axis])

    def _positions(self, rows: Any, cols: Any) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = self._look_up(to_numpy(rows), 0), self._look_up(to_numpy(cols), 1)
        if rows.ndim > 1 or columns.ndim > 1:
            raise InputError("rows and cols must be flat: give one row and one column a cell.")
        if len(rows) != len(columns) and 1 not in (len(rows), len(columns)):
            raise InputError(f"There are {len(rows):,} rows for {len(columns):,} cols: pair them.")
        rows, columns = np.broadcast_arrays(rows, columns)
        return rows.astype(np.intp), columns.astype(np.intp)

    def _check_dense(self, bytes_a_cell: int, job: str) -> None:
        way_out = "Ask for the cells that you need with predict, interval or recommend."
        check_memory(bytes_a_cell * math.prod(self.shape), job, way_out)
