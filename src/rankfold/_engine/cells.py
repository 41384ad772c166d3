"""Arithmetic on cells, written once: one loop for NumPy, and one kernel on a GPU (`fusion`)."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba.extending import overload

from rankfold._engine.cache import source_stamp
from rankfold._engine.intrinsics import add_terms, zero_terms
from rankfold._engine.jit import PART, inlined, kernel

# A function of cells, made of operators, `abs`, `where`, `clip` and other `inlined` formulas.
Formula = Callable[..., tuple[Any, tuple[Any, ...]]]


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return np.where(condition, chosen, otherwise)


def _choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


_INLINED: Any = {"forceinline": True, **PART}
overload(where, strict=False, jit_options=_INLINED)(lambda *_: _choose)


@inlined
def clip(value: Any, limit: float) -> Any:
    value = where(value < limit, value, limit)
    return where(value > -limit, value, -limit)


def cellwise(rule: Formula, *, writes: bool = True) -> Callable[..., np.ndarray]:
    """Turn `rule(scalars, *cells) -> (value, terms)` into `step(*blocks, scalars) -> sums`.

    The rule sees one cell of each of up to three contiguous blocks, in float64. Its value replaces
    the first block's cell, and each of its terms is added up over the cells.
    """
    count = rule.__code__.co_argcount - 1
    compiled_rule: Any = inlined(rule)
    # The loop's file does not import the rule's, but Numba keys on what a closure holds.
    stamp = source_stamp(rule.__module__)

    def loop(first: Any, second: Any, third: Any, scalars: Any) -> Any:
        totals = zero_terms(compiled_rule(scalars, *(0.0, 0.0, 0.0, stamp)[:count])[1])
        for i in range(len(first)):
            cells = np.float64(first[i]), np.float64(second[i]), np.float64(third[i])
            value, terms = compiled_rule(scalars, *cells[:count])
            if writes:
                first[i] = value
            totals = add_terms(totals, terms)
        return totals

    loop.__qualname__ = rule.__qualname__
    compiled = cast(Any, kernel(loop))

    def step(*arguments: Any) -> np.ndarray:
        *blocks, scalars = arguments
        if isinstance(blocks[0], np.ndarray):
            flat = [block.reshape(-1, copy=False) for block in blocks]
            return np.array(compiled(*(flat + flat[-1:] * 2)[:3], scalars))
        return blocks[0].cellwise(rule, step, blocks, scalars, writes)

    # A worker must find the step by name, and not be sent a copy to compile at every task.
    step.__module__, step.__qualname__ = rule.__module__, rule.__name__.removeprefix("_")
    return step
