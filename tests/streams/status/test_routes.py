import asyncio
import json

import numpy as np
import polars as pl
import pytest
import shapely

from dseta.model_core.events.records import Reject
from dseta.model_core.validation import network_of
from dseta.serving.settings import HttpSettings
from dseta.streams.recordings.recorder import served_at
from dseta.streams.status.history import StatusHistory
from dseta.streams.status.road_map import CELLS, delays_pct, drawn_links
from dseta.streams.status.routes import status_handlers
from tests.support.engines import open_engine
from tests.support.recordings import at
from tests.support.updates import sample_updates


@pytest.mark.parametrize(
    ("http", "told"),
    [({}, True), ({"host": "::1"}, True), ({"host": "0.0.0.0"}, False), ({"host": "0.0.0.0", "token": "a"}, True)],
)
def test_beyond_loopback_rejects_are_told_only_behind_a_token(tmp_path, http, told):
    """Nothing listens here: the handler is called directly."""
    with open_engine(tmp_path) as (engine, _):
        history = StatusHistory(engine)
        history.note([Reject("trips", {"offset": 3}, "links", "is missing", "{}")])
        handlers = status_handlers(engine, history, dict, HttpSettings(**http))
        body = asyncio.run(handlers["POST", "/v1/status"](b""))[2]
    assert (json.loads(body)["rejects"] is not None) == (b"is missing" in body) == told


def test_a_large_city_is_drawn_with_its_fastest_roads_at_a_bounded_cost():
    count = 2 * CELLS**2
    starts = np.random.default_rng(0).random((count, 1, 2)) / 10 + 10
    lines = shapely.to_wkb(shapely.linestrings(np.concatenate([starts, starts + 0.001], axis=1))).tolist()
    numbers = np.arange(count)
    table = {"link_id": numbers, "from_node": numbers, "to_node": numbers + 1, "length_m": 150, "geometry": lines}
    network = network_of(pl.DataFrame(table | {"speed_limit_kmh": np.where(numbers % 1000, 30, 100)}))
    links, points = drawn_links(network)
    assert CELLS**2 / 2 < len(links) == len(points) <= CELLS**2
    assert (network.free_speed_kmh[links] == 100).sum() > 0.9 * count / 1000


def test_the_map_is_calm_at_night_and_shows_an_incident():
    night, jam = (delays_pct(served_at(sample_updates()[0], at(hour))) for hour in (3, 17))
    assert np.quantile(night, 0.95) < 20
    assert jam.max() > 100
