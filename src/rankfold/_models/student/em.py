"""The one EM for Student's law, with gaps, and with outlying cells set aside as gaps.

    E   fill each gap, and weigh each row by (df + cells) / (df + squared distance)
    M   take the weighted mean and scatter, and add the covariances of the fills

(Little's and Liu and Rubin's algorithm.) A plain scatter overfits, so the M-step has a prior:
`Ridge` where held-out cells can choose its strength, and `Shrinkage` where none do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from rankfold._core.convergence import Monitor
from rankfold._core.parameters import Saved
from rankfold._engine.blocks import sum_blocks
from rankfold._engine.threads import run
from rankfold._models.protocols import Observed
from rankfold._models.student.gaps import Filled
from rankfold._models.student.mixture import DF, Conditional, Mixture, Moments, inverse
from rankfold._stats.anderson import Anderson
from rankfold._stats.shrinkage import shrink_spectrum

# EM ends when a step is this share of the sampling error.
TOLERANCE = 0.05
# Past this many rows, other errors outweigh that of sampling.
_MANY_ROWS = 10_000
# Anderson mixing remembers so many steps, and changes a deviation by at most this factor.
_REMEMBERED, _BOLDEST = 4, 1.5
_PATIENCE = 6
# Below this many multiplications, a step is over before a second thread has started.
_THREAD_WORK = 1e6
# The variance of a level that is left free, beside cells of variance one.
FREE_LEVEL = 10.0
_PSEUDO_ROWS = 3
# A start must not look like an exact fit, which EM could never leave.
_LEAST_START = 0.05

# Each row's weight, from its squared distance and its number of cells, in place of Student's.
Weigh = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Prior(Protocol):
    def maximise(self, law: Any, moments: Moments) -> Any:
        """The M-step: the law that follows `law`."""


def step(
    law: Any, rows: Any, prior: Prior, weigh: Weigh | None = None, cut: float = math.inf
) -> tuple[Any, Moments]:
    """The next law, and the moments that it was fitted to. Cells beyond `cut` count as gaps.

    Several mixtures go in step, each with its own `rows` from a list.
    """
    if cut < math.inf:
        rows = rows.without(~law.condition(rows).residuals(cut).kept)
    if weigh is None:
        moments = expect(law, rows)
    else:
        seen = law.condition(rows).distances(covariances=True)
        moments = weighted_moments(seen, weigh(seen.squares, seen.counts))
    return prior.maximise(law, moments), moments


def expect(laws: Mixture, rows: Sequence[Observed]) -> Moments:
    """The E-step of several mixtures, each on its own rows."""
    parts: list[Any] = [None] * len(rows)

    def one(copy: int) -> None:
        parts[copy] = laws[copy].condition(rows[copy]).moments()

    each_run(one, laws, rows[0])
    return Moments(*map(np.array, zip(*parts, strict=True)))


def each_run(task: Callable[[int], None], laws: Mixture, rows: Observed) -> None:
    """Do a task for each of several mixtures, on threads if such rows are worth them."""
    if rows.values.size * laws.means.size > _THREAD_WORK:
        run(task, len(laws.means))
    else:
        for copy in range(len(laws.means)):
            task(copy)


def weighted_moments(seen: Filled, weights: np.ndarray) -> Moments:
    """The moments of one component, for rows with these weights. An empty row has none."""

    def in_block(block: np.ndarray, weights: np.ndarray) -> np.ndarray:
        rows = np.ones((len(block), block.shape[1] + 1))
        np.add(block, seen.mean, out=rows[:, :-1])
        rows *= np.sqrt(weights)[:, np.newaxis]
        return rows.T @ rows

    weights = weights * (seen.counts > 0)
    products = sum_blocks(in_block, [seen.filled, weights], min_rows=max(len(seen.mean), 128))
    count = np.count_nonzero(weights)
    return Moments(
        products, seen.covariances * (count / np.count_nonzero(seen.counts)), np.array(count)
    )


def _centred(moments: Moments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each component's total weight, its mean, and the sum of products about that."""
    products = moments.products
    masses = products[..., -1, -1:] + 1e-9
    means = products[..., -1, :-1] / masses
    return masses, means, products[..., :-1, :-1] - products[..., :-1, -1:] * means[..., None, :]


class Ridge(NamedTuple):
    """So many pseudo-rows whose columns are unrelated.

    Each component also gets half a pseudo-row a column from the covariance pooled over all. With
    `free_level`, a number added to a whole row says nothing about the row.
    """

    rows: Annotated[float, Saved(low=0)]
    free_level: bool = False

    def maximise(self, law: Mixture, moments: Moments) -> Mixture:
        (count, p), (masses, means, scatters) = law.means.shape[-2:], _centred(moments)
        scatters += moments.conditional
        if self.free_level:
            scatters -= scatters.mean(axis=-2, keepdims=True)
            scatters -= scatters.mean(axis=-1, keepdims=True)
        # Columns that the others explain well get less, so that exact relations survive.
        unexplained = law.weights[..., np.newaxis, :] @ (1 / _diagonals(law.precisions))
        shares = unexplained * (p / unexplained.sum(axis=-1, keepdims=True)) + 1e-2
        total = masses.sum(axis=-2, keepdims=True)
        _diagonals(scatters)[...] += (self.rows * shares + 1e-10 * total) / count
        masses += self.rows / count
        if count > 1:
            pooled = (p / 2 / (total + self.rows))[..., np.newaxis]
            scatters += scatters.sum(axis=-3, keepdims=True) * pooled
            masses += p / 2
        scatters /= masses[..., np.newaxis]
        scatters += FREE_LEVEL * self.free_level
        rows = moments.counts + 1
        return Mixture(rows / rows.sum(axis=-1, keepdims=True), means, *inverse(scatters))


