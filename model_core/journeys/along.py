"""Distances along routes, counted from where each starts."""

import math
from itertools import pairwise

import numpy as np

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.events.fields import START
from dseta.model_core.events.records import Routes, Ways
from dseta.model_core.matching.snapping import heading_misfit
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import shape_of

ON_ROUTE_M = 50.0  # a point further from a route is not on it
EXPECTED_M = 10.0  # of misfit at most, for lying far along the route from where it was expected


def locate(
    network: Network, routes: Routes, lon_lat: Floats, heading: Floats, least_m: Floats, expected: Floats
) -> Floats:
    """How far along its route each point is, from `least_m` on; NaN where it is not on it.

    Where a route passes a point twice, its `heading` decides, or else the `expected` share of the route.
    """
    metres, skipped_m = _extents(network, routes)
    given = network.project(lon_lat), np.radians(heading), least_m, expected
    return _locate(*network.shapes, network.length_m, routes.links, routes.offsets, metres, skipped_m, *given)


def pieces(network: Network, route: Routes, marks_m: Floats) -> Ways:
    """One route, cut at these distances."""
    metres, (skipped_m,) = _extents(network, route)
    ends_m = metres.cumsum()
    marks_m = np.concatenate([[0], marks_m, ends_m[-1:]])
    at = np.searchsorted(ends_m, marks_m).clip(max=len(metres) - 1)
    into_m = np.maximum(marks_m - (ends_m - metres)[at], 0) + skipped_m * (at == 0)
    links = [route.links[first : last + 1] for first, last in pairwise(at)]
    offsets = np.cumsum([0, *map(len, links)])
    return Ways(np.concatenate(links), offsets, np.column_stack([into_m[:-1], into_m[1:]]))


def _extents(network: Network, routes: Routes) -> tuple[Floats, Floats]:
    """The metres driven of each link, and those that each route leaves out of its first."""
    metres = shape_of(routes, network).share * network.length_m[routes.links].astype(float)
    return metres, np.minimum(
        np.nan_to_num(routes.numbers[:, START]), network.length_m[routes.links[routes.offsets[:-1]]]
    )


@kernel
def _locate(
    vertices: Floats,
    bounds: Ints,
    length_m: Floats,
    links: Ints,
    offsets: Ints,
    metres: Floats,
    skipped_m: Floats,
    points: Floats,
    heading: Floats,
    least_m: Floats,
    expected: Floats,
) -> Floats:
    found = np.full(len(points), np.nan)
    for route, (x, y) in enumerate(points):
        best, passed_m, total_m = np.inf, 0.0, metres[offsets[route] : offsets[route + 1]].sum() + 1e-9
        for at in range(offsets[route], offsets[route + 1]):
            first, last, drawn_m = bounds[links[at]], bounds[links[at] + 1] - 1, 1e-9
            for vertex in range(first, last):
                drawn_m += math.hypot(
                    vertices[vertex + 1, 0] - vertices[vertex, 0], vertices[vertex + 1, 1] - vertices[vertex, 1]
                )
            start_m = passed_m - (skipped_m[route] if at == offsets[route] else 0.0)
            for vertex in range(first, last):
                east, north = (
                    vertices[vertex + 1, 0] - vertices[vertex, 0],
                    vertices[vertex + 1, 1] - vertices[vertex, 1],
                )
                to_east, to_north, drawn = (
                    x - vertices[vertex, 0],
                    y - vertices[vertex, 1],
                    math.hypot(east, north) + 1e-9,
                )
                step_m = drawn * length_m[links[at]] / drawn_m
                low, high = max(start_m, passed_m, least_m[route]), min(start_m + step_m, passed_m + metres[at])
                here_m = min(max(start_m + step_m * (to_east * east + to_north * north) / drawn**2, low), high)
                share, start_m = (here_m - start_m) / step_m, start_m + step_m
                misfit = math.hypot(to_east - share * east, to_north - share * north)
                if low > high + 1e-3 or misfit > ON_ROUTE_M:
                    continue
                if not math.isnan(heading[route]):
                    misfit += heading_misfit(east / drawn, north / drawn, heading[route])
                misfit += EXPECTED_M * abs(here_m / total_m - expected[route])
                if misfit < best:
                    best, found[route] = misfit, here_m
            passed_m += metres[at]
    return found
