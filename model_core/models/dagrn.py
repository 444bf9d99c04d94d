"""DAGRN §2.2, the model for a city with few trips: as a correction to the link-time sum, and as published."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.events.fields import NUMBERS, Features
from dseta.model_core.models.base import Model, TrainingSpec, corrected
from dseta.model_core.models.batch import (
    LINK_FEATURES,
    LinkBatch,
    RouteBatch,
    route_features,
)
from dseta.model_core.models.graph_network import GraphNetwork
from dseta.model_core.models.layers import Dense, Vocabulary, units
from dseta.model_core.models.operators import add_up, exp, join, log, sigmoid, silu, split, take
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
    deep: Dense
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

    def __init__(self, network: Network, random: np.random.Generator, features: Features) -> None:
        super().__init__(network, random, features)
        recipe, offered = self.recipe, route_features(features)
        width, wide, seen = recipe.width, 2 * recipe.width, [*filter(recipe.sees, offered), "link_sum"]
        self.route_columns = [offered.index(name) for name in seen[:-1]]
        self.link_columns = [LINK_FEATURES.index(name) for name in recipe.link_features]
        self.turns = np.append(line_graph(network).turn, TURNS).astype(np.int32)
        self.one_hot = np.eye(TURNS + 1, dtype=np.float32)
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

    def encode(self, links: LinkBatch) -> Floats:
        embedded = self.deep(join(self.graph(links.links), links.features[:, self.link_columns]))
        return join(links.seconds[:, None], embedded)

    def combine(self, table: Floats, rows: Ints | None, routes: RouteBatch) -> Floats:
        owner = np.arange(len(routes.cells)).repeat(np.diff(routes.offsets))
        seconds, embedded = split(table if rows is None else take(table, rows), 1, self.recipe.width)
        seconds, log_sum = self.prior(seconds * routes.share[:, None], routes, owner)
        features = join(routes.features[:, self.route_columns], 1.5 * (log_sum - 6))
        context = silu(self.context(features) + self.labels.of(routes.labels).sum(1))  # [routes, 2 * width]

        turns = take(self.one_hot, self.turns[routes.moves])
        steps = join(self.modulate(embedded, context, owner), 2 * turns, log(seconds) - 1.5)
        states, last = self.gru(steps, routes.offsets)
        fused = self.fuse(last, self.attend(states, last, context, seconds, owner), context)

        summary = self.dropout(join(fused, context, features), self.recipe.dropout)
        return corrected(log_sum, self.recipe.reach * self.output(summary))

    def prior(self, seconds: Floats, routes: RouteBatch, owner: Ints) -> tuple[Floats, Floats]:
        """What it corrects: each link's seconds, [links, 1], and the logarithm of each route's, [routes, 1]."""
        return seconds + 0.1, log(routes.overhead_s + add_up(seconds, owner, len(routes.cells))) + routes.habit

    def modulate(self, links: Floats, context: Floats, owner: Ints) -> Floats:
        """Equation 2, which starts as the identity."""
        scale, shift = split(take(self.film(context), owner), self.recipe.width, self.recipe.width)
        return shift + (1 + scale) * links

    def attend(self, states: Floats, last: Floats, context: Floats, seconds: Floats, owner: Ints) -> Floats:
        """Equations 4 and 5, with one query a route. Other things equal, a link counts by its seconds."""
        (count, wide), by_head = last.shape, (len(states), HEADS, -1)
        query = take(self.query(join(last, context)), owner).reshape(by_head)
        keys, values = (each.reshape(by_head) for each in split(self.keys_values(states), wide, wide))
        scores = (query * keys).sum(2) / (wide // HEADS) ** 0.5  # [links, heads]
        weights = seconds * exp(scores.clip(-30, 30))
        sums = add_up((weights[..., None] * values).reshape(-1, wide), owner, count).reshape(count, HEADS, -1)
        return self.attended((sums / add_up(weights, owner, count)[..., None]).reshape(count, wide))

    def fuse(self, last: Floats, attended: Floats, context: Floats) -> Floats:
        """Equation 6."""
        return last + sigmoid(self.gate(join(attended, last, context))) * (attended - last)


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

    def prior(self, seconds: Floats, routes: RouteBatch, owner: Ints) -> tuple[Floats, Floats]:
        """The same for every link and every route: about 5 seconds, and about 7 minutes."""
        return 0 * seconds + 4.5, 0 * routes.overhead_s + 6
