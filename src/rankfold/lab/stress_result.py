"""The outcome of a stress test: a table of scores, and what it shows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd

from rankfold._core.convergence import Convergence
from rankfold._core.errors import InputError
from rankfold._core.parameters import Saved
from rankfold._core.result import Result
from rankfold._core.wording import number, percent

# The relative error that counts as recovery, as in Candès, Li, Ma and Wright (2011).
RECOVERED = 1e-3
CELL_KINDS = ("undetermined", "hidden", "missing in the data", "corrupted", "observed")
MEASURES = {
    "mse": "mean squared error",
    "mse_missing": "mean squared error of the hidden cells",
    "relative_error": "relative error",
    "rmse": "error relative to a column's spread",
}
PATTERNS = {
    "uniform": "cells anywhere, at random",
    "gaussian": "a hole in the middle of the table",
    "blocks": "whole rectangles of cells",
    "late_start": "the tops of columns, like series that start late",
    "dates": "whole rows, like dates on which nothing was recorded",
    "outages": "runs down single columns, like a sensor that fails",
    "power_law": "mostly the cells of a few rows and columns, as in ratings",
    "value": "mostly the high values",
    "mimic": "the table's own gaps, moved to other rows",
}
_SWEPT = {
    "mask": "the pattern of gaps",
    "uniformity": "the gaps' uniformity (from one hole to scattered)",
    "missing": "the share missing",
    "corrupted": "the share corrupted",
    "known": "the cells known in a new row",
}
_MEASURE_OF_TASK = {"complete": "mse", "separate": "relative_error", "fold_in": "mse_missing"}


@dataclass(frozen=True, eq=False, repr=False)
class StressResult(Result):
    """`results` has one row for each method on each trial; `sweep` and `settings` say what ran.

    `examples` are sketches of a few problems, whose cells are positions in `CELL_KINDS`.
    """

    task: Literal["complete", "separate", "fold_in"]
    sweep: dict[str, list[Any]]
    settings: dict[str, Any]
    results: pd.DataFrame
    examples: Annotated[dict[str, np.ndarray], Saved("* *", 0, len(CELL_KINDS) - 1, dtype="uint8")]
    convergence: Convergence

    @property
    def planted(self) -> bool:
        """Whether the matrices were made by the lab, rather than given by the user."""
        return "recovered" in self.results

    @property
    def measure(self) -> str:
        """The column of `results` that this experiment is judged on."""
        return _MEASURE_OF_TASK[self.task] if self.planted else "rmse"

    @property
    def methods(self) -> list[str]:
        return self.results["method"].unique().tolist()

    def table(self) -> pd.DataFrame:
        """One row for each method at each point: the median error, and means over its trials."""
        shares = ["recovered", "undetermined"] if self.planted else ["coverage"]
        how = {self.measure: "median", **dict.fromkeys(shares, "mean"), "failed": "sum"}
        results = self.results.assign(failed=self.results["failure"] != "")
        table = results.groupby(["method", *self.sweep], sort=False).agg(how)
        return table.loc[self.methods].reset_index()

    def boundary(self) -> pd.DataFrame:
        """The edge of recovery in a phase diagram, by the first swept setting and by method.

        It is the lowest value of the second setting at which the share of trials recovered
        crosses a half, interpolated between the points tried; NaN if it never does.
        """
        names = list(self.sweep)
        if len(names) != 2 or not self.planted or isinstance(self.sweep[names[1]][0], str):
            raise InputError(
                "A boundary needs planted matrices and two sweeps, the second numeric."
            )
        shares = self.table().pivot(index=["method", names[0]], columns=names[1])["recovered"]
        return shares.apply(_crossing, axis=1).unstack("method")[self.methods]

    def to_save(self, data: bool) -> StressResult:
        """A sketch of the user's table shows where its gaps are."""
        examples = {title: cells.astype(np.uint8) for title, cells in self.examples.items() if data}
        return replace(self, examples=examples)

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        """The table of scores is sound if the findings can be read from it."""
        return bool(self.describe())

    def describe(self) -> list[str]:
        table = self.table()
        methods = [
            self._describe_method(str(name), points)
            for name, points in table.groupby("method", sort=False)
        ]
        return [*self._compare(table), *methods, *self._describe_limits(table)]

    def _compare(self, table: pd.DataFrame) -> list[str]:
        """Who recovered the most or, where nothing was recovered, who came nearest most often."""
        swept = " and ".join(_SWEPT.get(name, name) for name in self.sweep)
        if self.planted and table["recovered"].any():
            counts = self.results.groupby("method", sort=False)["recovered"].sum()
            (first, count), *others = counts.items()
            return [
                f"As {swept} varied, the method {first} recovered {count} of "
                f"{len(self.results) // len(counts)} made-up matrices (to within {RECOVERED:.1%})"
                + "".join(f", {name} {count}" for name, count in others)
                + "."
            ]
        errors = table.pivot(index=list(self.sweep), columns="method")[self.measure]
        wins = errors.eq(errors.min(axis=1), axis=0).sum()
        if len(wins) < 2 or not wins.any():
            return []
        return [
            f"As {swept} varied, {wins.idxmax()} had the lowest error in {wins.max()} of the "
            f"{len(errors)} cases."
        ]

    def _describe_method(self, method: str, points: pd.DataFrame) -> str:
        """Where the method breaks or, if it is nowhere exact, where it does worst."""
        scored = points.dropna(subset=self.measure).sort_values(self.measure, kind="stable")
        if scored.empty:
            return f"{method} has no score."
        best, worst, measure = scored.iloc[0], scored.iloc[-1], MEASURES[self.measure]
        error = f"its {measure} is {number(worst[self.measure])}"
        if self.planted and (holds := points["recovered"] >= 0.5).any():
            if holds.all():
                return f"{method} does not break anywhere in this test."
            return f"{method} breaks {self._edge(points, holds)}. At worst {error}."
        sentence = f"{method}: {error} ({self._name(worst)})."
        if len(scored) > 1:
            sentence = (
                f"{method}{' is nowhere exact, and' * self.planted} does worst with "
                f"{self._name(worst)}{self._meaning(worst)}, where {error}, against "
                f"{number(best[self.measure])} at best ({self._name(best)})."
            )
        if not self.planted and scored["coverage"].notna().any():
            least = scored.loc[scored["coverage"].idxmin()]
            sentence += (
                f" Its 90% ranges held at least {least['coverage']:.0%} of the true values "
                f"({self._name(least)})."
            )
        if list(self.sweep) == ["mask"]:
            for error in scored[self.measure][scored["mask"] == "mimic"]:
                sentence += f" With gaps like the table's own, the error is {number(error)}."
        return sentence

    def _edge(self, points: pd.DataFrame, holds: pd.Series) -> str:
        """The settings at which most trials fail. Of two sweeps, the first and last that do."""
        *outer, inner = self.sweep
        if not outer:
            return _span(inner, points[inner], holds)
        lines = [
            f"{_span(inner, line[inner], holds[line.index])} for {_phrase(outer[0], at)}"
            for at, line in points.groupby(outer[0], sort=False)
            if not holds[line.index].all()
        ]
        if len(lines) > 3:
            return f"{lines[0]}; {lines[-1]}; and at {len(lines) - 2} more values of {outer[0]}"
        return "; ".join(lines)

    def _describe_limits(self, table: pd.DataFrame) -> list[str]:
        """Tell what no method could have done from what a method failed to do."""
        results, sentences = self.results, []
        if self.planted and results["hidden"].any():
            worst = table.loc[table["undetermined"].idxmax()]
            errors = results.groupby("method", sort=False)["mse_determined"].max().dropna()
            if worst["undetermined"] == 0:
                sentences.append(
                    "The known cells were enough to recover every hidden one, in every trial."
                )
            else:
                sentences.append(
                    f"At worst ({self._name(worst)}), the known cells left open "
                    f"{percent(worst['undetermined'])} of all cells: no method can recover those."
                )
            if len(errors) and worst["undetermined"]:
                listed = ", ".join(
                    f"{method} {number(error, 2)}" for method, error in errors.items()
                )
                sentences.append(
                    f"On the other hidden cells, the worst mean squared error was: {listed}."
                )
        for method, runs in results.groupby("method", sort=False):
            if len(failures := runs["failure"][runs["failure"] != ""]):
                sentences.append(
                    f"{method} failed in {len(failures)} of {len(runs)} trials, "
                    f"first with {failures.iloc[0][:200]}"
                )
            if short := runs["stopped_short"].sum():
                sentences.append(
                    f"{method} did not finish in {short} of {len(runs)} trials, "
                    "which were scored as they stood."
                )
        return sentences

    def _meaning(self, point: pd.Series) -> str:
        return f" ({PATTERNS[point['mask']]})" if point.get("mask") in PATTERNS else ""

    def _name(self, point: pd.Series) -> str:
        return ", ".join(_phrase(name, point[name]) for name in self.sweep)

    def _figures(self) -> dict[str, Any]:
        return {
            "settings": {
                "task": self.task,
                "methods": self.methods,
                "sweep": self.sweep,
                **self.settings,
            },
            "scores": self.table().replace({np.nan: None}).to_dict("records"),
        }


