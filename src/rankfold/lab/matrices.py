"""Low-rank matrices, and gross errors to add to them."""

import numpy as np

from rankfold._core.settings import check_choice, check_count, check_number, check_rng
from rankfold.lab.masks import Seed, Shape, block_mask, check_shape, uniform_mask

FACTORS = ("uniform", "normal")
CORRUPTIONS = ("random", "clustered", "rows")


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
