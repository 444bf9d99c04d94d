"""Array types, and ragged columns: flat values with offsets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Index = int | np.unsignedinteger[Any]  # in a kernel, an unsigned one is not checked for being negative


def offsets_of(counts: Ints) -> Ints:
    """Where each row starts, and where the last one ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def exploded(lists: pl.Series) -> pl.Series:
    """The values of a list column, not copied. A null list is empty."""
    return lists.explode(empty_as_null=False, keep_nulls=False)


def flatten(lists: pl.Series) -> tuple[Array, Ints]:
    """The values and offsets of a list column."""
    counts = lists.to_arrow().value_lengths().fill_null(0)  # several times as quick as Polars' own
    return exploded(lists).to_numpy(writable=True), offsets_of(counts.to_numpy())


def nest(name: str, values: Array, offsets: Ints) -> pl.Series:
    """The list column that `flatten` would take apart."""
    return pl.Series(name, pa.LargeListArray.from_arrays(offsets, values))


def nest_or_null(values: Array, offsets: Ints) -> pl.Series:
    """A list column in which an empty list is null."""
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(offsets[1:] == offsets[:-1])))


def text_buffers(texts: pa.Array) -> tuple[Array, Ints]:
    """The bytes of a column of text, and each row's offset into them."""
    texts = texts.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    return np.frombuffer(data or b"", np.uint8), np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)


def by_name(values: Array, names: Sequence[str], wanted: Sequence[str], blank: float = 0) -> Array:
    """The `wanted` columns of a matrix whose columns have `names`. One that it lacks is `blank`."""
    padded = np.column_stack([values, np.full(len(values), blank, values.dtype)])
    return padded.take([names.index(name) if name in names else -1 for name in wanted], axis=1)


def take_rows(offsets: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """The positions of the values of `rows`, and the offsets of those rows side by side."""
    counts = offsets[rows + 1] - offsets[rows]
    taken = offsets_of(counts)
    return np.repeat(offsets[rows] - taken[:-1], counts) + np.arange(taken[-1]), taken
