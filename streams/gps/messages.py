"""Messages of the GPS topic: one fix, or a trace as arrays."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from dseta.model_core.validation.fixes import FIELDS, check_fixes
from dseta.model_core.validation.ids import MAX_SHARED_CHARS, parse_ids
from dseta.model_core.validation.raw import column_of
from dseta.streams.gps.files import ARRAYS, NO_POINTS, UNEVEN
from dseta.streams.messages.decoding import Cause, Decoded, RecordFormat, checked

LONG_LABEL = f"must be an id of at most {MAX_SHARED_CHARS} characters"

_FORMAT = RecordFormat({name: name for name in (*FIELDS, "end")})


def decode_fixes(values: Sequence[bytes | None], zone: ZoneInfo | None) -> tuple[Decoded, dict[int, list[str]]]:
    """The fixes, and by message the trips that it ends. A trace of arrays ends its trip unless `end` is false."""
    records = _FORMAT.parse(values)
    columns, ending, signals = dict(records.columns), [], set()
    for record, (end, lon) in enumerate(zip(columns.pop("end"), columns["lon"], strict=True)):
        if end in (True, "true") or (end is None and type(lon) is list):
            ending.append(record)
            if lon is None and columns["lat"][record] is None and columns["trip_id"][record] is not None:
                signals.add(record)  # it ends a trip, and is no fix

    ends: dict[int, list[str]] = {}
    ids, _ = parse_ids(column_of([columns["trip_id"][record] for record in ending]))
    for message, trip_id in zip(records.message[ending].tolist(), ids.cast(pl.String), strict=True):
        ends.setdefault(message, []).append(trip_id)
    fixes = replace(records, columns=columns).spread("lon", ARRAYS, _fault, dropped=signals)
    return checked([fixes], partial(check_fixes, zone=zone)), ends


def _fault(trace: dict[str, Any]) -> Cause | None:
    for field, value in trace.items():
        if field not in ARRAYS and len(str(value)) > MAX_SHARED_CHARS:  # it would be copied to every fix
            return field, LONG_LABEL
        if field in ARRAYS and (type(value) is not list or len(value) != len(trace["lon"])):
            return "", UNEVEN
    return None if trace["lon"] else ("", NO_POINTS)
