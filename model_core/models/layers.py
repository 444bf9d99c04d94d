"""The layers that the models share."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dseta.model_core.arrays import Ints
from dseta.model_core.arrays.kernels import positions
from dseta.model_core.arrays.memory import line_aligned
from dseta.model_core.events.fields import LABELS
from dseta.model_core.models.operators import bag_sums, look_up, run_sums


class Dense(nn.Module):
    """A linear layer, started from a given generator. With `gain` 0 it starts by saying nothing.

    Given the names of its inputs in place of their number, its weights carry over by those names.
    """

    def __init__(self, inputs: int | list[str], outputs: int, random: torch.Generator, gain: float = 1) -> None:
        super().__init__()
        self.names = [] if isinstance(inputs, int) else inputs
        count = inputs if isinstance(inputs, int) else len(inputs)
        self.weight = nn.Parameter(torch.randn(count, outputs, generator=random) * gain / count**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight)


def units(name: str, count: int) -> list[str]:
    """Names for the numbers of an embedding or a hidden layer."""
    return [f"{name}/{at}" for at in range(count)]


def dropout(x: Tensor, share: float, random: torch.Generator) -> Tensor:
    """torch's own draws on a generator that all threads share, so it would not repeat."""
    return x * (torch.rand(x.shape, generator=random) >= share).to(x.device) / (1 - share)


def large_zeros(*shape: int) -> Tensor:
    """numpy asks for huge pages and torch does not, which tells on lookups in a large table."""
    return torch.from_numpy(line_aligned(math.prod(shape), np.dtype(np.float32)).reshape(shape))


class Embedding(nn.Module):
    """Training moves only the rows that it looked up. They start at zero, so an unseen id is an ordinary one."""

    def __init__(self, rows: int, width: int, learning_rate: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(large_zeros(rows, width))
        self.learning_rate = learning_rate
        self.lookups: list[tuple[Tensor, Tensor]] = []  # in training: rows and their values, for the optimizer to take

    def forward(self, rows: Tensor) -> Tensor:
        values = look_up(self.weight, rows)
        if self.training:
            self.lookups.append((rows, values.requires_grad_()))
        return values

    def sums(self, rows: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
        """[runs, width]: weighted sums of the runs of `rows` that `offsets` marks."""
        return (
            run_sums(self(rows), weights, offsets) if self.training else bag_sums(self.weight, rows, weights, offsets)
        )

    def keys_of(self, rows: Tensor) -> Ints:
        """Names for the rows that stay true when the table grows."""
        return rows.int().numpy()

    def write(self, keys: Ints, values: Tensor) -> None:
        self.weight.data[torch.from_numpy(keys)] = values


class LinkEmbedding(Embedding):
    """A row for each link of the network, which those that replace it in a newer map inherit."""


class Vocabulary(Embedding):
    """A table for drivers and other labels, whose rows are added as they appear. Row 0 is for all the others."""

    def __init__(self, width: int, learning_rate: float) -> None:
        super().__init__(1, width, learning_rate)
        self.keys: Ints = np.zeros(1, np.int64)

    def rows(self, keys: Ints) -> Tensor:
        return torch.as_tensor(positions(self.keys, keys.ravel()).reshape(keys.shape), device=self.weight.device)

    def known(self, keys: Ints) -> Tensor:
        """Zeros for a key that it lacks."""
        rows = self.rows(keys)
        return self.forward(rows) * (rows > 0)[..., None]

    def of(self, labels: Ints) -> Tensor:
        """[routes, labels, width]. Only the built-in labels use row 0, so that a new one starts at zero."""
        built_in = self.forward(self.rows(labels[:, : len(LABELS)]))
        return (
            built_in
            if labels.shape[1] == len(LABELS)
            else torch.cat([built_in, self.known(labels[:, len(LABELS) :])], 1)
        )

    def admit(self, keys: Ints) -> None:
        old, self.keys = self.keys, np.union1d(self.keys, keys)
        grown = torch.zeros(len(self.keys), self.weight.shape[1])
        grown[self.rows(old)] = self.weight.detach()
        self.weight = nn.Parameter(grown)

    def keys_of(self, rows: Tensor) -> Ints:
        return self.keys.take(rows.numpy())

    def write(self, keys: Ints, values: Tensor) -> None:
        self.admit(keys)
        self.weight.data[self.rows(keys)] = values
