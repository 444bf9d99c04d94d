"""DAGRN §2.3: the first training of a model on few trips."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl
import torch
from torch import Tensor

from dseta.model_core.arrays import Floats, Ints
from dseta.model_core.events.calendar import DAY_SLOTS
from dseta.model_core.events.records import Routes
from dseta.model_core.models.base import Model
from dseta.model_core.roads.route_shape import Measure, shape_of
from dseta.model_core.traffic.inputs import Inputs
from dseta.model_core.training.context import TrainingContext, held_out
from dseta.model_core.training.optimizer import Optimizer, TrainingBatch, interval_loss, outputs_of
from dseta.model_core.training.tensors import on_torch

BATCH_TRIPS = 32
WEIGHT_DECAY = 0.1
CUT, CUTS = 0.3, 2  # a plateau cuts the learning rate by this factor, and training ends with the last cut
PEAK_HOURS = (7, 8, 17, 18)


def strata_of(context: TrainingContext, routes: Routes, duration_s: Floats) -> Ints:
    """§2.1.2: whether each trip left at a peak hour, is among the longest third, and is among the slowest tenth."""
    day, slot = np.divmod(context.calendar.week_slots(routes.depart), DAY_SLOTS)
    length_m = shape_of(routes, context.network).measures[:, Measure.LENGTH_M]
    peak = (day < 5) & np.isin(slot * 24 // DAY_SLOTS, PEAK_HOURS)
    long, speed = length_m > np.quantile(length_m, 2 / 3), length_m / duration_s
    return np.asarray(4 * peak + 2 * long + (speed < np.quantile(speed, 0.1)))


def train(
    model: Model,
    context: TrainingContext,
    trips: pl.DataFrame,
    stratify: Callable[[TrainingContext, Routes, Floats], Ints] = strata_of,
) -> Model:
    """On those of `trips` that are not held out. The others say only when progress has stalled."""
    held = held_out(trips)
    training, holdout, random = trips.filter(~held), trips.filter(held), context.random()
    routes, asked = Routes.of(training), Inputs.of(holdout)
    copies = expected_copies(stratify(context, routes, training["duration_s"].to_numpy()))
    model.admit(routes.labels.ravel())
    student = on_torch(model)
    student.dropping = True
    optimizer, errors, cuts = Optimizer(student, WEIGHT_DECAY), list[float](), 0
    for _ in range(model.spec.most_epochs):
        batches = like_batches(draw(copies, random), np.diff(routes.offsets), random)
        # Slow trips are drawn more often, so they count for less each time, or every answer would be too long.
        for batch in context.batched(training, batches, random, counting=1 / copies):
            optimizer.step(_loss(student, on_torch(batch)), model.spec.learning_rate, CUT**cuts)
        output = torch.from_numpy(model.answer(asked, context.calendar))
        errors.append(float(log_l1(output, holdout["duration_s"].to_torch()).mean()))
        if len(errors) - 1 - np.argmin(errors) > model.spec.patience:  # a plateau
            errors, cuts = [min(errors)], cuts + 1
        if cuts == CUTS:
            break
    return model


def log_l1(output: Tensor, duration_s: Tensor) -> Tensor:
    """Equation 8."""
    return (torch.nn.functional.softplus(output[:, 0]) - duration_s.log1p()).abs()


def expected_copies(strata: Ints) -> Floats:
    """How often an epoch draws each trip: more often in a rare stratum, and once on average."""
    copies = np.bincount(strata)[strata] ** -0.25
    return np.asarray(copies / copies.mean())


def draw(copies: Floats, random: np.random.Generator) -> Ints:
    """Systematic sampling: each row comes as often as `copies` says, rounded up or down by chance."""
    order = random.permutation(len(copies))
    reached = np.floor(np.cumsum(copies[order]) + random.random()).astype(np.int64)
    return np.repeat(order, np.diff(reached, prepend=0))


def like_batches(rows: Ints, links: Ints, random: np.random.Generator) -> Iterator[Ints]:
    """Batches of routes of about the same number of links, in random order."""
    rows = rows[np.argsort(np.log(links[rows]) + random.normal(0, 0.3, len(rows)))]
    batches = np.array_split(rows, -(-len(rows) // BATCH_TRIPS))
    return (batches[at] for at in random.permutation(len(batches)))


def _loss(model: Model, batch: TrainingBatch) -> Tensor:
    output, duration_s, weight = outputs_of(model, batch)
    return (weight * (log_l1(output, duration_s) + interval_loss(output, duration_s.log()))).sum()
