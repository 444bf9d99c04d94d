"""Three days of a simulated Beijing through the engine, on one core: `python -m benchmarks.beijing [LINKS]`."""

import re
import sys
import time
from dataclasses import replace
from datetime import datetime
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from zoneinfo import ZoneInfo

import polars as pl
import torch

from benchmarks.cities import CACHE
from benchmarks.library import pad
from dseta.simulator import city_of_size, simulate_days
from model_core.messages import Update
from model_core.models.layers import Table
from model_core.models.weights import clone
from model_core.settings import LearningSettings
from model_core.training.descent import descend, loss_of
from replay_store.store import Store
from serving.predictor import Predictor
from streams.engine import Engine
from streams.files.readers import read_events, read_network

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
    return peak_kb / 1e6


@patch("model_core.models.operators.has_kernel", lambda _: False)
def train_padded(model, lessons):
    """The same model and batches, padded, with dense gradients and one Adam for all the weights."""
    adam = torch.optim.Adam(model.train().parameters(), fused=True)
    tables = [module.weight for module in model.modules() if isinstance(module, Table)]
    for lesson in lessons:
        links, routes = pad(lesson.links, lesson.routes)
        loss_of(model, replace(lesson, links=links, routes=routes), None, 0).backward()
        for weight in tables:
            weight.grad = torch.zeros_like(weight).add_(weight.grad)
        adam.step()
        adam.zero_grad()


def compare_training(course, model):
    trips = course.trips(course.segments[-12:-11])
    for size in (256, 1024):
        count, rates = len(trips) // size // 2, []
        for train in (lambda own, lessons: descend(own, own, lessons, len(trips), 1), train_padded):
            own, started = clone(model), time.perf_counter()
            train(own, islice(course.lessons(trips, size, course.random()), count))
            rates.append(count * size / (time.perf_counter() - started))
        print(f"batches of {size}: {rates[0]:,.0f} trips a second; padded with dense Adam {rates[1]:,.0f}")


def live(scenario, folder, store):
    zone, worker = ZoneInfo(scenario.zone), Predictor()
    settings = LearningSettings(model="wide-deep", train_from=datetime.fromtimestamp(scenario.time_of(0, 9), zone))
    engine = Engine(read_network(folder / "links.parquet"), zone, store, settings)
    for day in range(DAYS):
        stream_s, hours, last = 0, [], day == DAYS - 1
        for hour in range(24):
            files = (folder / f"{kind}-{day}-{hour}.parquet" for kind in ("trips", "traffic"))
            end, started = scenario.time_of(day, hour + 1), time.perf_counter()
            engine.ingest(read_events(engine.network, zone, *files))
            engine.advance(end - 300)
            closing = time.perf_counter()
            # As behind any backlog, only the last day has hourly updates.
            job = engine.advance(end, newest=scenario.time_of(DAYS))
            stream_s += time.perf_counter() - started
            if job:
                before_gb, began = peak_gb(), time.perf_counter()
                engine.finish(job, outcome := job.run())
                verdict, took_s = outcome.verdict, time.perf_counter() - began
                if job.stage != "hourly":
                    memory = f"{peak_gb():.1f} GB ({before_gb:.1f} GB before it)"
                    print(
                        f"{job.stage}, {verdict.trips:,} trips: {took_s:.0f} s, {memory}; {verdict.reason}", flush=True
                    )
            updates = [letter for letter in engine.outbox() if isinstance(letter, Update)]
            engine.delivered(len(engine.outbox()))
            if last and job and job.stage == "hourly" and verdict.accepted:
                hours.append((verdict.trips, time.perf_counter() - closing, updates[-1]))
            elif day == DAYS - 2 and hour == 23:
                base = updates[-1]
        print(f"day {day + 1}: reading, storing, features and scoring took {stream_s:.0f} s", flush=True)
    compare_training(engine.course("nightly", end), engine.snapshot().release.model)

    worker.apply([base])
    (trips, learner_s, update), started = max(hours, key=lambda hour: hour[0]), time.perf_counter()
    worker.apply([update])
    print(f"{len(hours)} hourly updates; the largest, of {trips:,} trips:", end=" ")
    print(f"{learner_s:.1f} s from the hour's close, and {time.perf_counter() - started:.1f} s in a worker")
    print(f"the day's last is {len(hours[-1][2].payload) / 1e6:.0f} MB, and a base {len(base.payload) / 1e6:.0f} MB")
    print(f"the store: {sum(file.stat().st_size for file in store.path.rglob('*')) / 1e9:.1f} GB")


def main():
    torch.set_num_threads(1)
    links = int(sys.argv[1]) if sys.argv[1:] else 1_800_000
    scenario, folder = city_of_size(links, DAYS), CACHE / f"hours-{links}"
    if not (folder / "links.parquet").exists():
        writer = get_context("spawn").Process(target=write_hours, args=(scenario, folder))
        writer.start()
        writer.join()
    with TemporaryDirectory() as scratch, Store(Path(scratch)) as store:
        live(scenario, folder, store)


if __name__ == "__main__":
    main()
