"""A table as the temporal model sees it: its dates down the rows, in units that suit it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from rankfold._columns.encoding import Encoding
from rankfold._columns.scaling import ColumnScale, relative, standard_scale
from rankfold._columns.schema import Schema
from rankfold._completion.candidates import fit_factors
from rankfold._completion.choice import is_affordable
from rankfold._completion.covariance import fit_covariance
from rankfold._completion.problem import Problem
from rankfold._completion.request import Request
from rankfold._completion.table import TableCompletion
from rankfold._models.protocols import Observed, RowModel
from rankfold._models.temporal.rescaled import Rescaled
from rankfold._models.temporal.trial import Learner

# The unordered model is fitted again for each fold, in one run if it has this many rows.
_AMPLE_ROWS = 150
# From this many series a date, the dates can be modelled as the columns of a table of series.
_PANEL = 0.75


class SeriesView:
    """A table with its dates down the rows, and the ways to learn an unordered model of that.

    The series of a panel may share a unit, and then how one date follows from the others is best
    learnt across them. So both ways are tried, whichever way round the table came.
    """

    def __init__(self, fit: TableCompletion, rows: Observed, axis: int, request: Request) -> None:
        encoding = fit.codec.encoding
        self.fit, self.axis, self.change = fit, axis, None
        dates, series = fit.shape[::-1] if axis else fit.shape
        panel = series >= _PANEL * dates and not encoding.classes
        units = encoding.scale
        if axis or panel:
            seen = fit.column_counts > 0
            common = np.median(fit.usual.center[seen]), np.median(fit.usual.scale[seen])
            units = ColumnScale.uniform(fit.shape[1], *common)
            self.change = relative(units, encoding.scale)
            rows = rows.changed(self.change.to_model)
        self.rows = rows.transposed() if axis else rows
        self.sources = np.arange(series).repeat(1 if axis else encoding.sizes)
        zeros = units.to_model(np.where(encoding.numeric, 0, np.nan).repeat(encoding.sizes))
        self.zeros = np.full(series, zeros[0]) if axis else zeros
        own = replace(encoding, scale=units)
        turned = Encoding(
            Schema.plain(None, fit.shape[0]),
            {},
            ColumnScale.uniform(fit.shape[0], units.center[0], units.scale[0]),
        )
        by_series, by_date = (turned, own) if axis else (own, turned)
        factors = fit.method in ("bayes", "als")
        self.learners: list[Learner] = [partial(_learn, by_series, False, factors, request)]
        if panel:
            self.learners.append(partial(_learn, by_date, True, factors, request))
        elif not axis and (model := fit.model) and not _partial_rows(rows.values):
            # Only whole dates will be hidden, and of those a model of rows can give nothing away.
            self.learners = [lambda _: model]
        # The one that is turned as the user's table is, if that one is tried.
        self.rival = min(axis, len(self.learners) - 1)

    def unordered(self, number: int) -> RowModel:
        """That learner's model of all the cells."""
        model = self.fit.joint or self.fit.model
        if number != self.axis or model is None:
            return self.learners[number](self.rows)
        if self.change is None:
            return model
        undo = relative(ColumnScale.uniform(self.fit.shape[1]), self.change)
        return Rescaled(model, undo, bool(self.axis))

    def restore(self, model: RowModel) -> RowModel:
        """A model of this view as one of the user's table."""
        if self.axis:
            model = Rescaled(model, ColumnScale.uniform(self.fit.shape[0]), transposed=True)
        return Rescaled(model, self.change, transposed=False) if self.change else model


def _partial_rows(Z: np.ndarray) -> bool:
    """Whether some row has both cells and gaps. With no gap at all, such rows will be made."""
    gaps = np.isnan(Z).sum(axis=1)
    return bool((gaps % Z.shape[1]).any() or not gaps.any())


def _learn(
    encoding: Encoding, transposed: bool, factors: bool, request: Request, rows: Observed
) -> RowModel:
    """An unordered model, of `rows` that are in the units of `encoding` once `transposed`."""
    rows, units = rows.transposed() if transposed else rows, encoding.scale
    standard = standard_scale(rows.values)
    scale = ColumnScale(units.to_data(standard.center), units.scale * standard.scale)
    runs = 1 if len(rows.values) >= _AMPLE_ROWS else None
    problem = Problem(
        replace(encoding, scale=scale), rows.changed(standard.to_model), request, runs
    )
    by_factors = factors or not is_affordable(problem)
    fit = fit_factors(problem) if by_factors else fit_covariance(problem)
    fit.monitor.finish(converged=True)
    model = fit.joint or fit.model
    assert model
    return Rescaled(model, relative(fit.scale, units), transposed)
