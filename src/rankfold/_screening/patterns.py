"""Observations on a split: coherence, clustered cells, ambiguous components, unlike scales."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfold._core.elsewhere import on_host
from rankfold._core.labels import Labels
from rankfold._core.wording import NAMED
from rankfold._description.units import dominant
from rankfold._engine.blocks import allocate, map_blocks, sum_blocks
from rankfold._engine.tiles import pick
from rankfold._pursuit.certificate import Certificate
from rankfold._screening.preprocessing import Preprocessing, sampled_spreads

_WAYS = "in the same row", "in the same column", "one above the other", "side by side"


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


def coherence(basis: Any) -> float:
    """The largest leverage of orthonormal columns over the mean one: 1 is an even spread."""
    length, rank = basis.shape
    if not rank:
        return 1.0
    peaks = sum_blocks(lambda rows: [(rows * rows).sum(axis=1).max()], [basis])
    return float(max(peaks) * length / rank)


def empty_lines(X: Any, observed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of a tall X in which none of its `observed` cells lies."""
    if observed == X.size:
        return np.empty(0, np.intp), np.empty(0, np.intp)
    (rows,) = pick(lambda X: (np.flatnonzero(np.isnan(X).all(axis=1)),), [X])
    return rows, np.flatnonzero(~sum_blocks(lambda X: (X == X).any(axis=0), [X]))


def clustering(signs: Any, X: Any, turned: bool) -> dict[str, float]:
    """The ways in which flagged cells pair up beyond chance, each with its multiple of chance.

    Both matrices are tall, and are `turned` if the input was wide.
    """
    from scipy.special import pdtrc

    count, flagged = _pairs(lambda signs: signs != 0, signs, turned)
    if count < 2:
        return {}
    cells, possible = _pairs(lambda X: X == X, X, turned)
    expected = possible * (count * (count - 1) / (cells * (cells - 1)))
    return {
        way: float(pairs / chance)
        for way, pairs, chance in zip(_WAYS, flagged, expected, strict=True)
        if pairs > 1.25 * chance and pdtrc(pairs - 1, chance) < 1e-4
    }


def _pairs(mark: Any, matrix: Any, turned: bool) -> tuple[float, np.ndarray]:
    """The number of marked cells, and of their pairs in each way."""

    def in_block(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = mark(block)
        by_row, by_column = (np.count_nonzero(cells, axis=axis).astype(float) for axis in (1, 0))
        # Neighbours in two blocks are left out, of the flagged and the possible pairs alike.
        above = np.count_nonzero(cells[1:] & cells[:-1])
        beside = np.count_nonzero(cells[:, 1:] & cells[:, :-1])
        return by_column, np.array([by_row @ (by_row - 1) / 2, 0, above, beside])

    by_column, pairs = sum_blocks(in_block, [matrix])
    pairs[1] = by_column @ (by_column - 1) / 2
    return by_column.sum(), pairs[[1, 0, 3, 2]] if turned else pairs


def sparse_components(certificate: Certificate) -> list[Ambiguity]:
    """The components of L that are sparse as well as low-rank."""
    split, program = certificate.split, certificate.program
    U, Vt = program.tall_factors(split.U, split.Vt)
    # The 1-norm of u vᵀ: the square root of its number of cells, were they all of one size.
    norms = sum_blocks(lambda U: abs(U).sum(axis=0), [U]) * np.abs(Vt).sum(axis=1)
    shares = norms**2 / program.M.size
    # A Gaussian component has a share of 0.4, and one that fills a single column 0.64 / n.
    sparse = shares <= max(0.1, 0.5 / max(min(program.M.shape), 3))
    chosen = np.flatnonzero(sparse & (split.s > certificate.tol * certificate.objective))
    if not len(chosen):
        return []
    return [
        Ambiguity(int(k), float(shares[k]), float(program.lam * norms[k]), *names)
        for k, names in zip(chosen, _heaviest(on_host(U), Vt, chosen, certificate), strict=True)
    ]


def flagged_block(signs: Any, certificate: Certificate) -> list[Ambiguity]:
    """The leading component of the flagged cells' signs, which are tall, if it is a solid block."""
    v = np.random.default_rng(0).standard_normal(signs.shape[1], np.float32)
    for _ in range(12):
        v = sum_blocks(_power_step, [signs], v)
        if not v.any():
            return []
        v /= np.abs(v).max()
    u = map_blocks(np.matmul, [signs], v[:, np.newaxis], out=allocate(signs, 1))
    half = 0.5 * max(sum_blocks(lambda u: [np.abs(u).max()], [u]))
    across = np.sign(v) * (np.abs(v) >= 0.5)

    def match(signs: np.ndarray, u: np.ndarray) -> tuple[int, float]:
        rows = np.abs(u[:, 0]) >= half
        return int(rows.sum()), float(np.sign(u[rows, 0]) @ signs[rows] @ across)

    (rows, agreement), columns = sum_blocks(match, [signs, u]), int(np.count_nonzero(across))
    cells = rows * columns
    if min(rows, columns) < 3 or cells < 16 or agreement < 0.8 * cells:
        return []
    (names,) = _heaviest(u, v[np.newaxis], np.arange(1), certificate)
    return [Ambiguity(None, cells / signs.size, certificate.program.lam * cells**0.5, *names)]


def _power_step(signs: np.ndarray, v: np.ndarray) -> np.ndarray:
    cells = signs.astype(v.dtype)
    return cells @ v @ cells


def dominant_columns(
    X: Any, preprocessing: Preprocessing, labels: Labels
) -> tuple[list[Any], float]:
    """The widest columns that the solver saw and their share of the variance, if it is most."""
    if len(X) < 8:
        return [], 0.0
    columns, share = dominant(sampled_spreads(X, 2048)[1].astype(float) / preprocessing.scale)
    return labels.names(columns, 1), share


def _heaviest(
    U: Any, Vt: np.ndarray, chosen: np.ndarray, certificate: Certificate
) -> Iterator[tuple[list[Any], list[Any]]]:
    """For some components of a tall U @ Vt, name the input's rows and columns that weigh most."""

    def peaks(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        energy = np.square(block[:, chosen])
        rows = np.argsort(-energy, axis=0, kind="stable")[:NAMED]
        return rows, np.take_along_axis(energy, rows, axis=0)

    def names(axis: int, positions: np.ndarray, energy: np.ndarray) -> list[Any]:
        order = np.argsort(-energy, kind="stable")[:NAMED]
        return certificate.labels.names(positions[order[energy[order] >= 0.1 * energy.max()]], axis)

    rows, energies = pick(peaks, [U])
    for at, energy, v in zip(rows.T, energies.T, Vt[chosen], strict=True):
        long, short = (at, energy), (np.arange(len(v)), v**2)
        down, across = (short, long) if certificate.program.wide else (long, short)
        yield names(0, *down), names(1, *across)
