"""A backlog on Apache Kafka, decoded, validated and made durable by `dseta run`, Quix Streams and a stock Faust agent.

python -m benchmarks.ingest [LINKS...] [--against REVISION] [--whole-path-only]

The first rows are the learner's whole path. `--against` adds that row for another dseta: a git revision or a folder.
"""

import argparse
import io
import subprocess
import sys
import tarfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl
from confluent_kafka import TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.environments import python_with
from dseta.model_core.events.records import SLOT_S
from dseta.serving.kafka import Cluster
from dseta.simulator import city_of_size, simulate
from tests.support.folders import CACHE
from tests.support.kafka import Broker, free_port
from tests.support.processes import command
from tests.support.serving import call, eventually, is_listening

ROOT = Path(__file__).parents[1]
MESSAGES = {"trips": 300_000, "traffic": 1_200_000}


class Span(NamedTuple):
    """The messages that are timed, from the first stored batch beyond `skipped`."""

    skipped: int
    last: int
    longest_s: float  # of CPU time; a contender that has not finished by then is judged on what it has stored


STORING = {kind: Span(0, count * 95 // 100, 4) for kind, count in MESSAGES.items()}
# A learner prepares the map as its first trips come, once. That is timed apart.
WHOLE_PATH = {"trips": Span(5000, 60_000, 30), "traffic": Span(1, STORING["traffic"].last, 30)}


def city_files(links):
    """A folder with a simulated city's network, and its first trips and readings of a day. It is made once."""
    folder = CACHE / f"ingest-{links}"
    if not (folder / "traffic.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        city = simulate(replace(city_of_size(links), trips_per_day=MESSAGES["trips"], route_links=90), seed=0)
        city.network.write_parquet(folder / "links.parquet")
        trips = city.trips.drop("link_times_s").sort(pl.col("depart") + pl.col("duration_s"))
        trips.with_columns(_iso_time("depart")).write_parquet(folder / "trips.parquet")
        readings = city.traffic.head(MESSAGES["traffic"])
        readings.with_columns(_iso_time("slot_start")).write_parquet(folder / "traffic.parquet")
    return folder


def _iso_time(name):
    return pl.from_epoch(pl.col(name).cast(pl.Int64)).dt.to_string("%Y-%m-%dT%H:%M:%SZ")


def fill(cluster, kind, table):
    cluster.ensure_topics(kind)
    producer, topic = cluster.producer(), cluster.topic(kind)
    for part in table.iter_slices(50_000):  # as many as the producer's queue holds
        for line in part.write_ndjson().encode().splitlines():
            producer.produce(topic, line)
        producer.flush()
    # Read once, or the first contender would share its core with the compiling of the broker's code.
    with closing(cluster.consumer("warming", fetch_queue_backoff_ms=10)) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        left = len(table)
        while left > 0:
            left -= len(consumer.consume(10_000, 0.1))


def checkout_of(revision):
    if Path(revision).is_dir():
        return Path(revision)
    commit = subprocess.check_output(["git", "rev-parse", "--verify", revision], cwd=ROOT, text=True).strip()
    if not (folder := CACHE / f"checkout-{commit}").exists():
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(["git", "archive", commit], cwd=ROOT))) as files:
            files.extractall(folder)
    return folder


@contextmanager
def running(arguments, folder=ROOT):
    """Yields a check that the process has not ended."""
    process = subprocess.Popen(arguments, cwd=folder)

    def check():
        assert process.poll() is None, f"{arguments} has ended"

    try:
        yield check
    finally:
        process.kill()
        process.wait()


@contextmanager
def learner(cluster, kind, network, store, features=True, checkout=ROOT):
    """Without `features` the clock is held back, so that the learner does what the peers do and no more.

    With them, a message counts once the clock has passed it: a trip has its inputs and its score, a slot is published.
    """
    config = store.with_suffix(".toml")
    topics = f'[kafka.topics]\n{kind} = "{cluster.topic(kind)}"\n'
    config.write_text(topics + f"[stream]\nidle_s = 0.01\ngrace_s = {0 if features else 1e6}\n")
    known = _known_times(kind, pl.read_parquet(network.with_stem(kind)))
    flags = {"brokers": cluster.brokers, "city": store.name, "timezone": "Europe/Berlin", "train_from": "2100-01-01"}
    port = free_port()
    with running(command("run", network=network, store=store, config=config, port=port, **flags), checkout) as check:
        eventually(lambda: check() or is_listening(port), timeout_s=600)

        def progress():
            families = text_string_to_metric_families(call(port, "/metrics")[1])
            found = {sample.name: sample.value for family in families for sample in family.samples}
            stored = found["dseta_trips_total"] + found["dseta_readings_total"]
            if features:
                stored = known.search_sorted(found.get("dseta_closed_seconds", 0), "right")
            return stored, found["process_cpu_seconds_total"]

        yield progress


def _known_times(kind, table):
    start = table["depart" if kind == "trips" else "slot_start"].str.to_datetime(time_zone="UTC").dt.epoch("s")
    return (start + (table["duration_s"] if kind == "trips" else SLOT_S)).cast(pl.Float64)


@contextmanager
def peer(name, cluster, kind, network, store):
    python = sys.executable
    if name == "quix":  # it needs an older Kafka client and pydantic
        same = (f"{library}=={version(library)}" for library in ("msgspec", "numpy", "polars", "rocksdict", "uvloop"))
        python = python_with(f"3.{sys.version_info.minor}", "quixstreams==3.28.1", *same)
    stored = np.memmap(store.with_suffix(".progress"), np.float64, "w+", shape=2)
    arguments = name, cluster.brokers, cluster.topic(kind), kind, network, store, stored.filename
    with running([python, "-m", "benchmarks.ingest_peers", *arguments]) as check:
        yield lambda: check() or stored.tolist()


def measure(progress, span):
    """Messages a second, CPU µs a message, and the CPU seconds that the process had used before the span."""
    marks, deadline = [], time.monotonic() + 600
    while len(marks) < 2 or (marks[-1][0] < span.last and marks[-1][1] - marks[0][1] < span.longest_s):
        assert time.monotonic() < deadline, "nothing is being stored"
        stored, cpu_s = progress()
        if stored > (marks[-1][0] if marks else span.skipped):
            marks.append((stored, cpu_s, time.monotonic()))
        time.sleep(0.1)
    stored, cpu_s, wall_s = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return stored / wall_s, 1e6 * cpu_s / stored, marks[0][1]


def compare(contenders, kind, span, network, scratch):
    """Each is a name, the cluster that it reads, and what runs it. The ratios are the first one's speed over its."""
    first = None
    for name, cluster, contender in contenders:
        with TemporaryDirectory(dir=scratch) as folder:
            store = Path(folder, Path(folder).name.replace("_", "-"))  # its name is also the city's
            with contender(cluster, kind, network, store) as progress:
                rate, cpu_us, before_s = measure(progress, span)
        first = first or (rate, cpu_us)
        figures = (
            f"{rate:9,.0f} a second ({first[0] / rate:4.1f}x){cpu_us:7.1f} CPU µs each ({cpu_us / first[1]:4.1f}x)"
        )
        print(f"  {name:38}{figures} after {before_s:3.0f} CPU s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("links", type=int, nargs="*", default=[75_000, 1_800_000])
    parser.add_argument("--against", metavar="REVISION")
    parser.add_argument("--whole-path-only", action="store_true", help="and only for trips")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, Broker(Path(scratch, "kafka"), jvm_flags=["-Xmx1g"]) as broker:
        for links, kind in product(options.links, ["trips"] if options.whole_path_only else MESSAGES):
            folder, cluster = city_files(links), Cluster(broker.address, f"city-{links}")
            table, network = pl.read_parquet(folder / f"{kind}.parquet"), folder / "links.parquet"
            fill(cluster, kind, table)
            print(f"{links:,} links, {len(table):,} messages of {kind}")
            whole = [("the whole path", cluster, learner)]
            if kind == "trips":  # one without a plan has to be routed too
                planned = Cluster(broker.address, f"planned-{links}")
                fill(planned, kind, table.with_columns(planned_links="links"))
                whole = [("the whole path, with logged plans", planned, learner), ("without plans", cluster, learner)]
            if options.against:
                whole.append((options.against, cluster, partial(learner, checkout=checkout_of(options.against))))
            compare(whole, kind, WHOLE_PATH[kind], network, scratch)
            if not options.whole_path_only:
                storing = {
                    "storing alone": partial(learner, features=False),
                    "Quix Streams": partial(peer, "quix"),
                    "Faust": partial(peer, "faust"),
                }
                compare([(name, cluster, run) for name, run in storing.items()], kind, STORING[kind], network, scratch)


if __name__ == "__main__":
    main()
