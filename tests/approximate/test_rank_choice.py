"""The automatic rank, against planted ranks."""

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import toeplitz
from sklearn.datasets import load_digits

import rankfold as rf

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
    for module in ("large", "sketch"):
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
