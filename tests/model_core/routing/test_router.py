"""The way between two points."""

from dataclasses import replace
from functools import reduce

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from dseta.model_core.matching.snapping import places_at
from dseta.model_core.releases.release import Estimator
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.roads.line_graph import Turn, line_graph
from dseta.model_core.routing.questions import between_points
from dseta.model_core.routing.router import HASTE, U_TURN_S, neighbours_first, quickest
from dseta.model_core.traffic.entries import feed_entries
from dseta.model_core.validation import events_of, network_of
from dseta.model_core.validation.queries import parse_queries
from dseta.serving.predictor import Served
from tests.support.roads import START, grid, grid_streets, link, link_table, route
from tests.support.untrained import UTC, answers, between, untrained
from tests.support.updates import sample_updates


def way(snapshot, *ends, **more):
    routes, errors = parse_queries([between(*ends, **more)], snapshot.network, UTC, START)
    assert not errors
    found = between_points(routes, snapshot.traffic, snapshot.release.profile)
    return snapshot.network.links["link_id"].gather(found.links).to_list()


def one_way(*closed):
    return network_of(link_table(grid_streets()).filter(~pl.col("link_id").is_in(closed)))


def seconds_of_moves(snapshot, profile, time):
    network, moves = snapshot.network, line_graph(snapshot.network)
    links, slot = np.arange(len(network), dtype=np.int32), snapshot.traffic.calendar.week_slots(np.array([time], float))
    pace = profile.paces(network, links, slot.repeat(len(links)))[1] - profile.trip_curve[slot]
    turn_s = profile.turn_s[moves.turn] + U_TURN_S * (moves.turn == Turn.U_TURN)
    move_s = (network.length_m * np.exp(pace))[moves.source] + turn_s
    return csr_array((move_s, (moves.source, moves.target)), (len(links), len(links)))


@pytest.mark.parametrize("hour", [3, 8, 17])
def test_its_ways_are_drivable_and_nearly_as_quick_as_dijkstras(hour):
    updates = sample_updates()[0]
    snapshot = reduce(Snapshot.apply, updates[1:], Snapshot.of(updates[0]))
    profile, links = snapshot.release.profiles.driven, np.arange(len(snapshot.network), dtype=np.int32)
    depart = np.full(300, snapshot.clock + (14 + hour) * 3600.0)
    graph = seconds_of_moves(snapshot, profile, depart[0])

    first, last = np.random.default_rng(hour).permuted(np.tile(links[1:], (300, 1)), axis=1)[:, :2].T.copy()
    ways = quickest(snapshot.traffic, profile, places_at(first, 0), places_at(last, 0), depart)
    steps = [graph[each[:-1], each[1:]] for each in np.split(ways.links, ways.offsets[1:-1])]
    assert all(each.all() for each in steps)
    slower = np.array([each.sum() for each in steps]) / dijkstra(graph)[first, last]
    assert 0.9999 < slower.min() <= slower.mean() < 1.01
    assert slower.max() < 1.1 * HASTE


@pytest.mark.parametrize(("origins", "ends"), [(3, 40), (40, 3), (8, 8), (75, 20)])
def test_the_ways_to_all_ends_are_as_quick_as_dijkstras_and_missing_where_those_are(origins, ends):
    far_town = [((a[0] + 9000, a[1]), (b[0] + 9000, b[1])) for a, b in grid_streets(14)]
    streets = link_table([*grid_streets(20), *far_town]).sample(fraction=0.8, seed=0)
    snapshot, random = untrained(network := network_of(streets)), np.random.default_rng(origins)
    profile = replace(snapshot.release.profile, delay_s=random.exponential(20, len(network)).astype(np.float32))
    first, last = np.split(random.permutation(np.arange(1, len(network)))[: origins + ends], [origins])
    first, depart = first[neighbours_first(network, profile, places_at(first, 0))], np.full(origins, float(START))
    ways = quickest(snapshot.traffic, profile, places_at(first, 0), places_at(last, 0), depart, to_all=True)

    graph = seconds_of_moves(snapshot, profile, START)
    least_s = dijkstra(graph, indices=first)[:, last].ravel()
    found = [each for each in np.split(ways.links, ways.offsets[1:-1]) if len(each)]
    pairs = [(a, b) for a in first for b in last]
    assert [(way[0], way[-1]) for way in found] == [p for p, s in zip(pairs, least_s, strict=True) if s < np.inf]
    assert 0 < len(found) < len(pairs)
    steps = [graph[way[:-1], way[1:]] for way in found]
    assert all(each.all() for each in steps)
    slower = np.array([each.sum() for each in steps]) / least_s[least_s < np.inf]
    assert 0.9999 < slower.min() <= slower.mean() < 1.01
    assert slower.max() < 1.1 * HASTE


def test_it_starts_and_ends_within_links():
    (answer,) = answers(untrained(grid()), between((50, 5), (930, -5)))
    assert (answer["distance_m"], answer["matched_share"]) == (pytest.approx(880, abs=1), 1)


def test_it_goes_round_a_one_way_street():
    snapshot = untrained(one_way(link((400, 0), (600, 0))))
    there, back = answers(snapshot, between((300, 0), (700, 0)), between((700, 0), (300, 0)))
    assert [there["distance_m"], back["distance_m"]] == pytest.approx([800, 400], abs=1)


