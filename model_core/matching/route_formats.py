"""Routes as routing engines return them: OpenStreetMap node ids, GeoJSON, or an encoded polyline."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from dseta.model_core.arrays import Array, Floats, Ints, flatten
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.errors import InputError, QueryError
from dseta.model_core.matching.matcher import Matcher
from dseta.model_core.roads.network import Network

MAX_POINTS = 100_000
SHAPE_NOISE_M = 3.0  # two maps draw the same road a little apart
SHAPE_SPEED_MS = 14.0  # a shape has no times, so it is driven at a steady speed, too slowly for a bend to seem a spike

NOT_A_LINE = "must be a LineString of two or more [lon, lat] points, or a Feature that holds one"
NOT_A_POLYLINE = "must be an encoded polyline of two or more points"
NOT_NODES = "must be a list of two or more OpenStreetMap node ids"
TOO_MANY = f"must hold at most {MAX_POINTS} points"

Route = tuple[Ints, float, float]


def route_of(record: Mapping[str, Any], network: Network) -> Route | None:
    """The route's rows in the network, and its offsets into the first and the last of them. None if it has none."""
    if record.get("osm_nodes") is not None:
        return _node_index(network).route(record["osm_nodes"])
    if record.get("geojson") is not None:
        return _match("geojson", [_coordinates(record["geojson"])], network)
    if record.get("polyline") is None:
        return None
    lon_lat = _decode(record["polyline"])
    return _match("polyline", [lon_lat / 1e5, lon_lat / 1e6], network)  # OSRM's precision, and Valhalla's


def _coordinates(geojson: Any) -> Floats:
    try:
        if geojson["type"] == "FeatureCollection":
            (geojson,) = geojson["features"]
        line = geojson["geometry"] if geojson["type"] == "Feature" else geojson
        if len(line["coordinates"]) > MAX_POINTS:
            raise QueryError("geojson", TOO_MANY)
        points = np.array(line["coordinates"], np.float64)[:, :2]
        if line["type"] == "LineString" and points.shape[1:] == (2,) and len(points) > 1 and (abs(points) <= 360).all():
            return points
    except QueryError:
        raise
    except LookupError, TypeError, ValueError, OverflowError:
        pass
    raise QueryError("geojson", NOT_A_LINE)


def _decode(polyline: object) -> Ints:
    """Google's encoding: differences of lat and lon, zigzagged, five bits to a character, lowest first."""
    if not isinstance(polyline, str) or not polyline.isascii():
        raise QueryError("polyline", NOT_A_POLYLINE)
    if len(polyline) > 12 * MAX_POINTS:
        raise QueryError("polyline", TOO_MANY)
    values = _varints(np.frombuffer(polyline.encode(), np.uint8))
    if len(values) < 4 or len(values) % 2:
        raise QueryError("polyline", NOT_A_POLYLINE)
    if len(values) > 2 * MAX_POINTS:
        raise QueryError("polyline", TOO_MANY)
    return values.reshape(-1, 2).cumsum(axis=0)[:, ::-1]


@kernel
def _varints(text: Array) -> Ints:
    """Empty if the text is malformed."""
    values = np.empty(len(text), np.int64)
    count = value = shift = 0
    for character in text:
        bits = int(character) - 63
        if not 0 <= bits < 64 or shift > 30:
            return values[:0]
        value, shift = value | (bits & 31) << shift, shift + 5
        if bits < 32:
            values[count] = ~(value >> 1) if value & 1 else value >> 1
            count, value, shift = count + 1, 0, 0
    return values[: 0 if shift else count]


def _match(field: str, readings: list[Floats], network: Network) -> Route:
    """Match whichever reading of the coordinates starts on the map."""
    try:
        matcher = _matcher(network)
    except InputError:
        raise QueryError(field, "needs a network with geometry") from None
    starts = np.array([lon_lat[0] for lon_lat in readings])
    on_map = matcher.covers(network.project(starts))
    if not on_map.any():
        swapped = matcher.covers(network.project(starts[:, ::-1])).any()
        raise QueryError(field, "starts off the map" + ("; lon and lat look swapped" if swapped else ""))
    points = network.project(readings[on_map.argmax()])
    steps_m = np.hypot(*np.diff(points, axis=0).T)
    seconds = np.concatenate([[0], (steps_m / SHAPE_SPEED_MS + 1e-3).cumsum()])
    seconds[-1] += 2  # even the shortest route lasts long enough to count
    parts = matcher.parts(np.column_stack([points, seconds]), np.array([0, len(points)]), SHAPE_NOISE_M, 0.1)
    if parts.breaks[0] or parts.duration_s.sum() < seconds[-1] - 1:
        raise QueryError(field, "does not follow the network's links")
    return parts.links, float(parts.start_offset_m[0]), float(parts.end_offset_m[0])


