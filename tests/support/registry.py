"""A Schema Registry on loopback that serves the schemas which a test gives it."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import fastavro

from dseta.serving.settings import RegistrySettings

PASSWORD = "test-only-secret"
TRIP_SCHEMA = {
    "type": "record",
    "name": "Trip",
    "fields": [
        {"name": "trip_id", "type": "string"},
        {"name": "depart", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "duration_s", "type": "double"},
        {"name": "links", "type": {"type": "array", "items": "long"}},
        {"name": "driver_id", "type": ["null", "string"], "default": None},
    ],
}


def framed(schema_id, schema, record):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, record)
    return b"\0" + schema_id.to_bytes(4) + body.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.outage:
            status, body = self.server.outage
        elif self.headers["authorization"] != "Basic " + base64.b64encode(f"dseta:{PASSWORD}".encode()).decode():
            status, body = 401, {"error_code": 401, "message": "Unauthorized"}
        elif self.path in self.server.entries:
            status, body = 200, self.server.entries[self.path]
        else:
            status, body = 404, {"error_code": 40403, "message": "Schema not found"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def registry_server():
    """`TRIP_SCHEMA` has the id 1. While `outage` holds a status and a body, that is the answer to everything."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.entries, server.outage = {"/schemas/ids/1": {"schema": json.dumps(TRIP_SCHEMA)}}, None
        url = f"http://127.0.0.1:{server.server_port}"
        server.settings = RegistrySettings(url=url, username="dseta", password=PASSWORD)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
