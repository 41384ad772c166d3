"""One small result of each kind, and what is asked of it once saved.

Run this file to write them to saved/VERSION, where later releases must go on reading them.
"""

import functools
import json
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import rankfold as rf

FOLDER = Path(__file__).parent / "saved"
UNITS = 10.0 ** np.arange(-2, 4)


def table(gaps=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 6)) + 0.05 * rng.normal(size=(40, 6))
    X[rng.random(X.shape) < gaps] = np.nan
    return pd.DataFrame(X, pd.date_range("2024-01-01", periods=40, name="day"), [*"abcdef"])


def spiked():
    X = table()
    X.iloc[3, 2] += 20
    return X


def ratings():
    cells = table(0.3).reset_index(drop=True).stack().dropna()
    return rf.Ratings(*(cells.index.get_level_values(level) for level in (0, 1)), cells)


def chosen_ratings():
    """People rate what they like, so the pattern informs the prior."""
    rng = np.random.default_rng(0)
    own = np.arange(400)[:, np.newaxis] % 2 == np.arange(80) % 2
    users, items = np.nonzero(rng.random(own.shape) < np.where(own, 0.3, 0.02))
    names = np.array([*"abcdef", *(f"film {number}" for number in range(74))])
    return rf.Ratings(users, names[items], rng.normal(3.0 + own[users, items]))


def communities(count, seed=0):
    """A log with six users and eight items to a community. A user has four of those, and a hit."""
    rng = np.random.default_rng(seed)
    home = np.arange(6 * count) // 6
    own = 8 * home[:, np.newaxis] + np.argsort(rng.random((len(home), 8)))[:, :5]
    own[:, -1] = 8 * count * rng.random(len(home)) ** 3
    users = np.repeat(np.arange(len(home)), 5)
    return pd.DataFrame({"user": users, "item": own.ravel(), "home": home[users]})


def with_few_vectors(log, **settings):
    """Stands for a catalogue that is too large for the most vectors that a fit takes."""
    with mock.patch("rankfold._ratings.ranker._LARGEST_RANK", 64):
        return rf.complete(rf.Ratings(log.user, log.item), **settings)


