"""A* over the line graph, guided by the times to and from a few landmarks (ALT).

A link's cost is worked out when the search reaches it, as of the departure's slot. So new traffic needs no
preparation, and neither does a departure in the past or next week.
"""

from typing import NamedTuple

import numpy as np

from dseta.model_core.arrays import Array, Floats, Index, Ints
from dseta.model_core.arrays.kernels import vectorised
from dseta.model_core.events.records import SLOT_S
from dseta.model_core.matching.snapping import Places
from dseta.model_core.traffic.journal import SLOT_MIN, read_lately
from dseta.model_core.traffic.live import FEED_PRIOR
from dseta.model_core.traffic.profile import Usual, usual_paces

LANDMARKS = 8
BOUNDS = 2 * LANDMARKS
FAR_S = 1e7  # stands for no way
BANNED = -1

# What is known of a link. Each stamp says for which search, or for which moment, the fields after it hold.
LABEL = np.dtype(
    [
        ("search", np.int64),
        ("entered", np.float32),  # the cost up to its start
        ("parent", np.int32),  # the link before it; or -1 less the number of the place that the route starts at
        ("settled", np.bool_),
        ("target", np.int8),  # the number of the place on it at which the route may end, or -1
        ("cost", np.float32),
        ("moment", np.int64),
    ],
    align=True,
)


class Graph(NamedTuple):
    offsets: Ints
    target: Ints
    turn: Ints  # or `BANNED`


class Costs(NamedTuple):
    usual: Usual
    turn_s: Floats
    # The journal of the traffic feed.
    entries: Array
    previous: Ints
    latest: Ints
    size: int
    fading: Floats


class Workspace(NamedTuple):
    """Memory for one search at a time."""

    labels: Array
    keys: Floats  # a binary heap
    links: Ints
    stamps: Ints  # the present search, and the present moment


def workspace(graph: Graph) -> Workspace:
    room = len(graph.target) + 1024  # a link is queued at most once for each move into it, and from each start
    labels, stamps = np.zeros(len(graph.offsets) - 1, LABEL), np.zeros(2, np.int64)
    return Workspace(labels, np.empty(room, np.float32), np.empty(room, np.int32), stamps)


@vectorised
def cost_of(costs: Costs, link: int, week_slot: int, minute: int) -> float:
    """Of driving a whole link: about its seconds in the link-time sum."""
    feed_pace, seconds_per_m = usual_paces(costs.usual, link, week_slot)
    total, weight = read_lately(costs.entries, costs.previous, costs.latest[link], costs.size, minute, costs.fading)
    live = np.exp((total - weight * feed_pace) / (weight + FEED_PRIOR)) if weight else 1.0
    return float(seconds_per_m * live * costs.usual.length_m[link])


@vectorised
def search(
    graph: Graph,
    costs: Costs,
    landmarks: Floats,
    work: Workspace,
    starts: Array,
    ends: Array,
    week_slot: int,
    minute: int,
    haste: float,
    to_all: bool,
) -> None:
    """Label the links until the best of `ends` is sure, or all of them. With no `ends`, every link is labelled.

    `landmarks` is [links, BOUNDS], and `haste` the factor on its bounds.
    """
    (offsets, targets, turns), (labels, keys, queued, stamps), turn_s = graph, work, costs.turn_s
    moment = stamps[1]
    stamps[0] += 1
    stamp, size, best, unsettled = stamps[0], 0, FAR_S, 0
    goal = np.full(BOUNDS, FAR_S if len(ends) else -FAR_S, np.float32)
    for number, end in enumerate(ends):
        label = labels[end.link]
        unsettled += label.search != stamp
        label.search, label.entered, label.settled, label.target = stamp, FAR_S, False, 0 if to_all else number
        for column in range(BOUNDS):
            goal[column] = min(goal[column], landmarks[end.link, column])
    if not to_all:
        best = _best_end(costs, labels, starts, ends, week_slot, minute)[0]

    waiting = len(starts)
    while waiting or (size and keys[0] < best):
        if waiting:
            waiting -= 1
            link, parent = starts[waiting].link, -1 - waiting
            left = starts[waiting].cost + (1 - starts[waiting].share) * cost_of(costs, link, week_slot, minute)
        else:
            link = parent = queued[0]
            size = _pop(keys, queued, size)
            label = labels[np.uint32(link)]
            if label.settled:
                continue
            label.settled = True
            if label.moment != moment:
                label.moment, label.cost = moment, cost_of(costs, link, week_slot, minute)
            left = label.entered + label.cost
            if label.target >= 0:
                unsettled -= 1
                if not to_all:
                    best = min(best, label.entered + ends[label.target].share * label.cost + ends[label.target].cost)
                elif not unsettled:
                    return
        for move in range(np.uint64(offsets[link]), np.uint64(offsets[link + 1])):
            if turns[move] == BANNED:
                continue
            target, entered = np.uint32(targets[move]), np.float32(left + turn_s[np.uint8(turns[move])])
            label = labels[target]
            if label.search != stamp:
                label.search, label.settled, label.target = stamp, False, -1
            elif label.settled or label.entered <= entered:
                continue
            label.entered, label.parent, bound = entered, parent, np.float32(0)
            for column in range(BOUNDS):
                bound = max(bound, goal[column] - landmarks[target, column])
            size = _push(keys, queued, size, np.float32(entered + haste * bound), target)


