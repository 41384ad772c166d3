"""`svd(scale=)`, against the SVD of columns that were divided beforehand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rankfold as rf

UNITS = np.logspace(-4, 7, 12)


@pytest.fixture
def X():
    cells = rf.lab.low_rank_matrix((200, 12), 3, factors="normal", noise=0.2)
    return np.maximum(cells, -0.5 * (np.arange(12) % 2)) * UNITS


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array, aslinearoperator])
@pytest.mark.parametrize("center", [False, True])
def test_it_is_the_svd_of_the_divided_columns(X, form, center):
    scale, mean = X.std(axis=0), center * X.mean(axis=0)
    fit = rf.svd(form(X), 3, center=center, scale=scale if form is aslinearoperator else "sd")
    U, s, Vt = np.linalg.svd((X - mean) / scale, full_matrices=False)
    assert_allclose([fit.scale, fit.center], [scale, mean], rtol=1e-12)
    assert_allclose(fit.s, s[:3], rtol=1e-6)
    assert fit.error == pytest.approx(np.linalg.norm(s[3:]) / np.linalg.norm(s))
    assert_allclose((fit.to_dense() - mean) / scale, U[:, :3] * s[:3] @ Vt[:3], atol=1e-4)
    for rows in X, sparse.csr_array(X):
        assert_allclose(fit.project(rows), fit.scores, atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_no_unit_matters_even_that_of_a_constant_column(X, form):
    X[:, 0], X[:, 1] = 0.1, 0
    units = np.logspace(-200, 200, 12)
    for center in False, True:
        one, other = (rf.svd(form(Y), 3, center=center, scale="sd") for Y in (X, X * units))
        assert_allclose(one.s, other.s, rtol=1e-6)
        assert one.scale[:2] == pytest.approx([0.1, 1])


@pytest.mark.parametrize("shrink", [False, True])
def test_new_rows_and_a_saved_model_keep_the_units(X, shrink, tmp_path):
    fit, plain = rf.svd(X, 3, center=True, scale=UNITS), rf.svd(X / UNITS, 3, center=True)
    fit.save(tmp_path / "model.npz", data=False)
    rows = np.where(np.eye(12), np.nan, X[:12])
    for model in fit, rf.load(tmp_path / "model.npz"):
        assert_allclose(model.fold_in(rows, shrink) / UNITS, plain.fold_in(rows / UNITS, shrink))
        assert_allclose(model.project(rows), plain.project(rows / UNITS))
        assert "columns on a common scale" in model.describe()[0]


def test_the_deviation_is_that_of_the_known_cells(X):
    X[::3, 4] = np.nan
    fit = rf.svd(X.astype(np.float32), 3, scale="sd")
    assert fit.scale.dtype == fit.to_dense().dtype == np.float32
    assert_allclose(fit.scale, np.nanstd(X, axis=0), rtol=1e-5)


def test_numbers_are_matched_by_name(X):
    frame = pd.DataFrame(X).add_prefix("x")
    assert_allclose(rf.svd(frame, 2, scale=frame.std()[::-1]).scale, frame.std())


@pytest.mark.parametrize("scale", ["mad", True, 2.0, np.ones(11), -UNITS, UNITS * np.inf])
def test_a_bad_scale_is_refused(X, scale):
    with pytest.raises(rf.InputError, match="scale"):
        rf.svd(X, 2, scale=scale)


def test_an_operator_has_no_deviations(X):
    with pytest.raises(rf.InputError, match="give scale as numbers"):
        rf.svd(aslinearoperator(X), 2, scale="sd")


def test_the_estimator_is_a_scaler_and_a_pca(X):
    ours, theirs = rf.LowRankSVD(3, scale="sd"), make_pipeline(StandardScaler(), PCA(3))
    scores, expected = ours.fit_transform(X), theirs.fit_transform(X)
    assert_allclose(np.abs(scores), np.abs(expected), atol=1e-9)
    assert_allclose(ours.transform(X), scores, atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(expected))
    assert_allclose(ours.scale_, theirs[0].scale_)
