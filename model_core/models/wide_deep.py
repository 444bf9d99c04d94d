"""The wide-deep model of DSETA §3.3, as a correction to the link-time sum."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dseta.model_core.events.fields import Features, context
from dseta.model_core.events.records import label_key
from dseta.model_core.models.base import Model, TrainingSpec, corrected, sum_along
from dseta.model_core.models.batch import END_CELLS, LINK_FEATURES, LinkBatch, RouteBatch, route_features
from dseta.model_core.models.layers import Dense, Embedding, LinkEmbedding, Vocabulary, dropout, units
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.places import CELLS, places
from dseta.model_core.roads.route_shape import STRETCHES

IDS, HIDDEN, TRAITS, HEAD = 4, 32, 6, 64  # widths
DROPOUT = 0.2
ENDS = ("origin_block", "origin_area", "destination_block", "destination_area")


class Deep(nn.Module):
    """One link at a time: its id, its attributes, its recent traffic and the departure's slot."""

    def __init__(self, network: Network, random: torch.Generator) -> None:
        super().__init__()
        self.areas = nn.Buffer(torch.from_numpy(places(network).area))
        self.link = LinkEmbedding(len(network), IDS, learning_rate=0.1)
        self.area = Embedding(CELLS, IDS, learning_rate=0.1)
        self.features, self.ids = Dense(LINK_FEATURES, HIDDEN, random), Dense(IDS, HIDDEN, random)
        self.output = Dense(HIDDEN, 1 + TRAITS, random, gain=0.3)

    def forward(self, links: LinkBatch) -> tuple[Tensor, Tensor]:
        """A factor on each link's seconds, [1, links], and what else the head should know of it, [TRAITS, links]."""
        ids = self.link(links.links) + self.area(self.areas.index_select(0, links.links))
        hidden = torch.addmm(self.features.bias + self.ids.bias, links.features, self.features.weight)
        hidden = hidden.addmm_(ids, self.ids.weight).relu_()  # [links, HIDDEN]
        factor, traits = torch.addmm(self.output.bias[:, None], self.output.weight.T, hidden.T).split([1, TRAITS])
        return (0.3 * (factor + ids[:, 0])).exp(), traits


class Wide(nn.Module):
    """The route as a whole: driver, vehicle and weather, origin and destination, and the stretches that it drives."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        # Only models of format 1 have learned `cells`. The profile times the ends, and these overfit what it leaves.
        self.labels, self.cells = Vocabulary(IDS, learning_rate=0.3), Embedding(END_CELLS, IDS, learning_rate=0)
        # How long a link takes depends on where one is heading, through turns, lanes and the timing of lights.
        self.stretches = Embedding(STRETCHES, 1, learning_rate=0.7)
        labels = [field.name for field in context("label", features)]
        self.names = [unit for name in (*labels, *ENDS) for unit in units(name, IDS)]
        self.numbers = np.array([[label_key(field.name, "") for field in features if field.kind == "number"]], np.int64)
        # The first number of each embedding also acts without the head: a label's as a factor, a place's as seconds.
        self.direct = nn.Buffer(torch.zeros(len(self.names), 2))
        self.direct[: len(labels) * IDS : IDS, 0], self.direct[len(labels) * IDS :: IDS, 1] = 0.1, 30

    def forward(self, routes: RouteBatch) -> tuple[Tensor, Tensor, Tensor]:
        """What the head sees, [routes, names]; the logarithm of a factor, and seconds to add, each [routes, 1]."""
        ids = torch.cat([self.labels.of(routes.labels), self.cells(routes.cells)], 1).flatten(1)
        factor, added_s = (ids @ self.direct).split_with_sizes([1, 1], 1)
        if count := self.numbers.size:  # a team's own, each with a factor that is learned as quickly as a label's
            weights = self.labels.known(self.numbers.repeat(len(ids), 0))[..., 0]
            factor = factor + 0.1 * (weights * routes.features[:, -count:]).sum(1, keepdim=True)
        stretches = self.stretches.sums(routes.stretches, routes.share, routes.offsets)
        return ids, factor + routes.habit, added_s.add(stretches, alpha=10)


class WideDeep(Model):
    kind = "wide-deep"
    spec = TrainingSpec(auto_below_trips=math.inf, distributed=True)

    def __init__(self, network: Network, random: torch.Generator, features: Features) -> None:
        super().__init__(network, random, features)
        self.deep, self.wide = Deep(network, random), Wide(features)
        seen = [*route_features(features), *self.wide.names, *units("link_sum", 2), *units("trait", TRAITS)]
        self.first = Dense(seen, HEAD, random, gain=0.8)
        self.second = Dense(HEAD, HEAD // 2, random)
        self.output = Dense(HEAD // 2, 3, random, gain=0)
        # From the logarithms of the link-time sum and of the corrected one, to the route's size and its correction.
        self.scale, self.centre = nn.Buffer(torch.tensor([[0, -5], [1.5, 5]])), nn.Buffer(torch.tensor([-9.0, 0]))

    def encode(self, links: LinkBatch) -> Tensor:
        (factor, traits), seconds = self.deep(links), links.seconds[None]
        return torch.cat([seconds, seconds * factor, 3 * seconds * traits]).T

    def combine(self, table: Tensor, rows: Tensor | None, routes: RouteBatch) -> Tensor:
        seconds, traits = sum_along(table, rows, routes).split_with_sizes([2, TRAITS], 1)
        seconds = seconds + routes.overhead_s  # the link-time sum, and as the deep module corrects it
        (wide, factor, added_s), logs, link_sum_s = self.wide(routes), seconds.log(), seconds[:, :1]
        seen = torch.cat([routes.features, wide, torch.addmm(self.centre, logs, self.scale), traits / link_sum_s], 1)
        hidden = functional.silu(self.first(seen))
        hidden = functional.silu(self.second(dropout(hidden, DROPOUT, self.random) if self.training else hidden))
        return corrected(torch.addcdiv(logs[:, 1:] + factor, added_s, link_sum_s), self.output(hidden))
