"""From searches to the links of the ways that they found."""

import numpy as np

from dseta.model_core.arrays import Array, Floats, Ints
from dseta.model_core.arrays.kernels import borrowed, vectorised
from dseta.model_core.events.records import SLOT_S
from dseta.model_core.matching.snapping import Places
from dseta.model_core.routing.search import Costs, Graph, Workspace, best_end, search
from dseta.model_core.routing.sweeps import LANES, Swept, label_as_searched, sweep
from dseta.model_core.traffic.journal import SLOT_MIN

FEWEST_TO_SWEEP = 8  # points on each side of a matrix; with fewer, a search from each origin is quicker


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
    """The parts of `Ways`. With `to_all`, every origin has the same departure, and they are best `grouped`."""
    graph, costs, landmarks, work, starts, ends = borrowed((graph, costs, landmarks, work, starts, ends))
    fan, labels, state = len(ends.offsets) - 1 if to_all else 1, work.labels, work.state[0]
    links, offsets = np.empty(128 * fan * len(depart), np.int32), np.zeros(fan * len(depart) + 1, np.int64)
    ends_m, length_m = np.zeros((fan * len(depart), 2), np.float32), costs.usual.length_m
    way = work.queued.view(np.int32)  # from its end back; the queue is idle by then
    together = to_all and min(fan, len(depart)) >= FEWEST_TO_SWEEP and len(ends.places) > 0
    swept = Swept(links[:0], ends_m[:0], links[:0].reshape(0, LANES), offsets[:0], offsets[:0] > 0)
    for origin, slot in enumerate(week_slots):
        minute = int(depart[origin] / SLOT_S) * SLOT_MIN
        if (minute, slot) != (state.minute, state.week_slot):  # the routes of a slot share their links' costs
            state.minute, state.week_slot, state.moment = minute, slot, state.moment + 1
        first, own = starts.places[starts.offsets[origin] : starts.offsets[origin + 1]], 0 if to_all else origin
        wanted = ends.places[ends.offsets[own] : ends.offsets[own + fan]]
        if origin == 0 or not to_all:
            state.other_ends = state.search + 1
        if together and origin % LANES == 0:
            group = starts.places[starts.offsets[origin] : starts.offsets[min(origin + LANES, len(depart))]]
            beyond_s = haste[slot] * _round_trip_s(landmarks, group)  # far enough to take in the others' ways
            search(graph, costs, landmarks, work, first, wanted, haste[slot], to_all, beyond_s)
            swept = sweep(graph, costs.turn_s, work, starts, origin, wanted)
        if len(wanted) and not (together and label_as_searched(swept, origin % LANES, work)):
            search(graph, costs, landmarks, work, first, wanted, haste[slot], to_all, 0.0)
        for each in range(fan):
            route, last = origin * fan + each, ends.places[ends.offsets[own + each] : ends.offsets[own + each + 1]]
            _, found, parent = best_end(labels, state.search, first, last)
            at = offsets[route + 1] = offsets[route]
            if found < 0:
                continue
            way[0], count = last[found].link, 1
            while parent >= 0:
                way[np.uint32(count)], count, parent = parent, count + 1, labels[np.uint32(parent)].parent
            start = first[(-1 - parent) % len(first)]
            way[count], count = start.link, count + (-1 - parent < len(first))
            ends_m[route, 0] = start.share * length_m[start.link]
            ends_m[route, 1] = last[found].share * length_m[last[found].link]
            offsets[route + 1] += count
            while at + count > len(links):
                links = np.concatenate((links, links))
            for step in range(count):
                links[np.uint64(at + step)] = way[np.uint32(count - 1 - step)]
    return links[: offsets[-1]], offsets, ends_m


@vectorised
def _round_trip_s(landmarks: Floats, places: Array) -> float:
    """From the first of these places to the furthest, and back, by the landmarks' bounds."""
    furthest = 0.0
    for place in places:
        furthest = max(furthest, np.abs(landmarks[place.link] - landmarks[places[0].link]).max())
    return 2 * furthest
