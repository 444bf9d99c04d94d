"""JSON arrays, read with no Python object for each item."""

from collections.abc import Sequence

import msgspec
import numpy as np
import polars as pl

from dseta.model_core.arrays import Array, Ints, nest, offsets_of
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.validation.raw import JSON_ERRORS, column_of

NULL = msgspec.Raw(b"null")


def column_of_json(values: Sequence[msgspec.Raw]) -> pl.Series:
    """What `column_of` would make of the values once decoded, but that a null may be an empty list."""
    text = np.frombuffer(b"".join(values), np.uint8)
    items, offsets = _integer_lists(text, offsets_of(np.fromiter(map(len, values), np.int64, len(values))))
    return nest("", items, offsets) if len(offsets) else column_of(list(map(_decoded, values)))


def count_items(array: bytes) -> int:
    """One more than the commas between its items. Decoding millions of them to find that out takes gigabytes."""
    return _count_items(np.frombuffer(array, np.uint8))


def _decoded(value: msgspec.Raw) -> object:
    try:
        return msgspec.json.decode(value)
    except JSON_ERRORS:  # only its syntax has been checked
        return {}


@kernel
def _integer_lists(text: Array, starts: Ints) -> tuple[Ints, Ints]:
    """The items and offsets, or no offsets unless each value is null or an array of natural numbers."""
    items, offsets = np.empty(len(text) // 2, np.int64), np.zeros(len(starts), np.int64)
    count = 0
    for row in range(len(starts) - 1):
        value = text[starts[row] : starts[row + 1]]
        if value[0] != ord("[") and value[0] != ord("n"):
            return items, offsets[:0]
        number, digits = np.uint64(0), 0
        for character in value[1 : len(value) if value[0] == ord("[") else 1]:
            if ord("0") <= character <= ord("9"):
                number, digits = number * np.uint64(10) + np.uint64(character - ord("0")), digits + 1
            elif character == ord(",") or character == ord("]") or character <= ord(" "):
                if digits > 19 or number >= np.uint64(2**63):
                    return items, offsets[:0]
                if digits:
                    items[np.uint64(count)] = number
                    count, number, digits = count + 1, np.uint64(0), 0
            else:
                return items, offsets[:0]
        offsets[row + 1] = count
    return items[:count].copy(), offsets


@kernel
def _count_items(text: Array) -> int:
    count, depth, quoted, escaped = 1, 0, False, False
    for character in text:
        if quoted:
            quoted, escaped = escaped or character != ord('"'), not escaped and character == ord("\\")
        else:
            quoted = character == ord('"')
            depth += (character == ord("[") or character == ord("{")) - (character == ord("]") or character == ord("}"))
            count += depth == 1 and character == ord(",")
    return count
