"""Where trips go, and which way."""

import numpy as np

from dseta.model_core.arrays import Flags, Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.simulator.streets import BEARINGS, EAST, NORTH, NORTH_EAST, SOUTH, SOUTH_WEST, WEST, Streets

MIN_BLOCKS = 3
TURN_COST_S = 10.0
TASTE = 0.2  # a street looks up to this much quicker or slower to each driver
LEAVING = 0.4  # the share of drivers who go by way of some other place than the plan
LEGS = 4  # of a bus line


def draw_ends(side: int, route_links: int, inbound: Flags, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The first and last node of each trip. An `inbound` trip ends at the more central of its two places."""
    ends = np.zeros((2, len(inbound), 2), np.int64)
    missing = np.arange(len(inbound))
    while count := len(missing):
        blocks, eastward = rng.gamma(4, route_links / 4, count), rng.random(count)
        span = (blocks[:, None] * np.stack([eastward, 1 - eastward], axis=1)).round()
        corner = (rng.beta(1.5, 1.5, (count, 2)) * (side - span)).astype(np.int64)
        forward = rng.random((count, 2)) < 0.5
        ends[:, missing] = [corner + span * ~forward, corner + span * forward]
        missing = missing[(span.sum(axis=1) < MIN_BLOCKS) | (span.max(axis=1) >= side)]
    from_centre = abs(ends - side // 2).sum(axis=2)
    swap = (from_centre[0] > from_centre[1]) != inbound
    ends[:, swap] = ends[::-1, swap]
    origins, destinations = ends[..., 0] * side + ends[..., 1]
    return origins, destinations


def find_routes(
    streets: Streets, usable: Flags, origins: Ints, destinations: Ints, rng: np.random.Generator, taste: float = TASTE
) -> tuple[Ints, Ints]:
    """Links and offsets: the way that looks quickest to each trip, among those that never head away from the goal."""
    link_at = np.zeros((len(BEARINGS), streets.side**2), np.int32)
    link_at[streets.heading, streets.tail] = np.arange(len(streets))
    cost_at = np.full(link_at.shape, np.inf, np.float32)
    cost_at[streets.heading[usable], streets.tail[usable]] = streets.limit_s[usable]
    return _search(streets.side, link_at, cost_at, origins, destinations, rng, taste)


def plan_routes(streets: Streets, usable: Flags, links: Ints, offsets: Ints) -> tuple[Ints, Ints]:
    """What a router, which has no taste, would have planned between each route's first and last link."""
    first, last = links[offsets[:-1]], links[offsets[1:] - 1]
    inner, starts = find_routes(streets, usable, streets.head[first], streets.tail[last], np.random.default_rng(0), 0.0)
    at = np.column_stack([starts[:-1], starts[1:]]).ravel()
    return np.insert(inner, at, np.column_stack([first, last]).ravel()), starts + 2 * np.arange(len(starts))


def draw_lines(streets: Streets, count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Bus lines, each by way of a few places at random."""
    places = np.array([rng.choice(streets.side**2, LEGS + 1, replace=False) for _ in range(count)])
    return through(streets, ~streets.new_road, places, rng)


def draw_detours(side: int, origins: Ints, destinations: Ints, rng: np.random.Generator) -> Ints:
    """A node that each trip passes: near the middle for a driver who leaves the plan, and the origin for the others."""
    middle = (np.array(np.divmod(origins, side)) + np.divmod(destinations, side)) // 2
    row, column = np.clip(middle + rng.integers(-2, 3, middle.shape), 0, side - 1)
    return np.where(rng.random(len(origins)) < LEAVING, row * side + column, origins)


def through(streets: Streets, usable: Flags, places: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """A route for each row of nodes."""
    links, offsets = find_routes(streets, usable, places[:, :-1].ravel(), places[:, 1:].ravel(), rng)
    return links, offsets[:: places.shape[1] - 1].copy()


@kernel
def _search(
    side: int, link_at: Ints, cost_at: Floats, origins: Ints, destinations: Ints, rng: np.random.Generator, taste: float
) -> tuple[Ints, Ints]:
    """Dynamic programming over the box between the two ends, which is far cheaper than Dijkstra's search."""
    rows, columns = destinations // side - origins // side, destinations % side - origins % side
    links = np.empty(np.abs(rows).sum() + np.abs(columns).sum(), np.int32)
    offsets = np.zeros(len(origins) + 1, np.int64)
    best, came = np.empty(side * side), np.empty(side * side, np.int64)
    column_taste = np.empty(side)
    for trip in range(len(origins)):
        height, width = abs(rows[trip]) + 1, abs(columns[trip]) + 1
        across, across_step = (EAST, 1) if columns[trip] >= 0 else (WEST, -1)
        along, along_step = (NORTH, side) if rows[trip] >= 0 else (SOUTH, -side)
        diagonal = NORTH_EAST if along == NORTH else SOUTH_WEST
        has_diagonal = (along == NORTH) == (across == EAST)
        for column in range(width):
            column_taste[column] = 1 - taste + 2 * taste * rng.random()
        for row in range(height):
            row_taste = 1 - taste + 2 * taste * rng.random()
            for column in range(width):
                cell, node = row * width + column, origins[trip] + row * along_step + column * across_step
                least, way = (np.inf if cell else 0.0), -1
                if column:
                    least, way = best[cell - 1] + cost_at[across, node - across_step] * row_taste, across
                    least += TURN_COST_S * (came[cell - 1] != across)
                if row:
                    cost = best[cell - width] + cost_at[along, node - along_step] * column_taste[column]
                    cost += TURN_COST_S * (came[cell - width] != along)
                    if cost < least:
                        least, way = cost, along
                if row and column and has_diagonal:
                    cost = best[cell - width - 1] + cost_at[diagonal, node - along_step - across_step]
                    if cost < least:
                        least, way = cost, diagonal
                best[cell], came[cell] = least, way

        cell, node, start, stop = height * width - 1, destinations[trip], offsets[trip], offsets[trip]
        while cell:
            way = came[cell]
            cell -= (way != along) + width * (way != across)
            node -= across_step * (way != along) + along_step * (way != across)
            links[stop] = link_at[way, node]
            stop += 1
        for i in range((stop - start) // 2):
            links[start + i], links[stop - 1 - i] = links[stop - 1 - i], links[start + i]
        offsets[trip + 1] = stop
    return links[: offsets[-1]], offsets
