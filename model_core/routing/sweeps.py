"""The quickest ways from several origins at once, each in a lane of a vector: Bellman-Ford, in a good order.

The order is that in which a search from one of them settled the links. Ways from nearby origins run much the same
way, so a few sweeps to and fro settle them all.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir

from dseta.model_core.arrays import Array, Flags, Floats, Ints
from dseta.model_core.arrays.kernels import emitted, vectorised
from dseta.model_core.matching.snapping import Places
from dseta.model_core.routing.search import BANNED, FAR_S, Graph, Workspace

LANES = 16


class Swept(NamedTuple):
    """Links are numbered here by their place in `links`."""

    links: Ints
    entered: Floats  # [links, LANES]
    parent: Ints  # [links, LANES]
    ends: Ints  # the link of each end, or -1
    started: Flags  # for each lane, whether its origin lies among these links


def grouped(bounds: Floats) -> Ints:
    """An order of origins, by their rows of the landmarks' table, in which each `LANES` lie near their first."""
    if len(bounds) <= LANES:
        return np.argsort(abs(bounds - bounds.mean(axis=0)).max(axis=1), kind="stable")
    order = np.argsort(bounds[:, bounds.std(axis=0).argmax()], kind="stable")
    halves = np.split(order, [(len(order) + LANES) // (2 * LANES) * LANES])
    return np.concatenate([half[grouped(bounds[half])] for half in halves])


@vectorised
def sweep(graph: Graph, turn_s: Floats, work: Workspace, starts: Places, first: int, ends: Array) -> Swept:
    """From the origins from `first` on, over the links that the last search settled."""
    (offsets, targets, turns), labels, state = graph, work.labels, work.state[0]
    links, stamp, moves = work.settled[: state.settled].copy(), state.search, 0
    for number, link in enumerate(links):
        labels[link].parent = number
        moves += offsets[link + 1] - offsets[link]
    bounds, onward, seconds = (
        np.zeros(len(links) + 1, np.uint32),
        np.empty(moves, np.uint32),
        np.empty(moves, np.float32),
    )
    count = 0
    for number, link in enumerate(links):
        for move in range(np.uint64(offsets[link]), np.uint64(offsets[link + 1])):
            label = labels[np.uint32(targets[move])]
            # With a cost below nothing, the sweeps might never end.
            onward[count], seconds[count] = label.parent, max(labels[link].cost + turn_s[turns[move]], 0)
            count += (turns[move] != BANNED) & (label.search > stamp)
        bounds[number + 1] = count

    room = np.full((2 * len(links) + 1) * LANES, FAR_S, np.float32)
    room = room[-np.int64(room.ctypes.data) % 64 // 4 :][: 2 * len(links) * LANES]  # rows begin where cache lines do
    entered, parent = room.reshape(2, len(links), LANES)[0], room.view(np.int32).reshape(2, len(links), LANES)[1]
    changed, started = np.zeros(len(links), np.bool_), np.zeros(LANES, np.bool_)
    for lane in range(min(LANES, len(starts.offsets) - 1 - first)):
        started[lane] = True
        for number, start in enumerate(starts.places[starts.offsets[first + lane] : starts.offsets[first + lane + 1]]):
            own, within = labels[start.link], False
            for move in range(offsets[start.link], offsets[start.link + 1]):
                label, cost = labels[targets[move]], start.cost + (1 - start.share) * own.cost + turn_s[turns[move]]
                if turns[move] != BANNED and label.search > stamp and own.moment == state.moment:
                    within, changed[label.parent] = True, True
                    if cost < entered[label.parent, lane]:
                        entered[label.parent, lane], parent[label.parent, lane] = cost, -1 - number
            started[lane] &= within

    forward = True
    while changed.any():
        for step in range(len(links)):
            at = np.uint32(step if forward else len(links) - 1 - step)
            if changed[at]:
                changed[at] = False
                for move in range(bounds[at], bounds[at + np.uint32(1)]):
                    changed[onward[move]] |= _relax(entered, parent, at, onward[move], seconds[move])
        forward = not forward
    at_ends = np.empty(len(ends), np.int64)
    for number, end in enumerate(ends):
        at_ends[number] = labels[end.link].parent if labels[end.link].search > stamp else -1
    return Swept(links, entered, parent, at_ends, started)


@vectorised
def label_as_searched(swept: Swept, lane: int, work: Workspace) -> bool:
    """Label the ways to the ends as a search from this lane's origin would. False if it must be searched after all."""
    (links, entered, parent, ends, started), labels, state = swept, work.labels, work.state[0]
    state.search += 2
    for at in ends:
        if at < 0 or entered[at, lane] >= FAR_S:  # this origin may reach what the first one could not
            return False
        while at >= 0 and labels[links[at]].search <= state.search:
            label, before = labels[links[at]], parent[at, lane]
            label.search, label.entered = state.search + 1, entered[at, lane]
            label.parent, at = links[before] if before >= 0 else before, before
    return bool(started[lane])


@emitted
def _relax(_: Any, entered: Any, parent: Any, link: Any, target: Any, seconds: Any) -> Any:
    """Reach `target` by way of `link`, in every lane in which that is quicker. Returns whether there was one."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def row(table: int, number: Any) -> Any:
            data = context.make_array(signature.args[table])(context, builder, arguments[table]).data
            lanes = ir.VectorType(context.get_data_type(signature.args[table].dtype), LANES)
            return builder.gep(builder.bitcast(data, lanes.as_pointer()), [builder.zext(number, ir.IntType(64))])

        def spread(value: Any) -> Any:
            one = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), LANES)(None))

        *_, link, target, seconds = arguments
        cost = builder.fadd(builder.load(row(0, link), align=4), spread(seconds))
        quicker = builder.fcmp_ordered("<", cost, builder.load(row(0, target), align=4))
        for lanes, new in ((row(0, target), cost), (row(1, target), spread(link))):
            builder.store(builder.select(quicker, new, builder.load(lanes, align=4)), lanes, align=4)
        return builder.icmp_unsigned("!=", builder.bitcast(quicker, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return numba.boolean(entered, parent, numba.uint32, numba.uint32, numba.float32), emit
