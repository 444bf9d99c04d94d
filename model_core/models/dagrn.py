"""DAGRN §2.2, the model for a city with few trips: as a correction to the link-time sum, and as published."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from model_core.inputs import Route
from model_core.line_graph import line_graph
from model_core.models.base import USUAL_SPREAD, Model
from model_core.models.batch import LINK_FEATURES, ROUTE_FEATURES, LinkBatch, RouteBatch
from model_core.models.graph_network import GraphNetwork, add_up, gather
from model_core.models.layers import Dense, Vocabulary
from model_core.models.recurrence import BiGru
from model_core.network import Network
from model_core.route_shape import TURNS
from model_core.week import CLOCK, LINK_CLOCK

HEADS = 4
_CLOCK = range(len(Route) - 1, len(Route) - 1 + CLOCK.shape[1])
CONDITIONS = [*_CLOCK, ROUTE_FEATURES - 3, ROUTE_FEATURES - 2]  # the route features that hold time and weather
WEEKDAYS = _CLOCK[LINK_CLOCK:]


@dataclass(frozen=True)
class Recipe:
    members: int
    graph_steps: int
    graph_width: int
    width: int
    id_step: float  # the learning rate of the links' own embeddings
    reach: float  # how far one unit of output moves the logarithm of the answer
    dropout: float
    learning_rate: float
    patience: int  # epochs without progress that are not yet a plateau
    most_epochs: int
    link_columns: list[int]  # the features that it sees
    route_columns: list[int]


class Dagrn(Model):
    """It starts as the link-time sum. It is not told the weekday, which so few trips would only let it memorise."""

    kind = "dagrn"
    recipe: ClassVar = Recipe(
        members=1,
        graph_steps=3,
        graph_width=8,
        width=16,
        id_step=0.03,
        reach=0.1,
        dropout=0.3,
        learning_rate=2e-3,
        patience=1,
        most_epochs=12,
        link_columns=list(range(LINK_FEATURES)),
        route_columns=[column for column in range(ROUTE_FEATURES) if column not in WEEKDAYS],
    )

    def __init__(self, network: Network, members: int, random: torch.Generator) -> None:
        super().__init__(network, members, random)
        recipe, self.random = self.recipe, random
        width, wide, route_features = recipe.width, 2 * recipe.width, len(recipe.route_columns) + 1
        self.turns = functional.pad(torch.from_numpy(line_graph(network).turn).int(), (1, 0), value=TURNS)
        self.graph = GraphNetwork(network, members, recipe.graph_width, recipe.graph_steps, recipe.id_step, random)
        self.deep = Dense(members, recipe.graph_width + len(recipe.link_columns), width, random)
        self.labels = Vocabulary(members, wide, step=0.1)
        self.context = Dense(members, route_features, wide, random)
        self.film = Dense(members, wide, 2 * width, random, gain=0)
        self.gru = BiGru(members, width + TURNS + 2, width, random)
        self.query = Dense(members, 2 * wide, wide, random, gain=0.5)
        self.keys_values = Dense(members, wide, 2 * wide, random)
        self.attended = Dense(members, wide, wide, random)
        self.gate = Dense(members, 3 * wide, wide, random)
        self.output = Dense(members, 2 * wide + route_features, 3, random, gain=0)

    def encode(self, links: LinkBatch) -> Tensor:
        features = links.features[:, self.recipe.link_columns].expand(self.members, -1, -1)
        embedded = self.deep(torch.cat([self.graph(links.links), features], 2))
        return torch.cat([links.seconds[:, None], embedded.transpose(0, 1).flatten(1)], 1)

    def combine(self, table: Tensor, rows: Tensor, routes: RouteBatch) -> Tensor:
        owner, encoded = torch.repeat_interleave(routes.offsets.diff()), table.index_select(0, rows)
        seconds, log_sum = self.prior(encoded[:, 0].detach() * routes.share, routes, owner)
        features = torch.cat([routes.features[:, self.recipe.route_columns], 1.5 * (log_sum - 6)], 1)
        labels = self.labels(self.labels.rows(routes.labels).flatten()).unflatten(1, routes.labels.shape).sum(2)
        context = functional.silu(self.context(features) + labels)  # [members, routes, 2 * width]

        links = self.modulate(encoded[:, 1:].unflatten(1, (self.members, -1)).transpose(0, 1), context, owner)
        steps = torch.cat([2 * torch.eye(TURNS + 1)[self.turns[routes.moves]], seconds.log() - 1.5], 1)
        states, last = self.gru(torch.cat([links, steps.expand(self.members, -1, -1)], 2), routes.offsets)
        fused = self.fuse(last, self.attend(states, last, context, seconds, owner), context)

        summary = torch.cat([fused, context, features.expand(self.members, -1, -1)], 2)
        if self.training:
            kept = torch.rand(summary.shape, generator=self.random) >= self.recipe.dropout
            summary = summary * kept / (1 - self.recipe.dropout)
        out = self.output(summary)
        return torch.cat([log_sum + self.recipe.reach * out[..., :1], USUAL_SPREAD * (0.3 * out[..., 1:]).exp()], 2)

    def prior(self, seconds: Tensor, routes: RouteBatch, owner: Tensor) -> tuple[Tensor, Tensor]:
        """What it corrects: each link's seconds, [links, 1], and the logarithm of each route's, [routes, 1]."""
        return seconds[:, None] + 0.1, routes.overhead_s.index_add(0, owner, seconds).log()[:, None]

    def modulate(self, links: Tensor, context: Tensor, owner: Tensor) -> Tensor:
        """Equation 2, which starts as the identity."""
        scale, shift = gather(self.film(context), owner).chunk(2, 2)
        return (1 + scale) * links + shift

    def attend(self, states: Tensor, last: Tensor, context: Tensor, seconds: Tensor, owner: Tensor) -> Tensor:
        """Equations 4 and 5, with one query a route. Other things equal, a link counts by its seconds."""
        query = gather(self.query(torch.cat([last, context], 2)), owner).unflatten(2, (HEADS, -1))
        keys, values = self.keys_values(states).unflatten(2, (2, HEADS, -1)).unbind(2)  # [members, links, heads, _]
        scores = (query * keys).sum(3, keepdim=True) / keys.shape[3] ** 0.5
        weights = seconds[..., None] * scores.clamp(-30, 30).exp()
        sums, totals = (add_up(each.flatten(2), owner, last.shape[1]) for each in (weights * values, weights))
        attended: Tensor = self.attended((sums.unflatten(2, (HEADS, -1)) / totals[..., None]).flatten(2))
        return attended

    def fuse(self, last: Tensor, attended: Tensor, context: Tensor) -> Tensor:
        """Equation 6."""
        return torch.lerp(last, attended, self.gate(torch.cat([attended, last, context], 2)).sigmoid())


class PublishedDagrn(Dagrn):
    """Travel time from the map, the clock and the weather alone: it sees neither the profile nor live traffic."""

    kind = "dagrn-published"
    recipe: ClassVar = Recipe(
        members=1,
        graph_steps=3,
        graph_width=32,
        width=64,
        id_step=0.1,
        reach=1,
        dropout=0.3,
        learning_rate=1e-3,
        patience=2,
        most_epochs=25,
        link_columns=[],
        route_columns=CONDITIONS,
    )

    def prior(self, seconds: Tensor, routes: RouteBatch, owner: Tensor) -> tuple[Tensor, Tensor]:
        """The same for every link and every route: about 5 seconds, and about 7 minutes."""
        return torch.full((len(seconds), 1), 4.5), torch.full((len(routes.ends), 1), 6.0)
