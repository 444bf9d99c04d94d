"""How loops are compiled with numba, and what they have in common."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from dseta.model_core.arrays import Array, Floats, Ints
from dseta.model_core.arrays.compiling import compiled

FETCH_AHEAD = 48  # rows that are on their way into the cache


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with numba, once per installation. The result runs without the GIL."""
    return compiled(function, nogil=True)


def vectorised[Function: Callable[..., Any]](function: Function) -> Function:
    """As `kernel`, but free to reorder sums and to divide unchecked, which lets loops use vector instructions."""
    return compiled(function, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """For a part of kernels, which is compiled into each of them."""
    return compiled(function, inline="always")


def emitted(function: Callable[..., Any]) -> Callable[..., Any]:
    """For what numba has no words for: the function writes LLVM's instructions into the kernel that calls it."""
    return cast(Callable[..., Any], intrinsic(function))


@emitted
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """For kernels: start to bring a row into the cache, and go on meanwhile. One out of bounds does no harm."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        parts = context.make_array(array)(context, builder, arguments[0])
        offset = builder.mul(builder.extract_value(parts.strides, 0), arguments[1])
        address = cgutils.pointer_add(builder, parts.data, offset, cgutils.voidptr_t)
        flags = 0, 3, 1  # for reading, into the nearest cache, as data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(function, [address, *map(cgutils.int32_t, flags)])

    return numba.void(array, numba.intp), emit


@emitted
def publish_writes(_: Any) -> Any:
    """For kernels: no other thread sees a later write before the earlier ones. Only x86 promises that by itself."""

    def emit(_: Any, builder: Any, *__: Any) -> None:
        builder.fence("release")

    return numba.void(), emit


@emitted
def borrowed(_: Any, arrays: Any) -> Any:
    """For kernels: the same arrays, in tuples however nested, with no atomic count of references at each use.

    They must be arguments of the kernel, which its caller keeps alive, and cannot be returned.
    """

    def unowned(builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, numba.types.Array):
            return builder.insert_value(value, value.type.elements[0](None), 0)
        for at, part in enumerate(getattr(kind, "types", ())):
            value = builder.insert_value(value, unowned(builder, part, builder.extract_value(value, at)), at)
        return value

    return arrays(arrays), lambda _, builder, __, arguments: unowned(builder, arrays, arguments[0])


@emitted
def _on_stack(_: Any, like: Any) -> Any:
    def emit(_: Any, builder: Any, *__: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(ir.FloatType(), len(like)), zfill=True)
        return builder.bitcast(room, ir.FloatType().as_pointer())

    return numba.types.CPointer(numba.float32)(like), emit


@inlined
def in_registers(like: tuple[int, ...]) -> Floats:
    """For a kernel's sums: as many zeros as the tuple is long, which need not go to memory. They cannot be returned."""
    zeros: Floats = numba.carray(_on_stack(like), len(like))  # type: ignore[attr-defined]
    return zeros


@inlined
def fetch_ahead(table: Array, rows: Ints, at: int) -> None:
    """For a kernel's loop over `rows` of a table that is larger than the cache."""
    prefetch(table, rows[np.uint64(min(at + FETCH_AHEAD, len(rows) - 1))])


@kernel
def take_runs(values: Array, offsets: Ints, rows: Ints, width: int) -> Array:
    """The runs of `rows` side by side, of a flat array with `width` values to an item."""
    starts, stops = width * offsets[rows], width * offsets[rows + 1]
    assert (starts <= stops).all()
    taken, done = np.empty((stops - starts).sum(), values.dtype), np.uint64(0)
    for run in range(len(rows)):
        fetch_ahead(values, starts, run)
        for at in range(np.uint64(starts[run]), np.uint64(stops[run])):
            taken[done], done = values[at], done + np.uint64(1)
    return taken


@kernel
def positions(keys: Ints, wanted: Ints) -> Ints:
    """Where each is in the sorted `keys`, or 0. Unlike `searchsorted`, this bisection has no branch to mispredict."""
    found, span = np.zeros(len(wanted), np.int64), len(keys)
    while span > 1:
        half = span // 2
        for i in range(len(wanted)):
            found[i] += half * (keys[np.uint64(found[i] + half)] <= wanted[i])
        span -= half
    for i in range(len(wanted)):
        found[i] *= keys[found[i]] == wanted[i]
    return found
