"""Every entry point takes every back end's arrays, wherever it takes an array."""

import pickle
from functools import cache

import dask.array as da
import numpy as np
import pytest
from back_ends import DEVICES, on, table
from numpy.testing import assert_allclose, assert_array_equal

import rankfold as rf

pytestmark = pytest.mark.filterwarnings("ignore::rankfold.DataWarning")

# Values that bfloat16 holds exactly.
FULL = (4 * table((90, 8), noise=0.2, spikes=0.02)).round() / 4
GAPS = np.where(np.random.default_rng(1).random(FULL.shape) < 0.1, np.nan, FULL)
ROWS, COLUMNS = np.nonzero(~np.isnan(GAPS))
ONES = np.arange(1.0, 9)


def svd(put):
    fit = rf.svd(put(FULL), 3, center=True, scale=put(ONES))
    return fit, lambda fit: [fit.to_dense(), fit.project(put(FULL[:5])), fit.fold_in(put(GAPS[:5]))]


def robust_pca(put):
    fit = rf.robust_pca(put(GAPS), center=put(ONES), scale=put(ONES), tol=1e-2)

    def answers(fit):
        new, verdict = put(GAPS[:5]), fit.screen(put(GAPS[:5]))
        return [fit.low_rank, fit.outliers, fit.cleaned, *fit.fold_in(new), verdict.cleaned]

    return fit, answers


def certify(put):
    proof = rf.certify(put(GAPS), put(FULL), put(0 * FULL), dual=put(0 * FULL + 2**-6), tol=1e-3)
    return proof, lambda proof: [np.array([proof.objective, proof.lower_bound]), proof.dual]


def complete(put):
    fit = rf.complete(put(GAPS), bounds=(put(-8 * ONES - 64), None))
    cells = put(ROWS[:9]), put(COLUMNS[:9])
    return fit, lambda fit: [
        *(fit.filled, fit.fold_in(put(GAPS[:5]))),
        fit.gap_table(rows=put(GAPS[:5]))["high"].to_numpy(float),
        *(fit.predict(*cells), *fit.interval(*cells), fit.determined(*cells)),
    ]


def ratings(put):
    values, times = GAPS[ROWS, COLUMNS], np.arange(len(ROWS))
    fit = rf.complete(rf.Ratings(put(ROWS + 100), put(COLUMNS), put(values), times=put(times)), 2)
    users, items = put(np.array([100, 104, 107])), put(np.array([1, 2, 5]))
    return fit, lambda fit: [
        fit.predict(users, items),
        fit.recommend(users, 2, among=items, by="rating").to_numpy(float),
        np.array([*fit.recommend(users[1], 2), *fit.similar(items[0], 2)]),
        np.array([*fit.recommend(liked=items, exclude=put(np.array([0])))]),
    ]


def robust_covariance(put):
    fit = rf.robust_covariance(put(FULL))
    return fit, lambda fit: [fit.covariance, fit.distances, fit.distances_to(put(FULL[:5]))]


def stress_test(put):
    found = rf.stress_test(put(FULL), sweep={"missing": [0.1]}, methods=["mean"], trials=1, jobs=1)
    return found, lambda found: [
        found.results.select_dtypes(float).drop(columns="seconds").to_numpy()
    ]


def pool(put):
    pooled = rf.pool([put(row) for row in FULL[:4]], put(abs(FULL[4:8]) + 1))
    return pooled, lambda pooled: [pooled.estimate, pooled.error]


def estimator(name, X, method):
    def call(put):
        fitted = getattr(rf, name)().fit(put(X))
        return fitted, lambda fitted: [getattr(fitted, method)(put(X[:20]))]

    return call


CALLS = {call.__name__: call for call in (svd, robust_pca, certify, complete, ratings)}
CALLS |= {call.__name__: call for call in (robust_covariance, stress_test, pool)}
CALLS |= {name: estimator(name, GAPS, "transform") for name in ("LowRankImputer", "RobustPCA")}
CALLS["LowRankSVD"] = estimator("LowRankSVD", FULL, "transform")
CALLS["MCD"] = estimator("MCD", FULL, "decision_function")
CALLS["RobustCovarianceEstimator"] = estimator("RobustCovarianceEstimator", GAPS, "mahalanobis")
every_call = pytest.mark.parametrize("name", CALLS)


@cache
def in_memory(name):
    result, answers = CALLS[name](np.array)
    return answers(result)


def check(name, put, read):
    result, answers = CALLS[name](put)
    for each in (result, pickle.loads(pickle.dumps(result))):
        for found, expected in zip(answers(each), in_memory(name), strict=True):
            assert_allclose(read(found), expected, rtol=1e-4, atol=1e-4)


def test_no_entry_point_is_left_out():
    on_files = {"load", "read_table", "read_ratings"}
    public = {name: getattr(rf, name) for name in rf.__all__}
    takers = {n for n, f in public.items() if hasattr(f, "fit") or hasattr(f, "__code__")}
    assert takers - on_files == set(CALLS) - {"ratings"}


@every_call
@on("memory", "disk", "cluster", *DEVICES)
def test_the_answers_are_those_of_memory_and_survive_pickling(place, name):
    check(name, place.put, place.read)


@every_call
@on("torch", "cuda")
def test_a_tensor_may_be_bfloat16_and_need_a_gradient(place, name):
    def put(X):
        tensor = place.put(X)
        return tensor.bfloat16().requires_grad_() if X.dtype.kind == "f" else tensor.int()

    assert_array_equal(place.get(put(FULL).detach().double()), FULL)
    check(name, put, place.read)


@on(*DEVICES)
def test_ids_taken_one_by_one_from_an_array_are_numbers(place):
    ids = place.put(np.array([5, 5, 6]))
    assert rf.Ratings([ids[0], ids[1], ids[2]], ["a", "b", "a"], [1, 2, 3]).shape == (2, 2)


@pytest.mark.parametrize(
    "call",
    [
        rf.robust_covariance,
        lambda X: rf.certify(X, X),
        lambda X: rf.LowRankSVD().fit(X),
        lambda X: rf.stress_test(X),
    ],
)
def test_what_works_in_memory_does_not_fetch_a_large_dask_array(call):
    X = da.zeros((10**6, 100)).map_blocks(lambda _: pytest.fail("fetched"), meta=np.empty((0, 0)))
    with pytest.raises(rf.InputError, match=r"800 MB.*compute\(\)"):
        call(X)
