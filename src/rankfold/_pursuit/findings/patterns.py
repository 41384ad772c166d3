"""Observations on a split: coherence, clustered cells, ambiguous components, unlike scales."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfold._core.labels import Labels
from rankfold._pursuit.certificate import Certificate
from rankfold._pursuit.findings.refit import sample_rows
from rankfold._pursuit.preprocessing import column_deviations, column_quantiles

# How many rows or columns are named where there may be many.
NAMED = 5


@dataclass(frozen=True)
class Ambiguity:
    """A piece that is both low-rank and sparse, so that either part could hold it.

    `component` counts from 0 in the convex L, and is None for a block of flagged cells.
    `cost_ratio` is its cost in S over its cost in L. `rows` and `columns` name its heaviest.
    """

    component: int | None
    share_of_cells: float
    cost_ratio: float
    rows: list[Any]
    columns: list[Any]


def coherence(basis: np.ndarray) -> float:
    """The largest leverage of orthonormal columns over the mean one: 1 is an even spread."""
    length, rank = basis.shape
    return float(np.square(basis).sum(axis=1).max() * length / rank) if rank else 1.0


def clustering(flags: np.ndarray, observed: np.ndarray) -> dict[str, float]:
    """The ways in which flagged cells pair up beyond chance, each with its multiple of chance."""
    from scipy.special import pdtrc

    count, cells = np.count_nonzero(flags), np.count_nonzero(observed)
    if count < 2:
        return {}
    chance = count * (count - 1) / (cells * (cells - 1))
    found = {}
    for (way, pairs), possible in zip(
        _pairs(flags).items(), _pairs(observed).values(), strict=True
    ):
        if pairs > 1.25 * chance * possible and pdtrc(pairs - 1, chance * possible) < 1e-4:
            found[way] = float(pairs / (chance * possible))
    return found


def _pairs(cells: np.ndarray) -> dict[str, float]:
    by_row, by_column = (np.count_nonzero(cells, axis=axis).astype(float) for axis in (1, 0))
    return {
        "in the same row": float(by_row @ (by_row - 1) / 2),
        "in the same column": float(by_column @ (by_column - 1) / 2),
        "one above the other": float(np.count_nonzero(cells[1:] & cells[:-1])),
        "side by side": float(np.count_nonzero(cells[:, 1:] & cells[:, :-1])),
    }


def sparse_components(certificate: Certificate) -> list[Ambiguity]:
    """The components of L that are sparse as well as low-rank."""
    split, program, labels = certificate.split, certificate.program, certificate.labels
    # The 1-norm of u vᵀ: the square root of its number of cells, were they all of one size.
    norms = np.abs(split.U).sum(axis=0) * np.abs(split.Vt).sum(axis=1)
    shares = norms**2 / program.M.size
    # A Gaussian component has a share of 0.4, and one that fills a single column 0.64 / n.
    sparse = shares <= max(0.1, 0.5 / max(min(program.M.shape), 3))
    real = split.s > certificate.tol * certificate.objective
    return [
        Ambiguity(
            int(k),
            float(shares[k]),
            float(program.lam * norms[k]),
            _heaviest(split.U[:, k] ** 2, labels, 0),
            _heaviest(split.Vt[k] ** 2, labels, 1),
        )
        for k in np.flatnonzero(sparse & real)
    ]


def flagged_block(signs: np.ndarray, certificate: Certificate) -> list[Ambiguity]:
    """The leading component of the flagged cells' signs, if it is a solid block."""
    (m, n), labels = signs.shape, certificate.labels
    rows, columns = np.nonzero(signs)
    if not len(rows):
        return []
    values = signs[rows, columns]
    v: np.ndarray = np.random.default_rng(0).standard_normal((n,))
    for _ in range(12):
        u = np.bincount(rows, values * v[columns], m)
        v = np.bincount(columns, values * u[rows], n)
        v = v / np.abs(v).max()
    rows, columns = (np.flatnonzero(np.abs(w) >= 0.5 * np.abs(w).max()) for w in (u, v))
    cells = len(rows) * len(columns)
    agreement = np.sign(u[rows]) @ signs[np.ix_(rows, columns)] @ np.sign(v[columns])
    if min(len(rows), len(columns)) < 3 or cells < 16 or agreement < 0.8 * cells:
        return []
    cost_ratio = certificate.program.lam * cells**0.5
    names = _heaviest(u**2, labels, 0), _heaviest(v**2, labels, 1)
    return [Ambiguity(None, cells / signs.size, cost_ratio, *names)]


def dominant_columns(M: np.ndarray, labels: Labels) -> tuple[list[Any], float]:
    """The widest columns and their share of the variance, if they drown the rest; else none."""
    sample = M[sample_rows(M)]
    deviations = column_deviations(sample, column_quantiles(sample, 0.5)).astype(float)
    if len(M) < 8 or not deviations.any():
        return [], 0.0
    variances = (deviations / deviations.max()) ** 2
    wide = variances > 5**2 * np.quantile(variances[variances > 0], 0.5, method="lower")
    share = float(variances[wide].sum() / variances.sum())
    order = np.argsort(-variances)[: np.count_nonzero(wide)]
    return (labels.names(order, 1), share) if share > 0.5 else ([], 0.0)


def _heaviest(energy: np.ndarray, labels: Labels, axis: int) -> list[Any]:
    order = np.argsort(-energy, kind="stable")[:NAMED]
    return labels.names(order[energy[order] >= 0.1 * energy.max()], axis)
