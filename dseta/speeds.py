"""The learned speeds of links, as files for a team's own router."""

import uuid
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from dseta.model_core.errors import InputError
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.traffic.inputs import link_seconds
from dseta.model_core.traffic.trust import Shock
from dseta.report.spreadsheets import as_text

DECIMALS = 2
SLOWEST_KMH = 10**-DECIMALS  # a long wait on a tiny link must not round to 0, which closes the road in OSRM


def link_speeds(snapshot: Snapshot, time: float) -> pl.DataFrame:
    """Each open link's term of the link-time sum for routes as driven, which includes the wait at its end."""
    network, traffic = snapshot.network, snapshot.traffic
    links, when = np.flatnonzero(network.open).astype(np.int32), np.array([time], float)
    times, week_slots = when.repeat(len(links)), traffic.calendar.week_slots(when).repeat(len(links))
    inputs = traffic.link_inputs(
        snapshot.release.profiles.driven, links, times, week_slots, traffic.shared_inputs(time)
    )
    seconds = link_seconds(network, links, inputs)
    if (shocks := traffic.shocks(when)) is not None:
        seconds *= np.exp(shocks[0, Shock.LEVEL])
    speed_kmh = np.maximum(3.6 * network.length_m[links] / seconds, SLOWEST_KMH)
    return network.links["link_id", "osm_nodes"][links].with_columns(speed_kmh=speed_kmh, travel_time_s=seconds)


def segment_speeds(speeds: pl.DataFrame) -> pl.DataFrame:
    """A row for each pair of consecutive OpenStreetMap nodes. Where two links share a pair, the faster counts."""
    nodes = pl.col("osm_nodes")
    segments = (
        speeds.lazy()
        .select(source=nodes, target=nodes.list.shift(-1), speed_kmh="speed_kmh")
        .explode("source", "target")
        # A map editor gives new nodes negative ids, and for one of those OSRM refuses the whole file.
        .filter(pl.col("source") >= 0, pl.col("target") >= 0)
        .group_by("source", "target", maintain_order=True)
        .max()
        .collect()
    )
    if segments.is_empty():
        raise InputError("the model's network has no osm_nodes, which OSRM needs: make it with `dseta network import`")
    return segments


def write_speeds(speeds: pl.DataFrame, format: Literal["osrm", "csv"], path: Path) -> int:
    """Returns the number of rows. A router that reads `path` meanwhile finds the old file or the new one, whole."""
    osrm = format == "osrm"
    table = segment_speeds(speeds) if osrm else speeds.select(as_text("link_id"), "speed_kmh", "travel_time_s")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".dseta-{uuid.uuid4().hex}")
    try:
        table.write_csv(draft, include_header=not osrm, float_precision=DECIMALS)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return len(table)
