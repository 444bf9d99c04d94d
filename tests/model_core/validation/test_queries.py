import pickle
from dataclasses import astuple
from datetime import datetime, timedelta, timezone

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dseta.model_core.errors import QueryError
from dseta.model_core.events.fields import QUERY
from dseta.model_core.events.records import label_key
from dseta.model_core.validation import network_of
from dseta.model_core.validation.queries import parse_queries
from dseta.model_core.validation.raw import column_of
from tests.support.street import NOON, STREET, ZONE, spoilt

NOW = NOON + 1
FIELDS = [field.name for field in QUERY]


def parse(queries):
    routes, errors = parse_queries(queries, STREET, ZONE, NOW)
    return routes, {position: str(error) for position, error in errors.items()}


def test_a_query_becomes_a_route_with_its_context():
    routes, errors = parse(
        [{"links": [100, 999, 102], "driver_id": 7, "rain_mm": 2}, {"links": ["109"], "depart": NOON}]
    )
    assert errors == {}
    assert (routes.links.tolist(), routes.offsets.tolist()) == ([1, 0, 3, 10], [0, 3, 4])
    assert routes.depart.tolist() == [NOW, NOON]
    assert routes.labels.tolist() == [[label_key("driver_id", "7"), 0, 0], [0, 0, 0]]
    np.testing.assert_equal(routes.numbers[:, 0], [2, np.nan])


def test_good_queries_keep_their_order_among_odd_and_bad_ones():
    routes, errors = parse([{"links": [100, "101"]}, None, {"links": [102]}, {"links": [1]}, {"links": [103.0]}, {}])
    assert (routes.links.tolist(), routes.offsets.tolist()) == ([1, 2, 3, 4], [0, 2, 3, 4])
    assert list(errors) == [1, 3, 5]


@pytest.mark.parametrize(
    "links", [(100, 101), np.array([100, 101]), np.array(["100", "101"]), list(np.array([100, 101], np.int32))]
)
def test_links_may_be_any_sequence(links):
    assert parse([{"links": links}])[0].links.tolist() == [1, 2]


@pytest.mark.parametrize(
    "depart", ["2024-05-17T12:00", NOON * 1000, np.float64(NOON), datetime.fromisoformat("2024-05-17T11:00Z")]
)
def test_depart_may_be_text_a_number_or_a_datetime(depart):
    assert parse([{"links": [100], "depart": depart}])[0].depart.tolist() == [NOON]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"links": []}, "links is missing or empty"),
        ({"links": 100}, "links must be a list"),
        ({"links": [100, True]}, "links must hold only ids"),
        ({"links": [100, np.True_]}, "links must hold only ids"),
        ({"links": [100, None]}, "links must hold only ids"),
        ({"links": [100, 1, 2]}, "links is mostly links that the network lacks"),
        ({"links": [100] * 20_001}, "links must hold at most 20000"),
        ({"depart": "2024-10-27T01:30"}, "depart is ambiguous"),
        ({"depart": True}, "depart must be an ISO 8601"),
        ({"driver_id": "\ud800"}, "driver_id must be text"),
        ({"weather": object()}, "weather must be text"),
        ({"rain_mm": "wet"}, "rain_mm must be a number"),
        ({"end_offset_m": 900}, "end_offset_m lies beyond"),
    ],
)
def test_a_bad_query_is_told_its_field_and_reason(change, message):
    routes, errors = parse([{"links": [100]} | change])
    assert len(routes) == 0
    assert errors[0].startswith(message)


def test_a_route_may_be_given_as_osm_nodes():
    network = network_of(STREET.links[1:].with_columns(osm_nodes=pl.concat_list("from_node", "to_node")))
    routes, errors = parse_queries([{"osm_nodes": [1, 2, 3]}, {"polyline": 7}], network, ZONE, NOW)
    assert routes.links.tolist() == [2, 3]
    assert errors[1].field == "polyline"


def test_an_error_survives_the_trip_to_another_process():
    assert pickle.loads(pickle.dumps(QueryError("links", "is empty"))).field == "links"


@pytest.mark.parametrize("item", [pa.int32(), pa.uint64(), pa.float64(), pa.string(), pa.large_string()])
def test_an_arrow_table_may_be_sliced_chunked_and_of_any_id_type(item):
    links = pa.array([[109], [100, 101], None, [102, None], [103]]).cast(pa.list_(item))
    kathmandu = datetime.fromtimestamp(NOON, timezone(timedelta(hours=5, minutes=45)))
    table = pa.table({"links": links, "depart": [kathmandu] * 4 + [None]})
    for rows in (table[1:], pa.concat_tables([table[1:3], table[3:]])):
        routes, errors = parse(rows)
        assert (routes.links.tolist(), routes.offsets.tolist()) == ([1, 2, 4], [0, 2, 3])
        assert (routes.depart.tolist(), list(errors)) == ([NOON, NOW], [1, 2])
    assert len(parse(table[:0])[0]) == len(parse([])[0]) == 0


@given(st.lists(spoilt({"links": [100, 101]}, FIELDS), min_size=1, max_size=6))
def test_dicts_and_tables_give_the_same_routes_and_errors(queries):
    columns = {name: column_of([query.get(name) for query in queries]) for name in FIELDS}
    if columns["links"].dtype == pl.List(pl.String):  # Arrow has no list of mixed types: give those as JSON text
        columns["links"] = column_of([*(query["links"] for query in queries), 0])[:-1]
    table = pl.DataFrame(columns).to_arrow()
    (routes, errors), (expected, expected_errors) = parse(queries), parse(table)
    assert errors == expected_errors
    np.testing.assert_equal(astuple(routes), astuple(expected))
    assert [array.dtype for array in astuple(routes)[:-2]] == [array.dtype for array in astuple(expected)[:-2]]
    assert np.isfinite(routes.depart).all()
    assert not np.isinf(routes.numbers).any()
