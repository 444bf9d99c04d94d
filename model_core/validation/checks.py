"""Reading a raw frame field by field, noting the first rule that each row breaks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from dseta.model_core.arrays import Flags, Floats, Ints
from dseta.model_core.errors import InputError
from dseta.model_core.events.fields import ENDS, FIELDS, Field, features_among
from dseta.model_core.validation.ids import as_ids, parse_ids, parse_lists, rows_with
from dseta.model_core.validation.numbers import out_of_range, parse_numbers
from dseta.model_core.validation.raw import JSON_MARK, LINE, MISSING, ROW, UNREADABLE, Broken, is_text, present, trimmed
from dseta.model_core.validation.times import parse_times

_WORDS = "true", "false"
NOT_IDS = "must hold only ids, each text or an integer"


class Checks:
    """Each method reads one field. What it returns for a row that has broken a rule means nothing."""

    def __init__(self, raw: pl.DataFrame) -> None:
        self.raw = raw
        self._columns = {column.name: column for column in raw.get_columns() if column.null_count() < len(raw)}
        self._causes = [("", "")]
        self._cause = np.zeros(len(raw), np.int32)
        if (unreadable := self._columns.get(UNREADABLE)) is not None:
            for reason in unreadable.drop_nulls().unique():
                self.refuse("", {reason: unreadable.eq_missing(reason).to_numpy()})

    def __len__(self) -> int:
        return len(self._cause)

    def __contains__(self, field: str) -> bool:
        return field in self._columns

    @property
    def good(self) -> Flags:
        return np.equal(self._cause, 0)

    def good_rows(self, columns: Mapping[str, Any]) -> pl.DataFrame:
        rows, good = pl.DataFrame(columns, nan_to_null=True), self.good
        return rows if good.all() else rows.filter(good)

    def faults(self) -> Iterator[tuple[int, str, str]]:
        """The row, field and reason of each row that broke a rule."""
        for row in np.flatnonzero(self._cause).tolist():
            field, reason = self._causes[self._cause[row]]
            yield row, field, reason

    def faults_by(self, groups: Ints) -> Iterator[tuple[int, str, str, int]]:
        """As `faults`, but of the rows that share a group and a cause only the first, with their number."""
        rows = np.flatnonzero(self._cause)
        keys = groups[rows] * len(self._causes) + self._cause[rows]
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        for row, count in sorted(zip(rows[first].tolist(), counts.tolist(), strict=True)):
            yield row, *self._causes[self._cause[row]], count

    def place(self, row: int) -> dict[str, int]:
        """The line of the file that a row came from, or else its number, counted from 1."""
        if LINE in self._columns:
            return {"line": self._columns[LINE][row]}
        return {"row": self._columns[ROW][row] if ROW in self._columns else row + 1}

    def where(self, row: int) -> str:
        return " ".join(f"{unit} {number}" for unit, number in self.place(row).items())

    def refuse(self, field: str, broken: Broken) -> None:
        for reason, rows in broken.items():
            if rows.any():
                self._cause[rows & self.good] = len(self._causes)
                self._causes.append((field, reason))

    def refuse_as(self, other: Checks, rows: Flags) -> None:
        """Take over the faults that other checks of the same frame found in these rows."""
        for number, (field, reason) in enumerate(other._causes[1:], 1):
            self.refuse(field, {reason: rows & (other._cause == number)})

    def number(self, name: str, required: bool = False, unit: float = 1.0) -> Floats:
        field = _declared(name)
        values, broken = parse_numbers(self._columns[name]) if name in self else (np.full(len(self), np.nan), {})
        values = values * unit
        self.refuse(field.key, broken | out_of_range(field, values) | ({MISSING: np.isnan(values)} if required else {}))
        return values

    def time(self, field: str, zone: ZoneInfo, required: bool = False) -> Floats:
        """NaN where there is none, or a bad one."""
        values, broken = parse_times(self._columns[field], zone) if field in self else (np.full(len(self), np.nan), {})
        self.refuse(field, broken | ({MISSING: np.isnan(values)} if required else {}))
        return np.where(np.any([*broken.values()], axis=0), np.nan, values)

    def flag(self, field: str) -> Flags:
        if field not in self:
            return np.zeros(len(self), bool)
        column = self._columns[field]
        words = trimmed(column).str.to_lowercase() if column.dtype == pl.Boolean or is_text(column) else None
        true, false = (np.zeros(len(self), bool) if words is None else words.eq_missing(w).to_numpy() for w in _WORDS)
        self.refuse(field, {"must be true or false": present(column) & ~true & ~false})
        return true

    def label(self, name: str) -> pl.Series:
        """As text. One of a team's own may also be true or false."""
        if name not in self:
            return self.nulls(pl.String())
        field, column = _declared(name), self._columns[name]
        if name not in FIELDS and (column.dtype == pl.Boolean or is_text(column)):
            column = column.cast(pl.String).replace({JSON_MARK + word: word for word in _WORDS})
        ids, broken = parse_ids(column)
        self.refuse(field.key, broken)
        return ids.cast(pl.String)

    def id(self, field: str, required: bool = False) -> pl.Series:
        """Integers or text."""
        ids, broken = parse_ids(self._columns[field]) if field in self else (self.nulls(pl.String()), {})
        self.refuse(field, broken | ({MISSING: ~present(ids)} if required else {}))
        return ids

    def id_list(self, field: str) -> tuple[pl.Series, Ints]:
        items, offsets = self._list(field)
        ids, wrong = as_ids(items)
        self.refuse(field, {NOT_IDS: rows_with(wrong | ~present(ids) if ids.has_nulls() else wrong, offsets)})
        return ids, offsets

    def number_list(self, field: str, unit: float = 1.0) -> tuple[Floats, Ints]:
        items, offsets = self._list(field)
        values, broken = parse_numbers(items)
        values = values * unit
        broken |= out_of_range(FIELDS[field], values) | {MISSING: np.isnan(values)}
        self.refuse(field, {f"has an item that {reason}": rows_with(rows, offsets) for reason, rows in broken.items()})
        return values, offsets

    def nulls(self, dtype: pl.DataType) -> pl.Series:
        return pl.Series(dtype=dtype).clear(len(self))

    def _list(self, field: str) -> tuple[pl.Series, Ints]:
        if field not in self:
            return pl.Series(dtype=pl.Int64), np.zeros(len(self) + 1, np.int64)
        items, offsets, broken = parse_lists(self._columns[field])
        self.refuse(field, broken)
        return items, offsets


def _declared(name: str) -> Field:
    return FIELDS.get(name) or features_among([name])[0]


def require_columns(raw: pl.DataFrame, fields: Iterable[str], source: str, one_of: Sequence[str] = ()) -> None:
    """A table without a required column is an error of its own, not one reject for every row."""
    missing = [field for field in fields if field not in raw]
    if one_of and not any(field in raw for field in one_of):
        missing.append(f"{one_of[0]} (or {' and '.join(ENDS)})")
    if missing:
        if UNREADABLE in raw and not raw[UNREADABLE].has_nulls() and len(raw):
            raise InputError(f"{source}, line {raw[LINE][0]}: the line {raw[UNREADABLE][0]}, and no other can be read")
        found = ", ".join(name for name in raw.columns if not name.startswith("#"))[:300] or "none"
        raise InputError(f"{source} has no column {', '.join(missing)}; its columns are: {found}")
