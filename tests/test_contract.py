"""What every entry point promises, whatever it computes."""

import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rankfold as rf

# Trivial and rounded tables rightly draw notices, which the tests of each solver check.
pytestmark = pytest.mark.filterwarnings("ignore::rankfold.DataWarning")

NAMES = [f"x{column}" for column in range(12)]


@dataclass(frozen=True)
class Entry:
    """A call, and its main answer: a table in X's units, with X's columns."""

    name: str
    call: Callable
    answer: Callable
    gaps: bool = False
    symmetric: bool = True
    degree: int = 1


def certify(X, **settings):
    """Judge the split that leaves everything in L."""
    return rf.certify(X, X, **settings)


SVD = Entry("svd", lambda X, **more: rf.svd(X, 1, **more), lambda fit: fit.to_dense())
COMPLETE = Entry("complete", rf.complete, lambda fit: fit.filled, gaps=True, symmetric=False)
ROBUST_PCA = Entry("robust_pca", rf.robust_pca, lambda fit: fit.low_rank)
CERTIFY = Entry("certify", certify, lambda fit: np.array([fit.objective, fit.lower_bound]))
COVARIANCE = Entry(
    "robust_covariance", rf.robust_covariance, lambda fit: fit.covariance, symmetric=False, degree=2
)
ENTRIES = [SVD, COMPLETE, ROBUST_PCA, CERTIFY, COVARIANCE]


def completion(method, rank=None):
    call = partial(rf.complete, rank=rank, method=method)
    return replace(COMPLETE, name=method, call=call, symmetric=method == "nuclear")


# Each entry point's other routes, which are separate code.
ROUTES = [
    replace(SVD, name="chosen rank", call=rf.svd),
    replace(SVD, name="svd with gaps", gaps=True, symmetric=False),
    replace(ROBUST_PCA, name="exact pursuit", call=partial(rf.robust_pca, noise=0)),
    replace(ROBUST_PCA, name="pursuit with gaps", gaps=True),
    # As counts, these cells would get whole replacements, which cannot follow a scale.
    Entry("findings", partial(rf.robust_pca, kinds="number"), lambda fit: fit.cleaned),
    *map(completion, ["bayes", "covariance", "nuclear"]),
    completion("als", 2),
]


def over(*entries):
    return pytest.mark.parametrize("entry", entries or ENTRIES, ids=lambda entry: entry.name)


def table(gaps=False):
    """Whole numbers from 0 to 255, which every dtype holds exactly: rank 2, noise and spikes."""
    rng = np.random.default_rng(0)
    X = rng.uniform(2, 9, (80, 2)) @ rng.uniform(2, 9, (2, 12)) + rng.normal(0, 2, (80, 12))
    X[rng.random(X.shape) < 0.01] = 250
    return np.where(rng.random(X.shape) < 0.1 * gaps, np.nan, X.round())


def answer(entry, X):
    return np.asarray(entry.answer(entry.call(X)))


@cache
def reference(entry):
    return answer(entry, table(entry.gaps))


def assert_close(actual, expected, tolerance=1e-3):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@over()
@pytest.mark.parametrize("scale", [1e6, 1e-6, 1e150, 1e-150])
def test_the_answer_scales_with_the_input(entry, scale):
    assert_close(answer(entry, table(entry.gaps) * scale) / scale**entry.degree, reference(entry))


@over(*ROUTES)
def test_every_route_follows_the_scale_and_the_sign(entry):
    assert_close(answer(entry, table(entry.gaps) * -1e-100) / -1e-100, reference(entry))


