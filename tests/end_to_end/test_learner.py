import json
import time

import polars as pl
import pytest

from dseta.replay_store.check import stored_trips
from dseta.replay_store.store import Store
from dseta.serving.kafka import Cluster
from dseta.simulator import Scenario, simulate
from tests.support.kafka import USER, free_port
from tests.support.processes import finished, started
from tests.support.serving import call
from tests.support.streams import has_stored_all, read_topic, send

SCENARIO = Scenario(links=100, days=1, trips_per_day=900, route_links=5)


@pytest.fixture(scope="module")
def town():
    return simulate(SCENARIO, seed=2)


@pytest.fixture
def flags(town, tmp_path):
    town.write(tmp_path)
    return {"network": tmp_path / "links.csv", "timezone": SCENARIO.zone, "store": tmp_path / "store"}


def in_order(town):
    return town.trips.sort(pl.col("depart") + pl.col("duration_s")).to_dicts()


def stored_ids(folder):
    with Store(folder) as store:
        return sorted(trip_id for trips in stored_trips(store) for trip_id in trips["trip_id"])


def test_after_kill_9_mid_hour_every_trip_is_stored_exactly_once(town, flags, brokers, city, monkeypatch):
    monkeypatch.setenv("DSETA_STREAM__IDLE_S", "1000")  # or the clock would run on while the test waits
    cluster, trips = Cluster(brokers, city), in_order(town)
    flags |= {"brokers": brokers, "city": city, "model": "link-sum"}
    with started("run", **flags) as learner:
        learner.wait_until_ready("/healthz")
        send(cluster, "traffic", town.traffic.group_by("slot_start").all().sort("slot_start").to_dicts())
        send(cluster, "trips", [*trips[:400], None])
        learner.wait_for(lambda: learner.metric("dseta_closed_seconds") > trips[380]["depart"])
        send(cluster, "trips", [*trips[400:600], b"\xff"])
        time.sleep(0.03)  # so that the kill is likely to fall within the batch
    send(cluster, "trips", trips[600:])
    with started("run", **flags) as learner:
        learner.wait_for(lambda: learner.metric("dseta_closed_seconds") > trips[-20]["depart"])
        learner.wait_for(lambda: has_stored_all(cluster))
        assert learner.metric("dseta_duplicate_trips_total") == learner.metric("dseta_late_trips_total") == 0
        assert learner.terminate() == 0
    assert stored_ids(flags["store"]) == sorted(town.trips["trip_id"])
    assert {json.loads(value)["place"]["offset"] for value in read_topic(cluster, "rejected")} == {400, 601}


def test_without_brokers_it_takes_events_answers_queries_and_survives_a_kill(town, flags):
    trips, query = in_order(town), {"links": town.trips["links"][0].to_list()}
    with started("run", **flags) as learner:
        learner.wait_until_ready()
        assert call(learner.port, "/v1/eta", query)[1]["model_version"] == "link-sum"
        assert call(learner.port, "/v1/trips", b"not JSON")[0] == 422
        readings = call(learner.port, "/v1/traffic", town.traffic.write_ndjson())
        assert readings == (200, {"accepted": len(town.traffic), "rejected": 0, "rejects": []})
        status, receipt = call(learner.port, "/v1/trips", [*trips[:-1], trips[0] | {"duration_s": 0}])
        assert (status, receipt["accepted"], receipt["rejected"]) == (200, len(trips) - 1, 1)
        assert (receipt["rejects"][0]["field"], receipt["rejects"][0]["place"]) == ("duration_s", {"item": 899})
        learner.wait_for(lambda: call(learner.port, "/v1/eta", query)[1]["model_version"] != "link-sum")
        assert call(learner.port, "/v1/trips", trips[-1])[0] == 200
    with started("run", **flags) as learner:
        learner.wait_until_ready()
        assert call(learner.port, "/v1/eta", query)[1]["model_version"] != "link-sum"
        assert learner.terminate() == 0
    assert stored_ids(flags["store"]) == sorted(town.trips["trip_id"])
    rejects = (flags["store"] / "rejected.jsonl").read_text().splitlines()
    assert {json.loads(line)["field"] for line in rejects} == {"", "duration_s"}


def test_it_starts_from_history_files_with_a_trained_model(town, flags, tmp_path):
    with started("run", trips=tmp_path / "trips.parquet", traffic=tmp_path / "traffic.parquet", **flags) as learner:
        learner.wait_until_ready()
        assert call(learner.port, "/readyz")[1]["model_version"] != "link-sum"


def test_no_broker_is_an_error_that_names_the_cause(flags):
    status, output = finished("run", brokers=f"127.0.0.1:{free_port()}", **flags)
    assert status == 1
    assert "cannot be reached" in output


def test_a_wrong_password_is_an_error_that_names_the_cause_and_not_the_password(flags, broker, tmp_path):
    (tmp_path / "dseta.toml").write_text(
        f"""
        [kafka]
        security_protocol = "SASL_SSL"
        ssl_ca_location = "{broker.ca_file}"
        sasl_mechanism = "PLAIN"
        sasl_username = "{USER}"
        sasl_password = "not-this-one"
        """
    )
    status, output = finished("run", brokers=broker.sasl_address, config=tmp_path / "dseta.toml", **flags)
    assert status == 1
    assert "refused the login" in output
    assert "not-this-one" not in output
