"""The settings of a trial, and the problem that they and a seed make."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfold._core.settings import check_choice, check_count, check_number
from rankfold._models.cells import Cells
from rankfold._models.factor.determined import Undetermined
from rankfold.lab import masks, matrices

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
        check_count("rank", self.rank, 1, min(masks.check_shape(shape)))
        check_choice("factors", self.factors, matrices.FACTORS)
        check_choice("mask", self.mask, MASKS)
        check_choice("corruption", self.corruption, matrices.CORRUPTIONS)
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
    truth = matrices.low_rank_matrix(
        shape,
        settings.rank,
        factors=settings.factors,
        coherence=settings.coherence,
        rng=for_factors,
    )
    errors = matrices.corruption(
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
            return masks.gaussian_mask(shape, settings.missing, covariance=covariance, rng=random)
        case "value":
            return masks.value_mask(values, settings.missing, rng=random)
        case "mimic":
            return masks.mimic_mask(values, settings.missing, rng=random)
    by_shape = {
        "uniform": masks.uniform_mask,
        "blocks": masks.block_mask,
        "late_start": masks.late_start_mask,
        "dates": masks.date_mask,
        "outages": masks.outage_mask,
        "power_law": masks.power_law_mask,
    }
    return by_shape[settings.mask](shape, settings.missing, rng=random)
