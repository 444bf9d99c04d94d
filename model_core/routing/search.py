"""A* over the line graph, guided by the times to and from a few landmarks (ALT).

A link's cost is worked out when the search reaches it, as of the departure's slot. So new traffic needs no
preparation, and neither does a departure in the past or next week. Most of a search's time would be spent waiting for
memory, so what a step will read is fetched ahead of it.
"""

from typing import NamedTuple

import numpy as np

from dseta.model_core.arrays import Array, Floats, Index, Ints
from dseta.model_core.arrays.kernels import borrowed, in_registers, inlined, prefetch, vectorised
from dseta.model_core.arrays.memory import line_aligned
from dseta.model_core.traffic.journal import read_lately
from dseta.model_core.traffic.live import FEED_PRIOR
from dseta.model_core.traffic.profile import Usual, usual_paces

LANDMARKS = 8
BOUNDS = 2 * LANDMARKS
_EACH_BOUND = (0,) * BOUNDS
FAR_S = 1e7  # stands for no way
BANNED = -1

# The queue is Dial's: a list for each bucket of keys, in no order within it. The last bucket takes all keys beyond.
BUCKETS_PER_S, BUCKETS = 2, 1 << 19
QUEUED = np.dtype([("link", np.uint32), ("next", np.uint32)])

