"""Stored rows, back in the user's own terms."""

from typing import Any

import polars as pl

from dseta.model_core.events.fields import ENDS, POINTS, features_among
from dseta.model_core.roads.network import Network


def trip_records(trips: pl.DataFrame, network: Network) -> list[dict[str, Any]]:
    """With the network's link ids in place of its rows, and without the fields that a trip lacks."""
    link_ids = network.links["link_id"].fill_null("unknown")
    routes = {
        name: trips[name].list.eval(pl.lit(link_ids).gather(pl.element()))
        for name in ("links", "planned_links")
        if name in trips
    }
    rows = trips.with_columns(pl.col("duration_s").cast(pl.Float64).round(3), **routes)
    points = {
        end: pl.when(pl.col(f"{end}_lon").is_not_null()).then(pl.concat_list(f"{end}_lon", f"{end}_lat"))
        for end in ENDS
    }
    rows = rows.with_columns(**points).drop(POINTS[:-1])
    rows = rows.rename({field.name: field.key for field in features_among(rows.columns)})
    return [{name: value for name, value in row.items() if value is not None} for row in rows.to_dicts()]
