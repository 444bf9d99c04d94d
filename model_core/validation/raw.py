"""Raw frames: the user's values as columns of any type, before any rule is applied."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import reduce
from itertools import chain
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from dseta.model_core.arrays import Flags, Ints, offsets_of
from dseta.model_core.events.layout import column_name
from dseta.model_core.roads.link_index import SEPARATOR

# Columns that a reader adds: where each row came from, and why it could not be read at all.
LINE, ROW, UNREADABLE, TEXT = "#line", "#row", "#unreadable", "#text"
# In a column of text, this starts the JSON of a value that was not text.
JSON_MARK = SEPARATOR
SPACE = " \t\r\n\xa0"
EXACT_BELOW = 2**53  # larger floats have lost digits
MISSING = "is missing"
NOT_UTF8 = "is not UTF-8 text"
NOT_AN_OBJECT = "must be a JSON object"

Broken = dict[str, Flags]  # for each reason, the rows that it applies to
JSON_ERRORS = (msgspec.DecodeError, UnicodeError, RecursionError)

_STRING_OR_CONSTANT = re.compile(rb'"(?:[^"\\\n]|\\.)*+"?|NaN|-?Infinity')
_CONSTANTS = {b"NaN": b"null", b"Infinity": b'"inf"', b"-Infinity": b'"-inf"'}
_DTYPES: dict[type, pl.DataType] = {str: pl.String(), int: pl.Int64(), float: pl.Float64()}


def column_of(values: Sequence[Any], within_list: bool = False) -> pl.Series:
    """A column of Python values. Values of mixed types become text, which each rule reads as it would the value."""
    types = set(map(type, values)) - {NoneType}
    with suppress(OverflowError, TypeError, UnicodeError):
        if len(types) <= 1 and (dtype := _DTYPES.get(next(iter(types), int))) is not None:
            return pl.Series(values=values, dtype=dtype)
        if types == {int, float}:
            floats = np.array(values, np.float64)
            if not (abs(floats) >= EXACT_BELOW).any():
                return pl.Series(values=values, dtype=pl.Float64)
        if types == {list} and not within_list:
            items, offsets = flatten_values(values)
            nulls = pa.array([value is None for value in values])
            inner = items.to_arrow(compat_level=pl.CompatLevel.oldest())
            return pl.Series(pa.LargeListArray.from_arrays(offsets, inner, mask=nulls))
    return pl.Series(values=[_text_of(value) for value in values], dtype=pl.String)


def joined(parts: Sequence[pl.Series]) -> pl.Series:
    """One column of the values of several from `column_of`."""
    dtypes = {part.dtype for part in parts if part.null_count() < len(part)}
    if len(dtypes) > 1:
        return column_of(list(chain.from_iterable(part.to_list() for part in parts)))
    dtype = next(iter(dtypes), pl.Int64)
    alike = [part if part.dtype == dtype else pl.Series([None] * len(part), dtype=dtype) for part in parts]
    return reduce(pl.Series.append, alike, pl.Series(dtype=dtype))


def flatten_values(lists: Sequence[Sequence[Any] | None]) -> tuple[pl.Series, Ints]:
    """The items of Python lists as one column, and each list's offset into it."""
    present = [items or () for items in lists]
    offsets = offsets_of(np.fromiter(map(len, present), np.int64, len(present)))
    return column_of(list(chain.from_iterable(present)), within_list=True), offsets


def _text_of(value: object) -> str | None:
    try:
        if value is None or (isinstance(value, float) and value != value):
            return None
        if isinstance(value, str):
            return value.encode().decode()
        if isinstance(value, datetime):
            return JSON_MARK + value.isoformat()
        if type(value) is int or (isinstance(value, float) and value.is_integer() and abs(value) < EXACT_BELOW):
            return f"{JSON_MARK}{int(value)}"
        if isinstance(value, float):
            return JSON_MARK + repr(float(value))
        return JSON_MARK + msgspec.json.encode(value).decode()
    except TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError:
        return JSON_MARK + "?"


def from_arrow(name: str, column: pa.Array | pa.ChunkedArray) -> pl.Series:
    if pa.types.is_timestamp(column.type) and column.type.tz:  # polars refuses some zones, such as +05:45
        column = column.cast(pa.timestamp(column.type.unit, "UTC"))
    return pl.Series(name, column)


def is_text(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum)


def trimmed(column: pl.Series) -> pl.Series:
    """A column of text without the space around it, or the mark of JSON."""
    return column.cast(pl.String).str.strip_chars(SPACE + JSON_MARK)


def present(column: pl.Series) -> Flags:
    return column.is_not_null().to_numpy() if column.has_nulls() else np.ones(len(column), np.bool_)


def follow_paths(raw: pl.DataFrame, paths: Mapping[str, str]) -> pl.DataFrame:
    """Give each field the values at its path. A field whose path leads nowhere has no column."""
    if not (found := {field: _follow(raw, path) for field, path in paths.items() if path != field}):
        return raw
    kept = raw.drop(*(field for field, column in found.items() if column is None), strict=False)
    return kept.with_columns(column.alias(field) for field, column in found.items() if column is not None)


def _follow(raw: pl.DataFrame, path: str) -> pl.Series | None:
    if column_name(path) in raw:
        return raw[column_name(path)]
    head, *keys = path.split(".")
    column: pl.Series | None = raw.get_column(column_name(head), default=None)
    while column is not None and keys and isinstance(column.dtype, pl.Struct):
        column = column.struct.unnest().get_column(keys.pop(0), default=None)
    if column is None or not keys:
        return column
    texts = trimmed(column) if is_text(column) else [None] * len(column)
    return column_of([value_at(parse_json(text), keys) for text in texts])


def value_at(value: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def parse_json(text: str | None) -> Any:
    """The value, or None if the text is not JSON."""
    try:
        return msgspec.json.decode(text) if text else None
    except JSON_ERRORS:
        return None


def strict_json(text: bytes) -> bytes:
    """Python writes NaN and Infinity, which JSON lacks. Respelt, they cost one value and not the record."""
    if b"NaN" not in text and b"Infinity" not in text:
        return text
    return _STRING_OR_CONSTANT.sub(lambda found: _CONSTANTS.get(found[0], found[0]), text)


def json_fault(error: Exception) -> str:
    """Why a line or a message could not be decoded."""
    if isinstance(error, UnicodeError) or "UTF-8" in str(error):
        return NOT_UTF8
    if isinstance(error, msgspec.ValidationError):
        return "holds a number that is out of range" if "out of range" in str(error) else NOT_AN_OBJECT
    return "is not valid JSON"
