"""`rankfold.robust_covariance` as scikit-learn estimators."""

from __future__ import annotations

import math
import sys
from typing import Any, Self

import numpy as np
from sklearn.utils import get_tags

from rankfold._core.matrix import as_matrix, check_matrix
from rankfold._core.settings import check_count, check_number
from rankfold._covariance.robust_covariance import FEWEST_CELLS, robust_covariance
from rankfold._estimators.base import Estimator, all_numbers, seed

_MONTH = 21


class _Covariance(Estimator):
    """The attributes of scikit-learn's covariance estimators, and a verdict on each row."""

    random_state: Any

    def _fit(self, X: Any, **settings: Any) -> Self:
        X, kinds = all_numbers(X)
        self.result_ = result = robust_covariance(
            X, kinds=kinds, rng=seed(self.random_state), **settings
        )
        self.support_ = ~np.asarray(result.outliers)
        self.dist_ = np.square(result.estimate.distances, dtype=np.float64)
        self.offset_ = -(result.cutoff**2)
        return self

    @property
    def location_(self) -> np.ndarray:
        return np.array(self.result_.location)

    # The square matrices are formed on request, as wide data may have no room for them.
    @property
    def covariance_(self) -> np.ndarray:
        return np.asarray(self.result_.covariance)

    @property
    def precision_(self) -> np.ndarray:
        return self.result_.precision()

    def get_precision(self) -> np.ndarray:
        """`precision_`, as scikit-learn's own estimators give it."""
        return self.precision_

    def mahalanobis(self, X: Any) -> np.ndarray:
        """The squared robust distances of rows."""
        rows = self._new_rows(X)
        check_matrix(rows, gaps=get_tags(self).input_tags.allow_nan)
        return self.result_.distances_to(self._fitted_columns(rows)) ** 2

    def _fitted_columns(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def _update(self, X: Any) -> None:
        super()._update(all_numbers(X)[0])

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus the squared robust distances: the lower, the more outlying."""
        return -self.mahalanobis(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """−1 for an outlier, and 1 for any other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return the verdicts on X, which the fit already holds."""
        return np.where(self.fit(X).support_, 1, -1)

    def score(self, X: Any, y: Any = None) -> float:
        """The median normal log-density of rows. A mean would be ruled by their outliers."""
        typical = float(np.median(self.mahalanobis(X)))
        scales = np.log(math.sqrt(2 * math.pi) * self.result_.units.scale).sum()
        return -(typical + self.result_.estimate.ellipsoid.log_det()) / 2 - float(scales)


class RobustCovarianceEstimator(_Covariance):
    """A covariance for data with gaps, bad cells, bad rows or heavy tails, in place of LedoitWolf.

    skfolio accepts it as a `covariance_estimator`, also online. An asset that is all NaN is not
    listed yet, and has NaN in `covariance_` until `partial_fit` has seen it.

    Parameters
    ----------
    method, random_state
        As `method` and `rng` of `rankfold.robust_covariance`.
    horizon
        Take the rows as a series, and let `covariance_` be the forecast for so many more. Without
        it, that is so only once `partial_fit` has moved a series on, and the horizon is 21.

    Attributes
    ----------
    location_, covariance_, precision_, support_, dist_, offset_
        As in `MCD`.
    method_, shrinkage_, bad_cells_
        The model that was used, how far it was shrunk, and the cells that it set aside.
    result_
        The `RobustCovariance`.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> X[:150, 1] = np.nan
    >>> model = rf.RobustCovarianceEstimator().fit(X)
    >>> model.method_, model.covariance_.diagonal().round().tolist()
    ('student', [1.0, 1.0, 1.0])
    """

    def __init__(
        self, *, method: str = "auto", horizon: int | None = None, random_state: Any = 0
    ) -> None:
        self.method = method
        self.horizon = horizon
        self.random_state = random_state
        # skfolio insists on its own abstract class. Importing it here would cost everyone seconds.
        if moments := sys.modules.get("skfolio.moments"):
            moments.BaseCovariance.register(type(self))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the good rows and cells of X."""
        X, ordered = self._checked(X), self.horizon is not None
        if ordered:
            check_count("horizon", self.horizon)
        cells = as_matrix(X).values
        self._listed = np.count_nonzero(cells == cells, axis=0) >= min(FEWEST_CELLS, len(cells))
        self._listed |= not self._listed.any() or self.method == "mcd"
        if not self._listed.all():
            # Assets come and go only in time.
            X, ordered = self._named(X).loc[:, self._listed], True
        result = self._fit(X, method=self.method, ordered=ordered or "auto").result_
        self.method_, self.shrinkage_ = result.method, result.shrinkage
        return self

    @property
    def location_(self) -> np.ndarray:
        found = np.full(len(self._listed), np.nan)
        found[self._listed] = self.result_.location
        return found

    @property
    def covariance_(self) -> np.ndarray:
        found = self.result_.covariance
        if self._forecasts:
            found = self.result_.forecast(self.horizon or _MONTH)
        if hasattr(found, "reindex") and (len(found) < len(self._listed) or not self._listed.all()):
            names = self.result_.labels.columns if self._listed.all() else self._names
            found = found.reindex(index=names, columns=names)
        return np.asarray(found)

    @property
    def precision_(self) -> np.ndarray:
        if self._listed.all() and not self._forecasts:
            return self.result_.precision()
        found = self.covariance_.copy()
        live = np.ix_(*[np.isfinite(found.diagonal())] * 2)
        found[live] = np.linalg.pinv(found[live], hermitian=True)
        return found

    @property
    def bad_cells_(self) -> np.ndarray:
        found = np.zeros((self.result_.shape[0], len(self._listed)), bool)
        found[:, self._listed] = self.result_.bad_cells
        return found

    @property
    def _forecasts(self) -> bool:
        return self.result_.ordered and bool(self.horizon or self.result_.later_rows)

    @property
    def _names(self) -> Any:
        return getattr(self, "feature_names_in_", range(self.n_features_in_))

    def _named(self, X: Any) -> Any:
        import pandas as pd

        matrix = as_matrix(X)
        return pd.DataFrame(matrix.values, matrix.labels.rows, self._names)

    def _fitted_columns(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self._listed]

    def _update(self, X: Any) -> None:
        super()._update(X if self._listed.all() else self._named(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.method != "mcd"
        return tags


class MCD(_Covariance):
    """The minimum covariance determinant, in place of MinCovDet, with a verdict on each row.

    It is not tagged as an outlier detector: scikit-learn expects those to flag some rows of any
    data, and this may flag none.

    Parameters
    ----------
    support_fraction
        The share of the rows, from 0.5 to 1, that the raw estimate rests on. None withstands the
        most outliers.
    random_state
        As `rng` of `rankfold.robust_covariance`.

    Attributes
    ----------
    location_, covariance_, precision_, support_, dist_
        As in MinCovDet: `support_` marks the rows that are not flagged, and `dist_` is squared.
    raw_location_, raw_covariance_, raw_support_
        The mean and the uncorrected covariance (divisor h) of the h rows, and their mask.
    offset_
        The `score_samples` below which a row is an outlier, as 2.5% of normal rows are.
    result_
        The `RobustCovariance`.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> X[:40] += 10
    >>> rf.MCD().fit(X).predict([[0, 0], [10, 10]])
    array([ 1, -1])
    """

    def __init__(self, *, support_fraction: float | None = None, random_state: Any = 0) -> None:
        self.support_fraction = support_fraction
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the bulk of the rows of X."""
        X, size = self._checked(X), None
        if self.support_fraction is not None:
            share = check_number("support_fraction", self.support_fraction, 0.5, 1, ends="[]")
            size = max(int(share * X.shape[0]), (X.shape[0] + 1) // 2)
        self.raw_support_ = self._fit(X, method="mcd", support_size=size).result_.estimate.support
        return self

    @property
    def raw_location_(self) -> np.ndarray:
        return self._raw_rows().mean(axis=0)

    @property
    def raw_covariance_(self) -> np.ndarray:
        return np.atleast_2d(np.cov(self._raw_rows(), rowvar=False, bias=True))

    def _raw_rows(self) -> np.ndarray:
        return self.result_.table.values[self.raw_support_].astype(np.float64)
