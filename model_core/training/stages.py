"""The three stages of DSETA §3.4. The later two return a new model, and leave the last as it was."""

import math
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from dseta.model_core.events.calendar import HOUR_S
from dseta.model_core.models.base import Model
from dseta.model_core.models.layers import Embedding
from dseta.model_core.models.weights import clone, fork
from dseta.model_core.training.context import TrainingContext, batch_for
from dseta.model_core.training.history import Segment, latest, replay_order, sample
from dseta.model_core.training.optimizer import fit

DISTILLATION = 0.5
HOURLY_SCALE, NIGHTLY_SCALE = 0.1, 0.6  # on the first training's learning rates, given plenty of trips
FORGETTING, FORGOTTEN = 0.5, 1e-4


def initial(context: TrainingContext, model: Model, withheld: Sequence[Segment] = ()) -> Model:
    """From nothing, on all the stored days. The fewer the trips, the more passes."""
    model.admit(context.labels(context.segments))
    passes = [context.segments] * min(math.ceil(800 / context.count(context.segments) ** 0.5), 9)
    return fit(model, context.replay(passes, withheld), sum(map(context.count, passes)), 1, device=context.device)


def hourly(context: TrainingContext, last: Model, isolated: bool = True) -> Model | None:
    """§3.4.1 and §3.5.2: only the deep module moves, on the last hour's trips. None if there were none."""
    trips = last_hour(context)
    if trips.is_empty():
        return None
    model = fork(last) if isolated else clone(last)
    batches = replace(context, features=last.features).shuffled(trips, batch_for(len(trips)), context.random())
    scale = HOURLY_SCALE * min(1, len(trips) / 128)  # a handful of trips is mostly noise
    return fit(model, batches, len(trips), scale, deep_only=isolated)


def nightly(context: TrainingContext, last_night: Model, distillation: float = DISTILLATION) -> Model:
    """§3.4.2 and §3.5.1: replay the window, the coming weekday last, held close to last night's model."""
    day = context.calendar.day(context.time)
    others, alike = replay_order(context.segments, day, context.settings.replay_days)
    passes = sample(others, day, context.random()), alike
    context = context.with_features(last_night.features)
    teacher = last_night if context.features == last_night.features else clone(last_night, context.features)
    model = clone(teacher).admit(context.labels(passes[0] + passes[1]))
    trips = sum(map(context.count, passes))
    scale = NIGHTLY_SCALE * min(1, trips / 150_000) ** 0.5
    # Each trip is replayed night after night, so tables that forgot nothing would come to know it by heart.
    replayed = trips / max(context.count(others + alike), 1)
    for table in model.layers(Embedding):
        table.weight *= 1 - FORGETTING * replayed * scale * table.learning_rate
        table.weight[abs(table.weight) < FORGOTTEN] = 0  # so that its row is no longer kept
    batches = context.replay(passes, last_day(context))
    return fit(model, batches, trips, scale, teacher=teacher, distillation=distillation, device=context.device)


def last_hour(context: TrainingContext) -> pl.DataFrame:
    """The trips for an hourly update, less the held-out ones.

    Early in a jam only the quick trips have arrived. So a trip waits until those that left with it have had twice
    their usual time, and one that arrives sooner than that may count towards the next hour.
    """
    recent = [segment for segment in context.segments if segment.end >= context.time - HOUR_S and segment.trips]
    if not context.count(recent):
        return pl.DataFrame()
    due = pl.col("depart") + pl.max_horizontal("duration_s", (2 * pl.col("link_sum_s")).clip(upper_bound=HOUR_S))
    return context.trips(recent, recent).filter(due.is_between(context.time - HOUR_S, context.time, closed="right"))


def last_day(context: TrainingContext) -> list[Segment]:
    """The segments whose held-out trips tonight's model must not see. Tomorrow's will learn from them."""
    return [segment for segment in latest(context.segments, 20_000) if segment.end > context.time - 24 * HOUR_S]
