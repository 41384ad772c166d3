"""From the scatter, which weighs wild rows down, to the covariance of the data.

Under Student's law the two differ only by a factor, and the scatter is by far the more precise.
Real data is not quite so: a market has heavier tails than its stocks' own moves, and some stocks
jump. So the scatter gives the shape, and the plain moments correct what they measure well.
"""

from __future__ import annotations

import math

import numpy as np

from rankfold._models.student.em import Scatter, Shrinkage, Spectrum, weighted_moments
from rankfold._models.student.gaps import Filled

# Chosen on the panels of the risk benchmark, whose portfolios still exceed their forecasts.
_MARGIN, _MOST_MARGIN = 3.0, 0.3
# No variance is more than this many times its plain one.
_MOST_EXCESS = 4.0


def data_covariance(
    seen: Filled, observed: np.ndarray, prior: Shrinkage, scatter: Scatter,
    weights: np.ndarray, support: np.ndarray, smooth: np.ndarray,
) -> Scatter:  # fmt: skip
    """The covariance of the rows in `support`. The `smooth` columns share their wild rows."""
    seen.filled[~support] = 0
    fit = _blend(prior, scatter, seen, weights, support)
    spread = fit.spectrum.spread
    unit = np.where(spread > 0, spread, np.inf)
    X, shown = seen.filled[support], observed[support]
    X += scatter.mean - fit.mean
    X /= unit
    counts = np.maximum(np.count_nonzero(shown, axis=0), 1)
    R = fit.matrix / unit / unit[:, np.newaxis]
    # What the other columns leave unexplained. Changes in proportion to it spare thin directions.
    own = 1 / fit.precision.diagonal()
    own *= prior.is_real(fit, own) / unit**2
    widened, evened = _factors(X, own / counts, fit.spectrum)
    R += widened
    squares = np.square(X, out=X)
    squares *= shown
    plain = squares.sum(axis=0) / counts
    most = np.where(2 * counts > len(X), _MOST_EXCESS * plain + prior.blur / unit**2, np.inf)
    if smooth.any():
        part = slice(None) if smooth.all() else smooth
        plain[part] = _variances(squares[:, part], shown[:, part], R.diagonal()[part])
    lacking = (plain - R.diagonal()).clip(0)
    R += np.diag(lacking * np.minimum(2 * own, 1)) + evened
    # A few wild rows widen every column alike, which one that is well observed can refute.
    spread = spread * np.sqrt(
        np.divide(most, R.diagonal(), np.ones(len(R)), where=R.diagonal() > most)
    )
    matrix = spread[:, np.newaxis] * R * spread - prior.blur * np.eye(len(R))
    return prior.scatter(fit.mean, matrix, fit.df, fit.spectrum)


def _blend(
    prior: Shrinkage, scatter: Scatter, seen: Filled, weights: np.ndarray, support: np.ndarray
) -> Scatter:
    """Mix in the plain covariance, by the James-Stein rule for the difference between the two."""
    Y = seen.filled @ scatter.whitener.T
    lengths, count = np.einsum("ij,ij->i", Y, Y), int(support.sum())
    if not weights @ lengths > 0:
        return prior.maximise(scatter, weighted_moments(seen, weights))
    factor = lengths.sum() / (weights @ lengths)
    excess = support - factor * weights
    difference, noise = np.sum(((Y.T * excess) @ Y) ** 2), np.sum((excess * lengths) ** 2)
    weights = factor * weights + (1 - noise / difference if difference > noise else 0) * excess
    size = (weights @ lengths) ** 2 / np.sum((weights * lengths) ** 2)
    # The lengths of Gaussian rows vary too, and they count in full.
    size = min(size * (1 + 2 / Y.shape[1]), count)
    moments = weighted_moments(seen._replace(covariances=factor * seen.covariances), weights)
    return prior.maximise(scatter, moments, size)


def _factors(
    X: np.ndarray, noise: np.ndarray, spectrum: Spectrum
) -> tuple[np.ndarray | float, np.ndarray | float]:
    """Two additions to the correlations: one gives each factor its plain variance, and one evens
    the first out.

    Sampling `noise` spreads the first factor's loadings apart, so that a portfolio seems able to
    hedge it away: the dispersion bias of Goldberg, Papanicolaou and Shkolnik. They are drawn back
    towards their mean, by the James-Stein rule.
    """
    if not (loadings := spectrum.loadings()).size:
        return 0.0, 0.0
    lengths, moves = np.sum(loadings**2, axis=0), (X @ loadings) ** 2
    gains = (moves.mean(axis=0) / lengths / spectrum.seen[-len(lengths) :] - 1).clip(0)
    first, market = loadings[:, -1] * math.sqrt(1 + gains[-1]), moves[:, -1]
    # A slope is less sure where large moves of the factor come with large errors.
    errors = np.einsum("ij,ij->i", X, X)
    errors -= market / lengths[-1]
    excess = np.mean(market * errors) / max(market.mean() * errors.mean(), 1e-9)
    noise = max(excess, 1) * (1 + gains[-1]) * noise
    real = max(first.var() - np.median(noise), 1e-12)
    evened = first + noise / (noise + real) * (first.mean() - first)
    return (loadings * gains) @ loadings.T, np.outer(evened, evened) - np.outer(first, first)


def _variances(squares: np.ndarray, shown: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Each column's plain variance, allowing for how wild the rows are in which it is shown.

    Where columns jump by themselves, few have shown their largest jump. An optimiser leans on
    those that have shown least, the more so the more it has to choose from. So the variances then
    gain a margin of standard errors, which grows as √(p/n).
    """
    (n, p), shown = shown.shape, shown.astype(float)
    wildness = squares.sum(axis=1) / np.maximum(shown @ fitted, 1e-100)
    totals, sums = np.maximum(wildness @ shown, 1e-100), squares.sum(axis=0)
    # The squared relative error of a variance without jumps, and as it is.
    calm = np.maximum(2 * (wildness**2 @ shown) / totals**2, 1e-100)
    unit = np.maximum(sums, 1e-100)
    errors = np.einsum("ij,ij->j", squares, squares) / unit**2
    errors = (errors - 2 * (wildness @ squares) / (unit * totals) + calm / 2).clip(0) * (sums > 0)
    jumps = np.clip(2 * (np.mean(errors / calm) - 1), 0, 1)
    margin = jumps * min(_MARGIN * math.sqrt(p / n * errors.mean()), _MOST_MARGIN)
    return wildness.mean() * sums / totals * (1 + margin)
