"""Seeded properties of the queries that go beyond one route from its start."""

from datetime import datetime
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
import shapely

from dseta import QueryError
from dseta.model_core.validation.journeys import MAX_CELLS
from tests.support.updates import ZONE, tiny_city

TIMES = "eta_s", "p10_s", "p90_s"
LEVELS = [0.001, 0.02, 0.1, 0.3, 0.5, 0.9, 0.95, 0.999]


@pytest.fixture(scope="module")
def etas(run):
    return run.predictor()


@pytest.fixture(scope="module")
def now(run):
    return run.queries[0]["depart"]


@pytest.fixture(scope="module")
def points():
    trips = tiny_city()[0].between_points().trips
    return trips["origin"].sample(60, seed=0).to_list()


def line_of(query):
    shapes = dict(tiny_city()[0].network["link_id", "geometry"].rows())
    return shapely.LineString(shapely.get_coordinates(shapely.from_wkt([shapes[link] for link in query["links"]])))


def at_share(query, share):
    return list(line_of(query).interpolate(share, normalized=True).coords[0])


def refusal(etas, query):
    with pytest.raises(QueryError) as raised:
        etas.predict(query)
    return str(raised.value)


@pytest.mark.parametrize("later_s", [0, 20_000, -2000])
def test_a_cell_of_a_matrix_is_the_answer_for_its_two_points(etas, now, points, later_s):
    origins, destinations, context = points[:12], points[8:30], {"depart": now + later_s, "vehicle_type": "van"}
    matrix = etas.matrix(origins, np.array(destinations), **context)
    singles = etas.predict_batch([{"origin": a, "destination": b, **context} for a in origins for b in destinations])
    for name in (*TIMES, "distance_m"):
        expected = np.array([answer[name] for answer in singles]).reshape(12, 22)
        assert np.mean(abs(np.array(matrix[name]) - expected) / (expected + 1)) < 0.03
    assert matrix["errors"] == []


def test_a_matrix_has_no_cells_for_a_point_off_the_map_and_refuses_too_many(etas, points):
    matrix = etas.matrix([points[0], points[1][::-1]], [[0, 0], points[2]])
    assert [[cell is None for cell in row] for row in matrix["eta_s"]] == [[True, False], [True, True]]
    assert [error["field"] for error in matrix["errors"]] == ["origins[1]", "destinations[0]"]
    assert "swapped" in matrix["errors"][0]["reason"]
    for request, message in [
        ((points[:1] * 501, points[:1] * 500), f"over the limit of {MAX_CELLS:,}"),
        ((points, [[1, "2"]]), r"destinations\[0\]\[1\] is not valid: expected float, got str"),
        (([], points), "origins is not valid"),
    ]:
        with pytest.raises(QueryError, match=message):
            etas.matrix(*request)
    with pytest.raises(QueryError, match="did you mean depart"):
        etas.matrix(points, points, departure=1)


def test_leaving_at_the_answer_to_arrive_by_arrives_then(etas, run, now, points):
    pairs = [{"origin": a, "destination": b} for a, b in pairwise(points)]
    tours = [query | {"stops": [{"at": points[0], "dwell_s": 300}]} for query in pairs[:10]]
    queries = [*pairs, *tours, *({"links": query["links"]} for query in run.queries)] * 3
    arrive_by = now + np.random.default_rng(0).uniform(0, 86_400, len(queries))
    answers = etas.predict_batch([query | {"arrive_by": time} for query, time in zip(queries, arrive_by, strict=True)])
    again = etas.predict_batch([q | {"depart": answer["depart"]} for q, answer in zip(queries, answers, strict=True)])
    arrivals = np.array([first["depart"] + second["eta_s"] for first, second in zip(answers, again, strict=True)])
    assert abs(arrivals - arrive_by).max() < 15


def test_the_departure_has_the_type_of_arrive_by(etas, run):
    query, time = {"links": run.queries[0]["links"]}, datetime(2024, 10, 4, 9, tzinfo=ZONE)
    depart = etas.predict(query | {"arrive_by": time})["depart"]
    assert etas.predict(query | {"arrive_by": "2024-10-04T09:00"})["depart"] == depart.isoformat()
    assert etas.predict(query | {"arrive_by": time.timestamp()})["depart"] == depart.timestamp()


