"""The OpenAPI document, built from the types and limits that the server itself uses."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import msgspec

from dseta.model_core.events.fields import QUERY, Features
from dseta.model_core.events.records import Reject
from dseta.model_core.validation.schemas import Schema, routed_schema, topic_schema
from dseta.serving.answers import Answer, Readiness, Refusal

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
    (answer, readiness, refusal, _), schemas = msgspec.json.schema_components(
        [Answer, Readiness, Refusal, Reject], ref_template=_SCHEMAS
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
        "paths": {
            "/v1/eta": {"post": eta},
            **{path: {"post": _events(topic, features, refusal)} for topic, path in (event_paths or {}).items()},
            **{path: {"get": {"responses": gets[path]}} for path in gets},
        },
        "components": {
            "schemas": {
                "Query": routed_schema("A route, and what is known as it starts.", (*QUERY, *features)),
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
