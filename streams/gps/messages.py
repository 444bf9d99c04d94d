"""Messages of the GPS topic: one fix, or a trace as arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from dseta.model_core.validation.fixes import FIELDS, check_fixes
from dseta.model_core.validation.ids import MAX_SHARED_CHARS, parse_ids
from dseta.model_core.validation.raw import column_of
from dseta.streams.gps.files import ARRAYS, NO_POINTS, UNEVEN
from dseta.streams.messages.decoding import Decoded, RecordFormat, Records, checked

LONG_LABEL = f"must be an id of at most {MAX_SHARED_CHARS} characters"

_FORMAT = RecordFormat({name: name for name in (*FIELDS, "end")})


def decode_fixes(values: Sequence[bytes | None], zone: ZoneInfo | None) -> tuple[Decoded, dict[int, list[str]]]:
    """The fixes, and by message the trips that it ends. A trace of arrays ends its trip unless `end` is false."""
    records = _FORMAT.parse(values)
    columns: dict[str, list[Any]] = {field: [] for field in FIELDS}
    counts, several, refused, ending = [], records.several.copy(), {}, []
    for record, row in enumerate(zip(*records.columns.values(), strict=True)):
        fix = dict(zip(records.columns, row, strict=True))
        end, arrays = fix.pop("end"), type(fix["lon"]) is list
        count = len(fix["lon"]) if arrays else 1
        if end in (True, "true") or (arrays and end is None):
            ending.append(record)
        if fault := records.refused.get(record) or (_fault(fix) if arrays else None):
            refused[len(columns["lon"])] = fault
            fix, arrays, count = dict.fromkeys(fix), False, 1
        elif ending[-1:] == [record] and fix["lon"] is None and fix["lat"] is None and fix["trip_id"] is not None:
            count = 0  # only a signal
        several[record] |= arrays
        counts.append(count)
        for field, value in fix.items():
            columns[field] += value if arrays and field in ARRAYS else [value] * count

    ends: dict[int, list[str]] = {}
    ids, _ = parse_ids(column_of([records.columns["trip_id"][record] for record in ending]))
    for message, trip_id in zip(records.message[ending].tolist(), ids.cast(pl.String), strict=True):
        ends.setdefault(message, []).append(trip_id)
    fixes = Records(columns, np.repeat(records.message, counts), np.repeat(several, counts), refused)
    return checked([fixes], partial(check_fixes, zone=zone)), ends


def _fault(trace: dict[str, Any]) -> tuple[str, str] | None:
    for field, value in trace.items():
        if field not in ARRAYS and len(str(value)) > MAX_SHARED_CHARS:  # it would be copied to every fix
            return field, LONG_LABEL
        if field in ARRAYS and (type(value) is not list or len(value) != len(trace["lon"])):
            return "", UNEVEN
    return None if trace["lon"] else ("", NO_POINTS)
