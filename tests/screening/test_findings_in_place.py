"""The findings of a file, a Dask array or a device's array are those of an array in memory."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from back_ends import chunked, client, mapped, place  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from pursuit.planted_noisy import assert_found, plant

import rankfold as rf
from rankfold._engine.cluster import OnCluster
from rankfold._report import matrices
from rankfold._stats import sampling

# Fixtures are imported by name, and then named again as arguments.
# ruff: noqa: F811

SCALED = {"center": "median", "scale": "mad"}


def eventful(shape):
    """Outliers, gaps, a row that breaks the model and one that is empty."""
    X = plant(shape, 2, 0.03).X
    X[-7] *= 30
    X[-3], X[5, 2] = np.nan, np.nan
    return X + 3


CASES = {
    "small": (eventful((300, 12)), {}),
    "sampled": (eventful((9000, 12)).astype(np.float32), SCALED),
    "wide": (eventful((16, 7000)), SCALED),
    "exact": (plant((60, 40), 2, 0.02, noise=0).X, {}),
    "zeros": (np.zeros((30, 4)), SCALED),
}


@pytest.mark.parametrize("case", CASES)
def test_the_findings_are_as_in_memory(place, case):
    X, settings = CASES[case]
    given, settings = place.put(X), {"tol": 1e-8 if case == "exact" else 1e-3, **settings}
    result, expected = rf.robust_pca(given, **settings), rf.robust_pca(X, **settings)
    found = {
        name: (getattr(result, name), getattr(expected, name))
        for name in ("low_rank", "sparse", "residual", "cleaned", "outliers")
    }
    found["U"] = result.pca.U, expected.pca.U
    found["new rows"] = result.fold_in(given).sparse, expected.fold_in(X).sparse
    for name, (ours, truth) in found.items():
        assert place.take(ours).dtype == truth.dtype, name
        assert_allclose(place.take(ours), truth, atol=0.02, err_msg=name)
    assert_allclose(place.take(result.scores), expected.scores, rtol=0.02, atol=0.05)
    for table in ("outlier_table", "event_table"):
        ours, truth = (getattr(each, table)()[:10] for each in (result, expected))
        pd.testing.assert_frame_equal(ours, truth, rtol=0.02, atol=0.01)
    assert result.audit.unique is expected.audit.unique
    for name in ("outliers", "event_rows", "empty_rows", "row_coherence", "clustering"):
        assert getattr(result.audit, name) == pytest.approx(getattr(expected.audit, name), rel=0.02)
    assert_array_equal(place.get(given), X)


def test_skewed_and_stale_columns_are_judged_as_in_memory(place):
    X = np.exp(plant((400, 8), 2, 0, noise=0.3).X)
    X[:, 0] *= X[:, 0] > 1
    X[7, 2], X[72:88, 3] = 1e4, 1.5
    ours, truth = (rf.robust_pca(A, tol=1e-2, ordered=True) for A in (place.put(X), X))
    assert (ours.audit.model, ours.audit.tied_columns) == ("table", [0])
    assert np.argwhere(truth.outliers).tolist() == [[7, 2], *([row, 3] for row in range(73, 88))]
    assert_allclose(place.take(ours.cleaned), truth.cleaned, rtol=1e-6)
    for found, expected in (ours, truth), (ours.screen(place.put(X)), truth.screen(X)):
        assert_array_equal(place.take(found.outliers), expected.outliers)
        pd.testing.assert_frame_equal(found.stale_table(), truth.stale_table())


@pytest.mark.parametrize("data", [True, False])
def test_a_saved_screen_judges_new_rows_as_before(place, tmp_path, data):
    X = eventful((300, 12))
    result = rf.robust_pca(place.put(X), tol=1e-2, **SCALED)
    result.save(tmp_path / "model.npz", data=data)
    assert_array_equal(rf.load(tmp_path / "model.npz").fold_in(X), result.fold_in(X))


def test_sensitivity_is_as_in_memory(place):
    X = eventful((300, 12))
    ours, truth = (rf.robust_pca(A, tol=1e-2, **SCALED).sensitivity() for A in (place.put(X), X))
    assert_array_equal(place.take(ours.survives), truth.survives)
    for trial, expected in zip(ours.to_dict()["trials"], truth.to_dict()["trials"], strict=True):
        assert trial == pytest.approx(expected, abs=1e-3)


def test_a_block_that_spans_two_chunks_is_found(place):
    X = plant((120, 120), 2, 0.01, noise=0.01).X
    X[77:83, 50:56] += 3
    (found,) = rf.robust_pca(place.put(X), tol=1e-3).audit.ambiguous
    assert found.share_of_cells == 36 / X.size
    assert set(found.rows) <= set(range(77, 83))


def test_the_worst_cells_head_the_whole_table():
    result = rf.robust_pca(plant((9000, 20), 2, 0.03).X, tol=1e-2)
    pd.testing.assert_frame_equal(result.outlier_table(7), result.outlier_table()[:7])
    with pytest.raises(rf.InputError, match="top"):
        result.outlier_table(0)


def test_a_spike_keeps_its_pixel_in_any_place(place):
    X = np.zeros((40_000, 4))
    X[[100, 26_700, 39_900], [0, 1, 3]] = 1
    pixels = matrices.shrink(rf.robust_pca(place.put(X), tol=0.5).data, (0, 0))
    assert np.argwhere(pixels).tolist() == [[0, 0], [133, 1], [199, 3]]


def test_only_samples_leave_a_cluster(client, monkeypatch, tmp_path):
    X, _, bad = plant((12_000, 12), 2, 0.03)
    fetched, fetch = [], OnCluster.fetch
    monkeypatch.setattr(sampling, "SAMPLE_CELLS", 1)
    monkeypatch.setattr(
        OnCluster, "fetch", lambda *args: fetched.append(fetch(*args)) or fetched[-1]
    )
    result = rf.robust_pca(chunked(X), tol=1e-2, **SCALED)
    result.report(tmp_path / "report.html")
    assert isinstance(result.outliers, da.Array)
    assert_found(result.outliers.compute(), bad)
    assert max(map(len, fetched)) < len(X) / 2


def test_own_memory_hardly_grows_with_the_rows_of_a_file(monkeypatch, tmp_path):
    def peak(rows):
        X = mapped(plant((rows, 20), 2, 0.03).X, tmp_path)
        tracemalloc.start()
        result = rf.robust_pca(X, tol=0.05, **SCALED)
        _ = result.residual, result.scores, result.outliers, result.cleaned, result.fold_in(X)
        result.summary(), result.plot(), result.outlier_table(10)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    monkeypatch.setattr(sampling, "SAMPLE_CELLS", 1)
    _, small, large = map(peak, (4000, 20_000, 220_000))
    assert large - small < 16 * 200_000
