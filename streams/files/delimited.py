"""CSV as people save it. Every cell is read as text, so that the id 007 stays 007."""

import csv
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from dseta.model_core.errors import InputError
from dseta.model_core.events.fields import RECORD_CHARS
from dseta.model_core.events.layout import column_name
from dseta.model_core.validation.raw import LINE, TEXT, UNREADABLE

SEPARATORS = ",;\t|"
NO_VALUE = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "\\N"]
HEADER_WITHIN_LINES = 20
ID_ENDINGS = ("_id", "_node", "banned_next")
MAX_CELL_LINES = 100  # a quote that is still open after this many lines is a stray one

# 1,234 and 1.234 each mean two things; 12,5 and 1.234,5 do not.
_COMMA_NUMBER = r"^[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_POINT_NUMBER = r"^[-+]?\d*\.\d+$"

csv.field_size_limit(2**31 - 1)  # the default is less than a long route


def read_csv(text: IO[str], expected: Collection[str], slice_chars: int) -> Iterator[pl.DataFrame]:
    top = list(islice(text, HEADER_WITHIN_LINES))
    header, separator, names = _find_header(top, expected)
    first, block = header + 2, "".join(top[header + 1 :])
    while True:
        block += text.read(slice_chars) + text.readline()
        quotes = block.count('"')
        for line in islice(text, MAX_CELL_LINES if quotes % 2 else 0):  # do not end within a quoted cell
            block, quotes = block + line, quotes + line.count('"')
            if quotes % 2 == 0:
                break
        lines = block.count("\n") + (not block.endswith("\n"))
        cells = _split_regular(block, separator, names, first, lines)
        yield _tidy(_split_with_care(block, separator, names, first) if cells is None else cells, names, separator)
        first, block = first + lines, text.readline()
        if not block:
            return


def _find_header(lines: list[str], expected: Collection[str]) -> tuple[int, str, list[str]]:
    """The first line that names an expected column, or else the first that names any; its separator; and the names."""
    candidates = []
    for position, line in enumerate(lines):
        separator = max(SEPARATORS, key=line.count)
        names = [column_name(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        if any(names) and not line.startswith("sep="):
            candidates.append((position, separator, names))
    if not candidates:
        raise InputError("has no header line")
    position, separator, names = max(candidates, key=lambda found: len(set(found[2]) & set(expected)))
    for name in set(names) & set(expected):
        if names.count(name) > 1:
            raise InputError(f"has two columns named {name}")
    unique = [name if name and name not in names[:at] else f"column_{at + 1}" for at, name in enumerate(names)]
    return position, separator, unique


def _split_regular(block: str, separator: str, names: list[str], first: int, lines: int) -> pl.DataFrame | None:
    """The cells, if every line is one whole row."""
    data = block.encode()
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        if len(table) == lines and block.count('"') % 2 == 0 and f'{separator} "' not in block:
            return pl.DataFrame(table).with_columns(pl.Series(LINE, np.arange(first, first + lines)))
    return None


def _split_with_care(block: str, separator: str, names: list[str], first: int) -> pl.DataFrame:
    """The cells, row by row. A row that makes no sense costs its first line, and reading resumes on the next."""
    lines = block.split("\n")
    rows: list[list[str | int | None]] = []
    at = 0
    while at < len(lines):
        ahead = (lines[n] + "\n" for n in range(at, min(at + MAX_CELL_LINES, len(lines))))
        reader = csv.reader(ahead, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
            fits = len(cells) >= len(names) and not "".join(cells[len(names) :]).strip()
            fault = None if fits else f"has {'more' if len(cells) > len(names) else 'fewer'} cells than the header"
        except csv.Error:
            fault = "has a stray quote"
        if fault is None:
            rows.append([*cells[: len(names)], first + at, None, None])
        elif lines[at].strip(f" \t{separator}"):
            rows.append([*[None] * len(names), first + at, fault, lines[at][:RECORD_CHARS]])
        at += 1 if fault else reader.line_num
    schema = {**dict.fromkeys(names, pl.String), LINE: pl.Int64, UNREADABLE: pl.String, TEXT: pl.String}
    return pl.DataFrame(rows, schema, orient="row")


def _tidy(cells: pl.DataFrame, names: list[str], separator: str) -> pl.DataFrame:
    """Trim the cells, drop blank rows, and write numbers in the one way that the rules read."""
    cell = pl.exclude(LINE).str.strip_chars()
    cells = cells.with_columns(pl.when(~cell.is_in(NO_VALUE)).then(cell))
    cells = cells.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
    ids = [name for name in names if name.endswith(ID_ENDINGS)]
    others = [cells[name] for name in names if name not in ids]
    if any(_has_decimal_commas(column, separator) for column in others):
        cells = cells.with_columns(map(_with_points, others))
    # pandas writes a column of integers as floats when it has a gap.
    floats = [name for name in ids if cells[name].str.contains(r"^-?\d+\.0$").all()]
    return cells.with_columns(pl.col(floats).str.strip_suffix(".0"))


def _has_decimal_commas(column: pl.Series, separator: str) -> bool:
    found = column.filter(column.str.contains(",", literal=True))
    found = found.filter(found.str.contains(_COMMA_NUMBER))
    return len(found) > 0 and (separator == ";" or not found.str.contains(_THOUSANDS).all())


def _with_points(column: pl.Series) -> pl.Series:
    """Decimal commas as points. A number that may hold thousands is left in a form that the rules refuse."""
    commas, points, ambiguous = (column.str.contains(form) for form in (_COMMA_NUMBER, _POINT_NUMBER, _THOUSANDS))
    if (points & ~ambiguous).any():
        commas &= ~ambiguous
    else:
        column = column.zip_with(~(points & ambiguous), column + " (thousands?)")
    return column.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True).zip_with(commas, column)
