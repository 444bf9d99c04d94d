import asyncio
import queue
import re
import resource
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from prometheus_client import CollectorRegistry

from dseta.model_core.errors import InputError
from dseta.serving import connection, server
from dseta.serving.http import MAX_BODY_BYTES, App, json_response
from dseta.serving.server import serve
from dseta.serving.settings import HttpSettings
from tests.support.kafka import free_port
from tests.support.serving import call, eventually, is_listening, running

CLOSE = b"Connection: close"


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


def head_of(length, *headers, path=b"/ask"):
    return b"\r\n".join([b"POST %b HTTP/1.1" % path, b"Host: test", b"Content-Length: %d" % length, *headers, b"", b""])


def connected(port, sent):
    (client := socket.create_connection(("127.0.0.1", port), timeout=60)).sendall(sent)
    return client


def statuses(client):
    """Of all the responses, until the server ends the connection."""
    with client.makefile("rb") as responses:
        return list(map(int, re.findall(rb"HTTP/1.1 (\d+) ", responses.read())))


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


def test_thousands_of_clients_that_stall_hold_no_place_and_time_out(monkeypatch):
    monkeypatch.setattr(connection, "REQUEST_TIMEOUT_S", 3)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))  # for both ends of each connection
    stalls = [head_of(10), head_of(10**6) + b"only this", head_of(10)[:30]]
    with running(make_app(), max_pending=2) as port, ExitStack() as stack:
        clients = [stack.enter_context(connected(port, stalls[number % 3])) for number in range(2050)]
        assert call(port, "/ask", b"abc") == (200, 3)
        assert call(port, "/ask", bytes(10**6)) == (200, 10**6)
        assert [statuses(client) for client in clients] == [[408]] * len(clients)


def test_when_connections_run_out_those_that_stalled_first_make_room(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 20)
    gate = Gate()
    with running(make_app(gate)) as port, ExitStack() as stack:
        answered = stack.enter_context(connected(port, head_of(0, CLOSE)))
        gate.arrivals.get()
        clients = [stack.enter_context(connected(port, b"")) for _ in range(40)]
        assert call(port, "/events", b"abc") == (200, 3)
        gate.open.set()
        clients[-1].sendall(head_of(0, CLOSE))
        assert [statuses(client) for client in (answered, clients[0], clients[-1])] == [[200], [], [200]]


def test_a_large_body_that_stalls_gives_up_its_memory_to_another(monkeypatch):
    monkeypatch.setattr(connection, "MAX_HELD_BYTES", 100_000)
    monkeypatch.setattr(connection, "STALLED_S", 0.2)
    with running(make_app()) as port, connected(port, head_of(100_000) + bytes(60_000)) as stalled:
        time.sleep(0.5)
        assert call(port, "/ask", bytes(90_000)) == (200, 90_000)
        assert statuses(stalled) == [408]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (head_of(1) + b"a" + head_of(1, path=b"/no") + b"a" + head_of(0, path=b"/ask?x=1"), [200, 404, 200]),
        (head_of(0) * 3000, [200] * 3000),
        (head_of(0, CLOSE) + head_of(0), [200]),
        (b"GET /healthz HTTP/1.0\r\n\r\n" * 2, [200]),
        (head_of(1, b"Expect: 100-continue") + b"a", [100, 200]),
        (head_of(1, b"Expect: 100-continue", path=b"/no"), [404]),
        (head_of(0) + head_of(5) + b"a", [200, 400]),
        (head_of(0) + b"nonsense\r\n\r\n" + head_of(0), [200, 400]),
        (head_of(1, b"Transfer-Encoding: chunked") + b"0\r\n\r\n", [400]),
        (head_of(0, b"Cookie: " + b"a" * 10**6), [431]),
        (head_of(0, b"Cookie: " + b"a" * 70_000), [431]),
        (head_of(10**6, path=b"/healthz").replace(b"POST", b"GET"), [413]),
        (b"CONNECT test:80 HTTP/1.1\r\n\r\n", [400]),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_requests_on_a_connection_are_answered_in_order_until_one_ends_it(sent, expected):
    with running(make_app()) as port, connected(port, sent) as client:
        client.shutdown(socket.SHUT_WR)
        assert statuses(client) == expected


@pytest.mark.parametrize("count", [1, 2])
def test_a_port_is_taken_before_its_server_has_started(count):
    settings = HttpSettings(port=free_port())
    with ExitStack() as stack:
        for each in server.bind(settings, False, count):
            stack.enter_context(each)
        with pytest.raises(InputError, match="give another with --port"):
            server.bind(settings, False, count)


def test_an_offer_to_upgrade_is_passed_over_and_a_head_request_gets_no_body():
    with running(make_app()) as port:
        for body in (b"abc", iter([b"a", b"bc"])):
            assert call(port, "/ask", body, Connection="Upgrade, HTTP2-Settings", Upgrade="h2c") == (200, 3)
        with connected(port, b"HEAD /healthz HTTP/1.1\r\n\r\n") as client:
            assert client.recv(4096).endswith(b"\r\n\r\n")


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
    monkeypatch.setattr(connection, "MAX_HELD_BYTES", 250_000)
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
