"""Simulated incidents, a storm and a holiday, against daily LightGBM: `python -m benchmarks.incidents [SEED...]`.

Excess error is the MAE less that of the true expectation.
"""

import sys
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import polars as pl
from rich.progress import Progress

from dseta.evaluation.backtest import backtest
from dseta.model_core.settings import LearningSettings
from dseta.simulator import BENCH, simulate
from dseta.streams.files.readers import read_events, read_network

ZONE = ZoneInfo(BENCH.zone)


def answers(seed):
    city, start = simulate(BENCH, seed), datetime.fromtimestamp(BENCH.time_of(BENCH.test_day), ZONE)
    with TemporaryDirectory() as folder:
        city.write(folder)
        network = read_network(Path(folder, "links.csv"))
        events = read_events(network, ZONE, Path(folder, "trips.parquet"), Path(folder, "traffic.parquet"))
    settings = LearningSettings(ask="driven")  # the truth is that of the route driven
    result = backtest(network, ZONE, events, start, settings, Progress(disable=True), peers=True).result
    trips = result.trips.select("trip_id", "depart", "duration_s", learning="eta_s", **result.comparisons)
    return trips.join(city.truth, on="trip_id")


def main():
    trips = pl.concat([answers(int(seed)) for seed in sys.argv[1:] or (1, 2)])
    (storm,), later = BENCH.storms, pl.col("depart") >= BENCH.time_of(BENCH.test_day + 7)
    stormy = pl.col("depart").is_between(*(BENCH.time_of(storm.day, storm.hour + h) for h in (0, storm.hours)))
    unusual = pl.col("incident") | pl.col("holiday") | stormy
    slices = {
        "incident hours": pl.col("incident"),
        "holiday": pl.col("holiday"),
        "citywide storm": stormy,
        "that week's other hours": ~unusual & ~later,
        "the following week": later,
    }
    excess = (pl.col("learning", "frozen", "lightgbm", "river", "link_sum") - pl.col("duration_s")).abs()
    excess -= (pl.col("expected_s") - pl.col("duration_s")).abs()
    for name, rows in slices.items():
        found = trips.filter(rows).select(excess.mean(), trips=pl.len()).row(0, named=True)
        print(f"{name:24}", *(f"{key} {value:.6g}" for key, value in found.items()), sep="  ")


if __name__ == "__main__":
    main()
