"""From an OpenStreetMap extract to a link table: a link for each direction of a road between two junctions."""

import logging
from array import array
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np
import osmium
import polars as pl
import shapely

from dseta.model_core.arrays import Array, Ints, nest, offsets_of
from dseta.model_core.errors import InputError
from dseta.model_core.roads import osm_tags
from dseta.model_core.roads.network import METRES_PER_DEGREE

log = logging.getLogger(__name__)

ID_BELOW = 10**15  # so that an id survives a spreadsheet and JavaScript
_WAYS = pl.Schema(
    {
        "run": pl.Int64(),
        "way_id": pl.Int64(),
        "forward": pl.Boolean(),
        "speed_limit_kmh": pl.Float64(),
        "road_class": pl.String(),
        "lanes": pl.Float64(),
    }
)
_TURNS = pl.Schema({"only": pl.Boolean(), "from_way": pl.Int64(), "via": pl.Int64(), "to_way": pl.Int64()})


@dataclass
class _Extract:
    """A run is a stretch of a way whose nodes are all in the file: an extract's edge may cut a way in several."""

    nodes: array[int] = field(default_factory=lambda: array("q"))
    lon_lat: array[float] = field(default_factory=lambda: array("d"))
    counts: list[int] = field(default_factory=list)  # the nodes of each run
    ways: list[tuple[object, ...]] = field(default_factory=list)  # a row for each run and direction
    turns: list[tuple[bool, int, int, int]] = field(default_factory=list)
    via_ways: int = 0

    def way(self, way: osmium.osm.Way) -> None:
        tags = dict(way.tags)
        directions = osm_tags.directions(tags)
        for present, run in groupby(way.nodes if directions else (), lambda node: node.location.valid()):
            nodes = [next(repeats) for _, repeats in groupby(run, lambda node: node.ref)]
            if not present or len(nodes) < 2:
                continue
            for direction in directions:
                limit = osm_tags.speed_limit_kmh(tags, direction)
                lanes = osm_tags.lanes(tags, direction, len(directions) > 1)
                self.ways.append((len(self.counts), way.id, direction == "forward", limit, tags["highway"], lanes))
            self.counts.append(len(nodes))
            for node in nodes:
                self.nodes.append(node.ref)
                self.lon_lat.extend((node.lon, node.lat))

    def relation(self, relation: osmium.osm.Relation) -> None:
        if (kind := osm_tags.restriction(dict(relation.tags))) is None:
            return
        members = [(member.role, member.type, member.ref) for member in relation.members]
        sources, vias, targets = (
            [ref for *part, ref in members if part == wanted] for wanted in (["from", "w"], ["via", "n"], ["to", "w"])
        )
        self.via_ways += not vias
        self.turns += [(kind.startswith("only_"), a, via, b) for a in sources for via in vias for b in targets]


def import_links(path: Path) -> pl.DataFrame:
    """The drivable links, in the public layout."""
    extract = _read(path)
    if not extract.ways:
        raise InputError(f"{path} holds no road that a car may drive")
    links = _split(extract).sort("way_id", "second_node", "from_node", maintain_order=True)
    links = links.with_columns(link_id=_ids(links))
    bans = _bans(links, pl.DataFrame(extract.turns, _TURNS, orient="row"))
    if extract.via_ways:
        log.info("left out %d turn restrictions that do not turn at a single node", extract.via_ways)
    columns = ("link_id", "from_node", "to_node", "length_m", "speed_limit_kmh", "road_class", "lanes", "geometry")
    return links.join(bans, on="link_id", how="left", maintain_order="left").select(
        *columns, "banned_next", "way_id", "osm_nodes"
    )


def _read(path: Path) -> _Extract:
    extract = _Extract()
    locations = osmium.NodeLocationsForWays(osmium.index.create_map("flex_mem"))
    locations.ignore_errors()
    roads = osmium.filter.TagFilter(*(("highway", name) for name in osm_tags.HIGHWAYS))
    turns = osmium.filter.TagFilter(("type", "restriction"), ("type", "restriction:motorcar"))
    roads.enable_for(osmium.osm.WAY)
    turns.enable_for(osmium.osm.RELATION)
    file = str(path.absolute())  # osmium would fetch a name that looks like a URL
    try:
        # Two passes, because Overpass may put the nodes after the ways.
        with osmium.io.Reader(file, osmium.osm.NODE) as reader:
            osmium.apply(reader, locations)
        with osmium.io.Reader(file, osmium.osm.WAY | osmium.osm.RELATION) as reader:
            osmium.apply(reader, roads, turns, locations, extract)
    except (RuntimeError, ValueError, osmium.InvalidLocationError) as error:
        raise InputError(f"{path} cannot be read as .osm.pbf, .osm, .osm.gz or .osm.bz2: {error}") from None
    return extract


