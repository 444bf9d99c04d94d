"""DAGRN §2.2, the model for a city with few trips: as a correction to the link-time sum, and as published."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from dseta.model_core.events.fields import NUMBERS, Features
from dseta.model_core.models.base import Model, TrainingSpec, corrected
from dseta.model_core.models.batch import (
    LINK_FEATURES,
    LinkBatch,
    RouteBatch,
    route_features,
)
from dseta.model_core.models.graph_network import GraphNetwork, add_up
from dseta.model_core.models.layers import Dense, Vocabulary, dropout, units
from dseta.model_core.models.recurrence import BiGru
from dseta.model_core.roads.line_graph import line_graph
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.route_shape import TURNS
from dseta.model_core.traffic.week import TIME_OF_DAY, WHICH_DAY

HEADS = 4


@dataclass(frozen=True)
class Recipe:
    graph_steps: int
    graph_width: int
    width: int
    id_learning_rate: float  # the learning rate of the links' own embeddings
    reach: float  # a factor on the last layer
    dropout: float
    sees: Callable[[str], bool]  # of a route's features
    link_features: list[str]


class Dagrn(Model):
    """It starts as the link-time sum. It is not told the weekday, which so few trips would only let it memorise."""

    kind = "dagrn"
    spec = TrainingSpec("epochs", auto_below_trips=6000)
    links_to_combine = 1 << 16
    recipe: ClassVar = Recipe(
        graph_steps=3,
        graph_width=8,
        width=16,
        id_learning_rate=0.03,
        reach=0.5,
        dropout=0.3,
        sees=lambda name: name not in WHICH_DAY,
        link_features=LINK_FEATURES,
    )

    def __init__(self, network: Network, random: torch.Generator, features: Features) -> None:
        super().__init__(network, random, features)
        recipe, offered = self.recipe, route_features(features)
        width, wide, seen = recipe.width, 2 * recipe.width, [*filter(recipe.sees, offered), "link_sum"]
        self.route_columns = [offered.index(name) for name in seen[:-1]]
        self.link_columns = [LINK_FEATURES.index(name) for name in recipe.link_features]
        self.turns = nn.Buffer(functional.pad(torch.from_numpy(line_graph(network).turn).int(), (0, 1), value=TURNS))
        self.graph = GraphNetwork(network, recipe.graph_width, recipe.graph_steps, recipe.id_learning_rate, random)
        self.deep = Dense([*units("graph", recipe.graph_width), *recipe.link_features], width, random)
        self.labels = Vocabulary(wide, learning_rate=0.1)
        self.context = Dense(seen, wide, random)
        self.film = Dense(wide, 2 * width, random, gain=0)
        self.gru = BiGru(width + TURNS + 2, width, random)
        self.query = Dense(2 * wide, wide, random, gain=0.5)
        self.keys_values = Dense(wide, 2 * wide, random)
        self.attended = Dense(wide, wide, random)
        self.gate = Dense(3 * wide, wide, random)
        self.output = Dense([*units("summary", 2 * wide), *seen], 3, random, gain=0)

    def encode(self, links: LinkBatch) -> Tensor:
        embedded = self.deep(torch.cat([self.graph(links.links), links.features[:, self.link_columns]], 1))
        return torch.cat([links.seconds[:, None], embedded], 1)

    def combine(self, table: Tensor, rows: Tensor | None, routes: RouteBatch) -> Tensor:
        owner = torch.repeat_interleave(routes.offsets.diff())
        encoded = table if rows is None else table.index_select(0, rows)
        seconds, log_sum = self.prior(encoded[:, :1].detach() * routes.share[:, None], routes, owner)
        features = torch.cat([routes.features[:, self.route_columns], 1.5 * (log_sum - 6)], 1)
        labels = self.labels.of(routes.labels).sum(1)
        context = functional.silu(self.context(features) + labels)  # [routes, 2 * width]

        links = self.modulate(encoded[:, 1:], context, owner)
        steps = torch.cat([links, 2 * torch.eye(TURNS + 1)[self.turns[routes.moves]], seconds.log() - 1.5], 1)
        states, last = self.gru(steps, routes.offsets)
        fused = self.fuse(last, self.attend(states, last, context, seconds, owner), context)

        summary = torch.cat([fused, context, features], 1)
        out = self.output(dropout(summary, self.recipe.dropout, self.random) if self.training else summary)
        return corrected(log_sum, self.recipe.reach * out)

    def prior(self, seconds: Tensor, routes: RouteBatch, owner: Tensor) -> tuple[Tensor, Tensor]:
        """What it corrects: each link's seconds, [links, 1], and the logarithm of each route's, [routes, 1]."""
        return seconds + 0.1, routes.overhead_s.index_add(0, owner, seconds).log() + routes.habit

    def modulate(self, links: Tensor, context: Tensor, owner: Tensor) -> Tensor:
        """Equation 2, which starts as the identity."""
        scale, shift = self.film(context).index_select(0, owner).chunk(2, 1)
        return torch.addcmul(shift, 1 + scale, links)

    def attend(self, states: Tensor, last: Tensor, context: Tensor, seconds: Tensor, owner: Tensor) -> Tensor:
        """Equations 4 and 5, with one query a route. Other things equal, a link counts by its seconds."""
        query = self.query(torch.cat([last, context], 1)).index_select(0, owner).unflatten(1, (HEADS, -1))
        keys, values = self.keys_values(states).unflatten(1, (2, HEADS, -1)).unbind(1)  # [links, heads, width]
        scores = (query * keys).sum(2, keepdim=True) / keys.shape[2] ** 0.5
        weights = seconds[..., None] * scores.clamp(-30, 30).exp()
        sums, totals = (add_up(each.flatten(1), owner, len(last)) for each in (weights * values, weights))
        attended: Tensor = self.attended((sums.unflatten(1, (HEADS, -1)) / totals[..., None]).flatten(1))
        return attended

    def fuse(self, last: Tensor, attended: Tensor, context: Tensor) -> Tensor:
        """Equation 6."""
        return torch.lerp(last, attended, self.gate(torch.cat([attended, last, context], 1)).sigmoid())


class PublishedDagrn(Dagrn):
    """Travel time from the map, the clock and the weather alone: it sees neither the profile nor live traffic."""

    kind = "dagrn-published"
    spec = TrainingSpec("epochs", learning_rate=1e-3, patience=2, most_epochs=25)
    recipe: ClassVar = Recipe(
        graph_steps=3,
        graph_width=32,
        width=64,
        id_learning_rate=0.1,
        reach=5,
        dropout=0.3,
        sees=lambda name: name in (*TIME_OF_DAY, *WHICH_DAY, *NUMBERS),
        link_features=[],
    )

    def prior(self, seconds: Tensor, routes: RouteBatch, owner: Tensor) -> tuple[Tensor, Tensor]:
        """The same for every link and every route: about 5 seconds, and about 7 minutes."""
        return torch.full((len(seconds), 1), 4.5), torch.full((len(routes.cells), 1), 6.0)
