"""What users choose, by spectral collaborative filtering: a filter on the spectrum of the events.

Let X hold the strength of each event, with column sums d, and V the leading right singular vectors
of X once its rows and columns are divided by powers of their sums, which for the columns is p.
A user's history x scores

    x diag(d^-p) V diag(gains) Vᵀ diag(d^c q^t),

where q is each item's share of the latest events over its share of all, or 1 without times.
That is linear in x, so the model holds no user: a known one and a new one are served alike.

V comes from subspace iteration. `svd` would prove each of hundreds of vectors, most of them in a
flat part of the spectrum where any basis filters as well as another. Only their span is needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.parameters import POSITIVE, Saved
from rankfold._core.settings import check_memory
from rankfold._engine.linalg import combine, inner, whitener
from rankfold._models.cells import Cells
from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.ratings import times_of

# A step that adds less than this share to the energy in the basis is the last.
TOLERANCE = 0.03
# Directions with less than this share of the largest one's energy are lost in single precision.
_ROUNDING = 2e-6
# Each user and item is given this share of the average one's events on top of its own.
_PADDING = 0.1
# The share of the events that are recent.
_RECENT = 0.1

_BANDS = 16
RIDGES = 2.0 ** np.arange(1, -11, -1)
POPULARITIES = np.arange(1, 15) / 10
LIKINGS = np.append(0, 2.0 ** np.arange(-3, 8))
TRENDS = np.arange(7) / 4


@dataclass(frozen=True)
class Strength:
    """How much an event says for its item.

    A rating says the logistic function of its standard score, and is liked if above the `center`.
    With no `scale` the values are counts, which say 1 + log(count), and are all liked.
    """

    center: float = 0.0
    scale: Annotated[float | None, Saved(low=POSITIVE)] = None
    # The value of an item that a new user is only said to have liked.
    of_a_like: float = 1.0

    @classmethod
    def of_ratings(cls, mean: float, deviation: float, extremes: tuple[float, float]) -> Strength:
        low, high = extremes
        center = mean if low < high else low - deviation
        return cls(center, deviation, min(mean + deviation, high))

    def of(self, values: np.ndarray) -> np.ndarray:
        if self.scale is None:
            return (np.log(np.maximum(values, 1), dtype=np.float32) + 1) * (values > 0)
        scores = ((values - self.center) / self.scale).astype(np.float32, copy=False)
        return 1 / (1 + np.exp(-np.clip(scores, -30, 30)))

    def liked(self, values: np.ndarray) -> np.ndarray:
        return values > self.center


@dataclass(frozen=True, eq=False)
class Choices:
    """The strength of each event, by user, and whether it is `liked`.

    If `timed`, each user's events are in order. `times` are empty where they are not known.
    """

    strengths: SparseRows
    liked: np.ndarray
    times: np.ndarray
    width: int
    timed: bool

    @classmethod
    def of(cls, cells: Cells, strength: Strength, timed: bool) -> Choices:
        """`cells` are sorted by user."""
        m, n = cells.shape
        strengths = SparseRows.group(cells.rows, cells.columns, strength.of(cells.values), m)
        return cls(strengths, strength.liked(cells.values), times_of(cells), n, timed)

    def where(self, kept: np.ndarray) -> Choices:
        strengths, times = self.strengths.where(kept), self.times[kept[: len(self.times)]]
        return replace(self, strengths=strengths, liked=self.liked[kept], times=times)

    @cached_property
    def sums(self) -> np.ndarray:
        return np.ones(len(self.strengths), np.float32) @ as_csr(self.strengths, self.width)

    @cached_property
    def degrees(self) -> np.ndarray:
        """d: the items' sums, padded."""
        return _padded(self.sums)

    @cached_property
    def shares(self) -> np.ndarray:
        return self.sums / (self.sums.sum() + 1e-30)

    @cached_property
    def activity(self) -> np.ndarray:
        """The users' sums, padded."""
        return _padded(as_csr(self.strengths, self.width) @ np.ones(self.width, np.float32))

    @cached_property
    def recent(self) -> Choices:
        """The latest events, by the calendar. Without times, all are."""
        if not len(self.times):
            return self
        return self.where(self.times >= np.quantile(self.times, 1 - _RECENT))

    @cached_property
    def trends(self) -> np.ndarray:
        """q. Padding draws it towards 1 for an item of few events."""
        recent = self.recent.degrees
        return recent / recent.sum() / (self.degrees / self.degrees.sum())


