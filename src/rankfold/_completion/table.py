"""A completed table, series or picture, whose rows are in memory, on disk or on a cluster."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import choose_rank
from rankfold._approximate.svd import truncated_svd
from rankfold._completion import by_item
from rankfold._completion.calibration import Calibration
from rankfold._completion.completion import Completion
from rankfold._completion.imputer import Imputation, Imputer
from rankfold._completion.later import WILD, Carried, fitted_part, follow, numbers
from rankfold._completion.predictive import Predictive
from rankfold._completion.validation import BY_COLUMN, Assessment, Validation
from rankfold._core.elsewhere import fetch, to_numpy
from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.parameters import UNSAVED, Saved, index, stored
from rankfold._core.result import since_the_fit
from rankfold._core.settings import check_count, check_memory, check_number, check_rng
from rankfold._core.wording import NAMED, count, listing, percent
from rankfold._description.codes import without_codes
from rankfold._description.description import Description
from rankfold._description.order import AXES
from rankfold._description.table import Table, as_new_rows
from rankfold._description.transform import ColumnScale
from rankfold._description.units import unlike_units
from rankfold._engine.blocks import allocate, map_blocks
from rankfold._engine.places import in_memory
from rankfold._engine.threads import own_threads
from rankfold._engine.tiles import pick
from rankfold._models.cell_test import spikes
from rankfold._models.dense import Components
from rankfold._models.factor.determined import Pattern, ThinRows, row_batches, rows_with_under
from rankfold._models.paths.later import Later
from rankfold._models.protocols import RowModel
from rankfold._models.student.ensemble import sample_size
from rankfold._models.wrappers import Link, Transformed
from rankfold._stats.sampling import sample

if TYPE_CHECKING:
    import pandas as pd

_MODELS = {
    "bayes": "patterns that the rows share (a Bayesian factor model of rank {fit.rank})",
    "als": "patterns that the rows share (ridge-penalised factors of rank {fit.rank})",
    "covariance": "the other cells of their {line} (the covariance model)",
    "temporal": "their neighbours in order, and the rest of the table (the temporal model)",
    "panel": "their unit's other rows, the rest of their own, and all units (the panel model)",
    "nuclear": "the simplest table that fits the rest (least nuclear norm, rank {fit.rank})",
    "image": "the pixels around them",
}
_LATER_ROWS = (
    "A fill draws on its unit's later rows as well as its earlier ones, so a backtest must not use "
    "it as if it had been known at the time."
)
_LISTED = 1000

Rank = Annotated[int | None, Saved(low=0, high=2**16)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TableCompletion(Completion):
    """The data is `table`. All else is parameters.

    Attributes
    ----------
    imputer, unordered
        What fills the table; and, for series, the model that ignores their order.
    known_rank, most_rank
        The rank, where it was given or is exact; the number of factors, if the model has some.
    sampled
        The rows that the model was learnt from, unless it was all of them.
    channels, dates
        For an array of three dimensions. A picture's channels lie side by side in the table, and
        a unit's dates one below the other.
    follows, later_rows
        Whether new rows follow the fitted ones; and how many `update` has learnt from.
    """

    table: Table
    column_counts: Annotated[np.ndarray, Saved("n", 0, 2**48, dtype="int")]
    imputer: Imputer
    unordered: Annotated[Imputer | None, UNSAVED] = None
    known_rank: Rank = None
    most_rank: Rank = None
    sampled: Annotated[np.ndarray | None, index("sampled", "m", data=True)] = None
    channels: Annotated[int | None, Saved(low=1)] = None
    dates: Annotated[int | None, Saved(low=1)] = None
    follows: bool = False
    later_rows: Annotated[int, Saved(low=0)] = 0

    is_table = True

    @property
    def labels(self) -> Labels:
        return self.table.labels

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.values.shape

    @property
    def method(self) -> str:
        return self.imputer.method

    @property
    def description(self) -> Description:
        return self.table.description

    @property
    def kinds(self) -> dict[Any, str]:
        """What each column, and any key in the index, was taken for."""
        return self.description.by_name()

    @property
    def ordered(self) -> bool:
        """Whether the fills follow an order."""
        keys = self.description.keys
        return self.method == "temporal" or (self.method == "panel" and bool(not keys or keys.time))

    @property
    def has_rows(self) -> bool:
        return self.table.has_rows

    @cached_property
    def filled(self) -> Any:
        return self._restored(self.values.copy() if in_memory(self.values) else self.values)

    @stored
    def values(self) -> Annotated[Any, Saved("m n", data=True)]:
        """The modelled columns with their gaps filled, as numbers, in the place of the data."""
        X = self.table.values
        if self.imputer.joint is None:
            return self._by_block(_fill, self.imputer)
        filled = self._whole.filled()
        if in_memory(X):
            return filled
        # The rows go inside the tasks on purpose: scattered data could not be recovered.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return map_blocks(np.asarray, [filled], out=allocate(X, dtype=X.dtype))

    @cached_property
    def sample(self) -> TableCompletion:
        """The same model with the rows that it was learnt from, in memory."""
        if self.sampled is None and in_memory(self.table.values):
            return self
        table = self.table.take(self.sampled)
        counts = np.count_nonzero(table.values == table.values, axis=0)
        return replace(self, table=table, sampled=None, column_counts=counts)

    @stored
    def rank(self) -> Annotated[int, Saved(low=0, high=2**16)]:
        """The rank that was given, or else the signal's, in as many rows as EM learns from."""
        if self.known_rank is not None:
            return self.known_rank
        imputer, encoding, factors = self.imputer, self.imputer.encoding, self.most_rank is not None
        learnt = np.arange(self.shape[0]) if self.sampled is None else self.sampled
        rows = learnt[sample(len(learnt), sample_size(self.shape[1]))]
        X = np.array(imputer.believed(fetch(self.table.values, rows)), np.float64)
        known = X == X
        X[~known] = self._numbers(rows[np.nonzero(~known)[0]], np.nonzero(~known)[1])
        Z = encoding.encode(X)[:, encoding.starts[encoding.measured]]
        noise = None if self.method == "image" else imputer.noise
        if noise is None:
            Z = self._to_one_unit.apply(Z)
        elif factors:
            # That model counts an offset as a component.
            Z += (encoding.scale.center / encoding.scale.scale)[encoding.starts[encoding.measured]]
        center = not factors and noise is not None
        found = choose_rank(Z, center=center, known=known[:, encoding.measured], noise=noise).rank
        return min(found, self.most_rank or 0) if factors else max(found, 1)

    @property
    def noise(self) -> float:
        """The standard deviation of what the model leaves unexplained, in a typical column."""
        encoding = self.imputer.encoding
        scales = encoding.scale.scale[encoding.starts[encoding.measured]]
        return self.imputer.noise * float(np.median(scales))

    @property
    def validation(self) -> Validation | None:
        return self.imputer.assessment.validation

    @cached_property
    def spikes(self) -> tuple[np.ndarray, ...]:
        if (fences := self.imputer.fences) is None or not self.has_rows:
            return super().spikes
        codes, X = self.description.codes, self.table.values
        return tuple(pick(lambda X: np.nonzero(spikes(without_codes(X, codes), fences)), [X]))

    @cached_property
    def undetermined(self) -> Any:
        if self.method == "panel":
            unseen = self._unit_gaps[:, ~self.description.timing].all(axis=1)
            return ThinRows(np.flatnonzero(unseen), self.unknowable, self.rank)
        if not self.ordered:
            return self._pattern.undetermined(self.column_counts)
        # Neighbouring dates speak for any cell of a series that has a value at all.
        empty = np.flatnonzero(self._series_gaps.all(axis=0))
        rows, columns = (empty, empty[:0]) if self.axis else (empty[:0], empty)
        return ThinRows(rows, columns, self.rank)

    @property
    def unknowable(self) -> np.ndarray:
        return np.flatnonzero((self.column_counts == 0) & (self.axis == 0))

    @cached_property
    def pca(self) -> LowRank:
        """Of the columns that hold numbers; or, if none does, of the categories' indicators.

        Columns in unlike units are divided by their deviations, or the largest would be all.
        """
        values, labels, encoding = self.values, self.labels, self.imputer.encoding
        numeric, units = ~self.description.worded, np.ones(self.shape[1])
        if self.description.codes is not None:
            values = self._by_block(_without_codes, self.alone)
        if not numeric.any():
            values = encoding.scale.to_data(encoding.encode(values))
            labels = replace(labels, columns=None)
        elif not numeric.all():
            values, labels = values[:, numeric], replace(labels, columns=labels.columns[numeric])  # type: ignore[index]
        if scaled := self.method != "image" and numeric.any() and unlike_units(values):
            units = self.imputer.usual.scale
            values = map_blocks(np.divide, [values], units[numeric], out=allocate(values))
        rank = min(max(self.rank, 1), *values.shape)
        found = truncated_svd(labels.wrap(values), rank, center=True)
        found = found.with_unseen(
            self.unseen_squares(units)[numeric] if numeric.any() else 0 * units
        )
        own = units[numeric]
        return replace(found, origin=found.origin * own, units=own) if scaled else found

    def unseen_squares(self, units: np.ndarray) -> np.ndarray:
        """For each column, the sum of squares by which its fills are expected to miss, in `units`.

        A category's fills are levels, and so vary as much as its values do.
        """
        if not (tested := self.validation and self.validation.columns):
            return np.zeros(self.shape[1])
        errors = np.nan_to_num(tested.figures[:, BY_COLUMN.index("error")]) / units
        return errors**2 * (self.shape[0] - self.column_counts) * self.imputer.encoding.numeric

    @property
    def axis(self) -> int:
        """The one that the dates run along, if the fills follow them; else 0."""
        return self.description.order.axis if self.ordered and self.description.order else 0

    @stored
    def periods(self) -> list[float]:
        """The cycles of a series, in steps, strongest first."""
        model: Any = self.imputer.joint
        while hasattr(model, "model"):
            model = model.model
        return model.periods() if self.method == "temporal" else []

    @stored
    def alone(self) -> Imputer:
        """What fills a new row, which has no neighbours. A joint model lends it its components."""
        imputer = self.unordered or self.imputer
        if imputer.model is not None:
            return replace(imputer, joint=None, assess=partial(getattr, imputer, "assessment"))
        table, by_covariance = self.table.take(None), imputer.method == "covariance"
        Z = imputer.observe(table).values
        cells = np.nonzero(np.isnan(Z) | (not by_covariance))
        Z[cells] = imputer.condition(table).posterior.predict(*cells).mean
        if by_covariance:
            model: RowModel = Components.of(Z, imputer.noise)
        else:
            link = self._to_one_unit
            model = Transformed(link, Components.of_leading(link.apply(Z), max(self.rank, 1)))
        # The held-out cells were predicted by another model, so only this one's own law can speak.
        own = self.validation and replace(self.validation, overconfident=False)
        test = partial(Assessment, own, Calibration.uniform(self.shape[1]))
        return replace(imputer, model=model, joint=None, counts=self.column_counts, assess=test)

    @stored
    def later(self) -> Later | None:
        """What fills new rows, beside `alone`, if they follow the fitted ones."""
        if not (self.follows and self.has_rows):
            return None
        table = self.table.take(None)
        return Later.of(table, numbers(replace(table, values=self.imputer.believed(table.values))))

    @stored
    def carried(self) -> Carried | None:
        return (
            Carried.of(self.table, self.imputer.encoding) if self.later and self.has_rows else None
        )

    def update(self, rows: Any) -> TableCompletion:
        """A new result, whose `fold_in` has learnt from these rows too.

        A series or a long table admits new columns and units, and refuses a date that it has seen.
        The fills and the accuracy stay those of the fitted rows.
        """
        later, carried, alone, keys = self.later, self.carried, self.alone, self.description.keys
        if later:
            new = later.read(to_numpy(rows), self.description, learn=True)
            table, later = new.table, later.updated(new, numbers(new.table), WILD)
            carried = carried and carried.through(new, self.shape[1])[1]
        else:
            table = self._new_rows(rows)
        # A backtest in one call must equal the daily job, so rows in order teach only the tracker.
        if not later or (keys and keys.grouping):
            seen = alone.observe(replace(fitted_part(table, alone), bounds=self.table.bounds))
            alone = alone.updated(seen, self.shape[0] + self.later_rows)
        return self.changed(
            later=later,
            carried=carried,
            alone=alone,
            later_rows=self.later_rows + len(table.values),
        )

    def gap_table(self, level: float = 0.9, *, rows: Any = None) -> pd.DataFrame:
        """One line for each gap: row, column, value, low, high, determined.

        In a table with categories, `probability` is that of the level given. With `rows`, the
        gaps are those of these new rows.
        """
        level = check_number("level", level, 0, 1)
        if rows is None:
            way_out = "Ask for the cells that you need with predict or interval."
            check_memory(
                200 * (math.prod(self.shape) - self.observed),
                "A line for every missing cell",
                way_out,
            )
            down, across = pick(lambda X: np.nonzero(np.isnan(X)), [self.table.values])
            return self.cell_table(down, across, level)
        new, found, _ = self._conditioned(rows)
        down, across = np.nonzero(new.gaps[:, : self.shape[1]])
        known = np.count_nonzero(new.values == new.values, axis=1)
        determined = np.minimum(known[down], self.column_counts[across]) >= max(self.rank, 1)
        parts = [(slice(None), found.cells(down, across))]
        return _cell_table(found.imputer, new.labels, down, across, determined, parts, level)

    def cell_table(self, rows: np.ndarray, columns: np.ndarray, level: float = 0.9) -> pd.DataFrame:
        """The lines of `gap_table` for any paired cells, given by their positions."""
        found = self._determined(rows, columns), self._forecasts(rows, columns)
        return _cell_table(self.imputer, self.labels, rows, columns, *found, level)

    def draw(self, count: int, rng: Any = 0) -> list[Any]:
        """Tables like `filled`, whose gaps hold random values that they might have held.

        Run an analysis on each, and combine the results with `rankfold.pool`.
        """
        count, rng, imputer = check_count("count", count), check_rng(rng), self.imputer
        X, known, model = self.table.values, self.sample.table, imputer.joint or imputer.model
        if in_memory(X):
            check_memory(
                8 * (count + 4) * X.size, f"Making {count:,} draws", "Ask for fewer at a time."
            )
        learnt, tables = imputer.observe(known), []
        assert model
        # Worked out here once, and not in each task.
        _ = imputer.assessment
        for _ in range(count):
            with own_threads():
                other = model.resampled(learnt, rng)
                if imputer.joint:
                    drawn = imputer.draw(known, other, rng)
                else:
                    drawn = self._by_block(_draw, imputer, other, rng.integers(2**63))
            tables.append(self._restored(drawn))
        return tables

    def fold_in(self, rows: Any) -> Any:
        if not self.description.texts and by_item.is_by_item(rows, table=True):
            cells, wrap = by_item.read_new_users(rows, self)
            return wrap(self.alone.condition(self._like(cells.to_table())).filled())
        new, found, late = self._conditioned(rows)
        return new.restore(np.hstack([found.filled(), late], dtype=new.values.dtype))

    def fill_alone(self, rows: Any) -> Any:
        """As `fold_in`, for rows that may be from any time."""
        return self.changed(later=None).fold_in(rows)

    def recommend(self, user: Any = None, n: int = 10, **for_ratings: Any) -> Any:
        """The `n` gaps of a row with the highest fills, as `{column: fill}`, best first.

        `user` is a row's label, or a new row as `{column: value}`. With None, the answer is a
        data frame (user, item, score) for every row.
        """
        import pandas as pd

        if for_ratings and for_ratings != {"by": "rating"}:
            raise InputError(
                f"{next(iter(for_ratings))}= is for rankfold.Ratings, not for a table."
            )
        n, (m, width) = min(check_count("n", n), self.shape[1]), self.shape
        if hasattr(user, "items"):
            new = self._like(by_item.read_new_users(user, self)[0].to_table())
            found = [
                _best(
                    new.values,
                    n,
                    lambda *gaps: [(slice(None), self.alone.condition(new).cells(*gaps))],
                )
            ]
        else:
            check_memory(
                100 * m * n * (user is None), f"A list of {n:,} items for every user", "Lower n."
            )
            users = np.arange(m) if user is None else self._look_up([to_numpy(user)], 0)
            found = [
                _best(fetch(self.table.values, batch), n, partial(self._forecasts, among=batch))
                for batch, _, _ in row_batches(users, width)
            ]
        items, scores = map(np.concatenate, zip(*found, strict=True))
        kept = items >= 0
        if user is not None:
            return dict(zip(self.labels.names(items[kept], 1), scores[kept].tolist(), strict=True))
        names = (
            _names(self.labels.rows, np.nonzero(kept)[0]),
            _names(self.labels.columns, items[kept]),
        )
        return pd.DataFrame({"user": names[0], "item": names[1], "score": scores[kept]})

    def describe(self) -> list[str]:
        headline, accuracy, *rest = super().describe()
        notes = self._order_notes() if self.method == "temporal" else [_LATER_ROWS] * self.ordered
        notes += self.description.sentences() if self.method != "image" else []
        by_row = self.method == "covariance" and self.has_rows
        if by_row and len(empty := rows_with_under(self.table.values, 1)):
            names = listing(self.labels.names(empty[:NAMED], 0), len(empty))
            notes.append(
                f"Nothing is known of {count(len(empty), 'row')}, filled with typical values: "
                f"{names}."
            )
        if self.table.bounds is not None or self.table.limits is not None:
            notes.append(
                "Gaps with limits were filled within them. No known cell can test those fills."
            )
        later = since_the_fit(self.later_rows, "The fills and their test are")
        return [headline, accuracy, *notes, *rest, *later]

    def to_save(self, data: bool) -> TableCompletion:
        """All the components of a short table would give its rows back, so few are shared."""
        if data or not isinstance(model := self.alone.model, Components):
            return self
        return self.changed(alone=self.alone.with_model(model.leading(max(self.rank, 1))))

    def is_consistent(self, sizes: Mapping[str, int]) -> bool:
        X, imputer, order = self.table.values, self.imputer, self.description.order
        alone, later = vars(self).get("alone"), vars(self).get("later")
        if (
            sizes["n"] % (self.channels or 1)
            or (alone and not alone.model)
            or (
                (own := vars(self).get("carried")) and len(own.steps) != imputer.encoding.starts[-1]
            )
            or (later and not later.fits(sizes["n"]))
            or sizes["m"] % (self.dates or 1)
            or (self.method == "temporal" and not order)
            or (self.method == "panel" and self.has_rows and self.table.keys is None)
        ):
            return False
        same = all(
            self.description.is_like(own.encoding.description)
            for own in (imputer, alone or imputer)
        )
        return same and (
            not self.has_rows
            or (
                np.array_equal(np.count_nonzero(X == X, axis=0), self.column_counts)
                and bool(imputer.joint or imputer.model)
                and (self.sampled is None or (len(self.sampled) > 0 and not imputer.joint))
            )
        )

    def _headline(self) -> str:
        (m, n), gaps = self.shape, math.prod(self.shape) - self.observed
        model = _MODELS[self.method].format(fit=self, line="column" if m < n else "row")
        if not gaps:
            model += ", and from the dates before them" * self.follows
            return (
                f"These {m:,} × {n:,} cells have no gap. New rows' gaps can be filled from {model}."
            )
        if self.method == "covariance" and min(m, n) == 1:
            model = "their column's mean, since there is nothing else to go by"
        share = percent(gaps / (m * n))
        if self.method == "image":
            return f"Filled the missing {share} of the picture from the pixels around it."
        return f"Filled {count(gaps, 'gap')} ({share} of {m:,} × {n:,} cells) from {model}."

    def _order_notes(self) -> list[str]:
        lines, order = AXES[self.axis], self.description.order
        found = [
            f"The order of the {lines} helped, so a fill draws on later {lines} as well as earlier "
            "ones, and a backtest must not use it as if it had been known at the time. New rows "
            "have no later ones, so this test does not speak for them. If the order is an accident "
            "of how the table was kept, pass ordered=False."
        ]
        if order and self.has_rows:
            empty = self._series_gaps.all(axis=1)[np.argsort(-order.times)]
            if ahead := int(np.argmin(empty)):
                found.append(f"Empty {lines} at the end were forecast: {ahead:,}.")
        if self.periods:
            found.append(
                f"The values follow a cycle, with a period of {self.periods[0]:.4g} steps."
            )
        return found

    def _figures(self) -> dict[str, Any]:
        """Only the columns that are not plain numbers are listed."""
        kinds = [(str(name), kind) for name, kind in self.kinds.items() if kind != "number"]
        found = super()._figures() | {"kinds": dict(kinds[:_LISTED])}
        if self.sampled is not None:
            found["sampled_rows"] = len(self.sampled)
        if self.method == "temporal":
            found["order"] = {"along": AXES[self.axis], "periods": self.periods}
        return found

    def _forecasts(
        self, rows: np.ndarray, columns: np.ndarray, among: np.ndarray | None = None
    ) -> Iterator[tuple[Any, Predictive]]:
        """Paired cells, a bounded batch of rows at a time, each with its places among them."""
        rows = rows if among is None else among[rows]
        if self.imputer.joint is not None:
            yield slice(None), self._whole.cells(rows, columns)
            return
        for batch, here, own in row_batches(rows, self.shape[1]):
            yield (
                here,
                self.imputer.condition(self.table.take(batch, False)).cells(own, columns[here]),
            )

    def _numbers(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The model's value for each cell, with text as its level's number."""
        values = np.empty(len(rows))
        for here, cells in self._forecasts(rows, columns):
            values[here] = cells.value()
        return values

    def _predict(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.description.spell(self._numbers(rows, columns), columns)

    def _interval(self, rows: np.ndarray, columns: np.ndarray, level: float) -> Any:
        low, high = np.empty((2, len(rows)))
        for here, cells in self._forecasts(rows, columns):
            pinned = partial(self._determined, rows[here], columns[here])
            low[here], high[here] = self.imputer.interval(cells, level, pinned)
        return low, high

    def _determined(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if self.method == "panel":
            return ~self._unit_gaps[rows, columns] | self._pattern.pinned(rows, columns)
        if self.ordered:
            return ~self._series_gaps.all(axis=0)[rows if self.axis else columns]
        return self._pattern.pinned(rows, columns)

    def _by_block(self, step: Any, *operands: Any) -> Any:
        """Stack `step(rows, their positions, *operands)`, in the place of the data."""
        X, limits, like = (
            self.table.values,
            self.table.limits,
            self._like(np.empty((0, self.shape[1]))),
        )
        blocks = [X, *((None, None) if limits is None else limits), range(len(X))]
        return map_blocks(_on_block, blocks, like, step, operands, out=allocate(X, dtype=X.dtype))

    def _restored(self, values: Any) -> Any:
        if self.channels:
            return values.reshape(self.shape[0], -1, self.channels)
        if self.dates:
            return values.reshape(-1, self.dates, self.shape[1])
        return self.table.restore(values)

    def _like(self, values: np.ndarray) -> Table:
        return Table(values, bounds=self.table.bounds, description=self.description)

    def _conditioned(self, rows: Any) -> tuple[Table, Imputation, np.ndarray]:
        """New rows, the law of their fitted columns, and the fills of any that were admitted."""
        later = None if isinstance(rows, Mapping) else self.later
        arrival = later and later.read(to_numpy(rows), self.description, learn=False)
        if not (later and later.tracker and arrival) or arrival.is_past:
            new = self._new_rows(rows)
            return new, self.alone.condition(new), new.values[:, :0]
        arrival = arrival._replace(table=replace(arrival.table, bounds=self.table.bounds))
        table, known = arrival.table, self.description.widened(later.feed.admitted)
        if strangers := table.strangers(known):
            warn(f"The model does not know these columns yet: {listing(strangers)}.")
        return table, *follow(arrival, later.tracker, self.carried, self.alone)

    def _new_rows(self, rows: Any) -> Table:
        if isinstance(rows, Mapping):
            import pandas as pd

            absent = {name: None for name in self._items.ids if name not in rows}
            rows = pd.Series({**rows, **absent}, dtype=object)
        return replace(as_new_rows(to_numpy(rows), self.description), bounds=self.table.bounds)

    @property
    def _to_one_unit(self) -> Link:
        """Pictures and the convex program take all cells in one, which keeps their rank low."""
        scale = self.imputer.encoding.scale
        common = ColumnScale.uniform(len(scale.scale), *np.median([scale.center, scale.scale], 1))
        return Link.linear(common.relative_to(scale))

    @cached_property
    def _whole(self) -> Imputation:
        return self.imputer.condition(self.table.take(None))

    @cached_property
    def _pattern(self) -> Pattern:
        return Pattern(self.table.values, self.sampled, max(self.rank, 1))

    @cached_property
    def _unit_gaps(self) -> np.ndarray:
        """The gaps in whose column their unit has no value at all."""
        gaps, keys = np.isnan(self.table.values), self.table.keys
        assert keys is not None
        units = keys[:, 0].astype(int) + 1
        seen = np.array([np.bincount(units, column) for column in ~gaps.T]).T
        return gaps & ((seen[units] == 0) | (units == 0)[:, np.newaxis])

    @cached_property
    def _series_gaps(self) -> Any:
        """One series a column."""
        gaps = np.isnan(fetch(self.table.values))
        return gaps.T if self.axis else gaps


def _on_block(
    X: Any, low: Any, high: Any, rows: range, like: Table, step: Any, operands: Any
) -> Any:
    limits = None if low is None else np.array([low, high])
    return step(replace(like, values=X, limits=limits), rows, *operands)


def _fill(rows: Table, _: range, imputer: Imputer) -> np.ndarray:
    return imputer.condition(rows).filled()


def _without_codes(rows: Table, place: range, imputer: Imputer) -> np.ndarray:
    X = without_codes(rows.values, rows.description.codes)
    return _fill(replace(rows, values=X), place, imputer)


def _draw(rows: Table, place: range, imputer: Imputer, model: RowModel, seed: int) -> np.ndarray:
    return imputer.draw(rows, model, np.random.default_rng([seed, place.start]))


def _cell_table(
    imputer: Imputer, labels: Labels, rows: np.ndarray, columns: np.ndarray,
    determined: np.ndarray, parts: Any, level: float,
) -> pd.DataFrame:  # fmt: skip
    import pandas as pd

    description = imputer.encoding.description
    levelled = bool(imputer.encoding.classes or description.texts)
    value, low, high, chance = np.empty((4, len(rows)))
    for here, cells in parts:
        value[here] = cells.value()
        low[here], high[here] = imputer.interval(cells, level, determined[here].copy)
        if levelled:
            chance[here] = imputer.assessment.calibration.probability(cells)
    found = {
        "row": _names(labels.rows, rows),
        "column": _names(labels.columns, columns),
        "value": description.spell(value, columns),
        "low": low,
        "high": high,
        "determined": determined,
    }
    return pd.DataFrame(found | {"probability": chance} if levelled else found)


def _best(X: np.ndarray, n: int, forecasts: Any) -> tuple[np.ndarray, np.ndarray]:
    """The `n` gaps of each row with the highest fills, and those. Text is never recommended."""
    (rows, columns), scores = np.nonzero(np.isnan(X)), np.full(X.shape, math.nan)
    for here, cells in forecasts(rows, columns):
        worded = cells.encoding.description.worded[cells.columns]
        scores[rows[here], columns[here]] = np.where(worded, math.nan, cells.expected())
    items = np.argsort(-scores, axis=1, kind="stable")[:, :n]
    best = np.take_along_axis(scores, items, axis=1)
    return np.where(np.isnan(best), -1, items), best


def _names(index: Any, positions: np.ndarray) -> Any:
    return positions if index is None else index[positions].to_flat_index()
