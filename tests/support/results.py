"""A simulated city as the product reads it, and a backtest's result made from its truth."""

from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from dseta.report.result import Result
from dseta.streams.files.readers import read_events, read_network


def read_city(city):
    """The network, and the trips in order of arrival with the truth beside them."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        city.write(folder)
        network = read_network(folder / "links.csv")
        trips = read_events(network, ZoneInfo(city.zone), folder / "trips.parquet").trips
    return network, trips.join(city.truth, on="trip_id", maintain_order="left")


def result_of(city):
    """The learning model knows the truth; the others are the truth with noise."""
    network, trips = read_city(city)
    expected = pl.col("expected_s")
    trips = trips.with_columns(
        eta_s=expected, p10_s=0.82 * expected, p90_s=1.19 * expected, model_version=pl.lit("v1"), question=0
    )
    rng = np.random.default_rng(0)
    others = {
        name: trips["expected_s"].to_numpy() * rng.lognormal(0, noise, len(trips))
        for name, noise in (("link_sum", 0.2), ("frozen", 0.1))
    }
    return Result(trips, others, network, ZoneInfo(city.zone), "A small city", simulated=True)
