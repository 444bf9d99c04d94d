from datetime import UTC

import numpy as np
import polars as pl
import pytest

from dseta.model_core.errors import QueryError
from dseta.model_core.events.fields import END, START
from dseta.model_core.events.records import Routes
from dseta.model_core.matching.route_formats import route_of
from dseta.model_core.validation import events_of
from dseta.model_core.validation.links import network_of
from dseta.model_core.validation.queries import parse_queries
from tests.support.roads import degrees, drive, grid, link, link_table, polyline_of, route

NETWORK = grid(((0, 0), (0, -300)))
CORNERS = [(50, 0), (400, 0), (400, 600), (280, 600)]
EXPECTED = (route((0, 0), (400, 0), (400, 600), (200, 600)), pytest.approx(50, abs=1.5), pytest.approx(120, abs=1.5))


def ask(network=NETWORK, **query):
    rows, start_m, end_m = route_of(query, network)
    return network.links["link_id"].gather(rows).to_list(), start_m, end_m


def line(points):
    return {"type": "LineString", "coordinates": degrees(points).tolist()}


def test_dicts_tables_and_trips_resolve_a_route_alike_and_given_offsets_win():
    forms = [
        {"links": EXPECTED[0], "polyline": "not read"},
        {"links": [], "polyline": polyline_of(degrees(CORNERS), 6), "end_offset_m": np.nan},
        {"geojson": line(CORNERS), "start_offset_m": 7.0},
    ]
    table = pl.DataFrame(forms).to_arrow()
    timed = pl.DataFrame(table).with_columns(trip_id=pl.row_index(), depart=2e9, duration_s=200)
    trips = events_of(NETWORK, UTC, timed.with_columns(planned_polyline=pl.lit(forms[1]["polyline"]))).trips
    for routes in (*(parse_queries(each, NETWORK, UTC, 0)[0] for each in (forms, table)), Routes.of(trips)):
        assert NETWORK.links["link_id"].gather(routes.links).to_list() == EXPECTED[0] * 3
        assert routes.numbers[1:, [START, END]].tolist() == [[*EXPECTED[1:]], [7, EXPECTED[2]]]
    assert trips["planned_links"].equals(trips["links"], check_names=False)


def test_the_tests_encode_as_googles_example_does():
    points = np.array([[-120.2, 38.5], [-120.95, 40.7], [-126.453, 43.252]])
    assert polyline_of(points, 5) == "_p~iF~ps|U_ulLnnqC_mqNvxq`@"


@pytest.mark.parametrize("points", [CORNERS, drive(*CORNERS)[:, :2]], ids=["simplified", "full"])
def test_every_form_of_a_shape_gives_the_same_route(points):
    feature = {"type": "Feature", "geometry": line(points)}
    for geojson in (line(points), feature, {"type": "FeatureCollection", "features": [feature]}):
        assert ask(geojson=geojson) == EXPECTED
    for digits in (5, 6):
        assert ask(polyline=polyline_of(degrees(points), digits)) == EXPECTED


def test_a_shape_from_junction_to_junction_takes_whole_links():
    assert ask(geojson=line([(200, 0), (600, 0)])) == (route((200, 0), (600, 0)), 0, pytest.approx(200))


def test_a_shape_may_be_short_or_turn_round():
    assert ask(geojson=line([(50, 0), (60, 0)]))[0] == route((0, 0), (200, 0))
    there_and_back = [(0, 100), (0, -300), (0, 100)]
    assert ask(geojson=line(there_and_back))[0][1:3] == [link((0, 0), (0, -300)), link((0, -300), (0, 0))]


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("geojson", "LINESTRING (0 0, 1 1)", "must be a LineString"),
        ("geojson", {"type": "Point", "coordinates": [1, 2]}, "must be a LineString"),
        ("geojson", {"type": "LineString", "coordinates": [[1, 2], [None, 3]]}, "must be a LineString"),
        ("geojson", {"type": "LineString", "coordinates": [[1, 2], [3]]}, "must be a LineString"),
        ("geojson", {"type": "LineString", "coordinates": [[0, 0]] * 100_001}, "at most 100000"),
        ("geojson", {"type": "LineString", "coordinates": degrees(CORNERS)[:, ::-1].tolist()}, "swapped"),
        ("geojson", line([(50, 0), (400, 0), (400, -900)]), "does not follow"),
        ("geojson", line([(50, 0), (400, 0), (400, -900), (800, -900), (800, 0), (900, 0)]), "does not follow"),
        ("geojson", line([(50, 0), (50, 0)]), "does not follow"),
        ("polyline", 5, "must be an encoded polyline"),
        ("polyline", "not a polyline", "must be an encoded polyline"),
        ("polyline", polyline_of(degrees(CORNERS), 5)[:-1], "must be an encoded polyline"),
        ("polyline", "_p~iF~ps|U_ulLnnqC_mqNvxq`@", "off the map"),
        ("osm_nodes", [1, 2], "needs a network with that column"),
    ],
)
def test_a_bad_route_is_refused_by_name(field, value, reason):
    with pytest.raises(QueryError, match=reason) as caught:
        ask(**{field: value})
    assert caught.value.field == field


def test_a_shape_needs_geometry():
    with pytest.raises(QueryError, match="geojson needs a network with geometry"):
        ask(network_of(link_table([((0, 0), (200, 0))]).drop("geometry")), geojson=line(CORNERS))


NODES = network_of(
    pl.DataFrame(
        [("a", 1, 4, 300, "1 2 3 4"), ("back", 4, 1, 300, "4 3 2 1"), ("loop", 4, 4, 90, "4 5 6 4")],
        ["link_id", "from_node", "to_node", "length_m", "osm_nodes"],
        orient="row",
    )
)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([1, 2, 3, 4], (["a"], 0, 300)),
        ([2, 3, 3, 4, 3], (["a", "back"], 100, 100)),
        ([3, 4, 5, 6, 4, 5], (["a", "loop", "loop"], 200, 30)),
        ([99, 2, 3, 4], (["a"], 100, 300)),
        ([97, 98, 99, 1, 2, 3, 4, 3, 2, 1], ([None, "a", "back"], np.nan, 300)),
    ],
)
def test_node_ids_give_links_and_offsets(nodes, expected):
    assert ask(NODES, osm_nodes=nodes) == (expected[0], *(pytest.approx(each, nan_ok=True) for each in expected[1:]))


@pytest.mark.parametrize("nodes", ["1 2", [1], [[1, 2]], [1, None], [1, 2**70], [7, 8, 9], [1, 1]])
def test_bad_node_ids_are_refused(nodes):
    with pytest.raises(QueryError, match="osm_nodes"):
        ask(NODES, osm_nodes=nodes)
