"""The standard experiments, and how a user's settings change them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.settings import check_choice
from rankfold.lab.masks import has_movable_gaps
from rankfold.lab.problems import MASKS, SERIES_MASKS, Settings

_MATRIX = ("rows", "columns", "rank", "factors", "coherence", "noise")
_GAPS = ("mask", "missing", "uniformity")
_ERRORS = ("corruption", "corrupted", "magnitude")


@dataclass(frozen=True)
class Experiment:
    """What is held `fixed`, what is swept, the default methods, and the settings that apply."""

    fixed: dict[str, Any]
    sweep: dict[str, list[Any]]
    methods: tuple[str, ...]
    applies: tuple[str, ...]

    def points(self) -> list[Settings]:
        """The settings at each point of the sweep."""
        return [
            Settings(**self.fixed, **dict(zip(self.sweep, values, strict=True)))
            for values in itertools.product(*self.sweep.values())
        ]


_STANDARD = {
    "complete": Experiment(
        {"mask": "gaussian", "missing": 0.5},
        {"uniformity": [1, 2, 3, 5, 10, 30, 100]},
        ("auto", "nuclear"),
        (*_MATRIX, *_GAPS, *_ERRORS),
    ),
    "separate": Experiment(
        {"factors": "normal", "corrupted": 0.1},
        {"rank": [2, 5, 10, 15, 20, 25], "corrupted": [0.05, 0.1, 0.15, 0.2, 0.3, 0.4]},
        ("exact", "pca"),
        (*_MATRIX, *_GAPS, *_ERRORS),
    ),
    "fold_in": Experiment(
        {"factors": "normal", "noise": 0.3, "known": 10},
        {"rank": [2, 4, 6, 8, 10], "known": [2, 4, 6, 8, 10, 15, 20]},
        ("shrunk", "exact"),
        (*_MATRIX, *_ERRORS, "known"),
    ),
}


def plan(
    task: str, table: np.ndarray | None, series: bool, sweep: Any, given: dict[str, Any]
) -> Experiment:
    """The task's standard experiment, with the user's `sweep` and `given` settings in it.

    A table of `series` also loses dates and runs, and is set beside interpolation.
    """
    standard = _STANDARD[check_choice("task", task, _STANDARD)]
    mimic = table is not None and has_movable_gaps(np.isnan(table))
    if table is not None:
        if task != "complete":
            raise InputError(f"Only task='complete' runs on your own data, not {task!r}.")
        unfit = (() if mimic else ("mimic",)) + (() if series else SERIES_MASKS)
        patterns = [mask for mask in MASKS if mask not in unfit]
        methods = ("auto", "mean", "interpolation") if series else ("auto", "mean")
        standard = Experiment({"missing": 0.1}, {"mask": patterns}, methods, _GAPS)
    given = {name: _plain(value) for name, value in given.items()}
    sweep = _default_sweep(standard, given) if sweep is None else _check_sweep(sweep, given)
    for name in (*given, *sweep):
        check_choice("A setting of this experiment", name, standard.applies)
    values = asdict(Settings()) | standard.fixed | given
    masks = sweep.get("mask", [values["mask"]])
    if "mimic" in masks and not mimic:
        raise InputError("mask='mimic' needs data with a column that has both values and gaps.")
    if "uniformity" in (*given, *sweep) and "gaussian" not in masks:
        raise InputError("uniformity is the width of a Gaussian mask: add mask='gaussian'.")
    fixed = {name: values[name] for name in standard.applies if name not in sweep}
    return replace(standard, fixed=fixed, sweep=sweep)


def _default_sweep(standard: Experiment, given: dict[str, Any]) -> dict[str, list[Any]]:
    """The standard sweep, less what the user has fixed; a single point if that is everything."""
    sweep = standard.sweep
    if "uniformity" in sweep and given.get("mask", "gaussian") != "gaussian":
        sweep = {"missing": [0.1, 0.3, 0.5, 0.7, 0.8]}
    free = {name: values for name, values in sweep.items() if name not in given}
    return free or {name: [given[name]] for name in list(sweep)[:1]}


def _check_sweep(sweep: Any, given: dict[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(sweep, Mapping) or len(sweep) not in (1, 2):
        raise InputError("sweep must map one or two settings to values, like {'rank': [2, 5]}.")
    checked = {}
    for name, values in sweep.items():
        if name in given:
            raise InputError(f"{name} is both fixed and swept.")
        listed = isinstance(values, Iterable) and not isinstance(values, str)
        checked[name] = values = [_plain(value) for value in values] if listed else []
        if not values or any(value is None or values.count(value) > 1 for value in values):
            raise InputError(f"The sweep of {name} must be a list of distinct values.")
    return checked


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
