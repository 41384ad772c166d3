"""Generators of test problems: low-rank matrices, masks of missing cells, and corruption.

>>> from rankfold import lab
>>> X = lab.low_rank_matrix((60, 40), rank=3)
>>> hidden = lab.gaussian_mask(X.shape, 0.25)
>>> X[hidden] = float("nan")
>>> int(hidden.sum())
600
"""

from rankfold.lab.generators import (
    block_mask,
    corruption,
    date_mask,
    gaussian_mask,
    late_start_mask,
    low_rank_matrix,
    mimic_mask,
    outage_mask,
    power_law_mask,
    uniform_mask,
    value_mask,
)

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
