"""Gradient descent, as all three stages of training use it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adamw import adamw

from dseta.model_core.accuracy.calibration import TAIL
from dseta.model_core.arrays import Floats
from dseta.model_core.models.base import Model
from dseta.model_core.models.batch import LinkBatch, RouteBatch
from dseta.model_core.models.layers import Embedding
from dseta.model_core.models.module import Module
from dseta.model_core.training import distributed
from dseta.model_core.training.tensors import adagrad, beside, on_torch, trainable

HUBER_DELTA = 0.1
LEARNING_RATE, AT_BATCH = 4e-3, 256  # a smaller batch has a smaller one
WEIGHT_DECAY = 0.4
FIRST_SQUARES = 10.0
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "fused": True, "amsgrad": False, "maximize": False}


@dataclass(frozen=True)
class TrainingBatch:
    links: LinkBatch
    routes: RouteBatch
    duration_s: Floats
    weight: Floats  # of each trip; about 1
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
    output, target, weight = outputs_of(model, batch)
    eta = output[:, 0]
    loss = huber(eta, target := target.log())
    if teacher is not None:
        loss = loss + distillation * huber(eta, outputs_of(teacher, batch)[0][:, 0])
    return (weight * loss + interval_loss(output, target)).sum()


def outputs_of(model: Model, batch: TrainingBatch) -> tuple[Tensor, Tensor, Tensor]:
    """With the trips' durations and weights, given a model and a batch that are on torch."""
    found: Any = model(batch.links, batch.routes), batch.duration_s, batch.weight
    return found  # type: ignore[no-any-return]


class Optimizer:
    """AdamW for the dense weights. For tables, Adagrad with one number of state a row, on only the rows in the batch.

    That state starts well above zero, so a rare id moves little: that is what keeps a large table from overfitting.
    """

    def __init__(self, part: Module, weight_decay: float = WEIGHT_DECAY) -> None:
        """`part` is of a model on torch."""
        self._tables: list[tuple[Any, Tensor]] = []
        self._dense: list[Tensor] = []
        for _, layer in part.modules():
            weights = [getattr(layer, name) for name in layer.learned]
            if isinstance(layer, Embedding):
                layer.lookups = []
                self._tables.append((layer, weights[0].new_full([len(layer.weight)], FIRST_SQUARES)))
            else:
                self._dense += [weight.requires_grad_() for weight in weights]
        # The class `AdamW` would import torch's compiler, which takes over a second.
        means, squares = ([torch.zeros_like(each) for each in self._dense] for _ in range(2))
        steps = [each.new_zeros(()) for each in self._dense]
        self._adam = partial(
            adamw, exp_avgs=means, exp_avg_sqs=squares, state_steps=steps, weight_decay=weight_decay, **ADAM
        )

    def step(self, loss: Tensor, learning_rate: float, scale: float) -> None:
        """`scale` is a factor on both that learning rate and the embeddings' own."""
        found: list[Any] = [(table, squares, *lookup) for table, squares in self._tables for lookup in table.lookups]
        gradients = torch.autograd.grad(loss, [*(values for *_, values in found), *self._dense], materialize_grads=True)
        sparse = [
            (beside(of, rows.ravel()), of.flatten(0, -2)) for (_, _, rows, _), of in zip(found, gradients, strict=False)
        ]
        dense = list(gradients[len(found) :])
        for (table, squares, *_), touched in zip(found, distributed.pooled(dense, sparse), strict=True):
            adagrad(table.weight, squares, *touched, scale * table.learning_rate)
            table.lookups.clear()
        with torch.no_grad():
            self._adam(params=self._dense, grads=dense, max_exp_avg_sqs=[], lr=learning_rate * scale)


def fit(
    model: Model,
    batches: Iterable[TrainingBatch],
    trips: int,
    scale: float,
    *,
    deep_only: bool = False,
    teacher: Model | None = None,
    distillation: float = 0,
    device: str = "cpu",
) -> Model:
    """The learning rates start at `scale`, and fall to 0 over `trips`."""
    with trainable(model, device) as student:
        student.dropping, teacher = not deep_only, on_torch(teacher, device)
        optimizer, seen = Optimizer(student.deep if deep_only else student), 0
        for batch in batches:
            factor = scale * (1 - seen / trips)
            seen += batch.batch_trips
            factor *= min(1, seen / (0.05 * trips))  # Adam's first steps are blind
            learning_rate = LEARNING_RATE * min(1, batch.batch_trips / AT_BATCH)
            optimizer.step(loss_of(student, on_torch(batch, device), teacher, distillation), learning_rate, factor)
    return model
