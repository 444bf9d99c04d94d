"""Avro messages, as a Confluent Schema Registry frames them, turned into the JSON that the decoders read."""

import base64
import io
from collections.abc import Sequence
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import msgspec

from dseta.model_core.errors import DsetaError
from dseta.serving.settings import RegistrySettings
from dseta.streams.messages.decoding import REGISTRY_HEADER_BYTES, Undecodable

TIMEOUT_S = 5
SCHEMA_NOT_FOUND = 40403  # any other 404 may come of a wrong address

UNKNOWN_SCHEMA = "names a schema that the registry lacks"
NOT_AVRO = "does not fit its Avro schema"


class RegistryError(DsetaError):
    """The registry is away or refuses us. That says nothing about the messages, so try them again."""


class _Reference(msgspec.Struct):
    subject: str
    version: int


class _Entry(msgspec.Struct, rename="camel"):
    """A schema, or why there is none."""

    schema: str = ""
    schema_type: str = "AVRO"
    references: list[_Reference] = []
    error_code: int = msgspec.field(default=0, name="error_code")


class Registry:
    """Without settings there is no registry, and messages pass unchanged."""

    def __init__(self, settings: RegistrySettings | None) -> None:
        self._settings = settings
        self._schemas: dict[int, tuple[str, Any]] = {}  # by id: its kind, and the parsed schema of an Avro one
        if settings:
            try:
                import fastavro
            except ImportError:
                raise DsetaError("kafka.schema_registry needs dseta's avro extra: pip install '.[avro]'") from None
            self._avro = fastavro

    def as_json(self, values: Sequence[bytes | None]) -> list[bytes | None]:
        """Raises RegistryError. Each schema is fetched once, so known ones are read while the registry is away."""
        if self._settings is None:
            return list(values)
        ids = [_schema_id(value) for value in values]
        for schema_id in set(ids) - self._schemas.keys():
            if schema_id is not None and (entry := self._get(f"schemas/ids/{schema_id}")):
                self._schemas[schema_id] = entry.schema_type, entry.schema_type == "AVRO" and self._parse(entry, {})
        return [value if at is None else self._convert(value or b"", at) for value, at in zip(values, ids, strict=True)]

    def _convert(self, value: bytes, schema_id: int) -> bytes:
        if schema_id not in self._schemas:
            return Undecodable(value, UNKNOWN_SCHEMA)
        kind, schema = self._schemas[schema_id]
        if kind != "AVRO":
            return value if kind == "JSON" else Undecodable(value, f"is {kind}; only Avro and JSON are read")
        body = io.BytesIO(value[REGISTRY_HEADER_BYTES:])
        try:
            text = msgspec.json.encode(self._avro.schemaless_reader(body, schema, None))
        except Exception:  # fastavro raises whatever a wrong byte leads to
            return Undecodable(value, NOT_AVRO)
        return Undecodable(value, NOT_AVRO) if body.read(1) else text

    def _parse(self, entry: _Entry, named: dict[str, Any]) -> Any:
        for reference in entry.references:
            if used := self._get(f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"):
                self._parse(used, named)
        try:
            return self._avro.parse_schema(msgspec.json.decode(entry.schema), named)
        except (ValueError, self._avro.schema.SchemaParseException) as error:
            raise RegistryError(f"a schema in the registry cannot be read: {error}") from None

    def _get(self, path: str) -> _Entry | None:
        assert self._settings
        request = Request(f"{str(self._settings.url).rstrip('/')}/{path}")
        if self._settings.password:
            login = f"{self._settings.username}:{self._settings.password.get_secret_value()}"
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
        try:
            with urlopen(request, timeout=TIMEOUT_S) as response:
                return msgspec.json.decode(response.read(), type=_Entry)
        except HTTPError as error:
            if error.code == 404 and _error_code(error) == SCHEMA_NOT_FOUND:
                return None
            hint = "; check its username and password" if error.code in (401, 403) else ""
            cause = f"answers {error.code} for /{path}{hint}"
        except (OSError, HTTPException, msgspec.DecodeError) as error:
            cause = f"cannot be read: {error}"
        raise RegistryError(f"the Schema Registry at {self._settings.url} {cause}")


def _schema_id(value: bytes | None) -> int | None:
    framed = value is not None and len(value) >= REGISTRY_HEADER_BYTES and value[0] == 0
    return int.from_bytes(value[1:REGISTRY_HEADER_BYTES]) if value and framed else None


def _error_code(response: HTTPError) -> int:
    try:
        return msgspec.json.decode(response.read(), type=_Entry).error_code
    except OSError, HTTPException, msgspec.DecodeError:
        return 0
