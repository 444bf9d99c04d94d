"""Two points, and a matrix, against OSRM with a LightGBM correction and OSRM alone. It needs wrk.

python -m benchmarks.against_osrm [monaco] [porto] [--no-http]

All get the same random points. In the library each has one thread, and over HTTP the whole machine.
"""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson
from threadpoolctl import threadpool_limits

from benchmarks.http_load import top_rate
from benchmarks.library import best_s
from benchmarks.osrm_stack import TREES, Stack
from benchmarks.real_maps import MAPS, NOW, real_map
from benchmarks.serving_http import aside
from dseta.model_core.matching.snapping import places_at, point_of, stops
from dseta.serving.kafka import Cluster
from dseta.serving.predictor import Predictor
from dseta.serving.publisher import Publisher
from tests.support.kafka import Broker, free_port
from tests.support.osrm import PACKAGE
from tests.support.processes import command
from tests.support.serving import eventually

QUERIES, SIDE = 500, 100
CONNECTIONS, LOAD_S = 64, 3


def requests(network, stack):
    """Between points that OSRM too can join."""
    links = np.random.default_rng(0).choice(np.flatnonzero(stops(network).usable), 4 * QUERIES)
    points, queries = point_of(network, places_at(links, 0.5).places).round(6).tolist(), []
    for origin, destination in zip(points[::2], points[1::2], strict=True):
        with suppress(RuntimeError):
            stack.route(origin, destination)
            queries.append({"origin": origin, "destination": destination, "depart": NOW + 1})
    sides = {f"{end}s": [query[end] for query in queries[:SIDE]] for end in ("origin", "destination")}
    return queries[:QUERIES], sides | {"depart": NOW + 1}


def report(title, seconds):
    """With each peer's time over dseta's."""
    peers = (f"{name} {1e3 * s:.3g} ({s / seconds['dseta']:.2f}x)" for name, s in seconds.items() if name != "dseta")
    print(f"  {title}, ms: dseta {1e3 * seconds['dseta']:.3g}; {'; '.join(peers)}", flush=True)


def singly(ask, queries):
    return [ask(query) for query in queries]


def in_library(predictor, folder, queries, matrix):
    """Returns OSRM's quicker algorithm."""
    alone = best_s({name: partial(singly, Stack(folder, name).predict, queries) for name in ("CH", "MLD")}, rounds=2)
    algorithm = min(alone, key=alone.get)
    stacks = {f"OSRM and {trees} trees": Stack(folder, algorithm, trees) for trees in TREES}
    rivals = {"dseta": predictor, **stacks, f"OSRM alone, with {algorithm}": Stack(folder, algorithm)}
    for title, count, runs in [
        ("two points", QUERIES, {name: partial(singly, each.predict, queries) for name, each in rivals.items()}),
        ("each of a batch", QUERIES, {name: partial(each.predict_batch, queries) for name, each in rivals.items()}),
        (f"{SIDE} x {SIDE}", 1, {name: partial(each.matrix, **matrix) for name, each in rivals.items()}),
    ]:
        report(f"library, {title}", {name: seconds / count for name, seconds in best_s(runs, rounds=5).items()})
    return algorithm


def get_paths(queries, matrix):
    """The same requests, as `osrm-routed` takes them."""

    def path(service, points, options):
        return f"/{service}/v1/car/{';'.join(f'{lon},{lat}' for lon, lat in points)}?generate_hints=false&{options}"

    sources, ends = (";".join(map(str, range(first, first + SIDE))) for first in (0, SIDE))
    options = f"skip_waypoints=true&annotations=duration,distance&sources={sources}&destinations={ends}"
    routes = [path("route", (q["origin"], q["destination"]), "skip_waypoints=true&overview=false") for q in queries]
    return routes, path("table", matrix["origins"] + matrix["destinations"], options)


def send(client, request):
    if isinstance(request, str):
        client.request("GET", request)
    else:
        client.request("POST", "/v1/matrix" if "origins" in request else "/v1/eta", orjson.dumps(request))
    response = client.getresponse()
    orjson.loads(response.read())
    return response.status == 200


def measure_server(arguments, environment, queries, matrix, scratch):
    """Seconds a query at the top load; and for a query and for a matrix, one at a time."""

    def answers():
        assert process.poll() is None, arguments
        with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", port)) as client:
            return send(client, queries[0])

    def ask(client, requests):
        for request in requests:
            assert send(client, request)
        client.close()  # osrm-routed drops a connection after 512 requests

    lines, port = scratch / "requests", free_port()
    lines.write_bytes(b"\n".join(each.encode() if isinstance(each, str) else orjson.dumps(each) for each in queries))
    process = subprocess.Popen(
        [*arguments, "--port", str(port)], env=os.environ | environment, stdout=subprocess.DEVNULL, process_group=0
    )
    try:
        eventually(answers, 600)
        rate = max(top_rate(port, lines, CONNECTIONS, LOAD_S) for _ in range(2))
        with closing(HTTPConnection("127.0.0.1", port)) as client:
            each = best_s({"one": partial(ask, client, queries), "matrix": partial(ask, client, [matrix])}, rounds=3)
        return 1 / rate, each["one"] / QUERIES, each["matrix"]
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def over_http(cluster, folder, algorithm, queries, matrix, scratch):
    cores = str(os.process_cpu_count())
    uvicorn = [sys.executable, "-m", "uvicorn", "benchmarks.osrm_stack:app", "--factory", "--workers", cores]
    uvicorn += ["--loop", "uvloop", "--http", "httptools", "--no-access-log", "--log-level", "error"]
    routed = [PACKAGE / "bin/osrm-routed", folder / "map.osrm", "--algorithm", algorithm, "--ip", "127.0.0.1"]
    routed += ["--threads", cores, "--max-table-size", str(2 * SIDE), "--verbosity", "ERROR"]
    stack = {"STACK": str(folder), "ALGORITHM": algorithm}
    servers = {
        "dseta": (command("serve", brokers=cluster.brokers, city=cluster.city), {}, queries, matrix),
        **{f"OSRM and {n} trees": (uvicorn, stack | {"TREES": str(n)}, queries, matrix) for n in TREES},
        "osrm-routed alone": (routed, {"DISABLE_ACCESS_LOGGING": "1"}, *get_paths(queries, matrix)),
    }
    seconds = {name: measure_server(*server, scratch) for name, server in servers.items()}
    for at, title in enumerate(["two points at the top load", "two points", f"{SIDE} x {SIDE}"]):
        report(f"HTTP, {title}", {name: each[at] for name, each in seconds.items()})


def measure(name, http):
    (folder, updates), predictor = real_map(name), Predictor()
    predictor.apply(updates)
    network = predictor.served().snapshot.network
    print(f"{name}: {len(network) - 1:,} links", flush=True)
    queries, matrix = requests(network, Stack(folder))
    with threadpool_limits(1):
        algorithm = in_library(predictor, folder, queries, matrix)
    if http:
        with TemporaryDirectory() as scratch, ExitStack() as stack:
            broker = aside(stack.enter_context, Broker(Path(scratch, "broker")))
            Publisher(cluster := Cluster(broker.address, name)).publish(updates)
            over_http(cluster, folder, algorithm, queries, matrix, Path(scratch))


if __name__ == "__main__":
    for name in [name for name in MAPS if name in sys.argv] or MAPS:
        measure(name, "--no-http" not in sys.argv)
