"""The network as the matcher sees it: what each link and move costs, and which links lie near a point.

A cost is in metres: driving one metre of a main road costs 1.
"""

import math
from typing import NamedTuple

import numpy as np

from dseta.model_core.arrays import Array, Floats, Ints, offsets_of
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.errors import InputError
from dseta.model_core.roads.line_graph import Turn, line_graph
from dseta.model_core.roads.network import CLASS_SPEEDS_KMH, Network, per_network

RADIUS_M = 60.0  # a fix further than this from every link is off the map; also the side of a grid cell
ROW = 40_503  # cells are hashed, so that empty country takes no memory; a collision costs only time
RIGHT_ANGLE_M = 25.0
U_TURN_M = 120.0
SIDE_STREETS = {"tertiary": 1.05, "residential": 1.2, "living_street": 1.6, "service": 1.6}

LINK = np.dtype(
    [
        ("x", "f4"),  # of its end
        ("y", "f4"),
        ("length", "f4"),  # of its shape, which `length_m` need not equal
        ("rate", "f4"),  # the cost of a metre
        ("pace", "f4"),  # seconds a metre, to share out the time between two fixes
        ("back", "i4"),  # the same road the other way, or -1
        ("first_move", "u4"),
        ("stop_move", "u4"),
    ]
)
MOVE = np.dtype([("target", "u4"), ("cost", "f4")])
SEGMENT = np.dtype(
    [("x", "f4"), ("y", "f4"), ("east", "f4"), ("north", "f4"), ("length", "f4"), ("offset", "f4"), ("link", "u4")]
)


class Roads(NamedTuple):
    links: Array
    moves: Array
    segments: Array  # straight pieces of links, none longer than a cell, ordered by the cell of their middle
    cells: Ints  # each cell's offset into `segments`


@per_network
def roads_of(network: Network) -> Roads:
    """Time and memory are linear in the size of the network."""
    points, offsets = network.shapes
    drawn = network.open & (np.diff(offsets) >= 2)
    if not drawn.any():
        raise InputError("the network has no geometry, and matching needs it")
    segments = _segments(points, offsets, drawn)
    links = np.zeros(len(network), LINK)
    links["x"], links["y"] = network.ends[:, 3].T
    shape_m = np.bincount(segments["link"], segments["length"], len(network))
    links["length"] = np.maximum(np.where(drawn, shape_m, network.length_m), 0.01)
    links["rate"] = np.array([SIDE_STREETS.get(name, 1.0) for name in CLASS_SPEEDS_KMH])[network.road_class]
    links["pace"] = 3.6 / np.array(list(CLASS_SPEEDS_KMH.values()))[network.road_class]

    graph = line_graph(network)
    u_turn = graph.turn == Turn.U_TURN
    # Maps err and drivers cheat, so a banned move is possible. Were it dearer, a U-turn nearby would be invented.
    cost = np.where(u_turn | ~graph.allowed, U_TURN_M, RIGHT_ANGLE_M * (1 - np.cos(graph.angle))) + ~graph.allowed
    usable = drawn[graph.source] & drawn[graph.target]
    moves = np.zeros(usable.sum(), MOVE)
    moves["target"], moves["cost"] = graph.target[usable], cost[usable]
    move_offsets = offsets_of(np.bincount(graph.source[usable], minlength=len(network)))
    links["first_move"], links["stop_move"] = move_offsets[:-1], move_offsets[1:]
    start, end = network.nodes
    back = usable & u_turn & (end[graph.target] == start[graph.source])
    links["back"] = -1
    links["back"][graph.source[back]] = graph.target[back]

    column = (segments["x"] + segments["east"] * segments["length"] / 2) // RADIUS_M
    row = (segments["y"] + segments["north"] * segments["length"] / 2) // RADIUS_M
    size = 1 << (2 * len(segments)).bit_length()
    cell = (row.astype(int) * ROW + column.astype(int)) % size
    return Roads(links, moves, segments[np.argsort(cell, kind="stable")], offsets_of(np.bincount(cell, minlength=size)))


def _segments(points: Floats, offsets: Ints, drawn: Array) -> Array:
    owner = np.repeat(np.arange(len(drawn)), np.diff(offsets))
    first = np.flatnonzero((owner[:-1] == owner[1:]) & drawn[owner[:-1]])
    step = points[first + 1] - points[first]
    length = np.hypot(*step.T)
    pieces = np.ceil(length / RADIUS_M).astype(int)
    whole = np.repeat(np.arange(len(first)), pieces)
    share = (np.arange(len(whole)) - offsets_of(pieces)[whole]) / pieces[whole]

    segments = np.zeros(len(whole), SEGMENT)
    segments["x"], segments["y"] = (points[first[whole]] + share[:, None] * step[whole]).T
    segments["east"], segments["north"] = step[whole].T / length[whole]
    segments["length"], segments["link"] = length[whole] / pieces[whole], owner[first[whole]]
    before = np.cumsum(segments["length"], dtype=np.float64) - segments["length"]
    segments["offset"] = before - before[np.searchsorted(segments["link"], segments["link"])]
    return segments


@kernel
def find_nearby(roads: Roads, x: float, y: float, radius_m: float, found: Array, marks: Array) -> int:
    """Fill `found` with the nearest point of each link within the radius, and note in `marks` where each link is."""
    segments, cells = roads.segments, roads.cells
    count, mask, reach = 0, len(cells) - 2, radius_m + RADIUS_M / 2
    for row in range(math.floor((y - reach) / RADIUS_M), math.floor((y + reach) / RADIUS_M) + 1):
        for column in range(math.floor((x - reach) / RADIUS_M), math.floor((x + reach) / RADIUS_M) + 1):
            cell = (row * ROW + column) & mask
            for i in range(cells[cell], cells[cell + 1]):
                segment = segments[np.uint64(i)]
                dx, dy = x - segment.x, y - segment.y
                along = min(max(dx * segment.east + dy * segment.north, 0.0), segment.length)
                dx, dy = dx - along * segment.east, dy - along * segment.north
                squared = dx * dx + dy * dy
                if squared > radius_m**2:
                    continue
                slot = marks[segment.link].slot
                if slot < 0:
                    if count == len(found):
                        continue
                    slot = marks[segment.link].slot = count
                    count += 1
                elif found[slot].squared <= squared:
                    continue
                place = found[slot]
                place.link, place.offset, place.squared = segment.link, segment.offset + along, squared
                place.segment, place.x, place.y = i, x - dx, y - dy
    return count
