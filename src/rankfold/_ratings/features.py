"""Items that nobody has chosen, placed by a ridge regression from features to item vectors.

With Z the centred features of the chosen items and V their vectors, a new item z gets

    mean(V) + z (ZᵀZ + λ I)⁻¹ Zᵀ V,

where λ minimises the generalised cross-validation error, ‖V − Z B‖² / (1 − df / n)². A number's
effect is seldom straight, so beside it Z has a step at each of its quantiles.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rankfold._core.errors import InputError
from rankfold._description.codes import coded
from rankfold._description.description import describe
from rankfold._description.encoding import Encoding
from rankfold._description.table import as_table
from rankfold._description.transform import standard_scale
from rankfold._ratings.predictor import Predictor
from rankfold._ratings.ranker import Ranker
from rankfold._stats.quantiles import column_quantiles

if TYPE_CHECKING:
    import pandas as pd

Fitted = TypeVar("Fitted", Predictor, Ranker)

# For each column of numbers, and for all of them.
_STEPS, _MOST_STEPS = 15, 256
# As shares of the number of chosen items.
_PENALTIES = np.logspace(-4, 2, 25)[:, np.newaxis]


def check_features(given: Any, earlier: pd.DataFrame | None = None) -> pd.DataFrame | None:
    """The `item_features` setting, in memory of its own, and after any `earlier` rows."""
    import pandas as pd

    if given is None:
        return earlier
    if not isinstance(given, pd.DataFrame):
        raise InputError("item_features must be a pandas data frame that is indexed by item.")
    given = given.set_axis(pd.Index(given.index.tolist(), tupleize_cols=False))
    if len(wrong := given.index[given.index.duplicated() | given.index.isna()]):
        raise InputError(
            f"item_features needs one row for each item, but its index has {wrong.tolist()[0]!r} "
            "twice, or as a missing id."
        )
    if earlier is None:
        return given.copy()
    if len(unknown := given.columns.difference(earlier.columns, sort=False)):
        raise InputError(f"The model's item_features have no column labelled {unknown[0]!r}.")
    both = pd.concat([earlier[~earlier.index.isin(given.index)], given])
    # Two sets of categories join as plain values, which might then be read as numbers.
    return both.astype(dict.fromkeys(earlier.select_dtypes("category"), "category"))


def _design_matrix(features: pd.DataFrame) -> np.ndarray:
    """Indicators of levels and of steps, and numbers with the deviation of an even indicator."""
    try:
        table = describe(as_table(features.reset_index(drop=True)), ordered=False)
    except InputError as error:
        raise InputError(
            f"item_features cannot be used. Ids, dates and free text are skipped, unless they are "
            f"categories. With X for the features: {error}"
        ) from None
    description = table.description
    X = np.where(coded(table.values, description.codes), np.nan, table.values)
    X = description.transform.apply(X)
    encoding = Encoding.unscaled(description, X)
    Z, numbers = encoding.encode(X), X[:, encoding.numeric, np.newaxis]
    standard, numeric = standard_scale(Z), encoding.numeric.repeat(encoding.sizes)
    # A gap counts as the average.
    Z = np.nan_to_num((Z - standard.center) / np.where(numeric, 2 * standard.scale, 1))
    shares = np.linspace(0, 1, min(_STEPS, _MOST_STEPS // max(numbers.shape[1], 1)) + 2)[1:-1]
    knots = column_quantiles(X, shares).T[encoding.numeric]
    steps = np.where(np.isnan(numbers), 1 - shares, numbers > knots)
    return np.hstack([Z, steps.reshape(len(Z), -1)])


@dataclass(frozen=True, eq=False)
class Placer:
    """The positions of the items that have features, `chosen` or `new`, and those features."""

    chosen: np.ndarray
    new: np.ndarray
    Z: np.ndarray
    Z_new: np.ndarray

    @classmethod
    def of(cls, features: pd.DataFrame | None, ids: pd.Index, counts: np.ndarray) -> Placer:
        """`counts` are those of the events of the items, whose `ids` include the features' own."""
        if features is None:
            return cls(*[np.empty(0, np.intp)] * 4)
        places = ids.get_indexer(features.index)
        if not (known := counts[places] > 0).any():
            raise InputError(
                "No item of item_features has an event, so nothing shows what the features mean. "
                "Its index must hold the items' ids: use set_index."
            )
        Z = _design_matrix(features)
        Z -= Z[known].mean(axis=0)
        return cls(places[known], places[~known], Z[known], Z[~known])

    def placed(self, vectors: np.ndarray) -> np.ndarray:
        """The items' vectors, with predictions in place of the new ones'."""
        V, Z, n = vectors[self.chosen], self.Z.astype(vectors.dtype), len(self.chosen)
        V -= (mean := V.mean(axis=0))
        values, turn = np.linalg.eigh(self.Z.T @ self.Z)
        moments, ridged = turn.T @ (Z.T @ V), values + n * _PENALTIES
        explained = (2 / ridged - values / ridged**2) @ np.vecdot(moments, moments)
        free = np.maximum(n - 1 - (values / ridged).sum(axis=1), 1e-9)
        best = np.argmin((np.vecdot(V, V).sum(dtype=float) - explained) / free**2)
        found = vectors.copy()
        found[self.new] = mean + self.Z_new @ (turn / ridged[best] @ moments)
        return found

    def place(self, fitted: Fitted) -> Fitted:
        if not len(self.new):
            return fitted
        model: Any = fitted.model
        if isinstance(fitted, Predictor):
            # A new item stays as uncertain as one that was never seen.
            columns = replace(model.columns, mean=self.placed(model.columns.mean))
            return replace(fitted, model=replace(model, columns=columns))
        # In a history, a new item counts as a typical one does.
        inputs = model.inputs.copy()
        inputs[self.new] = np.median(inputs[self.chosen])
        return replace(
            fitted, model=replace(model, vectors=self.placed(model.vectors), inputs=inputs)
        )
