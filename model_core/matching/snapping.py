"""From a point to the places on the roads at which a route may start or end. The search chooses among them."""

import math
from typing import NamedTuple

import numpy as np

from dseta.model_core.arrays import Array, Flags, Floats, Ints
from dseta.model_core.arrays.kernels import borrowed, inlined, kernel
from dseta.model_core.matching.roads import RADIUS_M, Roads, find_nearby, roads_of
from dseta.model_core.matching.search import MARK, STATE
from dseta.model_core.roads.line_graph import line_graph
from dseta.model_core.roads.network import CLASS_SPEEDS_KMH, Network, per_network, per_thread

REACH_M = 16 * RADIUS_M  # a point further than this from any road is refused
ISLAND_LINKS = 1000  # a part of the map with fewer, and with under a tenth of the largest part's, is an island
# A place's misfit is its distance from the point, and these on top.
MOTORWAY_M = 80.0  # nobody is picked up there, so it takes a heading that fits, or no other road nearby
AGAINST_HEADING_M = 100.0
SLACK_M = 25.0  # places whose misfit is within this of the least are all offered
COST_PER_M = 2.0  # of misfit, in seconds
MOST_PLACES = 8

# A place where a route may start or end: the share of the link that lies before it, and the cost of choosing it.
PLACE = np.dtype([("link", np.int32), ("share", np.float32), ("cost", np.float32)])


class Places(NamedTuple):
    """For each route, those at which it may start, or end. No two of them lie on one link."""

    places: Array
    offsets: Ints


def places_at(links: Ints, shares: Floats | float) -> Places:
    """One for each route."""
    places = np.zeros(len(links), PLACE)
    places["link"], places["share"] = links, shares
    return Places(places, np.arange(len(links) + 1))


class Stops(NamedTuple):
    usable: Flags  # one can drive to it, and away again
    motorway: Flags


@per_network
def stops(network: Network) -> Stops:
    part = line_graph(network).components()
    sizes = np.bincount(part)
    # Where nothing can be driven in a circle, as in a small extract of one-way streets, no part stands out.
    usable = sizes[part] >= min(ISLAND_LINKS, sizes.max() / 10)
    fast = np.array([name.startswith(("motorway", "trunk")) for name in CLASS_SPEEDS_KMH])
    return Stops(usable & network.open, fast[network.road_class])


@per_thread
def _scratch(network: Network) -> tuple[Array, Array]:
    marks = np.zeros(len(network), MARK)
    marks["slot"] = -1
    return np.empty(4096, STATE), marks


def snap(network: Network, lon_lat: Floats, heading: Floats | None = None) -> Places:
    """`heading` is in degrees from north, or NaN. A point that is NaN, or out of reach, has no places."""
    radians = np.full(len(lon_lat), np.nan) if heading is None else np.radians(heading)
    return Places(*_snap(roads_of(network), stops(network), *_scratch(network), network.project(lon_lat), radians))


def snap_ends(network: Network, points: Floats) -> tuple[Places, Places]:
    """Where routes may start, and where they may end. `points` is [routes, POINTS]."""
    count, heading = len(points), np.full(2 * len(points), np.nan)
    heading[:count] = points[:, 4]
    places, offsets = snap(network, np.concatenate([points[:, 0:2], points[:, 2:4]]), heading)
    return Places(places, offsets[: count + 1]), Places(places, offsets[count:])


def point_of(network: Network, places: Array) -> Floats:
    """[places, 2]: the lon and lat of each; NaN on a link without geometry."""
    return network.unproject(_along(*network.shapes, places))


def nearest_offset_m(network: Network, places: Places, links: Ints) -> Floats:
    """How far along each link one comes nearest to each place, were the link straight; halfway without geometry."""
    if not len(links):
        return np.empty(0)
    start, chord = network.ends[links, 0], network.ends[links, 3] - network.ends[links, 0]
    share = np.vecdot(_along(*network.shapes, places.places) - start, chord) / (np.vecdot(chord, chord) + 1e-6)
    return np.asarray(np.nan_to_num(share, nan=0.5).clip(0, 1) * network.length_m[links])


@kernel
def _along(points: Floats, offsets: Ints, places: Array) -> Floats:
    found = np.full((len(places), 2), np.nan)
    for row, place in enumerate(places):
        first, last, left_m = offsets[place.link], offsets[place.link + 1] - 1, 0.0
        for at in range(first, last):
            left_m += place.share * math.hypot(points[at + 1, 0] - points[at, 0], points[at + 1, 1] - points[at, 1])
        for at in range(first, last):
            step_m = math.hypot(points[at + 1, 0] - points[at, 0], points[at + 1, 1] - points[at, 1])
            for axis in range(2):
                step = points[at + 1, axis] - points[at, axis]
                found[row, axis] = points[at, axis] + step * min(left_m / (step_m + 1e-9), 1.0)
            if left_m <= step_m:
                break
            left_m -= step_m
    return found


@kernel
def _snap(roads: Roads, stops: Stops, near: Array, marks: Array, points: Floats, heading: Floats) -> tuple[Array, Ints]:
    roads, stops, near, marks = borrowed((roads, stops, near, marks))
    places, offsets = np.empty(MOST_PLACES * len(points), PLACE), np.zeros(len(points) + 1, np.int64)
    for row, (x, y) in enumerate(points):
        radius_m, misfits = RADIUS_M / 2, np.empty(0)
        # A place beyond the radius has a misfit of over that.
        while radius_m < REACH_M and not math.isnan(x + y) and not (misfits < radius_m - SLACK_M).any():
            radius_m *= 2
            misfits = np.empty(find_nearby(roads, x, y, radius_m, near, marks))
            for at in range(len(misfits)):
                marks[near[at].link].slot = -1
                misfits[at] = _misfit(roads, stops, near, at, heading[row])
        offsets[row + 1] = offsets[row]
        least = misfits.min() if len(misfits) else np.inf
        for _ in range(min(len(misfits), MOST_PLACES)):
            at = int(misfits.argmin())
            if not misfits[at] < least + SLACK_M:
                break
            place = places[offsets[row + 1]]
            place.link, place.cost = near[at].link, COST_PER_M * (misfits[at] - least)
            place.share = min(near[at].offset / roads.links[place.link].length, 1.0)
            misfits[at], offsets[row + 1] = np.inf, offsets[row + 1] + 1
    return places[: offsets[-1]], offsets


@inlined
def _misfit(roads: Roads, stops: Stops, near: Array, at: int, heading: float) -> float:
    link, segment, misfit = near[at].link, roads.segments[near[at].segment], math.sqrt(near[at].squared)
    if not stops.usable[link]:
        return np.inf
    if math.isnan(heading):
        return misfit + (MOTORWAY_M if stops.motorway[link] else 0.0)
    return misfit + heading_misfit(segment.east, segment.north, heading)


@inlined
def heading_misfit(east: float, north: float, heading: float) -> float:
    """Of a road that runs along this unit vector. `heading` is in radians."""
    return AGAINST_HEADING_M * (1 - (east * math.sin(heading) + north * math.cos(heading))) / 2
