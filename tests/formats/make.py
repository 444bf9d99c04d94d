"""Writes samples of the present formats to a new folder: `python -m tests.formats.make NAME`."""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import msgspec

from dseta.model_core.events.layout import STANDARD
from dseta.model_core.events.messages import Update
from dseta.model_core.settings import LearningSettings
from dseta.model_core.validation import events_of, network_of
from dseta.replay_store.check import check
from dseta.replay_store.store import Store
from dseta.serving.predictor import Predictor
from dseta.serving.topic import FORMAT, MANIFEST_KEY, Manifest, checksum, split
from dseta.simulator import Scenario, simulate
from dseta.streams.engine import Engine
from dseta.streams.files.feeds import file_feeds
from dseta.streams.recordings.recorder import record_feeds
from dseta.testing import Replay
from tests.support.engines import between, in_outbox

SCENARIO = Scenario(links=100, days=1, trips_per_day=300, route_links=5, feed_coverage=0.03)
ZONE, NOW = ZoneInfo(SCENARIO.zone), SCENARIO.time_of(0, 11.5)


def lived(city, store, kind):
    """With closed hours, an open one, and events that wait for the clock."""
    network = network_of(city.network)
    engine = Engine(network, ZONE, store, LearningSettings(model=kind, min_trips=50))
    engine.ingest(between(events_of(network, ZONE, trips=city.trips, traffic=city.traffic), stop=NOW + 1800))
    engine.run_until(NOW)
    return engine


def topic_messages(updates):
    for update in updates:
        yield from split(update.payload)
        about = update.kind, update.sequence, update.version, update.clock
        yield MANIFEST_KEY, Manifest(FORMAT, *about, checksum(update), checksum(updates[0]), 0).encode()


def main(folder):
    folder.mkdir()
    city, predictor = simulate(SCENARIO, seed=1), Predictor()
    queries = city.trips.head(5).select("links", "driver_id", depart=NOW).to_dicts()
    with TemporaryDirectory() as name:
        scratch = Path(name)
        with Store(scratch / "store") as store:
            engine = lived(city, store, "wide-deep")
            updates = in_outbox(engine, Update)
            engine.delivered(list(engine.outbox())[:-1])
            store.clone((scratch / "copy").mkdir() or scratch / "copy")
        for log in scratch.glob("copy/*/LOG*"):
            log.unlink()
        shutil.make_archive(folder / "store", "zip", scratch / "copy")
        contents = str(check(scratch / "copy"))
        with Store(scratch / "thin") as store:
            served = lived(city, store, "dagrn").snapshot()
        city.write(scratch)
        feeds = file_feeds(scratch / "trips.parquet", scratch / "traffic.parquet", ZONE, STANDARD, 0)
        record_feeds(feeds, served, NOW + 3600, STANDARD, 0).save(folder / "recording.dseta")
    (folder / "topic.msgpack").write_bytes(msgspec.msgpack.encode(list(topic_messages(updates))))
    predictor.apply(updates)
    with Replay(folder / "recording.dseta") as replay:
        recorded = {"trips": len(replay.trips()), "answers": replay.predict_batch(queries)}
    expected = {
        "queries": queries,
        "answers": predictor.predict_batch(queries),
        "store": contents,
        "recording": recorded,
    }
    (folder / "expected.json").write_text(json.dumps({"zone": ZONE.key, **expected}) + "\n")


if __name__ == "__main__":
    main(Path(__file__).with_name(sys.argv[1]))
