import numpy as np
import pytest

from rankfold._models.factor.ridge import pack_regressors
from rankfold._models.factor.sparse_rows import SparseRows


def random_rows(rng, shape, dtype=np.float64):
    """Rows from empty to longer than the kernel's buffer, shuffled, with some cells hidden."""
    rows, columns = np.nonzero(rng.random(shape) < np.linspace(0, 1, shape[0])[::-1, None] ** 3)
    order = rng.permutation(len(rows))
    rows, columns = rows[order].astype(np.int32), columns[order].astype(np.int32)
    values = np.where(rng.random(len(rows)) < 0.1, np.nan, rng.normal(size=len(rows))).astype(dtype)
    table = np.full(shape, np.nan)
    table[rows, columns] = values
    return SparseRows.group(rows, columns, values, shape[0]), table


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 2e-3)])
@pytest.mark.parametrize(("count", "rank"), [(2, 3), (70, 1), (300, 17)])
def test_the_solves_match_lapack(count, rank, dtype, tolerance):
    rng = np.random.default_rng(rank)
    lines, table = random_rows(rng, (count, 600), dtype)
    V, (doubt, weight) = rng.normal(size=(600, rank)), rng.random((2, 600))
    blur, center = rng.random(rank), rng.normal(size=(count, rank))
    penalty = 0.1 + rng.random((count, rank))
    given = pack_regressors(V, doubt, weight), blur, center, penalty
    found = lines.solve(*(part.astype(dtype) for part in given), invert=True)
    for line, row in enumerate(table):
        seen = ~np.isnan(row)
        x, extra = (weight * row)[seen], doubt[seen].sum() * blur
        inverse = np.linalg.inv(V[seen].T @ V[seen] + np.diag(extra + penalty[line]))
        u = inverse @ (V[seen].T @ x + penalty[line] * center[line])
        error = np.sum((x - V[seen] @ u) ** 2) + extra @ u**2
        for part, expected in zip(found, (u, np.diag(inverse), error), strict=True):
            np.testing.assert_allclose(part[line], expected, rtol=tolerance, atol=tolerance)


def test_the_products_match_dense_ones():
    rng = np.random.default_rng(0)
    lines, table = random_rows(rng, (300, 600))
    A, B, X = rng.normal(size=(300, 2)), rng.normal(size=(600, 2)), rng.normal(size=(600, 5))
    np.testing.assert_allclose(lines.sums(X), ~np.isnan(table) @ X, atol=1e-10)
    expected = np.nan_to_num(table - A @ B.T) @ X
    np.testing.assert_allclose(lines.residual_times(A, B, X), expected, atol=1e-10)
