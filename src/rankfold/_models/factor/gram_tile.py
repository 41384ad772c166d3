"""One tile of the Gram matrix of scattered rows, summed in vector registers.

Gathering the rows for BLAS costs more than the product, and a plain loop over so few factors
stays scalar.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# A tile has this many rows, and as many columns as fit in this many bytes.
TILE_ROWS, TILE_BYTES = 8, 32


def _define_add_tile(
    context: Any, V: Any, picks: Any, weights: Any, count: Any, i: Any, j: Any, out: Any, extra: Any
) -> Any:
    """Over the first `count` picked rows v of V, and the tile's columns J from j on, add

    v[i + a] * v[J] to out[i + a, J], for each of the tile's rows a, and
    the pick's weight * v[J] to out[extra, J].

    The arrays must be C-ordered, and V as wide as `out`. Nothing is checked.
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


add_tile: Any = intrinsic(_define_add_tile)
