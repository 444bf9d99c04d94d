"""A bidirectional GRU over ragged routes.

torch's own spends most of its time between steps on a CPU, and pads or copies the whole batch at each. These kernels
take time and memory in proportion to the links.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.arrays.kernels import vectorised
from dseta.model_core.models.layers import Dense

_HALF, _ONE = np.float32(0.5), np.float32(1)


class BiGru(nn.Module):
    """Equation 3 of DAGRN."""

    def __init__(self, inputs: int, width: int, random: torch.Generator) -> None:
        super().__init__()
        self.inputs = Dense(inputs, 2 * 3 * width, random)
        self.weight = nn.Parameter(torch.randn(2, width, 3 * width, generator=random) / (2 * width**0.5))

    def forward(self, x: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Both directions' state at each link, [links, 2 * width], and their last ones for each route."""
        states: Tensor = _Recurrence.apply(self.inputs(x).unflatten(1, (2, -1)), self.weight, offsets)
        last = torch.cat([states[offsets[1:] - 1, 0], states[offsets[:-1], 1]], 1)
        return states.flatten(1), last


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
        """`inputs` is [links, direction, 3 * width]: the terms of the reset gate, update gate and new state."""
        states = inputs.new_empty(*inputs.shape[:2], weight.shape[1])
        gates = inputs.new_empty(*inputs.shape[:2], 4 * weight.shape[1])
        _run(inputs.detach().numpy(), weight.detach().numpy(), offsets.numpy(), states.numpy(), gates.numpy())
        context.save_for_backward(weight, offsets, states, gates)
        return states

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        weight, offsets, states, gates = (tensor.detach() for tensor in context.saved_tensors)
        of_inputs, of_recalled = states.new_empty(2, *states.shape[:2], weight.shape[2])
        before = torch.empty_like(states)
        given = gradient.contiguous(), weight.mT.contiguous(), offsets, states, gates, before, of_inputs, of_recalled
        _unwind(*(tensor.numpy() for tensor in given))
        return of_inputs, before.permute(1, 2, 0) @ of_recalled.transpose(0, 1), None


@vectorised
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, within 1e-4. The C library's takes one number at a time."""
    x = min(max(x, np.float32(-4.97)), np.float32(4.97))
    square = x * x
    above = np.float32(135135) + square * (np.float32(17325) + square * (np.float32(378) + square))
    below = np.float32(135135) + square * (np.float32(62370) + square * (np.float32(3150) + square * np.float32(28)))
    return x * above / below


@vectorised
def _run(inputs: Floats, weight: Floats, offsets: Ints, states: Floats, gates: Floats) -> None:
    """Fills `states`, and `gates` with the reset gate, the update gate, the new state and its recalled term."""
    width = weight.shape[1]
    state, recalled = np.empty(width, np.float32), np.empty(3 * width, np.float32)
    for direction, route in np.ndindex(2, len(offsets) - 1):
        matrix = weight[direction]
        state[:] = 0
        for step in range(offsets[route + 1] - offsets[route]):
            at = offsets[route + 1] - 1 - step if direction else offsets[route] + step
            given, gate, out = inputs[at, direction], gates[at, direction], states[at, direction]
            np.dot(state, matrix, recalled)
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


@vectorised
def _unwind(
    gradient: Floats,
    transposed: Floats,
    offsets: Ints,
    states: Floats,
    gates: Floats,
    before: Floats,
    of_inputs: Floats,
    of_recalled: Floats,
) -> None:
    """Back-propagation through `_run`. Fills each step's previous state, and the gradients of its terms."""
    width = states.shape[2]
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
            np.dot(recalled, transposed[direction], passed)
            for i in range(width):
                carried[i] += passed[i]
