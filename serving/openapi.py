"""The OpenAPI document, built from the types and limits that the server itself uses."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import msgspec

from dseta.model_core.events.fields import QUERY, Features
from dseta.model_core.events.records import Reject
from dseta.model_core.validation.journeys import JOURNEY, MAX_CELLS, ROUTE_KEYS, Journey, Sides
from dseta.model_core.validation.schemas import TIME, Schema, routed_schema, topic_schema
from dseta.serving.answers import Answer, Matrix, Readiness, Refusal

_SCHEMAS = "#/components/schemas/{name}"
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The server has a token, and the request lacks it.",
    408: "The body came too slowly.",
    413: "The body, the batch or one query is too large.",
    422: "A single query breaks a rule; `field` names the field.",
    503: "No model has arrived yet, or too many requests are in progress.",
}


def openapi_document(max_batch: int, features: Features = (), event_paths: Mapping[Any, str] | None = None) -> Schema:
    """`event_paths` are those of a learner that takes events, by the topic that each stands for."""
    (answer, matrix, readiness, refusal, *_), schemas = msgspec.json.schema_components(
        [Answer, Matrix, Readiness, Refusal, Reject, Journey, Sides], ref_template=_SCHEMAS
    )
    query = {"$ref": _SCHEMAS.format(name="Query")}
    answers = {"type": "array", "items": {"oneOf": [answer, refusal]}}
    refusals = {str(status): _json(reason, refusal) for status, reason in _REFUSALS.items()}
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
            **refusals,
        },
    }
    journey, sides = (schemas.pop(kind.__name__)["properties"] for kind in (Journey, Sides))
    journey = {name: journey[name] for name in sorted(JOURNEY)} | {"arrive_by": {"anyOf": [TIME, {"type": "null"}]}}
    routed = routed_schema("A route, and what is known as it starts.", (*QUERY, *features))
    context = {name: schema for name, schema in routed["properties"].items() if name not in ROUTE_KEYS}
    routed["properties"] |= journey
    routed["anyOf"].append({"required": ["position", "destination"]})
    request = {"type": "object", "required": list(sides), "properties": sides | context}
    matrices = eta | {
        "operationId": "matrix",
        "summary": f"Travel times from each origin to each destination, for up to {MAX_CELLS:,} pairs.",
        "requestBody": {"required": True, **_json("The points, and what all the trips have in common.", request)},
        "responses": {"200": _json("The matrix.", matrix), **refusals},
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
        "paths": {
            "/v1/eta": {"post": eta},
            "/v1/matrix": {"post": matrices},
            **{path: {"post": _events(topic, features, refusal)} for topic, path in (event_paths or {}).items()},
            **{path: {"get": {"responses": gets[path]}} for path in gets},
        },
        "components": {
            "schemas": {
                "Query": routed,
                **schemas,
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _events(topic: str, features: Features, refusal: Schema) -> Schema:
    record = {key: value for key, value in topic_schema(topic, features).items() if key != "$schema"}
    names = ["accepted", "rejected", *["duplicates"] * (topic == "trips")]
    counts = {name: {"type": "integer"} for name in names}
    fields = {**counts, "rejects": {"type": "array", "items": {"$ref": _SCHEMAS.format(name="Reject")}}}
    receipt = {"type": "object", "required": list(fields), "properties": fields}
    records = _json("One record, or several.", {"oneOf": [record, {"type": "array", "items": record}]})
    return {
        "operationId": topic,
        "security": [{}, {"token": []}],
        "requestBody": {"required": True, **records},
        "responses": {
            **{str(status): _json(_REFUSALS[status], refusal) for status in (401, 408, 413, 503)},
            "200": _json("What was accepted is on disk.", receipt),
            "403": _json("A browser sent it, and the server has no token.", refusal),
            "422": _json("Every record was rejected.", receipt),
        },
    }


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
