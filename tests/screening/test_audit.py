"""What the audit says, and what it must not."""

import json

import numpy as np
import pandas as pd
import pytest
from pursuit.planted_noisy import plant

import rankfold as rf


def audit(X, **settings):
    return rf.robust_pca(X, tol=1e-3, **settings).audit


def test_an_ordinary_problem_raises_no_doubts():
    found = audit(plant((400, 30), 3, 0.05).X)
    assert (found.signal_rank, found.feasible, found.optimal) == (3, True, True)
    assert not any([found.clustering, found.ambiguous, found.dominant_columns, found.event_rows])
    text = " ".join(repr(found).split())
    for fact in ("400 rows, taken as samples", "not centred", "λ = 0.05", 'noise="auto"', "1%"):
        assert fact in text
    assert "guarantee" not in text
    assert "error" not in text


def test_the_rate_of_false_flags_is_promised_only_for_plain_noise():
    X = plant((400, 12), 2, 0, noise=0.3).X
    X[5, 5] += 9
    for cells, promised in (X, True), (np.exp(X), False):
        assert audit(cells).heavy_tailed != promised


def test_coherence_is_the_largest_leverage_over_the_mean():
    X, signal, _ = plant((60, 60), 2, 0.02, noise=0)
    leverage = np.diag(signal @ np.linalg.pinv(signal, rcond=1e-9))
    found = rf.robust_pca(X).audit
    assert found.row_coherence == pytest.approx(leverage.max() / leverage.mean(), rel=1e-4)
    assert found.unique is True


def test_unlike_scales_are_named_until_they_are_evened_out():
    frame = pd.DataFrame(plant((200, 10), 2, 0.02).X, columns=list("abcdefghij"))
    frame["c"] *= 1000
    assert audit(frame, scale=None).dominant_columns == ["c"]
    assert audit(frame).dominant_columns == []


def test_runs_of_bad_cells_are_reported_as_clustering():
    X = plant((400, 30), 3, 0).X
    for column in range(30):
        X[13 * column : 13 * column + 6, column] += 3
    assert "one above the other" in audit(X).clustering
    assert "side by side" not in audit(X).clustering


@pytest.mark.parametrize(("side", "in_low_rank"), [(6, False), (20, True)])
def test_a_block_is_ambiguous_in_whichever_part_it_lands(side, in_low_rank):
    X = plant((120, 120), 2, 0.01, noise=0.01).X
    X[30 : 30 + side, 50 : 50 + side] += 2 if in_low_rank else 3
    (found,) = audit(X).ambiguous
    assert (found.component is not None) == in_low_rank
    assert set(found.rows) <= set(range(30, 30 + side))
    assert set(found.columns) <= set(range(50, 50 + side))


def test_labels_become_plain_data_and_stay_text_in_html():
    frame = pd.DataFrame(plant((100, 12), 2, 0.02).X, pd.date_range("2020-01-01", periods=100))
    frame.iloc[9] *= 30
    frame["<b>"] = np.nan
    result = rf.robust_pca(frame)
    data = json.loads(json.dumps(result.summary()))["audit"]
    assert (data["event_rows"], data["empty_columns"]) == (["2020-01-10"], ["<b>"])
    assert "<b>" not in result.audit._repr_html_()


def test_sensitivity_agrees_with_solving_afresh():
    X, _, bad = plant((200, 20), 2, 0.05)
    result = rf.robust_pca(X)
    found = result.sensitivity()
    assert found.survives[bad].all()
    assert "keeps the signal rank of 2" in repr(found)
    for trial, factor in zip(found.trials, (0.5, 2), strict=True):
        afresh = rf.robust_pca(X, lam=factor * result.audit.lam).low_rank
        larger = max(np.linalg.norm(afresh), np.linalg.norm(result.low_rank))
        change = np.linalg.norm(afresh - result.low_rank) / larger
        assert trial.low_rank_change == pytest.approx(change, abs=0.01)
