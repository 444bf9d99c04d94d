"""Array types, the numba decorator, and ragged columns: flat values with offsets."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
import polars as pl
import pyarrow as pa
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

_REORDERING = {"reassoc", "contract"}
FETCH_AHEAD = 48  # rows that are on their way into the cache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with numba, once per installation. The result runs without the GIL."""
    return cast(Function, numba.njit(cache=True, nogil=True)(function))


def vectorised(function: Function) -> Function:
    """As `kernel`, but free to reorder sums and to divide unchecked, which lets loops use vector instructions."""
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=_REORDERING, error_model="numpy")(function))


def emitted(function: Callable[..., Any]) -> Callable[..., None]:
    """For what numba has no words for: the function writes LLVM's instructions into the kernel that calls it."""
    return cast(Callable[..., None], intrinsic(function))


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


@numba.njit(inline="always")
def fetch_ahead(table: Array, rows: Ints, at: int) -> None:
    """For a kernel's loop over `rows` of a table that is larger than the cache."""
    prefetch(table, rows[np.uint64(min(at + FETCH_AHEAD, len(rows) - 1))])


def line_aligned(count: int, dtype: np.dtype[Any]) -> Array:
    """Zeros that begin where a cache line does."""
    room = np.zeros(count * dtype.itemsize + 64, np.uint8)
    return np.frombuffer(room, dtype, count, -room.ctypes.data % 64)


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


def release_memory() -> None:
    """Allocators keep the room of freed arrays, which after a large job can be a gigabyte."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


def offsets_of(counts: Ints) -> Ints:
    """Where each row starts, and where the last one ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def flatten(lists: pl.Series) -> tuple[Array, Ints]:
    """The values and offsets of a list column. A null list is empty."""
    values = lists.explode(empty_as_null=False, keep_nulls=False).to_numpy(writable=True)
    return values, offsets_of(lists.list.len().fill_null(0).to_numpy())


def nest(name: str, values: Array, offsets: Ints) -> pl.Series:
    """The list column that `flatten` would take apart."""
    return pl.Series(name, pa.LargeListArray.from_arrays(offsets, values))


def text_buffers(texts: pa.Array) -> tuple[Array, Ints]:
    """The bytes of a column of text, and each row's offset into them."""
    texts = texts.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    return np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)


def take_rows(offsets: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """The positions of the values of `rows`, and the offsets of those rows side by side."""
    counts = offsets[rows + 1] - offsets[rows]
    taken = offsets_of(counts)
    return np.repeat(offsets[rows] - taken[:-1], counts) + np.arange(taken[-1]), taken
