"""L-BFGS in single precision. scipy's takes doubles, and as long as the loss itself; torch's would bring in torch."""

from collections import deque
from collections.abc import Callable

import numpy as np

from dseta.model_core.arrays import Floats
from dseta.model_core.arrays.kernels import vectorised

MEMORY = 5
HALVINGS = 12  # of a step, before the minimum counts as reached


def minimum(loss: Callable[[Floats], tuple[float, Floats]], point: Floats, iterations: int) -> Floats:
    """`loss` gives a value and its gradient, and has a curvature of about 1 along each axis."""
    value, gradient = loss(point)
    history = deque[tuple[Floats, Floats, float]](maxlen=MEMORY)  # a step, the gradient's change, and their product
    for _ in range(iterations):
        step, shares = -gradient, []
        for moved, change, product in reversed(history):
            shares.append(dot(moved, step) / product)
            _add(step, -shares[-1], change)
        step *= history[-1][2] / dot(history[-1][1], history[-1][1]) if history else 1 / (1 + dot(step, step) ** 0.5)
        for moved, change, product in history:
            _add(step, shares.pop() - dot(change, step) / product, moved)
        for _ in range(HALVINGS):
            lower, after = loss(reached := point + step)
            if lower <= value + 1e-4 * dot(gradient, step):
                break
            step *= 0.5
        else:
            break
        if (product := dot(step, change := after - gradient)) > 0:
            history.append((step, change, product))
        point, value, gradient = reached, lower, after
    return point


@vectorised
def dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for at in range(len(first)):
        total += first[at] * second[at]
    return total


@vectorised
def _add(total: Floats, factor: float, more: Floats) -> None:
    for at in range(len(total)):
        total[at] += np.float32(factor) * more[at]
