"""A model on torch, for its gradients: the operators of `models/operators.py` for tensors.

A CPU runs the same kernels as numpy does. Other devices run torch's own operators.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dseta.model_core.arrays import Array, Floats, Ints
from dseta.model_core.arrays.kernels import fetch_ahead, vectorised
from dseta.model_core.models import operators, recurrence
from dseta.model_core.models.module import Module, is_floating
from dseta.model_core.models.operators import Columns, columns_of


def on_torch(value: Any, device: str = "cpu") -> Any:
    """A module, batch or array with tensors for its floating-point arrays. On a CPU they share their memory."""
    if isinstance(value, Module):
        return value.mapped(partial(on_torch, device=device))
    if is_dataclass(value):
        return type(value)(*(on_torch(part, device) for part in vars(value).values()))  # type: ignore[misc]
    return torch.from_numpy(value).to(device) if is_floating(value) else value


@contextmanager
def trainable[Model: Module](model: Model, device: str = "cpu") -> Iterator[Model]:
    """The model on torch. What that copy learns, `model` has learned by the end."""
    yield (student := on_torch(model, device))
    if device != "cpu":
        for weight, learned in zip(model.weights().values(), student.weights().values(), strict=True):
            weight[:] = learned.numpy(force=True)


def has_kernel(tensor: Tensor) -> bool:
    return tensor.is_cpu


def beside(like: Tensor, values: Array) -> Tensor:
    return torch.as_tensor(values, device=like.device)


def adagrad(table: Tensor, squares: Tensor, rows: Tensor, gradients: Tensor, learning_rate: float) -> None:
    """Move `rows`, which may repeat. `squares` has one number of state for each row of the table."""
    if has_kernel(table):
        weight = table.numpy()
        _adagrad(np.float32(learning_rate), columns_of(weight), weight, squares.numpy(), *_arrays(rows, gradients))
    else:
        squares.index_add_(0, rows, gradients.square().mean(1))
        table.index_add_(0, rows, gradients * squares[rows, None].rsqrt(), alpha=-learning_rate)


def _look_up(table: Tensor, rows: Ints) -> Tensor:
    if has_kernel(table):
        return torch.from_numpy(operators.look_up(table.detach().numpy(), rows))
    return torch.embedding(table.detach(), beside(table, rows))


def _run_sums(values: Tensor, weights: Tensor, offsets: Ints) -> Any:
    if has_kernel(values):
        return _RunSums.apply(values, weights.numpy(), offsets)
    return torch.segment_reduce(values * weights[:, None], "sum", offsets=beside(values, offsets))


def _bag_sums(table: Tensor, rows: Ints, weights: Tensor, offsets: Ints) -> Any:
    if has_kernel(table):
        return torch.from_numpy(operators.bag_sums(table.detach().numpy(), rows, weights.numpy(), offsets))
    return _run_sums(_look_up(table, rows), weights, offsets)


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


class _RunSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, weights: Floats, offsets: Ints) -> Tensor:
        context.runs = weights, offsets
        return torch.from_numpy(operators.run_sums(values.detach().numpy(), weights, offsets))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return torch.from_numpy(_run_gradients(*_arrays(gradient), *context.runs)).T, None, None


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, offsets: Ints) -> Tensor:
        states, gates = recurrence.run(inputs.detach().numpy(), weight.detach().numpy(), offsets)
        context.steps = *_arrays(weight.mT), offsets, states, gates
        return torch.from_numpy(states)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        before, of_inputs, of_recalled = map(torch.from_numpy, recurrence.unwind(*_arrays(gradient), *context.steps))
        return of_inputs, before.permute(1, 2, 0) @ of_recalled.transpose(0, 1), None


_ON_TORCH: dict[Any, Any] = {
    operators.exp: torch.exp,
    operators.log: torch.log,
    operators.tanh: torch.tanh,
    operators.constant: beside,
    operators.linear: lambda x, weight, bias: torch.addmm(bias, x, weight),
    operators.add_product: Tensor.addmm_,
    operators.relu: Tensor.relu_,
    operators.sigmoid: torch.sigmoid,
    operators.silu: torch.nn.functional.silu,
    operators.join: lambda *parts, axis=1: torch.cat(parts, axis),
    operators.split: lambda x, *sizes, axis=1: x.split_with_sizes(sizes, axis),
    operators.take: lambda x, rows: x.index_select(0, beside(x, rows)),
    operators.look_up: _look_up,
    operators.add_up: lambda x, groups, count: x.new_zeros(count, x.shape[1]).index_add_(0, beside(x, groups), x),
    operators.run_sums: _run_sums,
    operators.bag_sums: _bag_sums,
    recurrence.states_of: _Recurrence.apply,
}
for operator, definition in _ON_TORCH.items():
    operator.register(Tensor, definition)


@vectorised
def _run_gradients(gradient: Floats, weights: Floats, offsets: Ints) -> Floats:
    columns = np.empty((gradient.shape[1], len(weights)), np.float32)
    for number, column in enumerate(columns):
        for run, of_sum in enumerate(gradient[:, number]):
            for at in range(np.uint64(offsets[run]), np.uint64(offsets[run + 1])):
                column[at] = of_sum * weights[at]
    return columns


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
