"""JSON Schemas of the topics' messages in the standard layout, built from the limits that the rules use."""

from typing import Any

import msgspec

from dseta.model_core.events.messages import Alert
from dseta.model_core.events.records import LABELS, NUMBERS, Reject
from dseta.model_core.validation.ids import MAX_ID_BYTES, MAX_SHARED_CHARS
from dseta.model_core.validation.numbers import RANGES
from dseta.model_core.validation.routes import MAX_ROUTE_LINKS
from dseta.model_core.validation.times import EARLIEST, LATEST

Schema = dict[str, Any]

ID: Schema = {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_BYTES}
ID |= {"minimum": -(2**63), "maximum": 2**64 - 1}  # few JSON libraries keep a longer integer whole
SHARED_ID = ID | {"maxLength": MAX_SHARED_CHARS}
ROUTE: Schema = {"type": "array", "items": ID, "minItems": 1, "maxItems": MAX_ROUTE_LINKS}
TIME: Schema = {
    "description": "ISO 8601, or epoch seconds or milliseconds. No offset means the city's zone.",
    "anyOf": [
        {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?$"},
        *({"type": "number", "minimum": EARLIEST * unit, "exclusiveMaximum": LATEST * unit} for unit in (1, 1000)),
    ],
}
_DEGREES: Schema = {"type": "number", "minimum": -180, "maximum": 180}
_NULL: Schema = {"type": "null"}


def number(field: str) -> Schema:
    low, high = RANGES[field]
    return {"type": "number", "minimum": low, "maximum": high}


CONTEXT = {**dict.fromkeys(LABELS, ID), **{field: number(field) for field in NUMBERS}}


def _record(description: str, required: dict[str, Schema], optional: dict[str, Schema]) -> Schema:
    properties = required | {name: {"anyOf": [schema, _NULL]} for name, schema in optional.items()}
    return {"description": description, "type": "object", "required": list(required), "properties": properties}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items, "minItems": 1}


_TRIP = _record(
    "A completed trip.",
    {"trip_id": ID, "depart": TIME, "duration_s": number("duration_s"), "links": ROUTE},
    {
        **CONTEXT,
        "link_times_s": _array(number("link_times_s")),
        "planned_links": ROUTE,
        "baseline_eta_s": number("baseline_eta_s"),
        "received_at": TIME,
    },
)
_READING = _record(
    "One link's speed in a five-minute slot.",
    {"link_id": ID, "slot_start": TIME, "speed_kmh": number("speed_kmh")},
    {"flow": number("flow"), "received_at": TIME},
)
_SLOT = _record(
    "The speeds of many links in a slot, as arrays of one length.",
    {"link_id": _array(ID), "slot_start": TIME, "speed_kmh": _array(number("speed_kmh"))},
    {"flow": _array(number("flow")), "received_at": TIME},
)
_ABOUT_TRACE = {"driver_id": ID, "vehicle_type": ID, "end": {"type": "boolean"}}
_FIX = _record("A GPS fix.", {"trip_id": ID, "time": TIME, "lon": _DEGREES, "lat": _DEGREES}, _ABOUT_TRACE)
_TRACE = _record(
    "The fixes of a trip, as arrays of one length.",
    {"trip_id": SHARED_ID, "time": _array(TIME), "lon": _array(_DEGREES), "lat": _array(_DEGREES)},
    _ABOUT_TRACE | {"driver_id": SHARED_ID, "vehicle_type": SHARED_ID},
)
_END = _record("The end of a trip.", {"trip_id": ID, "end": {"const": True}}, {"lon": _NULL, "lat": _NULL})

_MESSAGES = {
    "trips": _TRIP,
    "traffic": {"anyOf": [_READING, _SLOT]},
    "gps": {"anyOf": [_FIX, _TRACE, _END]},
    "rejected": msgspec.json.schema(Reject),
    "alerts": msgspec.json.schema(Alert),
}


def topic_schema(topic: str) -> Schema:
    """What needs the network, or two fields at once, is beyond a schema: `dseta check` tries that."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"dseta {topic}", **_MESSAGES[topic]}
