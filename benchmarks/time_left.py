"""The time left, and quantiles, on San Francisco's trips: `python -m benchmarks.time_left [DAYS]`.

Link times come from matching its GPS traces. The trips are those of the other benchmarks, with their plans.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from rich.progress import Progress

from benchmarks.real_cities import TEST_FROM
from dseta.evaluation.backtest import backtest
from dseta.model_core.events.calendar import DAY_S
from dseta.model_core.events.records import Events
from dseta.model_core.settings import LearningSettings
from dseta.model_core.validation import events_of
from dseta.report.scores import measure
from dseta.streams.files.readers import read_network
from tests.support.folders import DATA

CITY, START = DATA / "san-francisco", TEST_FROM["san-francisco"]


def matched():
    with TemporaryDirectory() as folder:
        flags = {"network": CITY / "links.csv", "gps": CITY / "gps.parquet", "out": Path(folder, "trips.jsonl")}
        command = [sys.executable, "-m", "dseta", "match", *(f"--{name}={path}" for name, path in flags.items())]
        subprocess.run(command, check=True, capture_output=True)
        return pl.read_ndjson(flags["out"]).join(pl.read_parquet(CITY / "planned.parquet"), on="trip_id")


def main():
    network, days = read_network(CITY / "links.csv"), int(sys.argv[1]) if sys.argv[1:] else 7
    trips = events_of(network, START.tzinfo, matched()).trips.filter(
        pl.col("depart") < START.timestamp() + days * DAY_S
    )
    run = backtest(network, START.tzinfo, Events(trips.sort("time")), START, LearningSettings(), Progress(disable=True))
    found = measure(run.result)
    print(f"{found['overall']['trips']:,} trips; within each quantile:", found["within_quantile_pct"])
    print(*found["time_left"].items(), sep="\n")


if __name__ == "__main__":
    main()
