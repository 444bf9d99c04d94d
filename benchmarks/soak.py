"""Ninety simulated days through Kafka, to show that nothing grows: `python -m benchmarks.soak`."""

import argparse
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from dseta.serving.kafka import Cluster
from dseta.simulator import Scenario, simulate_days
from tests.support.kafka import Broker
from tests.support.processes import started
from tests.support.serving import call
from tests.support.streams import read_topic, send

# With this many trips the store keeps 28 days. A thinner city keeps up to 84, and would level off only then.
SCENARIO = Scenario(links=200, days=90, trips_per_day=1000, route_links=6)
MEASURES = "learner", "worker", "store", "topic"
SPAN_DAYS = 15
TOLERANCE = 1.1  # of the last third, against the middle one


def soak(cluster, folder, model):
    """Each day's measures, in MB."""
    os.environ |= {"DSETA_STREAM__GRACE_S": "0", "DSETA_STREAM__IDLE_S": "0.2"}
    kafka, store = {"brokers": cluster.brokers, "city": cluster.city}, folder / "store"
    next(simulate_days(SCENARIO, seed=1)).network.write_csv(network := folder / "links.csv")
    with ExitStack() as stack:
        flags = {"network": network, "timezone": SCENARIO.zone, "store": store, "model": model}
        learner = stack.enter_context(started("run", log=folder / "learner.log", **flags, **kafka))
        worker = stack.enter_context(started("serve", log=folder / "worker.log", **kafka))
        worker.wait_until_ready()
        for number, day in enumerate(simulate_days(SCENARIO, seed=1), 1):
            send(cluster, "traffic", day.traffic.group_by("slot_start", maintain_order=True).all().to_dicts())
            send(cluster, "trips", day.trips.sort(pl.col("depart") + pl.col("duration_s")).to_dicts())
            queries = day.trips.select("links", "driver_id").tail(50).to_dicts()
            while not learner.has_learned(SCENARIO.time_of(number), 0.25):
                assert call(worker.port, "/v1/eta", queries)[0] == 200
            memory = [server.metric("process_resident_memory_bytes") for server in (learner, worker)]
            yield np.array([*memory, disk_use(store), sum(map(len, read_topic(cluster, "models")))]) / 1e6
        rounds, swaps = learner.metric("dseta_training_rounds_total"), worker.metric("dseta_swaps_total")
        print(f"{learner.metric('dseta_trips_total'):,.0f} trips, {rounds:,.0f} rounds of training, {swaps:,.0f} swaps")


def disk_use(folder):
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a compaction has just removed it
            total += 512 * file.stat().st_blocks
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="wide-deep")
    model, days = parser.parse_args().model, []
    with TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        for sizes in soak(Cluster(broker.address, "soak"), Path(folder), model):
            days.append(sizes)
            print(f"day {len(days)}: {sizes.round(1)}", file=sys.stderr)
    print(f"{'peak in MB':12}" + "".join(f"{name:>10}" for name in MEASURES))
    for first in range(0, len(days), SPAN_DAYS):
        peaks = np.max(days[first : first + SPAN_DAYS], axis=0)
        print(f"days {first + 1:2}-{first + SPAN_DAYS:<4}" + "".join(f"{peak:10.1f}" for peak in peaks))
    # A reading of the topic is a day larger if it comes just before the night's base, so its least is what counts.
    _, middle, last = (np.append(third[:, :-1].max(0), third[:, -1].min()) for third in np.split(np.array(days), 3))
    if growing := [name for name, growth in zip(MEASURES, last / middle, strict=True) if growth > TOLERANCE]:
        sys.exit(f"still growing: {', '.join(growing)}")


if __name__ == "__main__":
    main()
