"""What `benchmarks.commands` gives the commands, made in a process of its own.

python -m benchmarks.command_inputs FOLDER BROKERS
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

import osmium
import polars as pl

from benchmarks.cities import SIZES, served_city
from benchmarks.commands import SAN_FRANCISCO, TINY_CITY, WEEK, WIDE
from benchmarks.ingest import city_files
from dseta.serving.kafka import Cluster
from dseta.serving.publisher import Publisher
from dseta.simulator import TINY, simulate

WEEK_END = datetime(2008, 5, 24, 7, tzinfo=UTC)  # local midnight


def write_grid(path, side):
    """An extract of two-way streets, with about four links for each of its side * side nodes."""
    with osmium.SimpleWriter(path) as writer:
        for node in range(side * side):
            writer.add_node(osmium.osm.mutable.Node(id=node + 1, location=(node % side / 1000, node // side / 1000)))
        rows = [range(row * side + 1, (row + 1) * side + 1) for row in range(side)]
        pieces = (street[at : at + 5] for street in (*rows, *zip(*rows, strict=True)) for at in range(0, side - 1, 4))
        for way, nodes in enumerate(pieces, 1):
            writer.add_way(osmium.osm.mutable.Way(id=way, nodes=list(nodes), tags={"highway": "residential"}))


def write_first_week(folder):
    """Of San Francisco, since training on all of it takes minutes."""
    folder.mkdir()
    (folder / "links.csv").symlink_to(SAN_FRANCISCO.folder / "links.csv")
    for name, column in (("trips", "depart"), ("traffic", "slot_start")):
        table = pl.scan_parquet(SAN_FRANCISCO.folder / f"{name}.parquet")
        table.filter(pl.col(column) < WEEK_END).sink_parquet(folder / f"{name}.parquet")


def main(folder, brokers):
    write_grid(folder / "grid.osm.pbf", side=671)
    simulate(TINY, seed=0).write(folder / TINY_CITY.folder)
    write_first_week(folder / WEEK.folder)
    (folder / WIDE.folder).symlink_to(city_files(SIZES[-1]))
    for links in SIZES:
        Publisher(Cluster(brokers, f"served-{links}")).publish(served_city(links).updates)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
