"""One set of checks, on every kind of model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dseta.simulator import TINY
from model_core.arrays import nest
from model_core.calibration import Calibration
from model_core.models.dagrn import PublishedDagrn
from model_core.models.weights import KINDS, clone, new_model
from model_core.pacing import Pace
from model_core.records import Routes
from model_core.release import Release
from model_core.snapshot import Snapshot
from model_core.traffic.inputs import Inputs
from model_core.traffic.live import Traffic
from model_core.traffic.profile import Profile
from model_core.training import guard, selection, stages
from tests.support.engines import same_weights

learning = pytest.mark.parametrize("model", [kind for kind in KINDS if kind != "link-sum"], indirect=True)


@pytest.fixture(scope="module")
def trained():
    return {}


@pytest.fixture(params=KINDS)
def model(request, course, trained, monkeypatch):
    monkeypatch.setattr(PublishedDagrn, "recipe", replace(PublishedDagrn.recipe, most_epochs=3))
    if request.param not in trained:
        trained[request.param] = selection.first_model(course, request.param)
    return trained[request.param]


@pytest.fixture
def snapshot(course, model):
    release = Release("v", course.time, Profile.blank(course.network), model)
    return Snapshot(release, Traffic.empty(course.network, course.calendar), Calibration(), course.time)


@pytest.fixture
def routes(course):
    routes = Routes.of(course.exam(500))
    return replace(routes, depart=np.full(len(routes), course.time))


def test_answers_are_finite_and_in_order(snapshot, routes):
    eta, p10, p90 = snapshot.predict(routes).T
    assert ((p10 > 0) & (p10 < eta) & (eta < p90) & np.isfinite(p90)).all()


def test_the_cached_path_agrees_with_the_direct_one(snapshot, routes):
    assert snapshot.warmed(snapshot.clock).predict(routes) == pytest.approx(snapshot.predict(routes), rel=1e-4)


def test_a_table_does_not_depend_on_the_turns_that_it_was_encoded_in(snapshot):
    whole, in_turns = snapshot.warmed(snapshot.clock), snapshot.warmed(snapshot.clock, Pace(37, rest=0))
    torch.testing.assert_close(in_turns.table.rows, whole.table.rows)


def test_a_large_batch_is_answered_in_runs_of_a_bounded_number_of_routes(snapshot, routes, monkeypatch):
    warm, sizes, combine = snapshot.warmed(snapshot.clock), [], Snapshot._combine
    whole = warm.predict(routes)
    monkeypatch.setattr("model_core.snapshot.ROUTES_TO_COMBINE", 4)
    monkeypatch.setattr(Snapshot, "_combine", lambda *given: sizes.append(len(given[-1])) or combine(*given))
    assert warm.predict(routes) == pytest.approx(whole, rel=1e-4)
    assert len(routes) == sum(sizes) <= 5 * len(sizes)


def test_an_answer_does_not_depend_on_the_rest_of_the_batch(snapshot, routes):
    alone = [snapshot.predict(routes.take(np.array([row])))[0] for row in range(5)]
    assert snapshot.predict(routes)[:5] == pytest.approx(np.array(alone), rel=1e-4)


def test_a_published_release_answers_the_same(snapshot, routes, tmp_path):
    (tmp_path / "model").write_bytes(snapshot.base_payload())
    assert np.array_equal(Snapshot.load(tmp_path / "model").predict(routes), snapshot.predict(routes))


@learning
def test_training_lowers_the_error(course, model):
    untrained, exam = new_model(model.kind, course.network), course.exam(2000)
    assert guard.errors_s(model, exam, course.calendar).mean() < guard.errors_s(untrained, exam, course.calendar).mean()


@learning
def test_an_hourly_update_moves_the_deep_module_alone(course, model):
    before, after = clone(model), stages.hourly(replace(course, time=TINY.time_of(1, 9)), model)
    moved = {name for name, weight in after.named_parameters() if not torch.equal(weight, before.get_parameter(name))}
    assert moved == {name for name, _ in model.named_parameters() if name.startswith("deep.")}
    assert same_weights(model, before)


@learning
def test_a_night_repeats_exactly_and_leaves_its_teacher_alone(course, model):
    before, (first, second) = clone(model), (stages.nightly(course, model) for _ in range(2))
    assert same_weights(first, second)
    assert same_weights(model, before)
    assert not same_weights(first, model)


@learning
def test_a_route_of_7000_links_trains_and_predicts(course, model, snapshot):
    trip = course.exam(500)[:1]
    trip = trip.with_columns(nest("links", np.resize(Routes.of(trip).links, 7000), np.array([0, 7000])))
    trip = trip.with_columns(snapshot.inputs(Routes.of(trip)).columns())
    (lesson,), own = course.lessons(trip, 1, course.random()), clone(model)
    own(lesson.links, lesson.routes).sum().backward()
    assert all(weight.grad.to_dense().isfinite().all() for weight in own.parameters())
    assert np.isfinite(snapshot.answer(Inputs.of(trip))).all()
