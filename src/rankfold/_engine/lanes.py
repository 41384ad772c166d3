"""A number type for kernels that holds `COUNT` floats, so that scalar code solves as many problems.

A loop over a handful of cells cannot be vectorised, but the same loop for many rows can.
Arithmetic, `max`, and `math`'s `sqrt` and `log` work lane by lane, and a plain number stands
for itself in every lane. Where NUMBA_DISABLE_JIT is set there is one lane, which is a float.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

_COMPILED = not getattr(config, "DISABLE_JIT", False)
COUNT = 16 if _COMPILED else 1
_VECTOR, _BYTES = ir.VectorType(ir.DoubleType(), COUNT), 8 * COUNT
_FLAGS = ("contract", "nsz")


class _Lanes(types.Type):
    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


_LANES = _Lanes("lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


@lower_cast(types.Number, _Lanes)
def _spread(context: Any, builder: Any, source: Any, target: Any, number: Any) -> Any:
    number = context.cast(builder, number, source, types.float64)
    first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), COUNT)(None))


def _define(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    def signature(*operands: Any) -> Any:
        return _LANES(*[_LANES] * arity) if _LANES in operands else None

    typers: Any = {1: lambda a: signature(a), 2: lambda a, b: signature(a, b)}
    type_callable(function)(lambda context: typers[arity])
    lower_builtin(function, *[_Lanes] * arity)(lambda _, builder, __, args: emit(builder, *args))


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, *operands: getattr(builder, name)(*operands, flags=_FLAGS)


def _routine(name: str) -> Callable[..., Any]:
    def emit(builder: Any, operand: Any) -> Any:
        kind, symbol = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.{name}.v{COUNT}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), [operand])

    return emit


for _name, _own in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, _instruction(_own))
    _define(getattr(operator, f"i{_name}"), 2, _instruction(_own))
for _name in ("sqrt", "log"):
    _define(getattr(math, _name), 1, _routine(_name))
_define(operator.neg, 1, _instruction("fneg"))
_define(max, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))


def _view(context: Any, builder: Any, kind: Any, memory: Any, data: Any, shape: list[Any]) -> Any:
    """A C-ordered array at `data`, which takes over one count of `memory`."""
    view = context.make_array(kind)(context, builder)
    strides = [cgutils.intp_t(_BYTES if kind.dtype == _LANES else 8)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(data, view.data.type)
    context.populate_array(
        view, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=memory
    )
    return view._getvalue()


def _empty(context: Any, shape: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lengths = cgutils.unpack_tuple(builder, arguments[0])
        size = reduce(builder.mul, lengths, cgutils.intp_t(_BYTES))
        memory = context.nrt.meminfo_alloc_aligned(builder, size, _BYTES)
        data = context.nrt.meminfo_data(builder, memory)
        return _view(context, builder, signature.return_type, memory, data, lengths)

    return types.Array(_LANES, len(shape), "C")(types.UniTuple(types.intp, len(shape))), generate


def _floats(context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        owner = context.make_array(array)(context, builder, arguments[0])
        shape = [*cgutils.unpack_tuple(builder, owner.shape), cgutils.intp_t(COUNT)]
        if context.enable_nrt:
            context.nrt.incref(builder, array, arguments[0])
        return _view(context, builder, signature.return_type, owner.meminfo, owner.data, shape)

    fits = array.dtype == _LANES and array.layout == "C"
    return (types.Array(types.float64, array.ndim + 1, "C")(array), generate) if fits else None


def _pick(context: Any, matrix: Any, rows: Any, columns: Any) -> Any:
    """One load a lane. Left to itself, LLVM would use scatters, which are slow."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, picked = context.make_array(matrix)(context, builder, arguments[0]), _VECTOR(None)

        def position(at: int, lane: Any) -> Any:
            kind = signature.args[at]
            if isinstance(kind, types.Array):
                listed = context.make_array(kind)(context, builder, arguments[at])
                return builder.load(builder.gep(listed.data, [lane]))
            return lane if kind == types.none else arguments[at]

        for lane in map(cgutils.intp_t, range(COUNT)):
            start = builder.mul(position(1, lane), builder.extract_value(source.shape, 1))
            cell = builder.gep(source.data, [builder.add(start, position(2, lane))])
            picked = builder.insert_element(picked, builder.load(cell), lane)
        return picked

    return (_LANES(matrix, rows, columns), generate) if matrix.layout == "C" else None


def _plain_pick(matrix: np.ndarray, rows: Any, columns: Any) -> float:
    return matrix[rows, 0 if columns is None else columns].item()


# `matrix[rows, columns]`, where each is one position, one a lane, or None for the lane's own.
pick: Any = intrinsic(_pick) if _COMPILED else _plain_pick
# An unwritten array of lanes; and a view of such an array as floats, with the lanes as a last axis.
empty: Any = intrinsic(_empty) if _COMPILED else np.empty
floats: Any = intrinsic(_floats) if _COMPILED else lambda array: array[..., np.newaxis]
