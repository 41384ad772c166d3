"""Arithmetic on cells, written once: fused into one loop for NumPy, and run as it is on a GPU."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import numpy as np
from numba.extending import intrinsic, overload, register_jitable

from rankfold._engine.jit import OPTIONS, kernel

Formula = Callable[..., tuple[Any, tuple[Any, ...]]]


def formula(function: Callable[..., Any]) -> Any:
    """Mark a function of cells, made of operators, `abs`, `where` and `clip`, for use in a loop."""
    return register_jitable(forceinline=True, **OPTIONS)(function)


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return np.where(condition, chosen, otherwise)


def _choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


overload(where, strict=False, jit_options={"forceinline": True})(lambda *_: _choose)


@formula
def clip(value: Any, limit: float) -> Any:
    value = where(value < limit, value, limit)
    return where(value > -limit, value, -limit)


def cellwise(rule: Formula, *, writes: bool = True) -> Callable[..., np.ndarray]:
    """Turn `rule(scalars, *cells) -> (value, terms)` into `step(*blocks, scalars) -> sums`.

    The rule sees one cell of each of up to three contiguous blocks, in float64. Its value replaces
    the first block's cell, and each of its terms is added up over the cells.
    """
    count = rule.__code__.co_argcount - 1
    compiled_rule: Any = formula(rule)
    # Numba's cache watches this file alone, but it keys on what a closure holds.
    stamp = sha256(Path(rule.__code__.co_filename).read_bytes()).hexdigest()

    def loop(first: Any, second: Any, third: Any, scalars: Any) -> Any:
        totals = _zeros(compiled_rule(scalars, *(0.0, 0.0, 0.0, stamp)[:count])[1])
        for i in range(len(first)):
            cells = np.float64(first[i]), np.float64(second[i]), np.float64(third[i])
            value, terms = compiled_rule(scalars, *cells[:count])
            if writes:
                first[i] = value
            totals = _add(totals, terms)
        return np.array(totals)

    loop.__qualname__ = rule.__qualname__
    compiled = cast(Any, kernel(loop))

    def step(*arguments: Any) -> np.ndarray:
        *blocks, scalars = arguments
        if isinstance(blocks[0], np.ndarray):
            flat = [block.reshape(-1, copy=False) for block in blocks]
            return compiled(*(flat + flat[-1:] * 2)[:3], scalars)
        value, terms = rule(scalars, *(block.astype(np.float64, copy=False) for block in blocks))
        sums = np.array([float(term.sum()) for term in terms])
        if writes:
            blocks[0][...] = value
        return sums

    # A worker must find the step by name, and not be sent a copy to compile at every task.
    step.__module__, step.__qualname__ = rule.__module__, rule.__name__.removeprefix("_")
    return step


def _define_add(context: Any, left: Any, right: Any) -> Any:
    """Add two tuples of floats, in any order that lets the loop around it be vectorised."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = ([builder.extract_value(a, k) for a in arguments] for k in range(len(left)))
        sums = [builder.fadd(*pair, flags=("reassoc", "contract", "nsz")) for pair in pairs]
        return context.make_tuple(builder, left, sums)

    return left(left, right), generate


def _define_zeros(context: Any, like: Any) -> Any:
    return like(like), lambda context, builder, signature, _: context.get_constant_null(like)


_add: Any = intrinsic(_define_add)
_zeros: Any = intrinsic(_define_zeros)
