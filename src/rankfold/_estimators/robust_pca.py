"""`rankfold.robust_pca` as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from rankfold._core.errors import InputError
from rankfold._core.settings import check_count
from rankfold._estimators.base import all_numbers, hidden_cell_errors
from rankfold._estimators.components import Components
from rankfold._screening.robust_pca import robust_pca
from rankfold._svd import svd


class RobustPCA(Components):
    """Principal components that bad cells and gaps, in old rows or new ones, do not disturb.

    Parameters
    ----------
    n_components
        None keeps the signal's own rank, and at least one. A count takes that many components
        of the cleaned data instead.
    noise, lam, center, scale, kinds, ordered, false_discovery_rate, tol, max_iter
        As in `rankfold.robust_pca`. Every column must hold numbers, and none be a label.

    Attributes
    ----------
    components_, singular_values_, explained_variance_, explained_variance_ratio_, mean_,
    n_components_
        As in scikit-learn's PCA. Without a centre, "variance" is the mean square about zero.
    low_rank_, sparse_, outliers_
        The convex split of the fitted rows, and their flagged cells.
    result_
        The `Decomposition`, with its certificate and audit.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> model = rf.RobustPCA().fit(np.outer(np.arange(1, 41), np.ones(8)))
    >>> model.inverse_transform(model.transform([[5, 5, 5, 99, 5, 5, 5, 5]])).round(2)
    array([[5., 5., 5., 5., 5., 5., 5., 5.]])
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        noise: float | str = "auto",
        lam: float | None = None,
        center: Any = "auto",
        scale: Any = "auto",
        kinds: Any = None,
        ordered: bool | str = "auto",
        false_discovery_rate: float = 0.01,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.lam = lam
        self.center = center
        self.scale = scale
        self.kinds = kinds
        self.ordered = ordered
        self.false_discovery_rate = false_discovery_rate
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any = None) -> Self:
        """Split X, and find the components of its signal."""
        X, settings = self._checked(X), self.get_params()
        rank = settings.pop("n_components")
        if rank is not None:
            check_count("n_components", rank, 1, min(X.shape))
        X, ids = all_numbers(X)
        if not isinstance(self.kinds, str):
            settings["kinds"] = ids | (self.kinds or {})
        if isinstance(self.kinds, Mapping) and "label" in self.kinds.values():
            raise InputError("RobustPCA reads every column. Drop labels with a ColumnTransformer.")
        self.result_ = robust_pca(X, **settings)
        pca = self.result_.pca
        if rank not in (None, pca.rank) or not pca.rank:
            centred = self.result_.preprocessing.center_rule is not None
            pca = svd(self.result_.cleaned, rank or 1, center=centred)
        self._adopt(pca)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The scores of rows, once their bad cells and gaps are replaced."""
        rows = self._new_rows(X)
        return self._pca.project(self._cleaned(rows))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean absolute error in predicting hidden cells of X from their rows.

        Absolute errors, because squares would measure little but the bad cells.
        """

        def fill(rows: np.ndarray) -> np.ndarray:
            return self._pca.fold_in(np.where(np.isnan(rows), np.nan, self._cleaned(rows)))

        return -float(np.mean(np.abs(hidden_cell_errors(self._new_rows(X), fill))))

    @property
    def low_rank_(self) -> np.ndarray:
        return np.asarray(self.result_.low_rank)

    @property
    def sparse_(self) -> np.ndarray:
        return np.asarray(self.result_.sparse)

    @property
    def outliers_(self) -> np.ndarray:
        return np.asarray(self.result_.outliers)

    def _update(self, X: Any) -> None:
        X = all_numbers(X)[0]
        cleaned = self.result_.screen(X).cleaned
        super()._update(X)
        self._adopt(self._pca.update(cleaned))

    def _cleaned(self, rows: np.ndarray) -> np.ndarray:
        low_rank, sparse = self.result_.split_alone(rows)
        return np.where(np.isnan(rows) | (sparse != 0), low_rank, rows)
