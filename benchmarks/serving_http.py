"""Single queries over HTTP: `dseta serve`, fed through Apache Kafka, against FastAPI and LitServe. It needs wrk.

python -m benchmarks.serving_http [LINKS...]
"""

import math
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.cities import SIZES, served_city
from benchmarks.http_load import latencies, top_rate
from dseta.serving.kafka import Cluster
from dseta.serving.predictor import Served, advance
from dseta.serving.publisher import Publisher
from tests.support.kafka import Broker, free_port
from tests.support.processes import command
from tests.support.serving import call, eventually, family_of

PEERS = {"fastapi": 2, "litserve": 1}  # and their server processes; LitServe adds one for the model and one for queues
WORKERS = 2, 1, None  # with 2, no core is left for the client or for building, so latency is not measured
CONNECTIONS = 64, 256  # each server is judged on the better
TOP_S, UPDATE_EVERY_S = 4, 10


def aside(function, *arguments):
    """At the lowest priority, which what it starts inherits: in use, the broker and the learner have other machines."""
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=[19]) as thread:
        return thread.submit(function, *arguments).result()


@contextmanager
def serving(arguments, port, query, **environment):
    """Gives the process once it answers. It stays in this session, since priorities may only count within one."""

    def answers():
        assert process.poll() is None, arguments
        with suppress(ConnectionError):
            return call(port, "/v1/eta", query, **{"Content-Type": "application/json"})[0] == 200

    process = subprocess.Popen(arguments, env=os.environ | environment, stdout=subprocess.DEVNULL, process_group=0)
    try:
        eventually(answers, 600)
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def best_rate(port, bodies):
    top_rate(port, bodies, CONNECTIONS[0], 2)  # every process has started by the end of this
    return max(top_rate(port, bodies, connections, TOP_S) for connections in CONNECTIONS)


def peer_rates(updates, bodies, query):
    """Each peer's requests a second, and the ETA that they give for `query`."""
    served, rates = Served(reduce(advance, updates, None), math.inf), {}
    eta_s = served.answer([query])[0]["eta_s"]
    (path := bodies.with_name("model")).write_bytes(served.snapshot.checkpoint_payload())
    for name, processes in PEERS.items():
        arguments = [sys.executable, "-m", "benchmarks.http_peers", name, str(port := free_port()), str(processes)]
        with serving(arguments, port, query, MODEL=str(path)):
            check_answer(port, query, eta_s)
            rates[name] = best_rate(port, bodies)
    return rates, eta_s


def check_answer(port, query, eta_s):
    assert math.isclose(call(port, "/v1/eta", query)[1]["eta_s"], eta_s, rel_tol=1e-3)


def quiet_and_busy(port, bodies, rate, publisher, updates):
    """Latencies in turns, without updates and with one published as the turn begins."""
    quiet, busy = [], []
    with ProcessPoolExecutor(1, get_context("spawn")) as client:
        client.submit(latencies, port, bodies, rate, 1).result()
        for update in updates:
            quiet.append(client.submit(latencies, port, bodies, rate, UPDATE_EVERY_S / 2).result())
            turn = client.submit(latencies, port, bodies, rate, UPDATE_EVERY_S)
            time.sleep(0.5)
            aside(publisher.publish, [update])
            busy.append(turn.result())
            assert call(port, "/readyz")[1]["model_version"] == update.version
            assert metric(port, "dseta_update_age_seconds") < UPDATE_EVERY_S + 1, "the update was not served in time"
    return np.concatenate(quiet), np.concatenate(busy)


def metric(port, name):
    return float(call(port, "/metrics")[1].split(f"\n{name} ")[1].split()[0])


def pss_mb(pid):
    """The memory of a process and its children, with each shared page counted once."""
    reports = (Path(f"/proc/{member}/smaps_rollup").read_text() for member in family_of(pid))
    return sum(int(report.split("Pss:")[1].split()[0]) for report in reports) / 1024


def prepare(links, folder):
    """The updates before the first hourly one's turn and those of the turns, a file of queries, and one query."""
    city = served_city(links)
    hourly = next(at for at, update in enumerate(city.updates) if update.kind == "hourly")
    earlier, later = city.updates[: hourly - 1], city.updates[hourly - 1 : hourly + 2]
    queries = city.trips.select("links", "driver_id", "vehicle_type").sample(10_000, seed=0, with_replacement=True)
    queries.write_ndjson(bodies := folder / "queries.jsonl")
    print(f"{links:,} links, {queries['links'].list.len().mean():.0f} a route", flush=True)
    return earlier, later, bodies, queries.row(0, named=True) | {"depart": earlier[-1].clock + 1}


def measure(links, brokers, folder):
    earlier, later, bodies, query = prepare(links, folder)
    rates, eta_s = peer_rates(earlier, bodies, query)
    print("  " + ", ".join(f"{name} {rate:,.0f} requests/s" for name, rate in rates.items()))
    for workers in WORKERS:
        publisher, port = Publisher(cluster := Cluster(brokers, f"city-{links}-{workers}")), free_port()
        aside(publisher.publish, earlier)
        flags = {"workers": workers} if workers else {}
        arguments = command("serve", brokers=brokers, city=cluster.city, port=port, **flags)
        with serving(arguments, port, query) as ours:
            check_answer(port, query, eta_s)
            rate = best_rate(port, bodies)
            leads = ", ".join(f"{rate / theirs:.1f}x {name}" for name, theirs in rates.items())
            print(f"  --workers {workers}: {rate:,.0f} requests/s, {leads}; PSS {pss_mb(ours.pid):,.0f} MB", flush=True)
            if workers != 2:
                print_latencies(rate / 2, *quiet_and_busy(port, bodies, rate / 2, publisher, later))


def print_latencies(rate, quiet, busy):
    for name, times in {"quiet": quiet, "with updates": busy}.items():
        p50, p99, p999 = np.percentile(1000 * times, [50, 99, 99.9])
        print(f"  at {rate:,.0f}/s, {name}: p50 {p50:.2f} ms, p99 {p99:.2f}, p99.9 {p999:.2f}")
    print(f"  with updates, p99 is {np.percentile(busy, 99) / np.percentile(quiet, 99):.2f}x", flush=True)


def main():
    with TemporaryDirectory() as folder, ExitStack() as stack:
        broker = aside(stack.enter_context, Broker(Path(folder, "broker")))
        for links in [int(word) for word in sys.argv[1:]] or SIZES:
            measure(links, broker.address, Path(folder))


if __name__ == "__main__":
    main()
