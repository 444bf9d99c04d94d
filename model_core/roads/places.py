"""What the map alone says about each link: where it lies, and what kind of road it is."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.roads.line_graph import line_graph
from dseta.model_core.roads.network import Network, per_network

CELLS = 1 << 14  # a grid of 128 by 128 that wraps around, so that a cell keeps its number when the map grows
AREA_M = 500
BLOCK_M, DISTRICT_M = 250, 1500
Attributes = namedtuple(
    "Attributes", "link_length speed_limit lanes east north eastward northward winding exits entries"
)


@dataclass(frozen=True, eq=False)
class Places:
    middle: Floats  # [links, 2] metres
    block: Ints
    area: Ints
    district: Ints
    heading: Ints  # east, north, west or south
    corridor: Ints  # a district and a heading
    exits: Ints  # ways on from the link's end, up to 4
    attributes: Floats  # [links, Attributes], each of about unit size


@per_network
def places(network: Network) -> Places:
    start, end = network.ends[:, 0], network.ends[:, 3]
    middle = (start + end) / 2
    span = np.hypot(*(end - start).T)
    heading = np.rint(np.arctan2(*(end - start).T[::-1]) / (np.pi / 2)).astype(np.int32) % 4
    exits = np.minimum(np.diff(line_graph(network).offsets), 4)
    entries = np.minimum(np.bincount(network.nodes[1])[network.nodes[1]], 4)
    (east, north), (eastward, northward) = np.arcsinh(middle / 2500).T, (end - start).T / (span + 1e-3)
    attributes = Attributes(
        link_length=np.log1p(network.length_m) - 4,
        speed_limit=2 * np.log(network.free_speed_kmh / 45),
        lanes=np.nan_to_num(np.minimum(network.links["lanes"].to_numpy(), 5) - 1.5),
        east=east,
        north=north,
        eastward=eastward,
        northward=northward,
        winding=np.where(span > 0, 3 * (1 - np.minimum(span / (network.length_m + 1e-3), 1)), 0),
        exits=exits - 2,
        entries=entries - 2,
    )
    block, area, district = (cells(middle, size_m) for size_m in (BLOCK_M, AREA_M, DISTRICT_M))
    table = np.stack(attributes, axis=1, dtype=np.float32)
    return Places(middle, block, area, district, heading, 4 * district + heading, exits, table)


def cells(points: Floats, size_m: float) -> Ints:
    east, north = (points // size_m).astype(np.int64).T % 128
    return np.asarray(128 * east + north, np.int32)
