"""Columns that are exact functions of others, and so must agree with them in fills and draws.

    Σ weights[j] f(x[j]) = constant,  for f(x) = x or log x      a total, a unit, a ratio, a power
    x[j] = values[level of x[source]]                            a name and its code, a town's size

A model of rows comes close to the first only where f is x, and is never exact. So a gap that these
determine is worked out before the model is asked, and its other answers are made to agree.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from rankfold._core.parameters import Saved, index
from rankfold._description.description import FEWEST_SHARED, Description
from rankfold._stats.sampling import sample

# What rounding may leave of an identity, as a share of the deviation of its least term.
EXACT_TO = 2e-3
# Relations are sought among at most this many columns.
WIDEST = 150
_MOST_TERMS = 24
# A relation must hold in this many more rows than it has weights, or than chance would agree in.
_EVIDENCE = 12
# On filled rows, a term must lower the residual variance by the first share, and an identity leave
# under the second.
_GAIN, _CLOSE = 0.04, 0.15
_GLANCE = 300


@dataclass(frozen=True, eq=False)
class Identity:
    columns: Annotated[np.ndarray, index("terms", "n")]
    logged: Annotated[np.ndarray, Saved("terms", dtype="bool")]
    weights: Annotated[np.ndarray, Saved("terms")]
    constant: float

    def solve(self, X: np.ndarray, fewest: int = 1) -> bool:
        """Fill the rows that lack just one term, in place. True if there were any."""
        gaps = np.isnan(X[:, self.columns])
        rows = np.flatnonzero(gaps.sum(axis=1) == 1)
        gaps, terms = gaps[rows], _terms(X[np.ix_(rows, self.columns)], self.logged)
        which = gaps.argmax(axis=1)
        values = (self.constant - np.where(gaps, 0, terms) @ self.weights) / self.weights[which]
        X[rows, self.columns[which]] = np.exp(
            values.clip(max=700), values, where=self.logged[which]
        )
        return bool((values == values).any())

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return len(self.weights) > 1 and bool(self.weights.all())


@dataclass(frozen=True, eq=False)
class Lookup:
    """For each of the source's sorted `levels`: the targets' `values`, seen in `counts` rows."""

    source: Annotated[int, Saved(low=0, high="n")]
    targets: Annotated[np.ndarray, index("targets", "n")]
    levels: Annotated[np.ndarray, Saved("levels")]
    values: Annotated[np.ndarray, Saved("levels targets", allow="nan")]
    counts: Annotated[np.ndarray, Saved("levels targets", 0, dtype="int")]

    @property
    def columns(self) -> np.ndarray:
        return np.append(self.source, self.targets)

    def solve(self, X: np.ndarray, fewest: int = 1) -> bool:
        """Fill the targets, in place, where `fewest` rows have shown them. True if any were."""
        rows, targets = np.nonzero(np.isnan(X[:, self.targets]))
        cells = X[rows, self.source]
        places = self.levels.searchsorted(cells).clip(max=len(self.levels) - 1)
        values = self.values[places, targets]
        known = (self.levels[places] == cells) & (self.counts[places, targets] >= fewest)
        known &= values == values
        X[rows[known], self.targets[targets[known]]] = values[known]
        return bool(known.any())

    def to_save(self, data: bool) -> Lookup:
        """Without the data, nothing that a few rows alone have shown."""
        if data:
            return self
        shared = self.counts >= FEWEST_SHARED
        kept, values = shared.sum(axis=1) > 0, np.where(shared, self.values, math.nan)
        levels = self.levels[kept] if kept.any() else np.zeros(1)
        kept[0] |= not kept.any()
        return replace(self, levels=levels, values=values[kept], counts=self.counts[kept])

    def is_consistent(self, _: Mapping[str, int]) -> bool:
        return bool(len(self.levels))


Relation = Identity | Lookup


def derived(X: np.ndarray, relations: Sequence[Relation], fewest: int = 1) -> np.ndarray:
    """The rows, with the gaps that follow from their other cells filled."""
    if not relations:
        return X
    X = X.astype(np.float64)
    while sum(each.solve(X, fewest) for each in relations):
        pass
    return X


def by_unit(
    X: np.ndarray, keys: np.ndarray | None, columns: np.ndarray | None, overrule: bool = False
) -> np.ndarray:
    """Give each unit's first value in some columns to its gaps, or to `overrule` all its rows."""
    if keys is None or columns is None:
        return X
    X, units = X.copy(), keys[:, 0].astype(np.intp)
    for j in columns:
        values, known = np.full(units.max() + 2, math.nan), np.flatnonzero(X[:, j] == X[:, j])[::-1]
        values[units[known]] = X[known, j]
        np.copyto(
            X[:, j], values[units], "same_kind", (units >= 0) & (np.isnan(X[:, j]) | overrule)
        )
    return X


