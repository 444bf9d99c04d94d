"""The alerts that the close of an hour may raise. Each names its cause."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from dseta.model_core.arrays import Array, Flags, Floats
from dseta.model_core.events.calendar import DAY_S, HOUR_S
from dseta.model_core.events.records import Routes
from dseta.model_core.releases.release import Release
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.places import places
from dseta.model_core.traffic.districts import link_factors
from dseta.model_core.traffic.live import LiveTraffic, driver_keys
from dseta.model_core.traffic.trust import BAND, UNIT_JUMP
from dseta.model_core.training.history import Segment
from dseta.model_core.training.quarantine import Findings

SHORTEST_SILENCE_S = 3 * HOUR_S
DISTRICT_FACTOR = 1.5
Alerts = Iterator[tuple[str, str]]


def of_trust(findings: Findings, before: Findings, trips: pl.DataFrame) -> Alerts:
    """A shock, or a feed that is set aside, is told of as it begins."""
    took = f"trips take {math.exp(findings.level):.2g} times their usual time"
    if abs(findings.level) >= UNIT_JUMP:
        yield "hour-quarantined", f"{took}, which looks like a change of unit; the hour is kept but not learned from"
    elif abs(findings.level) > BAND[1] >= before.level * np.sign(findings.level):
        kind = "slowdown" if findings.level > 0 else "speedup"
        yield kind, f"a {kind} of the whole city: {took}, and ETAs follow them"
    if findings.feed_contradicted and not before.feed_contradicted:
        yield "feed-contradicted", "arriving trips contradict the traffic feed, so its speeds are set aside"
    if len(findings.distrusted) and len(trips):
        yield "source-distrusted", _of_source(findings.distrusted, trips)


def _of_source(votes: Array, trips: pl.DataFrame) -> str:
    key, count = Counter(votes["key"].tolist()).most_common(1)[0]
    driver = trips["driver_id"].filter(driver_keys(Routes.of(trips).labels) == key).mode().first()
    source = "that name no driver" if driver is None else f"of the driver {driver!r}"
    ratio = math.exp(np.median(votes["value"][votes["key"] == key]))
    return f"{count:,} trips {source} took {ratio:.2g} times their usual time, unlike the others; they are not believed"


def of_districts(traffic: LiveTraffic, release: Release, end: int) -> Alerts:
    """A large slowdown in a part of the city is told of as it begins, by the busiest road in it."""
    if not release.grown_on:  # what is usual is not yet known
        return
    factors_at = partial(link_factors, traffic.journals["regions"], traffic.network)
    factors = factors_at(end)
    if factors.max() > DISTRICT_FACTOR and (slowed := _new(traffic.network, factors, factors_at(end - HOUR_S))).any():
        network, link = traffic.network, int((slowed * (1 + release.profile.usage) * factors).argmax())
        lon, lat = network.unproject(places(network).middle[[link]])[0]
        where = f"the link {network.links['link_id'][link]!r} at {lon:.4f}, {lat:.4f}"
        took = f"trips there take {factors[link]:.2g} times as long as elsewhere"
        yield "slowdown", f"a slowdown around {where}: {took}, and ETAs follow them"


def _new(network: Network, factors: Floats, before: Floats) -> Flags:
    """The slowed links, but for those whose district had some an hour ago."""
    district = places(network).district
    return (factors > DISTRICT_FACTOR) & ~np.isin(district, district[before > DISTRICT_FACTOR**0.5])


def of_silence(segments: Sequence[Segment], end: int) -> Alerts:
    """Once no trip has come for twice as long as ever in the week before, of which it must have seen a day."""
    if not (ends := [segment.end for segment in segments if segment.trips]) or ends[-1] == end:
        return
    gaps = np.diff([each for each in ends if each > ends[-1] - 7 * DAY_S])
    if gaps.sum() >= DAY_S and end - HOUR_S < ends[-1] + max(2 * gaps.max(initial=0), SHORTEST_SILENCE_S) <= end:
        yield "trips-stopped", f"no trip has come for {(end - ends[-1]) / HOUR_S:.0f} hours"


def of_links(counts: Counter[str]) -> Alerts:
    """`counts` are the hour's."""
    if (unknown := counts["unknown_link_readings"]) > 9 * counts["readings"]:
        total = unknown + counts["readings"]
        yield "feed-unmatched", f"{unknown} of the last {total} readings are of links that the network lacks"
