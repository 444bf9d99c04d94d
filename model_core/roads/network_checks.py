"""What is odd about a network whose every row is valid."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dseta.model_core.arrays import Flags
from dseta.model_core.roads.network import Network

LENGTH_RATIO, LENGTH_SLACK_M = 1.5, 20.0
LONGEST_LINK_M = 100_000.0
NODE_SLACK_M = 50.0


@dataclass(frozen=True)
class Finding:
    what: str
    link_ids: list[str]
    harmful: bool  # islands are not: the edge of any extract makes some


def check_network(network: Network) -> list[Finding]:
    """A finding for each check, with no links where it passed."""
    links, length_m = network.links, network.length_m
    points, offsets = network.shapes
    drawn = np.diff(offsets) >= 2
    driven_m = np.concatenate([[0], np.hypot(*np.diff(points, axis=0).T).cumsum()])
    shape_m = np.zeros(len(network))
    shape_m[drawn] = driven_m[offsets[1:][drawn] - 1] - driven_m[offsets[:-1][drawn]]
    unlike_shape = np.maximum(length_m, shape_m) > LENGTH_RATIO * np.minimum(length_m, shape_m) + LENGTH_SLACK_M
    same = links.select(~pl.struct("from_node", "to_node", "length_m", "geometry").is_first_distinct()).to_series()

    checks = [
        ("duplicates: the same nodes, length and shape as an earlier link", same.to_numpy(), False),
        ("islands: no way to drive both to and from the largest part of the network", _islands(network), False),
        (
            f"impossible lengths: far from the length of the shape, or over {LONGEST_LINK_M / 1000:g} km",
            (drawn & unlike_shape) | (length_m > LONGEST_LINK_M),
            True,
        ),
        (f"loose ends: over {NODE_SLACK_M:g} m from the other links at a node", _loose_ends(network, drawn), True),
        ("idle bans: banned_next names a link that does not start where this one ends", _idle_bans(network), False),
    ]
    ids = links["link_id"]
    return [Finding(what, ids.filter(rows & network.open).to_list(), harmful) for what, rows, harmful in checks]


def _islands(network: Network) -> Flags:
    start, end = network.nodes
    size = network.nodes.max() + 1
    _, part = connected_components(coo_array((np.ones(len(start)), (start, end)), (size, size)), connection="strong")
    largest = np.bincount(part).argmax()
    return np.asarray((part[start] != largest) | (part[end] != largest))


def _loose_ends(network: Network, drawn: Flags) -> Flags:
    """As when a shape is drawn against its link's direction."""
    x, y = np.concatenate([network.ends[drawn, 0], network.ends[drawn, 3]]).T
    ends = pl.DataFrame({"node": network.nodes[:, drawn].ravel(), "x": x, "y": y})
    apart = ends.select(pl.col("x", "y") - pl.col("x", "y").median().over("node")).to_numpy()
    loose = np.zeros(len(network), np.bool_)
    loose[drawn] = (np.hypot(*apart.T) > NODE_SLACK_M).reshape(2, -1).any(axis=0)
    return loose


def _idle_bans(network: Network) -> Flags:
    bans = network.links.with_row_index("row").select("row", "banned_next").explode("banned_next").drop_nulls()
    rows, (start, end) = bans["row"].to_numpy(), network.nodes
    return np.isin(np.arange(len(network)), rows[start[network.index.of_column(bans["banned_next"])] != end[rows]])
