"""What an HTTP application is made of, and the rules for its requests: routing, the token and load shedding."""

import asyncio
import hmac
import signal
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson
import uvloop
from prometheus_client import CollectorRegistry

from dseta.serving.metrics import RequestMetrics
from dseta.serving.settings import HttpSettings

Response = tuple[int, str, bytes]  # status, content type, body
Route = tuple[str, str]  # method, path
Handler = Callable[[bytes], Awaitable[Response]]
Handlers = dict[Route, Handler]

JSON = "application/json"
MAX_BODY_BYTES = 2**24


@dataclass(frozen=True)
class App:
    handlers: Mapping[Route, Handler]
    registry: CollectorRegistry  # gains the counts and times of requests
    event_paths: Collection[str] = ()  # these change what is learned, so beyond loopback they need the token


def json_response(body: object, status: int = 200) -> Response:
    return status, JSON, orjson.dumps(body)


def error_response(status: int, reason: str, field: str = "") -> Response:
    return json_response({"error": {"field": field, "reason": reason}}, status)


OVERLOADED = error_response(503, "too many requests are in progress; try again")
FAILED = error_response(500, "an internal error; the server's log has the cause")


class Gateway:
    """Decides which requests reach their handlers, and counts them all."""

    def __init__(self, app: App, settings: HttpSettings) -> None:
        self._app, self._settings = app, settings
        self._authorization = settings.token and f"Bearer {settings.token.get_secret_value()}".encode()
        self._paths = {path for _, path in app.handlers}
        self._metrics = RequestMetrics()
        self.pending: set[asyncio.Future[Response]] = set()  # only requests that have arrived whole
        app.registry.register(self._metrics)

    def refusal(self, route: Route, headers: Mapping[bytes, bytes]) -> Response | None:
        """Before the body is read."""
        method, path = route
        if route not in self._app.handlers:
            if allowed := [known for known, its_path in self._app.handlers if its_path == path]:
                return error_response(405, f"use {' or '.join(allowed)}")
            return error_response(404, f"no such path; there are {', '.join(sorted(self._paths))}")
        if method == "GET":
            return None
        takes_events = path in self._app.event_paths
        if self._authorization and (takes_events or not self._settings.open_queries):
            if not hmac.compare_digest(headers.get(b"authorization", b""), self._authorization):
                return error_response(401, "send the token, as in Authorization: Bearer TOKEN")
        elif takes_events and b"origin" in headers:  # any web page can make a browser post to loopback
            return error_response(403, "events from a browser need a token; set http.token")
        return None

    def start(self, route: Route, body: bytes) -> asyncio.Future[Response] | None:
        """None if the request is shed, as probes and scrapes never are. The caller takes it out of `pending`."""
        if len(self.pending) >= self._settings.max_pending and route[0] != "GET":
            return None
        self.pending.add(answer := asyncio.ensure_future(self._app.handlers[route](body)))
        return answer

    def count(self, path: str, status: int, duration_s: float) -> None:
        self._metrics.observe(path if path in self._paths else "other", status, duration_s)


def run_until_signalled(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main`, cancels it on SIGTERM or SIGINT, and returns once it has cleaned up."""

    async def run() -> None:
        task = asyncio.create_task(main)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    uvloop.run(run())
