"""What the map alone says about each route: how much of each link it drives, its turns and its detours."""

from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from dseta.model_core.arrays import Array, Floats, Ints
from dseta.model_core.arrays.kernels import fetch_ahead, kernel
from dseta.model_core.arrays.memory import line_aligned
from dseta.model_core.events.fields import END, START
from dseta.model_core.events.records import Routes
from dseta.model_core.roads.line_graph import Turn, find_move, line_graph
from dseta.model_core.roads.network import Network, per_network

TURNS = len(Turn)


class Measure(IntEnum):
    """The columns of `Shape.measures`, after a count of each kind of turn."""

    GAPS = TURNS
    LENGTH_M = auto()
    CROW_M = auto()
    REACH_M = auto()
    BENDING = auto()
    REVISITS = auto()
    JUNCTIONS = auto()
    FIRST_SHARE = auto()
    LAST_SHARE = auto()
    U_TURN_M = auto()
    EARLY_U_TURNS = auto()  # one next to an end is often the map matcher's and not the driver's
    LATE_U_TURNS = auto()


MEASURES = TURNS + len(Measure)
STRETCH_M, STRETCHES = 350, 1 << 20

WAYS = 4  # nearly every link has no more ways on than this
# All that a route needs of a link, in one cache line: on a large map, each line that is read is a miss.
STREET = np.dtype(
    [
        ("length_m", np.float32),
        ("east", np.float32),  # of its end
        ("north", np.float32),
        ("first_move", np.int32),
        ("ways", np.int32),
        ("targets", np.int32, WAYS),
        ("bends", np.float32, WAYS),
        ("turns", np.int8, WAYS),
        ("spare", np.int32, 2),
    ]
)
Junctions = tuple[Ints, Ints, Ints, Floats]  # the line graph's offsets, targets, turns and angles


@dataclass(frozen=True)
class Shape:
    share: Floats  # of each link of each route: 1, but for the first and the last
    moves: Ints  # the move that leaves each link; -1 at a gap and at the route's end
    stretches: Ints  # each link together with the one `STRETCH_M` further on, hashed to below `STRETCHES`
    measures: Floats  # [routes, MEASURES]


def shape_of(routes: Routes, network: Network) -> Shape:
    graph = line_graph(network)
    junctions = graph.offsets, graph.target, graph.turn, graph.angle
    return Shape(*_shape(routes.links, routes.offsets, routes.numbers, streets(network), network.ends, junctions))


def end_shares(routes: Routes, network: Network) -> Floats:
    """`Shape.share` alone, which is far quicker."""
    return _shares(routes.links, routes.offsets, routes.numbers, streets(network))


@per_network
def streets(network: Network) -> Array:
    graph, found = line_graph(network), line_aligned(len(network), STREET)
    found["length_m"], (found["east"], found["north"]) = network.length_m, network.ends[:, 3].T
    found["first_move"], found["ways"], found["targets"] = graph.offsets[:-1], np.diff(graph.offsets), -1
    of_moves = {"targets": graph.target, "bends": abs(graph.angle), "turns": graph.turn}
    for way in range(WAYS):
        links = np.flatnonzero(found["ways"] > way)
        moves = graph.offsets[links] + way
        for name, values in of_moves.items():
            found[name][links, way] = values[moves]
    return found


@kernel
def _shares(links: Ints, offsets: Ints, numbers: Floats, streets: Array) -> Floats:
    share = np.ones(len(links), np.float32)
    for number in range(len(offsets) - 1):
        first, last = offsets[number], offsets[number + 1] - 1
        start_m, end_m = numbers[number, START], numbers[number, END]
        if not np.isnan(end_m):
            share[last] = min(end_m / streets[links[last]].length_m, 1)
        if not np.isnan(start_m):
            share[first] = max(share[first] - start_m / streets[links[first]].length_m, 0)
    return share


