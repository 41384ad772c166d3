"""Conjugate gradients, a step at a time, so that each caller keeps its own stopping rule."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]


def conjugate_gradients(
    times: Operator,
    x: np.ndarray,
    residual: np.ndarray,
    precondition: Operator = np.asarray,
    dot: Callable[[np.ndarray, np.ndarray], Any] = np.vdot,
) -> Iterator[Any]:
    """Move x towards the solution of A x = b, and yield the length of each step.

    A is positive semidefinite, and `times` multiplies by it, once a step. Both x and its
    `residual`, b − A x, are updated in place. A `dot` that gives one number for each column
    solves a system for each.

    >>> A, x, residual = np.diag([1.0, 4.0]), np.zeros(2), np.array([1.0, 2.0])
    >>> steps = conjugate_gradients(A.dot, x, residual)
    >>> _ = next(steps), next(steps)
    >>> x.round(9).tolist()
    [1.0, 0.5]
    """
    # Added to each divisor, so that a solved system takes steps of length zero.
    tiny = np.finfo(x.dtype).tiny
    direction = precondition(residual).copy()
    size = dot(residual, direction)
    while True:
        response = times(direction)
        length = size / (dot(direction, response) + tiny)
        x += length * direction
        residual -= length * response
        yield length
        scaled = precondition(residual)
        previous, size = size, dot(residual, scaled)
        direction *= size / (previous + tiny)
        direction += scaled