class Earlier(NamedTuple):
    """So many `rows`, known only by the `law` that they gave: the conjugate prior."""

    law: Mixture
    rows: float

    def maximise(self, law: Mixture, moments: Moments) -> Mixture:
        old, (masses, means, scatters) = self.law, _centred(moments)
        earlier = self.rows * old.weights[..., np.newaxis]
        total, step = earlier + masses, means - old.means
        scatters += moments.conditional + earlier[..., np.newaxis] * inverse(old.precisions)[0]
        scatters += (earlier * masses / total * step)[..., np.newaxis] * step[..., np.newaxis, :]
        rows = earlier[..., 0] + moments.counts
        means, scatters = old.means + masses / total * step, scatters / total[..., np.newaxis]
        return Mixture(rows / rows.sum(), means, *inverse(scatters), old.df)


def updated(law: Mixture, rows: Observed, count: float) -> Mixture:
    """EM on new rows beside the `count` that gave the law. The more they are, the more steps."""
    laws, prior = law[np.newaxis], Earlier(law[np.newaxis], count)
    for _ in range(min(math.ceil(4 * len(rows.values) / count), 2 * _PATIENCE)):
        laws = step(laws, [rows], prior)[0]
    return laws[0]


class Spectrum(NamedTuple):
    """The rising eigenvalues of the correlations of `size` rows, as `seen` and as `shrunk`.

    `axes` has a column for each of the last ones. `spread` is what the columns were divided by.
    """

    seen: np.ndarray
    shrunk: np.ndarray
    axes: np.ndarray
    spread: np.ndarray
    size: float

    @property
    def shrinkage(self) -> float:
        """From 0, for none, to 1."""
        return (
            float(np.clip(1 - self.shrunk.std() / self.seen.std(), 0, 1))
            if self.seen.std()
            else 0.0
        )

    @property
    def optimism(self) -> float:
        """The ratio of a new row's squared distance to that of a fitted one."""
        shown, size = self.shrunk > 0, self.size
        ratio = np.mean(self.seen[shown] / self.shrunk[shown]) if shown.any() else 1.0
        # The mean and the variances are fitted too.
        return (size + 2) / max(size - 2, 1) * (size + 1) / size / ratio

    def loadings(self) -> np.ndarray:
        """Of the common factors: the last eigenvectors, past the largest value of pure noise.

        A factor fades in, as a jump would make EM cycle.
        """
        edge = (1 + math.sqrt(len(self.seen) / self.size)) ** 2
        top = self.shrunk[-self.axes.shape[1] :]
        strengths = (top - np.median(self.shrunk)) * (top / edge - 1).clip(0, 1)
        return self.axes[:, strengths > 0] * np.sqrt(strengths[strengths > 0])


@dataclass(frozen=True, eq=False)
class Scatter:
    """One component: a centre and a scatter `matrix`, and the Cholesky `root` of it, floored."""

    mean: np.ndarray
    matrix: np.ndarray
    root: np.ndarray
    df: float
    spectrum: Any = None

    @cached_property
    def deviations(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1)

    @cached_property
    def whitener(self) -> np.ndarray:
        return lapack.dtrtri(self.root.T)[0].T

    @cached_property
    def precision(self) -> np.ndarray:
        return self.whitener.T @ self.whitener

    @cached_property
    def law(self) -> Mixture:
        return Mixture.single(self.mean, self.precision, self.df)

    def condition(self, rows: Observed) -> Conditional:
        return self.law.condition(rows)