def as_csr(X: SparseRows, width: int) -> Any:
    """It shares the arrays, which SciPy does only if its two kinds of index have one type."""
    from scipy.sparse import csr_array

    starts = X.starts.astype(np.int32 if len(X.values) < 2**31 else np.int64)
    return csr_array((X.values, X.indices, starts), (len(X), width))


def _padded(sums: np.ndarray) -> np.ndarray:
    """Unpadded, each island of a few users and items would make a leading component of its own."""
    return sums + np.float32(_PADDING * sums.sum() / max(np.count_nonzero(sums), 1) + 1e-20)


@dataclass(frozen=True)
class Recipe:
    """How a user's own events are weighed: by their strength to the power `contrast`, and, where
    they are timed, by half once `memory` later ones have come.
    """

    contrast: Annotated[float, Saved(low=0, high=10)] = 1.0
    memory: Annotated[float, Saved(low=POSITIVE, allow="inf")] = math.inf

    def weights(self, strengths: SparseRows, timed: Any) -> np.ndarray:
        """`timed` says whether the events are in order: for all the users, or for each."""
        weights = strengths.values**self.contrast
        if self.memory < math.inf:
            lengths = strengths.lengths()
            later = np.repeat(strengths.starts[1:], lengths) - np.arange(1, len(weights) + 1)
            weights /= 1 + later * np.repeat(np.full(len(lengths), timed), lengths) / self.memory
        return weights


@dataclass(frozen=True, eq=False)
class ChoiceModel:
    """The fitted parameters, in single precision.

    Attributes
    ----------
    vectors, inputs, gains
        diag(d^c q^t) V; what turns those into what an event adds to a user; the filter.
    prior
        What an average event adds. Every user starts from one, so an empty history has a score.
    liking
        With ratings: what one standard deviation of predicted rating adds to a score.
    powers, popularity, trend, values
        Those of the users' sums and p; c + 1 − p; t; and the squared singular values. Only
        neighbours and updates need them, and a model from format 2 has no `values`.
    """

    vectors: Annotated[np.ndarray, Saved("n k", dtype="float32")]
    inputs: Annotated[np.ndarray, Saved("n", 0, dtype="float32")]
    gains: Annotated[np.ndarray, Saved("k", 0, 1, dtype="float32")]
    prior: Annotated[np.ndarray, Saved("k", dtype="float32")]
    recipe: Recipe
    liking: Annotated[float, Saved(low=0, high=1e6)] = 0.0
    powers: Annotated[tuple[float, float], Saved(low=0, high=1)] = (0.0, 0.0)
    popularity: Annotated[float, Saved(low=0, high=2)] = 0.0
    trend: Annotated[float, Saved(low=0, high=2)] = 0.0
    values: Annotated[np.ndarray, Saved("*", POSITIVE, dtype="float32")] = field(
        default_factory=partial(np.empty, 0, np.float32)
    )

    @property
    def rank(self) -> int:
        return len(self.gains)

    def summed(self, strengths: SparseRows, timed: Any) -> np.ndarray:
        """Each history in the model's basis. One that is `timed` has its latest event last."""
        items = strengths.indices
        weights = self.recipe.weights(strengths, timed) * self.inputs.take(items)
        if len(strengths) == 1:
            # A live service asks for one user, for whom a kernel's set-up outlasts the sum.
            return (weights @ self.vectors.take(items, axis=0) + self.prior)[np.newaxis]
        return replace(strengths, values=weights).times(self.vectors) + self.prior

    def query(self, strengths: SparseRows, timed: Any) -> tuple[np.ndarray, None]:
        """Vectors of unit length, whose products with `vectors` are the whole scores."""
        users = self.summed(strengths, timed) * self.gains
        return users / lengths_of(users), None


def lengths_of(vectors: np.ndarray) -> np.ndarray:
    """As a column, and never zero."""
    return np.sqrt(np.vecdot(vectors, vectors) + 1e-30)[:, np.newaxis]


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """Falling squared singular values, with their vectors on the items and on the shorter side."""

    values: np.ndarray
    vectors: np.ndarray
    short: np.ndarray


