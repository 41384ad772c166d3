"""`rankfold.robust_covariance` as a scikit-learn estimator."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from rankfold._core.settings import check_number
from rankfold._covariance.robust_covariance import robust_covariance
from rankfold._estimators.base import Estimator, seed


class MCD(Estimator):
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
        self.result_ = result = robust_covariance(X, support_size=size, rng=seed(self.random_state))
        self.location_ = np.array(result.location)
        self.raw_support_, self.support_ = result.support_mask, ~np.asarray(result.outliers)
        self.dist_ = np.square(result.row_distances, dtype=np.float64)
        self.offset_ = -(result.cutoff**2)
        return self

    # The square matrices are formed on request, as wide data may have no room for them.
    @property
    def covariance_(self) -> np.ndarray:
        return np.asarray(self.result_.covariance)

    @property
    def precision_(self) -> np.ndarray:
        return self.result_.ellipsoid.precision()

    @property
    def raw_location_(self) -> np.ndarray:
        return self.result_.ellipsoid.units.origin + self._raw_deviations().mean(axis=0)

    @property
    def raw_covariance_(self) -> np.ndarray:
        return np.atleast_2d(np.cov(self._raw_deviations(), rowvar=False, bias=True))

    def mahalanobis(self, X: Any) -> np.ndarray:
        """The squared robust distances of rows."""
        rows = self._new_rows(X)
        return self.result_.distances_to(rows) ** 2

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
        constant = self.n_features_in_ * math.log(2 * math.pi)
        return -(typical + self.result_.ellipsoid.log_det() + constant) / 2

    def _raw_deviations(self) -> np.ndarray:
        return self.result_.rows[self.raw_support_] * self.result_.ellipsoid.units.scales
