"""Another drawing of the same roads, and the same routes on it."""

import numpy as np
import polars as pl
import shapely
from shapely.ops import substring


def split(links, ids, cuts=(0.4,), keeping_id=None):
    """The link table with these links cut at those shares, and the ids of each one's parts.

    The two directions of a road are cut at the same nodes. The part numbered `keeping_id` keeps its link's id.
    """
    rows, parts = [], {}
    for link in links.cast(dict.fromkeys(("link_id", "from_node", "to_node"), pl.String)).to_dicts():
        name, start, end = link["link_id"], link["from_node"], link["to_node"]
        if name not in ids:
            rows.append(link)
            continue
        inner = [f"{min(start, end)}-{max(start, end)}@{cut}" for cut in cuts]
        nodes = [start, *(inner if start < end else inner[::-1]), end]
        shares = [0, *(cuts if start < end else 1 - np.array(cuts[::-1])), 1]
        parts[name] = [name if at == keeping_id else f"{name}/{at}" for at in range(len(cuts) + 1)]
        for at, part in enumerate(parts[name]):
            shape = substring(shapely.from_wkt(link["geometry"]), *shares[at : at + 2], normalized=True)
            length_m = float(link["length_m"] * (shares[at + 1] - shares[at]))
            own = {"link_id": part, "from_node": nodes[at], "to_node": nodes[at + 1], "length_m": length_m}
            rows.append(link | own | {"geometry": shape.wkt})
    return pl.DataFrame(rows), parts


def over_parts(route, parts):
    return [part for link in map(str, route) for part in parts.get(link, [link])]
