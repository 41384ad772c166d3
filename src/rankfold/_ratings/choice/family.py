"""The models of choices that one factorisation gives, one for each setting of the filter."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from rankfold._ratings.choice.model import ChoiceModel, Recipe
from rankfold._ratings.choice.spectrum import Graph, Spectrum
from rankfold._ratings.choice.trial import Trial

_BANDS = 16
RIDGES = 2.0 ** np.arange(1, -11, -1)
POPULARITIES = np.arange(1, 15) / 10
LIKINGS = np.append(0, 2.0 ** np.arange(-3, 8))


class Setting(NamedTuple):
    """Places on four ladders.

    The first `bands` are kept. A band whose squared singular values lie e above those left out has
    the gain e / (e + `ridge`). An item's score grows as its events to the power `popularity`, and
    with its predicted rating by `liking`.
    """

    bands: int = _BANDS
    ridge: int = 4
    popularity: int = 6
    liking: int = 0


@dataclass(frozen=True, eq=False)
class Family:
    """The models that one spectrum gives. Band b runs from `edges[b]` to `edges[b + 1]`."""

    graph: Graph
    spectrum: Spectrum
    recipe: Recipe = Recipe()  # noqa: RUF009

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
        """d^c, scaled so that the vector of a typical event's item has entries of about 1."""
        return self._boosts(setting.popularity)

    @cached_property
    def _boosts(self) -> Callable[[int], np.ndarray]:
        return cache(partial(_boost, self.graph, self._energies))

    def filter(self, setting: Setting) -> np.ndarray:
        """The gain of each component that is kept."""
        return np.repeat(self.gains(setting), np.diff(self.edges))[: self.rank(setting)]

    def model(self, setting: Setting, gains: np.ndarray | None = None) -> ChoiceModel:
        graph, boost = self.graph, self.boost(setting)
        gains = self.filter(setting) if gains is None else gains
        vectors = self.spectrum.vectors[:, : len(gains)] * boost[:, np.newaxis]
        inputs = graph.inputs / boost
        rank, liking = vectors.shape[1], float(LIKINGS[setting.liking])
        return ChoiceModel(vectors, inputs, gains[:rank], self._prior[:rank], self.recipe, liking)

    def summed(self, trial: Trial) -> np.ndarray:
        """The histories of the users on trial, in the whole basis."""
        inputs, V = self.graph.inputs, self.spectrum.vectors
        plain = ChoiceModel(V, inputs, V[0], self._prior, self.recipe)
        return plain.summed(trial.history, trial.timed)

    @cached_property
    def _prior(self) -> np.ndarray:
        graph = self.graph
        return (graph.inputs * graph.shares) @ self.spectrum.vectors

    @cached_property
    def _energies(self) -> np.ndarray:
        V = self.spectrum.vectors
        return np.vecdot(V, V) / V.shape[1] * self.graph.shares


def _boost(graph: Graph, energies: np.ndarray, popularity: int) -> np.ndarray:
    # The first singular vector already grows as d^(1 - p).
    exponent = float(POPULARITIES[popularity]) - (1 - graph.powers[1])
    boost = (graph.degrees / graph.degrees.max()) ** np.float32(exponent)
    return boost / np.sqrt(energies @ boost**2 + 1e-30)
