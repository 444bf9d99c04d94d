"""HTTP/1.1 connections, parsed by llhttp in the loop's own thread.

A general server costs more for each request than a query does, and one with threads hands the GIL to and fro.
"""

import asyncio
import heapq
import logging
from collections import deque
from dataclasses import dataclass, field
from functools import cache, lru_cache
from http import HTTPStatus
from time import perf_counter
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, parse_url

from dseta.serving.http import FAILED, MAX_BODY_BYTES, OVERLOADED, Gateway, Response, Route, error_response

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 2**16
SMALL_BODY_BYTES = 2**16
MAX_HELD_BYTES = 2**27  # over all the bodies in progress that are not small
STALLED_S = 1  # a body that has been silent this long gives up its bytes to one that needs them
REQUEST_TIMEOUT_S = 30
IDLE_TIMEOUT_S = 75  # longer than load balancers keep theirs

_TOO_LARGE = error_response(413, f"the body is over the limit of {MAX_BODY_BYTES} bytes")
_HEAD_TOO_LARGE = error_response(431, f"the headers are over the limit of {MAX_HEAD_BYTES} bytes")
_NO_BODY = error_response(413, "a GET takes no body")
_TIMED_OUT = error_response(408, f"the request took over {REQUEST_TIMEOUT_S} s to arrive")
_STALLED = error_response(408, "the body stalled while the server was short of memory")
_CUT_OFF = error_response(400, "the request was cut off")
_HEADERS = {401: "www-authenticate: Bearer\r\n", 503: "retry-after: 1\r\n"}


