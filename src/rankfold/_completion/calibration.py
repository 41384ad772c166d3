"""The law of a cell around its forecast, as the held-out cells of its column showed it.

A numeric cell is its mean plus its deviation times an error, whose quantiles are tabulated for
each column, at low, middling and high forecasts: so intervals lean and widen where the data do.
A column's tied value has a probability of its own, which falls as the forecast leaves it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

from rankfold._completion.predictive import Predictive
from rankfold._core.parameters import POSITIVE, Saved
from rankfold._description.encoding import Classes
from rankfold._description.transform import ColumnScale
from rankfold._models.held_out import TOO_FEW_TO_NARROW

# The normal scores at which a law is tabulated: the ends of intervals at the usual levels.
LEVELS = np.array([0.5, 0.8, 0.9, 0.95, 0.99, 0.999])
SCORES = ndtri(0.5 + np.concatenate([-LEVELS[::-1], [0], LEVELS]) / 2)
# Where a column's cells are cut by their forecasts. The top is thin, as errors grow fastest there.
_CUTS = np.array([0.2, 0.55, 0.85])
BANDS = len(_CUTS) + 1
# In a column's quantiles, the table's count as this many cells; and in a band's, the column's.
_BORROWED = 10, 40
_SHARPNESS = np.array([0.2, 0.5, 0.75, 1, 1.3, 1.7, 2.2, 3, 4.5, 7, 12])
# The share of a level's overall frequency that is left to it when the model says none.
_LEAST_SHARE = 0.1
_NEWTON_STEPS = 8


@dataclass(frozen=True, eq=False)
class Calibration:
    """One entry a column.

    Attributes
    ----------
    knots, quantiles
        The typical forecast of each band, and its errors' quantiles at the normal `SCORES`.
    odds
        The log odds of the tied value: an intercept, and a slope in the distance from it.
    sharpness
        The power that turns a category's shares into probabilities.
    margins
        The share by which an interval is widened, because its quantiles rest on few cells.
    usual
        The column's mean and deviation, which limit how far an error can reach: 2 × n.
    """

    knots: Annotated[np.ndarray, Saved(f"n {BANDS}")]
    quantiles: Annotated[np.ndarray, Saved(f"n {BANDS} {len(SCORES)}")]
    odds: Annotated[np.ndarray, Saved("n 2")]
    sharpness: Annotated[np.ndarray, Saved("n", POSITIVE)]
    margins: Annotated[np.ndarray, Saved("n", 0)]
    usual: Annotated[np.ndarray | None, Saved("2 n")] = None

    @classmethod
    def uniform(cls, width: int, quantiles: np.ndarray = SCORES) -> Calibration:
        """The same errors everywhere, by default the model's own Gaussian ones."""
        table, odds = np.tile(quantiles, (width, BANDS, 1)), np.tile([-50.0, 0], (width, 1))
        return cls(np.zeros((width, BANDS)), table, odds, np.ones(width), np.zeros(width))

    @classmethod
    def of(
        cls, cells: Predictive, actual: np.ndarray, worth: np.ndarray, usual: ColumnScale
    ) -> Calibration:
        """A cell that was predicted several times is `worth` a share of one each time."""
        encoding, columns = cells.encoding, cells.columns
        width, sharpness = len(encoding.sizes), np.ones(len(encoding.sizes))
        for here, classes, shares in cells.categories():
            found = shares, classes.classify(actual[here]).astype(int)
            sharpness[columns[here[0]]] = _best_sharpness(classes, *found)
        tied = actual == encoding.description.mass[columns]
        free = encoding.numeric[columns] & ~tied
        errors = ((actual - cells.mean) / cells.deviation)[free]
        knots, bands = _bands(cells.mean[free], columns[free], width)
        rising = np.argsort(errors)
        errors, worth, columns, bands = (
            each[rising] for each in (errors, worth[free], columns[free], bands)
        )
        table = _quantiles(errors, worth, 0 * bands, SCORES[np.newaxis], 0)
        if worth.sum() < TOO_FEW_TO_NARROW:
            table = np.sign(SCORES) * np.maximum(np.sign(SCORES) * table, np.abs(SCORES))
        by_column = _quantiles(errors, worth, columns, table.repeat(width, axis=0), _BORROWED[0])
        # The width of a 90% interval has a relative standard error of 0.9 / √n. A third is added.
        margins = 0.3 / np.sqrt(np.bincount(columns, worth, width) + min(worth.sum(), 100) + 1)
        groups, parents = columns * BANDS + bands, by_column.repeat(BANDS, axis=0)
        by_band = _quantiles(errors, worth, groups, parents, _BORROWED[1]).reshape(width, BANDS, -1)
        return cls(
            knots,
            by_band,
            _tied_odds(cells, tied),
            sharpness,
            margins,
            np.array([usual.center, usual.scale]),
        )

    def quantile(self, cells: Predictive, scores: np.ndarray) -> np.ndarray:
        """Numeric cells at normal `scores`, not yet within their support."""
        return self._quantile(cells, self._errors(cells), scores, 1.0)

    def ends(self, cells: Predictive, level: float, counts: np.ndarray) -> list[np.ndarray]:
        """Of intervals. `counts` are the cells that each cell's column took its units from."""
        # Held-out cells helped to set those units, which flatters a thin column.
        widen = (1 + 1 / np.maximum(counts, 1)) * (1 + self.margins[cells.columns])
        score = ndtri(0.5 + level / 2)
        law = self._errors(cells)
        return [self._quantile(cells, law, end, widen) for end in (-score, score)]

    def share_below(self, cells: Predictive, values: np.ndarray) -> np.ndarray:
        """The probability that each numeric cell lies under a value."""
        free = ndtr(self._errors(cells).scores((values - cells.mean) / cells.deviation))
        share = self._tied_share(cells)
        return (1 - share) * free + share * (
            cells.encoding.description.mass[cells.columns] < values
        )

    def probabilities(self, column: int, classes: Classes, shares: np.ndarray) -> np.ndarray:
        return _sharpened(classes, shares, self.sharpness[column])

    def interval(
        self, cells: Predictive, level: float, counts: np.ndarray | None, least: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each end lies at `least` this far from the mean. Text has no interval.

        `counts` are the cells that each column's units were learnt from, if it has its own.
        """
        columns = cells.columns
        known = np.full(len(columns), np.inf) if counts is None else counts[columns]
        value, (low, high) = cells.value(), self.ends(cells, level, known)
        reach = np.where(known, (1 + 1 / np.maximum(known, 1)) * least, np.inf)
        low = np.minimum(cells.within(np.minimum(low, cells.mean - reach)), value)
        high = np.maximum(cells.within(np.maximum(high, cells.mean + reach)), value)
        # A forecast beyond a limit leaves the tail of its law, which is about exponential there.
        tail = (
            -np.log1p(-level) * cells.deviation / (1 + np.abs(value - cells.mean) / cells.deviation)
        )
        low, high = np.where(
            low < high, [low, high], cells.within(np.array([low - tail, high + tail]))
        )
        for here, classes, shares in cells.categories():
            chances = self.probabilities(columns[here[0]], classes, shares)
            sure = (chances.max(axis=1) >= level) & (classes.size == len(classes.levels) == 2)
            ends = [[classes.levels.min()], [classes.levels.max()]]
            low[here], high[here] = np.where(sure, value[here], ends)
        worded = cells.encoding.description.worded[columns]
        low[worded] = high[worded] = np.nan
        return low, high

    def probability(self, cells: Predictive) -> np.ndarray:
        """That each cell holds the level that it is given; NaN for a number."""
        description, columns, value = cells.encoding.description, cells.columns, cells.value()
        under = np.where(value > description.low[columns], self.share_below(cells, value - 0.5), 0)
        over = np.where(value < description.high[columns], self.share_below(cells, value + 0.5), 1)
        found = np.where(description.worded[columns], over - under, np.nan)
        for here, classes, shares in cells.categories():
            chances = classes.of_levels(self.probabilities(columns[here[0]], classes, shares))
            found[here] = chances[np.arange(len(here)), classes.of_levels(shares).argmax(axis=1)]
        return found

    def _quantile(
        self, cells: Predictive, law: _Errors, scores: np.ndarray | float, widen: np.ndarray | float
    ) -> np.ndarray:
        mass = cells.encoding.description.mass[cells.columns]
        scores, reach = np.broadcast_to(scores, mass.shape).copy(), cells.deviation * widen
        here = ~np.isnan(mass)
        share, wanted = self._tied_share(cells.take(here)), ndtr(scores[here])
        below = (1 - share) * ndtr(law.take(here).scores(((mass - cells.mean) / reach)[here]))
        # Nothing lies under a floor, or over a ceiling.
        below = np.where(mass[here] <= cells.support[0][here], 0, below)
        below = np.where(mass[here] >= cells.support[1][here], 1 - share, below)
        rest = np.where(wanted < below, wanted, wanted - share) / (1 - share)
        scores[here] = ndtri(np.clip(rest, 1e-12, 1 - 1e-12))
        errors = reach * law.at(scores)
        if self.usual is not None:
            # The wild errors of sure forecasts must not be scaled up to those of vague ones.
            center, scale = self.usual[:, cells.columns]
            most = np.hypot(scale, cells.mean - center) * widen * (1 + scores**2)
            errors = np.clip(errors, -most, most)
        values = cells.mean + errors
        tied = np.flatnonzero(here)[(below <= wanted) & (wanted <= below + share)]
        values[tied] = mass[tied]
        return values

    def _errors(self, cells: Predictive) -> _Errors:
        """Each cell's law lies between those of the two nearest bands."""
        knots, mean, first = self.knots.ravel(), cells.mean, cells.columns * BANDS
        band = first + sum(mean > knots[first + inner] for inner in range(1, BANDS - 1))
        low, high = knots[band], knots[band + 1]
        way = np.clip(mean - low, 0, high - low) / np.where(high > low, high - low, 1)
        tables = np.vstack([self.quantiles.reshape(len(knots), -1), SCORES, SCORES])
        if cells.limits is not None:
            # No known cell lay beyond a detection limit, so there the model's own law stands.
            (least, most), middle = cells.limits, knots[first + 1]
            near = np.minimum(mean - least, most - mean) < 4 * cells.deviation
            band[near & ((most < middle) | (least > middle))] = len(knots)
        return _Errors(tables, band, way)

    def _tied_share(self, cells: Predictive) -> np.ndarray:
        intercept, slope = self.odds[cells.columns].T
        share = np.minimum(expit(intercept + slope * _distances(cells)), 1 - 1e-9)
        return np.where(np.isnan(cells.encoding.description.mass[cells.columns]), 0, share)


class _Errors(NamedTuple):
    """Each cell's quantiles lie a share `way` from one of the rows of `tables` to the next.

    Past their ends they run on as Gaussian tails.
    """

    tables: np.ndarray
    rows: np.ndarray
    way: np.ndarray

    def take(self, chosen: np.ndarray) -> _Errors:
        return _Errors(self.tables, self.rows[chosen], self.way[chosen])

    def at(self, scores: np.ndarray) -> np.ndarray:
        node = SCORES[1:-1].searchsorted(scores)
        low, high = self._node(node), self._node(node + 1)
        return low + (high - low) * (scores - SCORES[node]) / np.diff(SCORES)[node]

    def scores(self, errors: np.ndarray) -> np.ndarray:
        node = np.sum([errors > self._node(inner) for inner in range(1, len(SCORES) - 1)], axis=0)
        low, high = self._node(node), self._node(node + 1)
        return SCORES[node] + np.diff(SCORES)[node] * (errors - low) / np.maximum(high - low, 1e-12)

    def _node(self, node: np.ndarray | int) -> np.ndarray:
        places = self.rows * len(SCORES) + node
        first = self.tables.take(places)
        return first + self.way * (self.tables.take(places + len(SCORES)) - first)


def _grouped(groups: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """The stable order that gathers each group, and each group's start and size."""
    sizes = np.bincount(groups, minlength=count)
    # NumPy sorts integers of up to 16 bits by their digits, in linear time.
    order = np.argsort(groups.astype(np.min_scalar_type(count)), kind="stable")
    return order, np.cumsum(sizes) - sizes, sizes


def _bands(means: np.ndarray, columns: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The median forecast in each band of each column, and each cell's band."""
    rising = np.argsort(means)
    order, starts, sizes = _grouped(columns[rising], width)
    order, ranks = rising[order], np.empty(len(order))
    ranks[order] = np.arange(len(order))
    bands = _CUTS.searchsorted((ranks - starts[columns] + 0.5) / sizes[columns])
    middles = (np.append(0, _CUTS) + np.append(_CUTS, 1)) / 2
    knots = np.append(means[order], 0)[(starts + np.outer(middles, sizes).astype(int)).T]
    return knots, bands


def _quantiles(
    errors: np.ndarray, worth: np.ndarray, groups: np.ndarray, parents: np.ndarray, borrowed: float
) -> np.ndarray:
    """Each group's quantiles at `SCORES`, drawn towards its parent's as by so many more cells.

    The errors must be sorted.
    """
    order, starts, sizes = _grouped(groups, len(parents))
    ordered = np.append(errors[order], 0)
    starts, sizes = starts[:, np.newaxis], sizes[:, np.newaxis]
    # The k-th of n errors lies above k / (n + 1) of those to come. Further out, take the tail as
    # Gaussian.
    n = np.maximum(np.bincount(groups, worth, len(parents)), 2)[:, np.newaxis]
    farthest = ndtri(n / (n + 1))
    shown = np.clip(SCORES, -farthest, farthest)
    places = np.clip((ndtr(shown) * (n + 1) - 1) / (n - 1), 0, 1) * np.maximum(sizes - 1, 0)
    low, high = (ordered[starts + turn(places).astype(int)] for turn in (np.floor, np.ceil))
    own = low + (high - low) * (places % 1)
    middle = own[:, [len(SCORES) // 2]]
    own = middle + (own - middle) * np.divide(SCORES, shown, np.ones(shown.shape), where=shown != 0)
    trust = np.where(n > 2, n / (n + borrowed), 0)
    return trust * own + (1 - trust) * parents


def _distances(cells: Predictive) -> np.ndarray:
    """How many deviations each forecast lies from the tied value; past a floor, it is below 0."""
    description, columns = cells.encoding.description, cells.columns
    mass = description.mass[columns]
    steps = np.nan_to_num(cells.mean - mass) / cells.deviation
    inside = np.where(mass >= description.high[columns], -steps, np.abs(steps))
    return np.clip(np.where(mass <= description.low[columns], steps, inside), -3, 10)


def _tied_odds(cells: Predictive, tied: np.ndarray) -> np.ndarray:
    """A logistic regression for each column, all at once, with a faint ridge."""
    mass = cells.encoding.description.mass
    odds, here = np.zeros((len(mass), 2)), ~np.isnan(mass[cells.columns])
    columns, x, y = cells.columns[here], _distances(cells)[here], tied[here]
    for _ in range(_NEWTON_STEPS * here.any()):
        chance = expit(odds[columns, 0] + odds[columns, 1] * x)
        miss, weight = y - chance, chance * (1 - chance)
        terms = miss, miss * x, weight, weight * x, weight * x * x
        sums = np.array([np.bincount(columns, term, len(mass)) for term in terms], float)
        (g, h), (a, b, c) = sums[:2] - 0.1 * odds.T, sums[2:] + np.array([[0.1], [0], [0.1]])
        odds += (np.array([c * g - b * h, a * h - b * g]) / (a * c - b * b)).T
    odds[np.bincount(columns, minlength=len(mass)) == 0, 0] = -50
    return odds


def _sharpened(classes: Classes, shares: np.ndarray, power: np.ndarray | float) -> np.ndarray:
    """Under a power of 1, the levels' overall frequencies make up the difference."""
    raised = np.maximum(shares, _LEAST_SHARE * classes.shares) ** power
    raised *= classes.shares ** np.maximum(1 - power, 0)
    return raised / raised.sum(axis=-1, keepdims=True)


def _best_sharpness(classes: Classes, shares: np.ndarray, actual: np.ndarray) -> float:
    found = _sharpened(classes, shares, _SHARPNESS[:, np.newaxis, np.newaxis])
    # One more cell, half right and half wrong, keeps a few lucky ones from claiming certainty.
    evidence = np.log(found[:, np.arange(len(actual)), actual]).sum(axis=1) - _SHARPNESS / 2
    return float(_SHARPNESS[evidence.argmax()])
