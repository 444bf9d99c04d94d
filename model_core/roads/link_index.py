"""From the user's link ids to the network's rows.

Every id has a 64-bit key: an integer, or the text of one, is its own key, and other text is hashed. Texts are not
compared: among 2 million links, the chance that two share a key is one in ten million.
"""

import struct
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from dseta.model_core.arrays import Array, Ints, text_buffers
from dseta.model_core.arrays.kernels import kernel

SEPARATOR = "\x1e"
DENSE_SPREAD = 8  # integer ids that span at most this many times their number index a plain array
_MIX = np.uint64(0x9E3779B97F4A7C15)


class LinkIndex:
    """`100` and `"100"` are one id. An id that the network lacks gives row 0."""

    def __init__(self, ids: pl.Series, rows: Ints | None = None) -> None:
        """`rows` has each id's row, if that is not its position."""
        self._rows_of_ids = rows
        keys = _keys_of_column(ids).astype(np.int64, copy=False)
        self._keys: Ints  # of each row; empty when `_rows` is a plain array
        self._rows: Ints
        self._lowest, highest = (int(keys[1:].min()), int(keys[1:].max())) if len(keys) > 1 else (0, 0)
        if highest - self._lowest < DENSE_SPREAD * len(keys):
            self._keys = np.empty(0, np.int64)
            self._rows = np.zeros(highest - self._lowest + 1, np.int32)
            self._rows[keys[1:] - self._lowest] = np.arange(1, len(keys))
        else:
            # numpy asks for huge pages and numba does not, which tells on lookups in a large table.
            self._keys, self._rows = keys.copy(), _hash_table(keys).copy()
        # Load the kernels now, not during the first request.
        self.of_list([""])
        self.of_column(ids[:1])
        self.of_column(pl.Series([0], dtype=pl.Int32))

    def of_keys(self, keys: Ints) -> Ints:
        found = _probe(self._rows, self._keys, keys) if len(self._keys) else _gather(self._rows, self._lowest, keys)
        return found if self._rows_of_ids is None else self._rows_of_ids.take(found)

    def of_list(self, ids: Sequence[int | str]) -> Ints:
        if (keys := pack_keys(ids)) is None:
            return self.of_column(pl.Series([str(name) for name in ids], dtype=pl.String))
        return self.of_keys(np.frombuffer(keys, np.int64))

    def of_column(self, ids: pl.Series) -> Ints:
        rows = self.of_keys(_keys_of_column(ids))
        if ids.has_nulls():
            rows[ids.is_null().to_numpy()] = 0
        return rows


def pack_keys(ids: Sequence[object]) -> bytes | None:
    """The int64 keys of a list of 64-bit integers, or of a list of texts; None for any other list."""
    try:
        if ids and type(ids[0]) is str:
            text = SEPARATOR.join(ids)  # type: ignore[arg-type]
            keys = _keys_of_joined(np.frombuffer(text.encode(), np.uint8))
            return keys.tobytes() if len(keys) == len(ids) else None
        return None if bool in set(map(type, ids)) else struct.pack(f"{len(ids)}q", *ids)
    except TypeError, UnicodeError, struct.error:
        return None


def _keys_of_column(ids: pl.Series) -> Ints:
    if ids.dtype.is_integer() and ids.dtype not in (pl.UInt64, pl.Int128, pl.UInt128):
        ids = ids.fill_null(0) if ids.has_nulls() else ids
        return (ids if ids.dtype == pl.Int32 else ids.cast(pl.Int64)).to_numpy()
    return keys_of_texts(ids.cast(pl.String).to_arrow(compat_level=pl.CompatLevel.oldest()))


def keys_of_texts(texts: pa.Array) -> Ints:
    """The key of each text. As an id, a key stands for its text."""
    return _keys_of_texts(*text_buffers(texts))


@kernel
def _mixed(value: np.uint64) -> np.uint64:
    """Each bit of the result depends on every bit of the value, and no two values give one result."""
    value = (value ^ (value >> np.uint64(32))) * _MIX
    value = (value ^ (value >> np.uint64(29))) * _MIX
    return value ^ (value >> np.uint64(32))


@kernel
def _key(data: Array, start: int, stop: int) -> np.int64:
    negative = stop > start and data[start] == ord("-")
    first = start + 1 if negative else start
    # "007" and "-0" are not how an integer is written.
    if 0 < stop - first <= 19 and (data[first] != ord("0") or stop - start == 1):
        value = np.uint64(0)
        for i in range(first, stop):
            if not ord("0") <= data[i] <= ord("9"):
                break
            value = value * np.uint64(10) + np.uint64(data[i] - ord("0"))
        else:
            if value < np.uint64(2**63) + np.uint64(negative):
                return -np.int64(value) if negative else np.int64(value)
    value = _mixed(np.uint64(stop - start + 1))
    for at in range(start, stop, 8):
        word = np.uint64(0)
        for i in range(at, min(at + 8, stop)):
            word = (word << np.uint64(8)) | np.uint64(data[np.uint64(i)])
        value = _mixed(value ^ word)
    return np.int64(value)


@kernel
def _keys_of_texts(data: Array, offsets: Ints) -> Ints:
    keys = np.empty(len(offsets) - 1, np.int64)
    for i in range(len(keys)):
        keys[i] = _key(data, offsets[i], offsets[i + 1])
    return keys


@kernel
def _keys_of_joined(data: Array) -> Ints:
    keys = np.empty(np.count_nonzero(data == ord(SEPARATOR)) + 1, np.int64)
    start = count = 0
    for i in range(len(data) + 1):
        if i == len(data) or data[i] == ord(SEPARATOR):
            keys[count] = _key(data, start, i)
            start, count = i + 1, count + 1
    return keys


@kernel
def _home(key: int, size: int) -> int:
    return int(np.int64(((_mixed(np.uint64(np.int64(key))) >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32)))


@kernel
def _slot(rows: Ints, keys: Ints, key: int) -> int:
    """Where the row of `key` is in an open-addressed table, or else the free slot where it would go."""
    slot = _home(key, len(rows))
    while rows[slot] and keys[rows[slot]] != key:
        slot = slot + 1 if slot + 1 < len(rows) else 0
    return slot


@kernel
def _hash_table(keys: Ints) -> Ints:
    rows = np.zeros(3 * len(keys), np.int32)
    for row in range(1, len(keys)):
        rows[_slot(rows, keys, keys[row])] = row
    return rows


@kernel
def _probe(rows: Ints, keys: Ints, wanted: Ints) -> Ints:
    found = np.empty(len(wanted), np.int32)
    missed = np.empty(len(wanted), np.bool_)
    # The first two passes have no branch, so their cache misses overlap. Most keys are found by them.
    for i in range(len(wanted)):
        found[i] = rows[_home(wanted[i], len(rows))]
    for i in range(len(wanted)):
        missed[i] = keys[found[i]] != wanted[i]
    for at in np.flatnonzero(missed):
        found[at] = rows[_slot(rows, keys, wanted[at])]
    return found


@kernel
def _gather(rows: Ints, lowest: int, wanted: Ints) -> Ints:
    found = np.empty(len(wanted), np.int32)
    for i in range(len(wanted)):
        position = np.uint64(np.int64(wanted[i])) - np.uint64(lowest)
        found[i] = rows[position] if position < np.uint64(len(rows)) else 0
    return found
