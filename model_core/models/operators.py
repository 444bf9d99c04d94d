"""Operators on a batch's links, whose rows are too narrow for torch's own to be quick on a CPU.

Each is defined by torch's operators, which other devices run. A CPU runs the kernel beside it.
"""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import fetch_ahead, in_registers, prefetch, vectorised
from dseta.model_core.models.products import LANES, addmm

TILE = 128  # rows at a time, which stay in the nearest cache
FEW = 512  # rows, for which torch's own is done before a kernel has started

Columns = tuple[int, ...]


def has_kernel(tensor: Tensor) -> bool:
    return tensor.is_cpu


def perceptron(fixed: Tensor, learned: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """[outputs, rows]: two layers around a ReLU, on both inputs side by side. A layer's last row is its bias.

    `fixed` gets no gradient. The hidden layer's width is a multiple of `LANES`.
    `learned` and the output are at most `LANES` wide.
    """
    if has_kernel(fixed):
        return cast(Tensor, _Perceptron.apply(fixed, learned, first, second))
    hidden = torch.addmm(first[-1], torch.cat([fixed, learned], 1), first[:-1]).relu_()
    return torch.addmm(second[-1, :, None], second[:-1].T, hidden.T)


def run_sums(values: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """[runs, width]: weighted sums of the runs of rows that `offsets` marks. Quickest on contiguous columns."""
    if has_kernel(values):
        return cast(Tensor, _RunSums.apply(values, weights, offsets))
    return torch.segment_reduce(values * weights[:, None], "sum", offsets=offsets)


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    """An embedding with a sparse gradient."""
    if has_kernel(table) and rows.numel() > FEW:
        return cast(Tensor, _LookUp.apply(table, rows.flatten())).view(*rows.shape, -1)
    return torch.embedding(table, rows, sparse=True)


def bag_sums(table: Tensor, rows: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """`run_sums` of the table's `rows`."""
    if torch.is_grad_enabled() or not has_kernel(table):
        return run_sums(look_up(table, rows), weights, offsets)
    bags = rows.numpy(), weights.numpy(), offsets.numpy()
    return torch.from_numpy(_bag_sums(table.detach().numpy(), *bags, _columns(table)))


def adagrad(table: Tensor, squares: Tensor, rows: Tensor, gradients: Tensor, step: float) -> None:
    """Move `rows`, which may repeat. `squares` has one number of state for each row of the table."""
    if has_kernel(table):
        _adagrad(np.float32(step), _columns(table), table.numpy(), squares.numpy(), *_arrays(rows, gradients))
    else:
        squares.index_add_(0, rows, gradients.square().mean(1))
        table.index_add_(0, rows, gradients * squares[rows, None].rsqrt(), alpha=-step)


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _columns(table: Tensor) -> Columns:
    """A tuple's length is part of its type, so a kernel is compiled for the table's width."""
    return (0,) * table.shape[1]


class _Perceptron(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *given: Tensor) -> Tensor:
        context.save_for_backward(*given)
        return torch.from_numpy(_perceptron(*_arrays(*given)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        learned, first, second = map(
            torch.from_numpy, _perceptron_gradients(*_arrays(*context.saved_tensors, gradient))
        )
        return None, learned, first, torch.vstack([second.T, gradient.sum(1)])


class _RunSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
        context.save_for_backward(weights, offsets)
        return torch.from_numpy(_run_sums(*_arrays(values.T, weights, offsets)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return torch.from_numpy(_run_gradients(*_arrays(gradient, *context.saved_tensors))).T, None, None


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor) -> Tensor:
        context.rows, context.count = rows, len(table)
        return torch.from_numpy(_look_up(table.detach().numpy(), rows.numpy(), _columns(table)))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.embedding_sparse_backward(gradient, context.rows, context.count, -1, False), None


@vectorised
def _hidden(fixed: Floats, learned: Floats, first: Floats, hidden: Floats) -> None:
    addmm(np.broadcast_to(first[-1], hidden.shape), fixed, first[: fixed.shape[1]], hidden)
    addmm(hidden, learned, first[fixed.shape[1] : -1], hidden)
    flat = hidden.ravel()
    for at in range(len(flat)):
        flat[at] = 0 if flat[at] < 0 else flat[at]


@vectorised
def _perceptron(fixed: Floats, learned: Floats, first: Floats, second: Floats) -> Floats:
    hidden, tile = np.zeros((TILE, first.shape[1]), np.float32), np.empty((TILE, LANES), np.float32)
    outputs, wide = np.empty((second.shape[1], len(fixed)), np.float32), _widened(second)
    for start in range(0, len(fixed), TILE):
        rows, count = slice(start, start + TILE), min(TILE, len(fixed) - start)
        _hidden(fixed[rows], learned[rows], first, hidden)
        _fetch(fixed[start + TILE : start + 2 * TILE].ravel())
        addmm(np.broadcast_to(wide[-1], tile.shape), hidden[:count], wide[:-1], tile)
        _copy(tile.T, outputs[:, rows])
    return outputs


@vectorised
def _perceptron_gradients(
    fixed: Floats, learned: Floats, first: Floats, second: Floats, gradient: Floats
) -> tuple[Floats, Floats, Floats]:
    """Computing the hidden layer again is quicker than fetching it from memory."""
    hidden = np.zeros((TILE, first.shape[1]), np.float32)
    of_hidden, zeros = hidden.copy(), hidden.copy()
    tile, ones = np.empty((TILE, LANES), np.float32), np.ones((1, TILE), np.float32)
    to_hidden, to_learned = second[:-1].T.copy(), _widened(first[fixed.shape[1] : -1].T)
    of_learned, of_first, of_second = np.empty_like(learned), np.zeros_like(first), np.zeros_like(to_hidden)
    for start in range(0, len(fixed), TILE):
        rows, count = slice(start, start + TILE), min(TILE, len(fixed) - start)
        _hidden(fixed[rows], learned[rows], first, hidden)
        _fetch(fixed[start + TILE : start + 2 * TILE].ravel())
        addmm(of_second, gradient[:, rows], hidden, of_second)
        addmm(zeros, gradient[:, rows].T, to_hidden, of_hidden)
        flat, active = of_hidden.ravel(), hidden.ravel()
        for at in range(len(flat)):
            flat[at] = flat[at] if active[at] > 0 else 0
        addmm(of_first, fixed[rows].T, of_hidden, of_first)
        addmm(of_first[fixed.shape[1] :], learned[rows].T, of_hidden, of_first[fixed.shape[1] :])
        addmm(of_first[-1:], ones[:, :count], of_hidden, of_first[-1:])
        addmm(zeros, of_hidden[:count], to_learned, tile)
        _copy(tile.T, of_learned[rows].T)
    return of_learned, of_first, of_second


@vectorised
def _fetch(values: Floats) -> None:
    for at in range(0, len(values), 16):  # a cache line
        prefetch(values, at)


@vectorised
def _widened(matrix: Floats) -> Floats:
    wide = np.zeros((len(matrix), LANES), np.float32)
    _copy(matrix, wide[:, : matrix.shape[1]])
    return wide


@vectorised
def _copy(source: Floats, target: Floats) -> None:
    """As much as `target` holds."""
    for row in range(target.shape[0]):
        for column in range(target.shape[1]):
            target[row, column] = source[row, column]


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
def _adagrad(step: np.float32, columns: Columns, table: Floats, squares: Floats, rows: Ints, gradients: Floats) -> None:
    for at in range(len(rows)):
        fetch_ahead(squares, rows, at)
        total = np.float32(0)
        for column in range(len(columns)):
            total += gradients[at, column] * gradients[at, column]
        squares[np.uint64(rows[at])] += total / np.float32(len(columns))
    for at in range(len(rows)):
        fetch_ahead(table, rows, at)
        row = np.uint64(rows[at])
        rate = step / np.sqrt(squares[row])
        for column in range(len(columns)):
            table[row, column] -= rate * gradients[at, column]