class Graph:
    """The strengths of events, with each user's and item's divided by `powers` of their sums."""

    def __init__(self, choices: Choices, powers: tuple[float, float]) -> None:
        self.choices, self.powers, self.inputs = choices, powers, choices.degrees ** -powers[1]

    def normalised(self) -> SparseRows:
        """A."""
        X = self.choices.strengths
        values = X.values * np.repeat(self.choices.activity ** -self.powers[0], X.lengths())
        values *= self.inputs[X.indices]
        return replace(X, values=values)

    @cached_property
    def _matrix(self) -> Any:
        from rankfold._approximate.sparse import Sparse

        return Sparse(as_csr(self.normalised(), self.choices.width), center=False, units=None)

    def step(self, V: np.ndarray) -> Eigenpairs:
        """One step from vectors on the items: the spectrum of A, projected on the span of A V."""
        A = self.normalised()
        Z = A.times(V)
        whiten = whitener(inner(Z, Z), _ROUNDING)
        Y = SparseRows.group(A.indices, A.keys(), A.values, len(V)).times(Z)
        values, turn = _leading(whiten.T @ inner(Y, Y) @ whiten)
        vectors = combine(Y, whiten @ turn)
        return Eigenpairs(values, vectors, vectors)

    def spectrum(
        self, rank: int, start: np.ndarray | None, monitor: Monitor, rng: np.random.Generator
    ) -> Eigenpairs:
        """`start` holds vectors on the shorter side. Random ones make up their number."""
        A, (long, short) = self._matrix, self._matrix.shape
        rank = min(rank, short)
        job = f"Fitting {rank:,} factors of what users choose"
        check_memory(rank * (16.0 * short + 12.0 * long * A.transposed), job, "Give a lower rank.")
        Y = rng.standard_normal((short, rank), np.float32)
        if start is not None:
            Y[:, : start.shape[1]] = start[:, :rank]
        energy = 0.0
        while True:
            Q = combine(Y, whitener(inner(Y, Y), _ROUNDING), out=Y)
            Y = A.quick_normal(Q)
            quotients = np.einsum("ij,ij->j", Q, Y)
            # The first component is popularity, which is found at once and would drown the rest.
            before, energy = energy, float(quotients.sum() - quotients.max() * (rank > 1))
            if not next(monitor.steps(), 0):
                break
            monitor.record(gain := 1 - before / energy if energy > 0 else 0)
            if gain < TOLERANCE or rank == short:
                break
            # A shift by half the least value halves what lies under it, and so hastens its decay.
            Q *= quotients.min() / 2
            Y -= Q
        # Nyström's approximation, Y (QᵀY)⁻¹ Yᵀ, is half a step ahead of Rayleigh and Ritz's.
        # A faint shift keeps it stable where the matrix has fewer directions than the basis.
        Y += 5 * _ROUNDING * quotients.max() * Q
        B = combine(Y, whitener(inner(Q, Y), _ROUNDING), out=Y)
        values, turn = _leading(inner(B, B))
        vectors = basis = combine(B, turn)
        if A.transposed:
            # The kernel takes a panel in the precision of the matrix.
            vectors = A.times((basis / np.sqrt(values)).astype(np.float32)).astype(np.float32)
        return Eigenpairs(values * A.scale**2, vectors, basis)


