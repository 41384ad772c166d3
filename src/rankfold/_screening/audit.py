"""The audit: what was proved, what was only observed, and where the model breaks."""

from __future__ import annotations

import textwrap
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._core.labels import Labels
from rankfold._core.wording import listing
from rankfold._engine.tiles import count_nonzero
from rankfold._pursuit.certificate import Certificate
from rankfold._screening import audit_text, patterns
from rankfold._screening.findings import Findings
from rankfold._screening.preprocessing import Preprocessing
from rankfold._screening.student_model import StudentModel


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """How far a decomposition can be believed. Print it, or read its fields.

    Attributes
    ----------
    shape, center, scale, lam, noise
        The problem that was solved. Rows are samples.
    dominant_columns, dominant_share
        Columns so much wider than the rest that they steer the convex split, if any.
    feasible, gap, optimal, unique
        What the certificate proves.
    rank, signal_rank, rank_reason
        The rank of the convex L, and of `pca`.
    row_coherence, column_coherence
        The largest leverage in `pca`, as a multiple of the mean.
    sparse_share, outliers
        The share of the observed cells that are in S, and the number that are flagged.
    false_discovery_rate, threshold, tails, heavy_tailed
        The rate asked for, the score that gives it, and the degrees of freedom of the t
        distribution taken for the noise. `heavy_tailed` says that the noise may be heavier still,
        so that the rate may not hold.
    model, skewed_columns, tied_columns
        What a cell was judged against: "factors", or a "table" of regressions. The columns judged
        on a logarithmic scale, and those whose commonest value was not judged.
    ordered, stale_runs
        Whether the rows were taken as a series, and how many runs of frozen values it has.
    clustering
        The ways in which flagged cells pair up, as multiples of chance. Empty if they do not.
    event_rows, event_columns
        The labels of the rows and columns that break the model, worst first.
    empty_rows, empty_columns
        The labels of those that have no observed cell.
    ambiguous
        The components of L that are also sparse, and any solid block of flagged cells.
    """

    shape: tuple[int, ...]
    center: str | None
    scale: str | None
    lam: float
    noise: float | str
    dominant_columns: list[Any]
    dominant_share: float
    feasible: bool
    gap: float
    optimal: bool
    unique: bool | None
    rank: int
    signal_rank: int
    rank_reason: str
    row_coherence: float
    column_coherence: float
    sparse_share: float
    outliers: int
    false_discovery_rate: float
    threshold: float
    tails: float
    heavy_tailed: bool
    model: str
    skewed_columns: list[Any]
    tied_columns: list[Any]
    ordered: bool
    stale_runs: int
    clustering: dict[str, float]
    event_rows: list[Any]
    event_columns: list[Any]
    empty_rows: list[Any]
    empty_columns: list[Any]
    ambiguous: list[patterns.Ambiguity]

    @classmethod
    def of(
        cls,
        certificate: Certificate,
        preprocessing: Preprocessing,
        findings: Findings,
        pca: LowRank,
        names: Labels,
        numeric: np.ndarray,
    ) -> Audit:
        """`names` label the findings, of whose columns the program saw those that are `numeric`."""
        program, labels, screen = certificate.program, certificate.labels, findings.screen
        X, signs, shapes = findings.X, findings.signs, screen.shapes
        if len(numeric) < X.shape[1]:
            X, signs = X[:, numeric], signs[:, numeric]
        dominant, dominant_share = patterns.dominant_columns(X, preprocessing, labels)
        X, signs = program.tall(X), program.tall(signs)
        empty = patterns.empty_lines(X, program.observed)
        empty_rows, empty_columns = empty[::-1] if program.wide else empty
        exact = "The convex split is exact, so its low-rank part is taken as it is."
        return cls(
            shape=program.M.shape,
            center=preprocessing.center_rule,
            scale=preprocessing.scale_rule,
            lam=program.lam,
            noise=program.noise,
            dominant_columns=dominant,
            dominant_share=dominant_share,
            feasible=bool(certificate.feasible),
            gap=float(certificate.gap),
            optimal=bool(certificate.optimal),
            unique=certificate.unique,
            rank=len(certificate.split.s),
            signal_rank=pca.rank,
            rank_reason=pca.choice.reason if pca.choice else exact,
            row_coherence=patterns.coherence(pca.left),
            column_coherence=patterns.coherence(pca.right.T),
            sparse_share=count_nonzero(certificate.split.S) / program.observed,
            outliers=findings.flagged,
            false_discovery_rate=screen.threshold.rate,
            threshold=screen.threshold.score,
            tails=screen.threshold.tails,
            heavy_tailed=screen.heavy_tailed,
            model="table" if isinstance(screen.model, StudentModel) else "factors",
            skewed_columns=names.names(np.flatnonzero(shapes.bend.bent), 1),
            tied_columns=names.names(np.flatnonzero(shapes.mass == shapes.mass), 1),
            ordered=screen.series is not None,
            stale_runs=len(findings.stale.columns),
            clustering=patterns.clustering(signs, X, program.wide),
            event_rows=labels.names(findings.row_events.positions, 0),
            event_columns=names.names(screen.broken.positions, 1),
            empty_rows=labels.names(empty_rows, 0),
            empty_columns=labels.names(empty_columns, 1),
            ambiguous=patterns.sparse_components(certificate)
            + patterns.flagged_block(signs, certificate),
        )

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data. A label that is not a number becomes text."""
        return _plain(asdict(self))

    def sections(self) -> dict[str, list[str]]:
        """The audit in sentences, under headings."""
        return audit_text.sections(self)

    def __repr__(self) -> str:
        lines = []
        for heading, sentences in self.sections().items():
            lines.append(heading)
            for line in sentences:
                lines += textwrap.wrap(line, 100, initial_indent="  ", subsequent_indent="    ")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return "".join(
            f"<p><strong>{heading}.</strong> {escape(' '.join(sentences))}</p>"
            for heading, sentences in self.sections().items()
        )


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, int | float) else listing([value])