@kernel
def _shape(
    links: Ints, offsets: Ints, numbers: Floats, streets: Array, ends: Floats, junctions: Junctions
) -> tuple[Floats, Ints, Ints, Floats]:
    """Indices are made unsigned where it tells, since numba checks each signed one for being negative."""
    share = _shares(links, offsets, numbers, streets)
    moves, stretches = np.empty(len(links), np.int32), np.empty(len(links), np.int32)
    measures = np.zeros((len(offsets) - 1, MEASURES), np.float32)
    visited, passed_m = np.full(1024, -1, np.int64), np.empty(len(links))
    for number, row in enumerate(measures):
        span = slice(offsets[number], offsets[number + 1])
        route, driven = links[span], share[span]
        row[Measure.FIRST_SHARE], row[Measure.LAST_SHARE] = driven[0], driven[-1]
        _measure_turns(route, links[span.start :], driven, streets, junctions, moves[span], row)
        _hash_stretches(route, streets, passed_m, stretches[span])
        _measure_detours(route, number, streets, ends, visited, row)
    return share, moves, stretches, measures


@kernel
def _measure_turns(
    route: Ints,
    coming: Ints,
    driven: Floats,
    streets: Array,
    junctions: Junctions,
    moves: Ints,
    row: Floats,
) -> None:
    exits, targets, turns, angles = junctions
    length_m, bending, crossings = np.float32(0), 0.0, 0
    for at in range(len(route) - 1):
        fetch_ahead(streets, coming, at)
        street, way = streets[np.uint32(route[at])], -1
        for each in range(WAYS):
            way = each if street.targets[each] == route[at + 1] else way
        if way >= 0:
            move, turn, bend = street.first_move + way, street.turns[way], street.bends[way]
        else:
            move = find_move(exits, targets, route[at], route[at + 1])
            turn, bend = (Measure.GAPS.value, 0.0) if move < 0 else (turns[move], abs(angles[move]))
        moves[at], metres = move, street.length_m * driven[at]
        length_m += metres
        bending += bend
        crossings += (street.ways > 2) & (move >= 0)
        row[np.uint32(turn)] += np.float32(1)
        if turn == Turn.U_TURN:
            row[Measure.U_TURN_M] += metres
            row[Measure.EARLY_U_TURNS] += at < 2
            row[Measure.LATE_U_TURNS] += at >= len(route) - 3
    moves[-1] = -1
    row[Measure.LENGTH_M] = length_m + streets[route[-1]].length_m * driven[-1]
    row[Measure.BENDING], row[Measure.JUNCTIONS] = bending, crossings


@kernel
def _hash_stretches(route: Ints, streets: Array, passed_m: Floats, stretches: Ints) -> None:
    """All of the route's stretches grow at once, a link at a time, which makes a loop for vector instructions."""
    total_m, last = 0.0, len(route) - 1
    for at in range(last):
        passed_m[at], stretches[at] = total_m, at + 1
        total_m += streets[np.uint32(route[at])].length_m
    stretches[last] = last
    for step in range(1, last):
        growing, ahead_m = False, passed_m[step:last]
        for at in range(len(ahead_m)):
            short = ahead_m[at] < passed_m[at] + STRETCH_M
            stretches[at] += short
            growing |= short
        if not growing:
            break
    for at in range(len(route)):
        ahead = route[np.uint32(stretches[at])]
        stretches[at] = (route[at] * 1_000_003 + ahead * 2_654_435_761 >> 3) & (STRETCHES - 1)


@kernel
def _measure_detours(route: Ints, number: int, streets: Array, ends: Floats, visited: Ints, row: Floats) -> None:
    """`visited` is a hash table of route and link, in which a collision only forgets a visit."""
    first = 0
    while first < len(route) - 1 and not route[first]:  # row 0 lies nowhere
        first += 1
    east, north = ends[route[first], 0, 0], ends[route[first], 0, 1]
    crow, reach, revisits = np.float32(0), np.float32(0), 0
    for at in range(len(route)):
        link = np.uint32(route[at])
        if link:
            crow = (streets[link].east - east) ** 2 + (streets[link].north - north) ** 2
            reach, visit = max(reach, crow), (number << 32) + link
            revisits += visited[link & 1023] == visit
            visited[link & 1023] = visit
    row[Measure.CROW_M], row[Measure.REACH_M], row[Measure.REVISITS] = np.sqrt(crow), np.sqrt(reach), revisits