class _NodeIndex:
    """Finds the link of each pair of consecutive nodes."""

    def __init__(self, network: Network) -> None:
        if network.links["osm_nodes"].null_count() == len(network):
            raise QueryError("osm_nodes", "needs a network with that column, as `dseta network import` writes it")
        self._network = network
        self._nodes, self._offsets = flatten(network.links["osm_nodes"])
        self._link = np.repeat(np.arange(len(network), dtype=np.int32), np.diff(self._offsets))
        starts = np.flatnonzero((self._link[:-1] == self._link[1:]) & network.open[self._link[:-1]])
        self._starts = starts[np.argsort(self._nodes[starts], kind="stable")]
        self._sorted = self._nodes[self._starts]

    def route(self, given: Any) -> Route:
        if not isinstance(given, list | tuple | np.ndarray):
            raise QueryError("osm_nodes", NOT_NODES)
        if len(given) > MAX_POINTS:
            raise QueryError("osm_nodes", TOO_MANY)
        try:
            nodes = np.array(given, np.int64)
        except TypeError, ValueError, OverflowError:
            raise QueryError("osm_nodes", NOT_NODES) from None
        if nodes.ndim != 1 or len(nodes) < 2:
            raise QueryError("osm_nodes", NOT_NODES)
        found, pairs, before, after = _find_pairs(nodes, self._nodes, self._starts, self._sorted)
        if not len(found) or 2 * len(found) < pairs:
            raise QueryError("osm_nodes", "is mostly steps that no link of the network takes")
        links = self._link[found]
        entered = np.concatenate([[True], (links[1:] != links[:-1]) | (found[1:] <= found[:-1])])
        start_m, end_m = self._offset_m(links[0], found[0]), self._offset_m(links[-1], found[-1] + 1)
        # Steps at either end that the network lacks become typical links; the router crosses those in between.
        unknown = np.minimum(np.rint(np.array([before, after]) * entered.mean()), entered.sum() // 2).astype(int)
        return np.pad(links[entered], unknown), np.nan if unknown[0] else start_m, np.nan if unknown[1] else end_m

    def _offset_m(self, link: int, position: int) -> float:
        points, offsets = self._network.shapes
        nodes, passed = self._offsets[link + 1] - self._offsets[link], position - self._offsets[link]
        share = passed / (nodes - 1)
        if 0 < share < 1 and offsets[link + 1] - offsets[link] == nodes:
            steps_m = np.hypot(*np.diff(points[offsets[link] : offsets[link + 1]], axis=0).T) + 1e-6
            share = steps_m[:passed].sum() / steps_m.sum()
        return float(share * self._network.length_m[link])


@kernel
def _find_pairs(wanted: Ints, nodes: Ints, starts: Ints, sorted_nodes: Ints) -> tuple[Ints, int, int, int]:
    """The position in `nodes` of each step that a link takes; the number of steps; and those before and after them."""
    found = np.empty(len(wanted), np.int64)
    count = pairs = before = last = 0
    for i in range(len(wanted) - 1):
        if wanted[i] == wanted[i + 1]:  # where two legs meet
            continue
        pairs += 1
        at = np.searchsorted(sorted_nodes, wanted[i])
        while at < len(starts) and sorted_nodes[at] == wanted[i]:
            if nodes[starts[at] + 1] == wanted[i + 1]:
                found[count] = starts[at]
                before, count, last = before if count else pairs - 1, count + 1, pairs
                break
            at += 1
    return found[:count], pairs, before, pairs - last


_matcher = lru_cache(maxsize=2)(Matcher)
_node_index = lru_cache(maxsize=2)(_NodeIndex)
