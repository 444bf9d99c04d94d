from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from dseta.model_core.roads.line_graph import Turn, line_graph
from dseta.model_core.roads.route_shape import STRETCH_M, STRETCHES, TURNS, WAYS, Measure, shape_of
from dseta.model_core.validation import network_of
from dseta.model_core.validation.queries import parse_queries
from tests.support.roads import link_table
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
    assert found[:, Measure.LENGTH_M] == pytest.approx([300, 120, 20])


def test_u_turns_revisits_and_gaps_are_counted_within_each_route():
    found = measures({"links": ["ab", "ba", "ab"]}, {"links": ["ba", "de"]}, {"links": ["ab"]})
    assert np.array_equal(found[:, [Turn.U_TURN, Measure.REVISITS, Measure.GAPS]], [[2, 1, 0], [0, 0, 1], [0, 0, 0]])


@pytest.mark.parametrize("span_m", [12, 300, 3000])
def test_any_walk_has_the_moves_and_stretches_that_the_line_graph_gives(span_m):
    random = np.random.default_rng(span_m)
    nodes = list(dict.fromkeys(map(tuple, random.integers(0, span_m, (12, 2)).tolist())))
    hub = [(nodes[0], node) for node in nodes[2:8]]
    network = network_of(link_table([*pairwise(nodes), *hub]))
    graph = line_graph(network)
    ways = np.diff(graph.offsets)
    assert ways[1:].min() <= 2 < WAYS < ways.max()

    walks = [[random.integers(1, len(network))] for _ in range(40)]
    for number, walk in enumerate(walks):
        for _ in range(3 * number):
            onward = graph.target[graph.offsets[walk[-1]] : graph.offsets[walk[-1] + 1]]
            walk.append(random.choice(onward) if random.random() < 0.95 else random.integers(1, len(network)))
    queries = [{"links": network.links["link_id"].gather(np.array(walk)).to_list()} for walk in walks]
    routes, _ = parse_queries(queries, network, ZONE, now=1e9)
    shape = shape_of(routes, network)

    for measured, (start, stop) in zip(shape.measures, pairwise(routes.offsets), strict=True):
        walk = routes.links[start:stop]
        moves = graph.find(walk[:-1], walk[1:])
        made = moves[moves >= 0]
        assert shape.moves[start:stop].tolist() == [*moves, -1]
        assert measured[: Measure.GAPS + 1].tolist() == [
            *np.bincount(graph.turn[made], minlength=TURNS),
            sum(moves < 0),
        ]
        assert measured[Measure.JUNCTIONS] == sum(ways[graph.source[made]] > 2)
        assert measured[Measure.BENDING] == pytest.approx(abs(graph.angle[made]).sum(), rel=1e-5)
        passed_m = np.append(0, network.length_m[walk[:-1]].cumsum(dtype=float))
        ahead = walk[passed_m.searchsorted(passed_m + STRETCH_M).clip(max=len(walk) - 1)].astype(np.int64)
        expected = (walk.astype(np.int64) * 1_000_003 + ahead * 2_654_435_761 >> 3) % STRETCHES
        assert shape.stretches[start:stop].tolist() == expected.tolist()
