"""Generators of test problems: low-rank matrices, masks of missing cells, and corruption.

>>> from rankfold import lab
>>> X = lab.low_rank_matrix((60, 40), rank=3)
>>> hidden = lab.gaussian_mask(X.shape, 0.25)
>>> X[hidden] = float("nan")
>>> int(hidden.sum())
600
"""

from rankfold.lab.masks import (
    block_mask,
    date_mask,
    gaussian_mask,
    late_start_mask,
    mimic_mask,
    outage_mask,
    power_law_mask,
    uniform_mask,
    value_mask,
)
from rankfold.lab.matrices import corruption, low_rank_matrix

__all__ = [
    "block_mask",
    "corruption",
    "date_mask",
    "gaussian_mask",
    "late_start_mask",
    "low_rank_matrix",
    "mimic_mask",
    "outage_mask",
    "power_law_mask",
    "uniform_mask",
    "value_mask",
]
