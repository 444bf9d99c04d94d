"""From the last state of a match to its links, and the time spent on each."""

import numpy as np

from dseta.model_core.arrays import Array, Floats, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.matching.cleaning import PARKING_M, PARKING_S, distance
from dseta.model_core.matching.roads import Roads
from dseta.model_core.matching.search import Workspace

TOUCH_M = 0.5  # a link that the route only touches at either end is left out


@kernel
def trace_back(work: Workspace, fixes: Floats, last: int) -> tuple[Ints, Ints, Ints]:
    """The states that lead to `last`, less any parking at the end; their links; and each state's place in those."""
    states, steps = work.states, work.steps
    arrival = last
    while states[arrival].previous >= 0:
        if distance(fixes, states[states[arrival].previous].fix, states[last].fix) >= PARKING_M:
            break
        arrival = states[arrival].previous
    at = arrival if states[last].time - states[arrival].time >= PARKING_S else last

    chosen, route, places = [at], [np.int64(states[at].link)], [0]
    while states[at].previous >= 0:
        step, at = states[at].step, states[at].previous
        if step < 0 and states[at].link != route[-1]:  # it turned round
            route.append(states[at].link)
        while step >= 0:
            route.append(steps[step].link)
            step = steps[step].parent
        chosen.append(at)
        places.append(len(route) - 1)
    return np.array(chosen[::-1]), np.array(route[::-1]), np.array([len(route) - 1 - place for place in places[::-1]])


@kernel
def time_route(
    roads: Roads, work: Workspace, fixes: Floats, last: int, near_m: float
) -> tuple[Ints, Floats, float, float]:
    """The links that lead to state `last`; when each was entered and the last left; and the two offsets.

    Fixes within `near_m` of a matched one were not matched themselves, but they tell where the vehicle waited.
    """
    states, links = work.states, roads.links
    chosen, route, places = trace_back(work, fixes, last)
    # Progress is measured in the time that driving usually takes, so a slow link gets more of an interval.
    entered = np.zeros(len(route) + 1)
    for i in range(len(route)):
        entered[i + 1] = entered[i] + links[route[i]].length * links[route[i]].pace
    origin, end = states[chosen[0]], states[chosen[-1]]
    progress, times = np.empty(end.fix - origin.fix + 1), np.empty(end.fix - origin.fix + 1)
    count = 0
    for i in range(len(chosen)):
        after = min(i + 1, len(chosen) - 1)
        for fix in range(states[chosen[i]].fix, states[chosen[after]].fix + (after == i)):
            nearest = np.inf
            for j in (i, after):  # around a corner, the later state's road fits the fix better
                state = states[chosen[j]]
                segment, dx, dy = roads.segments[state.segment], fixes[fix, 0] - state.x, fixes[fix, 1] - state.y
                beside = -1.0 if fix == state.fix else abs(dx * segment.north - dy * segment.east)
                if beside < nearest and distance(fixes, state.fix, fix) < near_m:
                    along, nearest = state.offset + dx * segment.east + dy * segment.north, beside
                    progress[count], times[count] = entered[places[j]] + along * links[state.link].pace, fixes[fix, 2]
            count += nearest < np.inf
    _make_rising(progress, count)

    crossed, at = np.empty(len(route) + 1), 0
    for i in range(1, len(route)):
        while at < count and progress[at] < entered[i]:
            at += 1
        if 0 < at < count:
            share = (entered[i] - progress[at - 1]) / (progress[at] - progress[at - 1])
            crossed[i] = times[at - 1] + share * (times[at] - times[at - 1])
        else:
            crossed[i] = end.time if at else origin.time
    low, high, start_m, end_m = 0, len(route), np.float64(origin.offset), np.float64(end.offset)
    if high - low > 1 and links[route[0]].length - start_m < TOUCH_M:
        low, start_m = 1, np.float64(0)
    if high - low > 1 and end_m < TOUCH_M:
        high, end_m = high - 1, np.float64(links[route[-2]].length)
    crossed[low], crossed[high] = origin.time, end.time
    return route[low:high], crossed[low : high + 1], start_m, end_m


@kernel
def _make_rising(values: Array, count: int) -> None:
    """Isotonic regression: jitter averages out, where a running maximum would creep ahead."""
    starts = np.empty(count + 1, np.int64)
    blocks = 0
    for i in range(count):
        starts[blocks], mean = i, values[i]
        while blocks and values[starts[blocks - 1]] > mean:
            before, start = starts[blocks - 1], starts[blocks]
            mean = (values[before] * (start - before) + mean * (i + 1 - start)) / (i + 1 - before)
            blocks -= 1
        values[starts[blocks]] = mean
        blocks += 1
    starts[blocks] = count
    for block in range(blocks):
        for i in range(starts[block], starts[block + 1]):
            values[i] = values[starts[block]]