def catalogue():
    """Neighbours, and features that place the items which nobody has. One maker's name is rare."""
    log, items = communities(200), np.arange(1610)
    names = np.array([*"abcdef", *(f"item {number}" for number in items[6:])])
    makers = np.where(items < 3, "rare maker", np.where(items % 2, "odd", "even"))
    features = pd.DataFrame({"maker": makers, "shelf": items % 1600 // 8}, names)
    return with_few_vectors(log.assign(item=names[log.item]), item_features=features)


def with_spike():
    X = table(0.1)
    X.iloc[3, 2] = 1e6
    return X


def picture():
    down, across = np.mgrid[:16, :18] / 6
    pixels = np.stack([np.sin(down + across), np.cos(down), down * across / 9], axis=2)
    pixels[np.random.default_rng(0).random(down.shape) < 0.2] = np.nan
    return pixels


def mixed_series():
    """Skew, a tied value, a stale run and text."""
    X = spiked()
    X.iloc[-6:, 4] = X.iloc[-6, 4]
    return X.assign(a=np.exp(X.a), b=X.b.clip(0), f=np.where(X.f > 0, "up", "down"))


def wide_covariance():
    with warnings.catch_warnings(action="ignore", category=rf.DataWarning):
        return rf.robust_covariance(spiked()[:5])


def mixed():
    """Skew, a limit, text, whole numbers and an id."""
    X = table(0.1).reset_index(drop=True)
    side = pd.cut(X.c, [-np.inf, -1, 1, np.inf], labels=["left", "middle", "right"], ordered=False)
    under = X.d.astype(str).mask(X.d < -1, "<-1").mask(X.d.isna())
    whole = (10 * X.e).round().astype("Int64")
    return X.assign(a=np.exp(X.a), b=np.exp(X.b), c=side, d=under, e=whole, f_id=range(40))


MAKERS = {
    "low_rank": lambda: rf.svd(table(), center=True),
    "completion_covariance": lambda: rf.complete(table(0.1), method="covariance"),
    "completion_bayes": lambda: rf.complete(table(0.1), method="bayes"),
    "completion_als": lambda: rf.complete(table(0.1), 2, method="als", penalty=0.01),
    "completion_nuclear": lambda: rf.complete(table(0.1), method="nuclear"),
    "completion_ratings": lambda: rf.complete(ratings()),
    "completion_pattern": lambda: rf.complete(chosen_ratings()),
    "completion_mixed": lambda: rf.complete(mixed(), bounds=(None, {"f": 9})),
    "completion_log": lambda: rf.complete(rf.Ratings(ratings().users, ratings().items)),
    "completion_catalogue": catalogue,
    "completion_spikes": lambda: rf.complete(with_spike()),
    "completion_wide": lambda: rf.complete(table(0.1)[:5], method="covariance"),
    "completion_series": lambda: rf.complete(table().cumsum().mask(table(0.1).isna())),
    "completion_picture": lambda: rf.complete(picture()),
    "decomposition_scaled": lambda: rf.robust_pca(
        spiked() * UNITS + 7, center=np.full(6, 7.0), scale=UNITS
    ),
    "decomposition": lambda: rf.robust_pca(spiked(), center="median", scale="mad"),
    "decomposition_table": lambda: rf.robust_pca(mixed_series()),
    "certificate": lambda: rf.robust_pca(spiked(), noise=0).certificate,
    "robust_covariance": lambda: rf.robust_covariance(spiked()),
    "robust_covariance_wide": wide_covariance,
    "robust_covariance_student": lambda: rf.robust_covariance(with_spike().assign(f=[0, 1] * 20)),
    "stress_result": lambda: rf.stress_test(
        sweep={"missing": [0.2, 0.4]}, methods=["mean"], trials=1, jobs=1, rows=8, columns=8, rank=1
    ),
}


def walks():
    """Prices, of which the last lists late."""
    steps = np.random.default_rng(0).normal(size=(130, 4)) @ (np.eye(4) + 0.5) / 100
    X = pd.DataFrame(np.exp(steps.cumsum(axis=0)), pd.bdate_range("2024", periods=130), [*"wxyz"])
    X.iloc[:100, 3] = X.iloc[5::11, 0] = np.nan
    return X


def firms():
    rng = np.random.default_rng(0)
    keys = pd.MultiIndex.from_product([[*"ABCDEFGH"], range(2000, 2014)], names=["firm", "year"])
    paths = 5 * rng.normal(size=(8, 1, 2)) + rng.normal(size=(8, 14, 2)).cumsum(axis=1)
    X = pd.DataFrame(paths.reshape(-1, 2), keys, [*"xy"]).reset_index()
    return X.assign(x=X.x.mask(X.index % 5 == 0), region=np.where(X.firm < "D", "north", "south"))


def moved_on(solve, long=False):
    X = firms() if long else walks()
    old, new = (
        (X.query("year < 2011"), X.query("year == 2011"))
        if long
        else (X.iloc[:100, :3], X[100:125])
    )
    return solve(old).update(new)


# Results that have been updated.
MOVED = {
    "moved_low_rank": lambda: rf.svd(table()[:20], 2).update(table()[20:]),
    "moved_completion": lambda: moved_on(rf.complete),
    "moved_panel": lambda: moved_on(rf.complete, long=True),
    "moved_decomposition": lambda: moved_on(rf.robust_pca),
    "moved_decomposition_long": lambda: moved_on(rf.robust_pca, long=True),
    "moved_covariance": lambda: rf.robust_covariance(walks().diff().iloc[:100, :3]).update(
        walks().diff()[100:]
    ),
    "moved_covariance_long": lambda: rf.robust_covariance(
        firms().query("year < 2011")[["firm", "year", "y"]]
    ).update(firms().query("year > 2010")[["firm", "year", "y"]]),
}


@functools.cache
def made(name):
    return (MAKERS | MOVED)[name]()


def later_answers(result):
    """Of a result that has been updated."""
    if isinstance(result, rf.LowRank):
        return [*result.update(table()).s, result.update_cost]
    if isinstance(result, rf.RobustCovariance):
        return np.ravel(result.forecast(5)).tolist()
    new = firms().query("year > 2011") if "firm" in result.kinds else walks()[125:]
    if isinstance(result, rf.Completion):
        found = [result.filled.x, result.fold_in(new).x, result.gap_table(rows=new).low]
    else:
        found = [result.scores.x, result.screen(new).scores]
    return np.concatenate([np.ravel(part) for part in found]).astype(float).tolist()


def new_row_answers(result):
    """What a model must still give once it is saved without its data."""
    new = table(0.3).iloc[:2, ::-1]
    if isinstance(result, rf.LowRank):
        found = [result.project(new), result.fold_in(new)]
    elif isinstance(result, rf.Completion) and result.is_table:
        new = {"image": picture()[:2].reshape(2, -1)}.get(result.method, new)
        new = mixed()[:9] if "label" in result.kinds.values() else new
        gaps = result.gap_table(rows=new).fillna(0)
        found = [pd.DataFrame(result.fold_in(new)).select_dtypes("number"), gaps.low, gaps.high]
    elif isinstance(result, rf.Completion) and result._ranker.blend:
        # Neighbours need the events, so only the factors give the same lists without them.
        found = [result.factors.items, [*result.similar("a").values()]]
    elif isinstance(result, rf.Completion):
        found = [[*result.recommend({"a": 1.0}).values()], [*result.similar("a").values()]]
        if result.values_are == "ratings":
            found.append(result.fold_in({"a": 1.0}))
    elif isinstance(result, rf.Decomposition):
        new = mixed_series()[-2:] if result.kinds["f"] == "category" else new
        verdict = result.screen(new := new.assign(c=30.0))
        found = [*result.fold_in(new), verdict.scores, verdict.threshold, result.pca.Vt]
    elif isinstance(result, rf.Certificate):
        found = [result.objective, result.gap, result.nu, result.optimal]
    elif isinstance(result, rf.RobustCovariance):
        found = [result.covariance, result.cutoff, result.distances_to(table().iloc[:2, ::-1])]
    elif isinstance(result, rf.StressResult):
        found = [result.results["mse"]]
    return np.concatenate([np.ravel(part) for part in found]).astype(float)


def answers(result):
    """Numbers that follow from what was stored, whatever the solvers of the day would find."""
    new = table(0.3).iloc[:2, ::-1]
    match result.public_name:
        case "LowRank":
            found = [result.to_dense()[:2], result.fold_in(new)]
        case "Completion" if result.method == "image":
            found = [result.filled[:2], *result.interval([0, 1], [2, 3])]
        case "Completion" if result.is_table and "label" in result.kinds.values():
            gaps = result.gap_table().fillna(0)
            found = [result.filled.a, gaps.low, gaps.probability, result.fold_in(mixed()[:9]).b]
        case "Completion" if result.is_table:
            found = [result.filled[:4], result.fold_in(new)]
        case "Completion" if result.values_are == "events":
            found = [result.predict([0, 1], ["a", "b"]), [*result.recommend(liked="a").values()]]
        case "Completion":
            found = [
                result.predict([0, 1], ["a", "b"]),
                [*result.recommend({"a": 1.0}, 2, by="rating").values()],
            ]
        case "Decomposition" if result.kinds["f"] == "category":
            cleaned, tables = result.cleaned, (result.stale_table(), result.event_table())
            found = [
                cleaned.iloc[:, :5],
                cleaned.f == "up",
                new_row_answers(result),
                [*map(len, tables)],
            ]
        case "Decomposition":
            found = [result.low_rank[:4], result.sparse[:4]]
        case "Certificate":
            found = [result.objective, result.lower_bound, result.dual[:2]]
        case "RobustCovariance":
            found = [result.covariance, result.distances_to(table().iloc[:2, ::-1])]
        case "StressResult":
            found = [result.results["mse"]]
    return np.concatenate([np.ravel(part) for part in found]).tolist()


def answers_of(name, result):
    return later_answers(result) if name in MOVED else answers(result)


def claims(result):
    """What a completion says of its own accuracy."""
    cells = result.labels.names([0, 1, 2, 3], 0), result.labels.names([3, 2, 1, 0], 1)
    figures = [result.rank, result.noise, result.validation.rmse, result.validation.baseline_mae]
    found = [result.predict(*cells), *result.interval(*cells), *result.spikes, figures]
    return np.concatenate(found).tolist()


if __name__ == "__main__":
    from rankfold._files.saved.archive import VERSION

    expected = {}
    for name, make in (MAKERS | MOVED).items():
        result = make()
        result.save(FOLDER / str(VERSION) / f"{name}.npz")
        expected[name] = answers_of(name, result)
    (FOLDER / str(VERSION) / "expected.json").write_text(json.dumps(expected) + "\n")
