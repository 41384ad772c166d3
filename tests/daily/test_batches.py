"""Rows in no order: learning a batch gives nearly what one fit of all the rows does."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import rankfold as rf


def table(m, n, rank=3, seed=0):
    rng = np.random.default_rng(seed)
    return (
        5 + rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n)) + 0.5 * rng.normal(size=(m, n))
    )


def hidden(X, share=0.2):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize(
    ("shape", "first", "method"),
    [((1500, 12), 100, "auto"), ((1200, 40), 80, "bayes"), ((900, 120), 100, "covariance")],
)
def test_an_updated_completion_fills_as_well_as_a_refit(shape, first, method):
    truth = table(*shape)
    X = hidden(truth)
    early = model = rf.complete(X[:first], method=method)
    for batch in np.array_split(X[first:-300], 4):
        model = model.update(batch)
    errors = [
        np.linalg.norm(each.fold_in(X[-300:]) - truth[-300:])
        for each in (model, rf.complete(X[:-300], method=method), early)
    ]
    assert errors[0] < 1.02 * errors[1] < errors[2]
    assert np.array_equal(model.filled, early.filled)


@pytest.mark.parametrize("shape", [(1400, 10), (1400, 150)])
def test_an_updated_screen_learns_only_from_sound_cells(shape, tmp_path):
    truth = table(*shape)
    X = truth + 30 * (np.random.default_rng(2).random(shape) < 0.01)
    early = rf.robust_pca(X[:60])
    early.update(X[60:600]).update(X[600:1100]).save(tmp_path / "m.npz")
    model, bad = rf.load(tmp_path / "m.npz"), np.isnan(new := hidden(X[1100:]))
    errors = [
        np.linalg.norm((each.fold_in(new).low_rank - truth[1100:])[bad])
        for each in (model, rf.robust_pca(X[:1100]), early)
    ]
    assert errors[0] < min(1.03 * errors[1], errors[2])
    assert model.certificate.gap == early.certificate.gap
    assert "those of the fitted rows" in " ".join(model.describe())


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_an_updated_covariance_nears_the_truth(gaps):
    X = table(8000, 5)
    truth = np.cov(X.T)
    X[::50] += 40
    early = rf.robust_covariance(hidden(X, gaps)[:200])
    model = early
    for batch in np.array_split(hidden(X, gaps)[200:], 20):
        model = model.update(batch)
    errors = [
        np.abs(np.log(np.linalg.eigvals(np.linalg.solve(truth, each.covariance)))).max()
        for each in (model, early)
    ]
    assert errors[0] < min(0.12, 0.6 * errors[1])
    assert np.array_equal(model.forecast(5), model.covariance)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("kind", ["dense", "sparse", "frame", "scaled"])
def test_an_svd_in_batches_states_what_it_cost(kind, center, tmp_path):
    X = table(900, 60, rank=20) * np.geomspace(1, 0.1, 60)
    X *= np.random.default_rng(3).random(X.shape) < 0.5
    wrap = {"sparse": sparse.csr_array, "frame": pd.DataFrame}.get(kind, np.asarray)
    scale = np.linspace(1, 2, 60) if kind == "scaled" else None
    model = rf.svd(wrap(X[:100]), 5, center=center, scale=scale)
    for batch in np.split(X[100:], [1, 200, 500]):
        model.update(wrap(batch)).save(tmp_path / "m.npz")
        model = rf.load(tmp_path / "m.npz")
    assert np.allclose(model.center, center * X.mean(axis=0))
    Z = (X - model.center) / model.scale
    squares = np.linalg.svd(Z, compute_uv=False) ** 2
    held, best = np.sum((Z @ model.Vt.T) ** 2) / squares.sum(), squares[:5].sum() / squares.sum()
    assert 0.995 * best < held
    assert 0 <= best - (1 - model.error**2) <= model.update_cost
    assert 1 - model.error**2 <= held + 1e-9
    with pytest.raises(rf.InputError, match="60"):
        model.update(wrap(X[:, 1:]) if kind != "frame" else X[:, 1:])


@pytest.mark.parametrize("name", ["LowRankSVD", "RobustPCA", "LowRankImputer", "MCD"])
def test_every_estimator_learns_in_parts(name):
    X, model = table(1300, 12), getattr(rf, name)()
    early = model.partial_fit(X[:60]).score(X[1000:])
    late = model.partial_fit(X[60:500]).partial_fit(X[500:1000]).score(X[1000:])
    whole = getattr(rf, name)().fit(X[:1000]).score(X[1000:])
    assert late - early > 0.5 * (whole - early) > 0