@dataclass
class Connections:
    """What those of one server share."""

    gateway: Gateway
    most: int
    open: set[Connection] = field(default_factory=set)
    held_bytes: int = 0
    draining: bool = False
    date: bytes = b""

    def add(self, connection: Connection) -> None:
        if len(self.open) >= self.most:  # a newcomer is worth more than those that have kept the server waiting longest
            waiting = (each for each in self.open if not each.answering)
            for each in heapq.nsmallest(self.most // 16 + 1, waiting, key=lambda each: each.deadline):
                each.drop()
        self.open.add(connection)

    def time_out(self) -> None:
        now = perf_counter()
        for connection in [each for each in self.open if each.deadline < now and not each.answering]:
            connection.time_out()

    def hold(self, size: int) -> bool:
        """Counts these bytes, and says whether there is room for them."""
        self.held_bytes += size
        if self.held_bytes > MAX_HELD_BYTES:
            for connection in list(self.open):
                connection.refuse_if_stalled()
        return self.held_bytes <= MAX_HELD_BYTES


class _Request:
    route = "", ""
    url = b""
    refusal: Response | None = None
    keep_alive = False
    large = False  # or of unknown length, and so counted as it comes
    head_bytes = held_bytes = 0

    def __init__(self) -> None:
        self.began_at = self.heard_at = perf_counter()
        self.headers: dict[bytes, bytes] = {}
        self.body = bytearray()


class Connection(asyncio.Protocol):
    """Answers its requests one at a time, in order. The `on_` methods are the parser's callbacks."""

    def __init__(self, connections: Connections) -> None:
        self._all, self._gateway = connections, connections.gateway
        self._parser = HttpRequestParser(self)
        self._arriving: _Request | None = None
        self._arrived: deque[_Request] = deque()
        self.answering: _Request | None = None
        self.deadline = perf_counter() + REQUEST_TIMEOUT_S  # for the client's next move
        self._head_bytes = 0  # read since the parser last gave any of a body, or a whole request
        self._ended = False  # no more requests are taken
        self._hung_up = self._write_paused = False

    @property
    def busy(self) -> bool:
        return bool(self._arriving or self._arrived or self.answering or self._transport.get_write_buffer_size())

    def drop(self) -> None:
        self._all.open.discard(self)
        self._transport.abort()

    def time_out(self) -> None:
        if self._arriving and not self._write_paused:
            self._refuse(_TIMED_OUT)
        else:
            self.drop()

    def refuse_if_stalled(self) -> None:
        if self._arriving and self._arriving.held_bytes and self._arriving.heard_at < perf_counter() - STALLED_S:
            self._refuse(_STALLED)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._all.add(self)

    def connection_lost(self, _: Exception | None) -> None:
        self._all.open.discard(self)
        self._abandon()
        del self._parser  # which refers back to this

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        while not self._ended:
            try:
                self._parser.feed_data(data)
                break
            except HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + data[upgrade.args[0] :]
            except HttpParserError as error:
                self._refuse(error_response(400, f"the request is not HTTP/1.1: {error.__context__ or error}"))
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse(_HEAD_TOO_LARGE)
        self._answer_next()
        if self._arrived:
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        self._hung_up = True
        if self._arriving:
            self._refuse(_CUT_OFF)
        return bool(self._arrived or self.answering)  # stay open to send those answers

    def pause_writing(self) -> None:
        self._write_paused = True

    def resume_writing(self) -> None:
        self._write_paused = False
        self._carry_on()

    def on_message_begin(self) -> None:
        if not self._ended:
            self._arriving = request = _Request()
            self.deadline = request.began_at + REQUEST_TIMEOUT_S

    def on_url(self, part: bytes) -> None:
        if self._arriving:
            self._arriving.url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._arriving:
            self._arriving.headers[name.lower()] = value
            self._arriving.head_bytes += len(name) + len(value)

    def on_headers_complete(self) -> None:
        request, parser = self._arriving, self._parser
        if not request or parser.should_upgrade():
            return
        headers = request.headers
        request.route = _route(parser.get_method(), request.url)
        request.keep_alive = parser.should_keep_alive()
        length = int(headers.get(b"content-length", 0))
        request.large = length > SMALL_BODY_BYTES or b"transfer-encoding" in headers
        request.refusal = self._gateway.refusal(request.route, headers) or _too_large(request, length)
        if request.refusal and (request.large or b"expect" in headers):
            self._refuse(request.refusal)
        elif b"expect" in headers and not (self._arrived or self.answering):
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        self._head_bytes = 0
        if request := self._arriving:
            request.body += part
            if request.large:
                request.held_bytes, request.heard_at = request.held_bytes + len(part), perf_counter()
                if not self._all.hold(len(part)) or request.held_bytes > MAX_BODY_BYTES:
                    self._refuse(_TOO_LARGE if request.held_bytes > MAX_BODY_BYTES else OVERLOADED)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        if (request := self._arriving) and not self._parser.should_upgrade():
            self._arrived.append(request)
            self._arriving, self._ended = None, not request.keep_alive

    def _without_upgrade(self) -> bytes:
        """The head again, for a new parser: llhttp skips the body when a client offers HTTP/2, as Java's does."""
        request, method = self._arriving, self._parser.get_method()
        if not request or request.headers.pop(b"upgrade", None) is None:
            self._refuse(error_response(400, "the server is not a proxy"))
            return b""
        lines = [b"%b %b HTTP/1.1" % (method, request.url), *map(b": ".join, request.headers.items())]
        self._parser = HttpRequestParser(self)
        return b"\r\n".join([*lines, b"", b""])

    def _refuse(self, refusal: Response) -> None:
        """Answers a request before its end, after which nothing on the connection can be understood."""
        if not self._ended:
            request, self._arriving, self._ended = self._arriving or _Request(), None, True
            request.refusal, request.keep_alive = refusal, False
            self._release(request)
            self._arrived.append(request)
            self._answer_next()

    def _answer_next(self) -> None:
        while self._arrived and not (self.answering or self._write_paused):
            request = self._arrived.popleft()
            if not request.refusal and (answer := self._gateway.start(request.route, bytes(request.body))):
                self.answering = request
                request.body.clear()
                answer.add_done_callback(self._answered)
            else:
                self._send(request, request.refusal or OVERLOADED)

    def _answered(self, answer: asyncio.Future[Response]) -> None:
        request, self.answering = cast(_Request, self.answering), None
        self._gateway.pending.remove(answer)
        try:
            response = answer.result()
        except Exception, asyncio.CancelledError:
            log.exception("%s %s failed", *request.route)
            response = FAILED
        self._send(request, response)
        self._carry_on()

    def _carry_on(self) -> None:
        if self._arrived:
            self._answer_next()
            if not self._arrived and not self._transport.is_closing():
                self._transport.resume_reading()

    def _send(self, request: _Request, response: Response) -> None:
        (method, path), (status, content_type, body), now = request.route, response, perf_counter()
        self._gateway.count(path, status, now - request.began_at)
        if request.held_bytes:
            self._release(request)
        if self._transport.is_closing():
            return
        stays = request.keep_alive and not (self._all.draining or (self._hung_up and not self._arrived))
        head = _head(status, content_type, stays)
        self._transport.write(head % (self._all.date, len(body), b"" if method == "HEAD" else body))
        self.deadline = now + (IDLE_TIMEOUT_S if stays and not self._arriving else REQUEST_TIMEOUT_S)
        if not stays:
            self._abandon()
            if self._hung_up:
                self._transport.close()
            else:  # to close with input unread would reset the connection, and the client might lose the answer
                self._transport.write_eof()
                self._transport.resume_reading()

    def _abandon(self) -> None:
        for request in filter(None, [self._arriving, *self._arrived]):
            self._release(request)
        self._arriving, self._ended = None, True
        self._arrived.clear()

    def _release(self, request: _Request) -> None:
        self._all.held_bytes -= request.held_bytes
        request.held_bytes = 0
        request.body.clear()


def _too_large(request: _Request, length: int) -> Response | None:
    if len(request.url) + request.head_bytes > MAX_HEAD_BYTES:
        return _HEAD_TOO_LARGE
    if request.large and request.route[0] == "GET":  # which needs no token, and so must not hold memory
        return _NO_BODY
    return _TOO_LARGE if length > MAX_BODY_BYTES else None


@lru_cache(maxsize=16)
def _route(method: bytes, url: bytes) -> Route:
    return method.decode(), (parse_url(url).path or b"/").decode("latin-1")


@cache
def _head(status: int, content_type: str, keep_alive: bool) -> bytes:
    """A response, with places for the date, the body's length and the body."""
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{_HEADERS.get(status, '')}date: %b\r\n"
        f"connection: {'keep-alive' if keep_alive else 'close'}\r\n"
        f"content-type: {content_type}\r\ncontent-length: %d\r\n\r\n%b"
    ).encode()
