import gzip
import json

import polars as pl
import pytest
import shapely

from dseta.model_core.errors import InputError
from dseta.model_core.events.layout import LayoutSettings
from dseta.streams.files import tables
from dseta.streams.files.readers import read_events, read_network
from tests.support.folders import DATA
from tests.support.street import NOON, READING, STREET, TRIP, ZONE

CLEAN = """trip_id,depart,duration_s,links,driver_id
007,2024-05-17T12:00:00,60.5,100 101,José
8,2024-05-17T12:10:00,1200.25,102,
"""
RECORDS = [
    {"trip_id": "007", "depart": NOON, "duration_s": 60.5, "links": [100, 101], "driver_id": "José"},
    {"TRIP_ID": 8, "depart": "2024-05-17T12:10:00", "duration_s": "1200.25", "links": ["102"], "other": {}},
]
HEADER, FIRST, SECOND = CLEAN.splitlines(keepends=True)
LINKS = """link_id,from_node,to_node,length_m,road_class,geometry,banned_next,osm_nodes
01,a,b,120.5,Primary,"LINESTRING (-8.61 41.14, -8.62 41.15)",02 x,5 6
02,b,a,0,,"MULTILINESTRING ((-8.62 41.15, -8.61 41.14))",,
"""


@pytest.fixture
def save(tmp_path):
    def write(content, name="table"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture(params=[1, tables.SLICE_CHARS], ids=["in slices", "whole"])
def _any_slicing(request, monkeypatch):
    monkeypatch.setattr(tables, "SLICE_CHARS", request.param)


SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "upper-case headers": HEADER.upper().replace("_", " ") + FIRST + SECOND,
    "blank rows": f"\n{HEADER}\n{FIRST},,,,\n{SECOND}\n",
    "unsorted rows": HEADER + SECOND + FIRST.strip(),
    "a title": "Trips, May\n\n" + CLEAN,
    "spaces and nulls": CLEAN.replace(",\n", ",NULL\n").replace(",", " , "),
    "JSON lists": CLEAN.replace("100 101", '"[100, ""101""]"').replace("102", "['102']"),
    "a note over two lines": f'note,{HEADER}"a\nb",{FIRST},{SECOND}',
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON Lines": "\n\n".join(map(json.dumps, RECORDS)),
}


@pytest.mark.usefixtures("_any_slicing")
@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(save, content):
    events = read_events(STREET, ZONE, save(content))
    assert events.rejects == []
    assert events.trips["trip_id", "depart", "duration_s", "links", "driver_id"].rows() == [
        ("007", NOON, 60.5, [1, 2], "José"),
        ("8", NOON + 600, 1200.25, [3], None),
    ]


@pytest.mark.usefixtures("_any_slicing")
@pytest.mark.parametrize(
    ("line", "field", "reason"),
    [
        (b'x,"2024-05-17T12:00,60,100,d', "", "has a stray quote"),
        (b'x,2024-05-17T12:00,60,100,"d', "", "has a stray quote"),
        (b"x,2024-05-17T12:00,60,5,100,d", "", "has more cells than the header"),
        (b"x,2024-05-17T12:00,60,10", "", "has fewer cells than the header"),
        (b"x,2024-05-17T12:00,60,100,Jos\xe9", "driver_id", "is not UTF-8 text"),
        (b'x,2024-05-17T12:00,"1,200",100,d', "duration_s", "must be a number, written like 1234.5"),
    ],
)
def test_a_bad_line_is_named_and_costs_no_other(save, line, field, reason):
    events = read_events(STREET, ZONE, save((HEADER + FIRST * 30 + "\n").encode() + line + f"\n{SECOND * 3}".encode()))
    assert len(events.trips) == 33
    assert [(reject.place, reject.field, reject.reason) for reject in events.rejects] == [({"line": 33}, field, reason)]
    assert "2024-05-17T12:00" in events.rejects[0].record


def test_integer_ids_that_pandas_wrote_as_floats_are_integers(save):
    traffic = save(f"link_id,slot_start,speed_kmh\n100.0,{NOON},5\n101.0,{NOON},5\n")
    assert read_events(STREET, ZONE, traffic=traffic).readings["link"].to_list() == [1, 2]


def test_a_point_in_a_file_of_decimal_commas_is_not_guessed(save):
    events = read_events(STREET, ZONE, traffic=save(f"link_id;slot_start;speed_kmh;flow\n100;{NOON:.0f};5,5;1.200\n"))
    assert [reject.field for reject in events.rejects] == ["flow"]


