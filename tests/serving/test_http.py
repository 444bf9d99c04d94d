import asyncio
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import CollectorRegistry

from dseta.model_core.errors import InputError
from dseta.serving import http
from dseta.serving.http import MAX_BODY_BYTES, App, json_response, serve
from dseta.serving.settings import HttpSettings
from tests.support.kafka import free_port
from tests.support.serving import call, eventually, is_listening, running


async def measure(body):
    return json_response(len(body))


async def fail(body):
    raise RuntimeError("a secret cause")


def make_app(handler=measure):
    handlers = {("POST", "/ask"): handler, ("POST", "/events"): measure, ("GET", "/healthz"): measure}
    return App(handlers, CollectorRegistry(), event_paths={"/events"})


class Gate:
    """A handler that holds its requests until it is opened."""

    def __init__(self):
        self.arrivals, self.open = queue.Queue(), threading.Event()

    async def __call__(self, body):
        self.arrivals.put(body)
        await asyncio.to_thread(self.open.wait, 60)
        return json_response("done")


def status_of(port, head, *parts):
    """Sends a request that may be unfinished."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        client.sendall(b"POST /ask HTTP/1.1\r\nHost: test\r\n" + head + b"\r\n\r\n" + b"".join(parts))
        return int(client.recv(1000).split()[1])


def test_requests_are_routed_and_counted():
    app = make_app()
    with running(app) as port:
        assert call(port, "/ask", b"abc") == (200, 3)
        assert call(port, "/ask", bytes(MAX_BODY_BYTES)) == (200, MAX_BODY_BYTES)
        assert call(port, "/ask", iter([b"in ", b"chunks"])) == (200, 9)
        assert call(port, "/ask") == (405, {"error": {"field": "", "reason": "use POST"}})
        assert call(port, "/nowhere")[0] == 404
    value = app.registry.get_sample_value
    assert value("dseta_http_requests_total", {"path": "/ask", "status": "200"}) == 3
    assert value("dseta_http_requests_total", {"path": "other", "status": "404"}) == 1
    assert value("dseta_http_request_seconds_count", {"path": "/ask"}) == 4


def test_a_body_over_the_limit_is_refused_before_its_end():
    with running(make_app()) as port:
        assert status_of(port, b"Content-Length: %d" % 10**12) == 413
        size = MAX_BODY_BYTES + 1
        assert status_of(port, b"Transfer-Encoding: chunked", b"%x\r\n" % size, bytes(size)) == 413


def test_a_large_body_that_stalls_is_given_up(monkeypatch):
    monkeypatch.setattr(http, "BODY_TIMEOUT_S", 0.05)
    with running(make_app()) as port:
        assert status_of(port, b"Content-Length: 1000000", b"only this") == 408


def test_a_failing_handler_gives_a_500_and_logs_its_cause(caplog):
    with running(make_app(fail)) as port:
        status, body = call(port, "/ask", b"")
    assert status == 500
    assert "a secret cause" in caplog.text
    assert "a secret cause" not in str(body)


@pytest.mark.parametrize(("open_queries", "status"), [(False, 401), (True, 200)])
def test_a_token_guards_events_and_by_default_queries_but_never_probes(open_queries, status):
    with running(make_app(), token="hush", open_queries=open_queries) as port:
        assert call(port, "/ask", b"")[0] == status
        assert call(port, "/healthz")[0] == 200
        for wrong in [{}, {"Authorization": "Bearer hus"}, {"Authorization": "Bearer h\xfcsh"}]:
            assert call(port, "/events", b"", **wrong)[0] == 401
        assert call(port, "/events", b"", Authorization="Bearer hush")[0] == 200


def test_a_web_page_cannot_post_events_to_loopback():
    with running(make_app()) as port:
        assert call(port, "/events", b"", Origin="https://example.org")[0] == 403
        assert call(port, "/events", b"")[0] == 200


def test_taking_events_beyond_loopback_needs_a_token():
    with pytest.raises(InputError, match="DSETA_HTTP__TOKEN"):
        asyncio.run(serve(make_app(), HttpSettings(host="0.0.0.0", port=free_port())))


def test_a_port_in_use_is_an_error_even_when_dseta_holds_it():
    with (
        running(make_app()) as port,
        pytest.raises(InputError, match=f"port {port}: Address already in use; .* --port"),
    ):
        asyncio.run(serve(make_app(), HttpSettings(port=port)))


@pytest.mark.parametrize(("max_pending", "size"), [(2, 1), (100, 100_000)])
def test_too_many_requests_or_bytes_are_shed_while_probes_pass(max_pending, size, monkeypatch):
    monkeypatch.setattr(http, "MAX_HELD_BYTES", 250_000)
    gate = Gate()
    with running(make_app(gate), max_pending=max_pending) as port, ThreadPoolExecutor() as pool:
        held = [pool.submit(call, port, "/ask", bytes(size)) for _ in range(2)]
        for _ in held:
            gate.arrivals.get()
        assert call(port, "/ask", bytes(size))[0] == 503
        assert call(port, "/healthz")[0] == 200
        gate.open.set()
        assert [request.result() for request in held] == [(200, "done")] * 2
        assert call(port, "/ask", bytes(size))[0] == 200


def test_stopping_finishes_the_requests_in_progress():
    gate = Gate()

    def open_once_stopped(port):
        eventually(lambda: not is_listening(port))
        gate.open.set()

    with ThreadPoolExecutor() as pool:
        with running(make_app(gate)) as port:
            request = pool.submit(call, port, "/ask", b"")
            gate.arrivals.get()
            pool.submit(open_once_stopped, port)
        assert gate.open.is_set()
        assert request.result() == (200, "done")
