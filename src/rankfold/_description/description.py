"""What each column of a table is, and the order of its rows. Only `describe` decides it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rankfold._core.elsewhere import on_host
from rankfold._core.labels import Labels
from rankfold._core.parameters import Saved, index
from rankfold._core.wording import label, listing
from rankfold._description.codes import MOST_CODES, find_codes, without_codes
from rankfold._description.order import Order, find_order
from rankfold._description.profile import profile
from rankfold._description.transform import Transform
from rankfold._engine.blocks import sum_blocks
from rankfold._stats.quantiles import median_and_deviation
from rankfold._stats.sampling import sample

if TYPE_CHECKING:
    import pandas as pd

    from rankfold._description.table import Table

# Each kind, and what one column of it and several are called.
KINDS = {
    "number": ("number", "numbers"),
    "count": ("count", "counts or whole amounts"),
    "ordinal": ("ordered scale", "ordered scales"),
    "category": ("category", "categories"),
    "label": ("label", "labels, which were left as they are"),
    "unit": ("unit", "the unit"),
    "time": ("time", "the time"),
}
# Columns that are given these kinds hold no codes for missing.
_UNCODED = ("number", "category")
_SAMPLED_ROWS, _SAMPLED_CELLS = 4000, 2**20
# Medians and skew are read from this many cells, or from 256 rows.
_QUANTILE_CELLS = 2**16
# The lowest and the highest value of cells of which nothing is known.
NO_LIMITS = np.array([[[-math.inf]], [[math.inf]]])
# A forecast crosses a limit that is not firm from this many of its own deviations beyond it.
CONFIDENT = 3
# A model that is saved without its data holds no text that fewer rows have.
FEWEST_SHARED, WITHHELD = 5, "(withheld {})"

Column = Annotated[np.ndarray, Saved("n", allow="inf")]


@dataclass(frozen=True, eq=False)
class Keys:
    """Where a table's `unit` and `time` are: among its columns, or back from −1 among `levels`.

    A unit is not modelled, but for a category that is only a `grouping` of the rows. A time counts
    in `weekdays`, or else has two columns and so many `parts` to a year.
    """

    unit: tuple[int, ...]
    time: tuple[int, ...]
    levels: list[Any]
    weekdays: Annotated[bool, Saved(name="skips_weekends")] = False
    parts: Annotated[int, Saved(low=0)] = 0
    grouping: bool = False

    def name(self, place: int, names: pd.Index | None) -> Any:
        return self.levels[-1 - place] if place < 0 else place if names is None else names[place]


@dataclass(frozen=True, eq=False)
class Description:
    """Labels are not modelled, so all but the first three fields skip them.

    Attributes
    ----------
    names, width, modelled
        The user's column labels, if any; how many columns there are; where the modelled ones are.
    kinds
        "number", "count", "ordinal" or "category". Until `describe`, "" leaves it to the values.
    low, high
        The ends of each column's support, within which fills are kept.
    least
        The value under which a cell is taken to be wrong, as a negative amount is.
    mass, share
        A value that many cells hold for a reason of their own, such as the zeros of rainfall, or
        NaN; and the share of the cells that hold the commonest value.
    step
        Half the distance between the levels of a column that has few. No noise is less.
    whole, integers
        Whether the column holds whole numbers; and whether its type can hold no others.
    center, spread
        The median and the robust deviation of its cells, without the `mass`.
    transform
        The logarithm that would make a skewed column symmetric. A model may do without it.
    levels, texts
        The sorted values of each category and ordinal column. Where those are the positions
        0, 1, ...: what the user's cells hold in their place.
    order
        The time axis, if there is one.
    soft
        Which of `low` and `high` the values only stop short of, so that a row can overrule them.
    codes
        Each column's codes for missing, padded with NaN. No model reads a cell that holds one.
    rare
        For each column of text, the positions of the levels that too few rows hold to be shared.
    keys
        Those of a long table, which has no `order` of its own; or a time that was declared.
    """

    names: Annotated[pd.Index | None, Saved("width")]
    width: Annotated[int, Saved("width", 1, 2**24)]
    modelled: Annotated[np.ndarray, index("n", "width")]
    kinds: Annotated[np.ndarray, Saved("n", dtype="str")]
    low: Column
    high: Column
    least: Column
    mass: Annotated[np.ndarray, Saved("n", allow="nan")]
    share: Annotated[np.ndarray, Saved("n", 0, 1)]
    step: Annotated[np.ndarray, Saved("n", 0)]
    whole: Annotated[np.ndarray, Saved("n", dtype="bool")]
    integers: Annotated[np.ndarray, Saved("n", dtype="bool")]
    center: Annotated[np.ndarray, Saved("n")]
    spread: Annotated[np.ndarray, Saved("n", 0)]
    transform: Annotated[Transform, Saved(sizes={"p": "n"})]
    levels: Annotated[dict[int, np.ndarray], Saved("*", dtype="float64")] = field(
        default_factory=dict
    )
    texts: dict[int, pd.Index] = field(default_factory=dict)
    order: Order | None = None
    soft: Annotated[np.ndarray | None, Saved("2 n", dtype="bool")] = None
    codes: Annotated[np.ndarray | None, Saved("n *", allow="nan")] = None
    rare: Annotated[dict[int, np.ndarray], Saved("*", 0, dtype="int")] = field(default_factory=dict)
    keys: Keys | None = None

    @classmethod
    def plain(cls, names: pd.Index | None, width: int) -> Description:
        """Columns of numbers that can take any value."""
        kind, limits = np.array("number", "U8"), (-math.inf, math.inf, -math.inf)
        usual = kind, *limits, math.nan, 0.0, 0.0, False, False, 0.0, 1.0
        columns: Any = [*(np.full(width, value) for value in usual), Transform.none(width)]
        return cls(names, width, np.arange(width), *columns)

    def as_numbers(self, low: Any = -math.inf, high: Any = math.inf) -> Description:
        """The same columns, all taken as plain numbers between two ends. None may hold text."""
        plain = Description.plain(self.names, n := len(self.kinds))
        kept = {
            key: getattr(self, key) for key in ("width", "modelled", "integers", "order", "keys")
        }
        ends: Any = {"low": np.full(n, low, float), "high": np.full(n, high, float)}
        return replace(plain, center=self.center, spread=self.spread, **ends, **kept)

    def widened(self, names: pd.Index | None) -> Description:
        """With more columns, of plain numbers, after its own."""
        if names is None or self.names is None:
            return self
        plain, count = Description.plain(names, len(names)), len(names)
        found = joined(self, replace(plain, modelled=plain.modelled + self.width))
        if self.soft is not None:
            found["soft"] = np.pad(self.soft, ((0, 0), (0, count)))
        if self.codes is not None:
            found["codes"] = np.pad(self.codes, ((0, count), (0, 0)), constant_values=math.nan)
        return replace(self, names=self.names.append(names), width=self.width + count, **found)

    def only(self, chosen: np.ndarray) -> Description:
        """The names and the text of some modelled columns, which is all that reading needs."""
        assert self.columns is not None
        texts = {
            at: self.texts[j]
            for at, j in enumerate(np.flatnonzero(chosen).tolist())
            if j in self.texts
        }
        return replace(Description.plain(self.columns[chosen], int(chosen.sum())), texts=texts)

    @cached_property
    def columns(self) -> pd.Index | None:
        """The labels of the modelled columns; None where they go by position."""
        if len(self.modelled) == self.width:
            return self.names
        import pandas as pd

        return pd.Index(self.modelled) if self.names is None else self.names[self.modelled]

    @cached_property
    def worded(self) -> np.ndarray:
        """Which columns hold text."""
        return np.isin(np.arange(len(self.kinds)), list(self.texts))

    @cached_property
    def numeric(self) -> np.ndarray:
        """The positions of the columns that can stand in a matrix: numbers, and true or false."""
        words = [j for j, texts in self.texts.items() if texts.inferred_type != "boolean"]
        return np.delete(np.arange(len(self.kinds)), words)

    @cached_property
    def nominal(self) -> np.ndarray:
        """The categories that are no scale. Two numbers are one, on which a third has its place."""
        several = [j for j, levels in self.levels.items() if len(levels) > 2]
        return (self.kinds == "category") & (self.worded | np.isin(range(len(self.kinds)), several))

    @property
    def row_order(self) -> Order | None:
        return self.order if self.order and not self.order.axis else None

    def by_name(self) -> dict[Any, str]:
        """The kind of every column, labels included, and of any key in the index."""
        kinds = np.full(self.width, "label", object)
        kinds[self.modelled] = self.kinds
        names = range(self.width) if self.names is None else self.names
        found = dict(zip(names, map(str, kinds), strict=True))
        if (keys := self.keys) and not keys.grouping:
            for kind, places in ("unit", keys.unit), ("time", keys.time):
                for at in places:
                    name = keys.name(at, self.names)
                    found[f"index level {-1 - at}" if name is None else name] = kind
        return found

    @cached_property
    def timing(self) -> np.ndarray:
        """Which of the modelled columns give the time."""
        return np.isin(self.modelled, self.keys.time if self.keys else ())

    def spell(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Some cells' values as the user wrote them: objects, if there is text among them."""
        spelt = values.astype(object) if self.worded[columns].any() else values
        for j in np.unique(columns[self.worded[columns]]):
            here = (columns == j) & ~np.isnan(values)
            spelt[here] = np.asarray(self.texts[j], object)[np.rint(values[here]).astype(int)]
        return spelt

    def support(self, columns: Any, means: np.ndarray, deviations: np.ndarray) -> list[np.ndarray]:
        """The lowest and the highest value of some cells, given their forecasts."""
        low, high = self.low[columns], self.high[columns]
        if self.soft is None:
            return [low, high]
        soft, slack = self.soft[:, columns], CONFIDENT * deviations
        return [
            np.where(soft[0] & (means < low - slack), -math.inf, low),
            np.where(soft[1] & (means > high + slack), math.inf, high),
        ]

    def nearest_level(self, values: np.ndarray, column: int) -> np.ndarray:
        levels = self.levels[column]
        return levels[((levels[1:] + levels[:-1]) / 2).searchsorted(values)]

    def sentences(self) -> list[str]:
        """What was taken for what, unless all is plain. Every result says it in these words."""
        kinds, found = self.by_name(), []
        groups = {kind: [name for name in kinds if kinds[name] == kind] for kind in KINDS}
        if len(groups["number"]) < len(kinds):
            parts = (f"{KINDS[kind][1]} ({listing(own)})" for kind, own in groups.items() if own)
            found.append(f"The columns were taken as {'; '.join(parts)}.")
        if self.keys and self.keys.grouping:
            name = label(self.keys.name(self.keys.unit[0], self.names))
            found.append(f"The rows of each {name} were taken to have a level of their own.")
        if self.order and self.order.dated:
            where = ("the row labels", "the headings")[self.order.axis]
            source = self.order.source
            found.append(f"Time is given by {where if source is None else label(source)}.")
        return found + self.code_sentences()

    def code_sentences(self) -> list[str]:
        if self.codes is None:
            return []
        at = np.flatnonzero((self.codes == self.codes).any(axis=1))
        values = listing(
            [f"{each:.10g}" for each in np.unique(self.codes[self.codes == self.codes])]
        )
        names = listing(Labels(None, self.columns).names(at, 1))
        return [
            f"In {names}, a code for missing ({values}) was not taken as a value. If it is one, "
            'give the column the kind "number".'
        ]

    def to_save(self, data: bool) -> Description:
        """Without the data, rare text gives way to a placeholder, which no new row will hold."""
        if data or not self.rare:
            return self
        import pandas as pd

        texts = dict(self.texts)
        for j, places in self.rare.items():
            words = np.array(texts[j], object)
            words[places] = [WITHHELD.format(place) for place in places]
            texts[j] = pd.Index(words, object)
        return replace(self, texts=texts, rare={})

    def is_like(self, other: Description) -> bool:
        """Whether the two name the same columns, and have text in the same ones."""
        return (
            list(self.by_name()) == list(other.by_name())
            and self.texts.keys() == other.texts.keys()
        )

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        keys = self.keys
        levelled = np.flatnonzero((self.kinds == "category") | (self.kinds == "ordinal"))
        return bool(
            (np.diff(self.modelled) > 0).all()
            and np.isin(self.kinds, [*KINDS, ""]).all()
            and (self.low <= self.high).all()
            and set(levelled.tolist()) == set(self.levels)
            and all(len(own) and (np.diff(own) > 0).all() for own in self.levels.values())
            and all(self._is_numbered(j, len(words)) for j, words in self.texts.items())
            and all(own.max() < len(self.texts.get(j, ())) for j, own in self.rare.items())
            and (
                not keys
                or all(-len(keys.levels) <= at < self.width for at in keys.unit + keys.time)
            )
            and (self.codes is None or self.codes.shape[1] <= 2 * MOST_CODES)
        )

    def _is_numbered(self, j: int, count: int) -> bool:
        ends = self.low[j], self.high[j]
        return np.array_equal(self.levels[j], np.arange(count)) and ends == (0, count - 1)


