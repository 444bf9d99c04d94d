"""Queries, trips, examples and traffic that name links of an earlier map, on the links that took their place."""

import numpy as np
import polars as pl

from dseta.model_core.arrays import Array, Floats, Ints, flatten, nest, nest_or_null, offsets_of
from dseta.model_core.events.records import READINGS, Routes, Ways
from dseta.model_core.roads.network import CRAWL_KMH, Network
from dseta.model_core.roads.successors import carried_ways, mean_by, outdated, successors
from dseta.model_core.traffic.inputs import OF_LINKS, STEP, Link
from dseta.model_core.traffic.live import LiveTraffic

_OFFSETS = ["start_offset_m", "end_offset_m"]


def carried_routes(routes: Routes, network: Network) -> Routes:
    while outdated(network, routes.links):
        ways, _ = carried_ways(network, routes.ways())
        routes = routes.with_ways(np.arange(len(routes)), ways)
    return routes


def carried_examples(examples: pl.DataFrame, network: Network) -> pl.DataFrame:
    """They keep the inputs that they had at their departure."""
    while _outdated(examples, "links", network):
        ways, metres = carried_ways(network, _ways(examples, "links", examples.select(_OFFSETS).to_numpy()))
        examples = examples.with_columns(nest("links", ways.links, ways.offsets), *_offsets(ways.ends_m))
        if OF_LINKS in examples:
            given = flatten(examples[OF_LINKS])[0].reshape(-1, len(Link))
            inputs = mean_by(metres, given)
            inputs[:, Link.USUAL_PACE] = np.log(mean_by(metres, np.exp(given[:, Link.USUAL_PACE] * STEP))) / STEP
            column = nest(OF_LINKS, np.rint(inputs).astype(given.dtype).ravel(), ways.offsets * len(Link))
            examples = examples.with_columns(column)
    return examples


def carried_trips(trips: pl.DataFrame, network: Network) -> pl.DataFrame:
    while _outdated(trips, "links", network) or _outdated(trips, "planned_links", network):
        ends_m, routed = trips.select(_OFFSETS).to_numpy(), trips["links"].is_not_null().to_numpy()
        # The offsets are a plan's too where it starts or ends on the same link, or no route was logged.
        shared = (pl.col("links").list.get(at) == pl.col("planned_links").list.get(at) for at in (0, -1))
        of_plan = pl.concat_arr(each.fill_null(True) for each in shared)
        planned_m = np.where(trips.select(of_plan).to_series().to_numpy(), ends_m, np.nan)
        driven, metres = carried_ways(network, given := _ways(trips, "links", ends_m))
        plans, _ = carried_ways(network, _ways(trips, "planned_links", planned_m))

        timed, seconds = trips["link_times_s"].is_not_null().to_numpy(), np.zeros(len(given.links))
        seconds[timed.repeat(np.diff(given.offsets))] = flatten(trips["link_times_s"])[0]
        seconds = metres @ (seconds / np.maximum(metres.sum(axis=0), 1e-3))
        trips = trips.with_columns(
            *_offsets(np.where(routed[:, None], driven.ends_m, plans.ends_m)),
            links=nest_or_null(driven.links, driven.offsets),
            planned_links=nest_or_null(plans.links, plans.offsets),
            link_times_s=nest_or_null(
                seconds[timed.repeat(np.diff(driven.offsets))].astype(np.float32),
                offsets_of(timed * np.diff(driven.offsets)),
            ),
        )
    return trips


def carried_readings(readings: pl.DataFrame, network: Network) -> pl.DataFrame:
    """Readings of links that were joined become one, with the speed over them all."""
    while _outdated(readings, "link", network):
        gone = network.superseded[readings["link"]]
        pieces, given = successors(network, readings["link"].to_numpy()[gone])
        parts = readings.filter(gone)[given].with_columns(link=pieces["new"], part=_new_share(pieces))
        part, speed = pl.col("part"), pl.col("speed_kmh").clip(CRAWL_KMH)
        joined = parts.group_by("time", "link", "slot", maintain_order=True).agg(
            speed_kmh=part.sum() / (part / speed).sum(), flow=(part * pl.col("flow")).sum()
        )
        readings = pl.concat([readings.filter(~gone), joined.cast(READINGS)]).sort("time", maintain_order=True)
    return readings


def carried_traffic(traffic: LiveTraffic) -> LiveTraffic:
    network, entries = traffic.network, dict(traffic.entries(0))
    if network.overlaps.is_empty():
        return traffic
    for name in (name for name in entries if name.startswith("link_")):
        while outdated(network, entries[name]["key"]):
            pieces, given = successors(network, entries[name]["key"])
            entries[name] = entries[name][given]
            entries[name]["key"] = pieces["new"]
            entries[name]["weight"] *= _new_share(pieces)
    return LiveTraffic.empty(network, traffic.calendar).extended(entries, 0)


def _new_share(pieces: Array) -> Floats:
    return np.asarray(pieces["new_to"] - pieces["new_from"])


def _outdated(rows: pl.DataFrame, column: str, network: Network) -> bool:
    if network.overlaps.is_empty() or column not in rows:
        return False
    links: Ints = rows[column].to_numpy() if column == "link" else flatten(rows[column])[0]
    return outdated(network, links)


def _ways(rows: pl.DataFrame, column: str, ends_m: Floats) -> Ways:
    return Ways(*flatten(rows[column]), ends_m)


def _offsets(ends_m: Floats) -> list[pl.Series]:
    return [pl.Series(name, each, pl.Float32, nan_to_null=True) for name, each in zip(_OFFSETS, ends_m.T, strict=True)]