@pytest.mark.parametrize(
    "more", [{}, {"as_driven": True, "start_offset_m": 20, "end_offset_m": 30}, {"elapsed_s": 200}]
)
def test_the_time_left_falls_from_the_eta_to_nothing_and_never_rises(etas, run, more):
    for query in run.queries:
        whole = etas.predict(query | more | {"elapsed_s": None})
        marks_m = np.linspace(0, whole["distance_m"], 60)
        query = query | {"depart": query["depart"] - more.get("elapsed_s", 0)}
        answers = etas.predict_batch([query | more | {"progress_m": mark_m} for mark_m in marks_m])
        left = np.array([[answer[name] for name in TIMES] for answer in answers])
        assert left[0] == pytest.approx([whole[name] for name in TIMES], rel=1e-4)
        assert (np.diff(left[1:, 0]) <= 0).all()
        assert np.diff(left[:, 0]).min() > -0.15 * whole["eta_s"]
        assert (left[-1] == 0).all()
        assert [answer["distance_m"] for answer in answers] == pytest.approx(marks_m[::-1], abs=0.2)


def test_a_position_on_the_route_is_its_progress(etas, run):
    for query in run.queries:
        left = etas.predict(query | {"position": at_share(query, 0.6)})
        done_m = etas.predict(query)["distance_m"] - left["distance_m"]
        assert 0.4 < done_m / (done_m + left["distance_m"]) < 0.8
        assert left["eta_s"] == pytest.approx(etas.predict(query | {"progress_m": done_m})["eta_s"], abs=0.2)


def test_a_slow_start_means_a_slower_rest_but_not_as_slow(etas, run):
    query = run.queries[0] | {"position": at_share(run.queries[0], 0.5)}
    usual_s = etas.predict(query)["eta_s"]
    so_far_s = etas.predict(run.queries[0])["eta_s"] - usual_s
    on_time, slow = (
        etas.predict(query | {"elapsed_s": s, "depart": query["depart"] - s})["eta_s"] for s in (so_far_s, 2 * so_far_s)
    )
    assert on_time == pytest.approx(usual_s)
    assert 1.03 < slow / usual_s < 1.6


def test_a_vehicle_off_its_route_is_routed_anew_and_does_not_start_again(etas, run, now, points):
    query = run.queries[0]
    position = max(points, key=lambda point: line_of(query).distance(shapely.Point(point)))
    fresh = {"origin": position, "destination": at_share(query, 1), "depart": now}
    fresh |= {name: query[name] for name in ("driver_id", "vehicle_type")}
    left, new_trip = etas.predict(query | {"position": position}), etas.predict(fresh)
    assert left["distance_m"] == pytest.approx(new_trip["distance_m"], abs=1)
    assert left["eta_s"] == pytest.approx(new_trip["eta_s"], rel=0.15)
    assert 0.8 < etas.predict(fresh | {"origin": None, "position": position})["eta_s"] / new_trip["eta_s"] < 1


def test_a_round_trip_under_way_has_the_way_back_left(etas, now, points):
    home = {"position": points[1], "destination": points[0], "depart": now}
    assert etas.predict(home | {"origin": points[0]})["eta_s"] == pytest.approx(etas.predict(home)["eta_s"], rel=1e-4)


def test_each_leg_leaves_when_the_one_before_it_ends(etas, now, points):
    stops = [{"at": at, "dwell_s": 400 * number} for number, at in enumerate(points[1:6])]
    tour = etas.predict({"origin": points[0], "destination": points[6], "stops": stops, "depart": now})
    clock, widths_s = now, []
    for (origin, destination), arrival, stop in zip(
        pairwise(points), [*tour["stops"], tour], [*stops, {}], strict=False
    ):
        leg = etas.predict({"origin": origin, "destination": destination, "depart": clock})
        assert arrival["eta_s"] == pytest.approx(clock + leg["eta_s"] - now, rel=1e-4)
        assert arrival["p10_s"] < arrival["eta_s"] < arrival["p90_s"]
        clock += leg["eta_s"] + stop.get("dwell_s", 0)
        widths_s.append(leg["p90_s"] - leg["p10_s"])
    assert np.linalg.norm(widths_s) < tour["p90_s"] - tour["p10_s"] < sum(widths_s)


