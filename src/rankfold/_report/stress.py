"""The report of a stress test."""

from __future__ import annotations

from collections.abc import Iterator

from rankfold._report.parts import OBSERVED, TOP, UNSHOWN, Claims, Picture, Table
from rankfold._report.sweeps import curve_picture, pattern_pictures, phase_pictures
from rankfold._report.text import label_text
from rankfold.lab.stress_result import MEASURES, StressResult

TITLE = "Stress test"

_LISTED_POINTS = 200
_SHARES = ("recovered", "undetermined", "coverage")


def pictures(result: StressResult) -> Iterator[Picture]:
    first, *second = result.sweep.values()
    if second:
        yield from phase_pictures(result)
    elif isinstance(first[0], str):
        yield from pattern_pictures(result)
    else:
        yield curve_picture(result)


def tables(result: StressResult) -> Iterator[Table]:
    scores = result.table()
    shares = scores.columns.intersection(_SHARES)
    scores[shares] = 100 * scores[shares]
    worst = scores.sort_values(result.measure, ascending=False, na_position="first", kind="stable")
    short = len(scores) > _LISTED_POINTS
    headings = {name: f"{name}, %" for name in shares} | {result.measure: MEASURES[result.measure]}
    yield Table(
        "Scores",
        "The median error over trials, and the mean of each share."
        + " Standardised errors count in each column's standard deviations." * (not result.planted)
        + f" These are the worst {_LISTED_POINTS} of {len(scores):,} points." * short,
        [headings.get(name, name) for name in scores.columns],
        list((worst[:_LISTED_POINTS] if short else scores).itertuples(index=False)),
    )
    failures = result.results[result.results["failure"] != ""]
    counts = failures.value_counts(["method", "failure"])[:TOP]
    yield Table(
        "Failures",
        "Trials in which a method raised an error, or returned no usable matrix.",
        ("method", "trials", "cause"),
        [(label_text(method), count, cause) for (method, cause), count in counts.items()],
    )


def claims(result: StressResult) -> Claims:
    observed = [
        f"The errors, with trials={result.settings['trials']} at each point. Every method was "
        "given the same problems, and was scored by the lab against a truth that it never saw."
    ]
    unshown = ["That the same holds at other sizes, or on real data."]
    if not result.planted:
        unshown = [
            "That the real gaps will be filled as well. Only known cells can be scored; if a cell "
            "is missing because of its value, the 'value' pattern is the nearest guide.",
            "That rows with gaps resemble the others. If they differ, as early dates may from late "
            "ones, 'mimic' is too hopeful and 'late_start' or 'blocks' is nearer.",
            "The error with all of the data: each trial had fewer cells to learn from.",
        ]
    elif result.results["hidden"].any():
        observed.append(
            "Which cells are undetermined: those that factors of the true rank can move, to first "
            "order, while every observed cell stays fixed."
        )
    return {OBSERVED: observed, UNSHOWN: unshown}
