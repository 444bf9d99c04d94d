"""The examples that a trip gives."""

import polars as pl
import pytest

from dseta.model_core.events.fields import END
from dseta.model_core.events.records import Question, Routes
from dseta.model_core.routing.questions import Logged, examples_of
from dseta.model_core.traffic.profile_fit import with_lines
from dseta.model_core.validation import events_of
from tests.support.roads import START, grid, route
from tests.support.untrained import UTC, between, untrained

STRAIGHT = route((0, 400), (1400, 400))
DETOUR = route((0, 400), (200, 400), (200, 800), (1200, 800), (1200, 400), (1400, 400))
ROUND_TRIP = route((0, 400), (2000, 400), (2000, 600), (0, 600))


@pytest.fixture(scope="module")
def snapshot():
    return untrained(grid())


def trips_of(snapshot, *trips):
    rows = [{"trip_id": at, "depart": START + 60 * at, "duration_s": 600} | trip for at, trip in enumerate(trips)]
    events = events_of(snapshot.network, UTC, pl.DataFrame(rows))
    assert not events.rejects
    return events.trips


def taught(snapshot, trip, profile=None):
    """The routes of each question, over enough trips that some teach both of those that are asked beforehand."""
    trips = trips_of(snapshot, *[trip] * 30)
    examples = examples_of(trips, None, snapshot.traffic, profile or snapshot.release.profile)
    ids = snapshot.network.links["link_id"]
    found = examples["question", "links"].unique().rows()
    assert len(dict(found)) == len(found)
    return {Question(question): ids.gather(links).to_list() for question, links in found}


def test_a_logged_plan_is_taught_as_it_was_and_the_route_driven_only_as_such(snapshot):
    plan = route((0, 400), (200, 400), (200, 200), (1200, 200), (1200, 400), (1400, 400))
    found = taught(snapshot, {"links": DETOUR, "planned_links": plan, "start_offset_m": 50, "end_offset_m": 150})
    assert found == {Question.PLANNED: plan, Question.POINTS: STRAIGHT, Question.DRIVEN: DETOUR}


def test_without_a_plan_the_routers_way_stands_in(snapshot):
    assert taught(snapshot, {"links": DETOUR})[Question.PLANNED] == STRAIGHT


def test_two_points_teach_nothing_as_driven(snapshot):
    assert taught(snapshot, between((50, 400), (1350, 400))) == {Question.PLANNED: STRAIGHT, Question.POINTS: STRAIGHT}


def test_a_round_trip_is_not_taken_for_a_detour(snapshot):
    assert taught(snapshot, {"links": ROUND_TRIP}) == {Question.DRIVEN: ROUND_TRIP, Question.PLANNED: ROUND_TRIP}
    trips = trips_of(snapshot, {"links": ROUND_TRIP})
    assert not examples_of(trips, None, snapshot.traffic, snapshot.release.profile)["asked"].any()


def test_a_plan_does_not_give_away_that_the_driver_arrived_from_the_other_side(snapshot):
    u_turn = {"links": [*STRAIGHT, *route((1400, 400), (1200, 400))], "end_offset_m": 50}
    trips = trips_of(
        snapshot, *({"planned_links": STRAIGHT} | each for each in (u_turn, {"links": STRAIGHT, "end_offset_m": 150}))
    )
    assert Logged.of(trips, snapshot.network).plans.numbers[:, END] == pytest.approx([150, 150], abs=0.1)


@pytest.mark.parametrize("known", [{"links": STRAIGHT}, {"planned_links": STRAIGHT}, between((0, 400), (1400, 400))])
def test_a_trip_faster_than_any_vehicle_is_rejected_whatever_is_known_of_its_route(snapshot, known):
    trip = pl.DataFrame([{"trip_id": 1, "depart": START, "duration_s": 5} | known])
    assert [reject.field for reject in events_of(snapshot.network, UTC, trip).rejects] == ["duration_s"]


def test_a_fixed_line_is_its_own_plan(snapshot):
    profile = with_lines(snapshot.release.profile, Routes.of(trips_of(snapshot, *[{"links": DETOUR}] * 3)))
    assert taught(snapshot, {"links": DETOUR}, profile)[Question.PLANNED] == DETOUR
