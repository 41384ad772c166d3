"""The result of `robust_covariance`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._core.convergence import Convergence
from rankfold._core.elsewhere import to_numpy
from rankfold._core.errors import InputError, warn
from rankfold._core.labels import Labels
from rankfold._core.parameters import Saved, stored
from rankfold._core.result import Result, since_the_fit
from rankfold._core.settings import check_count, check_memory
from rankfold._core.wording import NAMED, count, listing, number, percent
from rankfold._covariance import later
from rankfold._covariance.factors import as_factors
from rankfold._covariance.judge import Contributions, Estimate, Verdicts
from rankfold._covariance.later import Moving
from rankfold._covariance.outlier_map import OutlierMap
from rankfold._covariance.reading import Units, lone_codes
from rankfold._covariance.tails import LEVEL
from rankfold._description.description import WITHHELD, Description
from rankfold._description.table import Table, as_new_rows
from rankfold._engine.linalg import fix_signs
from rankfold._engine.threads import own_threads
from rankfold._models.protocols import Observed

if TYPE_CHECKING:
    import pandas as pd

# The outlier map's directions hold this share of the variance, unless a rank is given.
_MAP_SHARE = 0.8
# Shrinkage is worth a sentence from here.
_NOTABLE = 0.05
_LEVELS = (
    "Each row is much like the last, as prices are. Their covariance tells how the levels have "
    "ranged, and not the risk of the next step: for that, pass their returns or changes."
)


@dataclass(frozen=True, eq=False, repr=False)
class RobustCovariance(Result):
    """A centre and a covariance fitted to the good data, and each row's distance from it.

    Attributes
    ----------
    reason
        Why method="auto" did not keep MCD, if it did not.
    units, estimate
        Those of the numeric columns; and what was found, in those units and by position.
    long
        If the input was a long table, its columns. `table` then has a column for each unit.
    later_rows
        How many rows `update` has learnt from.
    """

    table: Table
    units: Annotated[Units, Saved(sizes={"p": "numeric"})]
    estimate: Annotated[Estimate, Saved(sizes={"numeric": "numeric"})]
    reason: str
    convergence: Convergence
    long: Annotated[Description | None, Saved(sizes={"n": "", "p": ""})] = None
    later_rows: Annotated[int, Saved(low=0)] = 0

    @property
    def method(self) -> str:
        """The model that was used: "mcd" or "student"."""
        return "student" if self.estimate.judge.rule else "mcd"

    @property
    def degrees_of_freedom(self) -> float:
        """Of the fitted Student law: the fewer, the heavier the tails. Infinite for normal ones."""
        rule = self.estimate.judge.rule
        return rule.tails.df if rule and not rule.tails.normal else math.inf

    @property
    def description(self) -> Description:
        return self.table.description

    @property
    def kinds(self) -> dict[Any, str]:
        """The kind of each column."""
        return (self.long or self.description).by_name()

    @property
    def ordered(self) -> bool:
        """Whether the rows were taken as a series."""
        return self.description.row_order is not None

    @property
    def labels(self) -> Labels:
        """Those of the rows, and of the columns of `covariance`."""
        return self.table.numbers.labels

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.table.values), len(self.units.scale)

    @property
    def cutoff(self) -> float:
        """The distance beyond which a row is flagged. Of good new rows, 2.5% are."""
        return self.estimate.cutoff

    @property
    def log_det(self) -> float:
        """For MCD, of the plain covariance (divisor h − 1) of the `support`; for Student, of
        `covariance`. It is −inf if that is singular.
        """
        return self.estimate.log_det

    @property
    def shrinkage(self) -> float:
        """How far `covariance` was drawn towards a diagonal one. For MCD, 0 unless data is wide."""
        return self.estimate.shrinkage

    @property
    def support_is_masked(self) -> bool:
        """True if MCD's `support` hides a cluster of outliers, so the estimate grew from others."""
        return self.estimate.masked

    @property
    def location(self) -> Any:
        """The robust centre."""
        return self.labels.wrap_vector(self._cast(self._location), axis=1)

    @cached_property
    def covariance(self) -> Any:
        """The covariance of the data without its bad rows and cells, tails included."""
        check_memory(24 * self.shape[1] ** 2, "The covariance", "Work with pca and distances_to.")
        square = replace(self.labels, rows=self.labels.columns)
        scales = self.units.scale
        return square.wrap(
            self._cast(self.estimate.ellipsoid.covariance() * np.outer(scales, scales))
        )

    @property
    def support(self) -> Any:
        """True for MCD's h rows of least determinant, or the rows that Student's law fitted."""
        return self.labels.wrap_vector(self.estimate.support, axis=0)

    @property
    def distances(self) -> Any:
        """Each row's Mahalanobis distance (not squared) from `location` under `covariance`."""
        return self.labels.wrap_vector(self.estimate.distances, axis=0)

    @property
    def outliers(self) -> Any:
        """True for the rows beyond `cutoff`."""
        return self.labels.wrap_vector(self._flagged, axis=0)

    @property
    def bad_cells(self) -> Any:
        """True for the cells that were set aside. MCD sets aside only whole rows."""
        return self.table.by_cell(self._bad)

    @property
    def exact_fit(self) -> bool:
        """Whether the rows not flagged lie on a hyperplane, so that `covariance` is singular."""
        return self.estimate.ellipsoid.dimension < self.shape[1]

    @property
    def plane(self) -> Any:
        """Orthonormal rows A with A (x − location) = 0 on an exact fit. No rows otherwise."""
        ellipsoid, p = self.estimate.ellipsoid, self.shape[1]
        normals = np.empty((0, p))
        if self.exact_fit:
            spanning = ellipsoid.axes[ellipsoid.variances > 0] * self.units.scale
            normals = np.linalg.qr(spanning.T, mode="complete")[0].T[len(spanning) :]
            fix_signs(np.empty((0, len(normals))), normals)
        return replace(self.labels, rows=None).wrap(self._cast(normals))

    @cached_property
    def pca(self) -> LowRank:
        """The robust principal directions: the centred SVD of the rows that are not flagged.

        Their gaps and bad cells hold what the rest of the row predicts.
        """
        kept, labels = ~self._flagged, self.labels
        if labels.rows is not None:
            labels = replace(labels, rows=labels.rows[kept])
        U, s, Vt = np.linalg.svd(self._centred(self._filled[kept]), full_matrices=False)
        fix_signs(U, Vt)
        U, s, Vt, center = map(self._cast, (U, s, Vt, self._location))
        return LowRank(U, s, Vt, center, 0.0, labels, self.convergence)

    @stored
    def moving(self) -> Annotated[Moving | None, Saved(sizes={"p": "moving"})]:
        """What `forecast` reads, if the rows are a series."""
        if not (self.ordered and self.table.has_rows) or self.shape[1] > later.WIDEST:
            return None
        with own_threads():
            return Moving.of(self.table, self._location, self._bad)

    def forecast(self, horizon: int = 1) -> Any:
        """The mean covariance of one row over the next `horizon` rows.

        For a series it follows recent volatility and correlation, and has the columns that `update`
        admitted but not those that it retired. For rows in no order it is `covariance`.

        >>> import numpy as np, rankfold as rf
        >>> X = np.random.default_rng(0).normal(size=(600, 4))
        >>> X[-60:] *= 3
        >>> fit = rf.robust_covariance(X, ordered=True)
        >>> bool(fit.forecast(1).trace() > fit.forecast(250).trace() > fit.covariance.trace())
        True
        """
        horizon = check_count("horizon", horizon)
        if not (moving := self.moving):
            if self.ordered:
                warn(
                    "This model keeps nothing of its recent rows, so the forecast is `covariance`."
                )
            return self.covariance
        live, found = moving.forecast(horizon)
        if (names := self.labels.columns) is None:
            whole = np.full((self.shape[1],) * 2, np.nan)
            whole[np.ix_(live, live)] = found
            return self._cast(whole)
        names = (names if moving.feed.admitted is None else names.append(moving.feed.admitted))[
            live
        ]
        return replace(self.labels, rows=names, columns=names).wrap(self._cast(found))

    def update(self, rows: Any) -> RobustCovariance:
        """A new result, which has learnt from these rows too, but not from their bad cells.

        For a series, it is `forecast` that moves on: it admits new columns, and refuses a date that
        it has seen. For rows in no order, `location` and `covariance` do.
        """
        rows, found = self._wide(rows), dict[str, Any]()
        with own_threads():
            if moving := self.moving:
                new = moving.feed.read(rows, self.description, learn=True)
                X, bad = np.asarray(new.table.values), np.zeros(new.table.values.shape, bool)
                n = len(self.description.kinds)
                bad[:, :n] = self._verdicts(X[:, :n]).bad
                found["moving"] = moving.updated(new, bad)
            else:
                table, count = as_new_rows(rows, self.description), self.shape[0] + self.later_rows
                X, df = np.asarray(table.values), self.degrees_of_freedom
                found["estimate"] = later.learn(self.estimate, self.units, table, count, df)
        result = self.changed(later_rows=self.later_rows + len(X), **found)
        vars(result).pop("covariance", None)
        return result

    def check_dates(self, rows: Any) -> None:
        """Warn if a series' model is far behind these rows."""
        if self.moving:
            self.moving.feed.read(self._wide(rows), self.description, learn=False)

    def precision(self) -> np.ndarray:
        """The inverse of `covariance`; on an exact fit, its inverse within the plane."""
        return self.estimate.ellipsoid.pseudo_inverse() / np.outer(
            self.units.scale, self.units.scale
        )

    def distances_to(self, rows: Any) -> Any:
        """The distances of new rows, without their bad cells, to be compared with `cutoff`."""
        new, verdicts = self._judge(rows)
        distances = np.sqrt(verdicts.squares)
        return float(distances[0]) if new.single_row else new.labels.wrap_vector(distances, axis=0)

    def bad_cells_in(self, rows: Any) -> Any:
        """True for the cells of new rows that `distances_to` sets aside."""
        new, verdicts = self._judge(rows)
        return new.by_cell(verdicts.bad)

    def outlier_table(self, top: int | None = None) -> pd.DataFrame:
        """The flagged rows, farthest first, with a line for each cell that makes one far.

        `expected` is what the rest of the row predicts for the cell, and `score` the error in
        standard deviations. `top` limits the number of rows.
        """
        farthest, cells = self.contributions(top)
        rows = farthest[cells.rows]
        table = self._cell_table(rows, cells.columns, cells.expected).assign(score=cells.scores)
        table.insert(1, "distance", self.estimate.distances[rows])
        return table

    def contributions(self, top: int | None) -> tuple[np.ndarray, Contributions]:
        """The same by position: the farthest rows, and the cells that count among them."""
        count, judge = int(np.count_nonzero(self._flagged)), self.estimate.judge
        count = count if top is None else min(check_count("top", top, 0), count)
        farthest = np.argsort(-self.estimate.distances, kind="stable")[:count]
        rows = self.table.values[farthest]
        if judge.rule:
            bad = self._bad[farthest]
            rows[bad & (bad.sum(axis=1, keepdims=True) <= judge.rule.allowance)] = np.nan
        return farthest, judge.contributions(rows)

    def bad_cell_table(self) -> pd.DataFrame:
        """The cells that were set aside, the worst first, with what their rows predict."""
        return self._cell_table(*self.bad_cell_places())

    def bad_cell_places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same by position: rows, columns and expected values."""
        numeric = self.description.numeric
        rows, columns = np.nonzero(self._bad[:, numeric])
        expected = self._filled[rows, columns]
        errors = (
            np.abs(self._rows[rows, columns] - expected)
            / self.estimate.ellipsoid.deviations[columns]
        )
        worst, expected = np.argsort(-errors, kind="stable"), self.units.to_data(expected, columns)
        return rows[worst], numeric[columns[worst]], expected[worst]

    def outlier_map(self, rank: int | None = None) -> OutlierMap:
        """Split each row's distance into its parts along and across the leading directions.

        By default these are the fewest that hold 80% of the variance, leaving at least one out.
        """
        pca, scales = self.pca, self.units.scale
        spreads = pca.s.astype(np.float64) / math.sqrt(max(len(pca.U) - 1, 1))
        rounding = math.sqrt(self.units.resolution) * scales
        most = int(np.count_nonzero(spreads > np.abs(pca.Vt) @ rounding))
        if rank is None:
            enough = np.searchsorted(pca.explained_variance_ratio.cumsum(), _MAP_SHARE) + 1
            rank = min(int(enough), most, max(self.shape[1] - 1, 1))
        rank = check_count("rank", rank, min(most, 1), most)
        return OutlierMap.of(
            self._centred(self._filled), pca.Vt[:rank], spreads[:rank], rounding.min()
        )

    def describe(self) -> list[str]:
        (n, p), described = (
            self.shape,
            [*(self.long or self.description).sentences(), *_columns(self)],
        )
        if (order := self.description.row_order) and order.persistent and order.dated:
            described.append(_LEVELS)
        what = "All but the forecast are" if self.ordered else "The distances and the flags are"
        described += since_the_fit(self.later_rows, what)
        if not self.table.has_rows:
            saved = (
                f"A robust covariance of {p:,} columns, saved without its {n:,} rows. A new row is "
                f"flagged beyond a distance of {number(self.cutoff)}."
            )
            return [saved, _method(self), *described]
        basis = _student_basis(self, self._bad) if self.method == "student" else []
        return [*_findings(self), _method(self), *basis, *described, *self.caveats()]

    def caveats(self) -> list[str]:
        """What makes this more than a plain fit, and deserves a warning."""
        (n, p), ellipsoid = self.shape, self.estimate.ellipsoid
        if ellipsoid.ridge:
            return [
                f"{n:,} rows are too few for {p:,} columns, so the covariance is regularised: "
                f"shrunk {self.shrinkage:.0%} of the way to a diagonal one."
            ]
        if not self.exact_fit:
            return []
        spanned = (ellipsoid.axes[ellipsoid.variances > 0] ** 2).sum(axis=0)
        return [
            f"Exact fit: at least {np.count_nonzero(self.estimate.support):,} of {n:,} rows lie "
            f"on a plane of {ellipsoid.dimension} dimensions in {p}, on which these columns are "
            f"constant or dependent: {_names(self, np.flatnonzero(spanned < 1 - 1e-6), 1)}. "
            "Rows off it are flagged, or lose a cell, and the rest are judged within it."
        ]

    def to_save(self, data: bool) -> RobustCovariance:
        """The covariance of fewer rows than columns gives them back, so its factors are shared."""
        own = self._anonymous() if self.long and not data else self
        if data or self.shape[0] + self.later_rows > self.shape[1]:
            return own
        if not self.table.has_rows:
            return own.changed(moving=None)
        estimate, units = as_factors(self.estimate, self.units, self.table.values)
        return own.changed(estimate=estimate, units=units, moving=None)

    def is_consistent(self, sizes: Mapping[str, int]) -> bool:
        has_cells = self.method == "mcd" or self.estimate.bad is not None or not self.table.has_rows
        if moving := vars(self).get("moving"):
            has_cells &= len(moving.center) == sizes["numeric"] + moving.feed.extra
        return has_cells and len(self.description.numeric) == sizes["numeric"]

    def _figures(self) -> dict[str, Any]:
        figures = {
            "shape": list(self.shape),
            "method": self.method,
            "cutoff": self.cutoff,
            "log_det": self.log_det,
            "exact_fit": self.exact_fit,
            "dimension": self.estimate.ellipsoid.dimension,
            "shrinkage": self.shrinkage,
            "support_is_masked": self.support_is_masked,
        }
        if self.method == "student":
            figures["degrees_of_freedom"] = self.degrees_of_freedom
        if not self.table.has_rows:
            return figures
        size = int(np.count_nonzero(self.estimate.support))
        return figures | {
            "outliers": int(np.count_nonzero(self._flagged)),
            "bad_cells": int(np.count_nonzero(self._bad)),
            "settings": {"support_size": size, "level": LEVEL},
        }

    def _judge(self, rows: Any) -> tuple[Table, Verdicts]:
        new = as_new_rows(self._wide(rows), self.description, lenient=self.ordered)
        return new, self._verdicts(np.asarray(new.values))

    def _wide(self, rows: Any) -> Any:
        """Rows of a long table may come long, or with a column for each unit."""
        rows, long = to_numpy(rows), self.long
        if long and self.labels.names([0], 1) == [WITHHELD.format(0)]:
            raise InputError(
                "This covariance was saved without its units' names, so new rows cannot be matched "
                "to it. Load a file from save(path, data=True) or --save-result."
            )
        if not long or (
            hasattr(rows, "columns") and not any(name in rows.columns for name in long.by_name())
        ):
            return rows
        from rankfold._description.keys import by_date_and_unit

        return by_date_and_unit(rows, as_new_rows(rows, long))

    def _anonymous(self) -> RobustCovariance:
        """Without the names of the units that are its columns."""
        import pandas as pd

        names = pd.Index([WITHHELD.format(at) for at in range(self.shape[1])])
        labels = replace(self.table.labels, columns=names)
        table = replace(
            self.table, labels=labels, description=replace(self.description, names=names)
        )
        return self.changed(table=table, moving=None)

    def _verdicts(self, X: np.ndarray) -> Verdicts:
        aside = lone_codes(X, self.description) & (self.method != "mcd")
        bad, squares = self.estimate.judge.verdicts(np.where(aside, np.nan, X))
        return Verdicts(bad | aside, squares)

    def _cell_table(self, rows: np.ndarray, columns: np.ndarray, expected: np.ndarray) -> Any:
        import pandas as pd

        names, values = self.table.labels.names, self.table.values[rows, columns]
        cells = {"row": names(rows, 0), "column": names(columns, 1)}
        return pd.DataFrame(cells | {"value": values, "expected": expected})

    @cached_property
    def _rows(self) -> np.ndarray:
        return self.units.lift(np.asarray(self.table.numbers.values))[:, 1:]

    @cached_property
    def _filled(self) -> np.ndarray:
        if self.method == "mcd":
            return self._rows
        shown = Observed(self._rows).without(self._bad[:, self.description.numeric])
        return (
            self.estimate.ellipsoid.mean
            + self.estimate.ellipsoid.law.condition(shown).distances().filled
        )

    @property
    def _bad(self) -> np.ndarray:
        bad = self.estimate.bad
        return np.zeros_like(self.table.values, bool) if bad is None else bad

    @property
    def _location(self) -> np.ndarray:
        return self.units.to_data(self.estimate.ellipsoid.mean)

    @property
    def _flagged(self) -> np.ndarray:
        return self.estimate.distances > self.cutoff

    def _centred(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.estimate.ellipsoid.mean) * self.units.scale

    def _cast(self, values: np.ndarray) -> np.ndarray:
        return values.astype(self.estimate.distances.dtype, copy=False)


def _findings(fit: RobustCovariance) -> list[str]:
    n = fit.shape[0]
    flagged = np.count_nonzero(fit.estimate.distances > fit.cutoff)
    found = [
        f"Found {count(flagged, 'unusual row')} among {n:,} ({percent(flagged / n)}), far from the "
        "bulk of the data.",
    ]
    if flagged:
        farthest = np.argsort(-fit.estimate.distances, kind="stable")[:flagged]
        which = "That is row" if flagged == 1 else "Most unusual first, they are rows"
        found.append(f"{which} {_names(fit, farthest, 0)}.")
    # The count of ordinary rows beyond the cutoff is binomial. Allow two standard deviations.
    usual = (1 - LEVEL) * n
    most = math.floor(usual + 2 * math.sqrt(usual * LEVEL))
    verdict = "So this many is no sign of a problem, though the farthest may deserve a look"
    if flagged > most:
        verdict = f"So about {flagged - round(usual):,} of these are more than chance explains"
    found.append(
        f"Chance alone would flag about {percent(1 - LEVEL)} of ordinary rows, and here as many as "
        f"{most:,}.{f' {verdict}.' * bool(flagged)}"
    )
    if flagged > n / 3 and fit.method == "mcd":
        found.append(
            "So many flags may mean frequent jumps (heavy tails), skew or several groups, and not "
            'bad rows. If so, use method="student".'
        )
    return found


def _method(fit: RobustCovariance) -> str:
    if fit.method == "mcd":
        masked = " The tightest core of all took in a separate cluster, so another was used."
        return (
            "The covariance was learnt from the rows that agree with a tight core (the minimum "
            f"covariance determinant, or MCD).{masked * fit.support_is_masked}"
        )
    because = f". That was chosen because {fit.reason}" if fit.reason else ""
    return (
        "The covariance was fitted with Student's law: a bell curve that expects some extreme "
        f"rows, and so gives them less weight{because}."
    )


def _student_basis(fit: RobustCovariance, bad: np.ndarray) -> list[str]:
    gaps = np.isnan(fit.table.numbers.values)
    left_out = np.count_nonzero(~fit.estimate.support & ~gaps.all(axis=1))
    without = (left_out, "extreme row"), (np.count_nonzero(bad), "bad cell")
    but = " and ".join(count(amount, noun) for amount, noun in without if amount)
    found = [f"It rests on all of the data{f' but {but}' * bool(but)}."]
    if bad.any():
        found[0] += " A row is not flagged for a lone bad cell."
    if gaps.any():
        counts = len(gaps) - np.count_nonzero(gaps, axis=0)
        found.append(
            f"{gaps.mean():.1%} of the cells are gaps, and were not filled. The shortest column, "
            f"{_names(fit, [counts.argmin()], 1)}, has {counts.min():,} values."
        )
    if fit.shrinkage >= _NOTABLE:
        found.append(
            f"To undo sampling noise, the correlations were shrunk by {fit.shrinkage:.0%} overall."
        )
    return found


def _columns(fit: RobustCovariance) -> list[str]:
    """How the columns that are not plain numbers were judged."""
    reading, names = fit.estimate.judge.reading, fit.table.labels.names
    logged, tied = reading.encoding.transform.logged, ~np.isnan(reading.encoding.mass)
    kinds = {
        "These columns split the rows into groups, and none of their values counts as far": [
            own.column for own in reading.categories
        ],
        "In these columns many values tie, and neither those nor their neighbours are unusual": (
            reading.judged[tied | (reading.blur > 0)]
        ),
        "Skewed columns were judged on a logarithmic scale": reading.judged[logged],
    }
    return [f"{how}: {listing(names(which, 1))}." for how, which in kinds.items() if len(which)]


def _names(fit: RobustCovariance, positions: Any, axis: int) -> str:
    return listing(fit.labels.names(positions[:NAMED], axis), len(positions))
