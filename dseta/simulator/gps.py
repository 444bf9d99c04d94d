"""What the trips' GPS receivers would have logged."""

import numpy as np
import polars as pl

from dseta.model_core.arrays import flatten, offsets_of
from dseta.model_core.errors import InputError
from dseta.simulator.streets import Streets, to_degrees


def trace_trips(
    streets: Streets, trips: pl.DataFrame, every_s: float, noise_m: float, rng: np.random.Generator
) -> pl.DataFrame:
    """A fix every `every_s` and one on arrival. A vehicle crosses each link at an even speed."""
    if not (every_s > 0 and noise_m >= 0):
        raise InputError(f"gps: every_s must be above 0 and noise_m at least 0, not {every_s} and {noise_m}")
    ids, offsets = flatten(trips["links"])
    links, first, last = ids - 1, offsets[:-1], offsets[1:] - 1
    enters, leaves = np.zeros(len(links)), np.ones(len(links))  # as shares of the link's length
    enters[first] = trips["start_offset_m"].to_numpy() / streets.length_m[links[first]]
    leaves[last] = trips["end_offset_m"].to_numpy() / streets.length_m[links[last]]

    duration_s = trips["duration_s"].to_numpy()
    counts = np.ceil(duration_s / every_s).astype(np.int64) + 1
    trip = np.repeat(np.arange(len(trips)), counts)
    elapsed_s = np.minimum((np.arange(len(trip)) - offsets_of(counts)[trip]) * every_s, duration_s[trip])

    # With the trips laid end to end in time, one interpolation places every fix.
    clock = np.concatenate([[0], np.cumsum(flatten(trips["link_times_s"])[0], dtype=np.float64)])
    position = np.interp(clock[first][trip] + elapsed_s, clock, np.arange(len(clock)))
    at = np.clip(position.astype(np.int64), first[trip], last[trip])
    share = enters[at] + (leaves[at] - enters[at]) * np.clip(position - at, 0, 1)
    error = rng.normal(0, noise_m, (2, len(trip)))
    degrees = to_degrees(streets.along(links[at], share) + error[0] + 1j * error[1])
    fixes = trips.select("trip_id", "depart", "driver_id", "vehicle_type")[trip]
    return fixes.select("trip_id", (pl.col("depart") + elapsed_s).alias("time"), *degrees, "driver_id", "vehicle_type")
