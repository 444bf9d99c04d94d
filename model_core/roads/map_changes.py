"""How a newer map relates to the one that is known, and the network that the two make together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from dseta.model_core.arrays import Flags, Floats, Ints
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.overlaps import find_overlaps

SAMPLE_LINKS = 5000
SAME_POINT_M, SAME_PLACE_M, SAME_CITY_M = 1, 50, 1000
WHOLE = 0.9  # links that share this much of each other, and nothing with any other, are one link


@dataclass(frozen=True)
class MapChange:
    network: Network  # the newer map, with known links at their rows and the others after them
    links: dict[str, pl.Series]  # the known links' ids by what became of them, and those that were added

    @classmethod
    def of(cls, known: Network, newer: Network) -> Self:
        rows = _by_id(known, newer)  # for each of the newer links, the known row that it keeps, or 0
        gone, fresh = np.setdiff1d(np.flatnonzero(~known.superseded), rows), np.flatnonzero(rows == 0)[1:]
        overlaps = find_overlaps(known, gone, newer, fresh)
        same = pl.all_horizontal(
            pl.col(side).is_unique() & (pl.col(f"{side}_to") - pl.col(f"{side}_from") > WHOLE)
            for side in ("old", "new")
        )
        renumbered, overlaps = overlaps.filter(same), overlaps.filter(~same)
        rows[renumbered["new"]] = renumbered["old"]
        fresh = np.flatnonzero(rows == 0)[1:]
        rows[fresh] = len(known) + np.arange(len(fresh))
        overlaps = overlaps.with_columns(new=rows[overlaps["new"]])
        network = _merged(known, newer, rows, overlaps)
        return cls(network, _fates(known, network, overlaps))

    @property
    def changes_links(self) -> bool:
        return any(len(ids) for fate, ids in self.links.items() if fate != "kept")

    def __str__(self) -> str:
        return ", ".join(f"{len(ids):,} {fate}" for fate, ids in self.links.items())


def foreign(known: Network, newer: Network) -> str | None:
    """Why `newer` is no map of the same city, if it is not."""
    rows = np.flatnonzero(known.open)
    rows = rows[:: len(rows) // SAMPLE_LINKS + 1]
    theirs = newer.index.of_column(known.links["link_id"].gather(rows))
    ours, theirs = rows[theirs > 0], theirs[theirs > 0]
    if known.drawn and newer.drawn:
        starts = known.project(newer.unproject(newer.ends[1:, 0]))
        if not (KDTree(starts).query(known.ends[rows, 0])[0] < SAME_CITY_M).any():
            return "its roads lie elsewhere"
        # Shapes would still match, but not the trips and queries that use these ids: they could mean either road.
        moved = (_moved_m(known, ours, newer, theirs) > SAME_PLACE_M).all(axis=0)
        most = len(rows) * min(newer.open.sum() / known.open.sum(), 1) / 2
    elif not len(ours):
        return "it shares no link id with it"
    else:
        moved = ~_as_long(known.length_m[ours], newer.length_m[theirs])
        most = len(ours) / 2
    return "most of its link ids are those of other roads" if moved.sum() > most else None


def _by_id(known: Network, newer: Network) -> Ints:
    """An id alone is not enough, since it may pass to a part of its link, or to another road between its nodes."""
    rows = known.index.of_column(newer.links["link_id"])
    ours = known.links.select("link_id", "from_node", "to_node", drawn=pl.col("geometry").is_not_null())[rows]
    same_id, same_start, same_end = (ours[name].eq_missing(newer.links[name]).to_numpy() for name in ours.columns[:3])
    drawn = (ours["drawn"] & newer.links["geometry"].is_not_null()).to_numpy()
    moved_m = _moved_m(known, rows, newer, np.arange(len(newer))).max(axis=0)
    in_place = moved_m < np.where(same_start & same_end, SAME_PLACE_M, SAME_POINT_M)
    same_road = ~drawn | (in_place & _as_long(known.length_m[rows], newer.length_m))
    return np.where(same_id & same_road & ~known.superseded[rows], rows, 0)


def _as_long(ours_m: Floats, theirs_m: Floats) -> Flags:
    return abs(ours_m - theirs_m) < 0.1 * ours_m + 2


def _moved_m(known: Network, ours: Ints, newer: Network, theirs: Ints) -> Floats:
    """[2, links]: how far the start and the end of each of their links lie from ours."""
    apart = (known.ends[ours, end] - known.project(newer.unproject(newer.ends[theirs, end])) for end in (0, 3))
    return np.array([np.hypot(*each.T) for each in apart])


def _merged(known: Network, newer: Network, rows: Ints, overlaps: pl.DataFrame) -> Network:
    taken = np.arange(max(len(known), rows.max() + 1))
    taken[rows[1:]] = len(known) + np.arange(1, len(newer))
    links = pl.concat([known.links.with_columns(open=False), newer.links])[taken].rechunk()
    renumbered = known.ids[: len(known)].filter(pl.col("link_id") != links["link_id"][: len(known)])
    origin = (known if known.drawn else newer).origin
    overlaps = pl.concat([known.overlaps, overlaps]).sort("old", "old_from")
    return Network(links, origin, overlaps, pl.concat([known.former_ids, renumbered]))


def _fates(known: Network, network: Network, overlaps: pl.DataFrame) -> dict[str, pl.Series]:
    ids, stays = known.links["link_id"], network.open[: len(known)]
    same_id = ids.eq_missing(network.links["link_id"][: len(known)]).to_numpy()
    parts = np.bincount(overlaps["old"], minlength=len(known))
    merges = np.isin(np.arange(len(known)), overlaps.filter(pl.col("new").is_duplicated())["old"])
    fates = {
        "kept": stays & same_id,
        "renumbered": stays & ~same_id,
        "split": parts > 1,
        "joined": (parts == 1) & merges,
        "resized": (parts == 1) & ~merges,
        "dropped": ~stays & (parts == 0),
    }
    added = network.open.copy()
    added[np.flatnonzero(known.open)] = added[overlaps["new"]] = False
    of_known = {fate: ids.filter(rows & known.open) for fate, rows in fates.items()}
    return of_known | {"added": network.links["link_id"].filter(added)}