def _leading(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From BᵀB: B's squared singular values, and what turns B into its left singular vectors."""
    values, turn = np.linalg.eigh(gram)
    count = max(np.count_nonzero(values > 10 * _ROUNDING * values[-1]), 1)
    values = np.maximum(values[::-1][:count], 1e-30)
    return values, turn[:, ::-1][:, :count] / np.sqrt(values)


class Setting(NamedTuple):
    """Places on five ladders.

    The first `bands` are kept. A band whose squared singular values lie e above those left out has
    the gain e / (e + `ridge`). An item's score grows as its events to the power `popularity`, with
    its predicted rating by `liking`, and as its recent rise to the power `trend`.
    """

    bands: int = _BANDS
    ridge: int = 4
    popularity: int = 6
    liking: int = 0
    trend: int = 0


@dataclass(frozen=True, eq=False)
class Family:
    """The models that one spectrum gives. Band b runs from `edges[b]` to `edges[b + 1]`."""

    graph: Graph
    spectrum: Eigenpairs
    recipe: Recipe = Recipe()

    @cached_property
    def edges(self) -> np.ndarray:
        """Even steps in the logarithms of the value and of its place, so that a gap is an edge."""
        values = self.spectrum.values
        if len(values) <= _BANDS:
            return np.arange(len(values) + 1)
        # The first value is often far from the rest.
        falls = np.log(values[1] / values[1:])
        places = np.log(np.arange(1, len(values)) + 3.0)
        way = falls / (falls[-1] + 1e-9) + (places - places[0]) / (places[-1] - places[0])
        inside = 1 + way.searchsorted(np.linspace(0, way[-1], _BANDS)[:-1])
        return np.unique([0, *inside, len(values)])

    @cached_property
    def gap(self) -> int:
        """The number of bands above the widest gap in the spectrum, or 0 if it falls smoothly."""
        values, inside = self.spectrum.values, self.edges[2:-1]
        # Under a power law with exponent a, each of these is about a, which is seldom over 1.
        falls = inside * np.log(values[inside - 1] / values[inside])
        return 2 + int(falls.argmax()) if (falls > 2).any() else 0

    def gains(self, setting: Setting) -> np.ndarray:
        """One for each band."""
        values, edges = np.append(self.spectrum.values, 0), self.edges
        means = np.add.reduceat(values[:-1], edges[:-1]) / np.diff(edges)
        excess = np.maximum(means - values[self.rank(setting)], 1e-6 * values[0])
        gains = excess / (excess + RIDGES[setting.ridge] * values[0])
        return (gains / gains[0] * (np.arange(len(gains)) < setting.bands)).astype(np.float32)

    def rank(self, setting: Setting) -> int:
        return int(self.edges[min(setting.bands, len(self.edges) - 1)])

    def boost(self, setting: Setting) -> np.ndarray:
        """d^c q^t, scaled so that the vector of a typical event's item has entries of about 1."""
        return self._boosts(float(POPULARITIES[setting.popularity]), float(TRENDS[setting.trend]))

    @cached_property
    def _boosts(self) -> Callable[[float, float], np.ndarray]:
        return cache(partial(_boost, self.graph, self._energies))

    def filter(self, setting: Setting) -> np.ndarray:
        """The gain of each component that is kept."""
        return np.repeat(self.gains(setting), np.diff(self.edges))[: self.rank(setting)]

    def model(self, setting: Setting) -> ChoiceModel:
        ladders = LIKINGS[setting.liking], POPULARITIES[setting.popularity], TRENDS[setting.trend]
        return self._model(self.filter(setting), *map(float, ladders))

    def like(self, other: ChoiceModel) -> ChoiceModel:
        """With the settings of a model that was tuned on another spectrum."""
        return self._model(other.gains, other.liking, other.popularity, other.trend)

    def _model(
        self, gains: np.ndarray, liking: float, popularity: float, trend: float
    ) -> ChoiceModel:
        graph, boost = self.graph, self._boosts(popularity, trend)
        vectors = self.spectrum.vectors[:, : len(gains)] * boost[:, np.newaxis]
        kept = slice(vectors.shape[1])
        parts = vectors, graph.inputs / boost, gains[kept], self._prior[kept], self.recipe
        values = self.spectrum.values[kept].astype(np.float32)
        return ChoiceModel(*parts, liking, graph.powers, popularity, trend, values)

    def summed(self, strengths: SparseRows, timed: bool) -> np.ndarray:
        """Some histories, in the whole basis."""
        inputs, V = self.graph.inputs, self.spectrum.vectors
        return ChoiceModel(V, inputs, V[0], self._prior, self.recipe).summed(strengths, timed)

    @cached_property
    def _prior(self) -> np.ndarray:
        graph = self.graph
        return (graph.inputs * graph.choices.shares) @ self.spectrum.vectors

    @cached_property
    def _energies(self) -> np.ndarray:
        V = self.spectrum.vectors
        return np.vecdot(V, V) / V.shape[1] * self.graph.choices.shares


def _boost(graph: Graph, energies: np.ndarray, popularity: float, trend: float) -> np.ndarray:
    # The first singular vector already grows as d^(1 - p).
    exponent = popularity - (1 - graph.powers[1])
    d, q = graph.choices.degrees, graph.choices.trends
    boost = (d / d.max()) ** np.float32(exponent) * q**trend
    return boost / np.sqrt(energies @ boost**2 + 1e-30)
