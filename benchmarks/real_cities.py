"""The real trips that the benchmarks of accuracy use, from `$DSETA_DATA`."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

import polars as pl

from dseta.model_core.validation import events_of
from dseta.streams.files.readers import read_network
from tests.support.folders import DATA

TEST_FROM = {
    "porto": datetime(2014, 6, 10, tzinfo=ZoneInfo("Europe/Lisbon")),
    "manhattan": datetime(2016, 6, 1, tzinfo=ZoneInfo("America/New_York")),
    "san-francisco": datetime(2008, 5, 26, tzinfo=ZoneInfo("America/Los_Angeles")),
}


@cache
def real_city(name):
    """Its network, zone and trips, with any plans and in order of departure. No traffic."""
    network, zone = read_network(DATA / name / "links.csv"), TEST_FROM[name].tzinfo
    rows = pl.read_parquet(DATA / name / "trips.parquet")
    if (plans := DATA / name / "planned.parquet").exists():
        rows = rows.join(pl.read_parquet(plans), on="trip_id")
    trips = events_of(network, zone, rows).trips
    return network, zone, trips.sort("depart", "trip_id")
