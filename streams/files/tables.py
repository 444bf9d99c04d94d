"""Reading CSV, JSON Lines and Parquet files, gzipped or not, into raw frames.

Beside the file's own columns, a frame has `LINE` (or `ROW`, for Parquet), counted from 1. If a line could not be read,
its row has the reason under `UNREADABLE`, the line under `TEXT`, and nulls elsewhere.
"""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dseta.model_core.errors import InputError
from dseta.model_core.events.fields import RECORD_CHARS
from dseta.model_core.events.layout import column_name
from dseta.model_core.validation.raw import (
    JSON_ERRORS,
    LINE,
    ROW,
    TEXT,
    UNREADABLE,
    column_of,
    from_arrow,
    json_fault,
    strict_json,
)
from dseta.streams.files.delimited import read_csv

PEEK_BYTES = 4096
SLICE_ROWS = 50_000
SLICE_CHARS = 8_000_000
MAX_OTHER_KEYS = 50  # lines that each have keys of their own must not make a column for every one


def read_slices(path: Path, expected: Collection[str] = ()) -> Iterator[pl.DataFrame]:
    """The file a part at a time. In JSON Lines, a column's type may differ between parts.

    Given the `expected` columns, a CSV header is found below a title.
    """
    try:
        with path.open("rb") as file:
            data = cast(io.BufferedReader, gzip.GzipFile(fileobj=file)) if file.peek().startswith(b"\x1f\x8b") else file
            start = data.peek(PEEK_BYTES)
            if start.startswith(b"PAR1"):
                yield from _read_parquet(data if data is file else io.BytesIO(data.read()))
                return
            utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            if b"\0" in start[:32] and not utf16:
                raise InputError("is not UTF-8 CSV, JSON Lines or Parquet; save it as one of those")
            text = io.TextIOWrapper(data, "utf-16" if utf16 else "utf-8-sig", errors="replace")
            first = start.decode(text.encoding, "ignore").lstrip()
            if not first and len(start) < PEEK_BYTES:
                raise InputError("is empty")
            if re.match(r"\[\s*\{", first):
                raise InputError("is one JSON array; write it as JSON Lines, one object on each line")
            if first.startswith("{") or {".json", ".jsonl", ".ndjson"} & set(path.suffixes):
                yield from _read_json_lines(text, expected)
            else:
                yield from read_csv(text, expected, SLICE_CHARS)
    except InputError as error:
        raise InputError(f"{path} {error}") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _read_parquet(data: IO[bytes]) -> Iterator[pl.DataFrame]:
    file = pq.ParquetFile(data, pre_buffer=False)
    names = [column_name(name) for name in file.schema_arrow.names]
    batches = file.iter_batches(SLICE_ROWS, use_threads=False)
    row = 1
    for batch in batches if file.metadata.num_rows else [file.schema_arrow.empty_table()]:
        columns = [from_arrow(name, column) for name, column in zip(names, batch.columns, strict=True)]
        yield pl.DataFrame(columns).with_row_index(ROW, row)
        row += len(batch)


def _read_json_lines(text: IO[str], expected: Collection[str]) -> Iterator[pl.DataFrame]:
    first = 1
    while lines := text.readlines(SLICE_CHARS):
        records, reasons = _decode_lines(lines)
        columns = _transposed(records, expected)
        if reasons:
            texts = [line.strip()[:RECORD_CHARS] if at in reasons else None for at, line in enumerate(lines)]
            columns |= {UNREADABLE: list(map(reasons.get, range(len(lines)))), TEXT: texts}
        numbers = pl.Series(np.arange(first, first + len(lines)))
        frame = pl.DataFrame({name: column_of(values) for name, values in columns.items()} | {LINE: numbers})
        frame = frame.filter(pl.col(TEXT).ne_missing("")) if reasons else frame  # a blank line is no record
        if len(frame):
            yield frame
        first += len(lines)


def _decode_lines(lines: list[str]) -> tuple[list[dict[str, Any]], dict[int, str]]:
    """A record for each line, and by position why some are empty."""
    decode = msgspec.json.Decoder(dict[str, Any]).decode
    records: list[dict[str, Any]] = []
    reasons, decoded = {}, map(decode, lines)
    while len(records) < len(lines):
        try:
            records.extend(decoded)  # keeps what came before a failure, and resumes after it
        except JSON_ERRORS:
            try:
                records.append(decode(strict_json(lines[len(records)].encode())))
            except JSON_ERRORS as error:
                reasons[len(records)] = json_fault(error)
                records.append({})
    return records, reasons


def _transposed(records: list[dict[str, Any]], expected: Collection[str]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(chain.from_iterable(records)):
        name = column_name(key)
        if name in expected or len(columns) < MAX_OTHER_KEYS:
            values = list(map(dict.get, records, repeat(key)))
            if name in columns:  # spelt in two ways
                values = [old if new is None else new for old, new in zip(columns[name], values, strict=True)]
            columns[name] = values
    return columns
