"""The entry point of `svd`. It stands above `complete`, which fills any gaps first."""

from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.request import Request
from rankfold._approximate.svd import of_matrix
from rankfold._core.errors import InputError
from rankfold._core.limits import Limits
from rankfold._core.matrix import Matrix
from rankfold._engine.places import admit, in_memory


def svd(
    X: Any,
    rank: int | None = None,
    *,
    error: float | None = None,
    center: bool = False,
    tol: float = 1e-6,
    rng: Any = 0,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> LowRank:
    """Minimise ‖X − center − U diag(s) Vt‖ in the Frobenius norm, at a given or chosen rank.

    Parameters
    ----------
    X
        An array, a data frame, a SciPy sparse matrix (absent cells are zeros) or a
        LinearOperator. Gaps in a dense table are first filled by `rankfold.complete`. A memory
        map, a tall Dask array, or a PyTorch or CuPy array is worked on where it is, and the
        large results stay there. Those must have no gaps.
    rank, error
        The number of components, or the relative error that the fewest possible must meet.
        With neither, the components that stand clear of the noise are kept.
    center
        Take each column's mean off first, as PCA does. Sparse input stays sparse.
    tol
        The relative error allowed in each singular value.
    rng
        A seed or a NumPy generator, for the starting vectors.
    max_iter, time_limit, progress
        Limits on the Krylov steps and their seconds, and whether to show a bar.

    Examples
    --------
    >>> import numpy as np, rankfold as rf
    >>> X = np.outer([1, 2, 3, 4], [1, 0, 2]) + np.outer([1, -1, 1, -1], [0, 1, 0])
    >>> rf.svd(X).rank, rf.svd(X, error=0.2).rank
    (2, 1)
    """
    request = Request(rank, error, center, tol, rng, Limits(max_iter, time_limit, progress))
    # Asking the type keeps a data frame with a column of either name out.
    if hasattr(type(X), "tocsr") or hasattr(type(X), "rmatmat"):
        from rankfold._approximate.large import of_operator

        return of_operator(X, request)
    matrix = admit(X)
    result = of_matrix(matrix, request)
    return result or _with_gaps(matrix.check_cells(gaps=in_memory(matrix.values)), request)


def _with_gaps(matrix: Matrix, request: Request) -> LowRank:
    from rankfold._complete import complete

    gaps, limits = np.isnan(matrix.values), request.limits
    if (empty := np.flatnonzero(gaps.all(axis=0))).size:
        raise InputError(f"Column {matrix.labels.names(empty[:1], 1)[0]!r} has no value. Drop it.")
    completion = complete(
        matrix.values, rng=request.rng, time_limit=limits.time_limit, progress=limits.progress
    )
    result = of_matrix(Matrix(completion.filled, matrix.labels), request)
    assert result
    run = result.convergence if completion.convergence.converged else completion.convergence
    return replace(result, convergence=run, filled_cells=int(gaps.sum()))
