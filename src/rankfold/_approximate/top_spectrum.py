"""The rank of a large matrix from the top of its spectrum, in a dozen thin products.

In turn, the noise of rows and columns is equalised by what the components found so far leave,
and a short Krylov search looks for more. Once the rest is white, its whole spectrum is known
without being computed (Marchenko and Pastur), and so is ScreeNOT's cut (Gavish and Donoho). At
the aspect ratio β, and in units of the noise's mean squared singular value, that is

    t² = 2 (β + 1) + 8 β / (β + 1 + √(β² + 14 β + 1)).
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from rankfold._approximate.threshold import NEARLY_WHITE, RankChoice, RankEstimate, clear_of_noise
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks

_BLOCK = 16
# The cut is a third or more above the noise in squared value. Each Krylov step then gains a factor
# of nine on the noise, so these bring out a component that a random start holds 1e-5 of.
_STEPS = 6
# Weights have settled when a pass moves their logarithms by less than this.
_SETTLED, _MOST_PASSES = 0.1, 5
# Below this short side, a whole spectrum takes less time than the calls made here.
_NARROWEST = 256


def estimate_from_top(Y: Any) -> RankEstimate | None:
    """None where the tall Y needs its whole spectrum, or that would be as quick."""
    m, n = Y.shape
    # Half the cost of a whole spectrum, counted in vectors multiplied by YᵀY.
    budget = n * (1 + 5 * n / m) / 2
    if n < _NARROWEST or budget < 3 * _STEPS * _BLOCK:
        return None
    equalised, width, thorough = _Equalised(Y), _BLOCK, False
    V, squares = np.empty((n, 0)), np.empty(0)
    while 4 * (found := V.shape[1]) < n:
        steps = _STEPS if thorough else _STEPS // 2
        if (budget := budget - width * steps - 3 * found) < 0:
            break
        for _ in range(_MOST_PASSES if thorough else 1):
            V, squares, moved = equalised.settle(V, squares)
            if moved < _SETTLED:
                break
        values, vectors, spread = equalised.search(V, width, steps)
        if not (cut := equalised.cut(values, spread if thorough else 0.0)):
            break
        rank, threshold, level = cut
        V, squares = vectors[:, :rank], values[:rank]
        if thorough and rank <= found:
            # Copies of a column leave no noise in each other, so their weights never settle.
            if moved >= _SETTLED or spread > equalised.aspect(rank) + NEARLY_WHITE:
                break
            spectrum = np.sqrt(values[: rank + _BLOCK // 2] / level)
            choice = RankChoice(rank, clear_of_noise(rank), spectrum, threshold**0.5, True)
            return RankEstimate(
                choice, None, equalised.columns, V.view, partial(equalised.unweighted, V)
            )
        # A block sees only as many components of one size as it is wide.
        thorough = rank - found < width
        width = _BLOCK if thorough else 2 * width
    return None


class _Equalised:
    """Z = diag(√rows) Y diag(columns), never formed. `total` is ‖Z‖²."""

    def __init__(self, Y: Any) -> None:
        self.Y, self.rng = Y, np.random.default_rng(0)
        self.rows = map_blocks(lambda block: np.ones((len(block), 1)), [Y], out=allocate(Y, 1))
        self.columns = np.ones(Y.shape[1])
        self.shape: tuple[int, int] = Y.shape

    def settle(self, V: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Weigh each row, then each column, by the noise that the components V leave in it.

        Return the components under the new weights, their squared values, and the most that the
        logarithm of a column's weight moved.
        """
        old = self.columns
        operands = V * old[:, np.newaxis], 1 / squares, old**2
        loadings, gram, sums, m = sum_blocks(
            _weigh_rows, [self.Y, self.rows], *operands, writes=[self.rows]
        )
        self.shape = int(m), int(np.count_nonzero(sums))
        scores, turn = np.linalg.eigh(gram)
        loadings = loadings @ (turn / np.sqrt(np.maximum(scores, 1e-300)))
        noise = _left_out(sums, np.square(loadings).sum(axis=1), np.square(V).sum(axis=1))
        self.columns = np.sqrt(m / np.where(sums > 0, noise, m))
        self.total = sums @ self.columns**2
        V, s, _ = np.linalg.svd(loadings * self.columns[:, np.newaxis], full_matrices=False)
        return V, s**2, float(np.ptp(np.log(self.columns / old)[sums > 0])) if m else 0.0

    def search(self, V: np.ndarray, width: int, steps: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Eigenpairs of ZᵀZ near the top, and the relative variance of its values beyond V."""
        weights = self.columns[:, np.newaxis]

        def times(block: np.ndarray) -> np.ndarray:
            return weights * sum_blocks(_normal, [self.Y, self.rows], weights * block)

        matrix, basis = _krylov(times, V, self.rng.standard_normal((len(V), width)), steps)
        found = V.shape[1]
        # The first two blocks hold what ZᵀZ does to random vectors, which gives two moments.
        probed = matrix[found : found + 2 * width, found : found + width]
        mean = (self.total - np.trace(matrix[:found, :found])) / (self.shape[1] - found)
        spread = (np.sum(probed**2) - np.trace(probed) ** 2 / width) / width / (mean**2 or 1.0)
        values, vectors = np.linalg.eigh(matrix)
        return values[::-1], basis @ vectors[:, ::-1], spread

    def aspect(self, rank: Any) -> Any:
        short, long = sorted(self.shape)
        return (short - rank) / (long - rank)

    def cut(self, values: np.ndarray, spread: float) -> tuple[int, float, float] | None:
        """The rank, its cut in units of the mean squared value of the noise, and that mean.

        None if there is too little noise to measure by subtraction.
        """
        if min(self.shape) < 2 * len(values) or values.sum() > (1 - 1e-10) * self.total:
            return None
        ranks = np.arange(len(values) + 1)
        levels = (self.total - np.append(0, values.cumsum())) / (min(self.shape) - ranks)
        # Noise that is not quite white is taken for white noise that spreads as far.
        beta = np.clip(spread, self.aspect(ranks), self.aspect(ranks) + NEARLY_WHITE)
        cuts = 2 * (beta + 1) + 8 * beta / (beta + 1 + np.sqrt(beta**2 + 14 * beta + 1))
        rank = int(ranks[np.append(True, values > (cuts * levels)[1:])].max())
        return rank, cuts[rank], levels[rank]

    def unweighted(self, V: np.ndarray) -> np.ndarray:
        """The leading right singular vectors of Y, from the components V of Z."""
        V = np.linalg.qr(V / self.columns[:, np.newaxis]).Q
        start = self.rng.standard_normal((len(V), _BLOCK))
        matrix, basis = _krylov(lambda B: sum_blocks(_normal, [self.Y, None], B), V, start, 3)
        return basis @ np.linalg.eigh(matrix).eigenvectors[:, ::-1]


def _krylov(times: Any, V: np.ndarray, start: np.ndarray, steps: int) -> tuple[Any, Any]:
    """An operator's matrix in a basis, which begins with V and goes on as a Krylov space."""
    basis, images, block = V, [], start
    for step in range(steps):
        for _ in range(2):
            block = np.linalg.qr(block - basis @ (basis.T @ block)).Q
        basis = np.hstack([basis, block])
        images.append(times(block if step else basis))
        block = images[-1][:, -start.shape[1] :]
    return basis.T @ np.hstack(images), basis


def _normal(block: Any, weights: Any, V: np.ndarray) -> Any:
    return block.T @ (block @ V if weights is None else weights * (block @ V))


def _weigh_rows(
    block: Any, weights: Any, V: np.ndarray, inverses: np.ndarray, columns: np.ndarray
) -> tuple[Any, ...]:
    scores, squares = block @ V, np.square(block)
    sums, fitted = squares @ columns, np.square(scores)
    noise = _left_out(sums, fitted.sum(axis=1), (weights * fitted) @ inverses)
    weights[...] = np.where(sums > 0, len(V) / np.maximum(noise, 1e-280), 0.0)[:, np.newaxis]
    weighted = weights * scores
    return block.T @ weighted, scores.T @ weighted, weights[:, 0] @ squares, (sums > 0).sum()


def _left_out(squares: Any, fitted: Any, leverage: Any) -> Any:
    """What a row or column would leave unexplained, had it not helped to make the components."""
    left = np.maximum(squares - fitted, 1e-13 * squares)
    return np.minimum(left / np.square(np.maximum(1 - leverage, 1e-6)), squares)
