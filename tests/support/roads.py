"""Small maps drawn in metres, and GPS traces along them."""

from itertools import pairwise, product

import numpy as np
import polars as pl

from dseta.model_core.roads.network import METRES_PER_DEGREE
from dseta.model_core.validation.links import network_of

START = 1_700_000_000.0
BLOCK_M = 200


def degrees(points):
    """Metres east and north of a place in Porto, as lon and lat."""
    return np.array([-8.6, 41.1]) + np.asarray(points) / METRES_PER_DEGREE / [np.cos(np.radians(41.1)), 1]


def link(a, b):
    return f"{a[0]}_{a[1]}>{b[0]}_{b[1]}"


def route(*corners):
    """The links of a grid from corner to corner."""
    nodes = [corners[0]]
    for a, b in pairwise(corners):
        blocks = (abs(b[0] - a[0]) + abs(b[1] - a[1])) // BLOCK_M
        nodes += np.linspace(a, b, blocks + 1).round().astype(int)[1:].tolist()
    return [link(a, b) for a, b in pairwise(nodes)]


def link_table(streets, banned=None):
    """Two links for each pair of points."""
    return pl.DataFrame(
        {
            "link_id": link(a, b),
            "from_node": str(a),
            "to_node": str(b),
            "length_m": float(np.hypot(b[0] - a[0], b[1] - a[1])),
            "geometry": "LINESTRING ({:.7f} {:.7f}, {:.7f} {:.7f})".format(*degrees([a, b]).ravel()),
            "banned_next": (banned or {}).get(link(a, b), ""),
        }
        for street in streets
        for a, b in (street, street[::-1])
    )


def grid_streets(size=11):
    nodes = list(product(range(0, size * BLOCK_M, BLOCK_M), repeat=2))
    return [((x, y), b) for x, y in nodes for b in ((x + BLOCK_M, y), (x, y + BLOCK_M)) if b in nodes]


def grid(*more, banned=None):
    return network_of(link_table([*grid_streets(), *more], banned))


def drive(*corners, speed_ms=10.0, every_s=1.0, noise_m=0.0, seed=0):
    """[fixes, 3]: metres east and north, and seconds from the start."""
    corners = np.array(corners, float)
    passed_s = np.concatenate([[0], np.hypot(*np.diff(corners, axis=0).T).cumsum()]) / speed_ms
    times = np.append(np.arange(0, passed_s[-1] - 1e-6, every_s), passed_s[-1])
    points = np.column_stack([np.interp(times, passed_s, axis) for axis in corners.T])
    return np.column_stack([points + np.random.default_rng(seed).normal(0, noise_m, points.shape), times])


def wait(point, seconds, noise_m=4.0, seed=0):
    jitter = np.random.default_rng(seed).normal(0, noise_m, (seconds, 2))
    return np.column_stack([point + jitter, np.arange(seconds)])


def then(*legs, gap_s=1.0):
    """One leg after another."""
    joined = legs[0]
    for leg in legs[1:]:
        joined = np.vstack([joined, leg + np.array([0, 0, joined[-1, 2] + gap_s])])
    return joined


def fixes_of(trace, trip_id="a"):
    lon, lat = degrees(trace[:, :2]).T
    frame = pl.DataFrame({"trip_id": trip_id, "time": START + trace[:, 2], "lon": lon, "lat": lat})
    return frame.with_columns(driver_id=pl.lit("d1"), vehicle_type=pl.lit("van"))


def polyline_of(lon_lat, digits=6):
    text = ""
    for value in np.diff(np.round(lon_lat[:, ::-1] * 10**digits).astype(int), axis=0, prepend=0).ravel().tolist():
        value = ~(value << 1) if value < 0 else value << 1
        while value >= 32:
            text, value = text + chr((value & 31) + 95), value >> 5
        text += chr(value + 63)
    return text
