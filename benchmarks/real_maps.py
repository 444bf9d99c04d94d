"""Real maps with simulated traffic, on which both dseta and OSRM with LightGBM have been trained. Kept in the cache."""

from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import osmium
import polars as pl
import shapely

from benchmarks import osrm_stack
from dseta.model_core.events.calendar import DAY_S, HOUR_S
from dseta.model_core.events.messages import Update
from dseta.model_core.events.records import SLOT_S, Routes
from dseta.model_core.matching.snapping import point_of
from dseta.model_core.routing.questions import ends_of
from dseta.model_core.settings import LearningSettings
from dseta.model_core.validation import events_of
from dseta.replay_store.store import Store
from dseta.streams.engine import Engine
from tests.support.folders import CACHE, DATA
from tests.support.osrm import MONDAY, ZONE, Osrm, Truth

MAPS = "monaco", "porto"
TRIPS, READ_SHARE = 4000, 0.1  # in a day; and the share of the links that the feed reads in each slot
TRAINED_AT = MONDAY + 14 * HOUR_S
NOW = TRAINED_AT + HOUR_S / 2


def real_map(name):
    """The folder of the stack, and dseta's updates until `NOW`."""
    folder = CACHE / f"map-{name}"
    if not (folder / "updates").exists():
        folder.mkdir(parents=True, exist_ok=True)
        _make(DATA / "osm/monaco.osm.pbf" if name == "monaco" else _as_osm(DATA / name / "links.csv", folder), folder)
    return folder, msgspec.msgpack.decode((folder / "updates").read_bytes(), type=list[Update])


def _as_osm(links, folder):
    """A one-way street for each link of a city that has no extract."""
    links, nodes, ways = pl.read_csv(links), {}, []
    for number, link in enumerate(links.iter_rows(named=True), start=1):
        first, *between, last = map(tuple, shapely.get_coordinates(shapely.from_wkt(link["geometry"])).tolist())
        points = (first, 0), *((point, number) for point in between), (last, 0)  # streets meet only at their ends
        along = [nodes.setdefault(point, len(nodes) + 1) for point in points]
        ways.append(
            osmium.osm.mutable.Way(id=number, nodes=along, tags={"highway": link["road_class"], "oneway": "yes"})
        )
    with osmium.SimpleWriter(path := folder / "map.osm.pbf", overwrite=True) as writer:
        for (point, _), number in nodes.items():
            writer.add_node(osmium.osm.mutable.Node(id=number, location=point))
        for way in ways:
            writer.add_way(way)
    return path


def _make(extract, folder):
    router, truth = Osrm(extract, folder), Truth(extract, np.random.default_rng(0))
    network, slots = truth.network, np.arange(TRAINED_AT - 3 * HOUR_S, NOW, SLOT_S)
    trips = truth.trips(router, TRIPS, (NOW - MONDAY) / DAY_S)
    events = events_of(network, ZONE, trips, pl.concat(truth.readings(slot, READ_SHARE) for slot in slots))
    origin, destination = (point_of(network, each) for each in ends_of(Routes.of(events.trips), network))
    router.contract()
    osrm_stack.train(folder, events.trips.select("depart", "duration_s", origin=origin, destination=destination))

    settings = LearningSettings(model="wide-deep", train_from=datetime.fromtimestamp(TRAINED_AT, ZONE))
    with TemporaryDirectory() as scratch, Store(Path(scratch), durable=False) as store:
        engine = Engine(network, ZONE, store, settings)
        engine.ingest(events)
        engine.run_until(TRAINED_AT)
        engine.delivered(list(engine.outbox())[:-1])
        engine.run_until(NOW)
        updates = [message for message in engine.drain() if isinstance(message, Update)]
    assert updates[0].version.startswith("initial")
    (folder / "updates").write_bytes(msgspec.msgpack.encode(updates))
