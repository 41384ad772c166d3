"""The `bounds` setting: limits on the true values of the gaps, such as detection limits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._columns.scaling import ColumnScale
from rankfold._columns.schema import Schema
from rankfold._columns.table import Table
from rankfold._core.elsewhere import to_numpy
from rankfold._core.errors import InputError
from rankfold._core.labels import Labels

# In deviations of a column.
_REACH = 5


def read_bounds(bounds: Any, table: Table) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The limits that hold for whole columns, 2 × n, and those of single cells, 2 × m × n."""
    own = table.limits
    if bounds is None:
        return None, own
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise InputError(f"bounds must be a pair (low, high), not {bounds!r}.")
    shape = table.values.shape
    open_ends = np.array([[-math.inf], [math.inf]])
    shared = open_ends.repeat(shape[1], axis=1)
    for side, given in enumerate(bounds):
        end = _end(to_numpy(given), ("low", "high")[side], table)
        end = np.where(np.isnan(end), open_ends[side], end)
        if end.ndim < 2:
            shared[side] = end
            continue
        own = np.array([np.full(shape, none) for none in open_ends]) if own is None else own
        own[side] = np.where(np.isfinite(own[side]), own[side], end)
    for low, high in [shared] if own is None else [shared, own]:
        if (wrong := (low > high) | (low == math.inf) | (high == -math.inf)).any():
            [name] = table.labels.names(np.nonzero(wrong)[-1][:1], 1)
            raise InputError(f"The bounds leave no value for a gap in column {name!r}.")
    return shared if np.isfinite(shared).any() else None, own


def opened(schema: Schema, X: np.ndarray, limits: np.ndarray) -> Schema:
    """A column whose gaps lie beyond its observed cells does not end where those do."""
    limited = np.isfinite(limits).any(axis=(0, 1)) & ~np.isin(
        np.arange(X.shape[1]), list(schema.texts)
    )
    least, most = np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
    lowest, highest = limits[1].min(axis=0), limits[0].max(axis=0)
    under = limited & np.isfinite(lowest) & ~(lowest > least)
    over = limited & np.isfinite(highest) & ~(highest < most)
    under |= limited & np.isfinite(lowest) & (schema.low != 0) & (lowest < most)
    low = np.where(under, np.where((lowest > 0) & ~(least < 0), 0, -math.inf), schema.low)
    kinds = np.where((under | over) & (schema.kinds != "count"), "number", schema.kinds)
    levels = {j: steps for j, steps in schema.levels.items() if kinds[j] != "number"}
    mass = np.where(under | over, math.nan, schema.mass)
    high = np.where(over, math.inf, schema.high)
    return replace(schema, kinds=kinds, low=low, high=high, mass=mass, levels=levels)


def reaching(standard: ColumnScale, limits: np.ndarray) -> ColumnScale:
    """A gap lies in its column too, so no column is so narrow that its limits are out of reach.

    `limits` are in the units `standard`.
    """
    farthest = np.maximum(limits[0].max(axis=0), -limits[1].min(axis=0))
    return replace(standard, scale=standard.scale * np.maximum(farthest / _REACH, 1))


def _end(given: Any, name: str, table: Table) -> np.ndarray:
    """One end, for each modelled column or cell. NaN is no limit."""
    schema, (m, n) = table.schema, table.values.shape
    named = Labels(None, schema.names)
    by_name = isinstance(given, Mapping) or (schema.names is not None and hasattr(given, "iloc"))
    try:
        if by_name:
            keys = list(given.keys())
            parts = np.array([given[key] for key in keys], float).T
            end = np.full((*parts.shape[:-1], schema.width), math.nan)
            end[..., named.positions(keys, 1, schema.width)] = parts
        else:
            end = np.array(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} bounds cannot be used: {error}") from None
    if end.ndim and end.shape[-1] == schema.width:
        end = end[..., schema.modelled]
    if end.shape not in ((), (n,), (m, n)):
        raise InputError(
            f"The {name} bounds must be None, a number, one for each column or one for each cell "
            f"of the {m:,} × {schema.width:,} table, but their shape is {np.shape(given)}."
        )
    return end
