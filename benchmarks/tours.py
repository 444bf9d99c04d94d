"""How often simulated tours of five stops arrive inside their intervals: `python -m benchmarks.tours [SEED]`."""

import math
import sys
from dataclasses import replace
from datetime import datetime
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import numpy as np

from dseta.model_core.arrays import take_rows
from dseta.model_core.events.records import Events
from dseta.model_core.settings import LearningSettings
from dseta.model_core.validation import events_of, network_of
from dseta.replay_store.store import Store
from dseta.serving.predictor import Served
from dseta.simulator import DEMO, simulate
from dseta.simulator.city import _World
from dseta.simulator.streets import to_degrees
from dseta.simulator.traffic import drive
from dseta.streams.engine import Engine

SCENARIO = replace(DEMO, days=11, test_day=6, incidents=(), new_road_day=None, plans=False)
STOPS, DWELL_S, TOURS_AN_HOUR, POOL = 5, 120, 80, 20_000


def tours(world, time, rng):
    """The queries of some tours that leave then, and the seconds until each arrival, as [tours, stops + 1]."""
    streets, drivers = world.streets, world.drivers[rng.integers(0, len(world.drivers), TOURS_AN_HOUR)]
    pace, queueing = (drivers[name].to_numpy(writable=True) for name in ("pace", "queueing"))
    pool, bounds = world.routes(0, rng.random(POOL) < 0.5)
    firsts, lasts = pool[bounds[:-1]], pool[bounds[1:] - 1]
    usable = np.flatnonzero(np.isin(lasts, firsts[np.isin(lasts, firsts)]))  # so that a tour seldom meets a dead end
    link, share = rng.choice(firsts[usable], TOURS_AN_HOUR), rng.uniform(0.1, 0.9, TOURS_AN_HOUR)
    clock, points, arrivals = np.full(TOURS_AN_HOUR, time), [to_degrees(streets.along(link, share)).rows()], []
    going = np.ones(TOURS_AN_HOUR, bool)
    for _ in range(STOPS + 1):  # each leg is an ordinary trip that starts where the last one ended
        going &= np.isin(link, firsts[usable])
        chosen = np.array(
            [
                rng.choice(usable[firsts[usable] == each] if goes else usable)
                for each, goes in zip(link, going, strict=True)
            ]
        )
        (at, offsets), ends = take_rows(bounds, chosen), np.column_stack([1 - share, rng.uniform(0.1, 0.9, len(link))])
        clock = clock + np.add.reduceat(
            drive(world.traffic, pool[at], offsets, clock, ends, pace, queueing, rng)[1], offsets[:-1]
        )
        arrivals.append(clock - time)
        link, share, clock = lasts[chosen], ends[:, 1], clock + DWELL_S
        points.append(to_degrees(streets.along(link, share)).rows())
    weather = (
        world.timeline.filter(slot_start=int(time)).select("weather", "rain_mm", "visibility_km").row(0, named=True)
    )
    queries = [
        {
            "origin": first,
            "destination": last,
            "stops": [{"at": at, "dwell_s": DWELL_S} for at in stops],
            **driver,
            **weather,
        }
        for driver, first, *stops, last in zip(drivers["driver_id", "vehicle_type"].to_dicts(), *points, strict=True)
    ]
    return list(compress(queries, going)), np.transpose(arrivals)[going]


def main():
    seed, zone, answered = int(sys.argv[1]) if sys.argv[1:] else 1, ZoneInfo(SCENARIO.zone), []
    city, world, rng = simulate(SCENARIO, seed).between_points(), _World(SCENARIO, seed), np.random.default_rng(seed)
    network = network_of(city.network)
    events = events_of(network, zone, city.trips, city.traffic)
    settings = LearningSettings(train_from=datetime.fromtimestamp(SCENARIO.time_of(SCENARIO.test_day), zone))
    with TemporaryDirectory() as folder, Store(Path(folder), durable=False) as store:
        engine = Engine(network, zone, store, settings)
        engine.feed(Events(events.trips.sort("time"), events.readings))
        for day, hour in ((day, hour) for day in range(SCENARIO.test_day + 2, SCENARIO.days) for hour in range(6, 21)):
            engine.run_until(time := SCENARIO.time_of(day, hour))
            queries, actual_s = tours(world, time, rng)
            for answer, actual in zip(Served(engine.snapshot(), math.inf).answer(queries), actual_s, strict=True):
                arrivals = zip([*answer["stops"], answer], actual, strict=True)
                answered.append([(each["p10_s"] <= s <= each["p90_s"], each["eta_s"] / s) for each, s in arrivals])
    inside, ratio = np.transpose(answered)
    print(f"{len(answered):,} tours; at each stop, and at the end")
    print("inside the interval:", *(f"{share:.1%}" for share in inside.mean(axis=1)))
    print("median ETA over the actual time:", *np.median(ratio, axis=1).round(3))


if __name__ == "__main__":
    main()
