import pytest
from hypothesis import given
from hypothesis import strategies as st

from dseta.model_core.validation import network_of
from tests.support.roads import grid, grid_streets, link_table, route
from tests.support.untrained import answers, between, untrained

STRAIGHT = route((0, 400), (2000, 400))


@pytest.fixture(scope="module")
def snapshot():
    return untrained(grid())


@pytest.mark.parametrize("as_driven", [False, True])
@given(fates=st.lists(st.sampled_from(["kept", "kept", "skipped", "unknown"]), min_size=8, max_size=8))
def test_a_hole_is_routed_across_and_the_answer_says_how_much_was_given(snapshot, as_driven, fates):
    fates = dict(zip(STRAIGHT, ["kept", *fates, "kept"], strict=True))
    links = [link if fate == "kept" else "?" for link, fate in fates.items() if fate != "skipped"]
    whole, holed = answers(snapshot, *({"links": each, "as_driven": as_driven} for each in (STRAIGHT, links)))
    if 2 * links.count("?") > len(links):
        assert "mostly links that the network lacks" in holed["error"]["reason"]
    else:
        assert holed == pytest.approx(whole | {"matched_share": [*fates.values()].count("kept") / 10})


def test_a_hole_that_no_road_crosses_still_costs_its_distance():
    east = [((a[0] + 3000, a[1]), (b[0] + 3000, b[1])) for a, b in grid_streets(6)]
    snapshot = untrained(network_of(link_table([*grid_streets(6), *east])))
    (answer,) = answers(snapshot, {"links": route((0, 0), (200, 0)) + route((3000, 0), (3200, 0))})
    assert 3200 <= answer["distance_m"] < 4500
    assert answer["matched_share"] == pytest.approx(400 / answer["distance_m"], abs=1e-4)


def test_a_mixed_batch_answers_as_its_queries_do_alone(snapshot):
    queries = [{"links": STRAIGHT[::3]}, between((0, 0), (900, 800)), {"links": STRAIGHT, "as_driven": True}, {}]
    assert answers(snapshot, *queries)[:3] == [pytest.approx(answers(snapshot, each)[0]) for each in queries[:3]]


def test_a_link_that_is_repeated_where_two_legs_meet_counts_once(snapshot):
    assert answers(snapshot, {"links": STRAIGHT[:5] + STRAIGHT[4:]}) == answers(snapshot, {"links": STRAIGHT})
