"""The automatic rank, against planted ranks."""

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import toeplitz
from sklearn.datasets import load_digits, load_wine

import rankfold as rf
from rankfold._approximate.rank_choice import choose_rank
from rankfold._approximate.top_spectrum import estimate_from_top

NOISES = ["white", "uneven", "correlated", "poisson"]


def noisy(kind, shape, rank, seed):
    rng, (m, n) = np.random.default_rng(seed), shape
    if kind == "poisson":
        rates = 8 * rng.exponential(size=(m, rank)) @ rng.exponential(size=(rank, n))
        return rng.poisson(rates) if rank else rng.poisson(3, shape) - 3
    noise = rng.standard_normal(shape)
    if kind == "uneven":
        noise *= rng.lognormal(0, 0.6, (m, 1)) * rng.lognormal(0, 0.6, n)
    if kind == "correlated":
        noise = noise @ np.linalg.cholesky(toeplitz(0.6 ** np.arange(n))).T
    return rng.standard_normal((m, rank)) @ rng.standard_normal((rank, n)) + noise / noise.std()


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize("shape", [(200, 100), (500, 50), (60, 400)])
@pytest.mark.parametrize("rank", [0, 5])
def test_the_median_rank_is_right(kind, shape, rank):
    assert np.median([rf.svd(noisy(kind, shape, rank, seed)).rank for seed in range(5)]) == rank


def test_many_components_are_not_taken_for_correlated_noise():
    assert rf.svd(noisy("white", (300, 120), 40, 0)).rank == 40


@pytest.mark.parametrize(("shape", "rank"), [((500, 10), 6), ((30, 30), 20), ((8, 300), 5)])
def test_signal_in_most_of_the_spectrum_is_not_taken_for_noise(shape, rank):
    X = rf.lab.low_rank_matrix(shape, rank, factors="normal", noise=0.02)
    assert rf.svd(X).rank == rank


def test_nearly_repeated_columns_do_not_turn_noise_into_signal():
    X = rf.lab.low_rank_matrix((300, 17), 3, factors="normal", noise=0.05)
    copies = X[:, :3] + 0.01 * np.random.default_rng(1).standard_normal((300, 3))
    assert rf.svd(np.column_stack([X, copies])).rank == 3


