"""The real trips that the benchmarks of accuracy use, from `$DSETA_DATA`."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

from dseta.streams.files.readers import read_events, read_network
from tests.support.folders import DATA

TEST_FROM = {
    "porto": datetime(2014, 6, 10, tzinfo=ZoneInfo("Europe/Lisbon")),
    "san-francisco": datetime(2008, 5, 26, tzinfo=ZoneInfo("America/Los_Angeles")),
}


@cache
def real_city(name):
    """Its network, zone and trips, in order of departure. No traffic."""
    network, zone = read_network(DATA / name / "links.csv"), TEST_FROM[name].tzinfo
    trips = read_events(network, zone, DATA / name / "trips.parquet", None).trips
    return network, zone, trips.sort("depart", "trip_id")
