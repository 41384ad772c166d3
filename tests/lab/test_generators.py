"""The generators make what they say, checked against the definitions."""

import numpy as np
import pytest

import rankfold as rf
from rankfold import lab

BY_SHAPE = [
    lab.uniform_mask,
    lab.gaussian_mask,
    lab.block_mask,
    lab.late_start_mask,
    lab.date_mask,
    lab.outage_mask,
    lab.power_law_mask,
]


@pytest.mark.parametrize("make", BY_SHAPE)
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (37, 23)])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_mask_hides_an_exact_count(make, shape, share):
    mask = make(shape, share)
    assert (mask.shape, mask.dtype, mask.sum()) == (shape, bool, round(share * mask.size))


@pytest.mark.parametrize("make", BY_SHAPE)
def test_a_mask_follows_its_seed(make):
    first, again, other = (make((30, 30), 0.3, rng=seed) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_the_gaussian_mask_is_a_weighted_draw_without_replacement():
    center, covariance, draws = np.array([1, 3]), np.array([[2, 1.2], [1.2, 3]]), 2500
    offsets = np.argwhere(np.ones((4, 5))) - center
    weights = np.exp(-np.sum(offsets @ np.linalg.inv(covariance) * offsets, axis=1) / 2)
    random = np.random.default_rng(0)
    ours = sum(
        lab.gaussian_mask((4, 5), 0.3, center=center, covariance=covariance, rng=random).ravel()
        for _ in range(draws)
    )
    cells = [random.choice(20, 6, replace=False, p=weights / weights.sum()) for _ in range(draws)]
    assert np.abs(ours - np.bincount(np.ravel(cells), minlength=20)).max() < 0.05 * draws


def test_a_gaussian_whose_weights_underflow_still_cuts_a_round_hole():
    mask = lab.gaussian_mask((101, 101), 0.5, covariance=1e-3 * np.eye(2))
    radius = np.hypot(*(np.indices(mask.shape) - 50))
    assert radius[mask].max() <= radius[~mask].min()


def test_blocks_are_whole():
    tiles = lab.block_mask((20, 30), 0.4, block=(4, 5)).reshape(5, 4, 6, 5).mean(axis=(1, 3))
    assert set(tiles.ravel()) == {0, 1}


def test_a_late_column_has_no_gap_once_it_starts():
    mask = lab.late_start_mask((50, 20), 0.2)
    assert (mask[:-1] >= mask[1:]).all()
    assert len(set(mask.sum(axis=0))) > 5


def test_dates_are_whole_rows_and_an_outage_is_one_run():
    assert sorted(lab.date_mask((50, 4), 0.1).sum(axis=1)) == [0] * 45 + [4] * 5
    outages = lab.outage_mask((50, 30), 0.2)
    assert (outages.sum(axis=0) == 10).all()
    assert (np.diff(outages, axis=0, prepend=False, append=False).sum(axis=0) == 2).all()
    assert len(set(outages.argmax(axis=0))) > 10


def test_a_power_law_spares_a_few_rows_and_columns():
    kept = ~lab.power_law_mask((200, 200), 0.9)
    for counts in (kept.sum(axis=0), kept.sum(axis=1)):
        assert counts.max() > 8 * np.median(counts)


def test_the_value_mask_hides_known_high_values_in_every_unit():
    X = np.random.default_rng(0).normal(size=(400, 3)) * [1e-6, 1, 1e6]
    X[:100] = np.nan
    mask = lab.value_mask(X, 0.2)
    assert mask.sum() == 180
    assert not mask[:100].any()
    assert ((mask & (X > 0)).sum(axis=0) > 0.7 * mask.sum(axis=0)).all()


@pytest.mark.parametrize("seed", range(8))
def test_mimicry_keeps_the_pattern_even_when_it_is_periodic(seed):
    X = np.ones((40, 5))
    X[::2, [1, 3]] = np.nan
    mask = lab.mimic_mask(X, 0.125, rng=seed)
    assert mask.sum() == 20
    assert not (mask & np.isnan(X)).any()
    assert not mask[:, [0, 2, 4]].any()
    assert (mask[:, 1] & mask[:, 3]).sum() >= 9


def test_the_matrix_has_its_rank_noise_and_coherence():
    X = lab.low_rank_matrix((200, 100), 4)
    assert np.linalg.matrix_rank(X) == 4
    assert X.min() > 0
    assert X.mean() == pytest.approx(4 / 4, rel=0.1)
    assert np.std(lab.low_rank_matrix((200, 100), 4, noise=0.3) - X) == pytest.approx(0.3, rel=0.03)
    peaks = [
        np.square(np.linalg.svd(lab.low_rank_matrix((200, 100), 4, coherence=c))[0][:, :4])
        .sum(axis=1)
        .max()
        for c in (0, 1)
    ]
    assert peaks[1] > 8 * peaks[0]


@pytest.mark.parametrize("pattern", ["random", "clustered", "rows"])
def test_corruption_has_its_share_size_and_pattern(pattern):
    S = lab.corruption((100, 50), 0.1, pattern=pattern, magnitude=3)
    bad = S != 0
    assert set(S.ravel()) == {-3, 0, 3}
    assert bad.sum() == 500
    beside, below = (bad[:, 1:] & bad[:, :-1]).sum() / 500, (bad[1:] & bad[:-1]).sum() / 500
    expected = {"random": (False, False), "clustered": (True, True), "rows": (True, False)}
    assert (beside > 0.5, below > 0.5) == expected[pattern]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: lab.uniform_mask((3, 3), 1.5), "share"),
        (lambda: lab.uniform_mask(3, 0.5), "shape"),
        (lambda: lab.uniform_mask((10**7, 10**7), 0.5), "GB"),
        (lambda: lab.gaussian_mask((3, 3), 0.5, covariance=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: lab.gaussian_mask((3, 3), 0.5, center=[1]), "center"),
        (lambda: lab.mimic_mask(np.ones((3, 3)), 0.5), "no gaps"),
        (lambda: lab.low_rank_matrix((3, 3), 4), "rank"),
        (lambda: lab.corruption((3, 3), 0.5, pattern="stripes"), "pattern"),
    ],
)
def test_bad_settings_are_named(call, cause):
    with pytest.raises(rf.InputError, match=cause):
        call()
