"""Matrices with only a cell or two in each row and column. They have no noise level to measure,
and every chance group of cells would pass for a component.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from rankfold._approximate.ranks.reading import RankChoice
from rankfold._engine.places import in_memory

# Random cells hold no block with three in each row and column until there are 1.67 for each row
# or column: the threshold of a random graph's 3-core. Below that, such a block is structure.
_BLOCK, _MOST_CELLS = 3, 1.5
# Random cells are all peeled away in far fewer rounds.
_ROUNDS = 50


def unless_scattered(choice: RankChoice, X: Any) -> RankChoice:
    """Rank 0 in place of a count of components above the noise, if X is such a matrix."""
    if not (choice.equalised and choice.rank and _is_scattered(X)):
        return choice
    reason = (
        "No component can be told from chance, because the rows and columns hold only a cell or "
        "two each. To compress the matrix anyway, give a rank or an error."
    )
    return replace(choice, rank=0, reason=reason, threshold=float(choice.spectrum[0]))


def _is_scattered(X: Any) -> bool:
    if not (in_memory(X) and hasattr(X, "nonzero")):
        return False
    most = _MOST_CELLS * sum(X.shape)
    # A few rows of an ordinary matrix are enough to show that it is none.
    parts = X[: int(2 * most / X.shape[1]) + 1], X
    if any((part != 0).sum() > most for part in parts):
        return False
    rows, columns = X.nonzero()
    if len(rows) > _MOST_CELLS * (len(np.unique(rows)) + len(np.unique(columns))):
        return False
    for _ in range(_ROUNDS):
        kept = np.minimum(np.bincount(rows)[rows], np.bincount(columns)[columns]) >= _BLOCK
        rows, columns = rows[kept], columns[kept]
    return not len(rows)
