"""One step of the Viterbi recursion, as one A* search over the line graph.

The cost of a transition is the cost of its route, so it adds to that of the state it leaves. One search from all the
states of a fix at once therefore finds the best way to each candidate of the next, and no table of distances is kept.
Unsigned indices spare numba its check for negative ones.
"""

import math
from typing import NamedTuple

import numpy as np

from dseta.model_core.arrays import Array, Ints
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.matching.roads import U_TURN_M, Roads

BUCKETS = 256
TOP_SPEED_MS = 70.0
SLACK_M = 200.0  # what a route may cost beyond the reach of that speed
BACKWARDS = 3.0  # the cost of a metre against a link's direction: jitter is cheaper than a U-turn, driving is not
UNDRIVEN = 0.3  # the cost of a metre that a turn in the middle of a link leaves out

# A place where the vehicle may have been at a fix.
STATE = np.dtype(
    [
        ("time", "f8"),
        ("fix", "i4"),
        ("link", "i4"),
        ("segment", "i4"),
        ("offset", "f4"),
        ("x", "f4"),
        ("y", "f4"),
        ("squared", "f4"),  # its distance from the fix
        ("misfit", "f4"),  # the cost of that distance
        ("drift_x", "f4"),  # how far the receiver has lately been off, if this state is right
        ("drift_y", "f4"),
        ("cost", "f4"),  # of the best route here, above the best of the fix
        ("reach", "f4"),  # the highest cost that a route from here can run up by the next fix
        ("previous", "i4"),  # the state that it came from, or -1
        ("step", "i4"),  # the last step on the way, or -1 if it passed no junction
    ]
)
# The end of a link, reached after step `parent` (-1 for none) on a route from state `origin`.
STEP = np.dtype([("link", "u4"), ("parent", "i4"), ("origin", "u4"), ("cost", "f4"), ("next", "i4")])
MARK = np.dtype([("search", "i8"), ("cost", "f4"), ("slot", "i4")])


class Workspace(NamedTuple):
    """Memory for one trip at a time. Most of it is never touched; a trip that fills it is split."""

    states: Array
    steps: Array
    candidates: Array
    marks: Array  # for each link: the last search to reach it, at what cost, and its place among the candidates
    buckets: Ints  # the open steps, listed by estimated cost: quicker than a heap
    counts: Ints  # searches so far, and steps in use


def workspace(roads: Roads) -> Workspace:
    marks = np.zeros(len(roads.links), MARK)
    marks["slot"] = -1
    states, steps, candidates = np.empty(1 << 20, STATE), np.empty(1 << 23, STEP), np.empty(512, STATE)
    return Workspace(states, steps, candidates, marks, np.empty(BUCKETS, np.int32), np.zeros(2, np.int64))


@kernel
def advance(
    roads: Roads, work: Workspace, first: int, stop: int, x: float, y: float, time: float, detour: float, beam: float
) -> None:
    """Give the candidates of a fix their cheapest routes from the states `first` to `stop`.

    A candidate may be left unreached if it is `detour` dearer than a straight line, or `beam` dearer than the best.
    """
    links, moves = roads.links, roads.moves
    states, steps, candidates, marks, buckets, counts = work
    counts[0] += 1
    search, used = counts[0], counts[1]
    floor = np.inf
    for i in range(first, stop):
        floor = min(floor, states[i].cost + math.sqrt((states[i].x - x) ** 2 + (states[i].y - y) ** 2))
    limit, per_metre = floor + detour, (BUCKETS - 1) / detour
    buckets[:] = -1

    for i in range(first, stop):
        state = states[i]
        link = links[state.link]
        state.reach = state.cost + TOP_SPEED_MS * (time - state.time) + SLACK_M
        rest = link.length - state.offset
        # A candidate may lie on the same link, or on the way back.
        for target, offset, turn in ((state.link, state.offset, 0.0), (link.back, rest, U_TURN_M + UNDRIVEN * rest)):
            if target >= 0 and marks[target].slot >= 0:
                candidate = candidates[marks[target].slot]
                ahead = candidate.offset - offset
                cost = state.cost + turn + max(ahead, -ahead * (1 if turn else BACKWARDS)) * link.rate
                if cost + candidate.misfit < candidate.cost and state.cost + abs(ahead) <= state.reach:
                    candidate.cost, candidate.previous, candidate.step = cost + candidate.misfit, i, -1
                    limit = min(limit, candidate.cost + beam)
        cost = state.cost + rest * link.rate
        estimate = cost + math.sqrt((link.x - x) ** 2 + (link.y - y) ** 2)
        if estimate <= limit and cost <= state.reach:
            bucket = max(int((estimate - floor) * per_metre), 0)
            step, mark = steps[used], marks[state.link]
            step.link, step.parent, step.origin, step.cost, step.next = state.link, -1, i, cost, buckets[bucket]
            if mark.search != search or cost < mark.cost:
                mark.search, mark.cost = search, cost
            buckets[bucket] = used
            used += 1

    current = 0
    while current <= (limit - floor) * per_metre:
        at = buckets[np.uint64(current)]
        if at < 0:
            current += 1
            continue
        here = steps[np.uint64(at)]
        buckets[np.uint64(current)] = here.next
        if here.cost > marks[here.link].cost:
            continue
        reach = states[here.origin].reach
        for m in range(links[here.link].first_move, links[here.link].stop_move):
            move = moves[np.uint64(m)]
            link, mark = links[move.target], marks[move.target]
            entered = here.cost + move.cost
            if mark.slot >= 0:
                candidate = candidates[np.uint64(mark.slot)]
                cost = entered + candidate.offset * link.rate + candidate.misfit
                if cost < candidate.cost and here.cost + candidate.offset <= reach:
                    candidate.cost, candidate.previous, candidate.step = cost, here.origin, at
                    limit = min(limit, cost + beam)
            cost = entered + link.length * link.rate
            if mark.search == search and mark.cost <= cost:
                continue
            estimate = cost + math.sqrt((link.x - x) ** 2 + (link.y - y) ** 2)
            if estimate > limit or cost > reach or used == len(steps):
                continue
            bucket = max(int((estimate - floor) * per_metre), current)
            step = steps[np.uint64(used)]
            step.link, step.parent, step.origin, step.cost = move.target, at, here.origin, cost
            step.next = buckets[np.uint64(bucket)]
            mark.search, mark.cost = search, cost
            buckets[np.uint64(bucket)] = used
            used += 1
    counts[1] = used
