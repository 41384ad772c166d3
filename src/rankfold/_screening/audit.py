"""The audit: what was proved, what was only observed, and where the model breaks."""

from __future__ import annotations

import textwrap
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._core.labels import Labels
from rankfold._core.wording import NAMED, count, listing
from rankfold._engine.tiles import count_nonzero
from rankfold._models.student.regression import Regression
from rankfold._pursuit.certificate import Certificate
from rankfold._screening import patterns
from rankfold._screening.findings import Findings
from rankfold._screening.preprocessing import Preprocessing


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
    ) -> Audit:
        """`names` label the findings, of whose columns the program saw the numeric ones."""
        program, labels, screen = certificate.program, certificate.labels, findings.screen
        X, signs, encoding = findings.X, findings.signs, screen.encoding
        numeric = screen.description.numeric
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
            tails=screen.threshold.df,
            heavy_tailed=screen.heavy_tailed,
            model="table" if isinstance(screen.model, Regression) else "factors",
            skewed_columns=names.names(np.flatnonzero(encoding.transform.logged), 1),
            tied_columns=names.names(np.flatnonzero(encoding.mass == encoding.mass), 1),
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
        return {
            "The problem": _problem(self),
            "Proved": _proved(self),
            "How cells were judged": _judged(self),
            "Observed, not proved": _observed(self),
            "Events": _events(self),
            "Ambiguous components": _ambiguous(self),
            "Not shown": _unshown(self),
        }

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


def _problem(audit: Audit) -> list[str]:
    centred = {None: "not centred", "median": "centred on their medians"}
    scaled = {None: "not scaled", "mad": "divided by their median absolute deviations"}
    forms: dict[float | str, str] = {
        "auto": 'square-root pursuit (noise="auto")',
        0: "exact pursuit (noise=0)",
    }
    form = forms.get(audit.noise) or f"stable pursuit (noise={audit.noise:.4g})"
    sentences = [
        f"The data has {count(audit.shape[0], 'row')}, taken as samples, and "
        f"{count(audit.shape[1], 'column')}, {centred.get(audit.center, 'centred as given')} "
        f"and {scaled.get(audit.scale, 'scaled as given')}.",
        f"The program is {form}, with λ = {audit.lam:.4g}.",
    ]
    for noun, names in (("row", audit.empty_rows), ("column", audit.empty_columns)):
        if names:
            sentences.append(
                f"Nothing is known of {count(len(names), noun)} ({listing(names)}), so what "
                "fills those cells is no estimate."
            )
    if audit.dominant_columns:
        sentences.append(
            f"Unlike column scales dominate the convex split: {audit.dominant_share:.1%} of the "
            f"variance is in {count(len(audit.dominant_columns), 'column')} "
            f'({listing(audit.dominant_columns)}). If the units differ, use scale="mad".'
        )
    return sentences


def _proved(audit: Audit) -> list[str]:
    if not audit.feasible:
        return ["Nothing: the split does not keep the program's constraint."]
    short = "" if audit.optimal else ", which is more than was asked for"
    proved = [f"The split is feasible, and its relative duality gap is {audit.gap:.1e}{short}."]
    if audit.unique:
        proved.append("To working precision, no other split is as good.")
    elif audit.unique is not None:
        proved.append("Other splits are just as good, so this one is arbitrary in part.")
    return proved


def _unshown(audit: Audit) -> list[str]:
    changing = "The rank and the flagged cells" if audit.model == "factors" else "The convex split"
    undecided = ["Whether another split is as good was not decided."]
    return [
        "None of this shows that the true parts were recovered.",
        *undecided * (audit.unique is None),
        f"{changing} may change with λ: ask for the sensitivity.",
    ]


def _judged(audit: Audit) -> list[str]:
    ways = {"factors": "the signal's components", "table": "a regression on every other column"}
    sentences = [f"Each cell was set against the rest of its row, through {ways[audit.model]}."]
    for sentence, names in (
        ("Skew was taken out of {} first: {}.", audit.skewed_columns),
        ("One value is so common in {} that it is never flagged: {}.", audit.tied_columns),
    ):
        if names:
            sentences.append(sentence.format(count(len(names), "column"), listing(names)))
    if audit.ordered:
        sentences.append(
            "The rows were taken to be in order, so each column's noise follows its recent "
            f"level. Frozen values form {count(audit.stale_runs, 'stale run')}."
        )
    return sentences


def _observed(audit: Audit) -> list[str]:
    noise = "Gaussian noise"
    if audit.tails < np.inf:
        noise = f"noise with the tails of Student's t on {audit.tails:.0f} degrees of freedom"
    sentences = [
        f"The convex low-rank part has rank {audit.rank}, and the signal rank "
        f"{audit.signal_rank}. {audit.rank_reason}",
        f"The heaviest row has {audit.row_coherence:.1f} times the mean leverage (its "
        f"coherence), and the heaviest column {audit.column_coherence:.1f} times.",
        f"S holds {audit.sparse_share:.1%} of the observed cells.",
        f"Scores of {audit.threshold:.1f} or more flag {count(audit.outliers, 'cell')}. That aims "
        f"at a false-discovery rate of {100 * audit.false_discovery_rate:g}% against {noise}.",
    ]
    if audit.heavy_tailed and audit.outliers:
        sentences.append(
            "This data's own tails may be heavier still, so far more of the flagged cells than "
            "that may be only its extremes."
        )
    if audit.clustering:
        ways = ", ".join(f"{way} {ratio:.1f} times" for way, ratio in audit.clustering.items())
        sentences.append(f"The flagged cells cluster: pairs lie {ways} as often as by chance.")
    elif audit.outliers > 1:
        sentences.append("The flagged cells show no clustering by row, column or neighbour.")
    return [*sentences, "A flagged cell is unusual, which does not make it wrong."]


def _events(audit: Audit) -> list[str]:
    found = [
        f"Unusual as a whole, and so left alone: {count(len(names), noun)} ({listing(names)})."
        for noun, names in (("row", audit.event_rows), ("column", audit.event_columns))
        if names
    ]
    if not found:
        return ["No row or column is unusual as a whole."]
    return [*found, "A cell of an event is flagged only if it stands out from the rest of it."]


def _ambiguous(audit: Audit) -> list[str]:
    if not audit.ambiguous:
        return ["No piece was found that is both low-rank and sparse."]
    sentences = []
    for found in audit.ambiguous[:NAMED]:
        piece = "A block of flagged cells is also low-rank"
        if found.component is not None:
            piece = f"Component {found.component + 1} of the convex L is also sparse"
        sentences.append(
            f"{piece}, so the split is ambiguous there. It sits on about "
            f"{100 * found.share_of_cells:.2g}% of the cells (rows {listing(found.rows)}; "
            f"columns {listing(found.columns)}), and costs {found.cost_ratio:.2g} times as "
            "much in S as in L."
        )
    if more := len(audit.ambiguous[NAMED:]):
        sentences.append(f"The same holds for {count(more, 'more piece')}.")
    return sentences
