"""The report of a stress test."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from rankfold._core.wording import count
from rankfold._report.parts import MOST, OBSERVED, UNSHOWN, Claims, Picture, Table, Whole
from rankfold._report.sweeps import curve_picture, facts, pattern_pictures, phase_pictures
from rankfold._report.text import label_text, share
from rankfold.lab.stress_result import MEASURES, PATTERNS, StressResult

KIND = "Stress test"

_METHODS = {
    "complete": {
        "auto": "rankfold's default, which chooses its own model",
        "bayes": "a few shared patterns, whose number is learnt",
        "covariance": "how each pair of columns moves together",
        "nuclear": "the simplest table that keeps the known cells",
        "mean": "each column's average, to compare with",
        "interpolation": "straight lines down each column, to compare with",
    },
    "separate": {
        "exact": "the proved split, taking the data to have no noise",
        "auto": "the proved split, allowing for noise",
        "pca": "the patterns, fitted again without the bad cells",
    },
    "fold_in": {
        "shrunk": "the default, which allows for noise in the known cells",
        "exact": "the closest fit to the known cells",
    },
}
_SHARES = {"recovered": "Recovered", "undetermined": "Beyond any method", "coverage": "Range held"}


def subject(result: StressResult) -> str:
    return ", ".join(facts(result)) + (": made-up data" if result.planted else " of your table")


def _pictures(result: StressResult) -> Iterator[Picture]:
    first, *second = result.sweep.values()
    if second:
        yield from phase_pictures(result)
    elif isinstance(first[0], str):
        yield from pattern_pictures(result)
    else:
        yield curve_picture(result)


def _methods(result: StressResult) -> Iterator[Table]:
    known = _METHODS[result.task]
    rows = [(name, known[name]) for name in result.methods if name in known]
    yield Table("The methods", "", ("Method", "What it is"), rows)


def _patterns(result: StressResult) -> Iterator[Table]:
    rows = [(name, PATTERNS[name]) for name in result.sweep.get("mask", []) if name in PATTERNS]
    yield Table("The patterns of gaps", "", ("Pattern", "What was hidden"), rows)


def _scores(result: StressResult) -> Iterator[Table]:
    scores, measure = result.table(), MEASURES[result.measure]
    total, note = len(scores), f"The table gives the {measure}, as a median over the trials."
    scores = scores.drop(
        columns=[name for name in ("failed", "undetermined") if not np.any(scores.get(name, True))]
    )
    for name in scores.columns.intersection(list(_SHARES)):
        scores[name] = pd.Series([*map(share, scores[name])], scores.index, object)
    if result.planted:
        note += " Recovered is the share of trials that came out all but exact."
        if "undetermined" in scores:
            note += " Cells are beyond any method if the known ones do not pin them down."
    else:
        note += (
            " It is about 1 for filling with column averages, and 0 for a perfect fill. The last "
            "share is of the true values that lay in the 90% ranges."
        )
    scores[result.measure] = scores[result.measure].map(lambda error: float(f"{error:.3g}"))
    headings = _SHARES | {result.measure: "Error", "mask": "Pattern", "failed": "Failed trials"}
    yield Table(
        "Scores",
        note,
        [headings.get(name, name.capitalize()) for name in scores.columns],
        list(scores[:MOST].itertuples(index=False)),
        Whole(total, "scores", "results.csv", "table()"),
    )


def _failures(result: StressResult) -> Iterator[Table]:
    counts = result.results[result.results["failure"] != ""].value_counts(["method", "failure"])
    yield Table(
        "Failures",
        "Trials in which a method raised an error, or returned no usable matrix.",
        ("Method", "Trials", "Cause"),
        [(label_text(method), trials, cause) for (method, cause), trials in counts[:MOST].items()],
        Whole(len(counts), "causes", "results.csv", "results"),
    )


def claims(result: StressResult) -> Claims:
    observed = [
        f"The errors, in {count(result.settings['trials'], 'trial')} at each setting. Every method "
        "was given the same problems, and was scored against a truth that it never saw."
    ]
    unshown = ["That the same holds at other sizes, or on real data."]
    if not result.planted:
        unshown = [
            "That the real gaps will be filled as well. Only known cells can be scored; if a cell "
            "is missing because of its value, the 'value' pattern is the nearest guide.",
            "That rows with gaps resemble the others. If they differ, as early dates may from late "
            "ones, go by 'late_start' or 'blocks'.",
            "The error with all of the data: each trial had fewer cells to learn from.",
        ]
    return {OBSERVED: observed, UNSHOWN: unshown}


ANSWER = _pictures, _methods, _patterns, _scores, _failures
DETAILS = ()
