"""Five-minute speeds from the link times of arrived trips, for a city without a traffic feed."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from dseta.model_core.arrays import flatten
from dseta.model_core.events.records import READINGS, SLOT_S, Routes
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import end_shares
from dseta.model_core.traffic.journal import entries_of

FASTEST_KMH = 200


def readings_from(trips: pl.DataFrame, network: Network, vehicle_types: Sequence[str] | None) -> pl.DataFrame:
    """A reading for each link and slot that the trips left it in, known when the trips were."""
    if trips["link_times_s"].null_count() == len(trips):
        return READINGS.to_frame()
    counted = pl.lit(True) if vehicle_types is None else pl.col("vehicle_type").is_in(vehicle_types)
    trips = trips.filter(counted, pl.col("link_times_s").is_not_null()).sort("depart", "trip_id")
    routes = Routes.of(trips)
    owner = np.repeat(np.arange(len(routes)), np.diff(routes.offsets))
    seconds = flatten(trips["link_times_s"])[0]
    elapsed = flatten(trips["link_times_s"].list.eval(pl.element().cum_sum()))[0]
    left_at = routes.depart[owner] + np.minimum(elapsed, trips["duration_s"].to_numpy()[owner])
    share = end_shares(routes, network)
    metres = share * network.length_m[routes.links]
    # The stub of a first or last link is mostly pulling out or parking.
    timed = (routes.links > 0) & (share > 0.5) & (3.6 * metres < FASTEST_KMH * seconds)
    known, slot = trips["time"].to_numpy()[owner[timed]], ((left_at[timed] - 1) // SLOT_S).astype(np.int64)
    means = entries_of(routes.links[timed], known, slot, seconds[timed] / metres[timed], np.ones(len(slot)))
    return pl.DataFrame(
        [
            means["known"] * 60.0,
            means["key"].copy(),
            means["slot"].copy(),
            3.6 / means["value"],
            means["weight"].copy(),
        ],
        READINGS,
    )
