"""Gradient descent, as all three stages of training use it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from model_core.arrays import Floats, Ints, kernel
from model_core.calibration import TAIL
from model_core.models.base import Model
from model_core.models.batch import LinkBatch, RouteBatch
from model_core.models.layers import Table

HUBER_DELTA = 0.1
LEARNING_RATE, AT_BATCH = 4e-3, 256  # a smaller batch takes a smaller step
WEIGHT_DECAY = 0.4
FIRST_SQUARES = 10.0


@dataclass(frozen=True)
class Lesson:
    links: LinkBatch
    routes: RouteBatch
    duration_s: Tensor
    weight: Tensor  # of each trip; about 1


def huber(guess: Tensor, target: Tensor) -> Tensor:
    """On logarithms, where a trip's luck is about as likely to cut either way."""
    return functional.huber_loss(guess, target, reduction="none", delta=HUBER_DELTA) / HUBER_DELTA


def interval_loss(output: Tensor, target: Tensor) -> Tensor:
    """The pinball loss of p10 and p90, around an eta that it leaves alone."""
    miss, (below, above) = target - output[:, 0].detach(), output[:, 1:].exp().unbind(1)
    return 0.5 * (TAIL * (below + above) + (miss - above).relu() + (-miss - below).relu())


def loss_of(model: Model, lesson: Lesson, teacher: Model | None, distillation: float) -> Tensor:
    """Equations 5 and 6 of DSETA, and the pinball loss of the interval."""
    output, target = model(lesson.links, lesson.routes), lesson.duration_s.log()
    eta = output[:, 0]
    loss = huber(eta, target)
    if teacher is not None:
        with torch.no_grad():
            taught = teacher(lesson.links, lesson.routes)[:, 0]
        loss = loss + distillation * huber(eta, taught)
    return (lesson.weight * loss + interval_loss(output, target)).sum()


class RowAdagrad:
    """Adagrad with one number of state a row, touching only the rows in the batch.

    The state starts well above zero, so a rare id moves little: that is what keeps a large table from overfitting.
    """

    def __init__(self, table: Table) -> None:
        self.table, self.squares = table, np.full(len(table.weight), FIRST_SQUARES, np.float32)

    def step(self, pace: float) -> None:
        if (gradient := self.table.weight.grad) is not None:
            rows, values = gradient._indices()[0], gradient._values()
            weight, step = self.table.weight.detach().numpy(), pace * self.table.step
            _adagrad(weight, self.squares, rows.numpy(), values.contiguous().numpy(), step)


@kernel
def _adagrad(weight: Floats, squares: Floats, rows: Ints, gradient: Floats, step: float) -> None:
    width = weight.shape[1]
    for i, row in enumerate(rows):
        for column in range(width):
            squares[row] += gradient[i, column] ** 2 / width
    for i, row in enumerate(rows):
        scale = step / np.sqrt(squares[row])
        for column in range(width):
            weight[row, column] -= scale * gradient[i, column]


def descend(
    model: Model,
    part: nn.Module,
    lessons: Iterable[Lesson],
    trips: int,
    pace: float,
    tick: Callable[[], None],
    teacher: Model | None = None,
    distillation: float = 0,
) -> None:
    """Move `part` of the model, and nothing else. Steps shrink to nothing over `trips`, which averages their noise."""
    tables = [RowAdagrad(module) for module in part.modules() if isinstance(module, Table)]
    sparse = {id(table.table.weight) for table in tables}
    dense = [parameter for parameter in part.parameters() if id(parameter) not in sparse]
    adam = torch.optim.AdamW(dense, weight_decay=WEIGHT_DECAY, fused=True)
    part.train()
    seen = 0
    for lesson in lessons:
        tick()
        step = pace * (1 - seen / trips)
        seen += len(lesson.duration_s)
        step *= min(1, seen / (0.05 * trips))  # Adam's first steps are blind
        loss_of(model, lesson, teacher, distillation).backward(inputs=list(part.parameters()))
        adam.param_groups[0]["lr"] = LEARNING_RATE * min(1, len(lesson.duration_s) / AT_BATCH) * step
        adam.step()
        for table in tables:
            table.step(step)
        part.zero_grad()
    part.eval()
