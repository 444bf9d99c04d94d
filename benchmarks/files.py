"""The readers of files, each on a small and on a large input in every format, by CPU time."""

from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import polars as pl

from benchmarks.ingest import city_files
from benchmarks.matching import CITY, timed
from dseta.streams.files.readers import read_events, read_network
from dseta.streams.gps.files import read_fixes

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


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        readers(Path(scratch))
