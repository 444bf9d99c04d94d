"""The wide-deep model of DSETA §3.3, as a correction to the link-time sum."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dseta.model_core.events.records import LABELS
from dseta.model_core.models.base import Model, corrected, sum_along
from dseta.model_core.models.batch import END_CELLS, LINK_FEATURES, ROUTE_FEATURES, LinkBatch, RouteBatch
from dseta.model_core.models.layers import Dense, Embedding, Vocabulary, dropout
from dseta.model_core.models.operators import perceptron
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.places import CELLS, places
from dseta.model_core.roads.route_shape import STRETCHES

IDS, HIDDEN, TRAITS, HEAD = 4, 32, 6, 64  # widths
DROPOUT = 0.2

WIDE = (len(LABELS) + 4) * IDS
# The first number of each embedding also acts without the head: a label's as a factor, a place's as seconds.
_DIRECT = torch.zeros(WIDE, 2)
_DIRECT[: len(LABELS) * IDS : IDS, 0], _DIRECT[len(LABELS) * IDS :: IDS, 1] = 0.1, 30


class Deep(nn.Module):
    """One link at a time: its id, its attributes, its recent traffic and the departure's slot."""

    def __init__(self, network: Network, random: torch.Generator) -> None:
        super().__init__()
        self.areas = nn.Buffer(torch.from_numpy(places(network).area))
        self.link, self.area = Embedding(len(network), IDS, step=0.1), Embedding(CELLS, IDS, step=0.1)
        self.features, self.ids = Dense(LINK_FEATURES, HIDDEN, random), Dense(IDS, HIDDEN, random)
        self.output = Dense(HIDDEN, 1 + TRAITS, random, gain=0.3)

    def forward(self, links: LinkBatch) -> tuple[Tensor, Tensor]:
        """A factor on each link's seconds, [1, links], and what else the head should know of it, [TRAITS, links]."""
        ids = self.link(links.links) + self.area(self.areas.index_select(0, links.links))
        first = torch.vstack([self.features.weight, self.ids.weight, self.features.bias + self.ids.bias])
        second = torch.vstack([self.output.weight, self.output.bias])
        factor, traits = perceptron(links.features, ids, first, second).split([1, TRAITS])
        return (0.3 * (factor + ids[:, 0])).exp(), traits


class Wide(nn.Module):
    """The route as a whole: driver, vehicle and weather, origin and destination, and the stretches that it drives."""

    def __init__(self) -> None:
        super().__init__()
        self.labels, self.cells = Vocabulary(IDS, step=0.3), Embedding(END_CELLS, IDS, step=0.05)
        # How long a link takes depends on where one is heading, through turns, lanes and the timing of lights.
        self.stretches = Embedding(STRETCHES, 1, step=0.7)
        self.direct = nn.Buffer(_DIRECT)

    def forward(self, routes: RouteBatch) -> tuple[Tensor, Tensor, Tensor]:
        """What the head sees, [routes, WIDE]; the logarithm of a factor, and seconds to add, each [routes, 1]."""
        ids = torch.cat([self.labels(self.labels.rows(routes.labels)), self.cells(routes.cells)], 1).flatten(1)
        factor, added_s = (ids @ self.direct).split_with_sizes([1, 1], 1)
        stretches = sum_along(self.stretches.weight, routes.stretches, routes)
        return ids, factor + routes.habit, added_s.add(stretches, alpha=10)


class WideDeep(Model):
    kind = "wide-deep"

    def __init__(self, network: Network, random: torch.Generator) -> None:
        super().__init__(network, random)
        self.deep, self.wide = Deep(network, random), Wide()
        self.first = Dense(ROUTE_FEATURES + WIDE + 2 + TRAITS, HEAD, random, gain=0.8)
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
