"""The commands and readers that take files, each on a small and on a large input, by CPU time and peak memory.

python -m benchmarks.files [readers] [commands] [replay]
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import osmium
import polars as pl

from benchmarks.ingest import city_files
from benchmarks.matching import CITY, DATA, timed
from streams.files.readers import read_events, read_network
from streams.gps.files import read_fixes
from tests.support.kafka import Broker

ZONE = ZoneInfo("UTC")
SMALL_ROWS = 1000


def saved(table, stem):
    """The table in each format."""
    table.write_parquet(stem.with_suffix(".parquet"))
    table.write_ndjson(stem.with_suffix(".jsonl"))
    lists = pl.selectors.list().cast(pl.List(pl.String)).list.join(" ")
    table.with_columns(lists).write_csv(stem.with_suffix(".csv"))
    return [stem.with_suffix(suffix) for suffix in (".csv", ".jsonl", ".parquet")]


def readers(scratch):
    folder = city_files(75_000)
    network = read_network(folder / "links.parquet")
    tables = {
        "network": (pl.read_parquet(city_files(1_800_000) / "links.parquet", n_rows=300_000), read_network),
        "trips": (pl.read_parquet(folder / "trips.parquet", n_rows=100_000), lambda f: read_events(network, ZONE, f)),
        "traffic": (pl.read_parquet(folder / "traffic.parquet"), lambda f: read_events(network, ZONE, traffic=f)),
        "gps": (pl.read_parquet(CITY / "gps.parquet", n_rows=1_000_000), lambda f: read_fixes(f, ZONE, 0, len)),
    }
    for name, (table, read) in tables.items():
        for rows in (SMALL_ROWS, len(table)):
            files = saved(table.head(rows), scratch / name)
            if rows == SMALL_ROWS:
                list(map(read, files))  # loads the kernels
            print(f"{name}, {rows:,} rows:", ", ".join(f"{f.suffix} {timed(read, f)[1]:.3f} s" for f in files))


def run(label, *arguments):
    """A child's peak memory is never less than that of this process, about 300 MB."""
    process = subprocess.Popen([sys.executable, "-m", "dseta", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, label
    print(f"{label}: {used.ru_utime + used.ru_stime:.1f} s, {used.ru_maxrss / 1024:,.0f} MB", flush=True)


def write_grid(path, side):
    """An extract of two-way streets, with about four links for each of its side * side nodes."""
    with osmium.SimpleWriter(path) as writer:
        for node in range(side * side):
            writer.add_node(osmium.osm.mutable.Node(id=node + 1, location=(node % side / 1000, node // side / 1000)))
        rows = [range(row * side + 1, (row + 1) * side + 1) for row in range(side)]
        pieces = (street[at : at + 5] for street in (*rows, *zip(*rows, strict=True)) for at in range(0, side - 1, 4))
        for way, nodes in enumerate(pieces, 1):
            writer.add_way(osmium.osm.mutable.Way(id=way, nodes=list(nodes), tags={"highway": "residential"}))


def commands(scratch):
    write_grid(grid := scratch / "grid.osm.pbf", side=671)
    for name, extract in (("Monaco", DATA / "osm/monaco.osm.pbf"), ("a grid of 1.8M links", grid)):
        run(f"network import, {name}", "network", "import", extract, "--out", scratch / "links.parquet")
        run(f"network check, {name}", "network", "check", scratch / "links.parquet")
    for name, links, gps in (
        ("1,500 traces", DATA / "porto/links.csv", DATA / "porto/uci_sample.csv"),
        ("4.1M fixes", CITY / "links.csv", CITY / "gps.parquet"),
    ):
        run(f"match, {name}", "match", "--network", links, "--gps", gps, "--out", scratch / "matched.jsonl")


def replay(scratch):
    with Broker(scratch / "kafka", jvm_flags=["-Xmx1g"]) as broker:
        flags = ["replay", "--brokers", broker.address, "--city"]
        run("replay, 24,000 trips", *flags, "small", "--trips", DATA / "porto/trips.parquet")
        files = ["--trips", CITY / "trips.parquet", "--traffic", CITY / "traffic.parquet"]
        run("replay, 247,000 trips and 28M readings", *flags, "large", *files)


def main():
    parts = {part.__name__: part for part in (readers, commands, replay)}
    for name in sys.argv[1:] or parts:
        with TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
