"""Noisy low-rank matrices with known bad cells, and the oracle that is told which they are."""

from typing import NamedTuple

import numpy as np

NOISE = 0.1


class Planted(NamedTuple):
    X: np.ndarray
    signal: np.ndarray
    bad: np.ndarray


def plant(shape, rank, share, *, sizes=(10, 50), noise=NOISE, seed=0):
    """A signal of unit variance, with `share` of its cells off by `sizes` times NOISE."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])) / rank**0.5
    bad = rng.random(shape) < share
    errors = NOISE * rng.uniform(*sizes, shape) * rng.choice([-1, 1], shape)
    return Planted(signal + noise * rng.normal(size=shape) + bad * errors, signal, bad)


def oracle(X, bad, rank):
    """Least squares at the true rank on the good cells, by refilling the others."""
    unknown, fit = bad | np.isnan(X), np.zeros(X.shape)
    for _ in range(30):
        U, s, Vt = np.linalg.svd(np.where(unknown, fit, X), full_matrices=False)
        fit = U[:, :rank] * s[:rank] @ Vt[:rank]
    return fit


def assert_found(outliers, bad):
    outliers = np.asarray(outliers)
    assert (outliers & bad).sum() >= 0.99 * bad.sum()
    assert (outliers & ~bad).sum() <= 0.05 * outliers.sum()
