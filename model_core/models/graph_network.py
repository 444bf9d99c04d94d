"""The gated graph network of DAGRN §2.2.1, run on only as much of the line graph as some links can hear from."""

from dataclasses import dataclass

import numpy as np

from dseta.model_core.arrays import Floats, Ints, take_rows
from dseta.model_core.models.layers import Dense, LinkEmbedding, units
from dseta.model_core.models.module import Module
from dseta.model_core.models.operators import add_up, join, sigmoid, split, take, tanh
from dseta.model_core.roads.line_graph import LineGraph, line_graph
from dseta.model_core.roads.network import CLASS_SPEEDS_KMH, Network
from dseta.model_core.roads.places import Attributes, places
from dseta.model_core.roads.route_shape import TURNS


@dataclass(frozen=True)
class Hop:
    """One step of propagation, from some links to those among them that are still needed afterwards."""

    kept: Ints  # [kept] where each is among the links before the step
    senders: Ints  # [moves] likewise, for the link that each legal move of theirs leads to
    inboxes: Ints  # [moves] the kept link that hears of the move, times TURNS, plus its kind of turn


def neighbourhood(graph: LineGraph, links: Ints, steps: int) -> tuple[Ints, list[Hop]]:
    """The links within `steps` legal moves of the distinct, sorted `links`, and the hops that lead back to those."""
    hops: list[Hop] = []
    for _ in range(steps):
        moves, offsets = take_rows(graph.offsets, links)
        inboxes = np.repeat(np.arange(len(links)), np.diff(offsets)) * TURNS + graph.turn[moves]
        legal, count = graph.allowed[moves], len(links)
        links, where = np.unique(np.concatenate([links, graph.target[moves[legal]]]), return_inverse=True)
        hops.insert(0, Hop(where[:count], where[count:], inboxes[legal]))
    return links, hops


class GraphNetwork(Module):
    """Equation 1. A link hears from those that it legally leads to, through a matrix for each kind of turn."""

    def __init__(
        self, network: Network, width: int, steps: int, id_learning_rate: float, random: np.random.Generator
    ) -> None:
        self.graph, self.steps = line_graph(network), steps
        self.attributes, self.classes = places(network).attributes, network.road_class
        self.one_hot = np.eye(len(CLASS_SPEEDS_KMH), dtype=np.float32)
        self.link = LinkEmbedding(len(network), width, id_learning_rate)
        self.start = Dense([*Attributes._fields, *units("road_class", len(CLASS_SPEEDS_KMH))], width, random)
        self.heard = Dense(TURNS * width, 3 * width, random)
        self.recalled = Dense(width, 3 * width, random)

    def __call__(self, links: Ints) -> Floats:  # [links, width]
        distinct, where = np.unique(links, return_inverse=True)
        rows, hops = neighbourhood(self.graph, distinct, self.steps)
        static = join(take(self.attributes, rows), take(self.one_hot, self.classes[rows].astype(np.int32)))
        state = tanh(self.start(static) + self.link(rows))
        for hop in hops:
            state = self._step(state, hop)
        return take(state, where)

    def _step(self, state: Floats, hop: Hop) -> Floats:
        own, width = take(state, hop.kept), state.shape[1]
        inboxes = add_up(take(state, hop.senders), hop.inboxes, len(own) * TURNS)
        heard, heard_new = split(self.heard(inboxes.reshape(-1, TURNS * width)), 2 * width, width)
        recalled, recalled_new = split(self.recalled(own), 2 * width, width)
        reset, update = split(sigmoid(heard + recalled), width, width)
        new: Floats = tanh(heard_new + reset * recalled_new)
        return new + update * (own - new)