@vectorised
def _best_end(
    costs: Costs, labels: Array, starts: Array, ends: Array, week_slot: int, minute: int
) -> tuple[float, int, int]:
    """Its cost, its number or -1, and its parent. Below those of `starts` are the ones on the end's own link."""
    best, found, before = FAR_S, -1, 0
    for number, end in enumerate(ends):
        label = labels[end.link]
        if label.settled and label.entered + end.share * label.cost + end.cost < best:
            best, found, before = label.entered + end.share * label.cost + end.cost, number, label.parent
        for first, start in enumerate(starts):
            if start.link == end.link and start.share <= end.share:
                cost = start.cost + end.cost + (end.share - start.share) * cost_of(costs, end.link, week_slot, minute)
                if cost < best:
                    best, found, before = cost, number, -1 - first - len(starts)
    return best, found, before


@vectorised
def find_ways(
    graph: Graph,
    costs: Costs,
    landmarks: Floats,
    haste: Floats,
    work: Workspace,
    starts: Places,
    ends: Places,
    week_slots: Ints,
    depart: Floats,
    to_all: bool,
) -> tuple[Ints, Ints, Floats]:
    """The parts of `Ways`."""
    fan = len(ends.offsets) - 1 if to_all else 1
    links, offsets = np.empty(128 * fan * len(depart), np.int32), np.zeros(fan * len(depart) + 1, np.int64)
    ends_m, minute, week_slot = np.zeros((fan * len(depart), 2), np.float32), -1, -1
    for route in range(len(ends_m)):
        origin, destination = divmod(route, fan) if to_all else (route, route)
        slot, began = week_slots[origin], int(depart[origin] / SLOT_S) * SLOT_MIN
        if (began, slot) != (minute, week_slot):  # the routes of a slot share their links' costs
            minute, week_slot, work.stamps[1] = began, slot, work.stamps[1] + 1
        first = starts.places[starts.offsets[origin] : starts.offsets[origin + 1]]
        last = ends.places[ends.offsets[destination] : ends.offsets[destination + 1]]
        wanted, offsets[route + 1] = ends.places if to_all else last, offsets[route]
        if not len(first) or not len(wanted):
            continue
        if route % fan == 0:
            search(graph, costs, landmarks, work, first, wanted, slot, minute, haste[slot], to_all)
        _, found, parent = _best_end(costs, work.labels, first, last, slot, minute)
        if found < 0:
            continue
        way = [last[found].link]
        while parent >= 0:
            way.append(np.int32(parent))
            parent = work.labels[parent].parent
        start = first[(-1 - parent) % len(first)]
        if -1 - parent < len(first):
            way.append(start.link)
        ends_m[route, 0] = start.share * costs.usual.length_m[start.link]
        ends_m[route, 1] = last[found].share * costs.usual.length_m[last[found].link]
        offsets[route + 1] += len(way)
        while offsets[route + 1] > len(links):
            links = np.concatenate((links, links))
        for at, link in enumerate(way):
            links[offsets[route + 1] - 1 - at] = link
    return links[: offsets[-1]], offsets, ends_m


@vectorised
def _push(keys: Floats, links: Ints, size: int, key: np.float32, link: Index) -> int:
    at = size
    while at > 0:
        above = (at - 1) >> 1
        if keys[np.uint32(above)] <= key:
            break
        keys[np.uint32(at)], links[np.uint32(at)] = keys[np.uint32(above)], links[np.uint32(above)]
        at = above
    keys[at], links[at] = key, link
    return size + 1


@vectorised
def _pop(keys: Floats, links: Ints, size: int) -> int:
    last, at, key = size - 1, 0, keys[size - 1]
    while 2 * at + 1 < last:
        below = 2 * at + 1 + (keys[np.uint32(2 * at + 2)] < keys[np.uint32(2 * at + 1)])
        if keys[np.uint32(below)] >= key:
            break
        keys[np.uint32(at)], links[np.uint32(at)] = keys[np.uint32(below)], links[np.uint32(below)]
        at = below
    keys[at], links[at] = key, links[last]
    return last
