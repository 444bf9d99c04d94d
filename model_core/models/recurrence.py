"""A bidirectional GRU over ragged routes.

torch's own spends most of its time between steps on a CPU, and pads or copies the whole batch at each. These kernels
take time and memory in proportion to the links.
"""

from functools import singledispatch

import numpy as np

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import inlined, vectorised
from dseta.model_core.models.layers import Dense
from dseta.model_core.models.module import Module
from dseta.model_core.models.operators import join

_HALF, _ONE = np.float32(0.5), np.float32(1)


class BiGru(Module):
    """Equation 3 of DAGRN."""

    learned = ("weight",)

    def __init__(self, inputs: int, width: int, random: np.random.Generator) -> None:
        self.inputs = Dense(inputs, 2 * 3 * width, random)
        self.weight = random.standard_normal((2, width, 3 * width), np.float32) / (2 * width**0.5)

    def __call__(self, x: Floats, offsets: Ints) -> tuple[Floats, Floats]:
        """Both directions' state at each link, [links, 2 * width], and their last ones for each route."""
        states = states_of(self.inputs(x).reshape(len(x), 2, -1), self.weight, offsets)
        return states.reshape(len(x), -1), join(states[offsets[1:] - 1, 0], states[offsets[:-1], 1])


@singledispatch
def states_of(inputs: Floats, weight: Floats, offsets: Ints) -> Floats:
    """`inputs` is [links, direction, 3 * width]: the terms of the reset gate, update gate and new state."""
    return run(inputs, weight, offsets)[0]


@inlined
def _product(vector: Floats, matrix: Floats, out: Floats) -> None:
    out[:] = 0
    for row, factor in enumerate(vector):
        for column in range(len(out)):
            out[column] += factor * matrix[row, column]


@vectorised
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, within 1e-4. The C library's takes one number at a time."""
    x = min(max(x, np.float32(-4.97)), np.float32(4.97))
    square = x * x
    above = np.float32(135135) + square * (np.float32(17325) + square * (np.float32(378) + square))
    below = np.float32(135135) + square * (np.float32(62370) + square * (np.float32(3150) + square * np.float32(28)))
    return x * above / below


@vectorised
def run(inputs: Floats, weight: Floats, offsets: Ints) -> tuple[Floats, Floats]:
    """The states; and the reset gate, the update gate, the new state and its recalled term."""
    width = weight.shape[1]
    states, gates = np.empty((len(inputs), 2, width), np.float32), np.empty((len(inputs), 2, 4 * width), np.float32)
    state, recalled = np.empty(width, np.float32), np.empty(3 * width, np.float32)
    for direction, route in np.ndindex(2, len(offsets) - 1):
        matrix = weight[direction]
        state[:] = 0
        for step in range(offsets[route + 1] - offsets[route]):
            at = offsets[route + 1] - 1 - step if direction else offsets[route] + step
            given, gate, out = inputs[at, direction], gates[at, direction], states[at, direction]
            _product(state, matrix, recalled)
            for i in range(2 * width):
                gate[i] = _HALF + _HALF * _tanh(_HALF * (given[i] + recalled[i]))
            reset, update, new, kept = gate[:width], gate[width:], gate[2 * width :], gate[3 * width :]
            given, term = given[2 * width :], recalled[2 * width :]
            for i in range(width):
                new[i] = _tanh(given[i] + reset[i] * term[i])
            for i in range(width):
                kept[i] = term[i]
            for i in range(width):
                out[i] = state[i] = new[i] + update[i] * (state[i] - new[i])
    return states, gates


@vectorised
def unwind(
    gradient: Floats, transposed: Floats, offsets: Ints, states: Floats, gates: Floats
) -> tuple[Floats, Floats, Floats]:
    """Back-propagation through `run`: each step's previous state, and the gradients of its given and recalled terms."""
    width, before = states.shape[2], np.empty_like(states)
    of_inputs = np.empty((len(states), 2, 3 * width), np.float32)
    of_recalled = np.empty_like(of_inputs)
    carried, passed = np.empty(width, np.float32), np.empty(width, np.float32)
    for direction, route in np.ndindex(2, len(offsets) - 1):
        carried[:] = 0
        for step in range(offsets[route + 1] - offsets[route] - 1, -1, -1):
            at = offsets[route + 1] - 1 - step if direction else offsets[route] + step
            here = at, direction
            gate, previous, terms, recalled = gates[here], before[here], of_inputs[here], of_recalled[here]
            for i in range(width):
                previous[i] = states[at + 2 * direction - 1, direction, i] if step else 0
                reset, update, new, kept = gate[i], gate[width + i], gate[2 * width + i], gate[3 * width + i]
                total = carried[i] + gradient[at, direction, i]
                of_new = total * (_ONE - update) * (_ONE - new * new)
                terms[i] = recalled[i] = of_new * kept * reset * (_ONE - reset)
                terms[width + i] = recalled[width + i] = total * (previous[i] - new) * update * (_ONE - update)
                terms[2 * width + i], recalled[2 * width + i] = of_new, of_new * reset
                carried[i] = total * update
            _product(recalled, transposed[direction], passed)
            for i in range(width):
                carried[i] += passed[i]
    return before, of_inputs, of_recalled