class Shrinkage(NamedTuple):
    """Nonlinear shrinkage of the correlations of one component, which needs no tuning.

    `coverage` is the share of each column that is observed. A variance under `resolution` is
    rounding, and `blur` is added to each.
    """

    coverage: np.ndarray
    resolution: float
    blur: np.ndarray | float = 0.0

    def start(self, Z: np.ndarray, weights: np.ndarray, df: float = DF) -> Scatter:
        """From each pair's own rows, roughly: exact for late starts, and too small otherwise.

        Z is centred, with 0 in its gaps.
        """
        (m, p), share = Z.shape, np.maximum(self.coverage, 1 / len(Z))
        Z = Z * np.sqrt(weights[:, np.newaxis] / m)
        products = Z.T @ Z
        S, spread = products / np.minimum.outer(share, share), np.sqrt(products.diagonal() / share)
        if m > p / 2:
            values, axes = np.linalg.eigh(_correlation(S, spread))
            root = spread[:, np.newaxis] * axes * np.sqrt(values.clip(_LEAST_START + p / m / 4))
            S = root @ root.T
        else:
            S = (products / np.sqrt(np.outer(share, share)) + np.diag(spread**2)) / 2
        return self.scatter(np.zeros(p), S, df)

    def maximise(self, law: Scatter, moments: Moments, size: float = 0) -> Scatter:
        """The rows are worth `size` equal ones, or by default their number."""
        (_, mean, S), used, p = _centred(moments), int(moments.counts), len(law.mean)
        S, conditional = S / max(used - 1, 1), moments.conditional / used
        size = max((size or used) - 1, 1)
        spread = np.sqrt((S.diagonal() + conditional.diagonal()).clip(0))
        spread[spread**2 * self.coverage <= self.resolution] = 0
        # Only the rows' own part has sampling noise. The fills' covariance is added afterwards.
        R = _correlation(S, spread)
        if p > 2 * used:
            span = np.linalg.qr(R @ np.random.default_rng(0).standard_normal((p, used)))[0]
            values, axes = np.linalg.eigh(span.T @ R @ span)
            values, axes = np.append(np.zeros(p - used), values), span @ axes
        else:
            values, axes = np.linalg.eigh(R)
        shrunk = shrink_spectrum(values, size)
        root = axes * np.sqrt(shrunk[-axes.shape[1] :] - shrunk.min())
        R = root @ root.T + shrunk.min() * np.eye(p)
        spectrum = Spectrum(values, shrunk, axes, spread, size)
        if conditional.any():
            R = self._steady_short_columns(R + _correlation(conditional, spread), spectrum)
        return self.scatter(mean, spread[:, np.newaxis] * R * spread, law.df, spectrum)

    def scatter(
        self, mean: np.ndarray, matrix: np.ndarray, df: float, spectrum: Any = None
    ) -> Scatter:
        matrix[np.diag_indices(len(mean))] += self.blur
        return Scatter(
            mean, matrix, np.linalg.cholesky(matrix + np.diag(self._floor(matrix))), df, spectrum
        )

    def is_real(self, scatter: Scatter, variances: np.ndarray) -> np.ndarray:
        """Whether these variances, one for each column, are more than rounding."""
        return variances > 100 * self._floor(scatter.matrix) + 1e-9 * scatter.matrix.diagonal()

    def _floor(self, matrix: np.ndarray) -> np.ndarray:
        return self.resolution + 1e-13 * len(matrix) * matrix.diagonal()

    def _steady_short_columns(self, R: np.ndarray, spectrum: Spectrum) -> np.ndarray:
        """Draw the correlations of columns with gaps towards those that the common factors give.

        The spectrum is shrunk as suits all the rows. A column that has few of them would still be
        fitted by the others almost exactly, and seem a perfect hedge. So each column gets a few
        pseudo-rows from the factor model for each other column, in proportion to its gaps.
        """
        loadings = spectrum.loadings()
        common = loadings @ loadings.T
        trust = spectrum.size / (spectrum.size + _PSEUDO_ROWS * len(R) * (1 - self.coverage))
        kept = np.outer(trust, trust)
        np.fill_diagonal(kept, 1)
        return common + kept * (R - common)


def converge(
    scatter: Scatter, rows: Observed, prior: Shrinkage, weigh: Weigh, monitor: Monitor,
    tolerance: float = TOLERANCE,
) -> tuple[Scatter, bool]:  # fmt: skip
    """Step to a fixed point, which short columns would make slow without Anderson mixing.

    It is the Cholesky factors that are mixed, so that every mixture is a covariance.
    """
    n, p = rows.values.shape
    unit = math.sqrt(min(n, _MANY_ROWS) / (p * (p + 3) / 2))
    fitted, sizes, mixer = scatter, [math.inf], Anderson(_REMEMBERED)
    for _ in monitor.steps():
        fitted = step(scatter, rows, prior, weigh)[0]
        end = np.column_stack([fitted.root, fitted.mean])
        move = scatter.whitener @ (end - np.column_stack([scatter.root, scatter.mean]))
        sizes.append(size := unit * float(np.linalg.norm(move)))
        monitor.record(size)
        # With very few rows the shrinkage itself is rough, and the steps stop falling early.
        stalled = len(sizes) - np.argmin(sizes) > _PATIENCE and size < 10 * tolerance
        if size <= tolerance or stalled:
            return fitted, True
        mixed = mixer.mix(end, move, restart=size >= 0.98 * sizes[-2])
        change = mixed.diagonal() / end.diagonal()
        tame = mixed is not end and change.min() > 1 / _BOLDEST and change.max() < _BOLDEST
        scatter = Scatter(mixed[:, -1], np.empty(0), mixed[:, :-1], fitted.df) if tame else fitted
    return fitted, False


def _correlation(S: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """A constant column has none, even with itself."""
    inverse = 1 / np.where(spread > 0, spread, np.inf)
    return inverse[:, np.newaxis] * S * inverse


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    """A view, which can be written to."""
    return np.einsum("...ii->...i", matrices)
