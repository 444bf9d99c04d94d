"""Real updates from a small run of the engine."""

from datetime import datetime, time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

from dseta.model_core.events.messages import Update
from dseta.model_core.settings import LearningSettings
from dseta.model_core.validation import events_of, network_of
from dseta.replay_store.store import Store
from dseta.simulator import TINY, simulate
from dseta.streams.engine import Engine

ZONE = ZoneInfo(TINY.zone)
TEST_FROM = datetime.combine(TINY.test_from, time())
SETTINGS = LearningSettings(train_from=TEST_FROM, model="wide-deep")


@cache
def tiny_city():
    """The simulated city, its network and its events."""
    city = simulate(TINY, seed=1)
    network = network_of(city.network)
    return city, network, events_of(network, ZONE, trips=city.trips, traffic=city.traffic)


def updates_until(engine, until):
    """Runs the engine, and takes its updates before a round's checkpoint can supersede them."""
    messages = []
    while job := engine.advance(until):
        messages += engine.drain()
        engine.finish(job, job.run())
    return [message for message in messages + engine.drain() if isinstance(message, Update)]


@cache
def sample_updates():
    """The updates from the first trained base to the morning after the next, and some queries."""
    city, network, events = tiny_city()
    with TemporaryDirectory() as folder, Store(Path(folder), durable=False) as store:
        engine = Engine(network, ZONE, store, SETTINGS)
        engine.ingest(events)
        updates = updates_until(engine, TINY.time_of(TINY.test_day + 1, 10))
    first = next(at for at, update in enumerate(updates) if update.version.startswith("initial"))
    return updates[first:], city.trips.tail(50).select("links", "driver_id", "vehicle_type").to_dicts()
