"""The OpenAPI document, built from the types and limits that the server itself uses."""

from importlib.metadata import version
from typing import Any

import msgspec

from model_core.queries import FOREIGN_ROUTES
from model_core.records import LABELS, NUMBERS
from model_core.validation.ids import MAX_ID_BYTES
from model_core.validation.numbers import RANGES
from model_core.validation.routes import MAX_ROUTE_LINKS
from serving.answers import Answer, Readiness, Refusal

Schema = dict[str, Any]
_SCHEMAS = "#/components/schemas/{name}"
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The server has a token, and the request lacks it.",
    408: "The body came too slowly.",
    413: "The body, the batch or one query is too large.",
    422: "A single query breaks a rule; `field` names the field.",
    503: "No model has arrived yet, or too many requests are in progress.",
}


def openapi_document(max_batch: int) -> Schema:
    (answer, readiness, refusal), schemas = msgspec.json.schema_components(
        [Answer, Readiness, Refusal], ref_template=_SCHEMAS
    )
    query = {"$ref": _SCHEMAS.format(name="Query")}
    answers = {"type": "array", "items": {"oneOf": [answer, refusal]}}
    eta = {
        "operationId": "eta",
        "summary": "Travel times for a query, or for an array of queries.",
        "security": [{}, {"token": []}],
        "requestBody": {
            "required": True,
            **_json(
                "A query or a batch.", {"oneOf": [query, {"type": "array", "items": query, "maxItems": max_batch}]}
            ),
        },
        "responses": {
            "200": _json("A batch keeps its order, and a bad query in it gets an error.", {"oneOf": [answer, answers]}),
            **{str(status): _json(reason, refusal) for status, reason in _REFUSALS.items()},
        },
    }
    gets = {
        "/healthz": {"200": _json("The process is alive.", {"type": "object"})},
        "/readyz": {"200": _json("A model is being served.", readiness), "503": _json("No model yet.", refusal)},
        "/metrics": {"200": {"description": "Prometheus metrics.", "content": {"text/plain": {}}}},
        "/openapi.json": {"200": _json("This document.", {"type": "object"})},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "dseta", "version": version("dseta")},
        "paths": {"/v1/eta": {"post": eta}, **{path: {"get": {"responses": gets[path]}} for path in gets}},
        "components": {
            "schemas": {"Query": _query_schema(), **schemas},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _query_schema() -> Schema:
    name = {"type": ["string", "integer"], "maxLength": MAX_ID_BYTES}
    depart = "ISO 8601, or epoch seconds or milliseconds. No offset means the city's zone. By default, now."
    return {
        "type": "object",
        "anyOf": [{"required": [route]} for route in ("links", *FOREIGN_ROUTES)],
        "properties": {
            "links": {"type": "array", "items": name, "minItems": 1, "maxItems": MAX_ROUTE_LINKS},
            "osm_nodes": {"type": "array", "items": {"type": "integer"}, "minItems": 2},
            "geojson": {"type": "object", "description": "A LineString, or a Feature that holds one."},
            "polyline": {"type": "string", "description": "An encoded polyline, of precision 5 or 6."},
            "depart": {"type": ["string", "number"], "description": depart},
            **dict.fromkeys(LABELS, name),
            **{key: {"type": "number", "minimum": RANGES[key][0], "maximum": RANGES[key][1]} for key in NUMBERS},
        },
    }


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
