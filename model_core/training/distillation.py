"""Teaching a release to answer on a new map as it did on the last.

A model sees how a road is cut into links, and may have learned that short links are slow. Then inherited weights alone
move its answers by some percent.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dseta.model_core.models.base import Model
from dseta.model_core.models.batch import batches_of
from dseta.model_core.models.weights import clone, fork
from dseta.model_core.releases.release import Estimator, Release
from dseta.model_core.traffic.carry_over import carried_examples
from dseta.model_core.traffic.inputs import Inputs
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.history import CarriedHistory, History
from dseta.model_core.training.optimizer import LEARNING_RATE, Optimizer, huber
from dseta.model_core.training.tensors import on_torch, trainable

TRIPS, STEPS, BATCH_TRIPS = 10_000, 150, 64


def distilled(live: Release, teacher: Release, context: TrainingContext, stored: History) -> Release:
    """`teacher` is the checkpoint of `live`, on the last map."""
    earlier = replace(context, history=CarriedHistory(stored, teacher.model.network))
    estimators = tuple(
        Estimator(profile, _distil(model, teacher.estimators[at].model, replace(earlier, driven=bool(at))))
        for at, (profile, model) in enumerate(live.checkpoint.estimators)
    )
    checkpoint = replace(live.checkpoint, estimators=estimators)
    if not live.parent:
        return checkpoint
    models = [fork(model) for _, model in estimators]
    for model, (_, now), (_, then) in zip(models, live.estimators, live.parent.estimators, strict=True):
        for name, weight in model.deep.weights().items():  # what today's hours have taught
            weight += now.deep.weights()[name] - then.deep.weights()[name]
    return checkpoint.hourly(live.trained_at, models)


def _distil(model: Model, teacher: Model, context: TrainingContext) -> Model:
    """On the latest trips' routes, each drawn on both maps. `model` itself, if that is already as close."""
    examples = context.trips(context.latest(TRIPS)).tail(TRIPS)
    if not model.spec.scheme or examples.is_empty():
        return model
    targets = teacher.answer(Inputs.of(examples), context.calendar)
    inputs, student = Inputs.of(carried_examples(examples, model.network)), clone(model)
    with trainable(student) as learner:  # without dropout, which would blur the answers that are compared
        optimizer, random = Optimizer(learner, weight_decay=0), context.random()
        for step in range(STEPS):
            rows = random.integers(len(inputs), size=BATCH_TRIPS)
            batch = batches_of(model.network, context.calendar, inputs.take(rows), model.features)
            output: Any = learner(*map(on_torch, batch))
            scale = min((step + 1) / 10, 1 - step / STEPS)
            optimizer.step(huber(output, on_torch(targets[rows])).sum(), LEARNING_RATE, scale)
    return min(model, student, key=lambda each: np.abs(each.answer(inputs, context.calendar) - targets).mean())
