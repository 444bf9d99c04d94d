"""The wide-deep model of DSETA §3.3, as a correction to the link-time sum."""

import math

import numpy as np

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.events.fields import Features, context
from dseta.model_core.events.records import label_key
from dseta.model_core.models.base import Model, TrainingSpec, corrected, sum_along
from dseta.model_core.models.batch import END_CELLS, LINK_FEATURES, LinkBatch, RouteBatch, route_features
from dseta.model_core.models.layers import Dense, Embedding, LinkEmbedding, Vocabulary, units
from dseta.model_core.models.module import Module
from dseta.model_core.models.operators import add_product, exp, join, linear, log, relu, silu, split
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.places import CELLS, places
from dseta.model_core.roads.route_shape import STRETCHES

IDS, HIDDEN, TRAITS, HEAD = 4, 32, 6, 64  # widths
DROPOUT = 0.2
ENDS = ("origin_block", "origin_area", "destination_block", "destination_area")


class Deep(Module):
    """One link at a time: its id, its attributes, its recent traffic and the departure's slot."""

    def __init__(self, network: Network, random: np.random.Generator) -> None:
        self.areas = places(network).area
        self.link = LinkEmbedding(len(network), IDS, learning_rate=0.1)
        self.area = Embedding(CELLS, IDS, learning_rate=0.1)
        self.features, self.ids = Dense(LINK_FEATURES, HIDDEN, random), Dense(IDS, HIDDEN, random)
        self.output = Dense(HIDDEN, 1 + TRAITS, random, gain=0.3)

    def __call__(self, links: LinkBatch) -> tuple[Floats, Floats]:
        """A factor on each link's seconds, [1, links], and what else the head should know of it, [TRAITS, links]."""
        ids = self.link(links.links) + self.area(self.areas.take(links.links))
        hidden = linear(links.features, self.features.weight, self.features.bias + self.ids.bias)
        hidden = relu(add_product(hidden, ids, self.ids.weight))  # [links, HIDDEN]
        factor, traits = split(linear(self.output.weight.T, hidden.T, self.output.bias[:, None]), 1, TRAITS, axis=0)
        return exp(0.3 * (factor + ids[:, 0])), traits


class Wide(Module):
    """The route as a whole: driver, vehicle and weather, origin and destination, and the stretches that it drives."""

    def __init__(self, features: Features) -> None:
        # Only models of format 1 have learned `cells`. The profile times the ends, and these overfit what it leaves.
        self.labels, self.cells = Vocabulary(IDS, learning_rate=0.3), Embedding(END_CELLS, IDS, learning_rate=0)
        # How long a link takes depends on where one is heading, through turns, lanes and the timing of lights.
        self.stretches = Embedding(STRETCHES, 1, learning_rate=0.7)
        labels = [field.name for field in context("label", features)]
        self.names = [unit for name in (*labels, *ENDS) for unit in units(name, IDS)]
        self.numbers = np.array([[label_key(field.name, "") for field in features if field.kind == "number"]], np.int64)
        # The first number of each embedding also acts without the head: a label's as a factor, a place's as seconds.
        self.direct = np.zeros((len(self.names), 2), np.float32)
        self.direct[: len(labels) * IDS : IDS, 0], self.direct[len(labels) * IDS :: IDS, 1] = 0.1, 30

    def __call__(self, routes: RouteBatch) -> tuple[Floats, Floats, Floats]:
        """What the head sees, [routes, names]; the logarithm of a factor, and seconds to add, each [routes, 1]."""
        ids = join(self.labels.of(routes.labels), self.cells(routes.cells)).reshape(-1, len(self.names))
        factor, added_s = split(ids @ self.direct, 1, 1)
        if count := self.numbers.size:  # a team's own, each with a factor that is learned as quickly as a label's
            weights = self.labels.known(self.numbers.repeat(len(ids), 0))[..., 0]
            factor = factor + 0.1 * (weights * routes.features[:, -count:]).sum(1, keepdims=True)
        stretches = self.stretches.sums(routes.stretches, routes.share, routes.offsets)
        return ids, factor + routes.habit, added_s + 10 * stretches


class WideDeep(Model):
    kind = "wide-deep"
    spec = TrainingSpec(auto_below_trips=math.inf, distributed=True)
    deep: Deep

    def __init__(self, network: Network, random: np.random.Generator, features: Features) -> None:
        super().__init__(network, random, features)
        self.deep, self.wide = Deep(network, random), Wide(features)
        seen = [*route_features(features), *self.wide.names, *units("link_sum", 2), *units("trait", TRAITS)]
        self.first = Dense(seen, HEAD, random, gain=0.8)
        self.second = Dense(HEAD, HEAD // 2, random)
        self.output = Dense(HEAD // 2, 3, random, gain=0)
        # From the logarithms of the link-time sum and of the corrected one, to the route's size and its correction.
        self.scale, self.centre = np.array([[0, -5], [1.5, 5]], np.float32), np.array([-9, 0], np.float32)

    def encode(self, links: LinkBatch) -> Floats:
        (factor, traits), seconds = self.deep(links), links.seconds[None]
        return join(seconds, seconds * factor, 3 * seconds * traits, axis=0).T

    def combine(self, table: Floats, rows: Ints | None, routes: RouteBatch) -> Floats:
        seconds, traits = split(sum_along(table, rows, routes), 2, TRAITS)
        seconds = seconds + routes.overhead_s  # the link-time sum, and as the deep module corrects it
        (wide, factor, added_s), logs, link_sum_s = self.wide(routes), log(seconds), seconds[:, :1]
        hidden = silu(
            self.first(join(routes.features, wide, linear(logs, self.scale, self.centre), traits / link_sum_s))
        )
        hidden = silu(self.second(self.dropout(hidden, DROPOUT)))
        return corrected(logs[:, 1:] + factor + added_s / link_sum_s, self.output(hidden))
