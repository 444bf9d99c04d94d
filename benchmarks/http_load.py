"""Two loads for an HTTP server: as much as it will take, and a fixed rate. `bodies` is a file with a query a line."""

import gc
import random
import re
import select
import socket
import subprocess
import time

import numpy as np

SCRIPT = """
local requests = {}
function init(args)
  for body in io.lines(args[1]) do
    local post = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
    requests[#requests + 1] = body:sub(1, 1) == "/" and wrk.format("GET", body) or post
  end
end
function request() return requests[math.random(#requests)] end
"""
HEAD = b"POST /v1/eta HTTP/1.1\r\nHost: dseta\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


def top_rate(port, bodies, connections, seconds):
    """Requests a second, from wrk. Any failure among them is an error. A line may also be a path to get."""
    (script := bodies.with_suffix(".lua")).write_text(SCRIPT)
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=30", "-s", script]
    report = subprocess.check_output([*command, f"http://127.0.0.1:{port}/v1/eta", "--", bodies], text=True)
    assert not re.search("Non-2xx|Socket errors", report), report
    return float(re.search(r"Requests/sec:\s*(\S+)", report)[1])


def latencies(port, bodies, rate, seconds, connections=256):
    """Each request's time runs from when it was due, so a stall counts against all those that it held back."""
    requests = [HEAD % len(body) + body for body in bodies.read_bytes().splitlines()]
    idle = [socket.create_connection(("127.0.0.1", port)) for _ in range(connections)]
    sockets, poller = {each.fileno(): each for each in idle}, select.epoll()
    for number in sockets:
        poller.register(number, select.EPOLLIN)
    count, sent, due, taken = int(rate * seconds), 0, {}, []
    gc.disable()
    start = time.perf_counter()
    while len(taken) < count:
        while idle and sent < count and start + sent / rate <= time.perf_counter():
            connection = idle.pop()
            connection.sendall(random.choice(requests))
            due[connection], sent = start + sent / rate, sent + 1
        wait_s = start + sent / rate - time.perf_counter() if idle and sent < count else 1
        select.select([poller], [], [], max(wait_s, 0))  # epoll's own timeout is in whole milliseconds
        for number, _ in poller.poll(0):
            response = (connection := sockets[number]).recv(4096)
            assert response.startswith((b"HTTP/1.1 200", b'{"eta_s"')), response
            if response.endswith(b"}"):  # or else the body comes apart from its head
                taken.append(time.perf_counter() - due[connection])
                idle.append(connection)
    gc.enable()
    for closable in (poller, *idle):
        closable.close()
    return np.array(taken)
