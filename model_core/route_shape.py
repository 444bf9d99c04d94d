"""What the map alone says about each route: how much of each link it drives, its turns and its detours."""

from dataclasses import dataclass

import numpy as np

from model_core.arrays import Floats, Ints, kernel
from model_core.line_graph import Turn, find_move, line_graph
from model_core.network import Network
from model_core.records import Routes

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
    return Shape(*_measure(routes.links, routes.offsets, routes.numbers, *streets))


@kernel
def _measure(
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
    share = np.ones(len(links), np.float32)
    moves, stretches = np.empty(len(links), np.int32), np.empty(len(links), np.int32)
    measures = np.zeros((len(offsets) - 1, MEASURES), np.float32)
    visited = np.full(1024, -1, np.int64)  # a hash table of route and link; a collision only forgets a visit
    for route, row in enumerate(measures):
        first, last = offsets[route], offsets[route + 1] - 1
        start_m, end_m = numbers[route, 2], numbers[route, 3]
        if not np.isnan(end_m):
            share[last] = min(end_m / length_m[links[last]], 1)
        if not np.isnan(start_m):
            share[first] = max(share[first] - start_m / length_m[links[first]], 0)
        row[FIRST_SHARE], row[LAST_SHARE] = share[first], share[last]

        # Finding the moves first lets the processor fetch many links from memory at once.
        for at in range(first, last):
            moves[at] = find_move(exits, targets, links[at], links[at + 1])
        moves[last] = -1
        east, north, placed, crow, reach = 0.0, 0.0, False, 0.0, 0.0
        ahead, between_m = first, 0.0
        for at in range(first, last + 1):
            link, move = links[at], moves[at]
            while ahead < last and (between_m < STRETCH_M or ahead == at):
                ahead, between_m = ahead + 1, between_m + length_m[links[ahead]]
            stretches[at] = (link * 1_000_003 + links[ahead] * 2_654_435_761 >> 3) & (STRETCHES - 1)
            between_m -= length_m[link]
            row[LENGTH_M] += share[at] * length_m[link]
            if move >= 0:
                row[turn[move]] += 1
                row[BENDING] += abs(angle[move])
                row[JUNCTIONS] += exits[link + 1] - exits[link] > 2
                if turn[move] == Turn.U_TURN:
                    row[U_TURN_M] += share[at] * length_m[link]
                    row[EARLY_U_TURNS] += at < first + 2
                    row[LATE_U_TURNS] += at >= last - 2
            elif at < last:
                row[GAPS] += 1
            if link == 0:
                continue
            if not placed:
                east, north, placed = ends[link, 0, 0], ends[link, 0, 1], True
            crow = (ends[link, 3, 0] - east) ** 2 + (ends[link, 3, 1] - north) ** 2
            reach = max(reach, crow)
            visit = (route << 32) + link
            row[REVISITS] += visited[link & 1023] == visit
            visited[link & 1023] = visit
        row[CROW_M], row[REACH_M] = np.sqrt(crow), np.sqrt(reach)
    return share, moves, stretches, measures
