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
LEARNING_RATE, AT_BATCH = 4e-3, 256  # a smaller batch has a smaller one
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


def loss_of(model: Model, batch: TrainingBatch, teacher: Model | None, distillation: float) -> Tensor:
    """Equations 5 and 6 of DSETA, and the pinball loss of the interval."""
    output, target = model(batch.links, batch.routes), batch.duration_s.log()
    eta = output[:, 0]
    loss = huber(eta, target)
    if teacher is not None:
        with torch.no_grad():
            distilled = teacher(batch.links, batch.routes)[:, 0]
        loss = loss + distillation * huber(eta, distilled)
    return (batch.weight * loss + interval_loss(output, target)).sum()


class Optimizer:
    """AdamW for the dense weights. For tables, Adagrad with one number of state a row, on only the rows in the batch.

    That state starts well above zero, so a rare id moves little: that is what keeps a large table from overfitting.
    """

    def __init__(self, part: nn.Module, weight_decay: float = WEIGHT_DECAY) -> None:
        tables = [module for module in part.modules() if isinstance(module, Embedding)]
        self._tables = [(t, large_zeros(len(t.weight)).fill_(FIRST_SQUARES).to(t.weight.device)) for t in tables]
        sparse = {table.weight for table in tables}
        self._dense: list[Tensor] = [each for each in part.parameters() if each not in sparse]
        # The class `AdamW` would import torch's compiler, which takes over a second.
        means, squares = ([torch.zeros_like(each) for each in self._dense] for _ in range(2))
        steps = [each.new_zeros(()) for each in self._dense]
        self._adam = partial(
            adamw, exp_avgs=means, exp_avg_sqs=squares, state_steps=steps, weight_decay=weight_decay, **ADAM
        )

    def step(self, loss: Tensor, learning_rate: float, scale: float) -> None:
        """`scale` is a factor on both that learning rate and the embeddings' own."""
        found = [(table, squares, *lookup) for table, squares in self._tables for lookup in table.lookups]
        gradients = torch.autograd.grad(loss, [*(values for *_, values in found), *self._dense], materialize_grads=True)
        sparse = [(rows.flatten(), of.flatten(0, -2)) for (_, _, rows, _), of in zip(found, gradients, strict=False)]
        dense = list(gradients[len(found) :])
        for (table, squares, *_), touched in zip(found, distributed.pooled(dense, sparse), strict=True):
            adagrad(table.weight.data, squares, *touched, scale * table.learning_rate)
            table.lookups.clear()
        with torch.no_grad():
            self._adam(params=self._dense, grads=dense, max_exp_avg_sqs=[], lr=learning_rate * scale)


def fit(
    model: Model,
    part: nn.Module,
    batches: Iterable[TrainingBatch],
    trips: int,
    scale: float,
    teacher: Model | None = None,
    distillation: float = 0,
) -> None:
    """Move `part` of the model, and nothing else. The learning rates start at `scale` and fall to 0 over `trips`."""
    optimizer, seen = Optimizer(part.train()), 0
    for batch in batches:
        factor = scale * (1 - seen / trips)
        seen += batch.batch_trips
        factor *= min(1, seen / (0.05 * trips))  # Adam's first steps are blind
        learning_rate = LEARNING_RATE * min(1, batch.batch_trips / AT_BATCH)
        optimizer.step(loss_of(model, batch, teacher, distillation), learning_rate, factor)
    part.eval()
