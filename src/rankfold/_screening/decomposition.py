"""The result of robust PCA: the convex split, and the findings that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._core.convergence import Convergence
from rankfold._core.elsewhere import beside, on_host
from rankfold._core.labels import Labels
from rankfold._core.result import Absent, Result
from rankfold._core.settings import check_count
from rankfold._engine.places import admit_rows
from rankfold._engine.tiles import map_tiles
from rankfold._pursuit.certificate import Certificate
from rankfold._screening.audit import Audit
from rankfold._screening.findings import Findings
from rankfold._screening.preprocessing import Preprocessing
from rankfold._screening.sensitivity import Sensitivity
from rankfold._screening.wording import count, listing

if TYPE_CHECKING:
    import pandas as pd


class RowSplit(NamedTuple):
    """New rows: their signal, without gaps, and their outliers' distances from it (else 0)."""

    low_rank: Any
    sparse: Any


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Result):
    """X = low_rank + sparse + residual, and what follows from that.

    Those three are the convex answer. On noisy data it is shrunk, its rank is too high and
    `sparse` holds many ordinary cells, so read `pca`, `outliers` and `cleaned` instead.
    Each is computed on first use, in the input's units and with its labels.

    Attributes
    ----------
    solved
        The solver's answer, holding the input in place of the matrix that `preprocessing` made
        of it, so that only one of the two is kept. Read `certificate` and `data`.
    loaded
        The findings and the components, where they were read from a file.
    """

    solved: Certificate
    preprocessing: Preprocessing
    false_discovery_rate: float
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
        return self._findings.pca(self.data, labels=self.labels, convergence=self.convergence)

    @cached_property
    def scores(self) -> Any:
        """Each cell's signed distance from the signal, in deviations of its noise; 0 in the gaps.

        A cell's noise is its column's level times its row's.
        """
        return self._hand_back(self._findings.finite_scores())

    @property
    def threshold(self) -> float:
        """The size of score from which a cell is flagged."""
        return self._findings.screen.threshold.score

    @cached_property
    def outliers(self) -> Any:
        """True for the cells that are too large to be noise and are not part of an event."""
        return self._hand_back(self._findings.outliers())

    @cached_property
    def cleaned(self) -> Any:
        """The input, with the signal in place of its outliers and gaps and nothing else changed."""
        return self._hand_back(self._findings.cleaned())

    @cached_property
    def audit(self) -> Audit:
        """What was proved, what was only observed, and where the model breaks."""
        return Audit.of(self.solved, self.preprocessing, self._findings, self.pca)

    def outlier_table(self, top: int | None = None) -> pd.DataFrame:
        """The flagged cells, worst first: row, column, value, expected and score.

        The table is in this process's memory. `top` keeps only that many of the worst.
        """
        import pandas as pd

        top = None if top is None else check_count("top", top)
        rows, columns, values, expected, scores = self._findings.worst(top)
        return pd.DataFrame(
            {
                "row": self.labels.names(rows, 0),
                "column": self.labels.names(columns, 1),
                "value": values,
                "expected": expected,
                "score": scores,
            }
        )

    def event_table(self) -> pd.DataFrame:
        """The rows and columns that break the model: axis, label, noise and size.

        The last two are multiples of the typical row's or column's.
        """
        import pandas as pd

        rows, columns = self._findings.row_events, self._findings.screen.broken
        return pd.DataFrame(
            {
                "axis": ["row"] * len(rows.positions) + ["column"] * len(columns.positions),
                "label": self.labels.names(rows.positions, 0)
                + self.labels.names(columns.positions, 1),
                "noise": np.concatenate([rows.noise, columns.noise]),
                "size": np.concatenate([rows.size, columns.size]),
            }
        )

    def fold_in(self, rows: Any) -> RowSplit:
        """Split new rows, or one flat row, against the fitted components.

        Each row is judged alone, by the fitted threshold. One that is an event has no outliers.

        >>> import numpy as np, rankfold as rf
        >>> fit = rf.robust_pca(np.outer(np.arange(1, 9), [1, 2, 1, 2, 1, 2]))
        >>> low_rank, sparse = fit.fold_in([3, 6, 50, 6, np.nan, 6])
        >>> low_rank.round(3), sparse.round(3)
        (array([3., 6., 3., 6., 3., 6.]), array([ 0.,  0., 47.,  0.,  0.,  0.]))
        """
        new = admit_rows(rows, self.labels, self.shape[1], gaps=True)
        low_rank, sparse = self._findings.screen.split(on_host(new.values))
        return RowSplit(*(new.wrap(beside(new.values, part)) for part in (low_rank, sparse)))

    def sensitivity(
        self,
        *,
        max_iter: int | None = None,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> Sensitivity:
        """Solve again at λ/2 and at 2λ, starting from this answer, and see which findings hold."""
        return Sensitivity.of(
            self.certificate, self.preprocessing, self._findings, self._hand_back,
            max_iter=max_iter, time_limit=time_limit, progress=progress,
        )  # fmt: skip

    def describe(self) -> list[str]:
        found, (m, n) = self._findings, self.shape
        flagged = found.flagged
        sentences = [
            f"This {m:,} × {n:,} matrix has a signal of rank {found.rank} and "
            f"{count(flagged, 'outlying cell')} ({flagged / (m * n):.2%}), at a false-discovery "
            f"rate of {100 * self.false_discovery_rate:g}%."
        ]
        for axis, events in enumerate((found.row_events, found.screen.broken)):
            if number := len(events.positions):
                what = count(number, ("row", "column")[axis])
                known = not isinstance(events.positions, Absent)
                names = f": {listing(self.labels.names(events.positions, axis))}" if known else ""
                sentences.append(f"The model breaks in {what}, left as events{names}.")
        convex = f"The convex low-rank part has rank {self.rank}."
        return [*sentences, f"{convex} {self.solved.describe()[0]}"]

    def _figures(self) -> dict[str, Any]:
        certificate, program = self.solved.summary(), self.solved.program
        proof = certificate.keys() - {"result", "convergence", "shape", "settings"}
        return {
            "shape": list(self.shape),
            "rank": self.rank,
            "signal_rank": self._findings.rank,
            "outliers": self._findings.flagged,
            "settings": {
                "center": self.preprocessing.center_rule,
                "scale": self.preprocessing.scale_rule,
                "lam": program.lam,
                "noise": program.noise,
                "false_discovery_rate": self.false_discovery_rate,
            },
            "certificate": {name: certificate[name] for name in certificate if name in proof},
            "audit": None if isinstance(self.data, Absent) else self.audit.to_dict(),
        }

    @cached_property
    def _findings(self) -> Findings:
        if self.loaded:
            return self.loaded[0]
        X = on_host(self.data)
        return Findings.of(X, self.solved, self.preprocessing, self.false_discovery_rate)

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

    def _hand_back(self, values: Any) -> Any:
        """What was found on a host copy of a device's matrix goes back to the device."""
        return self.labels.wrap(beside(self.data, values))
