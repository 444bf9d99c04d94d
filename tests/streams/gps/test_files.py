import json
from collections import Counter
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from typer.testing import CliRunner

from dseta.cli import app
from dseta.model_core.matching.matcher import Matcher
from dseta.streams.files.readers import read_events, read_network
from dseta.streams.gps.files import match_file
from tests.support.folders import DATA
from tests.support.roads import START, drive, fixes_of, grid_streets, link_table, route

FIXES = fixes_of(drive((50, 0), (1100, 0), every_s=15), "007")
POINTS = FIXES.select("lon", "lat").rows()
TRIP = {"trip_id": "007", "driver_id": "d1", "duration_s": 105, "links": route((0, 0), (1200, 0))}
TRIP["depart"] = "2023-11-14T22:13:20Z"


@pytest.fixture
def match(tmp_path):
    """Runs the command on a frame; gives the trips, the rejects and any error."""
    link_table(grid_streets(7)).write_csv(tmp_path / "links.csv")

    def run(frame, *flags, kind="csv"):
        getattr(frame, f"write_{kind}")(tmp_path / f"gps.{kind}")
        files = {"--network": "links.csv", "--gps": f"gps.{kind}", "--out": "trips.jsonl"}
        result = CliRunner().invoke(
            app, ["match", *(f"{flag}={tmp_path / name}" for flag, name in files.items()), *flags]
        )
        trips, rejects = (
            [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
            for path in (tmp_path / "trips.jsonl", tmp_path / "trips.rejected.jsonl")
        )
        return [{name: trip[name] for name in TRIP} for trip in trips], rejects, str(result.exception or "")

    return run


@pytest.mark.parametrize("kind", ["csv", "ndjson", "parquet"])
def test_a_row_for_each_fix(match, kind):
    assert match(FIXES.reverse(), kind=kind) == ([TRIP], [], "")


@pytest.mark.parametrize("kind", ["ndjson", "parquet"])
def test_a_row_for_each_trip_with_arrays(match, kind):
    traces = FIXES.group_by("trip_id", "driver_id").agg("time", "lon", "lat")
    trips, (reject,), _ = match(pl.concat([traces.with_columns(pl.col("lat").list.head(2)), traces]), kind=kind)
    assert (trips, reject["reason"]) == ([TRIP], "has time, lon and lat lists of different lengths")


@pytest.mark.parametrize(("kind", "polyline"), [("csv", json.dumps(POINTS)), ("ndjson", POINTS), ("parquet", POINTS)])
def test_a_row_for_each_trip_with_a_polyline(match, kind, polyline):
    polyline = polyline if kind == "csv" else list(map(list, polyline))
    rows = pl.DataFrame({"TRIP_ID": "007", "TAXI_ID": "d1", "TIMESTAMP": int(START), "POLYLINE": [polyline]})
    assert match(rows, kind=kind) == ([TRIP], [], "")
    assert match(rows, "--interval-s=30", kind=kind)[0][0]["duration_s"] == 210


def test_bad_polylines_cost_only_their_rows(match):
    polylines = [json.dumps(POINTS), "[]", "[[1,2],[3", json.dumps(POINTS)]
    rows = {"trip_id": ["007", "b", "c", "d"], "taxi_id": "d1", "timestamp": START, "polyline": polylines}
    trips, rejects, _ = match(pl.DataFrame(rows | {"missing_data": ["False", "False", "False", "True"]}))
    assert trips == [TRIP]
    assert [(reject["place"]["line"], reject["reason"][:14]) for reject in rejects] == [
        (3, "has no fixes"),
        (4, "has a polyline"),
        (5, "has missing_da"),
    ]


def test_a_bad_point_shifts_no_times_and_a_bad_time_is_one_reject(match):
    polylines = [json.dumps([*POINTS[:3], (900, 41), *POINTS[4:]]), json.dumps(POINTS)]
    rows = {"trip_id": ["007", "b"], "taxi_id": "d1", "timestamp": [str(START), "soon"], "polyline": polylines}
    trips, rejects, _ = match(pl.DataFrame(rows))
    assert (trips, [reject["field"] for reject in rejects]) == ([TRIP], ["lon", "time"])


def test_bad_fixes_and_traces_are_rejected_with_their_lines(match):
    bad = pl.DataFrame({"trip_id": ["007", "007", None, "b"], "time": [str(START + 1), "soon", "1", str(START)]})
    bad = bad.with_columns(lon=pl.Series([900.0, -8.6, -8.6, -8.6]), lat=41.1)
    trips, rejects, _ = match(pl.concat([bad, FIXES], how="diagonal_relaxed"))
    assert trips == [TRIP]
    assert [(reject["place"]["line"], reject["field"]) for reject in rejects] == [
        (2, "lon"),
        (3, "time"),
        (4, "trip_id"),
        (5, ""),
    ]


def test_only_times_without_an_offset_need_a_zone(match):
    texts = [datetime.fromtimestamp(time + 3600, UTC).strftime("%F %T") for time in FIXES["time"]]
    local = FIXES.with_columns(time=pl.Series(texts))
    assert "line 2: time has no UTC offset; give the city's time zone with --timezone" in match(local)[2]
    assert match(local, "--timezone=Europe/Paris")[0] == [TRIP]
    assert match(local.with_columns(pl.col("time") + "+01:00"))[0] == [TRIP]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FIXES.rename({"lon": "lat", "lat": "lon"}), "they look swapped"),
        (FIXES.drop("lat"), "has no column lat"),
        (pl.DataFrame(schema=["trip_id", "timestamp", "polyline"]), "no trip could be made"),
        (FIXES.clear(), "no trip could be made"),
        (FIXES.with_columns(lat=None), "lat is missing"),
    ],
)
def test_a_file_that_gives_no_trip_is_an_error_that_names_the_cause(match, frame, message):
    assert message in match(frame)[2]


def test_real_polylines_become_trips_that_the_learner_accepts(tmp_path):
    if not (DATA / "porto").exists():
        pytest.skip("the Porto data is not in DSETA_DATA")
    network = read_network(DATA / "porto/links.csv")
    match_file(Matcher(network), DATA / "porto/uci_sample.csv", tmp_path / "trips.jsonl", None, 15)
    events = read_events(network, ZoneInfo("Europe/Lisbon"), tmp_path / "trips.jsonl")
    assert events.rejects == []
    assert events.trips["trip_id"].str.extract(r"(\d+)").n_unique() > 1400


@pytest.mark.parametrize(("every", "limit"), [(1, 0.007), (10, 0.006), (30, 0.013)])
def test_real_tracks_are_matched_to_their_true_routes(every, limit):
    if not (DATA / "matching").exists():
        pytest.skip("the matching tracks are not in DSETA_DATA")
    mismatch = []
    for folder in (DATA / "matching").iterdir():
        network, fixes = read_network(folder / "links.parquet"), pl.read_parquet(folder / "gps.parquet")
        fixes = fixes.with_columns(time=pl.col("time").dt.epoch("s"), driver_id=None, vehicle_type=None)
        (matched,) = Matcher(network).match(pl.concat([fixes[::every], fixes[-1:]]))
        true = Counter(network.index.of_list((folder / "route.txt").read_text().split()))
        found = Counter(network.index.of_column(matched.trips["links"].explode()))
        wrong = (true - found) + (found - true)
        mismatch.append(network.length_m[list(wrong.elements())].sum() / network.length_m[list(true.elements())].sum())
    assert sum(mismatch) / len(mismatch) < limit
