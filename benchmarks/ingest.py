"""A backlog on Apache Kafka, decoded, validated and made durable by `dseta run`, Quix Streams and a stock Faust agent.

python -m benchmarks.ingest [LINKS...]
"""

import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from confluent_kafka import TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.environments import python_with
from dseta.model_core.events.records import SLOT_S
from dseta.serving.kafka import Cluster
from dseta.simulator import city_of_size, simulate
from tests.support.folders import CACHE
from tests.support.kafka import Broker
from tests.support.processes import started
from tests.support.serving import call

MESSAGES = {"trips": 300_000, "traffic": 1_200_000}
LONGEST_S = 4  # of CPU time; a contender that has not finished by then is judged on what it has stored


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


@contextmanager
def learner(cluster, kind, network, store, features):
    """Without `features` the clock is held back, so that the learner does what the peers do and no more.

    With them, a message counts once the clock has passed it: a trip has its inputs and its score, a slot is published.
    """
    config = store.with_suffix(".toml")
    topics = f'[kafka.topics]\n{kind} = "{cluster.topic(kind)}"\n'
    config.write_text(topics + f"[stream]\nidle_s = 0.01\ngrace_s = {0 if features else 1e6}\n")
    known = _known_times(kind, pl.read_parquet(network.with_stem(kind)))
    flags = {"brokers": cluster.brokers, "city": store.name, "timezone": "Europe/Berlin", "train_from": "2100-01-01"}
    with started("run", network=network, store=store, config=config, **flags) as server:
        server.wait_for(lambda: True, timeout_s=600)

        def progress():
            families = text_string_to_metric_families(call(server.port, "/metrics")[1])
            found = {sample.name: sample.value for family in families for sample in family.samples}
            stored = found["dseta_trips_total"] + found["dseta_readings_total"]
            if features and stored:
                stored = max(known.search_sorted(found.get("dseta_closed_seconds", 0), "right"), 1)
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
    process = subprocess.Popen([python, "-m", "benchmarks.ingest_peers", *arguments])

    def progress():
        assert process.poll() is None, "the peer has ended"
        return stored.tolist()

    try:
        yield progress
    finally:
        process.kill()
        process.wait()


def measure(progress, total):
    """Messages a second, and CPU µs a message, from the first stored batch on: starting up is not counted."""
    marks, deadline = [], time.monotonic() + 300
    while len(marks) < 2 or (marks[-1][0] < 0.95 * total and marks[-1][1] - marks[0][1] < LONGEST_S):
        assert time.monotonic() < deadline, "nothing is being stored"
        stored, cpu_s = progress()
        if stored > (marks[-1][0] if marks else 0):
            marks.append((stored, cpu_s, time.monotonic()))
        time.sleep(0.1)
    stored, cpu_s, wall_s = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return stored / wall_s, 1e6 * cpu_s / stored


CONTENDERS = {
    "dseta": partial(learner, features=False),
    "dseta, with features and scoring": partial(learner, features=True),
    "Quix Streams": partial(peer, "quix"),
    "Faust": partial(peer, "faust"),
}


def main():
    with TemporaryDirectory() as scratch, Broker(Path(scratch, "kafka"), jvm_flags=["-Xmx1g"]) as broker:
        for links in map(int, sys.argv[1:] or (75_000, 1_800_000)):
            folder, cluster = city_files(links), Cluster(broker.address, f"city-{links}")
            for kind in MESSAGES:
                table, results = pl.read_parquet(folder / f"{kind}.parquet"), {}
                fill(cluster, kind, table)
                print(f"{links:,} links, {len(table):,} messages of {kind}")
                for number, (name, contender) in enumerate(CONTENDERS.items()):
                    store = Path(scratch, f"{links}-{kind}-{number}")
                    with contender(cluster, kind, folder / "links.parquet", store) as progress:
                        rate, cpu_us = results[name] = measure(progress, len(table))
                    by_wall, by_cpu = results["dseta"][0] / rate, cpu_us / results["dseta"][1]
                    figures = f"{rate:9,.0f} a second ({by_wall:4.1f}x){cpu_us:7.1f} CPU µs each ({by_cpu:4.1f}x)"
                    print(f"  {name:33}{figures}", flush=True)


if __name__ == "__main__":
    main()
