"""The stages, the guard and the cross-fit, on the tiny city's stored days."""

import numpy as np
import polars as pl
import pytest

from dseta.model_core.events.calendar import weekday
from dseta.model_core.events.records import Routes
from dseta.model_core.models.weights import clone, fork, weights_of
from dseta.model_core.roads.route_shape import shape_of
from dseta.model_core.traffic.inputs import Inputs, link_time_sum
from dseta.model_core.traffic.live import LiveTraffic
from dseta.model_core.training import guard, stages
from dseta.model_core.training.context import TrainingContext, held_out
from dseta.model_core.training.cross_fit import fit_profiles
from dseta.simulator import TINY
from tests.support.engines import between, open_engine, same_weights
from tests.support.updates import tiny_city

START = TINY.time_of(2)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with open_engine(tmp_path_factory.mktemp("store")) as (engine, _):
        engine.ingest(between(tiny_city()[2], stop=START))
        engine.run_until(START)
        yield engine


@pytest.fixture
def model(engine):
    return engine.snapshot().release.model


@pytest.fixture
def taught(monkeypatch):
    """The frames that training is given, in order."""
    frames, batches = [], TrainingContext.shuffled
    monkeypatch.setattr(
        TrainingContext, "shuffled", lambda self, trips, *rest: frames.append(trips) or batches(self, trips, *rest)
    )
    return frames


def test_an_hourly_update_leaves_all_but_the_deep_module_bit_identical(engine, model):
    before = clone(model)
    after = stages.hourly(engine.context("hourly", TINY.time_of(1, 9)), model)
    moved = {name for name, weight in after.weights().items() if not np.array_equal(weight, before.weights()[name])}
    assert moved == {name for name, _ in model.weights().items() if name.startswith("deep.")}
    assert same_weights(model, before)


def test_an_hourly_change_holds_only_the_links_that_were_driven(engine, model):
    context = engine.context("hourly", TINY.time_of(1, 4))
    change = weights_of(stages.hourly(context, model), since=model)
    assert set(change["deep.link.weight.keys"]) <= set(Routes.of(stages.last_hour(context)).links)


def test_the_hours_share_out_the_trips_and_none_favours_the_quick(engine):
    hours = [stages.last_hour(engine.context("hourly", end)) for end in TINY.time_of(1, 6) + 3600 * np.arange(8)]
    trips = pl.concat([hour.with_columns(hour=at) for at, hour in enumerate(hours)])
    assert trips["trip_id", "question"].is_unique().all()
    assert (trips["depart"] + 2 * trips["link_sum_s"] <= TINY.time_of(1, 6) + 3600 * trips["hour"]).all()
    assert not held_out(trips).any()


def test_a_busy_citys_buffers_mix_its_hours_and_teach_each_trip_once(engine, taught, monkeypatch):
    for module in ("history", "context"):  # an hour alone now fills a buffer
        monkeypatch.setattr(f"dseta.model_core.training.{module}.BUFFER_TRIPS", 50)
    context = engine.context("nightly", START)
    withheld = context.segments[-5:]
    list(context.replay([context.segments], withheld))
    assert sorted(pl.concat(taught)["trip_id"]) == sorted(context.trips(context.segments, withheld)["trip_id"])
    assert max(map(len, taught)) < 75
    assert min((frame["time"] // 3600).n_unique() for frame in taught) >= 10


def test_a_night_replays_the_coming_weekday_last(engine, model, taught):
    night = TINY.time_of(7)  # the same weekday as the first day
    stages.nightly(engine.context("nightly", night), model)
    weekdays = [{weekday(day) for day in engine.calendar.days(frame["time"].to_numpy() - 1)} for frame in taught]
    assert weekdays == [{1}, {0}]


def test_a_night_does_not_see_the_last_days_held_out_trips(engine, model, taught):
    stages.nightly(engine.context("nightly", START), model)
    trips = pl.concat(taught)
    assert trips.filter(held_out(trips))["time"].max() <= TINY.time_of(1)


def test_distillation_holds_a_night_close_to_the_last(engine, model):
    context, last = engine.context("nightly", START), clone(model)
    last.output.bias[0] += 0.5  # so that the trips pull away from it
    inputs = Inputs.of(context.holdout(1000))

    def distance(distillation):
        before, after = (
            each.answer(inputs, engine.calendar) for each in (last, stages.nightly(context, last, distillation))
        )
        return abs(after - before)[:, 0].mean()

    assert distance(20) < distance(0) / 2


def test_the_guard_refuses_a_small_move_that_wrecks_the_answers(engine, model):
    holdout, wrecked = engine.context("nightly", START).holdout(1000), fork(model)
    wrecked.deep.output.bias += 0.8
    assert guard.clearly_worse(model, model, holdout, engine.calendar) is None
    assert "held-out trips" in guard.clearly_worse(wrecked, model, holdout, engine.calendar)


def test_stored_history_is_no_easier_than_trips_that_the_profile_never_saw(engine):
    context = engine.context("initial", START)
    trips, network = context.trips(context.segments), engine.network
    routes = Routes.of(trips)
    shape = shape_of(routes, network)

    def error(profile):
        inputs = LiveTraffic.empty(network, engine.calendar).inputs(profile, routes, shape)
        return abs(link_time_sum(network, inputs, shape.share) - trips["duration_s"].to_numpy()).mean()

    (fitted,) = fit_profiles(context, 1)
    in_sample, untrained = error(fitted), error(fitted.blank(network))
    assert in_sample < (trips["link_sum_s"] - trips["duration_s"]).abs().mean() < untrained
