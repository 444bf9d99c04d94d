"""`dseta serve --workers`, as real processes."""

import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from prometheus_client.parser import text_string_to_metric_families

from dseta.serving.pool import NICENESS
from dseta.serving.pool_child import BUSY_PER_S
from tests.support.kafka import free_port
from tests.support.processes import command
from tests.support.serving import about, call, eventually, family_of, is_listening


@contextmanager
def pool(cluster):
    port = free_port()
    arguments = command("serve", brokers=cluster.brokers, city=cluster.city, port=port, workers=2)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as parent:
        try:
            eventually(lambda: is_listening(port) and len(samples(port, "process_open_fds")) == 3)
            yield parent, port
        finally:
            with suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGKILL)


def samples(port, name, **labels):
    with suppress(ConnectionError):  # a process that is just starting
        families = text_string_to_metric_families(call(port, "/metrics")[1])
        found = (sample for family in families for sample in family.samples if sample.name == name)
        return [sample.value for sample in found if labels.items() <= sample.labels.items()]
    return []


def flood(port):
    with socket.create_connection(("127.0.0.1", port), 60) as client, client.makefile("rb") as responses:
        client.sendall(b"POST /v1/eta HTTP/1.1\r\n\r\n" * BUSY_PER_S)
        client.shutdown(socket.SHUT_WR)
        return responses.read()


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] in ("", "Z")


def test_all_processes_swap_under_requests_count_together_and_drain_on_a_signal(run, cluster, publisher):
    queries = [*run.queries, {"links": run.queries[0]["links"], "rain_mm": "wet"}]  # the last one needs Polars
    expected, counts = about(run.predictor().predict_batch(queries)), []
    with pool(cluster) as (parent, port):
        assert call(port, "/readyz")[0] == 503
        publisher.publish(run.updates[:1])
        eventually(lambda: all(call(port, "/readyz")[0] == 200 for _ in range(20)))

        def is_up_to_date():
            status, answers = call(port, "/v1/eta", queries)
            assert status == 200
            counts.append(sum(samples(port, "dseta_http_requests_total", path="/v1/eta")))
            return answers == expected

        with ThreadPoolExecutor() as threads:
            asking = threads.submit(eventually, lambda: all(is_up_to_date() for _ in range(20)))
            publisher.publish(run.updates[1:])
            asking.result()
        assert counts == sorted(counts)
        eventually(lambda: samples(port, "dseta_http_request_seconds_count", path="/v1/eta") == [len(counts)])
        assert samples(port, "dseta_model_info", version=run.updates[-1].version) == [1]
        assert os.getpriority(os.PRIO_PROCESS, parent.pid) == os.nice(0)
        eventually(lambda: flood(port) and os.getpriority(os.PRIO_PROCESS, parent.pid) == NICENESS)
        assert samples(port, "dseta_skipped_updates_total") == [0]

        body = json.dumps(queries[0]).encode()
        head = b"POST /v1/eta HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
        clients = [socket.create_connection(("127.0.0.1", port), 60) for _ in range(8)]
        for client in clients:
            client.sendall(head)
            assert client.recv(4096).startswith(b"HTTP/1.1 100")
        os.killpg(parent.pid, signal.SIGTERM)  # as a terminal does
        eventually(lambda: not is_listening(port))
        for client in clients:
            with client:
                client.sendall(body)
                assert client.recv(4096).startswith(b"HTTP/1.1 200")
        assert parent.wait(60) == 0
        assert "Traceback" not in parent.stderr.read()


def test_killing_the_parent_ends_its_children(cluster, publisher):
    with pool(cluster) as (parent, port):
        family = family_of(parent.pid)
        assert len(family) == 3
        parent.kill()
        eventually(lambda: all(map(has_ended, family)))
        eventually(lambda: not is_listening(port))  # a process is a zombie before its other threads have ended


def test_a_child_that_dies_ends_the_whole_with_an_error(cluster, publisher):
    with pool(cluster) as (parent, _):
        _, first, second = family_of(parent.pid)
        os.kill(first, signal.SIGKILL)
        assert parent.wait(60) == 1
        assert has_ended(second)
        assert parent.stderr.read().endswith(f"error: the serving process {first} ended with status -9\n")