def projected(
    guesses: np.ndarray, deviations: np.ndarray, relations: Sequence[Relation]
) -> np.ndarray:
    """Move some guesses onto the identities, each as far as its deviation allows."""
    X, identities = (
        guesses.astype(np.float64),
        [each for each in relations if type(each) is Identity],
    )
    for own in identities * 3:
        rows = np.flatnonzero(np.count_nonzero(deviations[:, own.columns], axis=1) > 1)
        cells = np.ix_(rows, own.columns)
        values, spreads = X[cells], deviations[cells]
        values = np.where(own.logged, np.maximum(values, spreads / 10), values)
        terms = _terms(values, own.logged)
        variances = (spreads / np.where(own.logged & (values > 0), values, 1)) ** 2
        misses = np.nan_to_num(terms @ own.weights - own.constant) / (variances @ own.weights**2)
        terms -= misses[:, np.newaxis] * own.weights * variances
        X[cells] = np.where(
            spreads > 0, np.exp(terms.clip(max=700), terms, where=own.logged), X[cells]
        )
    return X


def reconciled(X: np.ndarray, guesses: np.ndarray, relations: Sequence[Relation]) -> np.ndarray:
    """Fill the gaps with the `guesses`, column by column, but for those that then follow."""
    X = X.astype(np.float64)
    for j in sorted({j for each in relations for j in each.columns.tolist()}):
        if len(rows := np.flatnonzero(np.isnan(X[:, j]))):
            X[rows, j] = guesses[rows, j]
            X[rows] = derived(X[rows], relations)
    return np.where(np.isnan(X), guesses, X)


def find_relations(
    X: np.ndarray, filled: np.ndarray, description: Description
) -> tuple[Relation, ...]:
    """`filled` are some of the rows of X, with a model's guesses in their gaps."""
    X = X.astype(np.float64)
    return (*_lookups(X), *_identities(X, filled, np.flatnonzero(~description.worded)))


