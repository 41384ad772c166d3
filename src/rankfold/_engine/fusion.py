"""A cell formula as one GPU kernel, made by the compiler that comes with the array library.

The formula is run once on symbols, and so writes itself out as assignments that Triton and CUDA
both read. In a kernel each thread takes every so-manyth cell and keeps its own sums, which are
added up afterwards in a fixed order.
"""

from __future__ import annotations

import linecache
from collections.abc import Callable
from functools import cache, partialmethod
from typing import Any, NamedTuple

import numpy as np

# Enough threads to fill a large GPU several times over.
_THREADS, _TRITON_CELLS = 2**18, 512

_TRITON = """def cells({arrays}, scalars, sums, n):
    {before}
    for start in range(tl.program_id(0) * {step}, n, tl.num_programs(0) * {step}):
        at = start + tl.arange(0, {step})
        inside = at < n
        {each}
    {after}
"""
_CUDA = """const int threads = _ind.size();
{before};
#pragma unroll 4
for (int at = i; at < n; at += threads) {{ {each}; }}
{after};"""


class Trace(NamedTuple):
    """`lines` make `value` and `terms` of cells x0, x1, ... and of scalars s0, s1, ...

    The formula's own `constants` follow the caller's scalars, so that all are float64.
    """

    lines: list[str]
    value: str | None
    terms: list[str]
    cells: int
    scalars: int
    constants: list[float]


@cache
def trace(rule: Callable[..., Any], kind: Any, count: int, writes: bool) -> Trace:
    """Write out a rule whose scalars are a tuple, or named tuple, of this `kind` and `count`."""
    lines: list[str] = []
    constants: list[float] = []

    def name(value: Any) -> str:
        if isinstance(value, _Symbol):
            return value.name
        constants.append(float(value))
        return f"s{count + len(constants) - 1}"

    def assign(form: str, *values: Any) -> _Symbol:
        lines.append(f"v{len(lines)} = {form.format(*map(name, values))}")
        return _Symbol(f"v{len(lines) - 1}", assign)

    scalars = getattr(kind, "_make", kind)(_Symbol(f"s{k}", assign) for k in range(count))
    cells = [_Symbol(f"x{k}", assign) for k in range(rule.__code__.co_argcount - 1)]
    value, terms = rule(scalars, *cells)
    results = name(value) if writes else None, [name(term) for term in terms]
    return Trace(lines, *results, len(cells), count + len(constants), constants)


class _Symbol:
    def __init__(self, name: str, assign: Callable[..., _Symbol]) -> None:
        self.name, self.assign = name, assign

    def apply(self, form: str, *others: Any) -> _Symbol:
        return self.assign(form, self, *others)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        return self.assign("where({}, {}, {})", *inputs) if function is np.where else NotImplemented

    __abs__, __neg__ = partialmethod(apply, "absolute({})"), partialmethod(apply, "-{}")


_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "and": "&", "or": "|"}
_SIGNS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
for _name, _sign in _SIGNS.items():
    setattr(_Symbol, f"__{_name}__", partialmethod(_Symbol.apply, f"{{0}} {_sign} {{1}}"))
    setattr(_Symbol, f"__r{_name}__", partialmethod(_Symbol.apply, f"{{1}} {_sign} {{0}}"))


def for_triton(formula: Trace) -> Callable[..., Any]:
    """`run(flat tensors, scalars) -> sums`, for PyTorch."""
    import triton
    import triton.language as tl

    terms = list(enumerate(formula.terms))
    before = [f"s{k} = tl.load(scalars + {k})" for k in range(formula.scalars)]
    before += [f"t{k} = tl.zeros([{_TRITON_CELLS}], tl.float64)" for k, _ in terms]
    each = [f"x{k} = tl.load(a{k} + at, inside).to(tl.float64)" for k in range(formula.cells)]
    each += [
        line.replace("where", "tl.where").replace("absolute", "tl.abs") for line in formula.lines
    ]
    each += [f"t{k} += tl.where(inside, {term}, 0.0)" for k, term in terms]
    each += [f"tl.store(a0 + at, {formula.value}, inside)"] if formula.value else []
    after = (
        f"tl.store(sums + tl.program_id(0) * {len(terms)} + {k}, tl.sum(t{k}))" for k, _ in terms
    )
    source = _TRITON.format(
        arrays=", ".join(f"a{k}" for k in range(formula.cells)),
        step=_TRITON_CELLS,
        before="\n    ".join(before),
        each="\n        ".join(each),
        after="\n    ".join(after),
    )
    # Triton compiles a function's source, which it reads through `inspect`.
    file, scope = f"<rankfold formula {hash(source)}>", {"tl": tl, "__name__": __name__}
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope)
    kernel = triton.jit(scope["cells"])

    def run(cells: list[Any], scalars: Any) -> Any:
        programs = min(-(-len(cells[0]) // _TRITON_CELLS), _THREADS // 64)
        sums = scalars.new_empty((programs, len(terms)))
        kernel[(programs,)](*cells, scalars, sums, len(cells[0]))
        return sums.sum(0)

    return run


def for_cupy(formula: Trace) -> Callable[..., Any]:
    """`run(flat arrays, scalars) -> sums`."""
    import cupy

    terms = list(enumerate(formula.terms))
    before = [f"double s{k} = scalars[{k}]" for k in range(formula.scalars)]
    before += [f"double t{k} = 0" for k, _ in terms]
    each = [f"double x{k} = a{k}[at]" for k in range(formula.cells)]
    each += [f"auto {line}" for line in formula.lines]
    each += [f"t{k} += {term}" for k, term in terms]
    each += [f"a0[at] = {formula.value}"] if formula.value else []
    after = (f"sums[{k} * threads + i] = t{k}" for k, _ in terms)
    read = "".join(f"raw {'ABC'[k]} a{k}, " for k in range(1, formula.cells))
    kernel = cupy.ElementwiseKernel(
        read + "raw float64 scalars, int32 n",
        "raw A a0, raw float64 sums",
        _CUDA.format(before="; ".join(before), each="; ".join(each), after="; ".join(after)),
        "rankfold_cells",
        preamble="#define where(c, a, b) (c ? a : b)\n#define absolute fabs\n",
    )

    def run(cells: list[Any], scalars: Any) -> Any:
        threads = min(len(cells[0]), _THREADS)
        sums = cupy.empty((len(terms), threads))
        kernel(*cells[1:], scalars, len(cells[0]), cells[0], sums, size=threads)
        return sums @ cupy.ones(threads)

    return run
