"""Products of CSR rows with a panel of `LANES` columns."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from rankfold._engine.jit import kernel

# One cache line of float32.
LANES = 16


def _define_add_row(context: Any, target: Any, i: Any, factor: Any, source: Any, j: Any) -> Any:
    """target[i] += factor * source[j], for C-ordered panels, as one vector operation.

    Written as a loop, a row this short stays scalar or pays an overlap check for each cell.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row = ir.VectorType(arguments[2].type, LANES)

        def address(at: int) -> Any:
            panel = context.make_array(signature.args[at])(context, builder, arguments[at])
            return builder.gep(builder.bitcast(panel.data, row.as_pointer()), [arguments[at + 1]])

        factors = ir.Constant(row, ir.Undefined)
        for lane in range(LANES):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        scaled = builder.fmul(factors, builder.load(address(3), align=4))
        builder.store(builder.fadd(builder.load(address(0), align=4), scaled), address(0), align=4)

    return types.void(target, types.intp, target.dtype, source, types.intp), generate


_add_row: Any = intrinsic(_define_add_row)


@kernel
def gather(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, V: np.ndarray, out: np.ndarray
) -> None:
    """out += rows @ V."""
    for row in range(len(starts) - 1):
        # Unsigned positions spare the test for a negative index.
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            _add_row(out, row, values[cell], V, columns[cell])


@kernel
def scatter(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, U: np.ndarray, out: np.ndarray
) -> None:
    """out += rowsᵀ @ U."""
    for row in range(len(starts) - 1):
        for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            _add_row(out, columns[cell], values[cell], U, row)
