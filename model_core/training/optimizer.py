"""Gradient descent, as all three stages of training use it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adamw import adamw

from dseta.model_core.accuracy.calibration import TAIL
from dseta.model_core.models.base import Model
from dseta.model_core.models.batch import LinkBatch, RouteBatch
from dseta.model_core.models.layers import Embedding, large_zeros
from dseta.model_core.models.operators import adagrad
from dseta.model_core.training import distributed

HUBER_DELTA = 0.1
LEARNING_RATE, AT_BATCH = 4e-3, 256  # a smaller batch takes a smaller step
WEIGHT_DECAY = 0.4
FIRST_SQUARES = 10.0
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "fused": True, "amsgrad": False, "maximize": False}


@dataclass(frozen=True)
class TrainingBatch:
    links: LinkBatch
    routes: RouteBatch
    duration_s: Tensor
    weight: Tensor  # of each trip; about 1
    batch_trips: int  # those that other processes take included


def huber(guess: Tensor, target: Tensor) -> Tensor:
    """On logarithms, where a trip's luck is about as likely to cut either way."""
    return functional.huber_loss(guess, target, reduction="none", delta=HUBER_DELTA) / HUBER_DELTA


def interval_loss(output: Tensor, target: Tensor) -> Tensor:
    """The pinball loss of p10 and p90, around an eta that it leaves alone."""
    miss, (below, above) = target - output[:, 0].detach(), output[:, 1:].exp().unbind(1)
    return 0.5 * (TAIL * (below + above) + (miss - above).relu() + (-miss - below).relu())


def loss_of(model: Model, lesson: TrainingBatch, teacher: Model | None, distillation: float) -> Tensor:
    """Equations 5 and 6 of DSETA, and the pinball loss of the interval."""
    output, target = model(lesson.links, lesson.routes), lesson.duration_s.log()
    eta = output[:, 0]
    loss = huber(eta, target)
    if teacher is not None:
        with torch.no_grad():
            taught = teacher(lesson.links, lesson.routes)[:, 0]
        loss = loss + distillation * huber(eta, taught)
    return (lesson.weight * loss + interval_loss(output, target)).sum()


class Optimizer:
    """AdamW for the dense weights. For tables, Adagrad with one number of state a row, on only the rows in the batch.

    That state starts well above zero, so a rare id moves little: that is what keeps a large table from overfitting.
    """

    def __init__(self, part: nn.Module, weight_decay: float = WEIGHT_DECAY) -> None:
        self._tables = [module for module in part.modules() if isinstance(module, Embedding)]
        self._squares = [large_zeros(len(t.weight)).fill_(FIRST_SQUARES).to(t.weight.device) for t in self._tables]
        sparse = {table.weight for table in self._tables}
        self._dense: list[Tensor] = [each for each in part.parameters() if each not in sparse]
        # The class `AdamW` would import torch's compiler, which takes over a second.
        means, squares = ([torch.zeros_like(each) for each in self._dense] for _ in range(2))
        steps = [each.new_zeros(()) for each in self._dense]
        self._adam = partial(
            adamw, exp_avgs=means, exp_avg_sqs=squares, state_steps=steps, weight_decay=weight_decay, **ADAM
        )

    def step(self, loss: Tensor, learning_rate: float, pace: float) -> None:
        """`pace` scales both the learning rate and the tables' own steps."""
        weights = [*(table.weight for table in self._tables), *self._dense]
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        sparse, dense = gradients[: len(self._tables)], list(gradients[len(self._tables) :])
        touched = distributed.pooled(dense, [(gradient._indices()[0], gradient._values()) for gradient in sparse])
        for table, squares, (rows, values) in zip(self._tables, self._squares, touched, strict=True):
            adagrad(table.weight.data, squares, rows, values, pace * table.step)
        with torch.no_grad():
            self._adam(params=self._dense, grads=dense, max_exp_avg_sqs=[], lr=learning_rate * pace)


def fit(
    model: Model,
    part: nn.Module,
    lessons: Iterable[TrainingBatch],
    trips: int,
    pace: float,
    teacher: Model | None = None,
    distillation: float = 0,
) -> None:
    """Move `part` of the model, and nothing else. Steps shrink to nothing over `trips`, which averages their noise."""
    optimizer, seen = Optimizer(part.train()), 0
    for lesson in lessons:
        step = pace * (1 - seen / trips)
        seen += lesson.batch_trips
        step *= min(1, seen / (0.05 * trips))  # Adam's first steps are blind
        learning_rate = LEARNING_RATE * min(1, lesson.batch_trips / AT_BATCH)
        optimizer.step(loss_of(model, lesson, teacher, distillation), learning_rate, step)
    part.eval()