def joined(first: Any, second: Any) -> dict[str, Any]:
    """The fields in which two objects have an entry for each column, put end to end."""
    found: dict[str, Any] = {}
    for key in (each.name for each in fields(first)):
        own, other = getattr(first, key), getattr(second, key)
        if isinstance(own, Transform):
            found[key] = replace(own, **joined(own, other))
        elif isinstance(own, np.ndarray) and isinstance(other, np.ndarray):
            found[key] = np.concatenate([own, other])
    return found


def describe(table: Table, ordered: bool | str = "auto") -> Table:
    """Decide each column's kind and transform, and the time axis, where they are left open."""
    given, X = table.description, on_host(table.values)
    m, n = X.shape
    rows = sample(m, min(_SAMPLED_ROWS, max(_SAMPLED_CELLS // n, 256)))
    some, ends = (
        replace(table, values=X).take(rows if len(rows) < m else None, False),
        column_ends(X),
    )
    own = ~_copies(some.values)
    codes = find_codes(some.values, ends, ~given.worded & ~np.isin(given.kinds, _UNCODED))
    if codes is not None:
        some, ends = replace(some, values=without_codes(some.values, codes)), column_ends(X, codes)
    seen = profile(some.values if own.all() else some.values[own], ends, given.kinds)._asdict()
    firm = np.array([seen.pop("firm_low"), seen.pop("firm_high")])
    found = _with_levels(replace(given, codes=codes, **seen), X, given.kinds)
    order = (
        None if given.keys and given.keys.unit and given.keys.time else find_order(table, ordered)
    )
    found = replace(found, order=order, rare=rare_levels(X, given.texts))

    few = sample(len(some.values), max(_QUANTILE_CELLS // n, 256))
    cells = some.values[few].astype(np.float64)
    cells[(cells == found.mass) | (cells < found.least)] = math.nan
    center, spread = median_and_deviation(cells)
    # A logarithm needs more than a few steps to work on.
    smooth = (found.kinds != "category") & (spread >= 2 * found.step)
    if (limits := some.gap_limits()) is not None:
        found = _opened(found, ends, limits)
        (low, high), positive = limits[:, few], found.low == 0
        cells[(high < ends[1]) & positive], cells[(low > center) & positive] = -math.inf, math.inf
        # Cells that were cut off at a limit look skewed, and only zero can then anchor a logarithm.
        smooth &= positive | ~np.isfinite(limits).any(axis=(0, 1))
    transform = Transform.of(cells[own[few]]).only(smooth)
    # Skewed values thin out towards their end, and so show it.
    soft = np.isfinite([found.low, found.high]) & ~firm & ~transform.logged
    found = replace(
        found, center=center, spread=spread, transform=transform, soft=soft if soft.any() else None
    )
    if found.order and found.order.axis and m < n:
        # Columns that are dates are all of one kind, which a few cells of each would not show.
        found = found.as_numbers(low=0 if np.nanmin(ends) >= 0 else -math.inf)
        found = replace(found, codes=codes, soft=np.ones((2, n), bool))
    return replace(table, description=found)


def _copies(X: np.ndarray) -> np.ndarray:
    """Mark the copies of one row, where it alone is common, as a holiday's or a stuck feed's is.

    Such a tie says nothing of any column.
    """
    keys = np.nan_to_num(X[:, sample(X.shape[1], 16)]).astype(float).clip(-1e100, 1e100)
    _, which, counts = np.unique(keys @ np.sin(np.arange(keys.shape[1]) + 1), False, True, True)
    others = which != counts.argmax()
    alone = (
        X.shape[1] > 1
        and counts.max() > len(X) / 30 + 4
        and 2 * len(counts) > max(others.sum(), 20)
    )
    return ~others & alone


def rare_levels(X: Any, texts: Mapping[int, pd.Index]) -> dict[int, np.ndarray]:
    """A table with text is in memory."""
    found = {}
    for j, words in texts.items():
        counts = np.bincount(X[X[:, j] == X[:, j], j].astype(np.intp), minlength=len(words))
        if counts.min() < FEWEST_SHARED and words.inferred_type != "boolean":
            found[j] = np.flatnonzero(counts < FEWEST_SHARED)
    return found


def column_ends(X: Any, codes: np.ndarray | None = None) -> np.ndarray:
    """The least and the greatest cell of each column, in any place: 2 × n."""

    def in_block(X: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        X = without_codes(X, codes)
        return [(np.fmin.reduce(X), np.fmax.reduce(X))]

    parts = sum_blocks(in_block, [X], min_rows=8)
    low, high = np.array(parts, np.float64).swapaxes(0, 1)
    return np.array([np.fmin.reduce(low), np.fmax.reduce(high)])


def _with_levels(found: Description, X: Any, declared: np.ndarray) -> Description:
    """List the levels from all the rows, since a sample may have missed some."""
    at = np.flatnonzero((found.kinds == "ordinal") | (found.kinds == "category")).tolist()
    kinds, low, high, levels = found.kinds, found.low, found.high, {}
    blocks = sum_blocks(lambda X: [[np.unique(X[:, j]) for j in at]], [X]) if at else []
    for j, parts in zip(at, zip(*blocks, strict=True), strict=True):
        values = np.arange(len(found.texts[j])) if j in found.texts else np.unique(np.hstack(parts))
        values = values[values == values].astype(np.float64)
        values = values if found.codes is None else np.setdiff1d(values, found.codes[j])
        if not len(values) or (len(values) > 2 and kinds[j] == "category" != declared[j]):
            kinds[j] = "number"
        else:
            levels[j], low[j], high[j] = values, values[0], values[-1]
    return replace(found, levels=levels)


def _opened(found: Description, ends: np.ndarray, limits: np.ndarray) -> Description:
    """A column whose gaps lie beyond its observed cells does not end where those do."""
    (least, most), limited = ends, np.isfinite(limits).any(axis=(0, 1)) & ~found.worded
    lowest, highest = limits[1].min(axis=0), limits[0].max(axis=0)
    under = (
        limited & np.isfinite(lowest) & (~(lowest > least) | ((found.low != 0) & (lowest < most)))
    )
    over = limited & np.isfinite(highest) & ~(highest < most)
    kinds = np.where((under | over) & (found.kinds != "count"), "number", found.kinds)
    return replace(
        found,
        kinds=kinds,
        low=np.where(under, np.where((lowest > 0) & ~(least < 0), 0, -math.inf), found.low),
        high=np.where(over, math.inf, found.high),
        mass=np.where(under | over, math.nan, found.mass),
        levels={j: steps for j, steps in found.levels.items() if kinds[j] != "number"},
    )
