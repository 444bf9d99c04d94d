"""What the map alone says about each route: how much of each link it drives, its turns and its detours."""

from dataclasses import dataclass

import numpy as np

from model_core.arrays import Floats, Ints, kernel
from model_core.records import Routes
from model_core.roads.line_graph import Turn, find_move, line_graph
from model_core.roads.network import Network

TURNS = len(Turn)
# The columns of `Shape.measures`, after a count of each kind of turn.
GAPS, LENGTH_M, CROW_M, REACH_M, BENDING, REVISITS, JUNCTIONS, FIRST_SHARE, LAST_SHARE = range(TURNS, TURNS + 9)
# A U-turn next to an end is often the map matcher's and not the driver's.
U_TURN_M, EARLY_U_TURNS, LATE_U_TURNS, MEASURES = range(LAST_SHARE + 1, LAST_SHARE + 5)
STRETCH_M, STRETCHES = 350, 1 << 20


@dataclass(frozen=True)
class Shape:
    share: Floats  # of each link of each route: 1, but for the first and the last
    moves: Ints  # the move that leaves each link; -1 at a gap and at the route's end
    stretches: Ints  # each link together with the one `STRETCH_M` further on, hashed to below `STRETCHES`
    measures: Floats  # [routes, MEASURES]


def shape_of(routes: Routes, network: Network) -> Shape:
    graph = line_graph(network)
    streets = network.length_m, network.ends, graph.offsets, graph.target, graph.turn, graph.angle
    return Shape(*_shape(routes.links, routes.offsets, routes.numbers, *streets))


@kernel
def _shape(
    links: Ints,
    offsets: Ints,
    numbers: Floats,
    length_m: Floats,
    ends: Floats,
    exits: Ints,
    targets: Ints,
    turn: Ints,
    angle: Floats,
) -> tuple[Floats, Ints, Ints, Floats]:
    """A large map does not fit the cache, so each table is read in a simple loop, where the misses overlap."""
    share = np.ones(len(links), np.float32)
    moves, stretches = np.empty(len(links), np.int32), np.empty(len(links), np.int32)
    measures = np.zeros((len(offsets) - 1, MEASURES), np.float32)
    visited = np.full(1024, -1, np.int64)
    for number, row in enumerate(measures):
        span = slice(offsets[number], offsets[number + 1])
        route, driven = links[span], share[span]
        metres, first_moves = length_m[route], exits[route]
        start_m, end_m = numbers[number, 2], numbers[number, 3]
        if not np.isnan(end_m):
            driven[-1] = min(end_m / metres[-1], 1)
        if not np.isnan(start_m):
            driven[0] = max(driven[0] - start_m / metres[0], 0)
        row[FIRST_SHARE], row[LAST_SHARE] = driven[0], driven[-1]
        _find_moves(route, first_moves, exits, targets, moves[span], row)
        _hash_stretches(route, metres, stretches[span])
        metres *= driven
        _measure_turns(moves[span], metres, turn, angle, row)
        _measure_detours(route, number, ends, visited, row)
    return share, moves, stretches, measures


@kernel
def _find_moves(route: Ints, first_moves: Ints, exits: Ints, targets: Ints, moves: Ints, row: Floats) -> None:
    for at in range(len(route) - 1):
        first = first_moves[at]
        moves[at] = first if first < len(targets) and targets[first] == route[at + 1] else -1
    moves[-1] = -1
    for at in range(len(route) - 1):
        ways = exits[route[at] + 1] - first_moves[at]
        if moves[at] < 0 or not ways:
            moves[at] = find_move(exits, targets, route[at], route[at + 1])
        row[JUNCTIONS] += (ways > 2) & (moves[at] >= 0)


@kernel
def _hash_stretches(route: Ints, metres: Floats, stretches: Ints) -> None:
    ahead, between_m = 0, 0.0
    for at, link in enumerate(route):
        while ahead < len(route) - 1 and (between_m < STRETCH_M or ahead == at):
            ahead, between_m = ahead + 1, between_m + metres[ahead]
        stretches[at] = (link * 1_000_003 + route[ahead] * 2_654_435_761 >> 3) & (STRETCHES - 1)
        between_m -= metres[at]


@kernel
def _measure_turns(moves: Ints, driven_m: Floats, turn: Ints, angle: Floats, row: Floats) -> None:
    turns, bending = np.empty(len(moves) - 1, np.int8), 0.0
    for at in range(len(turns)):
        turns[at] = GAPS if moves[at] < 0 else turn[moves[at]]
        bending += 0 if moves[at] < 0 else abs(angle[moves[at]])
    row[LENGTH_M], row[BENDING] = driven_m.sum(), bending
    for at, kind in enumerate(turns):
        row[kind] += 1
        if kind == Turn.U_TURN:
            row[U_TURN_M] += driven_m[at]
            row[EARLY_U_TURNS] += at < 2
            row[LATE_U_TURNS] += at >= len(turns) - 2


@kernel
def _measure_detours(route: Ints, number: int, ends: Floats, visited: Ints, row: Floats) -> None:
    """`visited` is a hash table of route and link, in which a collision only forgets a visit."""
    origin = route[np.argmax(route > 0)]  # row 0 lies nowhere
    east, north, crow, reach, revisits = ends[origin, 0, 0], ends[origin, 0, 1], 0.0, 0.0, 0
    for link in route:
        if link:
            crow = (ends[link, 3, 0] - east) ** 2 + (ends[link, 3, 1] - north) ** 2
            reach, visit = max(reach, crow), (number << 32) + link
            revisits += visited[link & 1023] == visit
            visited[link & 1023] = visit
    row[CROW_M], row[REACH_M], row[REVISITS] = np.sqrt(crow), np.sqrt(reach), revisits
