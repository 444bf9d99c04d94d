"""Ids, which are text or integers, and lists."""

import re

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Ints, exploded, offsets_of
from dseta.model_core.validation.raw import (
    EXACT_BELOW,
    JSON_MARK,
    NOT_UTF8,
    SPACE,
    Broken,
    flatten_values,
    is_text,
    parse_json,
    present,
    trimmed,
)

MAX_ID_BYTES = 256
MAX_SHARED_CHARS = 64  # of a value that is repeated for each reading of a slot, or each fix of a trace
NOT_AN_ID = "must be text or an integer"
NOT_A_LIST = "must be a list: a JSON array, or values separated by spaces"
TOO_LONG = f"must be at most {MAX_ID_BYTES} bytes long"
UNDECODED = "\ufffd"  # what a reader puts in place of bytes that are not UTF-8

_WORD = f"[^{SPACE}]+"


def as_ids(column: pl.Series) -> tuple[pl.Series, Flags]:
    """The column as integers or text, and the rows that hold something else. The float 100.0 is the id 100."""
    if column.dtype.is_integer():
        return column, np.zeros(len(column), np.bool_)
    if is_text(column):
        text = column.cast(pl.String)
        if not text.str.starts_with(JSON_MARK).any():
            return text, np.zeros(len(column), np.bool_)
        text = text.str.replace(f"^{JSON_MARK}(-?[0-9]+)$", "$1")
        return text, text.str.starts_with(JSON_MARK).fill_null(False).to_numpy()
    if column.dtype.is_numeric():
        values = column.cast(pl.Float64).to_numpy()
        exact_below = 2**24 if column.dtype == pl.Float32 else 2**63 if column.dtype.is_decimal() else EXACT_BELOW
        wrong = ~np.isnan(values) & ((values != np.floor(values)) | (abs(values) >= exact_below))
        return column.cast(pl.Int64, strict=False), wrong
    return pl.repeat(None, len(column), dtype=pl.String, eager=True), present(column)


def parse_ids(column: pl.Series) -> tuple[pl.Series, Broken]:
    """Integers or text, null where there is no value."""
    ids, wrong = as_ids(column)
    if ids.dtype != pl.String:
        return ids, {NOT_AN_ID: wrong}
    size = ids.str.len_bytes().to_numpy()
    undecoded = ids.str.count_matches(UNDECODED, literal=True).to_numpy() > 0
    broken = {NOT_AN_ID: wrong, TOO_LONG: size > MAX_ID_BYTES, NOT_UTF8: undecoded}
    return ids.replace("", None) if (size == 0).any() else ids, broken


def parse_lists(column: pl.Series) -> tuple[pl.Series, Ints, Broken]:
    """The items of every list side by side, and each row's offset into them. No value is an empty list."""
    if isinstance(column.dtype, pl.List | pl.Array):
        lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
        return exploded(lists), offsets_of(lists.list.len().fill_null(0).to_numpy()), {}
    if not is_text(column):
        return pl.Series(dtype=pl.Int64), np.zeros(len(column) + 1, np.int64), {NOT_A_LIST: present(column)}
    texts = column.cast(pl.String)
    if not texts.str.contains(f"[\\[{JSON_MARK}]").any():
        return parse_lists(trimmed(texts).str.extract_all(_WORD))
    values = [split_list(text or "") for text in texts.to_list()]
    return *flatten_values(values), {NOT_A_LIST: np.array([items is None for items in values])}


def split_list(text: str) -> list[object] | None:
    bare = text.strip(SPACE + JSON_MARK)
    if not text.startswith(JSON_MARK) and not bare.startswith("["):
        return re.findall(_WORD, bare)
    items = parse_json(bare)
    if items is None:
        items = parse_json(bare.replace("'", '"'))  # as pandas writes a list of text
    return items if isinstance(items, list) else None


def rows_with(items: Flags, offsets: Ints) -> Flags:
    """The lists in which any item is flagged."""
    rows = np.zeros(len(offsets) - 1, np.bool_)
    if items.any():
        rows[np.searchsorted(offsets, np.flatnonzero(items), "right") - 1] = True
    return rows