def test_it_makes_no_banned_turn():
    east, north = link((200, 400), (400, 400)), link((400, 400), (400, 600))
    assert way(untrained(grid()), (350, 400), (400, 450), heading=90) == [east, north]
    found = way(untrained(grid(banned={east: north})), (350, 400), (400, 450), heading=90)
    assert found[0] == east
    assert found[1] != north


@pytest.mark.parametrize(("heading", "first"), [(90, ((400, 400), (600, 400))), (270, ((600, 400), (400, 400)))])
def test_a_heading_picks_the_side_of_the_street(heading, first):
    assert way(untrained(grid()), (500, 400), (1500, 400), heading=heading)[0] == link(*first)


def test_a_pickup_is_not_put_on_a_motorway_overhead_unless_the_heading_says_so():
    motorway = link_table([((0, 0), (2000, 2000))]).with_columns(road_class=pl.lit("motorway"))
    snapshot = untrained(network_of(pl.concat([link_table(grid_streets()), motorway], how="diagonal")))
    assert way(snapshot, (410, 410), (1800, 2000))[0] not in motorway["link_id"]
    assert way(snapshot, (500, 500), (1800, 2000), heading=45)[0] == link((0, 0), (2000, 2000))


def test_a_point_on_an_island_is_moved_to_the_connected_roads():
    assert way(untrained(grid(((450, 440), (550, 440)))), (500, 440), (900, 400)) == route((400, 400), (1000, 400))


def test_it_avoids_a_jam_while_that_lasts():
    snapshot, straight = untrained(network := grid()), route((0, 400), (1400, 400))
    slots = pl.DataFrame({"slot_start": START - 300 * np.arange(2, 6), "speed_kmh": 2, "flow": 9})
    jam = events_of(network, UTC, None, slots.join(pl.DataFrame({"link_id": straight[2:5]}), how="cross")).readings
    entries = feed_entries(snapshot.traffic, jam, snapshot.release.profile)
    jammed = replace(snapshot, traffic=snapshot.traffic.extended(entries, 0))
    assert way(snapshot, (100, 400), (1300, 400)) == straight  # whose costs the next search must not reuse
    assert not set(way(jammed, (100, 400), (1300, 400))) & set(straight[2:5])
    assert way(jammed, (100, 400), (1300, 400), depart=START + 7200) == straight


def test_it_follows_the_link_times_of_a_new_model():
    snapshot, straight = untrained(network := grid()), route((0, 400), (1400, 400))
    assert way(snapshot, (100, 400), (1300, 400)) == straight
    (profile, model), slow = (
        snapshot.release.estimators[0],
        network.links["link_id"].is_in(straight[2:5]).fill_null(False),
    )
    learned = Estimator(replace(profile, delay_s=np.float32(200) * slow.to_numpy()), model)
    later = replace(snapshot, release=replace(snapshot.release, estimators=(learned,)))
    assert not set(way(later, (100, 400), (1300, 400))) & set(straight[2:5])


def test_a_driver_who_is_there_already_needs_no_time():
    (answer,) = answers(untrained(grid()), between((500, 400), (500, 400)))
    assert (answer["distance_m"], answer["eta_s"]) == (0, 1)


GOOD = between((100, 0), (900, 0))


@pytest.mark.parametrize(
    ("change", "field", "reason"),
    [
        (between((100, 0), (9000, 0)), "destination", "lies over 960 m from any road"),
        ({"origin": GOOD["origin"][::-1]}, "origin", "look swapped"),
        ({"origin": None}, "origin", "is missing"),
        ({"destination": [*GOOD["origin"], 12.0]}, "destination", "must be [lon, lat]"),
        ({"heading": 400}, "heading", "must be from"),
        ({"as_driven": True}, "as_driven", "needs a route"),
        (between((100, 0), (5100, 0)), "destination", "cannot be reached"),
    ],
)
def test_a_bad_point_is_an_error_of_its_query_alone(change, field, reason):
    far_town = [((a[0] + 5000, a[1]), (b[0] + 5000, b[1])) for a, b in grid_streets(6)]
    snapshot = untrained(grid(*far_town))
    before, bad, after = answers(snapshot, GOOD, GOOD | change, GOOD)
    assert before == after == pytest.approx(answers(snapshot, GOOD)[0])
    assert bad["error"]["field"] == field
    assert reason in bad["error"]["reason"]
    table = Served(snapshot, np.inf).answerer().answer_table(pa.Table.from_pylist([GOOD | change, GOOD]))
    assert table["error"].to_pylist() == [bad["error"], None]


def test_two_points_need_a_network_with_geometry():
    snapshot = untrained(network_of(link_table(grid_streets(3)).drop("geometry")))
    answer, other = answers(snapshot, GOOD, {"links": route((0, 0), (400, 0))})
    assert other["distance_m"] == 400
    assert answer["error"] == {"field": "origin", "reason": "needs a network with geometry"}


def test_beside_a_route_an_origin_may_be_anything():
    snapshot, links = untrained(grid()), {"links": route((0, 0), (600, 0))}
    more = {"origin": "The airport", "destination": 7, "heading": "north"}
    assert answers(snapshot, links | more) == answers(snapshot, links)
    trips = pl.DataFrame([links | more | {"trip_id": "t", "depart": START, "duration_s": 90}])
    assert len(events_of(snapshot.network, UTC, trips).trips) == 1
