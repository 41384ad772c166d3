"""The result of robust PCA: the convex split, and the findings that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._columns.table import Table
from rankfold._complete import complete
from rankfold._core.convergence import Convergence
from rankfold._core.elsewhere import beside, export, fetch_whole, on_host
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels
from rankfold._core.limits import Limits
from rankfold._core.matrix import Matrix
from rankfold._core.result import Absent, Result
from rankfold._core.wording import count, percent
from rankfold._engine.places import admit
from rankfold._engine.tiles import map_tiles
from rankfold._pursuit.certificate import Certificate
from rankfold._screening.audit import Audit
from rankfold._screening.components import components
from rankfold._screening.factors import Start
from rankfold._screening.findings import Findings
from rankfold._screening.labelled import LabelledFindings
from rankfold._screening.new_rows import Screening, read_rows
from rankfold._screening.preprocessing import Preprocessing
from rankfold._screening.request import Request
from rankfold._screening.sensitivity import Sensitivity
from rankfold._screening.student_model import StudentModel


class RowSplit(NamedTuple):
    """New rows: their signal, without gaps, and their outliers' distances from it (else 0)."""

    low_rank: Any
    sparse: Any


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(LabelledFindings, Result):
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
        The input, where it holds more than floats.
    loaded
        The findings and the components, where they were read from a file.
    """

    solved: Certificate
    preprocessing: Preprocessing
    request: Request
    table: Table | None
    convergence: Convergence
    loaded: tuple[Findings, LowRank] | None = None

    @cached_property
    def certificate(self) -> Certificate:
        """The evidence that the split solves the program, in the units after `preprocessing`."""
        if not self.preprocessing.changes_data or isinstance(self.data, Absent):
            return self.solved
        program = replace(self.solved.program, M=self.preprocessing.apply(self.data))
        return replace(self.solved, program=program)

    @property
    def false_discovery_rate(self) -> float:
        return self.request.rate

    @property
    def kinds(self) -> dict[Any, str]:
        """The kind of each column."""
        return self._findings.screen.schema.by_name()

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
        return self.labels.wrap(self._low_rank)

    @cached_property
    def sparse(self) -> Any:
        """The convex S, 0 in the gaps."""
        return self.labels.wrap(self._sparse)

    @cached_property
    def residual(self) -> Any:
        """X − low_rank − sparse, NaN in the gaps."""
        split, s = self.solved.split, self.solved.split.s

        def rest(X: Any, S: Any, U: Any, Vt: Any, center: Any, scale: Any) -> Any:
            return X - center - (S + U * s @ Vt) * scale

        columns = split.Vt, *self.preprocessing.as_rows
        return self.labels.wrap(map_tiles(rest, [self.data, split.S], [split.U], columns))

    @cached_property
    def pca(self) -> LowRank:
        """The components at the signal's rank, refitted without the outliers and unshrunk."""
        if self.loaded:
            return self.loaded[1]
        return components(
            self._findings, self.request.numeric, self.preprocessing, self.data,
            labels=self.labels, convergence=self.convergence,
        )  # fmt: skip

    @cached_property
    def audit(self) -> Audit:
        """What was proved, what was only observed, and which rows are events."""
        findings, numeric = self._findings, self.request.numeric
        return Audit.of(self.solved, self.preprocessing, findings, self.pca, self._names, numeric)

    def screen(self, rows: Any) -> Screening:
        """Judge new rows, or one flat row, by the fitted model and threshold.

        Columns are matched by name: a new one passes through, and a missing one is taken as gaps,
        each with a warning. Rows of a series must follow on from the fitted ones.

        >>> import numpy as np, rankfold as rf
        >>> fit = rf.robust_pca(np.outer(np.arange(1, 9), [1, 2, 1, 2, 1, 2]))
        >>> fit.screen([[3, 6, 50, 6, 3, 6], [4, 8, 4, 8, 4, 8]])
        Flagged 1 cell and found 0 events in 2 new rows.
        """
        return Screening.of(rows, self._findings.screen)

    def fold_in(self, rows: Any) -> RowSplit:
        """Split new rows, or one flat row, against the fitted components.

        Each row is judged alone, by the fitted threshold. `screen` gives the whole verdict.

        >>> import numpy as np, rankfold as rf
        >>> fit = rf.robust_pca(np.outer(np.arange(1, 9), [1, 2, 1, 2, 1, 2]))
        >>> low_rank, sparse = fit.fold_in([3, 6, 50, 6, np.nan, 6])
        >>> low_rank.round(3), sparse.round(3)
        (array([3., 6., 3., 6., 3., 6.]), array([ 0.,  0., 47.,  0.,  0.,  0.]))
        """
        screen, numeric = self._findings.screen, self.request.numeric
        new = read_rows(rows, screen.schema)
        parts = screen.split(on_host(new.values))
        if len(numeric) < new.values.shape[1]:
            labels = replace(new.labels, columns=self.labels.columns)
            new = Matrix(new.values, labels, new.single_row)
            parts = parts[0][:, numeric], parts[1][:, numeric]
        return RowSplit(*(new.wrap(beside(new.values, part)) for part in parts))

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
            result = replace(self, solved=solved, loaded=None)
            return result._findings, result.pca

        limits = Limits(max_iter, time_limit, progress)
        found = self._findings, self.pca
        return Sensitivity.of(self.certificate, found, find, self._hand_back, limits)

    def describe(self) -> list[str]:
        try:
            _ = self._findings
        except InputError as refusal:
            return [self.solved.describe()[0], str(refusal)]
        flagged, (m, n), units = self._findings.flagged, self._findings.X.shape, self.preprocessing
        steps = ["centred"] * bool(units.center_rule) + ["scaled"] * bool(units.scale_rule)
        how = f", with its columns {' and '.join(steps)}" if steps else ""
        cells = f"{count(flagged, 'suspicious cell')} ({percent(flagged / (m * n))})"
        cells = cells if flagged else "no suspicious cell"
        sentences = [f"Found {cells} in this {m:,} × {n:,} matrix{how}."]
        if flagged:
            sentences.append(self._bar())
        sentences += self._notes()
        # Where cells are judged by regressions, the rank plays no part in the findings.
        if not isinstance(self._findings.screen.model, StudentModel):
            patterns = f"{count(self._signal_rank, 'shared pattern')} (rank {self._signal_rank})"
            sentences.append(f"Beneath its noise, the data has {patterns}.")
        return sentences

    def _figures(self) -> dict[str, Any]:
        certificate, program = self.solved.summary(), self.solved.program
        proof = certificate.keys() - {"result", "convergence", "shape", "settings"}
        return {
            "shape": list(self.shape),
            "rank": self.rank,
            "signal_rank": self._signal_rank,
            "outliers": self._findings.flagged,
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

    @cached_property
    def _findings(self) -> Findings:  # type: ignore[override]
        if self.loaded:
            return self.loaded[0]
        X = on_host(self._given.values)
        # A wide matrix is learnt from all its rows, which a cluster must then send.
        X = fetch_whole(X, "Screening a wide matrix") if len(X) < X.shape[1] else X
        start = Start.of(self.solved, self.preprocessing, self.request.numeric, X.shape[1])
        return Findings.of(X, start, self.request)

    @cached_property
    def _given(self) -> Matrix:  # type: ignore[override]
        return self.table or Matrix(self.data, self.labels)

    def _cleaned_values(self) -> Any:
        """The screen's own fills serve for plain factors. `complete` knows more of other tables."""
        found = self._findings
        values, screen = found.cleaned(), found.screen
        plain = screen.widths is None and not screen.series and not screen.shapes.hides
        if plain or not Matrix(found.X).has_gaps:
            return values
        kinds = {j: kind for j, kind in enumerate(self.request.modelled_kinds.tolist()) if kind}
        sound = map_tiles(lambda X, signs: np.where(signs, np.nan, X), [found.X, found.signs])
        # An order that matters to the noise may not help to fill, which `complete` tests.
        ordered = self.request.ordered is not False and "auto"
        completion: Any = complete(export(sound), kinds=kinds, ordered=ordered, progress=False)
        parts = [values, found.X, admit(completion.filled).values]
        return map_tiles(lambda own, X, filled: np.where(X == X, own, filled), parts)

    @property
    def _signal_rank(self) -> int:
        return len(self._findings.B) if self._findings.factors else self.pca.rank

    @cached_property
    def _low_rank(self) -> Any:
        split, s = self.solved.split, self.solved.split.s

        def product(_: Any, U: Any, Vt: Any, center: Any, scale: Any) -> Any:
            return center + U * s @ (Vt * scale)

        columns = split.Vt, *self.preprocessing.as_rows
        return map_tiles(product, [split.S], [split.U], columns)

    @cached_property
    def _sparse(self) -> Any:
        return map_tiles(np.multiply, [self.solved.split.S], (), self.preprocessing.as_rows[1:])
