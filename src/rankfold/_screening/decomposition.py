"""The result of robust PCA: the convex split, and the findings that follow from it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._completion.fit_table import fit_imputer
from rankfold._completion.imputer import Imputer
from rankfold._core.convergence import Convergence
from rankfold._core.elsewhere import beside, fetch, fetch_whole, on_host
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.limits import Limits
from rankfold._core.parameters import POSITIVE, Saved, stored
from rankfold._core.result import Absent, Result, since_the_fit
from rankfold._core.wording import count, percent
from rankfold._description.description import Description, describe
from rankfold._description.table import Table, as_new_rows
from rankfold._engine.threads import own_threads
from rankfold._engine.tiles import map_tiles
from rankfold._models.paths.later import Later
from rankfold._models.student.regression import Regression
from rankfold._pursuit.certificate import Certificate
from rankfold._screening.audit import Audit
from rankfold._screening.choice import Start, learning_sample
from rankfold._screening.findings import Findings, components
from rankfold._screening.later import learn_alone, learn_in_order, prepare
from rankfold._screening.preprocessing import Preprocessing
from rankfold._screening.sensitivity import Sensitivity
from rankfold._screening.verdict import RowSplit, Screening, Verdict


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Verdict, Result):
    """X = low_rank + sparse + residual, and what follows from that.

    Those three are the convex answer. On noisy data it is shrunk, its rank may be too high and
    `sparse` holds many ordinary cells, so read `pca`, `outliers` and `cleaned` instead.
    Each is computed on first use, in the input's units and with its labels. The convex answer and
    `pca` cover the columns of numbers, and the other findings the whole table.

    Attributes
    ----------
    solved
        The solver's answer, holding the input in place of the matrix that `preprocessing` made
        of it, so that only one of the two is kept. Read `certificate` and `data`.
    table
        The input. Its kinds are those that were given, until `description` is asked for.
    later_rows
        How many rows `update` has learnt from.
    """

    solved: Annotated[Certificate, Saved(sizes={"n": "numeric"})]
    preprocessing: Annotated[Preprocessing, Saved(sizes={"p": "numeric"})]
    table: Table
    false_discovery_rate: Annotated[float, Saved(low=POSITIVE, high=1)]
    order_setting: bool | Literal["auto"]
    convergence: Convergence
    later_rows: Annotated[int, Saved(low=0)] = 0

    @cached_property
    def certificate(self) -> Certificate:
        """The evidence that the split solves the program, in the units after `preprocessing`."""
        if not self.preprocessing.changes_data or isinstance(self.data, Absent):
            return self.solved
        program = replace(self.solved.program, M=self.preprocessing.apply(self.data))
        return replace(self.solved, program=program)

    @property
    def description(self) -> Description:
        return self.findings.screen.description

    @property
    def kinds(self) -> dict[Any, str]:
        """The kind of each column."""
        return self.description.by_name()

    @property
    def labels(self) -> Labels:
        return self.solved.labels

    @property
    def data(self) -> Any:
        """The input without its labels, NaN where missing."""
        return self.solved.program.M

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def rank(self) -> int:
        """The rank of the convex low-rank part. The signal's is `pca.rank`."""
        return len(self.solved.split.s)

    @cached_property
    def low_rank(self) -> Any:
        """The convex L, with the centre added back. It has no gaps."""
        return self.labels.wrap(self.low_rank_values)

    @cached_property
    def sparse(self) -> Any:
        """The convex S, 0 in the gaps."""
        return self.labels.wrap(self.sparse_values)

    @cached_property
    def residual(self) -> Any:
        """X − low_rank − sparse, NaN in the gaps."""
        split, s = self.solved.split, self.solved.split.s

        def rest(X: Any, S: Any, U: Any, Vt: Any, center: Any, scale: Any) -> Any:
            return X - center - (S + U * s @ Vt) * scale

        columns = split.Vt, *self.preprocessing.as_rows
        return self.labels.wrap(map_tiles(rest, [self.data, split.S], [split.U], columns))

    @stored
    def findings(self) -> Findings:
        """All that was found, by position."""
        X = on_host(self.table.values)
        # A wide matrix is learnt from all its rows, which a cluster must then send.
        X = fetch_whole(X, "Screening a wide matrix") if len(X) < X.shape[1] else X
        ordered = self.order_setting and ("rows" if self.order_setting is True else "auto")
        table = describe(replace(self.table, values=X), ordered)
        start = Start.of(self.solved, self.preprocessing, table.description)
        return Findings.of(table, start, self.false_discovery_rate, self.order_setting)

    @stored
    def later(self) -> Later | None:
        """What new rows are judged with, beside the screen, if they follow the fitted ones."""
        return prepare(replace(self.table, description=self.description), self.findings)

    @stored
    def pca(self) -> Annotated[LowRank, Saved(sizes={"n": "numeric"})]:
        """The components at the signal's rank, refitted without the outliers and unshrunk."""
        fields = {"labels": self.labels, "convergence": self.convergence}
        return components(self.findings, self.preprocessing, self.data, **fields)

    @stored
    def imputer(self) -> Annotated[Imputer | None, Saved(sizes={"p": ""})]:
        """What fills the gaps of a narrow table that has some. Otherwise the screen's model does.

        One regression is enough to tell a bad cell, and fills far worse than a mixture.
        """
        found = self.findings
        if not isinstance(found.screen.model, Regression):
            return None
        X, signs = (fetch(part, learning_sample(found.X.shape)) for part in (found.X, found.signs))
        sound = Table(np.where(signs, np.nan, X), description=self.description)
        return fit_imputer(sound) if np.isnan(X).any() else None

    @cached_property
    def audit(self) -> Audit:
        """What was proved, what was only observed, and which rows are events."""
        return Audit.of(self.solved, self.preprocessing, self.findings, self.pca, self.table.labels)

    def screen(self, rows: Any) -> Screening:
        """Judge new rows, or one flat row, by the fitted model and threshold.

        Columns are matched by name: a new one passes through, and a missing one is taken as gaps,
        each with a warning. A series' rows are judged by earlier dates alone, as if `update` had
        learnt each in turn. Without dates, they follow on from the fitted ones.

        >>> import numpy as np, rankfold as rf
        >>> fit = rf.robust_pca(np.outer(np.arange(1, 9), [1, 2, 1, 2, 1, 2]))
        >>> fit.screen([[3, 6, 50, 6, 3, 6], [4, 8, 4, 8, 4, 8]])
        Flagged 1 cell and found 0 events in 2 new rows.
        """
        with own_threads():
            return Screening.of(rows, self, self.later)

    def update(self, rows: Any) -> Decomposition:
        """A new result, whose `screen` has learnt from the unflagged cells of these rows too.

        A series or a long table admits new columns and units, and refuses a date that it has seen.
        The convex answer, its certificate and the findings stay those of the fitted rows.
        """
        screen, later = self.findings.screen, self.later
        if later:
            new = later.read(rows, screen.description, learn=True)
            with own_threads():
                count, (later, screen) = len(new.order), learn_in_order(later, new, screen)
        else:
            found = Screening.of(rows, self, None).findings
            count, screen = len(found.X), learn_alone(found, self.shape[0] + self.later_rows)
        findings = replace(self.findings, screen=screen)
        vars(findings).update(vars(self.findings), screen=screen)
        return self.changed(findings=findings, later=later, later_rows=self.later_rows + count)

    def fold_in(self, rows: Any) -> RowSplit:
        """Split new rows, or one flat row, against the fitted components.

        Each row is judged alone, by the fitted threshold, unless it has a date or is of a series
        in levels: then it is as in `screen`, which gives the whole verdict.

        >>> import numpy as np, rankfold as rf
        >>> fit = rf.robust_pca(np.outer(np.arange(1, 9), [1, 2, 1, 2, 1, 2]))
        >>> low_rank, sparse = fit.fold_in([3, 6, 50, 6, np.nan, 6])
        >>> low_rank.round(3), sparse.round(3)
        (array([3., 6., 3., 6., 3., 6.]), array([ 0.,  0., 47.,  0.,  0.,  0.]))
        """
        screen, plain = self.findings.screen, isinstance(rows, np.ndarray | list | tuple)
        if screen.followed is None or (plain and screen.by_path is None):
            return self.split_alone(rows)
        found = self.screen(rows)
        parts, numbers = found.parts(), found.table.numbers
        return RowSplit(*(numbers.wrap(part[:, found.table.description.numeric]) for part in parts))

    def split_alone(self, rows: Any) -> RowSplit:
        """As `fold_in`, for rows that may be from any time."""
        new = as_new_rows(rows, self.description)
        parts, numbers = self.findings.screen.split(on_host(new.values)), new.numbers
        if numbers.values is not new.values:
            parts = parts[0][:, self.description.numeric], parts[1][:, self.description.numeric]
        return RowSplit(*(numbers.wrap(beside(new.values, part)) for part in parts))

    def sensitivity(
        self,
        *,
        max_iter: int | None = None,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> Sensitivity:
        """Solve again at λ/2 and at 2λ, starting from this answer, and see which findings hold."""

        def find(other: Certificate) -> tuple[Findings, LowRank]:
            solved = replace(other, program=replace(other.program, M=self.data))
            result = replace(self, solved=solved)
            return result.findings, result.pca

        limits = Limits(max_iter, time_limit, progress)
        found = self.findings, self.pca
        return Sensitivity.of(self.certificate, found, find, self.table.by_cell, limits)

    def describe(self) -> list[str]:
        try:
            _ = self.findings
        except InputError as refusal:
            return [self.solved.describe()[0], str(refusal)]
        flagged, (m, n), units = self.findings.flagged, self.findings.X.shape, self.preprocessing
        steps = ["centred"] * bool(units.center_rule) + ["scaled"] * bool(units.scale_rule)
        how = f", with its columns {' and '.join(steps)}" if steps else ""
        cells = f"{count(flagged, 'suspicious cell')} ({percent(flagged / (m * n))})"
        cells = cells if flagged else "no suspicious cell"
        sentences = [f"Found {cells} in this {m:,} × {n:,} matrix{how}."]
        if steps:
            ways = {"centred": "from its column's middle", "scaled": "against its column's spread"}
            sentences.append(
                f"That is, each number was measured {', '.join(ways[step] for step in steps)}, to "
                "put the columns on an equal footing. The findings are in your own units."
            )
        if flagged:
            sentences.append(self._bar())
        sentences += self._notes() + self.description.sentences()
        # Where cells are judged by regressions, the rank plays no part in the findings.
        if not isinstance(self.findings.screen.model, Regression):
            patterns = f"{count(self._signal_rank, 'shared pattern')} (rank {self._signal_rank})"
            sentences.append(f"Beneath its noise, the data has {patterns}.")
        return sentences + since_the_fit(self.later_rows, "These findings and the proof are")

    def _figures(self) -> dict[str, Any]:
        certificate, program = self.solved.summary(), self.solved.program
        proof = certificate.keys() - {"result", "convergence", "shape", "settings"}
        return {
            "shape": list(self.shape),
            "rank": self.rank,
            "signal_rank": self._signal_rank,
            "outliers": self.findings.flagged,
            "settings": {
                "center": self.preprocessing.center_rule,
                "scale": self.preprocessing.scale_rule,
                "ordered": self.ordered,
                "lam": program.lam,
                "noise": program.noise,
                "false_discovery_rate": self.false_discovery_rate,
            },
            "certificate": {name: certificate[name] for name in certificate if name in proof},
            "audit": None if isinstance(self.data, Absent) else self.audit.to_dict(),
        }

    def to_save(self, data: bool) -> Decomposition:
        """With the kinds that were found, in place of those that were given."""
        table = replace(self.table, description=self.description)
        return self.changed(table=table, later=self.later, pca=self.pca, imputer=self.imputer)

    def is_consistent(self, sizes: Mapping[str, int]) -> bool:
        given, found = self.table.description, vars(self).get("findings")
        same = not found or given.is_like(found.screen.description)
        named = (given.columns is None) == (self.labels.columns is None)
        later = vars(self).get("later")
        same &= not later or later.fits(len(given.kinds))
        same &= not (later and later.tracker) or bool(found and found.screen.followed is not None)
        return same and named and len(given.numeric) == sizes["numeric"]

    @property
    def _signal_rank(self) -> int:
        return len(self.findings.B) if self.findings.factors else self.pca.rank

    @cached_property
    def low_rank_values(self) -> Any:
        """`low_rank` without its labels, in the place of the data."""
        split, s = self.solved.split, self.solved.split.s

        def product(_: Any, U: Any, Vt: Any, center: Any, scale: Any) -> Any:
            return center + U * s @ (Vt * scale)

        columns = split.Vt, *self.preprocessing.as_rows
        return map_tiles(product, [split.S], [split.U], columns)

    @cached_property
    def sparse_values(self) -> Any:
        return map_tiles(np.multiply, [self.solved.split.S], (), self.preprocessing.as_rows[1:])
