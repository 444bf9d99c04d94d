"""Files as the messages that a live feed would have sent. Values are left as they are, for the learner to judge."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import polars as pl

from dseta.model_core.arrays import Floats, exploded
from dseta.model_core.events.layout import Kind, LayoutSettings
from dseta.model_core.validation.checks import Checks
from dseta.model_core.validation.events import in_layout, reading_times, trip_times
from dseta.model_core.validation.raw import TEXT, UNREADABLE
from dseta.streams.files.readers import expected_columns
from dseta.streams.files.tables import read_slices

MAX_MESSAGE_BYTES = 900_000  # brokers and clients refuse messages over about 1 MB by default

Messages = tuple[Floats, Sequence[bytes | None]]  # when each became known, or NaN if it does not say, and its value
Feed = Iterator[Messages]  # a part of the file at a time
_encode = msgspec.json.Encoder(enc_hook=str).encode


def file_feeds(
    trips: Path, traffic: Path | None, zone: ZoneInfo, layout: LayoutSettings, lag_s: float
) -> dict[Kind, Feed]:
    feeds: dict[Kind, Feed] = {"trips": trip_messages(trips, zone, layout)}
    return feeds | {"traffic": traffic_messages(traffic, zone, layout, lag_s)} if traffic else feeds


def trip_messages(path: Path, zone: ZoneInfo, layout: LayoutSettings) -> Feed:
    """A message for each trip."""
    for checks, unreadable in _slices(path, layout, "trips"):
        depart, _, known = trip_times(checks, zone, layout)
        times = np.where(checks.good, known, depart)  # which places a trip whose arrival is at fault
        rows = _for_json(checks.raw, layout.paths("trips")).iter_rows(named=True)
        values = [_encode({key: value for key, value in row.items() if value is not None}) for row in rows]
        yield times, [value[:MAX_MESSAGE_BYTES] for value in values]  # one that is cut is rejected, not lost unseen
        yield unreadable


def traffic_messages(path: Path, zone: ZoneInfo, layout: LayoutSettings, lag_s: float) -> Feed:
    """A message of arrays for the readings of a slot that became known together."""
    paths = layout.paths("traffic")
    for checks, unreadable in _slices(path, layout, "traffic"):
        _, known = reading_times(checks, zone, lag_s)
        known = np.where(checks.good, known, np.nan)
        shared = [field for field in ("slot_start", "received_at") if field in checks.raw]
        slots = checks.raw.with_columns(pl.Series("#known", known)).group_by(shared, maintain_order=True)
        arrays = [field for field in paths if field in checks.raw and field not in shared]
        grouped = slots.agg(pl.first("#known"), *arrays)
        rows = _for_json(grouped, paths).iter_rows(named=True)
        parts = [list(_slot_parts(row, paths["link_id"])) for row in rows]
        yield grouped["#known"].to_numpy().repeat(list(map(len, parts))), [value for part in parts for value in part]
        yield unreadable


def _slot_parts(slot: dict[str, Any], links: str) -> Iterator[bytes]:
    value, half = _encode(slot), len(slot[links]) // 2
    if len(value) <= MAX_MESSAGE_BYTES or not half:
        yield value[:MAX_MESSAGE_BYTES]
        return
    for part in (slice(half), slice(half, None)):
        yield from _slot_parts({key: cell[part] if type(cell) is list else cell for key, cell in slot.items()}, links)


def _slices(path: Path, layout: LayoutSettings, kind: Kind) -> Iterator[tuple[Checks, Messages]]:
    """The rows of each part of the file, and as they stand, its lines that could not be read."""
    for number, raw in enumerate(read_slices(path, expected_columns(layout, kind))):
        rows, lines = in_layout(raw, layout, kind, str(path) if number == 0 else None), []
        if UNREADABLE in rows:
            lines = [(text or "").encode() for text in rows.filter(pl.col(UNREADABLE).is_not_null())[TEXT]]
            rows = rows.filter(pl.col(UNREADABLE).is_null())
        rows = rows.with_columns(pl.lit(None).alias(field) for field in layout.required(kind) if field not in rows)
        yield Checks(rows), (np.full(len(lines), np.nan), lines)


def _for_json(rows: pl.DataFrame, paths: Mapping[str, str]) -> pl.DataFrame:
    """The fields under their names in messages, with text for what JSON would round or turn into null."""
    return pl.DataFrame([_exact(rows[field]).alias(path) for field, path in paths.items() if field in rows])


def _exact(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.to_string("iso:strict")
    listed = isinstance(column.dtype, pl.List)
    items = exploded(column) if listed else column
    if items.dtype.is_float() and items.is_infinite().any():
        return column.cast(pl.List(pl.String)) if listed else column.cast(pl.Float64).cast(pl.String)
    return column
