"""The road network: a row per directed link, at an index that never changes."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
import shapely

from dseta.model_core.arrays import Array, Flags, Floats, Ints
from dseta.model_core.roads.link_index import LinkIndex

LINKS = pl.Schema(
    {
        "link_id": pl.String(),
        "from_node": pl.String(),
        "to_node": pl.String(),
        "length_m": pl.Float32(),
        "speed_limit_kmh": pl.Float32(),
        "road_class": pl.String(),
        "lanes": pl.Float32(),
        "geometry": pl.Binary(),  # WKB, lon lat
        "banned_next": pl.List(pl.String()),
        "osm_nodes": pl.List(pl.Int64()),
    }
)
# A stretch of a link that was split or joined, and where it lies on a link that took its place: rows, and shares.
OVERLAPS = pl.Schema(
    {
        "old": pl.Int32(),
        "old_from": pl.Float32(),
        "old_to": pl.Float32(),
        "new": pl.Int32(),
        "new_from": pl.Float32(),
        "new_to": pl.Float32(),
    }
)
IDS = pl.Schema({"row": pl.UInt32(), "link_id": pl.String()})

# The speed assumed where a link states no limit. Any other class counts as the first.
CLASS_SPEEDS_KMH = {
    "unclassified": 40.0,
    "motorway": 100.0,
    "trunk": 80.0,
    "primary": 50.0,
    "secondary": 50.0,
    "tertiary": 40.0,
    "residential": 30.0,
    "living_street": 15.0,
    "service": 15.0,
    "motorway_link": 60.0,
    "trunk_link": 50.0,
    "primary_link": 40.0,
    "secondary_link": 40.0,
    "tertiary_link": 30.0,
}
METRES_PER_DEGREE = 111_195.0
CRAWL_KMH = 2.0  # a reading of 0 is a jam, not a closure


def pace_of(speed_kmh: Floats) -> Floats:
    """The logarithm of seconds per metre."""
    return np.asarray(np.log(3.6 / np.maximum(speed_kmh, CRAWL_KMH)), np.float32)


@dataclass(frozen=True, eq=False)
class Network:
    """`links` has the columns of `LINKS`, and `open`.

    Row 0 is a typical link, which stands in for any that the network lacks. A row is always the same stretch of road:
    a link that a newer map drops, splits or joins keeps its row, no longer `open`, so that stored trips stay valid.
    """

    links: pl.DataFrame
    origin: tuple[float, float]  # lon and lat of the point from which `project` measures
    overlaps: pl.DataFrame = field(default_factory=OVERLAPS.to_frame)  # in order along each old link
    former_ids: pl.DataFrame = field(default_factory=IDS.to_frame)  # of links that were renumbered

    @classmethod
    def of(cls, links: pl.DataFrame) -> Self:
        """The network of a validated link table."""
        typical = links.select(pl.col("length_m", "speed_limit_kmh", "lanes").median(), open=False)
        rows = pl.concat([links.clear(), typical, links.with_columns(open=True)], how="diagonal_relaxed")
        sample = links["geometry"].drop_nulls().gather_every(len(links) // 1000 + 1)
        points = shapely.get_coordinates(shapely.from_wkb(sample.to_numpy()))
        lon, lat = np.median(points, axis=0) if len(points) else (0.0, 0.0)
        return cls(rows.cast(LINKS).rechunk(), (float(lon), float(lat)))

    def __len__(self) -> int:
        return len(self.links)

    @cached_property
    def drawn(self) -> bool:
        """Whether most links have a geometry."""
        return 2 * self.links["geometry"].null_count() < len(self)

    @property
    def ids(self) -> pl.DataFrame:
        """`IDS`: each row's, and then the former ones."""
        return pl.concat([self.links.select("link_id").with_row_index("row"), self.former_ids])

    @cached_property
    def index(self) -> LinkIndex:
        """From the user's link ids to rows. Those of earlier maps still count, unless a later link has taken them."""
        if self.open[1:].all() and self.former_ids.is_empty():
            return LinkIndex(self.links["link_id"])
        ids = self.ids
        by_claim = pl.concat([ids[:1], ids[: len(self)].filter(self.open), ids.reverse()])
        ids = by_claim.filter(pl.col("link_id").is_first_distinct())
        return LinkIndex(ids["link_id"], ids["row"].to_numpy().astype(np.int32))

    @cached_property
    def superseded(self) -> Flags:
        """The links that were split or joined."""
        return np.bincount(self.overlaps["old"].to_numpy(), minlength=len(self)) > 0

    @cached_property
    def open(self) -> Flags:
        return self.links["open"].to_numpy(writable=True)

    @cached_property
    def length_m(self) -> Floats:
        return self.links["length_m"].clip(0.1).to_numpy(writable=True)  # paces divide by it

    @cached_property
    def road_class(self) -> Ints:
        """Each link's position in `CLASS_SPEEDS_KMH`."""
        names = list(CLASS_SPEEDS_KMH)
        codes = self.links["road_class"].replace_strict(names, range(len(names)), default=0, return_dtype=pl.Int32)
        return codes.fill_null(0).to_numpy(writable=True)

    @cached_property
    def free_speed_kmh(self) -> Floats:
        """The speed limit, or else the usual one of the link's class."""
        limits = self.links["speed_limit_kmh"].to_numpy()
        usual = np.array(list(CLASS_SPEEDS_KMH.values()), np.float32)[self.road_class]
        return np.where(np.isnan(limits), usual, limits)

    @cached_property
    def free_pace(self) -> Floats:
        return pace_of(self.free_speed_kmh)

    @cached_property
    def nodes(self) -> Ints:
        """[2, links]: the numbers of each link's first and last node. Row 0 and superseded links meet no other."""
        names = pl.concat([self.links["from_node"], self.links["to_node"]])
        nodes = names.rank("dense").fill_null(0).cast(pl.Int32).to_numpy(writable=True).reshape(2, -1)
        nodes[:, self.superseded] = nodes.max() + 1 + np.arange(2 * self.superseded.sum()).reshape(2, -1)
        return nodes

    @cached_property
    def shapes(self) -> tuple[Floats, Ints]:
        """The projected points of every link, [points, 2], and each link's offset into them."""
        lines: Array = shapely.from_wkb(self.links["geometry"].to_numpy())
        points, owners = shapely.get_coordinates(lines, return_index=True)
        return self.project(points), np.searchsorted(owners, np.arange(len(self) + 1))

    @cached_property
    def ends(self) -> Floats:
        """[links, 4, 2]: each link's first two and last two points, in metres; zeros without geometry."""
        points, offsets = self.shapes
        drawn = np.diff(offsets) >= 2
        first, stop = offsets[:-1][drawn], offsets[1:][drawn]
        ends = np.zeros((len(self), 4, 2), np.float32)
        ends[drawn] = points[np.stack([first, first + 1, stop - 2, stop - 1], axis=1)]
        return ends

    def project(self, lon_lat: Floats) -> Floats:
        """[n, 2] degrees to metres east and north of the origin. A plane is close enough across a city."""
        degrees = lon_lat - np.array(self.origin)
        degrees[:, 0] = ((degrees[:, 0] + 180) % 360 - 180) * np.cos(np.radians(self.origin[1]))
        metres: Floats = degrees * METRES_PER_DEGREE
        return metres

    def unproject(self, metres: Floats) -> Floats:
        degrees: Floats = metres / METRES_PER_DEGREE / [np.cos(np.radians(self.origin[1])), 1] + np.array(self.origin)
        return degrees


def per_network[Derived](build: Callable[[Network], Derived]) -> Callable[[Network], Derived]:
    """Builds once, and keeps the result on the network: it is freed, and shared between processes, along with it."""

    @wraps(build)
    def get(network: Network) -> Derived:
        kept: dict[str, Derived] = network.__dict__
        if build.__name__ not in kept:
            kept[build.__name__] = build(network)
        return kept[build.__name__]

    return get


def per_thread[Derived](build: Callable[[Network], Derived]) -> Callable[[Network], Derived]:
    """For working memory: each thread builds its own, for each network."""
    kept = threading.local()

    @wraps(build)
    def get(network: Network) -> Derived:
        own: WeakKeyDictionary[Network, Derived] = vars(kept).setdefault("own", WeakKeyDictionary())
        if network not in own:
            own[network] = build(network)
        return own[network]

    return get
