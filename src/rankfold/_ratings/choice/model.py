"""What users choose, as a filter on the spectrum of who chose what.

Let X hold the strength of each event, with column sums d, and V the leading right singular vectors
of X once its rows and columns are divided by powers of their sums, which for the columns is p.
A user's history x scores

    x diag(d^-p) V diag(gains) Vᵀ diag(d^c).

That is linear in x, so the model holds no user: a known one and a new one are served alike.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from rankfold._models.factor.sparse_rows import SparseRows


@dataclass(frozen=True)
class Strength:
    """How much an event says for its item.

    A rating says the logistic function of its standard score, and is liked if above the `center`.
    With no `scale` the values are counts, which say 1 + log(count), and are all liked.
    """

    center: float = 0.0
    scale: float | None = None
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


@dataclass(frozen=True)
class Recipe:
    """How a user's own events are weighed: by their strength to the power `contrast`, and, where
    they are timed, by half once `memory` later ones have come.
    """

    contrast: float = 1.0
    memory: float = math.inf

    def weights(self, strengths: SparseRows, timed: bool) -> np.ndarray:
        weights = strengths.values**self.contrast
        if timed and self.memory < math.inf:
            ends = np.repeat(strengths.starts[1:], strengths.lengths())
            weights *= self.memory / (self.memory + ends - np.arange(1, len(ends) + 1))
        return weights


@dataclass(frozen=True, eq=False)
class ChoiceModel:
    """The fitted parameters, in single precision.

    Attributes
    ----------
    vectors, inputs, gains
        diag(d^c) V; d^(-p-c), which turns those into what an event adds to a user; the filter.
    prior
        What an average event adds. Every user starts from one, so an empty history has a score.
    liking
        With ratings: what one standard deviation of predicted rating adds to a score.
    """

    vectors: np.ndarray
    inputs: np.ndarray
    gains: np.ndarray
    prior: np.ndarray
    recipe: Recipe
    liking: float = 0.0

    @property
    def rank(self) -> int:
        return len(self.gains)

    def summed(self, strengths: SparseRows, timed: bool) -> np.ndarray:
        """Each history in the model's basis. One that is `timed` has its latest event last."""
        weights = self.recipe.weights(strengths, timed) * self.inputs[strengths.indices]
        return replace(strengths, values=weights).times(self.vectors) + self.prior

    def users(self, strengths: SparseRows, timed: bool) -> np.ndarray:
        """Vectors of unit length, whose products with `vectors` are the scores."""
        users = self.summed(strengths, timed) * self.gains
        return users / np.sqrt(np.vecdot(users, users) + 1e-30)[:, np.newaxis]