def test_a_spectrum_that_keeps_falling_is_not_cut_at_its_first_shelf():
    X = load_digits().data
    centred, plain = rf.svd(X, center=True), rf.svd(X)
    # Ten kinds of digit differ in nine directions, and the mean is one more.
    assert (centred.rank, plain.rank) == pytest.approx((9, 10), abs=1)
    assert "no floor of noise" in centred.choice.reason


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize(("shape", "rank"), [((100, 10), 9), ((8, 200), 3), ((600, 200), 150)])
def test_noiseless_input_gets_its_exact_rank(shape, rank, kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((shape[0], rank)) * np.geomspace(1, 1e-3, rank)
    fit = rf.svd((X @ rng.standard_normal((rank, shape[1]))).astype(kind))
    assert fit.rank == rank
    assert "exactly" in fit.summary()["rank_reason"]


def test_centring_and_a_column_of_totals_do_not_make_noise_look_exact():
    X = noisy("white", (200, 40), 3, 0) + 1000
    X = np.column_stack([X, X[:, :2].sum(axis=1), np.full(200, 0.1)])
    assert rf.svd(X, center=True).rank == 3
    assert rf.svd(noisy("white", (30, 300), 3, 0), center=True).rank == 3


def test_the_cut_is_kept_for_a_scree_plot():
    fit = rf.svd(noisy("uneven", (200, 100), 5, 0))
    assert len(fit.choice.spectrum) == 100
    assert fit.choice.spectrum[4] > fit.choice.threshold > fit.choice.spectrum[5]
    assert "5 components stand clear" in repr(fit)


@pytest.fixture
def narrow_sketch(monkeypatch):
    for module in ("svd", "rank_choice"):
        monkeypatch.setattr(f"rankfold._approximate.{module}.WIDEST", 100)


@pytest.mark.usefixtures("narrow_sketch")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_large_input_is_judged_on_a_sketch_and_says_so(form):
    fit = rf.svd(form(noisy("white", (400, 500), 5, 0) + 3), center=True)
    assert fit.rank == 5
    assert "sketch" in fit.choice.reason


@pytest.mark.usefixtures("narrow_sketch")
def test_an_exact_rank_is_not_lost_in_a_sketch():
    blocks = [np.full((2, 2), size) for size in range(1, 41)]
    assert rf.svd(sparse.block_diag([*blocks, sparse.csr_array((900, 900))])).rank == 40


DERIVED = {
    "copies": lambda X: np.c_[X, X[:, :10]],
    "one column many times": lambda X: np.c_[X, X[:, [0] * 8]],
    "every column in three units": lambda X: np.c_[X, 2.54 * X, -0.3 * X],
    "rounded copies": lambda X: np.c_[X, 1.7 * X[:, :10]].round(3),
    "float32 copies": lambda X: np.c_[X, 1.7 * X[:, :10]].astype(np.float32),
    "subtotals": lambda X: np.c_[X, X.reshape(len(X), 6, 4).sum(axis=2), X.sum(axis=1)],
    "differences": lambda X: np.c_[X, np.diff(X)],
    "copies that make it wide": lambda X: np.c_[X, X[:, :20]][:30],
    "repeated rows": lambda X: X[:12].repeat(4, axis=0),
}


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("name", DERIVED)
def test_copies_and_sums_leave_the_rank_as_it_is(name, center):
    X = DERIVED[name](rf.lab.low_rank_matrix((300, 24), 3, factors="normal", noise=0.2))
    for fit in rf.svd(X, center=center), rf.svd(X.T):
        assert fit.rank == 3
        assert "copy or add up" in fit.choice.reason


def test_copies_change_nothing_in_a_real_table_or_in_pure_noise():
    for X in load_digits().data, noisy("white", (300, 40), 0, 0):
        assert rf.svd(np.c_[X, X[:, 2:12]], center=True).rank == rf.svd(X, center=True).rank


def test_a_low_rank_is_not_taken_for_copying():
    rng = np.random.default_rng(0)
    assert rf.svd(rng.random((100, 15)) @ rng.random((15, 20))).rank == 15
    assert rf.svd(np.kron(rng.random((10, 10)), np.ones((8, 8)))).rank == 10
    sectors = (rng.normal(size=(500, 5)) + rng.normal(size=(500, 1))).repeat(4, axis=1)
    assert rf.svd(sectors + rng.normal(0, 0.1, sectors.shape)).rank == 5


@pytest.mark.parametrize("shape", [(500, 20), (40, 300), (400, 300)])
def test_the_components_returned_hold_those_that_were_counted(shape):
    signal = rf.lab.low_rank_matrix(shape, 3, factors="normal", noise=0.1)
    X = np.c_[signal, np.random.default_rng(1).normal(0, 1e4, (len(signal), 4))]
    fit = rf.svd(X, center=True)
    assert (fit.rank, choose_rank(X, center=True).rank) == (7, 3)
    assert np.median((fit.to_dense() - X).var(axis=0) / X.var(axis=0)) < 0.02
    assert 'scale="sd"' in fit.choice.reason
    assert rf.svd(X, center=True, scale="sd").rank == 3


@pytest.mark.parametrize("density", [0.01, 0.03])
def test_the_rank_is_not_raised_to_chase_chance_in_sparse_noise(density):
    X = sparse.random_array((500, 200), density=density, rng=0)
    assert rf.svd(X, center=True).rank == choose_rank(X.toarray(), center=True).rank


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(("shape", "cells"), [((120, 60), 100), ((500, 200), 300)])
def test_a_cell_or_two_a_row_make_no_component_but_a_block_among_them_does(shape, cells, center):
    X = sparse.random_array(shape, density=cells / np.prod(shape), rng=0).toarray()
    for form in np.asarray, sparse.csr_array:
        assert rf.svd(form(X), center=center).rank == 0
    X[:6, :6] += 1
    assert rf.svd(sparse.csr_array(X), center=center).rank > 0


def test_weak_factors_in_a_few_columns_are_not_taken_for_correlated_noise():
    rng = np.random.default_rng(0)
    loadings = np.kron(np.diag([1.5, 0.9, 0.6]), np.ones(3))
    X = rng.normal(size=(1000, 3)) @ loadings + rng.normal(size=(1000, 9))
    assert rf.svd(X, center=True, scale="sd").rank == 3


@pytest.mark.parametrize("kind", ["white", "uneven", "poisson"])
@pytest.mark.parametrize("shape", [(30, 6), (2000, 12), (5000, 35)])
def test_independent_noise_in_a_few_columns_has_no_component(kind, shape):
    ranks = [rf.svd(noisy(kind, shape, 0, seed), center=True).rank for seed in range(9)]
    assert np.median(ranks) == 0


def test_scaled_columns_get_the_rank_of_any_units():
    X = load_wine().data
    assert rf.svd(X, center=True, scale="sd").rank == choose_rank(X / X.std(0), center=True).rank


@pytest.mark.parametrize("shape", [(300, 60), (50, 300)])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_the_components_of_a_fill_are_not_counted(shape, noise):
    rng = np.random.default_rng(0)
    signal, known = noisy("white", shape, 0, 1), rng.random(shape) < 0.4
    signal = signal[:, :3] @ signal[:3]
    known[5], invented = False, rng.normal(size=(shape[0], 6)) @ rng.normal(size=(6, shape[1]))
    filled = signal + np.where(known, noise * rng.normal(size=shape), (noise + 1e-7) * invented / 3)
    assert choose_rank(filled).rank > 3
    assert choose_rank(filled, known=known).rank == 3


def test_svd_reads_its_rank_through_the_gaps():
    X = rf.lab.low_rank_matrix((300, 12), 2, factors="normal")
    assert rf.svd(np.where(rf.lab.uniform_mask(X.shape, 0.2), np.nan, X)).rank == 2


def test_complete_reads_its_rank_through_the_gaps():
    X = rf.lab.low_rank_matrix((1000, 200), 3, factors="normal", noise=0.3)
    assert rf.complete(np.where(rf.lab.uniform_mask(X.shape, 0.6), np.nan, X)).rank == 3


@pytest.mark.parametrize("kind", ["white", "uneven", "poisson"])
@pytest.mark.parametrize("rank", [0, 5, 30])
def test_the_top_of_the_spectrum_is_enough(kind, rank):
    assert estimate_from_top(noisy(kind, (500, 400), rank, 0).astype(float)).choice.rank == rank


def test_the_top_keeps_the_components_that_lower_the_error():
    rng = np.random.default_rng(0)
    U, V = (np.linalg.qr(rng.normal(size=(side, 8))).Q for side in (600, 400))
    signal = U * [9, 4, 2.2, 2, 1.9, 1.2, 1, 0.5] * np.sqrt(600) @ V.T
    X = signal + rng.normal(size=signal.shape)
    U, s, Vt = np.linalg.svd(X, full_matrices=False)
    errors = [np.linalg.norm(U[:, :k] * s[:k] @ Vt[:k] - signal) for k in range(10)]
    assert estimate_from_top(X).choice.rank == np.argmin(errors) == 5


def test_the_top_gives_way_where_it_would_be_wrong():
    X = noisy("white", (400, 300), 5, 0)
    exact = X[:, :5] @ X[:5]
    for Y in noisy("correlated", X.shape, 5, 0), X[:, [*range(300), *[0] * 8]], exact:
        assert estimate_from_top(Y) is None
        assert choose_rank(Y).rank == 5
