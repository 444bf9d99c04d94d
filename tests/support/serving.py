"""Servers to test against, and faults for the serving topic."""

import asyncio
import json
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

import pytest
import uvloop

from dseta.serving.publisher import Publisher
from dseta.serving.server import serve
from dseta.serving.settings import HttpSettings
from dseta.serving.topic import FORMAT, MANIFEST_KEY, Manifest, checksum, split
from tests.support.kafka import free_port


def eventually(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def family_of(pid):
    """A process and its children."""
    return [pid, *map(int, subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split())]


def call(port, path, body=None, **headers):
    """The status and the body of a GET, or of a POST if there is a body. Lists and dicts go and come as JSON."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        body = json.dumps(body) if isinstance(body, list | dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        content = response.read()
    return response.status, json.loads(content) if "json" in response.headers["content-type"] else content.decode()


@contextmanager
def running(app, **settings):
    """Serves `app` in a thread for the block, and gives its port."""
    port, loop = free_port(), uvloop.new_event_loop()
    task = loop.create_task(serve(app, HttpSettings(port=port, **settings)))

    def run():
        with closing(loop), suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        eventually(lambda: is_listening(port))
        yield port
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()


def write(cluster, messages):
    """Puts keys and values on the serving topic, and returns the offset of the first."""
    producer, offsets = cluster.producer(), []
    for key, value in messages:
        producer.produce(cluster.topic("models"), value, key, on_delivery=lambda _, sent: offsets.append(sent.offset()))
    producer.flush()
    return offsets[0]


def publish_damaged(cluster, update, fault):
    """`fault` is "cut off" or "flipped bit"."""
    last, digest = Publisher(cluster).latest(), checksum(update)
    if fault == "cut off":
        write(cluster, split(update.payload[: len(update.payload) // 2]))
        return
    offset = write(cluster, split(update.payload[:-1] + bytes([update.payload[-1] ^ 1])))
    base = (digest, offset) if update.kind == "base" else (last.base_checksum, last.base_offset)
    manifest = Manifest(FORMAT, update.kind, update.sequence, update.version, update.clock, digest, *base)
    write(cluster, [(MANIFEST_KEY, manifest.encode())])


def about(answers, rel=1e-4):
    """Batches of other sizes, and the cached link table, add up in another order."""
    return [
        {name: pytest.approx(value, rel=rel) if name.endswith("_s") else value for name, value in answer.items()}
        for answer in answers
    ]