def _split(extract: _Extract) -> pl.DataFrame:
    """Cut the runs at every node that two of them share, and give each piece its directions."""
    nodes, lon_lat = np.frombuffer(extract.nodes, np.int64), np.frombuffer(extract.lon_lat).reshape(-1, 2)
    offsets = offsets_of(np.array(extract.counts))
    cut = pl.Series(nodes).is_duplicated().to_numpy(writable=True)
    cut[offsets[:-1]] = cut[offsets[1:] - 1] = True
    cuts = np.flatnonzero(cut)
    run = np.searchsorted(offsets, cuts, side="right") - 1
    pieces = pl.DataFrame({"run": run[:-1], "low": cuts[:-1], "high": cuts[1:]}).filter(run[:-1] == run[1:])
    links = pieces.join(pl.DataFrame(extract.ways, _WAYS, orient="row"), on="run", maintain_order="left")

    low, high, forward = (links[name].to_numpy() for name in ("low", "high", "forward"))
    starts = offsets_of(high - low + 1)
    owner = np.repeat(np.arange(len(links)), np.diff(starts))
    along = np.arange(len(owner)) - starts[owner]
    positions = np.where(forward[owner], low[owner] + along, high[owner] - along)
    steps = np.diff(lon_lat, axis=0)
    east = ((steps[:, 0] + 180) % 360 - 180) * np.cos(np.radians(lon_lat[1:, 1] - steps[:, 1] / 2))
    driven_m = np.concatenate([[0], np.hypot(east, steps[:, 1]).cumsum() * METRES_PER_DEGREE])
    lines = shapely.linestrings(lon_lat[positions], indices=owner)
    return links.with_columns(
        from_node=nodes[positions[starts[:-1]]],
        second_node=nodes[positions[starts[:-1] + 1]],
        to_node=nodes[positions[starts[1:] - 1]],
        length_m=(driven_m[high] - driven_m[low]).round(2),
        geometry=pl.Series(shapely.to_wkt(lines, rounding_precision=7).tolist()),
        osm_nodes=nest("", nodes[positions], starts),
    )


def _ids(links: pl.DataFrame) -> Ints:
    """A hash of the two end nodes, which outlast redrawing, retagging, and the renumbering of ways.

    Of links with the same hash, such as two roads between the same nodes, the oldest way keeps it.
    """
    start, end = (links[name].to_numpy().astype(np.uint64) for name in ("from_node", "to_node"))
    hashes = _mix(_mix(start) + end)
    while (taken := ~pl.Series(hashes % ID_BELOW).is_first_distinct().to_numpy()).any():
        hashes[taken] = _mix(hashes[taken])
    return (hashes % ID_BELOW).astype(np.int64)


def _mix(values: Array) -> Array:
    """SplitMix64. Stored trips depend on it, so it must never change."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> np.uint64(31)))


def _bans(links: pl.DataFrame, turns: pl.DataFrame) -> pl.DataFrame:
    """Each link's `banned_next`."""
    # The way that a turn comes from must end at the junction; otherwise it does not say from which side.
    arriving = links.select("link_id", from_way="way_id", via="to_node").unique(["from_way", "via"], keep="none")
    leaving = links.select(next="link_id", to_way="way_id", via="from_node")
    named = turns.join(arriving, on=["from_way", "via"]).join(leaving, on=["to_way", "via"])
    only = named.filter("only")  # of several from one link, any may be followed
    others = only.select("link_id", "via").join(leaving, on="via").join(only, on=["link_id", "next"], how="anti")
    bans = pl.concat([moves.select("link_id", "next") for moves in (named.filter(~pl.col("only")), others)])
    return bans.group_by("link_id").agg(banned_next=pl.col("next").unique().sort())
