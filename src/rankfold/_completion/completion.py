"""What every completion offers: predictions for cells, and how far to trust each."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._completion.by_item import Items
from rankfold._core.convergence import Convergence
from rankfold._core.elsewhere import to_numpy
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.result import Result
from rankfold._core.settings import check_memory, check_number
from rankfold._core.wording import NAMED, count, listing, percent

if TYPE_CHECKING:
    from rankfold._pursuit.certificate import Certificate


# Only these models leave a cell open by their rank. The others' intervals say all that there is.
LOW_RANK = ("bayes", "als", "nuclear")

_LISTED = 100
# Observed cells times the rank, up to which a summary waits for the test of single cells.
_QUICK_TEST = 2e6
_SAMPLE = 100_000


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

    convergence: Convergence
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
        @property
        def labels(self) -> Labels: ...
        @property
        def shape(self) -> tuple[int, int]: ...
        @property
        def method(self) -> str: ...
        @property
        def column_counts(self) -> np.ndarray: ...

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
    @abstractmethod
    def validation(self) -> Any:
        """The errors on held-out cells, beside those of column means; None if cells are too few."""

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
        """Return new rows with their gaps filled, without a refit.

        Each row is filled alone, but for those that follow a series or a long table, which also
        draw on earlier dates, as if `update` had learnt each in turn.

        `rows` is one row or a table, with NaN in the gaps. It may also be one user's
        `{item: rating}`, or `Ratings` or a sparse matrix of several users.
        """

    def describe(self) -> list[str]:
        return _sentences(self)

    def _figures(self) -> dict[str, Any]:
        return _figures(self)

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


def _sentences(fit: Completion) -> list[str]:
    untested = "There are too few known cells to test the fills."
    lines = [fit._headline(), repr(fit.validation) if fit.validation else untested]
    rows, columns = fit.spikes
    if len(rows):
        lines.append(
            f"The model ignored {count(len(rows), 'value')} far out of line, but the table "
            f"keeps every value. The first is in row {_names(fit, rows[:1], 0)}, "
            f"column {_names(fit, columns[:1], 1)}."
        )
    if fit.certificate is not None:
        gap = percent(fit.certificate.gap)
        lines.append(f"It is proved to be within {gap} of the simplest such table.")
    if fit.method != "image" and len(empty := fit.unknowable):
        noun = "Columns" if fit.is_table else "Items"
        lines.append(f"{noun} with no value, which are unknowable: {_names(fit, empty, 1)}.")
    if fit.method != "covariance" and _has_pattern(fit):
        lines += _open_questions(fit)
    return lines


def _figures(fit: Completion) -> dict[str, Any]:
    found = {
        "shape": list(fit.shape),
        "observed": fit.observed,
        "method": fit.method,
        "rank": fit.rank,
        "noise": fit.noise,
        "validation": fit.validation and fit.validation.to_dict(),
        "settings": fit.settings,
    }
    if fit.certificate is not None:
        found["certificate"] = fit.certificate.summary()
    if _has_pattern(fit):
        rows, columns = fit.undetermined.rows, fit.undetermined.columns
        found["undetermined"] = {
            "row_count": len(rows),
            "rows": fit.labels.names(rows[:_LISTED], 0),
            "column_count": len(columns),
            "columns": fit.labels.names(columns[:_LISTED], 1),
            "blocks": fit.undetermined.blocks,
            "share_of_missing": _free_share(fit),
        }
    return found


def _has_pattern(fit: Completion) -> bool:
    """Whether it makes sense, and is possible, to ask which cells are determined."""
    return fit.method != "image" and fit.has_rows and fit.undetermined is not None


def _open_questions(fit: Completion) -> list[str]:
    """Name what the known cells leave open. Most users and items of ratings have few cells."""
    found, lines, by_rank = fit.undetermined, [], fit.is_table and fit.method in LOW_RANK
    nouns = ("rows", "columns") if fit.is_table else ("users", "items")
    thin = found.rows, np.setdiff1d(found.columns, fit.unknowable)
    for axis, few in enumerate(thin if by_rank or fit.method == "temporal" else ()):
        if len(few):
            lines.append(
                f"Too few cells are known in {count(len(few), nouns[axis][:-1])} to pin down the "
                f"gaps there, so those fills are guesses: {_names(fit, few, axis)}."
            )
    if found.blocks and found.blocks > 1 and (by_rank or not fit.is_table):
        rows, columns = (np.flatnonzero(of == 1) for of in (found.row_blocks, found.column_blocks))
        lines.append(
            f"The known cells fall into {found.blocks:,} unconnected blocks, so any fill between "
            f"two blocks is a guess. The second largest holds {nouns[0]} {_names(fit, rows, 0)} "
            f"and {nouns[1]} {_names(fit, columns, 1)}."
        )
    if by_rank and (share := _free_share(fit)):
        lines.append(f"In all, {percent(share)} of the fills are guesses, marked as undetermined.")
    return lines


def _free_share(fit: Completion) -> float | None:
    """The undetermined share of the missing cells, from a sample if they are many."""
    size, observed = math.prod(fit.shape), fit.observed
    if observed * fit.rank > _QUICK_TEST or observed == size or fit.undetermined.blocks is None:
        return None
    sample = (
        np.random.default_rng(0).integers(size, size=_SAMPLE) if size > _SAMPLE else np.arange(size)
    )
    pinned = fit.undetermined.pinned(*np.divmod(sample, fit.shape[1]))
    return min(float(np.mean(~pinned)) * size / (size - observed), 1.0)


def _names(fit: Completion, positions: np.ndarray, axis: int) -> str:
    return listing(fit.labels.names(positions[:NAMED], axis), len(positions))
