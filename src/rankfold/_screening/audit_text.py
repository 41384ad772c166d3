"""An audit's figures, in sentences."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rankfold._core.wording import NAMED, count, listing

if TYPE_CHECKING:
    from rankfold._screening.audit import Audit


def sections(audit: Audit) -> dict[str, list[str]]:
    return {
        "The problem": _problem(audit),
        "Proved": _proved(audit),
        "How cells were judged": _judged(audit),
        "Observed, not proved": _observed(audit),
        "Events": _events(audit),
        "Ambiguous components": _ambiguous(audit),
        "Not shown": _unshown(audit),
    }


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
