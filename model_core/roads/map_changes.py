"""How a newer map relates to the one that is known."""

import numpy as np
from scipy.spatial import KDTree

from dseta.model_core.roads.network import Network

SAMPLE_LINKS = 5000
SAME_PLACE_M, SAME_CITY_M = 50, 1000


def foreign(known: Network, newer: Network) -> str | None:
    """Why `newer` is no map of the same city, if it is not."""
    rows = np.flatnonzero(known.open)
    rows = rows[:: len(rows) // SAMPLE_LINKS + 1]
    theirs = newer.index.of_column(known.links["link_id"].gather(rows))
    ours, theirs = rows[theirs > 0], theirs[theirs > 0]
    if known.drawn and newer.drawn:
        starts = known.project(newer.unproject(newer.ends[:, 0]))
        if not (KDTree(starts[1:]).query(known.ends[rows, 0])[0] < SAME_CITY_M).any():
            return "its roads lie elsewhere"
        same = np.hypot(*(known.ends[ours, 0] - starts[theirs]).T) < SAME_PLACE_M
    elif not len(ours):
        return "it shares no link id with it"
    else:
        same = abs(known.length_m[ours] - newer.length_m[theirs]) < 0.1 * known.length_m[ours] + 2
    return "most of its link ids are those of other roads" if 2 * same.sum() < len(same) else None
