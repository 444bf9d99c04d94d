from contextlib import ExitStack

import polars as pl
import pytest

import dseta
from dseta.serving.kafka import Cluster
from tests.support.processes import started
from tests.support.serving import eventually
from tests.support.streams import send

START = 1_700_000_100


def test_two_cities_with_the_same_ids_share_a_broker_without_mixing(brokers, city, tmp_path):
    # One name begins with the other, and only the first has a traffic feed.
    cities = {city: (100, 5), f"{city}.east": (1000, 8)}  # the length of a link, and the number of trips
    learners, etas = {}, {}
    with ExitStack() as stack:
        for name, (length_m, _) in cities.items():
            links = pl.DataFrame({"link_id": [1, 2], "from_node": [1, 2], "to_node": [2, 1], "length_m": length_m})
            links.write_csv(network := tmp_path / f"{length_m}.csv")
            flags = {"network": network, "timezone": "UTC", "store": tmp_path / name, "brokers": brokers, "city": name}
            learners[name] = stack.enter_context(started("run", **flags))
        for name, (_, count) in cities.items():
            learners[name].wait_until_ready("/healthz")
            etas[name] = stack.enter_context(dseta.Subscriber(brokers, name))
            trip = {"duration_s": 200, "links": [1, 2]}
            send(Cluster(brokers, name), "trips", [trip | {"trip_id": n, "depart": START + n} for n in range(count)])
        slots = [{"link_id": 1, "slot_start": START + 300 * n, "speed_kmh": 20} for n in range(4)]
        send(Cluster(brokers, city), "traffic", slots)

        for name, (_, count) in cities.items():
            eventually(lambda name=name, count=count: learners[name].metric("dseta_trips_total") >= count)
            etas[name].wait_until_ready()
        west, east = etas.values()
        eventually(lambda: west.traffic_age_s is not None)
        assert east.traffic_age_s is None
        assert [learner.metric("dseta_trips_total") for learner in learners.values()] == [5, 8]
        assert [learner.terminate() for learner in learners.values()] == [0, 0]

    # Hours later both answer from their speed limits, so all but the two ends of the trip take ten times as long.
    west_s, east_s = (each.predict({"links": [1], "depart": START + 30_000})["eta_s"] - 20 for each in (west, east))
    assert east_s == pytest.approx(10 * west_s, rel=0.01)
    assert west.skipped_updates == east.skipped_updates == 0
