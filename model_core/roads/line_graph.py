"""The line graph of DAGRN §2.1.1: links are its nodes, and each move from a link to the next is a typed edge."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from dseta.model_core.arrays import Flags, Floats, Ints, offsets_of, take_rows
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.roads.network import Network, per_network

STRAIGHT_WITHIN = np.radians(35)
U_TURN_BEYOND = np.radians(160)


class Turn(IntEnum):
    STRAIGHT = 0
    LEFT = 1
    RIGHT = 2
    U_TURN = 3


@dataclass(frozen=True, eq=False)
class LineGraph:
    """The moves out of link `i` are numbered `offsets[i]` up to `offsets[i + 1]`."""

    offsets: Ints
    source: Ints
    target: Ints
    angle: Floats  # radians, positive to the left
    turn: Ints
    allowed: Flags  # false for a banned move, and for one that touches a closed link

    def __len__(self) -> int:
        return len(self.target)

    def find(self, source: Ints, target: Ints) -> Ints:
        """The number of each move, or -1 where the two links do not meet."""
        return _find(self.offsets, self.target, source, target)

    def components(self) -> Ints:
        """For each link, a number that it shares with those that it can reach and be reached from."""
        return _components(self.offsets, self.target, self.allowed)


@per_network
def line_graph(network: Network) -> LineGraph:
    """Built once for a network; the matcher and the models share it."""
    start, end = network.nodes
    leaving = np.argsort(start, kind="stable").astype(np.int32)
    positions, offsets = take_rows(offsets_of(np.bincount(start, minlength=network.nodes.max() + 1)), end)
    source, target = np.repeat(np.arange(len(network), dtype=np.int32), np.diff(offsets)), leaving[positions]

    ends = network.ends[..., 0] + 1j * network.ends[..., 1]
    angle = np.angle((ends[:, 1] - ends[:, 0])[target] * (ends[:, 3] - ends[:, 2]).conj()[source] + 0)
    # Two different roads between the same pair of nodes are not each other's way back.
    same_length = np.isclose(network.length_m[source], network.length_m[target], rtol=0.02)
    back = (end[target] == start[source]) & (source != target) & same_length
    turn = np.select(
        [back | (abs(angle) > U_TURN_BEYOND), angle > STRAIGHT_WITHIN, angle < -STRAIGHT_WITHIN],
        [Turn.U_TURN, Turn.LEFT, Turn.RIGHT],
        Turn.STRAIGHT,
    ).astype(np.int8)

    allowed = network.open[source] & network.open[target]
    bans = network.links.with_row_index("row").select("row", "banned_next").explode("banned_next").drop_nulls()
    banned = _find(
        offsets, target, bans["row"].to_numpy().astype(np.int32), network.index.of_column(bans["banned_next"])
    )
    allowed[banned[banned >= 0]] = False
    return LineGraph(offsets, source, target, angle, turn, allowed)


@kernel
def _find(offsets: Ints, targets: Ints, source: Ints, target: Ints) -> Ints:
    found = np.empty(len(source), np.int64)
    for i in range(len(source)):
        found[i] = find_move(offsets, targets, source[i], target[i])
    return found


@kernel
def _components(offsets: Ints, targets: Ints, allowed: Flags) -> Ints:
    """Tarjan's algorithm. scipy has it too, but is too heavy for a worker to import."""
    count = len(offsets) - 1
    component, visit, lowest = np.full(count, -1, np.int32), np.zeros(count, np.int32), np.zeros(count, np.int32)
    next_move, path, unplaced, visits = offsets[:-1].copy(), [0][:0], [0][:0], 0
    for root in range(count):
        if not visit[root]:
            path.append(root)
        while path:
            link = path[-1]
            if not visit[link]:
                visits += 1
                visit[link], lowest[link] = visits, visits
                unplaced.append(link)
            move = next_move[link]
            if move < offsets[link + 1]:
                target = targets[move]
                if allowed[move] and not visit[target]:
                    path.append(target)  # the move is looked at again on the way back
                    continue
                if allowed[move] and component[target] < 0:
                    lowest[link] = min(lowest[link], lowest[target])
                next_move[link] += 1
                continue
            path.pop()
            while lowest[link] == visit[link] and component[link] < 0:
                component[unplaced.pop()] = link
    return component


@kernel
def find_move(offsets: Ints, targets: Ints, source: int, target: int) -> int:
    found = -1
    for move in range(offsets[source], offsets[source + 1]):
        found = move if targets[move] == target else found
    return found
