"""A completed table as a matrix of low rank: that rank, and its principal components."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rankfold._approximate.low_rank import LowRank
from rankfold._approximate.rank_choice import choose_rank
from rankfold._approximate.svd import truncated_svd
from rankfold._completion.spikes import without_spikes
from rankfold._core.elsewhere import fetch
from rankfold._models.gaussian.model import sample_size
from rankfold._stats.sampling import sample

if TYPE_CHECKING:
    from rankfold._completion.table import TableCompletion


def signal_rank(fit: TableCompletion) -> int:
    """Of the filled table without its spikes; or of as many rows as a covariance is learnt from."""
    codec, encoding, factors = fit.codec, fit.codec.encoding, fit.most_rank is not None
    learnt = np.arange(fit.shape[0]) if fit.sampled is None else fit.sampled
    rows = learnt[sample(len(learnt), sample_size(fit.shape[1]))]
    part = fit.table.take(rows, kept=False)
    X = without_spikes(part.values, codec.fences)
    if fit.joint is None and len(rows) < fit.shape[0]:
        filled = codec.fill(X, part.limits, fit.row_model)
    else:
        filled = np.array(fetch(fit.values, rows), np.float64)
        at, columns = np.nonzero(np.isnan(X) & ~part.gaps)
        filled[at, columns] = fit.numbers(rows[at], columns)
    Z, known = encoding.encode(filled)[:, encoding.starts[encoding.measured]], ~np.isnan(X)
    noise = None if fit.method == "image" else fit.model_noise
    center = not factors and noise is not None
    found = choose_rank(Z, center=center, known=known[:, encoding.measured], noise=noise).rank
    return min(found, fit.most_rank or 0) if factors else max(found, 1)


def principal_components(fit: TableCompletion) -> LowRank:
    """Of the columns that hold numbers; or, if none does, of the categories' indicators."""
    values, labels, encoding = fit.values, fit.labels, fit.codec.encoding
    if encoding.schema.texts and (names := labels.columns) is not None:
        chosen = [j for j in range(fit.shape[1]) if j not in encoding.schema.texts]
        if chosen:
            values, labels = values[:, chosen], replace(labels, columns=names[chosen])
        else:
            values = encoding.scale.to_data(encoding.encode(values))
            labels = replace(labels, columns=None)
    rank = min(max(fit.rank, 1), *values.shape)
    return truncated_svd(labels.wrap(values), rank, center=True)
