"""One set of checks, on every kind of model."""

from dataclasses import replace

import numpy as np
import pytest

from dseta.model_core.accuracy.calibration import Calibration
from dseta.model_core.arrays import nest
from dseta.model_core.events.records import Routes
from dseta.model_core.models.batch import batches_of
from dseta.model_core.models.dagrn import PublishedDagrn
from dseta.model_core.models.weights import clone, new_model
from dseta.model_core.releases.release import Estimator, Release
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.settings import KINDS
from dseta.model_core.traffic.inputs import Inputs
from dseta.model_core.traffic.live import LiveTraffic
from dseta.model_core.traffic.profile import Profile
from dseta.model_core.training import guard, selection, stages, tensors
from dseta.model_core.training.optimizer import fit
from dseta.simulator import TINY
from tests.support.engines import same_weights

learning = pytest.mark.parametrize("model", [kind for kind in KINDS if kind != "link-sum"], indirect=True)


@pytest.fixture(scope="module")
def trained():
    return {}


@pytest.fixture(params=KINDS)
def model(request, context, trained, monkeypatch):
    monkeypatch.setattr(PublishedDagrn, "spec", replace(PublishedDagrn.spec, most_epochs=3))
    if request.param not in trained:
        trained[request.param] = selection.first_model(context, request.param)
    return trained[request.param]


@pytest.fixture
def snapshot(context, model):
    release = Release("v", context.time, (Estimator(Profile.blank(context.network), model),))
    return Snapshot(release, LiveTraffic.empty(context.network, context.calendar), Calibration(), context.time)


@pytest.fixture
def routes(context):
    routes = Routes.of(context.holdout(500))
    return replace(routes, depart=np.full(len(routes), context.time))


def test_answers_are_finite_and_in_order(snapshot, routes):
    eta, p10, p90 = snapshot.predict(routes).T[:3]
    assert ((p10 > 0) & (p10 < eta) & (eta < p90) & np.isfinite(p90)).all()


def test_the_cached_path_agrees_with_the_direct_one(snapshot, routes):
    assert snapshot.warmed(snapshot.clock).predict(routes) == pytest.approx(snapshot.predict(routes), rel=1e-4)


def test_a_table_does_not_depend_on_the_turns_that_it_was_encoded_in(snapshot, monkeypatch):
    whole = snapshot.warmed(snapshot.clock)
    monkeypatch.setattr("dseta.model_core.releases.snapshot.LINKS_TO_ENCODE", 37)
    in_chunks = snapshot.warmed(snapshot.clock)
    np.testing.assert_allclose(in_chunks.table.rows, whole.table.rows, rtol=1e-5, atol=1e-5)


def test_a_large_batch_is_answered_in_runs_of_a_bounded_number_of_routes(snapshot, routes, monkeypatch):
    warm, sizes, combine = snapshot.warmed(snapshot.clock), [], Snapshot._time
    whole = warm.predict(routes)
    monkeypatch.setattr("dseta.model_core.releases.snapshot.ROUTES_TO_COMBINE", 4)
    monkeypatch.setattr(Snapshot, "_time", lambda *given: sizes.append(len(given[1])) or combine(*given))
    assert warm.predict(routes) == pytest.approx(whole, rel=1e-4)
    assert len(routes) == sum(sizes) <= 5 * len(sizes)


def test_an_answer_does_not_depend_on_the_rest_of_the_batch(snapshot, routes):
    alone = [snapshot.predict(routes.take(np.array([row])))[0] for row in range(5)]
    assert snapshot.predict(routes)[:5] == pytest.approx(np.array(alone), rel=1e-4)


def test_a_published_release_answers_the_same(snapshot, routes, tmp_path):
    (tmp_path / "model").write_bytes(snapshot.checkpoint_payload())
    assert np.array_equal(Snapshot.load(tmp_path / "model").predict(routes), snapshot.predict(routes))


@learning
@pytest.mark.parametrize("kernels", [True, False], ids=["as on a CPU", "as on a GPU"])
def test_training_sees_the_answers_that_a_worker_gives(context, model, kernels, monkeypatch):
    monkeypatch.setattr(tensors, "has_kernel", lambda _: kernels)
    batch = batches_of(context.network, context.calendar, Inputs.of(context.holdout(500)), model.features)
    assert tensors.on_torch(model)(*map(tensors.on_torch, batch)).numpy() == pytest.approx(model(*batch), abs=1e-4)


@learning
def test_training_lowers_the_error(context, model):
    untrained, holdout = new_model(model.kind, context.network), context.holdout(2000)
    assert (
        guard.errors_s(model, holdout, context.calendar).mean()
        < guard.errors_s(untrained, holdout, context.calendar).mean()
    )


@learning
def test_an_hourly_update_moves_the_deep_module_alone(context, model):
    before, after = clone(model), stages.hourly(replace(context, time=TINY.time_of(1, 9)), model)
    moved = {name for name, weight in after.weights().items() if not np.array_equal(weight, before.weights()[name])}
    assert moved == {name for name, _ in model.weights().items() if name.startswith("deep.")}
    assert same_weights(model, before)


@learning
def test_a_night_repeats_exactly_and_leaves_its_teacher_alone(context, model):
    before, (first, second) = clone(model), (stages.nightly(context, model) for _ in range(2))
    assert same_weights(first, second)
    assert same_weights(model, before)
    assert not same_weights(first, model)


@learning
def test_a_route_of_7000_links_trains_and_predicts(context, model, snapshot):
    trip = context.holdout(500)[:1]
    trip = trip.with_columns(nest("links", np.resize(Routes.of(trip).links, 7000), np.array([0, 7000])))
    trip = trip.with_columns(snapshot.inputs(Routes.of(trip)).columns())
    (batch,), own = context.shuffled(trip, 1, context.random()), clone(model)
    fit(own, [batch], trips=2, scale=1)
    assert not same_weights(own, model)
    assert all(np.isfinite(weight).all() for weight in own.weights().values())
    assert np.isfinite(snapshot.answer(Inputs.of(trip))).all()
