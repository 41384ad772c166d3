"""The settings of a trial, the problem that they and a seed make, and the sweeps over them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.settings import check_choice, check_count, check_number
from rankfold._models.cells import Cells
from rankfold._models.factor.determined import Undetermined
from rankfold.lab import generators

SERIES_MASKS = ("dates", "outages")
MASKS = (
    "uniform",
    "gaussian",
    "blocks",
    "late_start",
    *SERIES_MASKS,
    "power_law",
    "value",
    "mimic",
)

_MATRIX = ("rows", "columns", "rank", "factors", "coherence", "noise")
_GAPS = ("mask", "missing", "uniformity")
_ERRORS = ("corruption", "corrupted", "magnitude")


@dataclass(frozen=True)
class Settings:
    """All that can be set or swept. `stress_test` says what each one means."""

    rows: int = 100
    columns: int = 100
    rank: int = 5
    factors: str = "uniform"
    coherence: float = 0.0
    noise: float = 0.0
    mask: str = "uniform"
    missing: float = 0.0
    uniformity: float = 5.0
    corruption: str = "random"
    corrupted: float = 0.0
    magnitude: float = 10.0
    known: int | None = None

    def __post_init__(self) -> None:
        shape = check_count("rows", self.rows, 2), check_count("columns", self.columns, 2)
        check_count("rank", self.rank, 1, min(generators.check_shape(shape)))
        check_choice("factors", self.factors, generators.FACTORS)
        check_choice("mask", self.mask, MASKS)
        check_choice("corruption", self.corruption, generators.CORRUPTIONS)
        check_number("coherence", self.coherence, ends="[)")
        check_number("noise", self.noise, ends="[)")
        check_number("missing", self.missing, 0, 1, ends="[)")
        check_number("uniformity", self.uniformity, 0, 100, ends="(]")
        check_number("corrupted", self.corrupted, 0, 1, ends="[]")
        check_number("magnitude", self.magnitude)
        if self.known is not None:
            check_count("known", self.known, 0, self.columns - 1)


@dataclass(frozen=True, eq=False)
class Problem:
    """A solver is given `X` and should return `truth`, which is NaN where nobody knows it."""

    X: np.ndarray
    truth: np.ndarray
    hidden: np.ndarray
    corrupted: np.ndarray
    rank: int | None = None

    @property
    def planted(self) -> bool:
        """Whether the lab made the matrix, and so knows its rank."""
        return self.rank is not None

    @cached_property
    def undetermined(self) -> np.ndarray:
        """The hidden cells that the others do not pin down, even given the true rank."""
        free = self.hidden & self.planted
        if self.rank and free.any():
            free[free] = ~Undetermined(Cells.of(self.X), self.rank).pinned(*np.nonzero(free))
        return free


def make_problem(settings: Settings, table: np.ndarray | None, seed: tuple[int, int]) -> Problem:
    """Hide cells of the user's `table`, or plant a matrix if there is none.

    Each ingredient has its own random stream, so a sweep changes only what it sweeps.
    """
    for_mask, for_factors, for_noise, for_errors = np.random.default_rng(seed).spawn(4)
    if table is not None:
        hidden = _hide(table, settings, for_mask) & ~np.isnan(table)
        return Problem(np.where(hidden, np.nan, table), table, hidden, np.zeros_like(hidden))
    shape = settings.rows, settings.columns
    truth = generators.low_rank_matrix(
        shape,
        settings.rank,
        factors=settings.factors,
        coherence=settings.coherence,
        rng=for_factors,
    )
    errors = generators.corruption(
        shape,
        settings.corrupted,
        pattern=settings.corruption,
        magnitude=settings.magnitude,
        rng=for_errors,
    )
    hidden = _hide(truth, settings, for_mask)
    X = np.where(hidden, np.nan, for_noise.normal(truth, settings.noise) + errors)
    return Problem(X, truth, hidden, errors != 0, settings.rank)


def _hide(values: np.ndarray, settings: Settings, random: np.random.Generator) -> np.ndarray:
    rows, columns = shape = values.shape
    if settings.known is not None:
        # The last fifth of the rows are the new ones.
        hidden = np.zeros(shape, dtype=bool)
        hidden[-max(rows // 5, 1) :, settings.known :] = True
        return random.permuted(hidden, axis=1)
    match settings.mask:
        case "gaussian":
            covariance = np.diag([rows**2, columns**2]) * settings.uniformity / 100
            return generators.gaussian_mask(
                shape, settings.missing, covariance=covariance, rng=random
            )
        case "value":
            return generators.value_mask(values, settings.missing, rng=random)
        case "mimic":
            return generators.mimic_mask(values, settings.missing, rng=random)
    by_shape = {
        "uniform": generators.uniform_mask,
        "blocks": generators.block_mask,
        "late_start": generators.late_start_mask,
        "dates": generators.date_mask,
        "outages": generators.outage_mask,
        "power_law": generators.power_law_mask,
    }
    return by_shape[settings.mask](shape, settings.missing, rng=random)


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
    mimic = table is not None and generators.has_movable_gaps(np.isnan(table))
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
