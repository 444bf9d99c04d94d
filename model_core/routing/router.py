"""The quickest way: over the learned link times and live traffic, or as a router that knows only the map finds it."""

from dataclasses import dataclass
from weakref import ref

import numpy as np

from dseta.model_core.arrays import Floats, Ints, offsets_of
from dseta.model_core.arrays.memory import line_aligned
from dseta.model_core.events.calendar import DAY_SLOTS, HOUR_S, WEEK_SLOTS
from dseta.model_core.events.records import Ways
from dseta.model_core.matching.snapping import Places, places_at, stops
from dseta.model_core.roads.line_graph import Turn, line_graph
from dseta.model_core.roads.network import CLASS_SPEEDS_KMH, Network, pace_of, per_network, per_thread
from dseta.model_core.routing.search import (
    BANNED,
    BOUNDS,
    FAR_S,
    LANDMARKS,
    Costs,
    Graph,
    Workspace,
    search,
    workspace,
)
from dseta.model_core.routing.sweeps import grouped
from dseta.model_core.routing.ways import find_ways
from dseta.model_core.traffic.journal import Journal
from dseta.model_core.traffic.live import FADING, LiveTraffic
from dseta.model_core.traffic.profile import Profile, Usual

NOON = DAY_SLOTS + DAY_SLOTS // 2  # on a Tuesday: the moment of the landmarks' times
U_TURN_S = 30  # on top of its usual time: most are not allowed, and few maps say so
SAMPLE_LINKS = 64
HASTE = 1.1  # trusting the bounds this much halves the search, for ways that are 0.4% slower on average


@dataclass(frozen=True, eq=False)
class Metric:
    """What links and turns cost, with the bounds that guide a search."""

    usual: Usual
    turn_s: Floats
    landmarks: Floats
    haste: Floats  # for each week slot, the factor on the landmarks' times


def quickest(
    traffic: LiveTraffic, profile: Profile, starts: Places, ends: Places, depart: Floats, to_all: bool = False
) -> Ways:
    """Each as things stood at its departure: from a start to its own end, or to all the ends in turn."""
    metric, feed = learned(traffic.network, profile), traffic.journals["link_feed"]
    # A feed that is set aside is read as of before it began. An hour late, as the trips that judge it need routes too.
    heard = np.where(traffic.sight(depart - HOUR_S) > 0.5, depart, 0)
    return _ways(traffic.network, metric, feed, starts, ends, traffic.calendar.week_slots(depart), heard, to_all)


def neighbours_first(network: Network, profile: Profile, starts: Places) -> Ints:
    """The order of origins in which their ways to all ends are found soonest."""
    links = np.append(starts.places["link"], 0)[starts.offsets[:-1]]
    return grouped(learned(network, profile).landmarks[links])


def by_map(network: Network, starts: Places, ends: Places, by_limits: bool) -> Ways:
    """At the speed limits, or at the usual speed of each class of road: the two ways in which most routers plan."""
    metric, count = _by_limits(network) if by_limits else _by_classes(network), len(starts.offsets) - 1
    return _ways(network, metric, _no_feed(network), starts, ends, np.full(count, NOON), np.zeros(count))


def learned(network: Network, profile: Profile) -> Metric:
    """Built once and kept on the profile, with which it is freed, and shared between processes."""
    if "metric" not in vars(profile):
        vars(profile)["metric"] = _metric(network, profile, profile.on(network))
    metric: Metric = vars(profile)["metric"]
    return metric


@per_network
def _by_limits(network: Network) -> Metric:
    blank = Profile.blank(network)
    return _metric(network, blank, blank.on(network))


@per_network
def _by_classes(network: Network) -> Metric:
    blank, paces = Profile.blank(network), pace_of(np.array([*CLASS_SPEEDS_KMH.values()]))
    return _metric(network, blank, blank.on(network)._replace(free_pace=paces[network.road_class]))


@per_network
def _no_feed(network: Network) -> Journal:
    return Journal.empty(len(network))


