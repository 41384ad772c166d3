"""The result of robust PCA: the convex split, and the findings that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._core.convergence import Convergence
from rankfold._core.labels import Labels
from rankfold._core.matrix import check_new_rows
from rankfold._core.result import Result
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.findings.audit import Audit
from rankfold._pursuit.findings.findings import Findings
from rankfold._pursuit.findings.sensitivity import Sensitivity
from rankfold._pursuit.findings.wording import count, listing
from rankfold._pursuit.preprocessing import Preprocessing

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
    certificate
        The evidence that the split solves the program, in the units after `preprocessing`.
    original
        The input, where it differs from the matrix that was solved. Read `data`.
    """

    certificate: Certificate
    preprocessing: Preprocessing
    original: np.ndarray | None
    false_discovery_rate: float
    convergence: Convergence

    @property
    def labels(self) -> Labels:
        return self.certificate.labels

    @property
    def data(self) -> np.ndarray:
        """The input as an array, NaN where missing."""
        return self.certificate.program.M if self.original is None else self.original

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def rank(self) -> int:
        """The rank of the convex low-rank part. The signal's is `pca.rank`."""
        return len(self.certificate.split.s)

    @cached_property
    def low_rank(self) -> Any:
        """The convex L, with the centre added back. It has no gaps."""
        L = self.preprocessing.unscale(self.certificate.split.low_rank())
        if self.preprocessing.center_rule:
            L += self.preprocessing.center
        return self.labels.wrap(L)

    @cached_property
    def sparse(self) -> Any:
        """The convex S, 0 in the gaps."""
        return self.labels.wrap(self.certificate.split.S * self.preprocessing.scale)

    @cached_property
    def residual(self) -> Any:
        """X − low_rank − sparse, NaN in the gaps."""
        split = self.certificate.split
        R = self.certificate.program.M - split.S
        R -= split.low_rank()
        return self.labels.wrap(self.preprocessing.unscale(R))

    @cached_property
    def pca(self) -> LowRank:
        """The components at the signal's rank, refitted without the outliers and unshrunk."""
        return self._findings.pca(self.data, labels=self.labels, convergence=self.convergence)

    @cached_property
    def scores(self) -> Any:
        """Each cell's signed distance from the signal, in deviations of its noise; 0 in the gaps.

        A cell's noise is its column's level times its row's.
        """
        largest = np.finfo(self.data.dtype).max
        scores = self._findings.scores.clip(-largest, largest).astype(self.data.dtype, copy=False)
        scores[np.isnan(scores)] = 0
        return self.labels.wrap(scores)

    @property
    def threshold(self) -> float:
        """The size of score from which a cell is flagged."""
        return self._findings.threshold.score

    @cached_property
    def outliers(self) -> Any:
        """True for the cells that are too large to be noise and are not part of an event."""
        return self.labels.wrap(self._findings.outliers.copy())

    @cached_property
    def cleaned(self) -> Any:
        """The input, with the signal in place of its outliers and gaps and nothing else changed."""
        return self.labels.wrap(self._findings.cleaned(self.data))

    @cached_property
    def audit(self) -> Audit:
        """What was proved, what was only observed, and where the model breaks."""
        return Audit.of(self.certificate, self.preprocessing, self._findings, self.pca)

    def outlier_table(self) -> pd.DataFrame:
        """The flagged cells, worst first: row, column, value, expected and score."""
        import pandas as pd

        found = self._findings
        rows, columns = np.nonzero(found.outliers)
        order = np.argsort(-np.abs(found.scores[rows, columns]), kind="stable")
        rows, columns = rows[order], columns[order]
        return pd.DataFrame(
            {
                "row": self.labels.names(rows, 0),
                "column": self.labels.names(columns, 1),
                "value": self.data[rows, columns],
                "expected": found.expected(rows, columns).astype(self.data.dtype),
                "score": found.scores[rows, columns],
            }
        )

    def event_table(self) -> pd.DataFrame:
        """The rows and columns that break the model: axis, label, noise and size.

        The last two are multiples of the typical row's or column's.
        """
        import pandas as pd

        rows, columns = self._findings.row_events, self._findings.column_events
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
        new = check_new_rows(rows, self.labels, self.shape[1], gaps=True)
        low_rank, sparse = self._findings.split(new.values)
        return RowSplit(new.wrap(low_rank), new.wrap(sparse))

    def sensitivity(
        self,
        *,
        max_iter: int | None = None,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> Sensitivity:
        """Solve again at λ/2 and at 2λ, starting from this answer, and see which findings hold."""
        return Sensitivity.of(
            self.data, self.certificate, self.preprocessing, self._findings,
            max_iter=max_iter, time_limit=time_limit, progress=progress,
        )  # fmt: skip

    def describe(self) -> list[str]:
        found, (m, n) = self._findings, self.shape
        flagged = int(np.count_nonzero(found.outliers))
        sentences = [
            f"This {m:,} × {n:,} matrix has a signal of rank {found.rank} and "
            f"{count(flagged, 'outlying cell')} ({flagged / (m * n):.2%}), at a false-discovery "
            f"rate of {100 * self.false_discovery_rate:g}%."
        ]
        for axis, events in enumerate((found.row_events, found.column_events)):
            if names := self.labels.names(events.positions, axis):
                what = count(len(names), ("row", "column")[axis])
                sentences.append(f"The model breaks in {what}, left as events: {listing(names)}.")
        convex = f"The convex low-rank part has rank {self.rank}."
        return [*sentences, f"{convex} {self.certificate.describe()[0]}"]

    def _figures(self) -> dict[str, Any]:
        audit, certificate = self.audit.to_dict(), self.certificate.summary()
        settings = ("center", "scale", "lam", "noise", "false_discovery_rate")
        proof = certificate.keys() - {"result", "convergence", "shape", "settings"}
        return {
            **{name: audit[name] for name in ("shape", "rank", "signal_rank", "outliers")},
            "settings": {name: audit[name] for name in settings},
            "certificate": {name: certificate[name] for name in certificate if name in proof},
            "audit": audit,
        }

    @cached_property
    def _findings(self) -> Findings:
        return Findings.of(
            self.data, self.certificate, self.preprocessing, self.false_discovery_rate
        )
