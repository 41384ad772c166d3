"""The lab scores honestly, whoever solves, however it is run."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.impute import SimpleImputer

import rankfold as rf
from rankfold.lab.problems import Settings, make_problem

SMALL = {"rows": 24, "columns": 20, "rank": 2, "sweep": {"missing": [0.2, 0.4]}, "trials": 2}


def stress(**options):
    return rf.stress_test(**{**SMALL, "jobs": 1, **options})


def scores(result):
    return result.results.drop(columns="seconds")


def test_a_central_hole_breaks_the_nuclear_norm_and_not_the_default():
    result = rf.stress_test(sweep={"uniformity": [1, 100]}, trials=1, jobs=1)
    wanted = "method uniformity trial mse mse_missing mse_determined undetermined seconds"
    assert set(wanted.split()) <= set(result.results)
    runs = result.results.set_index(["method", "uniformity"])
    assert (runs["hidden"] == 5000).all()
    assert (runs["mse_determined"]["auto"] < 1e-8).all()
    assert runs["mse"]["nuclear", 1] > 1e3 * runs["mse"]["nuclear", 100]


def test_scores_follow_their_definitions():
    result = stress(methods={"zero": np.nan_to_num}, sweep={"missing": [0.75]}, rng=7)
    settings = Settings(24, 20, 2, mask="gaussian", missing=0.75)
    for trial, run in result.results.iterrows():
        problem = make_problem(settings, None, (7, trial))
        truth, hidden = problem.truth, np.isnan(problem.X)
        A, B = (np.linalg.svd(side)[0][:, :2] for side in (truth, truth.T))
        jacobian = np.hstack([np.kron(np.eye(24), B), np.kron(A, np.eye(20))])
        seen = jacobian[~hidden.ravel()]
        free = np.linalg.norm(jacobian - jacobian @ np.linalg.pinv(seen, 1e-10) @ seen, axis=1)
        free = free.reshape(truth.shape) > 1e-6
        assert 0 < run["undetermined"] == pytest.approx(free.mean())
        assert run["mse"] == pytest.approx(np.mean((truth * hidden) ** 2))
        assert run["mse_missing"] == pytest.approx(np.mean(truth[hidden] ** 2))
        assert run["mse_determined"] == pytest.approx(np.mean(truth[hidden & ~free] ** 2))
    assert "no method can recover" in repr(result).replace("\n    ", " ")


def test_an_imputer_is_scored_like_ours_and_no_solver_disturbs_another():
    def vandal(X):
        X[:] = 0
        return X

    imputer = SimpleImputer()
    runs = stress(methods=[vandal, imputer, "mean"]).results.groupby("method")["mse"]
    np.testing.assert_allclose(runs.get_group("SimpleImputer"), runs.get_group("mean"))
    assert not hasattr(imputer, "statistics_")


@pytest.mark.parametrize(
    ("solver", "cause"),
    [(lambda X: 1 / 0, "ZeroDivisionError"), (lambda X: X, "missing"), (lambda X: X.T, "shape")],
)
def test_a_failure_is_recorded_as_one(solver, cause):
    result = stress(methods={"broken": solver, "mean": "mean"})
    broken = result.results.query("method == 'broken'")
    assert broken["failure"].str.contains(cause).all()
    assert broken["mse"].isna().all()
    assert not broken["recovered"].any()
    assert result.results.query("method == 'mean'")["mse"].notna().all()
    assert "broken failed in 4 of 4 trials" in repr(result)


def test_workers_give_the_same_scores_as_one_process():
    methods = {"nuclear": "nuclear", "ones": lambda X: np.nan_to_num(X, nan=1)}
    alone = scores(stress(methods=methods))
    pd.testing.assert_frame_equal(scores(stress(methods=methods, jobs=2)), alone, check_exact=True)
    with joblib.parallel_config(backend="threading"):
        threaded = scores(stress(methods=methods, jobs=2))
    pd.testing.assert_frame_equal(threaded, alone, check_exact=True)


def test_a_trial_does_not_depend_on_the_rest_of_the_sweep():
    both = stress(methods="mean").results.query("missing == 0.4")["mse"].tolist()
    assert stress(methods="mean", sweep={"missing": [0.4]}).results["mse"].tolist() == both
    assert len({*both, *stress(methods="mean", rng=1).results["mse"]}) == 6


def test_an_interrupted_run_resumes_where_it_stopped(tmp_path):
    calls = []

    def solver(X):
        calls.append(X)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return np.nan_to_num(X)

    with pytest.raises(KeyboardInterrupt):
        stress(methods=solver, checkpoint=tmp_path)
    (log,) = tmp_path.iterdir()
    log.write_bytes(log.read_bytes()[:-10])
    stress(methods=solver, checkpoint=tmp_path, rng=1)
    assert len(calls) == 8, "another experiment starts afresh"
    resumed = stress(methods=solver, checkpoint=tmp_path)
    assert len(calls) == 10, "the torn trial and the last one remain"
    pd.testing.assert_frame_equal(scores(resumed), scores(stress(methods=solver)))
    assert not list(tmp_path.iterdir())


def test_the_phase_diagram_of_robust_pca_has_an_edge_that_falls_with_rank():
    sweep = {"rank": [2, 8], "corrupted": [0.02, 0.2, 0.5, 0.9]}
    result = rf.stress_test(task="separate", rows=60, columns=60, sweep=sweep, trials=1, jobs=1)
    convex = result.results.query("method == 'exact'")
    assert (result.boundary()["pca"] >= result.boundary()["exact"]).all()
    assert convex["recovered"].tolist() == [True, True, False, False, True, False, False, False]
    assert result.boundary()["exact"].tolist() == pytest.approx([0.35, 0.11])
    keys = result.plot()["phase"].axes[0].get_legend().get_texts()
    assert [key.get_text() for key in keys] == ["exact", "pca"]


def test_fold_in_is_exact_from_as_many_cells_as_factors_and_unstable_there_in_noise():
    options = {"task": "fold_in", "rank": 3, "sweep": {"known": [2, 3]}, "jobs": 1}
    clean = rf.stress_test(noise=0, methods="exact", **options).table()
    assert clean["recovered"].tolist() == [0, 1]
    assert clean["undetermined"].tolist() == pytest.approx([20 * 98 / 100**2, 0])
    noisy = rf.stress_test(**options).table().set_index(["method", "known"])["mse_missing"]
    assert noisy["exact", 3] > 3 * noisy["shrunk", 3]


def test_own_data_is_scored_under_each_pattern_with_its_gaps_mimicked():
    wine = load_wine(as_frame=True).data.assign(constant=0.1)
    wine.iloc[20:60, [2, 5]] = np.nan
    before = wine.copy()
    result = rf.stress_test(wine, trials=1, jobs=1)
    pd.testing.assert_frame_equal(wine, before)
    table = result.table().set_index(["method", "mask"])
    assert not table["failed"].any()
    assert "mimic" in result.sweep["mask"]
    assert table["rmse"]["mean", "uniform"] == pytest.approx(1, abs=0.15)
    assert table["rmse"]["auto", "uniform"] < 0.9 * table["rmse"]["mean", "uniform"]
    assert table["coverage"]["auto", "uniform"] == pytest.approx(0.9, abs=0.08)
    assert table["coverage"]["mean"].isna().all()


def test_series_lose_dates_and_are_set_beside_interpolation_in_any_order():
    rng, dates = np.random.default_rng(0), pd.date_range("2020", periods=200)
    walks = pd.DataFrame(rng.normal(size=(200, 3)).cumsum(axis=0), dates)
    options = {"trials": 1, "jobs": 1}
    result = rf.stress_test(walks, mask="dates", **options)
    errors = result.table().set_index("method")["rmse"]
    assert errors["interpolation"] < 0.3 * errors["mean"]
    shuffled = walks.sample(frac=1, random_state=0)
    other = rf.stress_test(shuffled, methods="interpolation", **options).table()
    assert other.set_index("mask")["rmse"]["dates"] == errors["interpolation"]
    assert errors["auto"] < 1.05 * errors["interpolation"]
    unordered = rf.stress_test(rng.normal(size=(200, 3)), methods="mean", **options)
    assert not {"dates", "outages"} & set(unordered.sweep["mask"])


def test_a_fixed_setting_leaves_the_standard_sweep():
    options = {"methods": "mean", "trials": 1, "jobs": 1}
    assert rf.stress_test(uniformity=3, **options).sweep == {"uniformity": [3]}
    assert list(rf.stress_test(mask="blocks", **options).sweep) == ["missing"]
    assert "mimic" not in rf.stress_test(np.eye(9), **options).sweep["mask"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rnak": 3}, "rnak"),
        ({"known": 3}, "known"),
        ({"task": "guess"}, "task"),
        ({"sweep": {"rank": [2, 500]}}, "rank"),
        ({"sweep": {"rank": 2}}, "list"),
        ({"sweep": {"rank": [2, 2]}}, "distinct"),
        ({"sweep": {"rank": [2]}, "rank": 3}, "both"),
        ({"sweep": {"rank": [2], "noise": [0], "rows": [9]}}, "one or two"),
        ({"mask": "blocks", "uniformity": 3}, "Gaussian"),
        ({"mask": "mimic"}, "gaps"),
        ({"methods": ["magic"]}, "magic"),
        ({"methods": [SimpleImputer]}, "instance"),
        ({"methods": [SimpleImputer(), SimpleImputer()]}, "same name"),
        ({"trials": 0}, "trials"),
        ({"jobs": 0}, "jobs"),
        ({"rows": 10**6, "columns": 10**6}, "GB"),
        ({"data": np.ones((5, 5))}, "different values"),
        ({"data": np.eye(5), "rank": 2}, "rank"),
        ({"data": np.eye(5), "task": "separate"}, "own data"),
    ],
)
def test_bad_settings_are_refused_before_anything_runs(options, cause):
    with pytest.raises(rf.InputError, match=cause):
        rf.stress_test(**options)
