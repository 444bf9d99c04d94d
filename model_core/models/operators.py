"""All that a model does to arrays, beside arithmetic and indexing.

These definitions are numpy's, with kernels where rows are too narrow for it to be quick. `training/tensors.py` adds
torch's to each, so one forward pass both serves and learns. Indices are numpy's either way.
"""

from functools import singledispatch
from itertools import accumulate, pairwise

import numpy as np

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import fetch_ahead, in_registers, vectorised

FEW = 512  # rows, for which numpy's own is done before a kernel has started

Columns = tuple[int, ...]

exp, log, tanh = map(singledispatch, (np.exp, np.log, np.tanh))


@singledispatch
def constant(like: Floats, values: Floats) -> Floats:
    """numpy's `values`, as something that can be combined with `like`."""
    return values


@singledispatch
def linear(x: Floats, weight: Floats, bias: Floats) -> Floats:
    product = x @ weight
    product += bias
    return product


@singledispatch
def add_product(total: Floats, x: Floats, weight: Floats) -> Floats:
    """In place."""
    total += x @ weight
    return total


@singledispatch
def relu(x: Floats) -> Floats:
    """In place."""
    return np.maximum(x, 0, out=x)


@singledispatch
def sigmoid(x: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


@singledispatch
def silu(x: Floats) -> Floats:
    half = 0.5 * x
    gated = np.tanh(half)
    gated += 1
    gated *= half
    return gated


@singledispatch
def join(*parts: Floats, axis: int = 1) -> Floats:
    return np.concatenate(parts, axis)


@singledispatch
def split(x: Floats, *sizes: int, axis: int = 1) -> list[Floats]:
    bounds = pairwise(accumulate(sizes, initial=0))
    return [x[:, start:stop] if axis else x[start:stop] for start, stop in bounds]


@singledispatch
def take(x: Floats, rows: Ints) -> Floats:
    return x.take(rows, 0)


@singledispatch
def look_up(table: Floats, rows: Ints) -> Floats:
    """`take` from a large table, without a gradient."""
    if rows.size <= FEW:
        return table.take(rows, 0)
    return _look_up(table, rows.ravel(), columns_of(table)).reshape(*rows.shape, -1)


@singledispatch
def add_up(x: Floats, groups: Ints, count: int) -> Floats:
    """[count, width]: the sum of each group's rows."""
    return _add_up(np.ascontiguousarray(x), groups, count)


@singledispatch
def run_sums(values: Floats, weights: Floats, offsets: Ints) -> Floats:
    """[runs, width]: weighted sums of the runs of rows that `offsets` marks. Quickest on contiguous columns."""
    return _run_sums(np.ascontiguousarray(values.T), weights, offsets)


@singledispatch
def bag_sums(table: Floats, rows: Ints, weights: Floats, offsets: Ints) -> Floats:
    """`run_sums` of the table's `rows`, without a gradient."""
    return _bag_sums(table, rows, weights, offsets, columns_of(table))


def columns_of(table: Floats) -> Columns:
    """A tuple's length is part of its type, so a kernel is compiled for the table's width."""
    return (0,) * int(table.shape[1])


@vectorised
def _add_up(x: Floats, groups: Ints, count: int) -> Floats:
    sums = np.zeros((count, x.shape[1]), np.float32)
    for at, group in enumerate(groups):
        for column in range(x.shape[1]):
            sums[group, column] += x[at, column]
    return sums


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
