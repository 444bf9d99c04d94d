"""The layers that the models share."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dseta.model_core.arrays import Ints
from dseta.model_core.arrays.kernels import positions
from dseta.model_core.arrays.memory import line_aligned
from dseta.model_core.models.operators import look_up


class Dense(nn.Module):
    """A linear layer, started from a given generator. With `gain` 0 it starts by saying nothing."""

    def __init__(self, inputs: int, outputs: int, random: torch.Generator, gain: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs, generator=random) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight)


def dropout(x: Tensor, share: float, random: torch.Generator) -> Tensor:
    """torch's own draws on a generator that all threads share, so it would not repeat."""
    return x * (torch.rand(x.shape, generator=random) >= share).to(x.device) / (1 - share)


def large_zeros(*shape: int) -> Tensor:
    """numpy asks for huge pages and torch does not, which tells on lookups in a large table."""
    return torch.from_numpy(line_aligned(math.prod(shape), np.dtype(np.float32)).reshape(shape))


class Embedding(nn.Module):
    """An embedding with sparse gradients. Rows start at zero, so an id that was never seen is an ordinary one."""

    def __init__(self, rows: int, width: int, step: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(large_zeros(rows, width))
        self.step = step  # its learning rate

    def forward(self, rows: Tensor) -> Tensor:
        return look_up(self.weight, rows)

    def keys_of(self, rows: Tensor) -> Ints:
        """Names for the rows that stay true when the table grows."""
        return rows.int().numpy()

    def write(self, keys: Ints, values: Tensor) -> None:
        self.weight.data[torch.from_numpy(keys)] = values


class Vocabulary(Embedding):
    """A table for drivers and other labels, whose rows are added as they appear. Row 0 is for all the others."""

    def __init__(self, width: int, step: float) -> None:
        super().__init__(1, width, step)
        self.keys: Ints = np.zeros(1, np.int64)

    def rows(self, keys: Ints) -> Tensor:
        return torch.as_tensor(positions(self.keys, keys.ravel()).reshape(keys.shape), device=self.weight.device)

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
