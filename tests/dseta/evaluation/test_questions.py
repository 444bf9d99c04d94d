"""Each kind of fleet gets unbiased answers to the question that it asks."""

from dataclasses import replace
from datetime import datetime, time

import numpy as np
import polars as pl
import pytest
from rich.progress import Progress

from dseta.evaluation.backtest import backtest
from dseta.model_core.events.records import Question
from dseta.model_core.settings import LearningSettings
from dseta.model_core.validation import events_of, network_of
from dseta.simulator import Scenario, simulate
from tests.support.updates import ZONE

CALM = Scenario(links=300, days=5, trips_per_day=900, test_day=4, route_links=10, feed_coverage=0, rain_share=0)
TESTED = pl.col("depart") >= CALM.time_of(CALM.test_day)


def scored(city, trips, ask=None):
    network, settings = network_of(city.network), LearningSettings(model="wide-deep", ask=ask)
    events = events_of(network, ZONE, trips.filter(pl.col("depart") < CALM.time_of(CALM.test_day, 22)))
    start = datetime.combine(CALM.test_from, time())
    result = backtest(network, ZONE, events, start, settings, Progress(disable=True)).result
    assert result.rejected == result.unanswered == 0
    return result.trips


def bias(trips):
    return (trips["eta_s"] / trips["duration_s"]).median() - 1


@pytest.mark.parametrize("ask", ["driven", "planned"])
def test_buses_on_winding_lines(ask):
    city = simulate(replace(CALM, lines=8), seed=0)
    assert abs(bias(scored(city, city.trips, ask))) < 0.03


def test_plans_are_timed_well_where_none_was_ever_logged():
    city = simulate(replace(CALM, plans=True), seed=0)
    assert 0.15 < (city.trips["links"] != city.trips["planned_links"]).mean() < 0.4
    trips = scored(city, city.trips.with_columns(pl.when(TESTED).then("planned_links").alias("planned_links")))
    assert abs(bias(trips)) < 0.025
    assert (trips["duration_s"] > trips["p90_s"]).mean() < 0.13


def test_a_city_with_only_two_points_learns_nearly_as_well_as_one_with_routes():
    city = simulate(CALM, seed=0)
    points, routes = scored(city, city.between_points().trips), scored(city, city.trips, "driven")
    assert set(points["question"]) == {Question.POINTS}
    assert abs(bias(points)) < 0.03
    own, best = (np.abs(trips["eta_s"] - trips["duration_s"]).mean() for trips in (points, routes))
    assert own < 1.15 * best
