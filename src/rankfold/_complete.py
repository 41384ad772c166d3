"""The entry point of completion: tables, pictures, sparse matrices and ratings."""

from __future__ import annotations

from typing import Any

from rankfold._completion.completion import Completion
from rankfold._completion.request import Request
from rankfold._core.errors import InputError
from rankfold._core.limits import Limits
from rankfold._ratings.ratings import Ratings


def complete(
    X: Any,
    rank: int | None = None,
    *,
    kinds: Any = None,
    bounds: Any = None,
    ordered: bool | str = "auto",
    item_features: Any = None,
    method: str = "auto",
    penalty: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
    rng: Any = 0,
) -> Completion:
    """Predict the missing cells of a table, a picture or a set of ratings.

    Parameters
    ----------
    X
        An array, or a data frame with columns of any type, with NaN in its gaps; a picture of shape
        (height, width, channels); a SciPy sparse matrix, whose stored entries are the observed
        ones; or `Ratings`. A memory map, a Dask array, or a Dask data frame of ratings stays
        where it is.
    rank
        The number of factors. Giving it selects the factor model.
    kinds
        `{column: kind}`, in place of what is inferred: "number", "count", "ordinal", "category",
        or "label" for a column that passes through. One kind alone is for every column.
    bounds
        `(low, high)`: limits on the true values of the gaps, such as detection limits. Each is
        None, a number, one for each column (or `{column: limit}`), or one for each cell.
    ordered
        Whether neighbouring rows, or columns, tell of each other, as the dates of series do. If so,
        a fill draws on later dates as well as earlier ones. "auto" asks held-out cells; True,
        "rows" or "columns" insists; False never looks.
    item_features
        For ratings: a pandas data frame indexed by item, with columns of any type. It places the
        items that nobody has chosen, so that they can be recommended.
    method
        "auto" chooses the model, its rank and its shrinkage on held-out cells. By name:
        "bayes" (variational matrix factorisation), "als" (ridge-penalised factors, at a given
        `rank`), "covariance" (regress each gap on its row), "temporal" (as `ordered=True`),
        "nuclear" (the least nuclear norm, with a certificate) and "image" (from neighbouring
        pixels).
    penalty
        For "als": the ridge penalty on each factor, per observed cell of its row or column.
        It is in the ratings' units, or a table's column deviations. The default is 0.05 deviations.
    max_iter, time_limit, progress
        A cap on each model's iterations, a cap on the seconds, and whether to draw a bar.
    rng
        A seed or a NumPy generator. It picks the held-out cells and the starting factors.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> X = np.outer(np.arange(1.0, 11), np.arange(1.0, 7))
    >>> X[2, 3] = np.nan
    >>> fit = rf.complete(X)
    >>> fit.rank, round(float(fit.filled[2, 3]), 3)
    (1, 12.0)
    """
    request = Request.of(method, rank, penalty, Limits(max_iter, time_limit, progress), rng)
    dask_frame = type(X).__module__.startswith("dask.dataframe") and X.ndim == 2
    if isinstance(X, Ratings) or hasattr(X, "tocsr") or dask_frame:
        if kinds is not None or bounds is not None:
            raise InputError("kinds and bounds are for a table, and X holds ratings.")
        if ordered not in ("auto", False):
            raise InputError("ordered is for a table, and X holds ratings.")
        from rankfold._ratings.fit import complete_ratings

        return complete_ratings(X, request, item_features)
    if item_features is not None:
        raise InputError("item_features is for ratings, and X is a table.")
    from rankfold._completion.fit_table import complete_table

    return complete_table(X, request.in_order(ordered), kinds, bounds)
