import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from dseta.model_core.roads.line_graph import Turn, line_graph
from dseta.model_core.roads.map_changes import MapChange
from dseta.model_core.validation.links import network_of
from tests.support.roads import grid, grid_streets, link, link_table

EAST = link((0, 200), (200, 200))
ONWARD = [link((200, 200), node) for node in ((400, 200), (200, 400), (200, 0), (0, 200))]


def moves(network, source, targets):
    return line_graph(network).find(network.index.of_list([source] * len(targets)), network.index.of_list(targets))


def test_moves_are_typed_by_their_angle():
    network = grid()
    found = moves(network, EAST, ONWARD)
    assert line_graph(network).turn[found].tolist() == [Turn.STRAIGHT, Turn.LEFT, Turn.RIGHT, Turn.U_TURN]
    assert np.allclose(line_graph(network).angle[found[:3]], [0, np.pi / 2, -np.pi / 2], atol=1e-3)


def test_there_is_a_move_exactly_where_two_links_meet():
    network = network_of(link_table(grid_streets(3)))
    graph, (start, end) = line_graph(network), network.nodes
    sources, targets = np.indices((len(network), len(network))).reshape(2, -1)
    found, meet = graph.find(sources, targets), end[sources] == start[targets]
    assert ((found >= 0) == meet).all()
    assert (graph.source[found[meet]] == sources[meet]).all()
    assert len(graph) == meet.sum()


def test_a_banned_move_is_masked_and_a_ban_on_no_move_is_ignored():
    network = grid(banned={EAST: f"{ONWARD[1]} nowhere {link((0, 0), (200, 0))}"})
    graph = line_graph(network)
    assert np.flatnonzero(~graph.allowed & (graph.source > 0)).tolist() == moves(network, EAST, ONWARD[1:2]).tolist()


def test_moves_onto_a_closed_link_are_masked():
    newer = network_of(link_table(grid_streets()).filter(pl.col("link_id") != ONWARD[0]))
    network = MapChange.of(grid(), newer).network
    assert line_graph(network).allowed[moves(network, EAST, ONWARD)].tolist() == [False, True, True, True]


def test_without_geometry_only_the_way_back_is_a_turn():
    network = network_of(link_table(grid_streets(3)).drop("geometry"))
    assert line_graph(network).turn[moves(network, EAST, ONWARD)].tolist() == [Turn.STRAIGHT] * 3 + [Turn.U_TURN]


@pytest.mark.parametrize("kept", [0.4, 0.5, 0.6])
def test_its_components_are_those_that_scipy_finds(kept):
    graph = line_graph(network := network_of(link_table(grid_streets()).sample(fraction=kept, seed=0)))
    moves = csr_array((graph.allowed, graph.target, graph.offsets), (len(network), len(network)))
    count, theirs = connected_components(moves, connection="strong")
    assert 2 < count == len(set(graph.components())) == len(set(zip(graph.components(), theirs, strict=True)))
