"""Times: ISO 8601, or epoch seconds or milliseconds. Without an offset, a time is in the city's zone."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pyarrow as pa

from dseta.model_core.arrays import Floats
from dseta.model_core.errors import InputError
from dseta.model_core.validation.raw import JSON_MARK, Broken, is_text, present

# No number is a time in this span both as seconds and as milliseconds.
EARLIEST = datetime(1980, 1, 1, tzinfo=UTC).timestamp()
LATEST = datetime(2200, 1, 1, tzinfo=UTC).timestamp()

NOT_A_TIME = "must be an ISO 8601 date and time, like 2024-05-17T08:30:00Z, or epoch seconds or milliseconds"
OUT_OF_SPAN = "must be in the years 1980 to 2199; a number counts epoch seconds or milliseconds"
AMBIGUOUS = "is ambiguous: this local time occurs twice as the clocks go back; add the UTC offset"
NONEXISTENT = "does not exist: this local time is skipped as the clocks go forward; add the UTC offset"

_DATE_AND_TIME = re.compile(r"\d{4}-?\d\d-?\d\d[T ]\d\d:?\d\d")
_PLAIN = r"^[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[-+]\d\d:\d\d)$"
_TICKS_PER_S = {"ms": 1e3, "us": 1e6, "ns": 1e9}


def parse_times(column: pl.Series, zone: ZoneInfo) -> tuple[Floats, Broken]:
    """NaN where there is no value."""
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        seconds = column.to_physical().to_numpy() / _TICKS_PER_S[dtype.time_unit]
    elif dtype.is_numeric():
        seconds = column.cast(pl.Float64).to_numpy()
        seconds = np.where(seconds >= LATEST, seconds / 1000, seconds)
    elif is_text(column) or isinstance(dtype, pl.Datetime):
        return _parse_distinct(column, zone)
    else:
        return np.full(len(column), np.nan), {NOT_A_TIME: present(column)}
    return seconds, {OUT_OF_SPAN: (seconds < EARLIEST) | (seconds >= LATEST)}


def seconds_of(time: str | float | datetime, zone: ZoneInfo) -> float:
    """One time as epoch seconds, or NaN for none. Raises InputError with the reason alone."""
    if isinstance(time, str):
        time = _parse_text(time)
    seconds = _timestamp(time, zone) if isinstance(time, datetime) else time / 1000 if time >= LATEST else time
    if seconds < EARLIEST or seconds >= LATEST:
        raise InputError(OUT_OF_SPAN)
    return seconds


def _parse_text(text: str) -> datetime | float:
    text = text.strip().removeprefix(JSON_MARK).upper()
    try:
        if _DATE_AND_TIME.match(text):  # `fromisoformat` alone would take a bare date for midnight
            return datetime.fromisoformat(text.replace(" UTC", "Z"))
        return float(text) if text else math.nan
    except ValueError:
        raise InputError(NOT_A_TIME) from None


def _timestamp(time: datetime, zone: ZoneInfo) -> float:
    if time.tzinfo is not None:
        return time.timestamp()
    first, second = time.replace(tzinfo=zone, fold=0).timestamp(), time.replace(tzinfo=zone, fold=1).timestamp()
    if first != second:
        raise InputError(AMBIGUOUS if first < second else NONEXISTENT)
    return first


def _parse_plain(texts: pa.Array) -> Floats | None:
    """All at once, if each is spelt in the usual way and has an offset."""
    if pl.Series(texts).str.contains(_PLAIN).all():
        with suppress(pa.ArrowInvalid):  # such as 30 February
            return np.asarray(texts.cast(pa.timestamp("us", "UTC")).cast(pa.int64()).to_numpy(False) / 1e6)
    return None


def _parse_distinct(column: pl.Series, zone: ZoneInfo) -> tuple[Floats, Broken]:
    """Read each distinct value once: a slot's readings all carry the same time."""
    encoded = column.to_arrow(compat_level=pl.CompatLevel.oldest()).cast(pa.large_string()).dictionary_encode("encode")
    which = encoded.indices.to_numpy()
    if (plain := _parse_plain(encoded.dictionary)) is not None:
        return plain[which], {OUT_OF_SPAN: ((plain < EARLIEST) | (plain >= LATEST))[which]}
    texts = encoded.dictionary.to_pylist()
    seconds = np.empty(len(texts))
    broken: Broken = {}
    for position, text in enumerate(texts):
        try:
            seconds[position] = seconds_of(text or "", zone)
        except InputError as error:
            seconds[position] = np.nan
            broken.setdefault(str(error), np.zeros(len(texts), np.bool_))[position] = True
    return seconds[which], {reason: rows[which] for reason, rows in broken.items()}
