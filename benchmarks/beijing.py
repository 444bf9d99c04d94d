"""Three days of a simulated Beijing through the engine, then a night of 28: `python -m benchmarks.beijing [LINKS]`."""

import re
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import polars as pl
import torch

from dseta.model_core.events.calendar import DAY_S
from dseta.model_core.events.messages import Update
from dseta.model_core.events.records import SLOT_S
from dseta.model_core.settings import LearningSettings
from dseta.replay_store.store import Store
from dseta.serving.kafka import Cluster
from dseta.serving.publisher import Publisher
from dseta.simulator import city_of_size, simulate_days
from dseta.streams.engine import Engine
from dseta.streams.engine.jobs import Job
from dseta.streams.files.readers import read_events, read_network
from tests.support.folders import CACHE
from tests.support.kafka import Broker
from tests.support.processes import started
from tests.support.serving import call

DAYS = 3


def write_hours(scenario, folder):
    """A pair of files for each hour, so that the simulator's memory is not counted."""
    folder.mkdir(parents=True, exist_ok=True)
    for day, city in enumerate(simulate_days(scenario, seed=0)):
        for hour in range(24):
            span = scenario.time_of(day, hour), scenario.time_of(day, hour + 1)
            trips = city.trips.drop("link_times_s").filter(pl.col("depart").is_between(*span, closed="left"))
            trips.write_parquet(folder / f"trips-{day}-{hour}.parquet")
            readings = city.traffic.filter(pl.col("slot_start").is_between(*span, closed="left"))
            readings.write_parquet(folder / f"traffic-{day}-{hour}.parquet")
    city.network.write_parquet(folder / "links.parquet")


def peak_gb():
    """Since the last call."""
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    Path("/proc/self/clear_refs").write_text("5")
    return peak_kb * 1024 / 1e9


def run(job, finish):
    """Returns its verdict, and prints what a first model or a night took."""
    if job.stage != "hourly":
        print(f"  until {job.stage} training: {peak_gb():.1f} GB")
    began = time.perf_counter()
    finish(job, outcome := job.run())
    verdict, took_s = outcome.verdict, time.perf_counter() - began
    if job.stage != "hourly":
        print(f"{job.stage}, {verdict.trips:,} trips: {took_s:.0f} s, {peak_gb():.1f} GB; {verdict.reason}", flush=True)
    return verdict


def deliver(engine, publisher=None):
    """Returns the size of the last update."""
    updates = [message for message in engine.drain() if isinstance(message, Update)]
    if publisher:
        publisher.publish(updates)
    return len(updates[-1].payload) if updates else 0


def live_day(engine, scenario, folder, day, publisher, worker):
    """As behind any backlog, only the last day has hourly updates. It goes through Kafka to `worker`."""
    stream_s, hours = 0, []
    for hour in range(24):
        files = (folder / f"{kind}-{day}-{hour}.parquet" for kind in ("trips", "traffic"))
        end, began = scenario.time_of(day, hour + 1), time.perf_counter()
        engine.ingest(read_events(engine.network, engine.calendar.zone, *files))
        engine.advance(end - SLOT_S)
        stream_s += time.perf_counter() - began
        deliver(engine, worker and publisher)
        closing = time.perf_counter()
        job = engine.advance(end, newest=scenario.time_of(DAYS))
        stream_s += time.perf_counter() - closing
        deliver(engine, worker and publisher)
        verdict = job and run(job, engine.finish)
        size = deliver(engine, publisher if worker or hour == 23 else None)
        if verdict and verdict.stage == "hourly" and verdict.accepted:
            wait_for(worker, verdict.version)
            hours.append((verdict.trips, time.perf_counter() - closing, size))
    print(f"day {day + 1}: reading, storing, features and scoring took {stream_s:.0f} s; base {size / 1e6:.0f} MB")
    if hours:
        (trips, took_s, _), slowest_s = max(hours), max(hour[1] for hour in hours)
        print(f"{len(hours)} accepted hourly updates, from the hour's close to serving: at most {slowest_s:.1f} s")
        print(f"the largest, of {trips:,} trips: {took_s:.1f} s; the day's last is {hours[-1][2] / 1e6:.1f} MB")


def wait_for(worker, version):
    worker.wait_for(lambda: call(worker.port, "/readyz")[1].get("model_version") == version, 300)


@dataclass
class Repeated:
    """A history in which the stored days come round again, further and further back."""

    store: Store
    days: int

    def __post_init__(self):
        stored, last_day = self.store.segments(), self.store.segments()[-1].day
        self.stored = {
            replace(segment, end=segment.end - back * DAY_S, day=segment.day - back): segment
            for back in range(0, self.days, DAYS)
            for segment in stored
            if segment.day - back > last_day - self.days
        }

    def examples(self, segment, driven, columns=None):
        return self.store.examples(self.stored[segment], driven, columns)

    def readings(self, segment):
        return self.store.readings(self.stored[segment])


def full_night(engine):
    history = Repeated(engine.store, engine.settings.replay_days)
    print(f"the {DAYS} stored days, repeated to fill {history.days}:")
    context = replace(engine.context("nightly", engine.now), history=history, segments=sorted(history.stored))
    run(Job("nightly", context, engine.snapshot().release), lambda *_: None)


def live(scenario, folder, scratch):
    zone = ZoneInfo(scenario.zone)
    settings = LearningSettings(model="wide-deep", train_from=datetime.fromtimestamp(scenario.time_of(0, 9), zone))
    with Store(scratch / "store") as store, ExitStack() as others:
        engine = Engine(read_network(folder / "links.parquet"), zone, store, settings)
        broker, worker = others.enter_context(Broker(scratch / "broker")), None
        publisher = Publisher(Cluster(broker.address, "beijing"))
        for day in range(DAYS):
            if day == DAYS - 1:
                flags = {"brokers": broker.address, "city": "beijing", "log": scratch / "worker.log"}
                worker = others.enter_context(started("serve", **flags))
                wait_for(worker, engine.snapshot().version)
            live_day(engine, scenario, folder, day, publisher, worker)
        others.close()
        print(f"the store: {sum(file.stat().st_size for file in store.path.rglob('*')) / 1e9:.1f} GB")
        full_night(engine)


def main():
    torch.set_num_threads(1)
    links = int(sys.argv[1]) if sys.argv[1:] else 1_800_000
    scenario, folder = city_of_size(links, DAYS), CACHE / f"hours-{links}"
    if not (folder / "links.parquet").exists():
        writer = get_context("spawn").Process(target=write_hours, args=(scenario, folder))
        writer.start()
        writer.join()
    with TemporaryDirectory() as scratch:
        live(scenario, folder, Path(scratch))


if __name__ == "__main__":
    main()
