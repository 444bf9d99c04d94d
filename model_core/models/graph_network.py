"""The gated graph network of DAGRN §2.2.1, run on only as much of the line graph as some links can hear from."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dseta.model_core.arrays import Ints, take_rows
from dseta.model_core.models.layers import Dense, LinkEmbedding, units
from dseta.model_core.roads.line_graph import LineGraph, line_graph
from dseta.model_core.roads.network import CLASS_SPEEDS_KMH, Network
from dseta.model_core.roads.places import Attributes, places
from dseta.model_core.roads.route_shape import TURNS


@dataclass(frozen=True)
class Hop:
    """One step of propagation, from some links to those among them that are still needed afterwards."""

    kept: Tensor  # [kept] where each is among the links before the step
    senders: Tensor  # [moves] likewise, for the link that each legal move of theirs leads to
    inboxes: Tensor  # [moves] the kept link that hears of the move, times TURNS, plus its kind of turn


def neighbourhood(graph: LineGraph, links: Ints, steps: int) -> tuple[Ints, list[Hop]]:
    """The links within `steps` legal moves of the distinct, sorted `links`, and the hops that lead back to those."""
    hops: list[Hop] = []
    for _ in range(steps):
        moves, offsets = take_rows(graph.offsets, links)
        inboxes = np.repeat(np.arange(len(links)), np.diff(offsets)) * TURNS + graph.turn[moves]
        legal, count = graph.allowed[moves], len(links)
        links, where = np.unique(np.concatenate([links, graph.target[moves[legal]]]), return_inverse=True)
        hops.insert(0, Hop(*map(torch.from_numpy, (where[:count], where[count:], inboxes[legal]))))
    return links, hops


class GraphNetwork(nn.Module):
    """Equation 1. A link hears from those that it legally leads to, through a matrix for each kind of turn."""

    def __init__(
        self, network: Network, width: int, steps: int, id_learning_rate: float, random: torch.Generator
    ) -> None:
        super().__init__()
        self.graph, self.steps = line_graph(network), steps
        self.attributes = torch.from_numpy(places(network).attributes)
        self.classes = torch.from_numpy(network.road_class)
        self.link = LinkEmbedding(len(network), width, id_learning_rate)
        self.start = Dense([*Attributes._fields, *units("road_class", len(CLASS_SPEEDS_KMH))], width, random)
        self.heard = Dense(TURNS * width, 3 * width, random)
        self.recalled = Dense(width, 3 * width, random)

    def forward(self, links: Tensor) -> Tensor:  # [links, width]
        distinct, where = np.unique(links.numpy(), return_inverse=True)
        reached, hops = neighbourhood(self.graph, distinct, self.steps)
        rows = torch.from_numpy(reached)
        static = torch.cat([self.attributes[rows], torch.eye(len(CLASS_SPEEDS_KMH))[self.classes[rows]]], 1)
        state: Tensor = (self.start(static) + self.link(rows)).tanh()
        for hop in hops:
            state = self._step(state, hop)
        return state.index_select(0, torch.from_numpy(where))

    def _step(self, state: Tensor, hop: Hop) -> Tensor:
        own, width = state.index_select(0, hop.kept), state.shape[1]
        inboxes = add_up(state.index_select(0, hop.senders), hop.inboxes, len(own) * TURNS)
        heard, recalled = self.heard(inboxes.view(-1, TURNS * width)), self.recalled(own)
        (heard, heard_new), (recalled, recalled_new) = heard.split(2 * width, 1), recalled.split(2 * width, 1)
        reset, update = (heard + recalled).sigmoid().chunk(2, 1)
        return torch.lerp((heard_new + reset * recalled_new).tanh(), own, update)


def add_up(x: Tensor, groups: Tensor, count: int) -> Tensor:
    """[count, width]: the sum of each group's rows."""
    return x.new_zeros(count, x.shape[1]).index_add_(0, groups, x)