@per_network
def _graph(network: Network) -> Graph:
    moves = line_graph(network)
    return Graph(moves.offsets, moves.target, np.where(moves.allowed, moves.turn, np.int8(BANNED)))


@dataclass
class _Searcher:
    work: Workspace
    costed_by: tuple[ref[Metric], ref[Journal]] | None = None  # what the costs in its labels were worked out from


@per_thread
def _searcher(network: Network) -> _Searcher:
    return _Searcher(workspace(_graph(network)))


def _workspace(network: Network, metric: Metric, feed: Journal) -> Workspace:
    """This thread's. It keeps the costs that earlier searches worked out, while those hold."""
    searcher, costed_by = _searcher(network), (ref(metric), ref(feed))
    if searcher.costed_by != costed_by:
        searcher.costed_by = costed_by
        searcher.work.state["moment"] += 1
    return searcher.work


def _costs(usual: Usual, turn_s: Floats, feed: Journal) -> Costs:
    return Costs(usual, turn_s, feed.log.entries, feed.log.previous, feed.log.latest, feed.size, FADING["link_feed"])


def _ways(
    network: Network,
    metric: Metric,
    feed: Journal,
    starts: Places,
    ends: Places,
    week_slots: Ints,
    depart: Floats,
    to_all: bool = False,
) -> Ways:
    guided = _graph(network), _costs(metric.usual, metric.turn_s, feed), metric.landmarks, metric.haste
    work = _workspace(network, metric, feed)
    return Ways(*find_ways(*guided, work, starts, ends, week_slots, np.ascontiguousarray(depart), to_all))


def _metric(network: Network, profile: Profile, usual: Usual) -> Metric:
    turn_s = profile.turn_s + np.float32(U_TURN_S) * (np.arange(len(Turn)) == Turn.U_TURN)
    busy = np.argsort(-profile.usage, kind="stable")[: len(network) // 4 + 1].astype(np.int32)
    sample = busy[:: len(busy) // SAMPLE_LINKS + 1]
    paces = profile.paces(network, np.tile(sample, WEEK_SLOTS), np.arange(WEEK_SLOTS).repeat(len(sample)))[1]
    paces = paces.reshape(WEEK_SLOTS, -1) - profile.trip_curve[:, None]
    haste = HASTE * np.exp(np.quantile(paces - paces[NOON], 0.25, axis=1), dtype=float)
    return Metric(usual, turn_s, _landmarks(network, _costs(usual, turn_s, _no_feed(network))), haste)


def _landmarks(network: Network, costs: Costs) -> Floats:
    """[links, BOUNDS]: the cost from each landmark, and minus that to it. They lie as far apart as can be."""
    moves, forward = line_graph(network), _graph(network)
    order, entries = np.argsort(moves.target, kind="stable"), np.bincount(moves.target, minlength=len(network))
    backward = Graph(offsets_of(entries), moves.source[order], forward.turn[order])
    table = line_aligned(len(network) * BOUNDS, np.dtype(np.float32)).reshape(-1, BOUNDS)
    usable, work = stops(network).usable, workspace(forward)
    work.state["minute"], work.state["week_slot"] = 0, NOON

    def costs_from(graph: Graph, link: int, share: float) -> Floats:
        start = places_at(np.array([link]), share).places
        work.state["other_ends"] = work.state["search"] + 1
        search(graph, costs, table, work, start, start[:0], 0.0, True, 0.0)
        return np.where(work.labels["search"] > work.state["search"], work.labels["entered"], np.float32(FAR_S))

    nearest = costs_from(forward, int(usable.argmax()), 0)
    for number in range(LANDMARKS):
        link = int(np.where(usable, nearest, -1).argmax())
        # Both run between the starts of links, so the way back has the link itself, and not the landmark.
        table[:, number], back = costs_from(forward, link, 0), costs_from(backward, link, 1)
        table[:, LANDMARKS + number] = -np.where(back < FAR_S, back + work.labels["cost"], back)
        table[link, [number, LANDMARKS + number]] = 0
        nearest = np.minimum(nearest, table[:, number]) if number else table[:, 0].copy()
    return table
