"""A completed table whose fills follow the order of its dates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rankfold._completion import intervals
from rankfold._completion.accuracy import Assessment
from rankfold._completion.codec import TableCodec
from rankfold._completion.predictive import Predictive
from rankfold._completion.table import TableCompletion
from rankfold._completion.table_pattern import ThinRows
from rankfold._core.convergence import Convergence
from rankfold._core.elsewhere import fetch
from rankfold._models.protocols import RowModel
from rankfold._models.temporal.model import TemporalModel
from rankfold._models.temporal.rescaled import Rescaled

if TYPE_CHECKING:
    import pandas as pd


def codec_along(codec: TableCodec, axis: int) -> TableCodec:
    """Within one date, a large series beside small ones is no spike."""
    return replace(codec, exact=False, fences=None if axis else codec.fences)


def _against_lines(assess: Callable[[], Assessment]) -> Assessment:
    """Column averages would flatter any fill of a series that wanders."""
    accuracy, calibration = assess()
    words = "the better of straight lines and column averages"
    return Assessment(accuracy and replace(accuracy, baseline=words), calibration)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SeriesCompletion(TableCompletion):
    """`joint` holds a temporal model. A new row has no neighbours, so it goes to `unordered`."""

    unordered: TableCompletion

    @classmethod
    def of(
        cls,
        unordered: TableCompletion,
        joint: RowModel,
        assess: Callable[[], Assessment],
        convergence: Convergence,
    ) -> SeriesCompletion:
        shared: dict[str, Any] = {
            field.name: getattr(unordered, field.name) for field in fields(unordered)
        }
        own = {
            "method": "temporal",
            "joint": joint,
            "assess": partial(_against_lines, assess),
            "convergence": convergence,
        }
        shared |= own | {"sampled": None}
        fit = cls(**shared, unordered=unordered)
        return replace(fit, codec=codec_along(fit.codec, fit.axis))

    @cached_property
    def axis(self) -> int:
        """The one that the dates run along."""
        return sum(layer.transposed for layer in self._layers[:-1]) % 2

    @property
    def temporal(self) -> TemporalModel:
        return self._layers[-1]

    @cached_property
    def dates(self) -> np.ndarray:
        """The positions along `axis`, from the earliest date to the latest."""
        return np.argsort(self.temporal.timeline.places)

    @property
    def rank(self) -> int:
        return self.unordered.rank

    @property
    def row_model(self) -> RowModel:
        return self.unordered.row_model

    @cached_property
    def undetermined(self) -> ThinRows:
        """Neighbouring dates speak for any cell of a series that has a value at all."""
        empty = np.flatnonzero(self.gaps.all(axis=0))
        rows, columns = (empty, empty[:0]) if self.axis else (empty[:0], empty)
        return ThinRows(rows, columns, self.rank)

    @property
    def unknowable(self) -> np.ndarray:
        return np.flatnonzero((self.column_counts == 0) & (self.axis == 0))

    def fold_in(self, rows: Any) -> Any:
        return self.unordered.fold_in(rows)

    def gap_table(self, level: float = 0.9, *, rows: Any = None) -> pd.DataFrame:
        if rows is None:
            return super().gap_table(level)
        return self.unordered.gap_table(level, rows=rows)

    def ends(self, cells: Predictive, level: float, pinned: Callable[[], np.ndarray]) -> Any:
        counts = None if self.axis else self.column_counts
        least = intervals.ignorance(cells, self.usual, level) * ~pinned()
        return intervals.interval(cells, self.assessment.calibration, level, counts, least)

    def describe(self) -> list[str]:
        headline, accuracy, *rest = super().describe()
        lines = ("rows", "columns")[self.axis]
        found = [
            f"The order of the {lines} helped, so a fill draws on later {lines} as well as earlier "
            "ones, and a backtest must not use it as if it had been known at the time. New rows "
            "have no neighbours, so this test does not speak for them. If the order is an accident "
            "of how the table was kept, pass ordered=False."
        ]
        if ahead := int(np.argmin(self.gaps[self.dates[::-1]].all(axis=1))):
            found.append(f"Empty {lines} at the end were forecast: {ahead:,}.")
        if self.periods:
            found.append(
                f"The values follow a cycle, with a period of {self.periods[0]:.4g} steps."
            )
        return [headline, accuracy, *found, *rest]

    @cached_property
    def periods(self) -> list[float]:
        """In steps, strongest first: those that are not a harmonic of another."""
        powers: dict[float, float] = {}
        for dynamics in self.temporal.dynamics:
            own = (dynamics.amplitudes**2).sum(axis=1).reshape(2, -1).sum(axis=0)
            for frequency, power in zip(dynamics.frequencies.tolist(), own, strict=True):
                powers[1 / frequency] = powers.get(1 / frequency, 0) + power
        periods = np.array(sorted(powers, key=lambda period: -powers[period]))
        ratios = periods[:, np.newaxis] / periods
        harmonic = (ratios > 1.5) & (np.abs(ratios - np.round(ratios)) < 1e-6)
        return periods[~harmonic.any(axis=0)].round(6).tolist()

    def _figures(self) -> dict[str, Any]:
        order = {"along": ("rows", "columns")[self.axis], "periods": self.periods}
        return super()._figures() | {"order": order}

    def _determined(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (self.gaps.sum(axis=0) < len(self.gaps))[rows if self.axis else columns]

    @cached_property
    def gaps(self) -> np.ndarray:
        """One series a column."""
        gaps = np.isnan(fetch(self.table.values))
        return gaps.T if self.axis else gaps

    @cached_property
    def _layers(self) -> list[Any]:
        layers: list[Any] = [self.joint]
        while isinstance(layers[-1], Rescaled):
            layers.append(layers[-1].model)
        return layers
