"""The truth: how long each link takes at each moment, to a driver and as the feed sees it."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.events.records import SLOT_S
from dseta.simulator.scenario import Scenario
from dseta.simulator.streets import BEARINGS, BLOCK_M, PRIMARY, Streets
from dseta.simulator.timeline import wander

DISTRICTS = 4  # along each side
QUEUE_GROWS_S, QUEUE_CLEARS_S = 2400.0, 1800.0
FEED_UPTIME = 0.8
FEED_NOISE = 0.15


class TrueTraffic(NamedTuple):
    # For each link:
    free_s: Floats  # its time on an empty road
    inbound_delay: Floats  # the extra time, as a share of that, under a full load towards the centre
    outbound_delay: Floats
    signal_s: Floats  # the mean wait at its end, going straight on
    heading: Ints
    district: Ints
    # For each slot from `start`:
    start: float
    inbound: Floats
    outbound: Floats
    level: Floats
    district_load: Floats  # [slots, districts]
    # For each incident:
    incidents: Floats  # [incidents, (start, end, slowdown, reach_m)]
    upstream_m: Floats  # [incidents, links]: how long the queue must be to reach the link
    # For each pair of headings:
    turn_s: Floats


def draw_traffic(scenario: Scenario, streets: Streets, timeline: pl.DataFrame, rng: np.random.Generator) -> TrueTraffic:
    count, middles, kind = len(streets), streets.middles, streets.road_class
    radius_m = streets.side * BLOCK_M / 2
    central = np.exp(-((abs(middles) / radius_m) ** 2))
    delay = np.array([0.3, 0.7, 0.9, 0.5])[kind] * (0.4 + central) * rng.lognormal(0, 0.35, count)
    inward = 0.5 - 0.5 * np.cos(BEARINGS[streets.heading] - np.angle(middles))
    largest_road = np.zeros(streets.side**2, np.int64)
    np.maximum.at(largest_road, streets.head, np.minimum(kind, PRIMARY))
    # A street waits longest where it meets a larger one.
    signal_s = (1.5 + 4.0 * np.maximum(largest_road[streets.head] - kind, 0)) * rng.gamma(2, 0.5, count)
    row, column = np.array(np.divmod(streets.tail, streets.side)) * DISTRICTS // streets.side
    angle = np.sin(BEARINGS[None, :] - BEARINGS[:, None])
    incidents = [
        (start := scenario.time_of(event.day, event.hour), start + event.hours * 3600, event.slowdown, event.reach_m)
        for event in scenario.incidents
    ]
    return TrueTraffic(
        free_s=streets.limit_s * rng.lognormal(0.1, 0.12, count),
        inbound_delay=delay * inward,
        outbound_delay=delay * (1 - inward),
        signal_s=signal_s,
        heading=streets.heading,
        district=row * DISTRICTS + column,
        start=scenario.time_of(0),
        inbound=timeline["inbound"].to_numpy(writable=True),
        outbound=timeline["outbound"].to_numpy(writable=True),
        level=timeline["level"].to_numpy(writable=True),
        district_load=np.ascontiguousarray(np.exp(0.2 * wander(len(timeline), 1.5, rng, DISTRICTS**2))),
        incidents=np.array(incidents, np.float64).reshape(-1, 4),
        upstream_m=np.array([_draw_queue(streets, rng) for _ in incidents], np.float32).reshape(-1, count),
        turn_s=np.where(angle > 0, 9 * angle, -3 * angle),  # left turns wait for oncoming traffic
    )


def _draw_queue(streets: Streets, rng: np.random.Generator) -> Floats:
    """Each link's distance upstream of a central junction. A queue spills into side streets more slowly."""
    main = np.flatnonzero(streets.road_class == PRIMARY)
    junction = streets.head[rng.choice(main[np.argsort(abs(streets.middles[main]))[: len(main) // 4]])]
    storage_m = streets.length_m * np.array([2.0, 1.3, 1.0, 1.0])[streets.road_class]
    distance: Floats = dijkstra(csr_array((storage_m, (streets.head, streets.tail))), indices=junction)
    return np.where(distance[streets.head] < distance[streets.tail], distance[streets.head], np.inf)


@kernel
def _delay(traffic: TrueTraffic, link: int, slot: int) -> float:
    """The time lost to other traffic, as a share of the link's free time."""
    usual = traffic.inbound_delay[link] * traffic.inbound[slot] + traffic.outbound_delay[link] * traffic.outbound[slot]
    factor = 1 + usual * traffic.district_load[slot, traffic.district[link]]
    time = traffic.start + (slot + 0.5) * SLOT_S
    for i in range(len(traffic.incidents)):
        start, end = traffic.incidents[i, 0], traffic.incidents[i, 1]
        if start < time < end:
            grown = min(1.0, (time - start) / QUEUE_GROWS_S, (end - time) / QUEUE_CLEARS_S)
            depth = max(0.0, grown - traffic.upstream_m[i, link] / traffic.incidents[i, 3])
            factor *= 1 + (traffic.incidents[i, 2] - 1) * depth
    return float(factor - 1)


@kernel
def drive(
    traffic: TrueTraffic,
    links: Ints,
    offsets: Ints,
    depart: Floats,
    end_shares: Floats,
    pace: Floats,
    queueing: Floats,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Each trip's expected time, and the time that it spent on each link. Every random factor has a mean of 1.

    `end_shares` [trips, 2] is how much of the first and last link is driven. `pace` multiplies a trip's free time, and
    `queueing` the time that it loses to traffic.
    """
    expected_s, link_times_s = np.zeros(len(depart)), np.empty(len(links), np.float32)
    for trip in range(len(depart)):
        first, last = offsets[trip], offsets[trip + 1] - 1
        luck = np.exp(0.07 * rng.standard_normal() - 0.07**2 / 2)
        luck *= (1 + 0.4 * rng.standard_exponential() * (rng.random() < 0.03)) / (1 + 0.4 * 0.03)  # the odd hold-up
        for i in range(first, last + 1):
            link = links[i]
            slot = min(int((depart[trip] + expected_s[trip] - traffic.start) // SLOT_S), len(traffic.level) - 1)
            delay = _delay(traffic, link, slot) * queueing[trip]
            moving_s = traffic.free_s[link] * (pace[trip] + delay) * traffic.level[slot]
            moving_s *= (end_shares[trip, 0] if i == first else 1) * (end_shares[trip, 1] if i == last else 1)
            waiting_s = 0.0
            if i < last:
                waiting_s = (
                    traffic.signal_s[link] + traffic.turn_s[traffic.heading[link], traffic.heading[links[i + 1]]]
                )
                waiting_s *= 1 + 0.5 * delay
            expected_s[trip] += moving_s + waiting_s
            red_light = 2 * rng.standard_exponential() * (rng.random() < 0.5)
            link_times_s[i] = luck * (moving_s * (0.7 + 0.6 * rng.random()) + waiting_s * red_light)
    return expected_s, link_times_s


@kernel
def measure(
    traffic: TrueTraffic, links: Ints, apparent_m: Floats, first_slot: int, stop_slot: int, rng: np.random.Generator
) -> tuple[Ints, Ints, Floats]:
    """The feed's readings of `links`: a count for each slot, then each reading's link and speed."""
    counts = np.zeros(stop_slot - first_slot, np.int64)
    seen, speed_kmh = np.empty(len(counts) * len(links), np.int32), np.empty(len(counts) * len(links), np.float32)
    total = 0
    for slot in range(first_slot, stop_slot):
        for link in links:
            if rng.random() < FEED_UPTIME:
                time_s = traffic.free_s[link] * (1 + _delay(traffic, link, slot)) * traffic.level[slot]
                seen[total] = link
                speed_kmh[total] = 3.6 * apparent_m[link] / time_s * np.exp(FEED_NOISE * rng.standard_normal())
                counts[slot - first_slot] += 1
                total += 1
    return counts, seen[:total], speed_kmh[:total]