# What is known of a link. Each stamp says for which search, or for which moment, the fields after it hold.
LABEL = np.dtype(
    [
        ("search", np.int64),  # one more, once the link is settled
        ("entered", np.float32),  # the cost up to its start
        ("parent", np.int32),  # the link before it; or -1 less the number of the place that the route starts at
        ("bound", np.float32),  # on the cost from there; it holds for all searches for the same ends
        ("moment", np.uint32),
        ("cost", np.float32),
        ("end", np.int32),  # during a search: the number, from 1, of a place on it at which a route may end
    ]
)
STATE = np.dtype(
    [
        ("search", np.int64),
        ("other_ends", np.int64),  # the last stamp of a search for other ends than the present ones
        ("settled", np.int64),  # how many links the last search did
        ("minute", np.int64),
        ("week_slot", np.int64),
        ("moment", np.uint32),  # it may wrap round
    ]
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
    """Memory for one search at a time. Whoever brings other `Costs` must begin a new moment."""

    labels: Array
    buckets: Ints  # where the list of each begins in `queued`, or 0
    queued: Array
    settled: Ints  # in order
    state: Array


def workspace(graph: Graph) -> Workspace:
    room = len(graph.target) + 1024  # a link is queued at most once for each move into it, and from each start
    labels = line_aligned(len(graph.offsets) - 1, LABEL)
    queue = np.zeros(BUCKETS, np.uint32), np.empty(room, QUEUED)
    return Workspace(labels, *queue, np.empty(len(labels), np.int32), np.ones(1, STATE))


@inlined
def cost_of(costs: Costs, link: Index, week_slot: int, minute: int) -> np.float32:
    """Of driving a whole link: about its seconds in the link-time sum."""
    feed_pace, seconds_per_m = usual_paces(costs.usual, link, np.uint32(week_slot))
    total, weight = read_lately(costs.entries, costs.previous, costs.latest[link], costs.size, minute, costs.fading)
    live = np.exp(np.float32((total - weight * feed_pace) / (weight + FEED_PRIOR))) if weight else np.float32(1)
    return np.float32(seconds_per_m * live * costs.usual.length_m[link])


@inlined
def _fetch_cost(costs: Costs, link: np.intp) -> None:
    usual = costs.usual
    for table in (usual.feed, usual.correction):
        prefetch(table, link)
        prefetch(table, link + 1)  # a row may run on into the next cache line
    for column in (usual.length_m, usual.free_pace, usual.delay_s):
        prefetch(column, link)
    prefetch(costs.entries, costs.latest[np.uint32(link)])
    prefetch(costs.previous, costs.latest[np.uint32(link)])


@vectorised
def search(
    graph: Graph,
    costs: Costs,
    landmarks: Floats,
    work: Workspace,
    starts: Array,
    ends: Array,
    haste: float,
    to_all: bool,
    beyond_s: float,
) -> None:
    """Label the links until the best of `ends` is sure; or all of them, and on until `beyond_s` past the last.

    With no `ends`, every link is labelled. `landmarks` is [links, BOUNDS], and `haste` the factor on its bounds.
    """
    graph, costs, landmarks, work, starts, ends = borrowed((graph, costs, landmarks, work, starts, ends))
    (offsets, targets, turns), (labels, buckets, queued, settled, _), state = graph, work, work.state[0]
    state.search, state.settled = state.search + 2, 0
    stamp, moment, week_slot, minute = state.search, state.moment, state.week_slot, state.minute
    goal, unsettled, other_ends = in_registers(_EACH_BOUND), 0, state.other_ends
    goal[:] = FAR_S if len(ends) else -FAR_S
    for number, end in enumerate(ends):
        unsettled += not labels[end.link].end
        labels[end.link].end = number + 1
        for column in range(BOUNDS):
            goal[column] = min(goal[column], landmarks[end.link, column])

    waiting, count, low, high, best = len(starts), 0, BUCKETS, -1, FAR_S
    while True:
        if waiting:
            link = np.uint32(starts[waiting - 1].link)
        else:
            while low <= high and not buckets[np.uint32(low)]:
                low += 1
            if low > high or low > best * BUCKETS_PER_S:
                break
            entry = queued[buckets[np.uint32(low)]]
            link, buckets[np.uint32(low)] = entry.link, entry.next
            if labels[link].search > stamp:
                continue
        label, moves = labels[link], range(np.uint64(offsets[link]), np.uint64(offsets[link + np.uint32(1)]))
        if stamp == other_ends + 1:  # later searches for the same ends find most of this in the cache
            for move in moves:
                prefetch(labels, np.intp(targets[move]))
                prefetch(landmarks, np.intp(targets[move]))
                prefetch(offsets, np.intp(targets[move]))
                prefetch(costs.latest, np.intp(targets[move]))
        if label.moment != moment:
            label.moment, label.cost = moment, cost_of(costs, link, week_slot, minute)

        if waiting:
            waiting -= 1
            parent, left = -1 - waiting, starts[waiting].cost + (np.float32(1) - starts[waiting].share) * label.cost
            if not waiting and not to_all:
                best = best_end(labels, stamp, starts, ends)[0]
        else:
            label.search, parent, left = stamp + 1, int(link), label.entered + label.cost
            settled[np.uint64(state.settled)] = link
            state.settled += 1
            if label.end:
                end, unsettled = ends[label.end - 1], unsettled - 1
                if not to_all:
                    best = min(best, label.entered + end.share * label.cost + end.cost)
                elif not unsettled:
                    best = low / BUCKETS_PER_S + beyond_s

        for move in moves:
            if turns[move] == BANNED:
                continue
            target, entered = np.uint32(targets[move]), left + costs.turn_s[np.uint8(turns[move])]
            label = labels[target]
            if (label.search > stamp) | ((label.search == stamp) & (label.entered <= entered)):
                continue
            if label.search <= other_ends:
                bound = np.float32(0)
                for column in range(BOUNDS):
                    bound = max(bound, goal[column] - landmarks[target, column])
                label.bound = bound * haste if bound < FAR_S / 2 else FAR_S
                prefetch(targets, offsets[target])
                prefetch(turns, offsets[target])
                if label.moment != moment:
                    _fetch_cost(costs, np.intp(target))
            label.search, label.entered, label.parent = stamp, entered, parent
            if label.bound < FAR_S:  # or else no end can be reached from it
                key = (entered + label.bound) * np.float32(BUCKETS_PER_S)
                bucket, count = max(int(min(np.float32(BUCKETS - 1), key)), 0), count + 1
                entry = queued[np.uint32(count)]
                entry.link, entry.next, buckets[np.uint32(bucket)] = target, buckets[np.uint32(bucket)], count
                low, high = min(low, bucket), max(high, bucket)

    buckets[low : high + 1] = 0
    for end in ends:
        labels[end.link].end = 0


@inlined
def best_end(labels: Array, stamp: int, starts: Array, ends: Array) -> tuple[float, int, int]:
    """Its cost, its number or -1, and its parent. Below those of `starts` are the ones on the end's own link."""
    best, found, before = FAR_S, -1, 0
    for number, end in enumerate(ends):
        label = labels[end.link]
        if label.search > stamp and label.entered + end.share * label.cost + end.cost < best:
            best, found, before = label.entered + end.share * label.cost + end.cost, number, label.parent
        for first, start in enumerate(starts):
            if start.link == end.link and start.share <= end.share:
                cost = start.cost + end.cost + (end.share - start.share) * label.cost
                if cost < best:
                    best, found, before = cost, number, -1 - first - len(starts)
    return best, found, before