@over(*ENTRIES, *ROUTES)
def test_the_order_of_rows_and_columns_does_not_matter(entry):
    """Completion holds out cells at random, so on noisy data it agrees only within the noise."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 12)) + rng.normal(0, 1e-3, (80, 12))
    X = np.where(rng.random(X.shape) < 0.1, np.nan, X) if entry.gaps else table()
    rows, columns = map(rng.permutation, X.shape)
    expected = answer(entry, X)
    if entry is not CERTIFY:
        expected = expected[columns if entry is COVARIANCE else rows][:, columns]
    assert_close(answer(entry, X[rows][:, columns]), expected)


@over(*(entry for entry in ENTRIES + ROUTES if entry.symmetric))
def test_the_transpose_gives_the_transposed_answer(entry):
    assert_close(answer(entry, table(entry.gaps).T).T, reference(entry))


def test_a_low_rank_matrix_and_its_transpose_are_completed_alike():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 25))
    X = np.where(rng.random(truth.shape) < 0.3, np.nan, truth)
    assert_close(rf.complete(X.T).filled.T, rf.complete(X).filled)


def read_only(X):
    X.flags.writeable = False
    return X


def strided(X):
    return np.repeat(X[::-1], 2, axis=1)[::-1, ::2]


def masked(X):
    return np.ma.masked_array(np.nan_to_num(X, nan=-1e9), np.isnan(X))


def pandas_frame(X):
    return pd.DataFrame(X, pd.date_range("2020-01-01", periods=len(X)), NAMES)


def nullable_pandas(X):
    return pandas_frame(X).astype(dict(zip(NAMES, ["Int64", "Float64", "UInt8"] * 4, strict=True)))


def nullable_polars(X):
    return pl.DataFrame(X, NAMES, nan_to_null=True).cast({"x0": pl.Int64, "x1": pl.UInt8})


def big_endian(X):
    return X.astype(">f8")


FORMS = [np.asfortranarray, read_only, strided, big_endian, masked, np.ndarray.tolist]


@over()
@pytest.mark.parametrize("form", [*FORMS, pandas_frame, nullable_pandas, nullable_polars])
def test_the_form_of_the_input_does_not_matter(entry, form):
    X, expected = form(table(entry.gaps)), reference(entry)
    if entry is COMPLETE and form in (nullable_pandas, nullable_polars):
        # A column keeps its type.
        expected = np.where(["Int" in str(dtype) for dtype in X.dtypes], expected.round(), expected)
    assert_close(answer(entry, X).astype(float), expected, 1e-6)


@over()
@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_integers_are_computed_as_float64(entry, dtype):
    actual = answer(entry, table().astype(dtype))
    assert actual.dtype == np.float64
    np.testing.assert_array_equal(actual, answer(entry, table()))


@over()
def test_float32_stays_float32(entry):
    actual = answer(entry, table(entry.gaps).astype(np.float32))
    assert_close(actual, reference(entry), 5e-3)
    # A certificate's figures are Python floats.
    assert actual.dtype == (np.float64 if entry is CERTIFY else np.float32)


@over()
@pytest.mark.parametrize("form", [pandas_frame, nullable_polars])
def test_a_frame_gives_frames_with_its_labels(entry, form):
    frame = form(table(entry.gaps))
    result = entry.call(frame)
    given = result.dual if entry is CERTIFY else entry.answer(result)
    assert type(given) is type(frame)
    assert list(given.columns) == NAMES
    if form is pandas_frame:
        assert given.index.equals(frame.columns if entry is COVARIANCE else frame.index)


@over()
def test_zeros_give_zeros(entry):
    X = np.zeros((30, 5))
    X[3, 2] = np.nan if entry.gaps else 0
    result = entry.call(X)
    assert not np.any(entry.answer(result))
    assert result.convergence.converged
    assert "nan" not in repr(result).lower().split()


@pytest.mark.parametrize("shape", [(1, 6), (6, 1), (1, 1)])
class TestOneRowOrColumn:
    @pytest.fixture
    def X(self, shape):
        return np.array([3.0, 4, 2, 5, 3, 4])[: max(shape)].reshape(shape)

    @over(SVD, COMPLETE)
    def test_is_its_own_approximation(self, entry, X):
        assert_close(answer(entry, X), X, 1e-12)

    def test_is_split_no_worse_than_by_either_part_alone(self, X):
        split = rf.robust_pca(X, noise=0)
        assert_close(split.low_rank + split.sparse, X, 1e-6)
        simplest = min(np.linalg.norm(X), X.sum() / np.sqrt(X.size))
        assert split.certificate.optimal
        assert split.certificate.objective <= simplest * (1 + 1e-4)

    def test_has_its_length_as_nuclear_norm(self, X):
        assert certify(X).nuclear_norm == pytest.approx(np.linalg.norm(X))

    def test_has_its_mean_as_location(self, X):
        fit = rf.robust_covariance(X)
        assert_close(fit.location, X.mean(axis=0), 1e-12)
        assert not fit.outliers.any()


@over()
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_an_infinity_is_named(entry, value):
    X = table(entry.gaps)
    X[7, 3] = value
    with pytest.raises(rf.InputError, match="row 7, column 3 is infinite"):
        entry.call(X)
    with pytest.raises(rf.InputError, match=r"row 2020-01-08.*column x3 is infinite"):
        entry.call(pandas_frame(X))


@over(SVD, CERTIFY)
def test_a_text_column_is_named(entry):
    frames = (
        pandas_frame(table()).assign(city="Oslo"),
        nullable_polars(table()).with_columns(city=pl.lit("Oslo")),
    )
    for frame in frames:
        with pytest.raises(rf.InputError, match="'city'"):
            entry.call(frame)


@over()
@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (np.ones(5), "two dimensions"),
        (np.ones((0, 3)), "empty"),
        (np.ones((3, 3), complex), "complex"),
        ([[1, 2], [3]], "not a matrix"),
        (np.full((3, 3), np.nan), "missing|no value|must be finite"),
    ],
    ids=["flat", "empty", "complex", "ragged", "all missing"],
)
def test_what_is_no_matrix_is_refused(entry, X, cause):
    with pytest.raises(rf.InputError, match=cause):
        entry.call(X)


@over(*ENTRIES, *ROUTES)
def test_the_input_is_neither_changed_nor_relied_on_later(entry):
    X = table(entry.gaps)
    result = entry.call(X)
    np.testing.assert_array_equal(X, table(entry.gaps))
    X[:] = 0
    np.testing.assert_array_equal(entry.answer(result), reference(entry))


@over()
def test_a_call_repeats_exactly_and_leaves_the_global_generator_alone(entry):
    state = np.random.get_state()  # noqa: NPY002
    np.testing.assert_array_equal(answer(entry, table(entry.gaps)), reference(entry))
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002


def test_calls_from_several_threads_do_not_disturb_each_other():
    entries = ENTRIES + ROUTES
    expected = [reference(entry) for entry in entries]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda entry: answer(entry, table(entry.gaps)), entries))
    np.testing.assert_equal(found, expected)


@over()
def test_a_result_can_be_sent_to_another_process(entry):
    result = pickle.loads(pickle.dumps(entry.call(table(entry.gaps))))
    np.testing.assert_array_equal(entry.answer(result), reference(entry))


@over()
def test_a_result_is_frozen_and_describes_itself(entry):
    result = entry.call(table(entry.gaps))
    assert result.convergence.status is rf.Status.CONVERGED
    assert repr(result).startswith(f"{result.public_name}\n")
    assert result._repr_html_().count("<li>") == len(result.describe()) > 0
    with pytest.raises(AttributeError):
        result.convergence = None


@pytest.mark.parametrize(
    ("call", "shape", "max_iter"),
    [
        (lambda X, **limit: rf.svd(X, 5, **limit), (1500, 1200), 2),
        (lambda X, **limit: rf.complete(np.where(X > 1, np.nan, X), 8, **limit), (60, 40), 2),
        (rf.robust_pca, (60, 40), 5),
        (rf.robust_covariance, (5000, 5), 1),
    ],
    ids=["svd", "complete", "robust_pca", "robust_covariance"],
)
def test_a_run_cut_short_warns_with_the_remedy(call, shape, max_iter):
    with pytest.warns(rf.ConvergenceWarning, match="raise max_iter"):
        result = call(np.random.default_rng(0).normal(size=shape), max_iter=max_iter)
    assert result.convergence.status is rf.Status.MAX_ITER
    assert "stopped short" in repr(result)


def test_the_gap_of_a_run_cut_short_is_true():
    X = np.random.default_rng(0).normal(size=(60, 40))
    with pytest.warns(rf.ConvergenceWarning):
        early = rf.robust_pca(X, noise=0, max_iter=5).certificate
    optimum = rf.robust_pca(X, noise=0, tol=1e-7).certificate.objective
    assert not early.optimal
    assert early.lower_bound <= optimum <= early.objective
    assert early.gap >= (early.objective - optimum) / early.objective


@over(SVD, COMPLETE, COVARIANCE)
@pytest.mark.parametrize("seed", [-1, "seven", 0.5])
def test_a_bad_seed_is_named(entry, seed):
    with pytest.raises(rf.InputError, match="rng must be"):
        entry.call(table(entry.gaps), rng=seed)