def test_a_dwell_adds_itself(etas, now, points):
    for origin, at, destination in zip(points, points[1:], points[2:20], strict=False):
        query = {"origin": origin, "destination": destination, "depart": now + 40_000}
        brief, longer = (etas.predict(query | {"stops": [{"at": at, "dwell_s": dwell_s}]}) for dwell_s in (0, 90))
        assert [longer[name] - brief[name] for name in TIMES] == pytest.approx([90] * 3, abs=6)
        assert longer["stops"] == brief["stops"]


def test_stops_cut_a_given_route(etas, run):
    query = max(run.queries, key=lambda each: len(each["links"])) | {"explain": True}
    first, second = ({"at": at_share(query, share)} for share in (0.3, 0.7))
    whole, tour = etas.predict(query), etas.predict(query | {"stops": [first, second]})
    assert (tour["links"], tour["distance_m"]) == (whole["links"], pytest.approx(whole["distance_m"], abs=0.3))
    assert tour["stops"][0]["eta_s"] < tour["stops"][1]["eta_s"] < tour["eta_s"]
    assert "stops[1].at lies over 50 m from the rest" in refusal(etas, query | {"stops": [second, first]})


def test_a_tour_under_way_finds_its_stops_ahead_of_the_vehicle(etas, run):
    out = max(run.queries, key=lambda each: len(each["links"]))
    home = etas.predict({"origin": at_share(out, 1), "destination": at_share(out, 0), "explain": True})["links"]
    tour, out_m = out | {"links": [*out["links"], *map(int, home)]}, etas.predict(out)["distance_m"]
    stop = {"at": at_share(out, 0.01), "dwell_s": 60}  # passed on the way out, and due on the way home
    left = etas.predict(tour | {"stops": [stop], "progress_m": out_m})
    assert left["distance_m"] == pytest.approx(etas.predict(tour)["distance_m"] - out_m, abs=1)
    assert left["stops"][0]["eta_s"] > 0.5 * etas.predict(out)["eta_s"]
    late = tour | {"stops": [stop], "progress_m": out_m, "elapsed_s": 3000, "depart": out["depart"] - 3000}
    assert etas.predict(late) == left


def test_a_journey_does_not_depend_on_the_others_in_its_batch(etas, run, points):
    query = run.queries[0] | {"driver_id": "José", "stops": [{"at": at_share(run.queries[0], 0.5)}]}
    query |= {"origin": points[0], "destination": points[1], "position": [10.0115, 51.007]}
    other = {"origin": points[2], "destination": points[3], "driver_id": "José", "explain": True}
    assert etas.predict_batch([query, other])[0]["eta_s"] == pytest.approx(etas.predict(query)["eta_s"], rel=1e-5)


def test_quantiles_never_cross_and_agree_with_the_interval(etas, run, points):
    tour = {"origin": points[0], "destination": points[1], "stops": [{"at": at} for at in points[2:9]]}
    for query in (tour, *run.queries, *(query | {"progress_m": 150} for query in run.queries)):
        answer, plain = etas.predict(query | {"quantiles": LEVELS[::-1]}), etas.predict(query)
        for arrival in (answer, *answer.get("stops", ())):
            by_level = dict(zip(LEVELS, arrival["quantiles_s"][::-1], strict=True))
            assert list(by_level.values()) == sorted(by_level.values())
            assert [by_level[0.1], by_level[0.9]] == pytest.approx([arrival["p10_s"], arrival["p90_s"]])
        assert [answer[name] for name in TIMES] == pytest.approx([plain[name] for name in TIMES], rel=1e-4)


def test_the_parts_add_up_and_the_links_are_those_that_were_timed(etas, run, now, points):
    between = {"origin": points[0], "destination": points[1], "depart": now}
    tour = between | {"stops": [{"at": points[2], "dwell_s": 45}]}
    for query in (
        between,
        tour,
        *run.queries,
        *(query | {"progress_m": 150, "elapsed_s": 90} for query in run.queries),
    ):
        answer = etas.predict(query | {"explain": True})
        assert sum(answer["parts_s"].values()) == pytest.approx(answer["eta_s"])
        assert answer["links"] == list(map(str, query["links"])) if "links" in query else len(answer["links"]) > 1
    assert etas.predict(tour | {"explain": True})["parts_s"]["dwell"] == 45
    twice = between | {"stops": [{"at": points[2]}] * 2, "explain": True, "depart": now + 86_400}
    assert abs(etas.predict(twice)["parts_s"]["live"]) < 0.01
    soon, tomorrow = (etas.predict(between | {"explain": True, "depart": now + s})["parts_s"] for s in (0, 86_400))
    assert abs(tomorrow["live"]) < 0.01 < abs(soon["live"]) < soon["usual"]


