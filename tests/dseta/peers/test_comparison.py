import sys
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from dseta.model_core.accuracy.metrics import mae_s
from dseta.model_core.errors import DsetaError
from dseta.model_core.events.calendar import Calendar
from dseta.peers import compare
from dseta.simulator import TINY, simulate
from tests.support.results import read_city

TEST_FROM, MIDNIGHT = TINY.time_of(2), TINY.time_of(3)
TESTED = pl.col("depart") >= TEST_FROM


@pytest.fixture(scope="module")
def city():
    """Its link-time sum knows the truth, except that vans take half as long again."""
    network, trips = read_city(simulate(replace(TINY, trips_per_day=1000), seed=0))
    link_sum_s = pl.col("expected_s") / pl.when(vehicle_type="van").then(1.5).otherwise(1)
    return network, trips.with_columns(link_sum_s=link_sum_s, profile_s=link_sum_s, live_share=0.0)


@pytest.fixture(scope="module")
def predict(city):
    calendar = Calendar.of(ZoneInfo(TINY.zone))

    def predict(trips):
        etas = compare(trips, TEST_FROM, city[0], calendar)
        return trips.filter(TESTED).with_columns(**etas)

    return predict


@pytest.fixture(scope="module")
def answers(city, predict):
    return predict(city[1])


@pytest.mark.parametrize(("peer", "share"), [("lightgbm", 0.8), ("river", 0.4)])
def test_a_peer_learns_what_the_link_time_sum_misses(answers, peer, share):
    ours, summed, best = (
        mae_s(answers["duration_s"].to_numpy(), answers[name].to_numpy()) for name in (peer, "link_sum_s", "expected_s")
    )
    assert summed - ours > share * (summed - best)


@pytest.mark.parametrize("moment", [TEST_FROM + 8 * 3600, MIDNIGHT + 12 * 3600])
def test_nothing_that_became_known_after_a_departure_reaches_its_prediction(city, predict, answers, moment):
    arrives_later, leaves_later = pl.col("time") > moment, pl.col("depart") > moment
    changed = predict(
        city[1].with_columns(
            duration_s=pl.when(arrives_later).then(3 * pl.col("duration_s")).otherwise("duration_s"),
            vehicle_type=pl.when(leaves_later).then(pl.lit("bus")).otherwise("vehicle_type"),
        )
    )
    assert changed.filter(~leaves_later)["river", "lightgbm"].equals(answers.filter(~leaves_later)["river", "lightgbm"])


def test_the_tree_follows_a_change_at_once_and_lightgbm_after_local_midnight(city, predict):
    trips = city[1].with_columns(driver_id=pl.lit(None, pl.String))  # drivers' recent errors would give the change away
    slower = pl.when(TESTED, vehicle_type="car").then(1.6).otherwise(1)
    answers, changed = predict(trips), predict(trips.with_columns(pl.col("duration_s") * slower))
    rises = changed.with_columns(changed[peer] / answers[peer] for peer in ("river", "lightgbm"))

    def rise(start, peer):
        hours = pl.col("depart").is_between(start, start + 6 * 3600, "left")
        return rises.filter(hours, vehicle_type="car")[peer].median()

    assert rise(MIDNIGHT - 6 * 3600, "lightgbm") < 1.04 < rise(MIDNIGHT - 6 * 3600, "river")
    assert rise(MIDNIGHT, "lightgbm") > 1.1


def test_answers_follow_the_rows(city, predict, answers):
    again = predict(city[1].sample(fraction=1, shuffle=True, seed=0))
    assert again.sort("trip_id")["river", "lightgbm"].equals(answers.sort("trip_id")["river", "lightgbm"])


@pytest.mark.parametrize("count", [0, 1, 20])
def test_without_history_or_labels_the_answers_stay_near_the_link_time_sum(city, predict, count):
    unlabelled = city[1].with_columns(pl.lit(None, pl.String).alias(name) for name in ("driver_id", "weather"))
    answers = predict(unlabelled.filter(TESTED).head(count))
    assert len(answers) == count
    assert np.allclose(answers["lightgbm"], answers["link_sum_s"])
    assert np.allclose(answers["river"], answers["link_sum_s"], rtol=0.1)


def test_without_lightgbm_the_error_says_what_to_install(city, predict, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(DsetaError, match=r"\.\[compare\]"):
        predict(city[1])
