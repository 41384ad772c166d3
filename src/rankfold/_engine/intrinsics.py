"""Pieces of kernels that are written in LLVM's own terms, each beside its plain version.

The plain versions say what the pieces do. They are tested against each other, and the plain ones
run where NUMBA_DISABLE_JIT is set.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

# A tile has this many rows, and as many columns as fit in this many bytes.
TILE_ROWS, TILE_BYTES = 8, 32


def plain_add_tile(
    V: Any, picks: Any, weights: Any, count: int, i: int, j: int, out: Any, extra: int
) -> None:
    """Add the tile at (i, j) of the Gram matrix of V's picked rows to `out`, and their weighted
    sum to its row `extra`. The arrays must be C-ordered and of one width. Nothing is checked.
    """
    rows, columns = V[picks[:count]], slice(j, j + TILE_BYTES // V.itemsize)
    out[i : i + TILE_ROWS, columns] += rows[:, i : i + TILE_ROWS].T @ rows[:, columns]
    out[extra, columns] += weights[:count] @ rows[:, columns]


def _add_tile(
    context: Any, V: Any, picks: Any, weights: Any, count: Any, i: Any, j: Any, out: Any, extra: Any
) -> Any:
    """In vector registers: gathering the rows for BLAS costs more than the product, and a plain
    loop over so few factors stays scalar.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        V, picks, weights, out = (
            context.make_array(signature.args[at])(context, builder, arguments[at])
            for at in (0, 1, 2, 6)
        )
        (count, i, j), extra = arguments[3:6], arguments[7]
        number, width = signature.args[0].dtype, builder.extract_value(V.shape, 1)
        vector = ir.VectorType(context.get_value_type(number), 8 * TILE_BYTES // number.bitwidth)
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None)

        def cell(array: Any, row: Any, column: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(row, width), column)])

        def span(array: Any, row: Any) -> Any:
            return builder.bitcast(cell(array, row, j), vector.as_pointer())

        def add(total: Any, term: Any) -> None:
            result = builder.fadd(builder.load(total, align=4), term, flags=["contract"])
            builder.store(result, total, align=4)

        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(TILE_ROWS + 1)]
        with cgutils.for_range(builder, count) as loop:
            pick = builder.load(builder.gep(picks.data, [loop.index]))
            row, first = builder.load(span(V, pick), align=4), cell(V, pick, i)
            factors = [builder.gep(first, [i.type(a)]) for a in range(TILE_ROWS)]
            factors.append(builder.gep(weights.data, [loop.index]))
            for total, factor in zip(totals, factors, strict=True):
                one = builder.insert_element(row, builder.load(factor), i.type(0))
                spread = builder.shuffle_vector(one, one, everywhere)
                add(total, builder.fmul(spread, row, flags=["contract"]))
        targets = [*(builder.add(i, i.type(a)) for a in range(TILE_ROWS)), extra]
        for total, target in zip(totals, targets, strict=True):
            add(span(out, target), builder.load(total))

    if not (V.dtype == weights.dtype == out.dtype and V.layout == "C"):
        return None
    whole = types.intp
    return types.void(V, picks, weights, whole, whole, whole, out, whole), generate


def plain_add_terms(left: tuple[float, ...], right: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(map(sum, zip(left, right, strict=True)))


def _add_terms(context: Any, left: Any, right: Any) -> Any:
    """In any order that lets the loop around it be vectorised."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = ([builder.extract_value(a, k) for a in arguments] for k in range(len(left)))
        sums = [builder.fadd(*pair, flags=("reassoc", "contract", "nsz")) for pair in pairs]
        return context.make_tuple(builder, left, sums)

    return left(left, right), generate


def plain_zero_terms(like: tuple[float, ...]) -> tuple[float, ...]:
    return (0.0,) * len(like)


def _zero_terms(context: Any, like: Any) -> Any:
    return like(like), lambda context, builder, signature, _: context.get_constant_null(like)


def _either(plain: Any, definition: Any) -> Any:
    return plain if getattr(config, "DISABLE_JIT", False) else intrinsic(definition)


add_tile = _either(plain_add_tile, _add_tile)
add_terms = _either(plain_add_terms, _add_terms)
zero_terms = _either(plain_zero_terms, _zero_terms)
