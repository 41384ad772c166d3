"""Neighbours: the rest of the spectrum, read from the events themselves.

A large, sparse catalogue has more communities than a few hundred singular vectors can hold. With A
the normalised events of `choice.py` and AᵀA = V Λ Vᵀ, what its first k vectors leave out is

    AᵀA − V_k Λ_k V_kᵀ.

A history's product with AᵀA takes two hops: to the users who share an item with it, and on to their
items. With y = x diag(d^-p), the score is

    y [V_k diag(gains) V_kᵀ + w (AᵀA − V_k Λ_k V_kᵀ) / λ_k] diag(d^(c + popularity) q^t),

where w is `weight` times the mean gain. So with flat gains and a weight of 1, the filter is 1 down
to λ_k, and from there falls in proportion to λ. The leading vectors are taken out of AᵀA because
they would count the broadest tastes twice.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from rankfold._core.parameters import Saved
from rankfold._engine.jit import kernel
from rankfold._models.factor.sparse_rows import SparseRows
from rankfold._ratings.choice import ChoiceModel, Choices, as_csr, lengths_of
from rankfold._ratings.top import Scores

# The most vectors that are used beside neighbours: k. More only trade against the weight.
_RANK = 128


@dataclass(frozen=True)
class Blend:
    """The settings that held-out events choose."""

    popularity: Annotated[float, Saved(low=-1, high=1)]
    weight: Annotated[float, Saved(low=0, high=1)]

    def boost(self, choices: Choices) -> np.ndarray:
        """d^popularity, in units of the item of a typical event."""
        logs = np.log(choices.degrees)
        return np.exp(np.float32(self.popularity) * (logs - logs @ choices.shares))


def hop_cost(choices: Choices) -> float:
    """At most how many events the average user's two hops read."""
    X = choices.strengths
    pattern = as_csr(replace(X, values=np.ones_like(X.values)), choices.width)
    reach = pattern @ (X.lengths().astype(np.float32) @ pattern)
    return float(np.minimum(reach, len(X.values)).mean())


class Neighbours:
    """Scores as a `ChoiceModel` does, from one and the `choices` that it was fitted on.

    Nothing is learnt here, so this is made when it is needed. `head` is the first term alone.
    """

    def __init__(self, model: ChoiceModel, blend: Blend, choices: Choices) -> None:
        boost, values = blend.boost(choices), model.values[:_RANK]
        self.head = replace(
            model,
            vectors=model.vectors[:, :_RANK] * boost[:, np.newaxis],
            inputs=model.inputs / boost,
            gains=model.gains[:_RANK],
            prior=model.prior[:_RANK],
        )
        weight = np.float32(blend.weight * self.head.gains.mean() / values[-1])
        self.liking, self._deflation = model.liking, weight * values
        # An item that only its features have placed has no neighbours, and so nothing to take out.
        self._unchosen = np.flatnonzero(choices.sums == 0)
        self.vectors, self._placed = self.head.vectors, self.head.vectors[self._unchosen]

        X, users = choices.strengths, choices.strengths.keys()
        by_item = choices.degrees ** (-2 * model.powers[1])
        first = X.values * (choices.activity ** (-2 * model.powers[0]))[users] * by_item[X.indices]
        self._by_item = SparseRows.group(X.indices, users, first, choices.width)
        self._by_user = replace(
            X, values=X.values * (weight * by_item / self.head.inputs)[X.indices]
        )

    def query(self, strengths: SparseRows, timed: Any) -> tuple[np.ndarray, Scores]:
        """The users' vectors, and the term to add to their products with `vectors`."""
        head = self.head
        summed = head.summed(strengths, timed)
        lengths = lengths_of(summed * head.gains)
        leading = (summed - head.prior) * self._deflation / lengths
        weights = head.recipe.weights(strengths, timed) / lengths[:, 0].repeat(strengths.lengths())

        def hops(block: slice) -> np.ndarray:
            starts = strengths.starts[block.start : block.stop + 1]
            out = np.zeros((len(starts) - 1, len(self.vectors)), np.float32)
            first, second = self._by_item, self._by_user
            _two_hops(
                (starts, strengths.indices, weights),
                (first.starts, first.indices, first.values),
                (second.starts, second.indices, second.values),
                np.zeros(len(second), np.float32),
                out,
            )
            out[:, self._unchosen] = leading[block] @ self._placed.T
            return out

        return summed * head.gains / lengths - leading, hops


@kernel
def _two_hops(
    histories: Any, by_item: Any, by_user: Any, likeness: np.ndarray, out: np.ndarray
) -> None:
    """out += histories @ by_item @ by_user, each as (starts, indices, values).

    `likeness` has a zero for each user, before and after.
    """
    starts, items, weights = histories
    item_starts, users, of_users = by_item
    user_starts, others, of_others = by_user
    # Unsigned positions spare the test for a negative index.
    for row in range(len(out)):
        own, scores = range(starts[row], starts[row + 1]), out[row]
        for cell in own:
            item, weight = items[cell], weights[cell]
            for link in range(np.uint64(item_starts[item]), np.uint64(item_starts[item + 1])):
                likeness[np.uint32(users[link])] += weight * of_users[link]
        # Meeting the same users again costs less than a scan of them all.
        for cell in own:
            for user in users[item_starts[items[cell]] : item_starts[items[cell] + 1]]:
                weight, likeness[user] = likeness[user], 0
                stop = user_starts[user + (weight != 0)]
                for link in range(np.uint64(user_starts[user]), np.uint64(stop)):
                    scores[np.uint32(others[link])] += weight * of_others[link]
