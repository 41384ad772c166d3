"""How far rows lie from their centre: Student's law, fitted to the distances of the bulk.

Over k cells, a row's squared distance is k × scale × F(k, df). The Gaussian is the limit of
many degrees of freedom.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated

import numpy as np
from scipy import special

from rankfold._core.parameters import POSITIVE, Saved

# The share of good rows that lie within the cutoff.
LEVEL = 0.975
# A group larger than this is taken for part of the data, not for a fault in it.
MOST_BAD = 1 / 3
# Of the rows that are left out of an estimate, about this share are good.
_FALSE_DISCOVERIES = 0.05
_DFS = np.append(np.geomspace(1, 256, 33), 1e4)
# The upper half, where the cutoff lies. Days without trading distort the lower one.
_SHARES = np.array([0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95])
_TESTED_RANKS, _ROWS_A_DF = 64, 4


@dataclass(frozen=True)
class Tails:
    """The law of the squared distances of rows with so many `cells`."""

    cells: Annotated[int, Saved(low=1, high=2**24)]
    df: Annotated[float, Saved(low=1)]
    scale: Annotated[float, Saved(low=POSITIVE)]

    @classmethod
    def of(cls, ordered: np.ndarray, cells: int) -> Tails:
        """Match the quantiles of these rising squared distances."""
        places = _SHARES * (len(ordered) + 1) - 1
        found = np.interp(places, np.arange(len(ordered)), ordered)
        apart = np.log(np.maximum(found, 1e-100)) - _log_quantiles(cells)
        best = apart.var(axis=1).argmin()
        return cls(cells, float(_DFS[best]), math.exp(apart[best].mean()))

    @classmethod
    def normal_of(cls, cells: int) -> Tails:
        """Normal rows, measured under their own covariance."""
        return cls(max(cells, 1), float(_DFS[-1]), 1.0)

    @property
    def normal(self) -> bool:
        return self.df >= _DFS[-1]

    def limit(self, chance: float | np.ndarray = 1 - LEVEL) -> np.ndarray:
        """The squared distance that a row exceeds with this chance."""
        return self.cells * self.scale / special.fdtri(self.df, self.cells, chance)

    def as_whole(self, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """For rows measured on `counts` cells, the distance of a whole row that is as unusual."""
        partial = np.flatnonzero((counts < self.cells) & (counts > 0))
        part, k, unit = squares[partial], counts[partial], self.df * self.scale
        chance = special.betainc(self.df / 2, k / 2, unit / (unit + part))
        share = special.betaincinv(self.df / 2, self.cells / 2, chance)
        whole = squares.copy()
        # Where the chance underflows, each missing cell counts as a typical one.
        whole[partial] = np.where(
            chance > 1e-100,
            unit / np.maximum(share, 1e-200) - unit,
            part + (self.cells - k) * (unit + part) / (self.df + k),
        )
        return whole


def fit_bulk(
    squares: np.ndarray, cells: int, least: float = 0.0, sure: float = 1 - MOST_BAD
) -> tuple[Tails, float]:
    """The law of the bulk, and the squared distance past which rows are too many to belong to it.

    The bulk grows from the nearest rows, a `sure` share of them. Each round fits it, and takes in
    every row that the Benjamini-Hochberg rule does not reject. Its scale is at `least` so much.
    """
    ordered, n = np.sort(squares), len(squares)
    size = min(math.ceil(sure * n - 1e-9), n)
    while True:
        tails = Tails.of(ordered[:size], cells)
        tails = replace(tails, scale=max(tails.scale, least))
        if size == n:
            return tails, math.inf
        ranks = np.unique(np.geomspace(1, n - size, _TESTED_RANKS).round().astype(int))
        # A few rows cannot show that the tails are light.
        wary = replace(tails, df=min(tails.df, max(size / _ROWS_A_DF, 1)))
        limits = wary.limit(_FALSE_DISCOVERIES * ranks / n)
        passed = limits[ordered[-ranks] > limits]
        limit = float(passed[-1]) if len(passed) else math.inf
        grown = int(ordered.searchsorted(limit, "right"))
        if grown <= size:
            return tails, max(limit, ordered[size - 1])
        size = grown


@lru_cache(maxsize=16)
def _log_quantiles(cells: int) -> np.ndarray:
    return np.log(cells * special.fdtri(cells, _DFS[:, np.newaxis], _SHARES))
