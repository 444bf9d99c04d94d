"""Single route queries over HTTP: `dseta serve` and `dseta run`, as users start them, against FastAPI. It needs wrk.

python -m benchmarks.serving_http [LINKS...], by default 75000; the largest city has 1800000
"""

import math
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.cities import SIZES, served_city
from benchmarks.http_load import latencies, top_rate
from dseta.model_core.events.layout import STANDARD
from dseta.model_core.events.records import SLOT_S, Events
from dseta.model_core.settings import LearningSettings
from dseta.replay_store.store import Store
from dseta.serving.kafka import Cluster
from dseta.serving.predictor import Served, advance
from dseta.serving.publisher import Publisher
from dseta.streams.engine import Engine
from dseta.streams.files.feeds import file_feeds
from dseta.streams.files.readers import read_events
from tests.support.folders import CACHE
from tests.support.kafka import Broker, free_port
from tests.support.processes import command
from tests.support.serving import call, eventually, family_of

CONNECTIONS = 64, 256  # each server is judged on the better
TOP_S, QUIET_S, TURN_S = 4, 5, 10
TURNS = 3  # each begins with an update, and one of those is an hourly model
MOST_S = 300  # for an update to be served


def aside(function, *arguments):
    """At the lowest priority, which what it starts inherits: in use, brokers and producers have other machines."""
    with ThreadPoolExecutor(1, initializer=os.nice, initargs=[19]) as thread:
        return thread.submit(function, *arguments).result()


@dataclass
class Load:
    client: ProcessPoolExecutor
    bodies: Path
    query: dict
    port: int = 0

    @contextmanager
    def on(self, arguments, snapshot, **environment):
        """Gives the process once it answers as `snapshot` does. It stays in this session, as priorities may need."""

        def answers():
            assert process.poll() is None, arguments
            with suppress(ConnectionError):
                return call(self.port, "/v1/eta", self.query)[0] == 200

        self.port = free_port()
        unpinned = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
        process = subprocess.Popen([*arguments, str(self.port)], env=unpinned | environment, process_group=0)
        try:
            eventually(answers, 600)
            (expected,) = Served(snapshot, math.inf).answer([self.query])
            assert math.isclose(call(self.port, "/v1/eta", self.query)[1]["eta_s"], expected["eta_s"], rel_tol=1e-3)
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def top_rate(self):
        last = 0
        while (rate := top_rate(self.port, self.bodies, CONNECTIONS[0], 3)) > 1.1 * last:  # processes are warming up
            last = rate
        return max(top_rate(self.port, self.bodies, connections, TOP_S) for connections in CONNECTIONS)

    def at(self, rate, seconds):
        """A future of the latencies."""
        return self.client.submit(latencies, self.port, self.bodies, rate, seconds)

    def through(self, rate, send, version):
        """The latencies of a turn, which goes on until the update is served; and how long that took."""
        turn, taken = self.at(rate, TURN_S), []
        time.sleep(0.5)
        sent_at = time.monotonic()
        aside(send)
        while not is_served(self.port, version, waited_s := time.monotonic() - sent_at):
            assert waited_s < MOST_S, f"{version} was not served"
            time.sleep(0.5)
            if turn.done():
                taken.append(turn.result())
                turn = self.at(rate, TURN_S)
        return np.concatenate([*taken, turn.result()]), waited_s


def is_served(port, version, sent_s_ago):
    metrics = call(port, "/metrics")[1]
    age_s = float(metrics.split("\ndseta_update_age_seconds ")[1].split()[0])
    return f'version="{version}"' in metrics and age_s < sent_s_ago


def pss_mb(pid):
    """The memory of a process and its children, with each shared page counted once."""
    reports = (Path(f"/proc/{member}/smaps_rollup").read_text() for member in family_of(pid))
    return sum(int(report.split("Pss:")[1].split()[0]) for report in reports) / 1024


def p99_ms(name, turns):
    p50, p99, p999 = np.percentile(1000 * np.concatenate(turns), [50, 99, 99.9])
    print(f"    {name}: p50 {p50:.2f} ms, p99 {p99:.2f}, p99.9 {p999:.2f}", flush=True)
    return p99


def measure_fastapi(load, snapshot, folder):
    """Its top rate, and its p99 at half of that."""
    (model := folder / "model").write_bytes(snapshot.checkpoint_payload())
    with load.on([sys.executable, "-m", "benchmarks.http_peers"], snapshot, MODEL=str(model)):
        print(f"  FastAPI: {(rate := load.top_rate()):,.0f} requests/s", flush=True)
        return rate, p99_ms("at half of that", [load.at(rate / 2, QUIET_S).result() for _ in range(TURNS)])


