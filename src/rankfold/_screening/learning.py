"""The screen that a table teaches, all but its threshold."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._columns.schema import Schema
from rankfold._core.elsewhere import fetch
from rankfold._screening.choice import Chosen, Comparison, at_most
from rankfold._screening.component_model import ComponentModel
from rankfold._screening.events import Events, RowRule, column_events, event_bars
from rankfold._screening.factors import Start
from rankfold._screening.levels import live_rows
from rankfold._screening.request import Request
from rankfold._screening.screen import Screen
from rankfold._screening.shapes import FEWEST, Shapes
from rankfold._screening.student_model import StudentModel
from rankfold._screening.threshold import Threshold, column_widths, habit_widths
from rankfold._stats.sampling import SAMPLE_CELLS, sample_rows


def learning_rows(shape: tuple[int, ...]) -> np.ndarray | None:
    """The rows from which the columns' shapes, and what is usual for a row, are learnt."""
    return sample_rows(shape, int(np.clip(2**17 // shape[1], 2048, 8192)))


def learn(X: Any, start: Start, request: Request) -> tuple[Screen, Chosen]:
    """Learn what the rows of X, in any place, usually look like."""
    rows, kinds = learning_rows(X.shape), request.modelled_kinds
    sampled = fetch(X, rows)
    chosen = Comparison(X, rows, sampled).choose(start, kinds)
    shapes, model, fitted = chosen[:3]
    A, scores, scales = (fetch(part, rows) for part in fitted[:3])
    rule, broken = RowRule(np.zeros(fitted.turn.shape[1]), model.breadth), Events.joined([])
    # An exact split explains every row and column, however large.
    if not chosen.exact:
        live = live_rows(sampled, start.center)
        rule = rule.learn(A[live] @ fitted.turn, scales[live, 0])
        broken = column_events(model) if isinstance(model, ComponentModel) else broken
    widths = None if chosen.plain else column_widths(scores, kinds != "category")
    if widths is not None and isinstance(model, StudentModel):
        usual = (np.abs(shapes.encode(sampled)) < 2.5) & (kinds != "category")
        widths = np.maximum(widths, habit_widths(scores, usual))
    if len(at := broken.positions):
        widths = np.ones((2, len(kinds))) if widths is None else widths
        widths[:, at] = event_bars(scores[:, at].T, model.rank)
    schema, whole = _possible_values(sampled, scores, shapes, request)
    unset = Threshold(math.inf, request.rate, math.inf, 1.0)
    return Screen(schema, whole, shapes, model, widths, rule, broken, unset), chosen


def _possible_values(
    sampled: np.ndarray, scores: np.ndarray, shapes: Shapes, request: Request
) -> tuple[Schema, np.ndarray]:
    """The schema of the cells that look sound, and the columns that hold whole numbers."""
    n, kinds = sampled.shape[1], request.modelled_kinds
    glance = at_most(len(sampled), 64)
    cells = np.where(np.abs(scores[glance]) > 5, np.nan, sampled[glance])
    free = (cells < 0).any(axis=0) & (cells > 0).any(axis=0) & (cells > np.floor(cells)).any(axis=0)
    if free.all() and not (any(request.kinds) or shapes.hides or shapes.floor.any()):
        return Schema.plain(request.names, n), np.zeros(n, bool)
    rows = at_most(len(sampled), max(SAMPLE_CELLS // 4 // n, 64))
    cells = sampled[rows]
    wrong = (np.abs(scores[rows]) > 5) & (kinds != "category") | (cells < shapes.least)
    cells = np.where(wrong, np.nan, cells)
    whole = ~(cells > np.floor(cells)).any(axis=0) & ((cells == cells).sum(axis=0) >= FEWEST)
    schema = Schema.of(cells, request.names, request.kinds, request.texts)
    # Where no cell is 0, a replacement stops at the least one.
    least = np.nan_to_num(np.fmin.reduce(cells, axis=0))
    schema = replace(schema, low=np.where((schema.low == 0) & shapes.bend.bent, least, schema.low))
    return schema, whole & (kinds != "number")
