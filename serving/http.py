"""An HTTP server inside the caller's event loop: routing, the token, limits, load shedding and draining."""

import asyncio
import errno
import hmac
import logging
import signal
import socket
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from time import perf_counter
from typing import Any

import orjson
import uvloop
from granian.log import LogLevels
from granian.rsgi import RSGIReadError, Scope
from granian.server.embed.asyncio import Server
from prometheus_client import CollectorRegistry

from dseta.model_core.errors import InputError
from dseta.serving.metrics import RequestMetrics
from dseta.serving.settings import HttpSettings

log = logging.getLogger(__name__)

Response = tuple[int, str, bytes]  # status, content type, body
Handler = Callable[[bytes], Awaitable[Response]]
Handlers = dict[tuple[str, str], Handler]  # by method and path

JSON = "application/json"
MAX_BODY_BYTES = 2**24
MAX_HELD_BYTES = 2**27  # over all the large bodies in progress
SMALL_BODY_BYTES = 2**16
BODY_TIMEOUT_S = 30
DRAIN_TIMEOUT_S = 10
_HEADERS = {401: [("www-authenticate", "Bearer")], 503: [("retry-after", "1")]}


@dataclass(frozen=True)
class App:
    handlers: Mapping[tuple[str, str], Handler]
    registry: CollectorRegistry  # gains the counts and times of requests
    event_paths: Collection[str] = ()  # these change what is learned, so beyond loopback they need the token


def json_response(body: object, status: int = 200) -> Response:
    return status, JSON, orjson.dumps(body)


def error_response(status: int, reason: str, field: str = "") -> Response:
    return json_response({"error": {"field": field, "reason": reason}}, status)


_OVERLOADED = error_response(503, "too many requests are in progress; try again")
_TOO_LARGE = error_response(413, f"the body is over the limit of {MAX_BODY_BYTES} bytes")


class _Gateway:
    """The RSGI application."""

    def __init__(self, app: App, settings: HttpSettings) -> None:
        self._app, self._settings = app, settings
        self._authorization = settings.token and f"Bearer {settings.token.get_secret_value()}".encode()
        self._paths = {path for _, path in app.handlers}
        self._metrics = RequestMetrics()
        self._held_bytes = 0
        self.pending = 0
        app.registry.register(self._metrics)

    async def __rsgi__(self, scope: Scope, protocol: Any) -> None:
        start, path = perf_counter(), scope.path
        self.pending += 1
        try:
            status, content_type, body = await self._respond(scope, path, protocol)
        except RSGIReadError:
            status, content_type, body = error_response(400, "the body was cut off")
        except Exception:
            log.exception("%s %s failed", scope.method, path)
            status, content_type, body = error_response(500, "an internal error; the server's log has the cause")
        finally:
            self.pending -= 1
        protocol.write_bytes(status, [("content-type", content_type), *_HEADERS.get(status, ())], body)
        self._metrics.observe(path if path in self._paths else "other", status, perf_counter() - start)

    async def _respond(self, scope: Scope, path: str, protocol: Any) -> Response:
        method = scope.method
        handler = self._app.handlers.get((method, path))
        if handler is None:
            if allowed := [known for known, its_path in self._app.handlers if its_path == path]:
                return error_response(405, f"use {' or '.join(allowed)}")
            return error_response(404, f"no such path; there are {', '.join(sorted(self._paths))}")
        if method == "GET":  # probes and scrapes are never shed
            return await handler(b"")
        headers = scope.headers
        takes_events = path in self._app.event_paths
        if self._authorization and (takes_events or not self._settings.open_queries):
            if not hmac.compare_digest(headers.get("authorization", "").encode(), self._authorization):
                return error_response(401, "send the token, as in Authorization: Bearer TOKEN")
        elif takes_events and "origin" in headers:  # any web page can make a browser post to loopback
            return error_response(403, "events from a browser need a token; set http.token")
        if self.pending > self._settings.max_pending:
            return _OVERLOADED
        length = int(headers.get("content-length", -1))
        if length > MAX_BODY_BYTES:
            return _TOO_LARGE
        if 0 <= length <= SMALL_BODY_BYTES:
            return await handler(await protocol.read())
        return await self._respond_to_large(handler, protocol)

    async def _respond_to_large(self, handler: Handler, protocol: Any) -> Response:
        """For a body that is large or of unknown length, which is counted as it comes."""
        parts, size = [], 0
        try:
            try:
                async with asyncio.timeout(BODY_TIMEOUT_S):
                    async for part in protocol.reader():
                        parts.append(part)
                        size += len(part)
                        self._held_bytes += len(part)
                        if size > MAX_BODY_BYTES:
                            return _TOO_LARGE
                        if self._held_bytes > MAX_HELD_BYTES:
                            return _OVERLOADED
            except TimeoutError:
                return error_response(408, f"the body took over {BODY_TIMEOUT_S} s to arrive")
            body = b"".join(parts)
            parts.clear()
            return await handler(body)
        finally:
            self._held_bytes -= size


async def serve(app: App, settings: HttpSettings, shared_address: str | None = None) -> None:
    """Serves until it is cancelled, and then finishes the requests in progress.

    Processes that mean to share a port give the address that `checked_address` found before any of them listened.
    """
    address = shared_address or checked_address(settings, takes_events=bool(app.event_paths))
    gateway = _Gateway(app, settings)
    server = Server(
        gateway,
        address,
        settings.port,
        websockets=False,
        backlog=4096,
        backpressure=4 * settings.max_pending + 64,  # Granian's own limit must leave room to say 503
        log_level=LogLevels.error,
        log_dictconfig={"handlers": {}, "loggers": {}},  # its errors go to our handlers
    )
    serving = asyncio.create_task(server.serve())
    log.info("listening on %s port %d", address, settings.port)
    try:
        await asyncio.shield(serving)
    finally:
        server.stop()  # type: ignore[no-untyped-call]
        await asyncio.wait([serving])
        # Granian has stopped listening, but does not wait for the requests that it took.
        deadline = perf_counter() + DRAIN_TIMEOUT_S
        while gateway.pending and perf_counter() < deadline:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)  # the last answers are written by another thread


def checked_address(settings: HttpSettings, takes_events: bool) -> str:
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        if takes_events and not settings.token and not ip_address(address[0]).is_loopback:
            raise InputError(f"to take events on {settings.host}, set a token in DSETA_HTTP__TOKEN")
        # Granian sets SO_REUSEPORT, and would silently share a port with another dseta process.
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
    except OSError as error:
        hint = "; give another with --port" if error.errno == errno.EADDRINUSE else ""
        raise InputError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}{hint}") from None
    return str(address[0])


def run_until_signalled(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main`, cancels it on SIGTERM or SIGINT, and returns once it has cleaned up."""

    async def run() -> None:
        task = asyncio.create_task(main)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    uvloop.run(run())
