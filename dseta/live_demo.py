"""`dseta demo --serve`: a learner without brokers, fed a simulated city's days at speed."""

import asyncio
import logging
import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import polars as pl

from dseta.model_core.events.layout import STANDARD, Kind
from dseta.model_core.events.records import SLOT_S, Events
from dseta.model_core.settings import LearningSettings
from dseta.replay_store.store import Store
from dseta.serving.http import run_until_signalled
from dseta.serving.settings import HttpSettings
from dseta.simulator import DEMO, Scenario, simulate
from dseta.streams.engine import Engine
from dseta.streams.files.feeds import Feed, file_feeds
from dseta.streams.files.readers import read_events, read_network
from dseta.streams.messages.decoding import Decoder
from dseta.streams.service.http_source import HttpSource
from dseta.streams.service.process import learn_from_http
from dseta.streams.settings import StreamSettings

log = logging.getLogger(__name__)

SPEED = 600  # an hour in six seconds
SPOILT_ONE_IN = 500  # trips that are sent with no duration, to show what a reject looks like


def serve_demo(out: Path, seed: int, http: HttpSettings, scenario: Scenario = DEMO) -> None:
    log.info("simulating a city, and learning from its first %d days", scenario.test_day)
    city, zone, start = simulate(scenario, seed), ZoneInfo(scenario.zone), scenario.time_of(scenario.test_day)
    city.write(out)
    network, past = read_network(out / "links.csv"), pl.col("time") <= start
    events = read_events(network, zone, out / "trips.parquet", out / "traffic.parquet")
    with TemporaryDirectory(prefix="dseta-") as folder, Store(Path(folder), durable=False) as store:
        spoilt = pl.when(pl.row_index() % SPOILT_ONE_IN > 0).then("duration_s").otherwise(0)
        city.trips.with_columns(duration_s=spoilt).write_parquet(trips := store.path / "trips.parquet")
        engine = Engine(network, zone, store, LearningSettings())
        engine.learn_history(Events(events.trips.filter(past), events.readings.filter(past)))
        feeder = partial(play, file_feeds(trips, out / "traffic.parquet", zone, STANDARD, 0), start)
        print(f"The status page: http://{http.host}:{http.port}/ (Ctrl-C ends it)", flush=True)
        decoder = Decoder(network, zone)
        run_until_signalled(learn_from_http(engine, decoder, "A simulated city", StreamSettings(), http, [feeder]))


async def play(feeds: dict[Kind, Feed], start: float, source: HttpSource) -> None:
    slots: dict[int, dict[Kind, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    for kind, feed in feeds.items():
        for times, values in feed:
            for time, value in zip(times.tolist(), values, strict=True):
                if value and time > start:
                    slots[math.ceil(time / SLOT_S)][kind].append(value)
    for slot in sorted(slots):
        for kind, messages in slots[slot].items():
            await source.take(kind, b"\n".join(messages))
        await asyncio.sleep(SLOT_S / SPEED)
    log.info("the simulated days are over; the learner still answers")
    await asyncio.Future()
