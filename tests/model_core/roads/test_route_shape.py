import numpy as np
import polars as pl
import pytest

from model_core.queries import parse_queries
from model_core.roads.line_graph import Turn
from model_core.roads.route_shape import GAPS, LENGTH_M, REVISITS, shape_of
from model_core.validation import network_of
from tests.support.updates import ZONE

NETWORK = network_of(
    pl.DataFrame(
        [("ab", "a", "b", 100), ("ba", "b", "a", 100), ("bc", "b", "c", 200), ("de", "d", "e", 50)],
        ["link_id", "from_node", "to_node", "length_m"],
        orient="row",
    )
)


def measures(*queries):
    routes, errors = parse_queries(queries, NETWORK, ZONE, now=1e9)
    assert not errors
    return shape_of(routes, NETWORK).measures


def test_offsets_trim_the_first_and_the_last_link():
    found = measures(
        {"links": ["ab", "bc"]},
        {"links": ["ab", "bc"], "start_offset_m": 30, "end_offset_m": 50},
        {"links": ["bc"], "start_offset_m": 30, "end_offset_m": 50},
    )
    assert found[:, LENGTH_M] == pytest.approx([300, 120, 20])


def test_u_turns_revisits_and_gaps_are_counted_within_each_route():
    found = measures({"links": ["ab", "ba", "ab"]}, {"links": ["ba", "de"]}, {"links": ["ab"]})
    assert np.array_equal(found[:, [Turn.U_TURN, REVISITS, GAPS]], [[2, 1, 0], [0, 0, 1], [0, 0, 0]])