@pytest.mark.parametrize(
    ("wrong", "meant"),
    [
        *((name, "depart") for name in ("departure", "departure_time", "departAt", "deprat", "Depart")),
        ("arriveBy", "arrive_by"),
        ("quantile", "quantiles"),
        ("progress", "progress_m"),
        ("elapsed", "elapsed_s"),
        ("vehicleType", "vehicle_type"),
        ("dirver_id", "driver_id"),
    ],
)
def test_a_near_miss_is_refused_by_name(etas, run, wrong, meant):
    query = {"links": run.queries[0]["links"], wrong: 1}
    assert refusal(etas, query) == f"{wrong} is not a field; did you mean {meant}?"
    assert etas.predict_batch(pa.Table.from_pylist([query]))["error"][0]["field"].as_py() == wrong


def test_a_whole_trip_with_other_fields_is_a_query(etas):
    trip = tiny_city()[0].trips.row(-1, named=True)
    others = "fare department departure_gate arrival_time origin_zone destination_name driver_name vehicle_id steps"
    others += " quantity quantities reading status positive link_count stop_reason position_id"
    assert etas.predict(trip | {"driver_id": None, "driver": "Ann"} | dict.fromkeys(others.split(), 1)) == etas.predict(
        trip | {"driver_id": None}
    )
    assert "eta_s" in etas.predict({"links": trip["links"], "progress": "en route"})
    assert "eta_s" in etas.predict({"links": trip["links"]} | dict.fromkeys(set(others.split()) - {"arrival_time"}, 1))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"quantiles": [95]}, "quantiles[0] is not valid: expected float <= 0.999"),
        ({"stops": [{"at": [10]}]}, "stops[0].at is not valid"),
        ({"stops": [{"at": [10, 51], "dwell": 60}]}, "dwell is not a field; did you mean dwell_s?"),
        ({"stops": [{"at": [0, 0]}]}, "stops[0].at lies over 960 m from any road"),
        ({"position": [51, 10]}, "lon and lat look swapped"),
        ({"position": [10, 51], "progress_m": 1}, "position cannot be given with progress_m"),
        ({"progress_m": float("inf")}, "progress_m is not valid"),
        ({"position": "\ud800"}, "is not valid"),
        (
            {"links": None, "origin": [10, 51], "destination": [10, 51], "stops": [{"at": [10, 51]}], "progress_m": 1},
            "needs a route",
        ),
        ({"elapsed_s": 1}, "elapsed_s needs a position or progress_m"),
        ({"arrive_by": 1e9}, "arrive_by cannot be given with depart"),
        ({"arrive_by": "noon", "depart": None}, "arrive_by must be"),
        ({"explain": {1, 2}}, "explain is not valid"),
    ],
)
def test_a_bad_journey_is_refused_alone(etas, run, more, message):
    good = run.queries[0] | {"explain": True}
    before, refused, after = etas.predict_batch([good, run.queries[1] | more, run.queries[2]])
    assert message in "{field} {reason}".format(**refused["error"])
    assert (before["eta_s"], after) == (pytest.approx(etas.predict(good)["eta_s"]), etas.predict(run.queries[2]))


def test_a_table_of_journeys_gains_their_columns(etas, run):
    queries = [query | {"quantiles": [0.95], "progress_m": 100.0} for query in run.queries[:3]]
    table = etas.predict_batch(pa.Table.from_pylist([*queries, queries[0] | {"progress_m": -1.0}]))
    assert table.drop_columns("error").to_pylist()[:3] == etas.predict_batch(queries)
    assert table["error"][3]["field"].as_py() == "progress_m"
    odd = pa.Table.from_pylist([run.queries[0] | {"quantiles": [0.5], "rain_mm": Decimal("0.5"), "progress_m": np.nan}])
    odd = odd.drop_columns("depart").append_column(
        "depart", pa.array([1727942401_000000001], pa.timestamp("ns", "UTC"))
    )
    assert etas.predict_batch(odd)["error"].null_count == 1
    assert etas.predict_batch(pa.table({"quantiles": [[0.5]]}))["quantiles_s"].null_count == 1
