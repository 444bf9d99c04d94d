"""Gradient descent, as all three stages of training use it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_core.calibration import TAIL
from model_core.models.base import Model
from model_core.models.batch import LinkBatch, RouteBatch
from model_core.models.layers import Table

T = dict(delta=0.1, power=0.5, wd=0.1, g0=100.0, lr=3e-3)


@dataclass(frozen=True)
class Lesson:
    links: LinkBatch
    routes: RouteBatch
    duration_s: Tensor
    weight: Tensor  # of each trip; about 1


def huber(guess: Tensor, target: Tensor) -> Tensor:
    """On logarithms, where a trip's luck is about as likely to cut either way."""
    return functional.huber_loss(guess, target.expand_as(guess), reduction="none", delta=T["delta"]) / T["delta"]


def interval_loss(output: Tensor, target: Tensor) -> Tensor:
    """The pinball loss of p10 and p90, around an eta that it leaves alone."""
    eta, below, above = output.unbind(2)
    miss = target - eta.detach()
    return 0.5 * (TAIL * (below + above) + (miss - above).relu() + (-miss - below).relu())


def loss_of(model: Model, lesson: Lesson, teacher: Model | None, distillation: float) -> Tensor:
    """Equations 5 and 6 of DSETA, and the pinball loss of the interval. Each member answers for itself."""
    output, target = model(lesson.links, lesson.routes), lesson.duration_s.log()
    eta = output[..., 0]
    loss = huber(eta, target)
    if teacher is not None:
        with torch.no_grad():
            taught = teacher(lesson.links, lesson.routes)[..., 0]
        loss = loss + distillation * huber(eta, taught)
    return (lesson.weight * loss + interval_loss(output, target)).sum()


class RowAdagrad:
    """Adagrad with one number of state a row, touching only the rows in the batch.

    The state starts well above zero, so a rare id moves little: that is what keeps a large table from overfitting.
    """

    def __init__(self, table: Table) -> None:
        self.table, self.squares = table, torch.full((len(table.weight),), T["g0"] * 0.01)

    @torch.no_grad()
    def step(self, pace: float) -> None:
        if (gradient := self.table.weight.grad) is not None:
            rows, values = gradient._indices()[0], gradient._values()
            self.squares.index_add_(0, rows, values.square().mean(1))
            self.table.weight.index_add_(
                0, rows, values * (-pace * self.table.step * self.squares[rows].rsqrt())[:, None]
            )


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
    adam = torch.optim.AdamW(dense, weight_decay=T["wd"], fused=True)
    part.train()
    seen = 0
    for lesson in lessons:
        tick()
        step = pace * (1 - seen / trips)
        seen += len(lesson.duration_s)
        step *= min(1, seen / (0.05 * trips))  # Adam's first steps are blind
        loss_of(model, lesson, teacher, distillation).backward(inputs=list(part.parameters()))
        adam.param_groups[0]["lr"] = T["lr"] * step
        adam.step()
        for table in tables:
            table.step(step)
        part.zero_grad()
    part.eval()
