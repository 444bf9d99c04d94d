"""Layers that hold several independent members side by side, so that an ensemble runs as one network."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from model_core.arrays import Ints
from model_core.line_graph import line_graph
from model_core.network import Network


class Dense(nn.Module):
    """A linear layer for each member. With `gain` 0 it starts by saying nothing."""

    def __init__(self, members: int, inputs: int, outputs: int, random: torch.Generator, gain: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs, generator=random) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:  # [members, n, inputs], or [n, inputs] for all
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


class Table(nn.Module):
    """An embedding with sparse gradients. Rows start at zero, so an id that was never seen is an ordinary one."""

    def __init__(self, rows: int, members: int, width: int, step: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(rows, members * width))
        self.members, self.width, self.step = members, width, step  # `step` is its learning rate

    def forward(self, rows: Tensor) -> Tensor:  # [members, n, width]
        return functional.embedding(rows, self.weight, sparse=True).view(-1, self.members, self.width).transpose(0, 1)

    def keys_of(self, rows: Tensor) -> Ints:
        """Names for the rows that stay true when the table grows."""
        return rows.numpy()

    def write(self, keys: Ints, values: Tensor) -> None:
        self.weight.data[torch.from_numpy(keys)] = values


class MoveTable(Table):
    """A row for each move of the line graph, after one for no move."""

    def __init__(self, network: Network, members: int, width: int, step: float) -> None:
        self.graph = line_graph(network)
        super().__init__(len(self.graph) + 1, members, width, step)

    def keys_of(self, rows: Tensor) -> Ints:
        return np.stack([np.append(0, links)[rows.numpy()] for links in (self.graph.source, self.graph.target)])

    def write(self, keys: Ints, values: Tensor) -> None:
        moves = self.graph.find(*keys.astype(np.int32))
        kept = (moves >= 0) | (keys[0] == 0)
        super().write(np.where(keys[0] == 0, 0, moves + 1)[kept], values[torch.from_numpy(kept)])


class Vocabulary(Table):
    """A table for drivers and other labels, whose rows are added as they appear. Row 0 is for all the others."""

    def __init__(self, members: int, width: int, step: float) -> None:
        super().__init__(1, members, width, step)
        self.keys = np.zeros(1, np.int64)

    def rows(self, keys: Ints) -> Tensor:
        at = np.searchsorted(self.keys, keys, "right") - 1
        return torch.from_numpy(np.where(self.keys[at] == keys, at, 0))

    def admit(self, keys: Ints) -> None:
        old, self.keys = self.keys, np.union1d(self.keys, keys)
        grown = torch.zeros(len(self.keys), self.weight.shape[1])
        grown[self.rows(old)] = self.weight.detach()
        self.weight = nn.Parameter(grown)

    def keys_of(self, rows: Tensor) -> Ints:
        return self.keys[rows.numpy()]

    def write(self, keys: Ints, values: Tensor) -> None:
        self.admit(keys)
        self.weight.data[self.rows(keys)] = values
