"""Every route of `svd` against LAPACK, or against a planted spectrum."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import rankfold as rf
from rankfold._approximate import stages
from rankfold._approximate import svd as door

ROUTES = ["lapack", "gram", "gram32", "krylov", "sparse", "operator"]


@pytest.fixture(params=ROUTES)
def svd(request, monkeypatch):
    """`rf.svd` of a dense array, sent down one route whatever its size."""
    route = request.param
    monkeypatch.setattr(door, "_SMALL", np.inf if route == "lapack" else 0)
    monkeypatch.setattr(door, "_gram_is_cheaper", lambda *_: route.startswith("gram"))
    monkeypatch.setattr(stages, "_SINGLE_WORK", 0 if route == "gram32" else np.inf)
    convert = {"sparse": sparse.csr_array, "operator": aslinearoperator}.get(route, lambda X: X)
    return lambda X, *rank, **settings: rf.svd(convert(X), *rank, **settings)


def planted(shape, values, seed=0):
    rng = np.random.default_rng(seed)
    U, V = (np.linalg.qr(rng.standard_normal((side, len(values)))).Q for side in shape)
    return (U * values) @ V.T


def assert_orthonormal(fit, atol=1e-12):
    assert_allclose(fit.U.T @ fit.U, np.eye(fit.rank), atol=atol)
    assert_allclose(fit.Vt @ fit.Vt.T, np.eye(fit.rank), atol=atol)


SPECTRA = {
    "harmonic": 1 / np.arange(1, 161),
    "flat": np.linspace(1, 0.9, 160),
    "steep": 0.5 ** np.arange(160),
    "cliff": np.r_[1e9, np.linspace(2, 1, 159)],
    "cluster": np.r_[1 + np.linspace(1e-4, 0, 70), np.linspace(0.1, 0, 90)],
    "ten copies": np.r_[np.ones(10), 0.9 / np.arange(1, 151)],
}


@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.parametrize("shape", [(260, 160), (160, 260)])
def test_values_reach_the_tolerance_and_the_error_is_true(svd, name, shape):
    X, truth = planted(shape, SPECTRA[name]), SPECTRA[name]
    fit = svd(X, 12)
    assert_allclose(fit.s, truth[:12], rtol=1e-6)
    assert_orthonormal(fit)
    actual = np.linalg.norm(X - fit.to_dense()) / np.linalg.norm(X)
    assert actual == pytest.approx(np.linalg.norm(truth[12:]) / np.linalg.norm(truth), rel=1e-4)
    assert fit.error == pytest.approx(actual, rel=0.1 if fit.error_is_estimate else 1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_random_problems_match_lapack(svd, seed):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(2, 120, 2)
    X = rng.standard_t(3, (m, n)) * (rng.random((m, n)) < rng.random()) * rng.lognormal(0, 2, n)
    center, rank = seed % 2, rng.integers(1, min(m, n) + 1)
    A = X - center * X.mean(axis=0)
    truth = np.linalg.svd(A, compute_uv=False)
    fit = svd(X, rank, center=center)
    assert_allclose(fit.s, truth[:rank], rtol=1e-6, atol=1e-13 * truth[0])
    assert_allclose(fit.center, center * X.mean(axis=0), atol=1e-12)
    assert_allclose(fit.explained_variance_ratio, truth[:rank] ** 2 / np.sum(A**2), atol=2e-6)
    assert_orthonormal(fit)


def test_a_tight_tolerance_is_met(svd):
    truth = SPECTRA["harmonic"]
    assert_allclose(svd(planted((200, 160), truth), 10, tol=1e-12).s, truth[:10], rtol=1e-12)


@pytest.mark.parametrize(("kind", "offset"), [(np.float64, 1.7e9), (np.float32, 1000)])
def test_variances_survive_a_large_mean(svd, kind, offset):
    X = (np.random.default_rng(0).standard_normal((10000, 3)) * [3, 2, 1] + offset).astype(kind)
    exact = X.astype(float) - offset
    fit = svd(X, 3, center=True)
    assert_allclose(fit.s**2 / 9999, np.linalg.eigvalsh(np.cov(exact.T))[::-1], rtol=2e-6)
    assert fit.U.dtype == fit.s.dtype == fit.Vt.dtype == fit.center.dtype == kind


def test_a_wide_matrix_survives_a_large_mean(svd):
    noise = planted((50, 400), 100 / np.arange(1, 51))
    truth = np.linalg.svd(noise - noise.mean(axis=0), compute_uv=False)
    assert_allclose(svd(noise + 1e8, 5, center=True).s, truth[:5], rtol=1e-6)


@pytest.mark.parametrize("rank", [5, 40, 60])
def test_the_identity(svd, rank):
    fit = svd(np.eye(60), rank)
    assert_allclose(fit.s, 1, rtol=1e-12)
    assert_orthonormal(fit)


def test_more_copies_of_a_value_than_a_block_is_wide(svd):
    truth = np.r_[np.full(40, 2.0), 1 / np.arange(1, 261)]
    assert_allclose(svd(planted((300, 300), truth), 44).s, truth[:44], rtol=1e-6)


@pytest.mark.parametrize("axis_aligned", [False, True])
def test_components_beyond_the_rank_are_zero(svd, axis_aligned):
    X = (
        np.eye(150, 90) * np.r_[3, 2, 1, np.zeros(87)]
        if axis_aligned
        else planted((150, 90), [3, 2, 1])
    )
    fit = svd(X, 5)
    assert_allclose(fit.s, [3, 2, 1, 0, 0], atol=1e-14)
    assert_allclose(fit.to_dense(), X, atol=1e-14)
    assert fit.error < 1e-14
    assert_orthonormal(fit)


@pytest.mark.parametrize("width", [12, 100])
def test_values_down_to_1e_minus_11(svd, width):
    truth = 10.0 ** -np.arange(12)
    fit = svd(planted((200, width), truth), 12)
    assert_allclose(fit.s, truth, rtol=1e-6, atol=3e-16)
    assert_orthonormal(fit)


def test_signs_depend_on_neither_seed_nor_row_order(svd):
    X = planted((200, 90), 1 / np.arange(1, 91))
    order = np.random.default_rng(1).permutation(200)
    first, second = svd(X, 6), svd(X[order], 6, rng=5)
    assert_allclose(first.Vt, second.Vt, atol=1e-3)
    assert_allclose(first.U[order], second.U, atol=1e-3)
    assert_array_equal(first.U, svd(X, 6).U)


@pytest.mark.parametrize("factor", [1e-150, 1e-20, 1e-6, 1e6, 1e20, 1e150])
@pytest.mark.parametrize("settings", [{"rank": 4}, {"error": 0.3, "center": True}, {}])
def test_the_answer_scales_with_the_input(svd, factor, settings):
    X = planted((90, 70), np.r_[9, 8, 7, 6, np.linspace(1, 0.1, 66)])
    plain, scaled = svd(X, **settings), svd(X * factor, **settings)
    assert_allclose(scaled.s / factor, plain.s, rtol=1e-6)
    assert_allclose(scaled.center / factor, plain.center, atol=1e-12)
    assert scaled.error == pytest.approx(plain.error, rel=1e-5)
    row = np.r_[np.nan, X[0, 1:]]
    assert_allclose(scaled.fold_in(row * factor) / factor, plain.fold_in(row), atol=1e-4)


@pytest.mark.parametrize("error", [0.9, 0.3, 0.05, 1e-4, 1e-10])
@pytest.mark.parametrize("shape", [(200, 120), (120, 200)])
def test_error_gives_the_smallest_rank_within_it(svd, error, shape):
    truth = 0.8 ** np.arange(120)
    X = planted(shape, truth)
    left = np.sqrt(np.cumsum(truth[::-1] ** 2))[::-1] / np.linalg.norm(truth)
    fit = svd(X, error=error)
    assert fit.rank == np.sum(left > error)
    assert np.linalg.norm(X - fit.to_dense()) <= error * np.linalg.norm(X)


@pytest.mark.parametrize("center", [False, True])
def test_trivial_matrices(svd, center):
    for X in (np.zeros((40, 30)), np.full((40, 30), 0.1), np.arange(5.0)[None], np.ones((5, 1))):
        for settings in ({"rank": 1}, {"error": 0.1}, {}):
            fit = svd(X, center=center, **settings)
            assert_allclose(fit.to_dense(), X, atol=1e-14)
            assert_orthonormal(fit)
            assert "rank" in settings or fit.rank == np.linalg.matrix_rank(X - center * X[0])


def test_layout_and_type_change_nothing(svd):
    X = np.random.default_rng(0).integers(0, 256, (120, 70))
    truth = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:4]
    strided = np.repeat(X.astype(float), 2, axis=1)[:, ::2]
    strided.flags.writeable = False
    for form in (X, X.astype(np.uint8), X.astype(np.float32), np.asfortranarray(X, float), strided):
        assert_allclose(svd(form, 4, center=True).s, truth, rtol=1e-6)


@pytest.mark.parametrize("center", [False, True])
def test_projecting_the_fitted_rows_gives_their_scores(svd, center):
    X = planted((200, 90), 1 / np.arange(1, 91)) + 0.01
    for form in (X, X.T):
        fit = svd(form, 5, center=center)
        assert_allclose(fit.project(form), fit.U * fit.s, atol=1e-12)


def test_an_infinity_is_refused(svd):
    X = np.ones((40, 30))
    X[7, 3] = np.inf
    with pytest.raises(rf.InputError, match=r"row 7, column 3 is infinite|returned a value"):
        svd(X, 2)
    with pytest.raises(rf.InputError, match="rank must be a whole number from 1 to 30"):
        svd(X, 31)


def test_a_flat_spectrum_converges_through_restarts():
    truth = np.linspace(1, 0, 3000)
    fit = rf.svd(sparse.diags_array(truth), 4)
    assert fit.convergence.iterations > 26
    assert_allclose(fit.s, truth[:4], rtol=1e-6)


@pytest.mark.parametrize("max_iter", [1, 5])
def test_stopping_short_warns_and_returns_the_best_so_far(max_iter):
    X = sparse.diags_array(np.linspace(1, 0, 1000))
    with pytest.warns(rf.ConvergenceWarning, match="raise max_iter"):
        fit = rf.svd(X, 20, max_iter=max_iter)
    assert (fit.rank, fit.convergence.status) == (20, rf.Status.MAX_ITER)
    assert_orthonormal(fit)
    assert fit.error == pytest.approx(np.linalg.norm(X - fit.to_dense()) / sparse.linalg.norm(X))


def test_centring_keeps_a_sparse_matrix_sparse():
    rng = np.random.default_rng(0)
    X = sparse.random_array((30000, 4000), density=1e-3, random_state=rng).tocsc()
    X = X @ sparse.diags_array(1 / np.arange(1, 4001))
    rf.svd(X[:50], 1)
    tracemalloc.start()
    fit = rf.svd(X, 5, center=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * 8 * 30000 * 4000
    head = X[:, :200].toarray()
    assert_allclose(fit.s**2 / 29999, np.linalg.eigvalsh(np.cov(head.T))[:-6:-1], rtol=1e-4)
    assert_allclose(fit.project(X), fit.U * fit.s, atol=1e-12)


def test_duplicate_sparse_entries_are_summed_without_touching_the_input():
    X = sparse.csr_array(([1.0, 2.0, 4.0], [1, 1, 0], [0, 2, 3]), shape=(2, 2))
    assert_allclose(rf.svd(X, 2).s, [4, 3])
    assert X.data.tolist() == [1, 2, 4]


def test_a_large_operator_says_that_its_error_is_an_estimate():
    values = 1 / np.arange(1, 801)
    X = aslinearoperator(sparse.diags_array(values))
    fit = rf.svd(X, 5)
    assert "estimated" in repr(fit)
    assert fit.error == pytest.approx(np.linalg.norm(values[5:]) / np.linalg.norm(values), rel=0.05)
    assert not rf.svd(X, error=0.3).error_is_estimate
    with pytest.raises(rf.InputError, match="rmatvec"):
        rf.svd(LinearOperator((3, 3), matvec=lambda v: v), 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1e-6, 1e8, 1e11])
def test_no_size_of_cell_overflows_a_float32_stage(svd, size):
    truth = size * SPECTRA["harmonic"]
    assert_allclose(svd(planted((260, 160), truth), 5).s, truth[:5], rtol=1e-6)
