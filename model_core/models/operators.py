"""Operators on a batch's links, whose rows are too narrow for torch's own to be quick on a CPU.

Each is defined by torch's operators, which other devices run. A CPU runs the kernel beside it.
"""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import fetch_ahead, in_registers, vectorised

FEW = 512  # rows, for which torch's own is done before a kernel has started

Columns = tuple[int, ...]


def has_kernel(tensor: Tensor) -> bool:
    return tensor.is_cpu


def run_sums(values: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """[runs, width]: weighted sums of the runs of rows that `offsets` marks. Quickest on contiguous columns."""
    if has_kernel(values):
        return cast(Tensor, _RunSums.apply(values, weights, offsets))
    return torch.segment_reduce(values * weights[:, None], "sum", offsets=offsets)


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """Without a gradient."""
    if has_kernel(table) and rows.numel() > FEW:
        found = _look_up(table.detach().numpy(), rows.flatten().numpy(), _columns(table))
        return torch.from_numpy(found).view(*rows.shape, -1)
    return torch.embedding(table.detach(), rows)


def bag_sums(table: Tensor, rows: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """`run_sums` of the table's `rows`, without a gradient."""
    if not has_kernel(table):
        return run_sums(look_up(table, rows), weights, offsets)
    bags = rows.numpy(), weights.numpy(), offsets.numpy()
    return torch.from_numpy(_bag_sums(table.detach().numpy(), *bags, _columns(table)))


def adagrad(table: Tensor, squares: Tensor, rows: Tensor, gradients: Tensor, learning_rate: float) -> None:
    """Move `rows`, which may repeat. `squares` has one number of state for each row of the table."""
    if has_kernel(table):
        _adagrad(np.float32(learning_rate), _columns(table), table.numpy(), squares.numpy(), *_arrays(rows, gradients))
    else:
        squares.index_add_(0, rows, gradients.square().mean(1))
        table.index_add_(0, rows, gradients * squares[rows, None].rsqrt(), alpha=-learning_rate)


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _columns(table: Tensor) -> Columns:
    """A tuple's length is part of its type, so a kernel is compiled for the table's width."""
    return (0,) * table.shape[1]


class _RunSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
        context.save_for_backward(weights, offsets)
        return torch.from_numpy(_run_sums(*_arrays(values.T, weights, offsets)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return torch.from_numpy(_run_gradients(*_arrays(gradient, *context.saved_tensors))).T, None, None


@vectorised
def _run_sums(columns: Floats, weights: Floats, offsets: Ints) -> Floats:
    sums = np.empty((len(offsets) - 1, len(columns)), np.float32)
    for number, column in enumerate(columns):
        for run in range(len(sums)):
            total = np.float32(0)
            for at in range(np.uint64(offsets[run]), np.uint64(offsets[run + 1])):
                total += column[at] * weights[at]
            sums[run, number] = total
    return sums


@vectorised
def _run_gradients(gradient: Floats, weights: Floats, offsets: Ints) -> Floats:
    columns = np.empty((gradient.shape[1], len(weights)), np.float32)
    for number, column in enumerate(columns):
        for run, of_sum in enumerate(gradient[:, number]):
            for at in range(np.uint64(offsets[run]), np.uint64(offsets[run + 1])):
                column[at] = of_sum * weights[at]
    return columns


@vectorised
def _look_up(table: Floats, rows: Ints, columns: Columns) -> Floats:
    found = np.empty((len(rows), len(columns)), np.float32)
    for at in range(len(rows)):
        fetch_ahead(table, rows, at)
        for column in range(len(columns)):
            found[at, column] = table[np.uint64(rows[at]), column]
    return found


@vectorised
def _bag_sums(table: Floats, rows: Ints, weights: Floats, offsets: Ints, columns: Columns) -> Floats:
    sums = np.empty((len(offsets) - 1, len(columns)), np.float32)
    for run in range(len(sums)):
        total = in_registers(columns)
        for at in range(offsets[run], offsets[run + 1]):
            fetch_ahead(table, rows, at)
            row, weight = np.uint64(rows[np.uint64(at)]), weights[np.uint64(at)]
            for column in range(len(columns)):
                total[column] += weight * table[row, column]
        for column in range(len(columns)):
            sums[run, column] = total[column]
    return sums


@vectorised
def _adagrad(rate: np.float32, columns: Columns, table: Floats, squares: Floats, rows: Ints, gradients: Floats) -> None:
    for at in range(len(rows)):
        fetch_ahead(squares, rows, at)
        total = np.float32(0)
        for column in range(len(columns)):
            total += gradients[at, column] * gradients[at, column]
        squares[np.uint64(rows[at])] += total / np.float32(len(columns))
    for at in range(len(rows)):
        fetch_ahead(table, rows, at)
        row = np.uint64(rows[at])
        step = rate / np.sqrt(squares[row])
        for column in range(len(columns)):
            table[row, column] -= step * gradients[at, column]
