import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl

from dseta import Subscriber
from dseta.model_core.models.dagrn import Dagrn
from dseta.serving.kafka import Cluster
from dseta.simulator import Scenario, simulate
from tests.support.processes import started
from tests.support.serving import eventually
from tests.support.streams import send

SCENARIO = Scenario(links=100, days=2, trips_per_day=1200, route_links=5, feed_coverage=0)


def outgrow_dagrn_early():
    Dagrn.spec = replace(Dagrn.spec, auto_below_trips=1000)


def test_from_an_empty_store_a_subscriber_passes_through_every_kind_with_no_failed_query(brokers, city, tmp_path):
    town, stop, kinds = simulate(SCENARIO, seed=1), threading.Event(), []
    town.write(tmp_path)
    trips = town.trips.sort(pl.col("depart") + pl.col("duration_s")).to_dicts()
    flags = {"network": tmp_path / "links.csv", "timezone": SCENARIO.zone, "store": tmp_path / "store"}

    def ask(subscriber):
        while not stop.wait(0.01):
            assert subscriber.predict({"links": trips[0]["links"]})["eta_s"] > 0
            if (kind := subscriber.served().snapshot.release.model.kind) not in kinds:
                kinds.append(kind)

    with started("run", brokers=brokers, city=city, prepare=outgrow_dagrn_early, **flags) as learner:
        learner.wait_until_ready("/healthz")
        with Subscriber(brokers, city) as subscriber, ThreadPoolExecutor() as threads:
            subscriber.wait_until_ready()
            asking = threads.submit(ask, subscriber)
            try:
                for kind, part in {"link-sum": [], "dagrn": trips[:900], "wide-deep": trips[900:1400]}.items():
                    send(Cluster(brokers, city), "trips", part)
                    eventually(lambda kind=kind: kind in kinds or asking.done(), 120)
            finally:
                stop.set()
            asking.result()
    assert kinds == ["link-sum", "dagrn", "wide-deep"]
