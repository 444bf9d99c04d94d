"""The layers that the models share."""

import math
from typing import Any

import numpy as np

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import positions
from dseta.model_core.arrays.memory import line_aligned
from dseta.model_core.events.fields import LABELS
from dseta.model_core.models.module import Module
from dseta.model_core.models.operators import bag_sums, constant, join, linear, look_up, run_sums


class Dense(Module):
    """A linear layer, started from a given generator. With `gain` 0 it starts by saying nothing.

    Given the names of its inputs in place of their number, its weights carry over by those names.
    """

    learned = "weight", "bias"

    def __init__(self, inputs: int | list[str], outputs: int, random: np.random.Generator, gain: float = 1) -> None:
        self.names = [] if isinstance(inputs, int) else inputs
        count = inputs if isinstance(inputs, int) else len(inputs)
        self.weight = random.standard_normal((count, outputs), np.float32) * (gain / math.sqrt(count))
        self.bias = np.zeros(outputs, np.float32)

    def __call__(self, x: Floats) -> Floats:
        return linear(x, self.weight, self.bias)


def units(name: str, count: int) -> list[str]:
    """Names for the numbers of an embedding or a hidden layer."""
    return [f"{name}/{at}" for at in range(count)]


def large_zeros(*shape: int) -> Floats:
    return line_aligned(math.prod(shape), np.dtype(np.float32)).reshape(shape)


class Embedding(Module):
    """Training moves only the rows that it looked up. They start at zero, so an unseen id is an ordinary one."""

    learned = ("weight",)
    lookups: list[tuple[Ints, Any]] | None = None  # in training: rows and their tensors, for the optimizer to take

    def __init__(self, rows: int, width: int, learning_rate: float) -> None:
        self.weight, self.learning_rate = large_zeros(rows, width), learning_rate

    def __call__(self, rows: Ints) -> Floats:
        values: Any = look_up(self.weight, rows)
        if self.lookups is not None:
            self.lookups.append((rows, values.requires_grad_()))
        return values  # type: ignore[no-any-return]

    def sums(self, rows: Ints, weights: Floats, offsets: Ints) -> Floats:
        """[runs, width]: weighted sums of the runs of `rows` that `offsets` marks."""
        if self.lookups is None:
            return bag_sums(self.weight, rows, weights, offsets)
        return run_sums(self(rows), weights, offsets)

    def keys_of(self, rows: Ints) -> Ints:
        """Names for the rows that stay true when the table grows."""
        return rows.astype(np.int32)

    def write(self, keys: Ints, values: Floats) -> None:
        self.weight[keys] = values


class LinkEmbedding(Embedding):
    """A row for each link of the network, which those that replace it in a newer map inherit."""


class Vocabulary(Embedding):
    """A table for drivers and other labels, whose rows are added as they appear. Row 0 is for all the others."""

    def __init__(self, width: int, learning_rate: float) -> None:
        super().__init__(1, width, learning_rate)
        self.keys: Ints = np.zeros(1, np.int64)

    def rows(self, keys: Ints) -> Ints:
        return positions(self.keys, keys.ravel()).reshape(keys.shape)

    def known(self, keys: Ints) -> Floats:
        """Zeros for a key that it lacks."""
        rows = self.rows(keys)
        values: Floats = self(rows)
        return values * constant(values, (rows > 0).astype(np.float32)[..., None])

    def of(self, labels: Ints) -> Floats:
        """[routes, labels, width]. Only the built-in labels use row 0, so that a new one starts at zero."""
        built_in = self(self.rows(labels[:, : len(LABELS)]))
        return built_in if labels.shape[1] == len(LABELS) else join(built_in, self.known(labels[:, len(LABELS) :]))

    def admit(self, keys: Ints) -> None:
        old, self.keys = self.keys, np.union1d(self.keys, keys)
        grown = np.zeros((len(self.keys), self.weight.shape[1]), np.float32)
        grown[self.rows(old)] = self.weight
        self.weight = grown

    def keys_of(self, rows: Ints) -> Ints:
        return self.keys.take(rows)

    def write(self, keys: Ints, values: Floats) -> None:
        self.admit(keys)
        self.weight[self.rows(keys)] = values