def measure_dseta(name, flags, load, snapshot, updates, fastapi):
    """`updates` has a function that sends each, and the version that is then served."""
    with load.on([*command(name, **flags), "--port"], snapshot, DSETA_LOG__LEVEL="WARNING") as process:
        rate, quiet, busy, waits = load.top_rate(), [], [], []
        print(f"  dseta {name}: {rate:,.0f} requests/s, {rate / fastapi[0]:.1f}x FastAPI", flush=True)
        for send, version in updates:
            quiet.append(load.at(rate / 2, QUIET_S).result())
            taken, waited_s = load.through(rate / 2, send, version)
            busy.append(taken)
            waits.append(f"{waited_s:.1f}")
        calm, swapping = p99_ms("at half of that", quiet), p99_ms("through swaps", busy)
        print(f"    p99 is {calm / fastapi[1]:.2f}x FastAPI's; through swaps {swapping / fastapi[1]:.2f}x", end="")
        print(f" FastAPI's, and {swapping / calm:.2f}x its own without them")
        print(f"    updates were served after {', '.join(waits)} s; PSS {pss_mb(process.pid):,.0f} MB", flush=True)


def measure_serve(load, snapshot, earlier, later, fastapi, folder):
    with ExitStack() as stack:
        cluster = Cluster(aside(stack.enter_context, Broker(folder / "broker")).address, "city")
        aside((publisher := Publisher(cluster)).publish, earlier)
        updates = [(partial(publisher.publish, [update]), update.version) for update in later]
        measure_dseta("serve", {"brokers": cluster.brokers}, load, snapshot, updates, fastapi)


def measure_run(load, files, earlier, later, fastapi, folder):
    """It is posted the city's events, and so also stores, scores and trains while it answers."""
    first, now = advance(None, earlier[0]), earlier[-1].clock
    paths, zone = (files / "trips.parquet", files / "traffic.parquet"), first.zone
    with Store(folder / "store", durable=False) as store:
        engine = Engine(first.network, zone, store, LearningSettings())
        engine.adopt(first)
        events, past = read_events(first.network, zone, *paths), pl.col("time").is_between(first.clock, now, "right")
        engine.ingest(Events(events.trips.filter(past), events.readings.filter(past)))
        engine.run_until(now)
        engine.drain()
        snapshot = engine.snapshot()
    feeds = {
        kind: [message for times, values in feed for message in zip(times, values, strict=True)]
        for kind, feed in file_feeds(*paths, zone, STANDARD, 0).items()
    }

    def post(start, stop):
        for kind, messages in feeds.items():
            body = b"\n".join(value for known, value in messages if start < known <= stop)
            assert call(load.port, f"/v1/{kind}", body)[1]["rejected"] == 0

    # Two slots at a time, since one closes when the next one's events come. The first to close ends the hour.
    spans = pairwise(now + 2 * SLOT_S * turn for turn in range(TURNS + 1))
    updates = [(partial(post, *span), later[-1].version) for span in spans]
    flags = {"store": folder / "store", "network": files / "links.csv", "timezone": zone.key}
    measure_dseta("run", flags, load, snapshot, updates, fastapi)


def measure(links, client, folder):
    city = served_city(links)
    hourly = next(at for at, update in enumerate(city.updates) if update.kind == "hourly")
    earlier, later = city.updates[: hourly - 1], city.updates[hourly - 1 :][:TURNS]
    queries = city.trips.select("links", "driver_id", "vehicle_type").sample(10_000, seed=0, with_replacement=True)
    queries.write_ndjson(bodies := folder / "queries.jsonl")
    print(f"{links:,} links, {queries['links'].list.len().mean():.0f} a route", flush=True)
    load = Load(client, bodies, queries.row(0, named=True) | {"depart": earlier[-1].clock + 1})
    snapshot = reduce(advance, earlier, None)
    fastapi = measure_fastapi(load, snapshot, folder)
    measure_serve(load, snapshot, earlier, later, fastapi, folder)
    measure_run(load, CACHE / f"served-{links}", earlier, later, fastapi, folder)


def main():
    with ProcessPoolExecutor(1, get_context("spawn")) as client:
        client.submit(int).result()  # so that it has started
        for links in map(int, sys.argv[1:] or SIZES[:1]):
            with TemporaryDirectory() as folder:
                measure(links, client, Path(folder))


if __name__ == "__main__":
    main()
