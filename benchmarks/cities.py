"""Simulated cities that are being served, for the benchmarks of speed. Each is made once, and kept in the cache."""

import sys
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import msgspec
import polars as pl
import torch

from dseta.model_core.events.messages import Update
from dseta.model_core.settings import LearningSettings
from dseta.replay_store.store import Store
from dseta.simulator import city_of_size, simulate
from dseta.streams.engine import Engine
from dseta.streams.files.readers import read_events, read_network
from tests.support.folders import CACHE

SIZES = 75_000, 1_800_000
FIRST_HOUR, TRAINED_AT, LAST_HOUR = 5, 8, 10


@dataclass
class ServedCity:
    updates: list[Update]  # a base with the first model, then two hours of slots and hourly updates
    trips: pl.DataFrame  # of those five hours, as a user has them


def at_each_size(measure):
    """On one thread, for the numbers of links on the command line or else for `SIZES`."""
    torch.set_num_threads(1)
    for links in map(int, sys.argv[1:] or SIZES):
        measure(links)


def served_city(links):
    """With routes of about 90 links, and traffic in proportion to the map."""
    folder = CACHE / f"served-{links}"
    if not (folder / "updates").exists():
        _make(links, folder)
    updates = msgspec.msgpack.decode((folder / "updates").read_bytes(), type=list[Update])
    return ServedCity(updates, pl.read_parquet(folder / "trips.parquet"))


def _make(links, folder):
    scenario = replace(city_of_size(links), trips_per_day=100_000, route_links=90)
    city, zone = simulate(scenario, seed=0), ZoneInfo(scenario.zone)
    start, trained, end = (scenario.time_of(0, hour) for hour in (FIRST_HOUR, TRAINED_AT, LAST_HOUR))
    trips = city.trips.filter(pl.col("depart").is_between(start, end)).drop("link_times_s")
    replace(city, trips=trips, traffic=city.traffic.filter(pl.col("slot_start").is_between(start, end))).write(folder)
    del city
    network = read_network(folder / "links.csv")
    settings = LearningSettings(model="wide-deep", train_from=datetime.fromtimestamp(trained, zone))
    with TemporaryDirectory() as scratch, Store(Path(scratch), durable=False) as store:
        engine = Engine(network, zone, store, settings)
        engine.ingest(read_events(network, zone, folder / "trips.parquet", folder / "traffic.parquet"))
        engine.run_until(trained)
        engine.delivered(list(engine.outbox())[:-1])
        for time in range(int(trained) + 300, int(end) + 1, 300):
            engine.run_until(time)
        updates = [message for message in engine.drain() if isinstance(message, Update)]
    assert updates[0].kind == "base"
    assert updates[0].version.startswith("initial")
    (folder / "updates").write_bytes(msgspec.msgpack.encode(updates))
