from dataclasses import replace

import numpy as np
import polars as pl

from dseta.simulator import TINY, simulate
from tests.support.processes import Process, started
from tests.support.serving import call

SCENARIO = replace(TINY, days=3, trips_per_day=700, feed_coverage=0, rain_share=0, incidents=())
LAYOUT = """
[layout.trips]
origin = ["pickup_longitude", "pickup_latitude"]
destination = ["dropoff_longitude", "dropoff_latitude"]
"""


def test_trips_of_two_points_go_through_kafka_and_a_worker_answers_for_two_points(brokers, city, tmp_path):
    town = simulate(SCENARIO, seed=2).between_points()
    town.write(tmp_path)
    past = pl.col("depart") < SCENARIO.time_of(SCENARIO.test_day, 2)
    columns = {
        f"{name}_{axis}": pl.col(end).list.get(at)
        for end, name in (("origin", "pickup"), ("destination", "dropoff"))
        for at, axis in enumerate(("longitude", "latitude"))
    }
    town.trips.filter(past).with_columns(**columns).drop("origin", "destination").write_csv(tmp_path / "rides.csv")
    (config := tmp_path / "dseta.toml").write_text(LAYOUT)
    kafka, own = {"brokers": brokers, "city": city}, {"timezone": town.zone, "config": config}
    learning = {"network": tmp_path / "links.csv", "store": tmp_path / "store", "train_from": SCENARIO.test_from}
    later = town.trips.join(town.truth, on="trip_id").filter(~past)

    with started("run", **learning, **kafka, **own) as learner, started("serve", **kafka) as worker:
        learner.wait_until_ready("/healthz")
        assert Process("replay", trips=tmp_path / "rides.csv", **kafka, **own).wait(None) == 0
        worker.wait_for(lambda: call(worker.port, "/readyz")[1].get("model_version", "link-sum") != "link-sum")
        queries = later.select("origin", "destination", "depart", "driver_id", "vehicle_type").to_dicts()
        status, answers = call(worker.port, "/v1/eta", queries)

    assert status == 200
    eta_s, actual_s = np.array([answer["eta_s"] for answer in answers]), later["duration_s"].to_numpy()
    assert abs(np.median(eta_s / actual_s) - 1) < 0.05
    # The simulator's expectation knows the route, and the traffic to come.
    assert abs(eta_s - actual_s).mean() < 1.2 * abs(later["expected_s"].to_numpy() - actual_s).mean()
