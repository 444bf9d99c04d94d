"""A given route may skip links, or name some that the network lacks. The router finds the way across."""

from dataclasses import replace

import numpy as np

from dseta.model_core.arrays import Floats, Ints, offsets_of
from dseta.model_core.events.records import Routes
from dseta.model_core.matching.snapping import places_at
from dseta.model_core.roads.route_shape import Measure, Shape, shape_of
from dseta.model_core.routing.router import quickest
from dseta.model_core.traffic.live import LiveTraffic
from dseta.model_core.traffic.profile import Profile

MOST_SEARCHES = 64  # for one route, which bounds what a query can cost
WINDING = 1.3  # of roads, over the straight line
DETOUR, DETOUR_M = 3, 500  # a way round that is longer than this is not what the unknown links stood for
MOST_FILL = 1000  # links, in one hole


def without_holes(traffic: LiveTraffic, profile: Profile, routes: Routes) -> tuple[Routes, Shape, Floats | None]:
    """With their shape, and the share of each that was given; None for that if there were no holes."""
    if not np.count_nonzero((shape := shape_of(routes, traffic.network)).measures[:, Measure.GAPS]):
        return routes, shape, None
    routes, given_m = _bridged(traffic, profile, routes, shape)
    length_m = (shape := shape_of(routes, traffic.network)).measures[:, Measure.LENGTH_M]
    return routes, shape, np.where(length_m < 1, 1, np.minimum(given_m / np.maximum(length_m, 1), 1))


def _bridged(traffic: LiveTraffic, profile: Profile, routes: Routes, shape: Shape) -> tuple[Routes, Floats]:
    """The routes without holes, and the metres of each that were given and known.

    Where the router finds no way, a hole is filled with typical links, which are row 0.
    """
    network, links = traffic.network, routes.links
    owner, known = np.repeat(np.arange(len(routes)), np.diff(routes.offsets)), np.flatnonzero(links)
    before, after = known[:-1], known[1:]
    broken = (owner[before] == owner[after]) & (shape.moves[before] < 0)
    repeated = before[broken & (links[before] == links[after]) & (after - before == 1)]  # as where two legs meet
    holes = broken & ~np.isin(before, repeated)
    before, after, known = before[holes], after[holes], np.setdiff1d(known, repeated, assume_unique=True)
    given_m = np.bincount(owner[known], (shape.share * network.length_m[links])[known], len(routes))

    unknown, typical_m = after - before - 1, network.length_m[0]
    straight_m = np.hypot(*(network.ends[links[after], 0] - network.ends[links[before], 3]).T)
    counts = np.maximum(unknown, np.ceil(WINDING * straight_m / typical_m).clip(1, MOST_FILL)).astype(np.int64)
    fills: list[Ints] = [np.zeros(count, np.int32) for count in counts]
    tried = np.flatnonzero(np.arange(len(before)) - np.searchsorted(owner[before], owner[before]) < MOST_SEARCHES)
    starts, ends = places_at(links[before[tried]], 1), places_at(links[after[tried]], 0)
    ways = quickest(traffic, profile, starts, ends, routes.depart[owner[before[tried]]])
    for hole, way in zip(tried, np.split(ways.links, ways.offsets[1:-1]), strict=False):
        roundabout = network.length_m[way[1:-1]].sum() > DETOUR * counts[hole] * typical_m + DETOUR_M
        if len(way) > 2 and not (unknown[hole] and roundabout):
            fills[hole] = way[1:-1]

    inside = np.zeros(len(links) + 1, np.int64)
    inside[before + 1] += 1
    inside[after] -= 1
    inside[repeated] += 1
    inside[repeated + 1] -= 1
    at = np.repeat(after, [len(fill) for fill in fills])
    kept = np.insert(inside.cumsum()[:-1] == 0, at, True)
    links, owner = (
        np.insert(links, at, np.concatenate([links[:0], *fills]))[kept],
        np.insert(owner, at, owner[at])[kept],
    )
    return replace(routes, links=links, offsets=offsets_of(np.bincount(owner, minlength=len(routes)))), given_m
