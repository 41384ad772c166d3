"""Low-rank matrices, gross errors to add to them, and patterns of missing cells.

Each mask is a boolean matrix, True where a cell is hidden. A pattern gives every cell a priority,
and the highest are hidden, so the count is exact. Adding Gumbel noise to the logarithms of weights
makes that a weighted draw without replacement.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.matrix import check_matrix
from rankfold._core.settings import check_choice, check_count, check_memory, check_number, check_rng

FACTORS = ("uniform", "normal")
CORRUPTIONS = ("random", "clustered", "rows")

Shape = tuple[int, int]
Seed = int | np.random.Generator | None


def low_rank_matrix(
    shape: Shape,
    rank: int,
    *,
    factors: str = "uniform",
    coherence: float = 0.0,
    noise: float = 0.0,
    rng: Seed = 0,
) -> np.ndarray:
    """The product of two random factors, plus Gaussian noise of standard deviation `noise`.

    `factors` have entries that are "uniform" on 0..1 or standard "normal". With `coherence` c,
    the rows of each factor are scaled by 1, 2^-c, 3^-c, ... in random order and brought back to
    their mean square, so that a few rows and columns carry most of the matrix.
    """
    (rows, columns), random = check_shape(shape), check_rng(rng)
    rank = check_count("rank", rank, 1, min(rows, columns))
    uniform = check_choice("factors", factors, FACTORS) == "uniform"
    coherence = check_number("coherence", coherence, ends="[)")
    noise = check_number("noise", noise, ends="[)")

    def factor(side: int) -> np.ndarray:
        entries = random.random((side, rank)) if uniform else random.normal(size=(side, rank))
        weights = (1.0 + random.permutation(side)) ** -coherence
        return entries * (weights / np.sqrt(np.mean(weights**2)))[:, np.newaxis]

    return random.normal(factor(rows) @ factor(columns).T, noise)


def corruption(
    shape: Shape, share: float, *, pattern: str = "random", magnitude: float = 1.0, rng: Seed = 0
) -> np.ndarray:
    """A matrix of errors to add: ±`magnitude`, with random signs, in `share` of the cells.

    `pattern` spreads them at "random", in "clustered" rectangles, or over whole "rows".
    """
    (rows, columns), random = check_shape(shape), check_rng(rng)
    magnitude = check_number("magnitude", magnitude)
    if check_choice("pattern", pattern, CORRUPTIONS) == "rows":
        cells = uniform_mask((rows, 1), share, rng=random)
    else:
        cells = (uniform_mask if pattern == "random" else block_mask)(shape, share, rng=random)
    return np.where(cells, random.choice([-magnitude, magnitude], (rows, columns)), 0.0)


def uniform_mask(shape: Shape, share: float, *, rng: Seed = 0) -> np.ndarray:
    """Hide `share` of the cells, each as likely as any other."""
    return _highest(check_rng(rng).random(check_shape(shape)), share)


def gaussian_mask(
    shape: Shape, share: float, *, center: Any = None, covariance: Any = None, rng: Seed = 0
) -> np.ndarray:
    """Hide `share` of the cells, drawn without replacement under a two-dimensional Gaussian.

    `center` is a (row, column) position, by default the middle. `covariance` is a 2×2 matrix in
    cells squared; by default the standard deviation along each side is a quarter of that side.
    """
    sides = np.array(check_shape(shape))
    if covariance is None:
        covariance = np.diag((sides / 4) ** 2)
    covariance = check_matrix(covariance, gaps=False, name="covariance").values
    symmetric = covariance.shape == (2, 2) and np.allclose(covariance, covariance.T)
    if not symmetric or np.linalg.eigvalsh(covariance)[0] <= 0:
        raise InputError("covariance must be a symmetric, positive definite 2×2 matrix.")
    center = (sides - 1) / 2 if center is None else np.asarray(center, dtype=float)
    if center.shape != (2,) or not np.isfinite(center).all():
        raise InputError("center must be a finite (row, column) position.")
    down, across = np.arange(sides[0])[:, np.newaxis] - center[0], np.arange(sides[1]) - center[1]
    P = np.linalg.inv(covariance)
    distance = P[0, 0] * down**2 + 2 * P[0, 1] * down * across + P[1, 1] * across**2
    return _highest(check_rng(rng).gumbel(-distance / 2), share)


def block_mask(
    shape: Shape, share: float, *, block: Shape | None = None, rng: Seed = 0
) -> np.ndarray:
    """Hide `share` of the cells in whole rectangles, by default a tenth of each side."""
    rows, columns = check_shape(shape)
    height, width = check_shape(block or (max(rows // 10, 1), max(columns // 10, 1)), "block")
    tiles = check_rng(rng).random((rows // height + 1, columns // width + 1))
    return _highest(tiles[np.ix_(np.arange(rows) // height, np.arange(columns) // width)], share)


def late_start_mask(shape: Shape, share: float, *, rng: Seed = 0) -> np.ndarray:
    """Hide `share` of the cells from the tops of columns, like series that start on later dates."""
    rows, columns = check_shape(shape)
    lateness = check_rng(rng).random(columns)
    return _highest(lateness - np.arange(rows)[:, np.newaxis] / rows, share)


def date_mask(shape: Shape, share: float, *, rng: Seed = 0) -> np.ndarray:
    """Hide `share` of the cells in whole rows, like dates on which nothing was recorded."""
    rows, columns = check_shape(shape)
    return _highest(check_rng(rng).random((rows, 1)).repeat(columns, axis=1), share)


def outage_mask(shape: Shape, share: float, *, rng: Seed = 0) -> np.ndarray:
    """Hide `share` of the cells in one run down each column, like sensors that fail for a while."""
    rows, columns = check_shape(shape)
    length = -(-_count(share, rows * columns) // columns)
    since = np.arange(rows)[:, np.newaxis] - check_rng(rng).integers(0, rows - length + 1, columns)
    return _highest(np.where(since < 0, -rows, -since), share)


def power_law_mask(
    shape: Shape, share: float, *, exponent: float = 1.0, rng: Seed = 0
) -> np.ndarray:
    """Hide `share` of the cells, sparing popular rows and columns, as in ratings.

    The cell in the i-th most popular row and j-th most popular column is kept with weight
    (i·j)^-exponent.
    """
    exponent, random = check_number("exponent", exponent, ends="[)"), check_rng(rng)
    rows, columns = (np.log1p(random.permutation(side)) for side in check_shape(shape))
    return _highest(-random.gumbel(-exponent * np.add.outer(rows, columns)), share)


def value_mask(X: Any, share: float, *, strength: float = 4.0, rng: Seed = 0) -> np.ndarray:
    """Hide `share` of the known cells of X, preferring the high values of each column.

    A column's highest value has e^strength times the weight of its lowest. A negative strength
    hides low values instead.
    """
    import pandas as pd

    values = check_matrix(X, gaps=True).values
    strength = check_number("strength", strength, -np.inf)
    known = ~np.isnan(values)
    quantiles = pd.DataFrame(values).rank(pct=True).to_numpy()[known]
    hidden = np.zeros(values.shape, dtype=bool)
    hidden[known] = _highest(check_rng(rng).gumbel(strength * quantiles), share)
    return hidden


def mimic_mask(X: Any, share: float, *, rng: Seed = 0) -> np.ndarray:
    """Hide known cells of X in the pattern of its own gaps, moved down by a random number of rows.

    Runs of gaps stay runs, and columns that go missing together still do. It hides `share` of
    the known cells, or fewer where X has too few gaps for that.
    """
    gaps, random = np.isnan(check_matrix(X, gaps=True).values), check_rng(rng)
    if not has_movable_gaps(gaps):
        raise InputError("There are no gaps to mimic: no column has both values and gaps.")
    limit = _count(share, int((~gaps).sum()))
    # Periodic gaps, such as weekends, can land on each other and hide nothing.
    moved = (np.roll(gaps, shift, axis=0) & ~gaps for shift in random.permutation(len(gaps)))
    hidden = next(filter(np.any, moved))
    cells = np.flatnonzero(hidden)
    hidden.flat[np.roll(cells, random.integers(len(cells)))[limit:]] = False
    return hidden


def has_movable_gaps(gaps: np.ndarray) -> bool:
    """Whether moving the gaps to other rows can hide a known cell."""
    return bool((gaps.any(axis=0) & ~gaps.all(axis=0)).any())


def check_shape(shape: Any, name: str = "shape") -> Shape:
    """Return `shape` as two positive sides, of a matrix that fits in memory."""
    if np.shape(shape) != (2,):
        raise InputError(f"{name} must be (rows, columns), not {shape!r}.")
    rows, columns = (check_count(f"Each side of {name}", side) for side in shape)
    check_memory(32 * rows * columns, f"A {rows:,}×{columns:,} matrix", "Choose a smaller one.")
    return rows, columns


def _count(share: float, cells: int) -> int:
    return round(check_number("share", share, 0, 1, ends="[]") * cells)


def _highest(priority: np.ndarray, share: float) -> np.ndarray:
    # A stable sort breaks ties by position, so the last block of a block mask is still one piece.
    order = np.argsort(-priority, axis=None, kind="stable")
    hidden = np.zeros(priority.shape, dtype=bool)
    hidden.flat[order[: _count(share, priority.size)]] = True
    return hidden