def test_a_number_that_may_hold_thousands_is_not_guessed(save):
    events = read_events(STREET, ZONE, save(SAVED["semicolons and decimal commas"].replace("1.200,25", "1.200")))
    assert [(reject.place, reject.field) for reject in events.rejects] == [({"line": 3}, "duration_s")]


@pytest.mark.usefixtures("_any_slicing")
def test_bad_json_lines_are_named_and_cost_no_other(save):
    lines = [json.dumps(TRIP), "", '{"trip_id": ', "[]", json.dumps(TRIP | {"links": 100}), json.dumps(TRIP)]
    events = read_events(STREET, ZONE, save("\n".join(lines)))
    assert len(events.trips) == 2
    assert [(reject.place["line"], reject.field) for reject in events.rejects] == [(3, ""), (4, ""), (5, "links")]


def test_parquet_rows_are_counted_across_slices_and_a_float_id_is_an_integer(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SLICE_ROWS", 2)
    pl.DataFrame(READING | {"link_id": [100.0, 101.0, 101.5, 102.0]}).rename(str.upper).write_parquet(tmp_path / "t")
    events = read_events(STREET, ZONE, traffic=tmp_path / "t")
    assert events.readings["link"].to_list() == [1, 2, 3]
    assert [(reject.place, reject.field) for reject in events.rejects] == [({"row": 3}, "link_id")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "t.csv",
            "a,b\n1,2\n",
            "has no column trip_id, depart, duration_s, links .or origin and destination.; its columns are: a, b",
        ),
        ("t.csv", CLEAN.replace("driver_id", "Links"), "has two columns named links"),
        ("t.csv", "\n", "is empty"),
        ("t.json", json.dumps([TRIP]), "is one JSON array"),
        ("t.xlsx", b"PK\x03\x04\x14\0\0\0", "is not UTF-8 CSV, JSON Lines or Parquet"),
        ("t.parquet", b"PAR1 cut off", "cannot be read"),
        ("t.csv.gz", SAVED["gzip"][:-9], "cannot be read"),
    ],
)
def test_a_file_that_cannot_be_read_is_an_error_that_names_it(save, name, content, message):
    with pytest.raises(InputError, match=f"{name} {message}"):
        read_events(STREET, ZONE, save(content, name))


@pytest.mark.parametrize("write", ["write_parquet", "write_ndjson"])
def test_a_layout_reaches_into_nested_columns(tmp_path, write):
    trip = {"trip_id": 1, "Pickup": {"ts": NOON}, "tookMs": 90_000, "links": [100]}
    getattr(pl.DataFrame([trip]), write)(tmp_path / "t")
    layout = LayoutSettings(trips={"depart": "Pickup.ts", "duration_s": "tookMs"}, duration_unit="ms")
    assert read_events(STREET, ZONE, tmp_path / "t", layout=layout).trips["depart", "duration_s"].rows() == [(NOON, 90)]


def test_a_network_keeps_its_ids_lists_and_shapes(save):
    links = read_network(save(LINKS)).links[1:]
    assert links["link_id", "length_m", "road_class", "banned_next", "osm_nodes"].rows() == [
        ("01", 120.5, "primary", ["02", "x"], [5, 6]),
        ("02", pytest.approx(0.1), None, None, None),
    ]
    assert shapely.from_wkb(links["geometry"][1]).wkt == "LINESTRING (-8.62 41.15, -8.61 41.14)"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("120.5", "-3", "line 2: length_m must be from 0 to 500000; found '-3'"),
        ("02,b,a", "01,b,a", "line 3: link_id '01' is already on line 2"),
        ("02,b,a", "02,,a", "line 3: from_node is missing"),
        ("02,b,a", "Total,b,a", "line 3: link_id names a spreadsheet.s summary"),
        ("02,b,a", "02,a", "line 3: the line has fewer cells"),
        ('"LINESTRING', '"POLYGON', "line 2: geometry must be a WKT line"),
        ("(-8.61 41.14", "(532000 4554000", "line 2: geometry must be in degrees"),
        ("5 6", "5 six", "line 2: osm_nodes must hold only integers"),
        (LINKS.partition("\n")[2], "", "has no links"),
    ],
)
def test_a_bad_link_is_an_error_that_names_file_line_and_cause(save, old, new, message):
    with pytest.raises(InputError, match=f"links.csv,? {message}"):
        read_network(save(LINKS.replace(old, new), "links.csv"))


def test_every_real_trip_of_porto_passes_the_rules():
    folder = DATA / "porto"
    if not folder.exists():
        pytest.skip("the Porto data is not in DSETA_DATA")
    events = read_events(read_network(folder / "links.csv"), ZONE, folder / "trips.parquet")
    assert (len(events.trips), events.rejects) == (23_677, [])
