"""The interface of every model, and the simplest of them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from dseta.model_core.accuracy.calibration import Calibration
from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.events.fields import Features
from dseta.model_core.models.batch import LinkBatch, RouteBatch, batches_of
from dseta.model_core.models.layers import Vocabulary
from dseta.model_core.models.module import Module
from dseta.model_core.models.operators import bag_sums, constant, log, run_sums
from dseta.model_core.roads.network import Network
from dseta.model_core.traffic.inputs import Inputs

USUAL_SPREAD = 0.25  # the logarithm of eta over p10, and of p90 over eta, before any learning
_REACH = np.array([0.2, 0.5, 0.5], np.float32)  # how far one unit of a last layer moves each output
_FIRST, _SPREADS = np.array([[1, 0, 0], [0, math.log(USUAL_SPREAD), math.log(USUAL_SPREAD)]], np.float32)
LINKS_AT_ONCE = 8192  # so that a layer's output stays in the processor's cache


@dataclass(frozen=True)
class TrainingSpec:
    """How a kind of model is trained from nothing."""

    # "replay": a few passes over the stored days. "epochs": DAGRN's scheme, on the latest trips, until a plateau.
    scheme: Literal["replay", "epochs"] | None = "replay"
    auto_below_trips: float = 0  # `model = "auto"` tries it while fewer are stored
    distributed: bool = False  # `dseta train` can train it, on other devices too
    learning_rate: float = 2e-3  # this and the rest are for "epochs"
    patience: int = 0  # epochs without progress that are not yet a plateau
    most_epochs: int = 12


class Model(Module, ABC):
    """`encode` sees each link alone, so a worker runs it once a slot for the whole city; a request runs `combine`."""

    kind: ClassVar[str]
    spec: ClassVar = TrainingSpec()
    links_to_combine: ClassVar[int] = 1 << 20  # at once, which bounds the memory that a large batch takes
    deep: Module  # the part that hourly updates move
    dropping = False  # whether `dropout` drops anything, as it does while all of the model is trained

    def __init__(self, network: Network, random: np.random.Generator, features: Features) -> None:
        self.network, self.random, self.features = network, random, features

    @abstractmethod
    def encode(self, links: LinkBatch) -> Floats:
        """[links, width]"""

    @abstractmethod
    def combine(self, table: Floats, rows: Ints | None, routes: RouteBatch) -> Floats:
        """[routes, 3]: the logarithms of eta, and of the spreads below and above it.

        `rows` says where in `table` each link of each route is encoded; None if they are in order.
        """

    def answer(self, inputs: Inputs, calendar: Calendar) -> Floats:
        """[routes, 3]: what `combine` gives, encoding only these routes' links."""
        batches = (batches_of(self.network, calendar, piece, self.features) for piece in inputs.pieces(LINKS_AT_ONCE))
        with np.errstate(all="ignore"):  # a model that has diverged is told by its answers
            return np.concatenate([self(*batch) for batch in batches])

    def eta_s(self, inputs: Inputs, calendar: Calendar) -> Floats:
        return Calibration().seconds(self.answer(inputs, calendar), inputs.routes.question)[:, 0]

    def admit(self, labels: Ints) -> Self:
        """Make room for these labels' keys."""
        for table in self.layers(Vocabulary):
            table.admit(labels)
        return self

    def dropout(self, x: Floats, share: float) -> Floats:
        if not self.dropping:
            return x
        return x * constant(x, (self.random.random(x.shape, np.float32) >= share) / np.float32(1 - share))

    def __call__(self, links: LinkBatch, routes: RouteBatch) -> Floats:
        return self.combine(self.encode(links), None, routes) + routes.shock


class LinkSum(Model):
    """No correction: what serves until there are trips to learn from."""

    kind = "link-sum"
    spec = TrainingSpec(scheme=None, auto_below_trips=math.inf)
    deep = Module()

    def encode(self, links: LinkBatch) -> Floats:
        return links.seconds[:, None]

    def combine(self, table: Floats, rows: Ints | None, routes: RouteBatch) -> Floats:
        return corrected(log(sum_along(table, rows, routes) + routes.overhead_s), np.zeros(3, np.float32))


def corrected(log_s: Floats, correction: Floats) -> Floats:
    """A model's output, from a first guess at each route's logarithm, [routes, 1], and a correction, [routes, 3]."""
    return log_s * constant(log_s, _FIRST) + constant(log_s, _SPREADS) + correction * constant(log_s, _REACH)


def sum_along(table: Floats, rows: Ints | None, routes: RouteBatch) -> Floats:
    """[routes, width]: each route's rows of the table added up, by the share of each link that it drives."""
    if rows is None:
        return run_sums(table, routes.share, routes.offsets)
    return bag_sums(table, rows, routes.share, routes.offsets)