def describe_setting(name: str, value: Any) -> str:
    """A setting and its value, as they read in a sentence."""
    if isinstance(value, str):
        return f"{name} {value}"
    return f"{name} {value:g}{'%' if name == 'uniformity' else ''}"


def _phrase(name: str, value: Any) -> str:
    if name in ("missing", "corrupted"):
        return f"{percent(value)} {name}"
    return f"the '{value}' pattern" if name == "mask" else describe_setting(name, value)


def _span(name: str, values: pd.Series, holds: pd.Series) -> str:
    """The values that do not hold, as one side of an edge if they are."""
    broken, sound = values[~holds], values[holds]
    if sound.empty:
        return "everywhere"
    if not isinstance(values.iloc[0], str):
        if broken.min() > sound.max():
            return f"at {_phrase(name, broken.min())}" + " and above" * (len(broken) > 1)
        if broken.max() < sound.min():
            return f"at {_phrase(name, broken.max())}" + " and below" * (len(broken) > 1)
    return "at " + " and ".join(_phrase(name, value) for value in broken)


def _crossing(shares: pd.Series) -> float:
    shares = shares.astype(float).sort_index()
    values, excess = shares.index.to_numpy(float), shares.to_numpy() - 0.5
    crossings = np.flatnonzero(np.diff(excess >= 0))
    if not len(crossings):
        return np.nan
    i = crossings[0]
    return values[i] + (values[i + 1] - values[i]) * excess[i] / (excess[i] - excess[i + 1])
