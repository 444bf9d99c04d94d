"""JSON Schemas of the topics' messages in the standard layout, built from the limits that the rules use."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from dseta.model_core.events.fields import ENDS, MAX_ROUTE_LINKS, POINTS, READING, ROUTE_FORMS, TRIP, Features, Field
from dseta.model_core.events.messages import Alert
from dseta.model_core.events.records import Reject
from dseta.model_core.validation.ids import MAX_ID_BYTES, MAX_SHARED_CHARS
from dseta.model_core.validation.times import EARLIEST, LATEST

Schema = dict[str, Any]

ID: Schema = {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_BYTES}
ID |= {"minimum": -(2**63), "maximum": 2**64 - 1}  # few JSON libraries keep a longer integer whole
SHARED_ID = ID | {"maxLength": MAX_SHARED_CHARS}
TIME: Schema = {
    "description": "ISO 8601, or epoch seconds or milliseconds. No offset means the city's zone.",
    "anyOf": [
        {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?$"},
        *({"type": "number", "minimum": EARLIEST * unit, "exclusiveMaximum": LATEST * unit} for unit in (1, 1000)),
    ],
}
_DEGREES: Schema = {"type": "number", "minimum": -180, "maximum": 180}
_NULL: Schema = {"type": "null"}


_OF_KIND: dict[str, Schema] = {
    "id": ID,
    "label": ID,
    "flag": {"type": "boolean"},
    "time": TIME,
    "point": {"type": "array", "items": _DEGREES, "minItems": 2, "maxItems": 2, "description": "[lon, lat]"},
    "links": {"type": "array", "items": ID, "minItems": 1, "maxItems": MAX_ROUTE_LINKS},
    "osm_nodes": {"type": "array", "items": {"type": "integer"}, "minItems": 2},
    "geojson": {"type": "object", "description": "A LineString, or a Feature that holds one."},
    "polyline": {"type": "string", "description": "An encoded polyline, of precision 5 or 6."},
}


def _schema(field: Field) -> Schema:
    number = {"type": "number", "minimum": field.low, "maximum": field.high}
    if field.kind == "label" and field.key != field.name:
        return ID | {"type": [*ID["type"], "boolean"]}
    return _OF_KIND.get(field.kind) or (_array(number) if field.kind == "numbers" else number)


def _record(description: str, required: dict[str, Schema], optional: dict[str, Schema]) -> Schema:
    properties = required | {name: {"anyOf": [schema, _NULL]} for name, schema in optional.items()}
    return {"description": description, "type": "object", "required": list(required), "properties": properties}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items, "minItems": 1}


def _declared(description: str, fields: Sequence[Field], arrays: Collection[str] = ()) -> Schema:
    schemas = {f.key: _array(_schema(f)) if f.key in arrays else _schema(f) for f in fields if f.key != "arrive"}
    return _record(description, {f.key: schemas.pop(f.key) for f in fields if f.required}, schemas)


def routed_schema(description: str, fields: Sequence[Field]) -> Schema:
    """Of a trip or a query, which needs a route in some form, or two points."""
    routes = [[field.name] for field in fields if field.kind in ROUTE_FORMS]
    forms = [
        {"required": names, "properties": {name: {"not": _NULL} for name in names}}
        for names in (*routes, list(ENDS), POINTS[:-1])
    ]
    return _declared(description, fields) | {"anyOf": forms}


_READING = _declared("One link's speed in a five-minute slot.", READING)
_SLOT = _declared(
    "The speeds of many links in a slot, as arrays of one length.", READING, ("link_id", "speed_kmh", "flow")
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
    "traffic": {"anyOf": [_READING, _SLOT]},
    "gps": {"anyOf": [_FIX, _TRACE, _END]},
    "rejected": msgspec.json.schema(Reject),
    "alerts": msgspec.json.schema(Alert),
}


def topic_schema(topic: str, features: Features = ()) -> Schema:
    """What needs the network, or two fields at once, is beyond a schema: `dseta check` tries that."""
    message = routed_schema("A completed trip.", (*TRIP, *features)) if topic == "trips" else _MESSAGES[topic]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"dseta {topic}", **message}
