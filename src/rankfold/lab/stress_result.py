"""The outcome of a stress test: a table of scores, and what it shows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rankfold._core.convergence import Convergence
from rankfold._core.errors import InputError
from rankfold._core.result import Result

# The relative error that counts as recovery, as in Candès, Li, Ma and Wright (2011).
RECOVERED = 1e-3
CELL_KINDS = ("undetermined", "hidden", "missing in the data", "corrupted", "observed")
MEASURES = {
    "mse": "mean squared error",
    "mse_missing": "MSE of the hidden cells",
    "relative_error": "relative error",
    "rmse": "standardised RMSE",
}
_MEASURE_OF_TASK = {"complete": "mse", "separate": "relative_error", "fold_in": "mse_missing"}


@dataclass(frozen=True, eq=False, repr=False)
class StressResult(Result):
    """`results` has one row for each method on each trial; `sweep` and `settings` say what ran.

    `examples` are sketches of a few problems, whose cells are positions in `CELL_KINDS`.
    """

    task: str
    sweep: dict[str, list[Any]]
    settings: dict[str, Any]
    results: pd.DataFrame
    examples: dict[str, np.ndarray]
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

    def describe(self) -> list[str]:
        table = self.table()
        methods = [
            self._describe_method(str(name), points)
            for name, points in table.groupby("method", sort=False)
        ]
        return [*self._compare(table), *methods, *self._describe_limits(table)]

    def _compare(self, table: pd.DataFrame) -> list[str]:
        """Who recovered the most or, where nothing was recovered, who came nearest most often."""
        swept = " and ".join(self.sweep)
        if self.planted and table["recovered"].any():
            counts = self.results.groupby("method", sort=False)["recovered"].sum()
            (first, count), *others = counts.items()
            return [
                f"{first} recovered {count} of {len(self.results) // len(counts)} planted matrices"
                + "".join(f", {name} {count}" for name, count in others)
                + f", over a sweep of {swept} (to a relative error of {RECOVERED:g})."
            ]
        errors = table.pivot(index=list(self.sweep), columns="method")[self.measure]
        wins = errors.eq(errors.min(axis=1), axis=0).sum()
        if len(wins) < 2 or not wins.any():
            return []
        return [
            f"{wins.idxmax()} had the lowest median {MEASURES[self.measure]} at {wins.max()} of "
            f"the {len(errors)} points of a sweep of {swept}."
        ]

    def _describe_method(self, method: str, points: pd.DataFrame) -> str:
        scored = points.dropna(subset=self.measure).sort_values(self.measure, kind="stable")
        if scored.empty:
            return f"{method} has no score."
        ends = [
            f"{point[self.measure]:.3g} ({self._name(point)})"
            for point in (scored.iloc[0], scored.iloc[-1])
        ]
        span = f"runs from {ends[0]} to {ends[1]}" if len(scored) > 1 else f"is {ends[0]}"
        sentence = f"{method}: the median {MEASURES[self.measure]} {span}."
        if not self.planted and scored["coverage"].notna().any():
            low, high = scored["coverage"].agg(["min", "max"])
            sentence += f" Its 90% intervals held {low:.0%} to {high:.0%} of the hidden cells."
        if list(self.sweep) == ["mask"]:
            for error in scored[self.measure][scored["mask"] == "mimic"]:
                sentence += (
                    f" With the table's own gaps moved to other rows, the error is {error:.3g}."
                )
        return sentence

    def _describe_limits(self, table: pd.DataFrame) -> list[str]:
        """Tell what no method could have done from what a method failed to do."""
        results, sentences = self.results, []
        if self.planted and results["hidden"].any():
            worst = table.loc[table["undetermined"].idxmax()]
            errors = results.groupby("method", sort=False)["mse_determined"].max().dropna()
            if worst["undetermined"] == 0:
                sentences.append("The observed cells determined every hidden cell in every trial.")
            else:
                sentences.append(
                    f"At the worst point ({self._name(worst)}), {100 * worst['undetermined']:.3g}% "
                    "of the cells were undetermined on average: no method can recover those."
                )
            if len(errors):
                listed = ", ".join(f"{method} {error:.2g}" for method, error in errors.items())
                sentences.append(
                    f"The worst mean squared error over the determined cells was: {listed}."
                )
        for method, runs in results.groupby("method", sort=False):
            if len(failures := runs["failure"][runs["failure"] != ""]):
                sentences.append(
                    f"{method} failed in {len(failures)} of {len(runs)} trials, "
                    f"first with {failures.iloc[0][:200]}"
                )
            if short := runs["stopped_short"].sum():
                sentences.append(
                    f"{method} stopped short of its tolerance in {short} of {len(runs)} trials, "
                    "which were scored as they stood."
                )
        return sentences

    def _name(self, point: pd.Series) -> str:
        return ", ".join(describe_setting(name, point[name]) for name in self.sweep)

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


def _crossing(shares: pd.Series) -> float:
    shares = shares.astype(float).sort_index()
    values, excess = shares.index.to_numpy(float), shares.to_numpy() - 0.5
    crossings = np.flatnonzero(np.diff(excess >= 0))
    if not len(crossings):
        return np.nan
    i = crossings[0]
    return values[i] + (values[i + 1] - values[i]) * excess[i] / (excess[i] - excess[i + 1])
