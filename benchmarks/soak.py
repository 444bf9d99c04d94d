"""Ninety simulated days through Kafka, to show that nothing grows and nothing is lost: `python -m benchmarks.soak`."""

import argparse
import os
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from dseta.model_core.training import history
from dseta.replay_store.check import stored_trips
from dseta.replay_store.store import Store
from dseta.serving.kafka import Cluster
from dseta.simulator import Scenario, simulate_days
from tests.support.kafka import Broker
from tests.support.maps import split
from tests.support.processes import Process, finished, started
from tests.support.serving import call
from tests.support.streams import read_topic, send

SCENARIO = Scenario(links=200, days=90, trips_per_day=1000, route_links=6)
KEPT_DAYS = 28
MEASURES = "learner", "worker", "store", "topic"
SPAN_DAYS = 15
TOLERANCE = 1.1  # of the last third, against the middle one
# A restart would hide a leak, so both are in the first third.
KILL_DAY, NEW_MAP_DAY = 4, 6
IMPORT_EVERY_DAYS = 30  # from the day of the kill; half of that day's trips are only in its files


def keep_as_a_large_city():
    """One this thin would keep 100 days, and level off only then."""
    history.THIN_TRIPS = SCENARIO.trips_per_day


def soak(cluster, folder, model, days):
    """Each day's measures, in MB."""
    os.environ |= {"DSETA_STREAM__GRACE_S": "0", "DSETA_STREAM__IDLE_S": "0.2"}
    kafka, store = {"brokers": cluster.brokers, "city": cluster.city}, folder / "store"
    (links := next(simulate_days(SCENARIO, seed=1)).network).write_csv(network := folder / "links.csv")
    flags = {"network": network, "timezone": SCENARIO.zone, "store": store, "model": model, **kafka}
    with ExitStack() as stack:

        def new_learner():
            server = stack.enter_context(started("run", log=folder / "run.log", prepare=keep_as_a_large_city, **flags))
            server.wait_until_ready("/healthz")
            return server

        worker = stack.enter_context(started("serve", log=folder / "worker.log", **kafka))
        learner, sent = new_learner(), []
        worker.wait_until_ready()
        for number, day in zip(range(1, days + 1), simulate_days(SCENARIO, seed=1), strict=False):
            importing = number % IMPORT_EVERY_DAYS == KILL_DAY
            if number == NEW_MAP_DAY:  # the producers keep the old one
                assert learner.terminate() == 0
                split(links, links["link_id"].gather_every(10).cast(pl.String).to_list())[0].write_csv(network)
            held_back = day.trips.gather_every(2) if importing else day.trips.clear()
            trips = day.trips.join(held_back, on="trip_id", how="anti")
            send(cluster, "traffic", day.traffic.group_by("slot_start", maintain_order=True).all().to_dicts())
            send(cluster, "trips", trips.sort(pl.col("depart") + pl.col("duration_s")).to_dicts())
            sent.append(day.trips["trip_id"].to_list())
            if number == NEW_MAP_DAY:
                learner = new_learner()
            queries = day.trips.select("links", "driver_id").tail(50).to_dicts()
            ask_until_learned(learner, worker, queries, SCENARIO.time_of(number))
            if importing:
                day.write(files := folder / "day")
                command = Process(
                    "import", trips=files / "trips.parquet", traffic=files / "traffic.parquet", store=store
                )
                if number == KILL_DAY:
                    learner.wait_for(lambda: any(store.glob("command-*/request")))
                    learner.kill()
                    learner = new_learner()
                assert command.wait() == 0
                ask_until_learned(learner, worker, queries, SCENARIO.time_of(number))
            memory = [server.metric("process_resident_memory_bytes") for server in (learner, worker)]
            yield np.array([*memory, disk_use(store), sum(map(len, read_topic(cluster, "models")))]) / 1e6
            if importing or number in (NEW_MAP_DAY, days):
                audit(store, folder / f"backup-{number}", sent)
        rounds, swaps = learner.metric("dseta_training_rounds_total"), worker.metric("dseta_swaps_total")
        print(f"{sum(map(len, sent)):,} trips, {swaps:,.0f} swaps, {rounds:,.0f} rounds of training on the new map")


def ask_until_learned(learner, worker, queries, until):
    while not learner.has_learned(until, 0.25):
        assert call(worker.port, "/v1/eta", queries)[0] == 200


def audit(store, backup, sent):
    """Each trip of the days that are kept is stored, and once. Taking a backup checks the second."""
    assert finished("store backup", store=store, out=backup)[0] == 0
    with Store(backup) as copy:
        stored = {trip_id for trips in stored_trips(copy) for trip_id in trips["trip_id"]}
    assert not {trip_id for day in sent[1 - KEPT_DAYS :] for trip_id in day} - stored


def disk_use(folder):
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):  # a compaction has just removed it
            total += 512 * file.stat().st_blocks
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="wide-deep")
    parser.add_argument("--days", type=int, default=SCENARIO.days, help="with fewer, growth is not judged")
    options, days = parser.parse_args(), []
    with TemporaryDirectory() as folder, Broker(Path(folder, "kafka")) as broker:
        for sizes in soak(Cluster(broker.address, "soak"), Path(folder), options.model, options.days):
            days.append(sizes)
            print(f"{time.strftime('%T')} day {len(days)}: {sizes.round(1).tolist()}", file=sys.stderr)
    print(f"{'peak in MB':12}" + "".join(f"{name:>10}" for name in MEASURES))
    for first in range(0, len(days), SPAN_DAYS):
        peaks = np.max(days[first : first + SPAN_DAYS], axis=0)
        print(f"days {first + 1:2}-{first + SPAN_DAYS:<4}" + "".join(f"{peak:10.1f}" for peak in peaks))
    if len(days) < SCENARIO.days:
        return
    # A reading of the topic is a day larger if it comes just before the night's base, so its least is what counts.
    _, middle, last = (np.append(third[:, :-1].max(0), third[:, -1].min()) for third in np.split(np.array(days), 3))
    if growing := [name for name, growth in zip(MEASURES, last / middle, strict=True) if growth > TOLERANCE]:
        sys.exit(f"still growing: {', '.join(growing)}")


if __name__ == "__main__":
    main()