def _lookups(X: np.ndarray) -> Iterator[Lookup]:
    for source, order in enumerate(np.argsort(X.T)):
        cells = X[order, source]
        pairs = np.flatnonzero(cells[1:] == cells[:-1])
        if 2 * len(pairs) < np.count_nonzero(cells == cells) or len(pairs) < _EVIDENCE:
            continue
        # Set rows beside others of their level, and beside others at random.
        pairs = pairs[sample(len(pairs), _GLANCE)]
        first, second = X[order[pairs]], X[order[pairs + 1]]
        alike = ~(np.abs(first - second) > 0).any(axis=0)
        alike &= (np.abs(first - np.roll(second, len(pairs) // 2, 0)) > 0).sum(axis=0) >= _EVIDENCE
        alike[source] = False
        if not len(targets := np.flatnonzero(alike)):
            continue
        levels, starts = np.unique(cells[cells == cells], return_index=True)
        own = X[np.ix_(order[cells == cells], targets)]
        low, high = np.fmin.reduceat(own, starts), np.fmax.reduceat(own, starts)
        counts = np.add.reduceat(own == own, starts, dtype=np.int64)
        if (same := ~(low < high).any(axis=0)).any():
            yield Lookup(source, targets[same], levels, low[:, same], counts[:, same])


def _identities(X: np.ndarray, filled: np.ndarray, numbers: np.ndarray) -> Iterator[Identity]:
    """Forward selection on the filled rows proposes the terms, which whole rows must bear out."""
    positive = numbers[(((filled > 0).mean(axis=0) > 0.8) & ~(X < 0).any(axis=0))[numbers]]
    columns = np.concatenate([numbers, positive])
    logged = np.arange(len(columns)) >= len(numbers)
    F = _terms(filled[:, columns], logged)
    F /= np.fmax.reduce(np.abs(F), axis=0, initial=1e-300)
    F = np.nan_to_num(F - np.nanmean(F, axis=0))
    F /= np.linalg.norm(F, axis=0) + 1e-12
    glance = X[sample(len(X), 4 * _GLANCE)]
    related: set[int] = set()
    for target, chosen in _forward_selection(F.T @ F, columns):
        if columns[target] in related:
            continue
        # A column and its logarithm are much alike, so whole rows must tell them apart.
        whole = np.logical_and.accumulate(~np.isnan(glance[:, columns[[target, *chosen]]]), axis=1)
        enough = whole.sum(axis=0)[1:] >= 2 * np.arange(len(chosen)) + 2 + _EVIDENCE
        terms = np.append(target, np.flatnonzero(np.isin(columns, columns[chosen[enough]])))
        rough = _fit(glance, columns[terms], logged[terms])
        found = rough and _fit(X, rough.columns, rough.logged)
        if found and len(set(found.columns)) == len(found.columns) == len(rough.columns):  # type: ignore[union-attr]
            related.update(found.columns)
            yield found


def _forward_selection(R: np.ndarray, columns: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """For each term that others predict closely, those others. R holds all their correlations."""
    targets = np.flatnonzero(R.diagonal() > 0.5)
    found: list[tuple[int, np.ndarray]] = []
    left, variances = R[targets], np.tile(R.diagonal(), (len(targets), 1))
    roots, chosen = np.empty((len(targets), 0, len(R))), np.empty((len(targets), 0), np.intp)
    while len(targets):
        each = np.arange(len(targets))
        free = (variances > 1e-9) & (columns != columns[targets, np.newaxis])
        gains = free * left**2 / np.maximum(variances, 1e-9)
        best, rest = gains.argmax(axis=1), variances[each, targets]
        going = (gains[each, best] > _GAIN * rest + 1e-12) & (chosen.shape[1] < _MOST_TERMS)
        done = ~going & (rest < _CLOSE)
        found += zip(targets[done].tolist(), chosen[done], strict=True)
        targets, left, variances, roots, chosen, best = (
            part[going] for part in (targets, left, variances, roots, chosen, best)
        )
        each = np.arange(len(targets))
        root = R[best] - np.einsum("tk,tkq->tq", roots[each, :, best], roots)
        root /= np.sqrt(variances[each, best, np.newaxis])
        left, variances = left - root * root[each, targets, np.newaxis], variances - root**2
        roots, chosen = np.hstack([roots, root[:, np.newaxis]]), np.column_stack([chosen, best])
    return found


def _fit(X: np.ndarray, columns: np.ndarray, logged: np.ndarray) -> Identity | None:
    """Regress the first term on the others, and keep those that it depends on exactly."""
    F = _terms(X[:, columns], logged)
    F = F[np.isfinite(F).all(axis=1)]
    if len(F) < len(columns) + _EVIDENCE or len(np.unique(F[:, 0])) < 2:
        return None
    center, scale = F.mean(axis=0), np.ptp(F, axis=0) + 1e-300
    Z = (F - center) / scale
    # A term that those before it give is part of another identity, and would only fit rounding.
    fresh = np.abs(np.linalg.qr(Z[:, 1:]).R.diagonal()) > EXACT_TO * np.linalg.norm(
        Z[:, 1:], axis=0
    )
    weights = np.append(-1.0, 0 * fresh)
    weights[1:][fresh] = np.linalg.lstsq(Z[:, 1:][:, fresh], Z[:, 0])[0]
    sizes, errors = np.abs(weights) * Z.std(axis=0), Z @ weights
    kept = EXACT_TO * sizes > max(errors.std(), np.abs(errors).max() / 5, 1e-11)
    # Rows that repeat are no further evidence.
    if not kept[0] or kept.sum() < 2 or len(np.unique(F[:, kept], axis=0)) < 2 * kept.sum() + 2:
        return None
    weights = (weights / scale)[kept]
    return Identity(columns[kept], logged[kept], weights, float(weights @ center[kept]))


def _terms(cells: np.ndarray, logged: np.ndarray) -> np.ndarray:
    """NaN where a cell has no logarithm."""
    terms = np.where(logged & ~(cells > 0), math.nan, cells)
    return np.log(terms, out=terms, where=logged)
