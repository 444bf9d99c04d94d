"""The three stages of DSETA §3.4. Each returns a new model, and leaves the one that it was given as it was."""

import math
from collections.abc import Sequence

import polars as pl

from model_core.calendar import HOUR_S
from model_core.models.base import Model
from model_core.models.layers import Table, Vocabulary
from model_core.models.weights import clone, fork, new_model
from model_core.training.course import Course, batch_for
from model_core.training.descent import descend
from model_core.training.history import Segment, latest, replay_order, trip_count

DISTILLATION = 0.5
HOURLY_PACE, NIGHTLY_PACE = 0.1, 0.6  # of the first training's, given plenty of trips
FORGETTING, FORGOTTEN = 0.5, 1e-4


def initial(course: Course, kind: str, withheld: Sequence[Segment] = ()) -> Model:
    """From nothing, on all the stored days. The fewer the trips, the more passes."""
    model = _admitting(new_model(kind, course.network, seed=int(course.time)), course, course.segments)
    passes = [course.segments] * min(math.ceil(600 / trip_count(course.segments) ** 0.5), 6)
    descend(model.to(course.device), model, course.replay(passes, withheld), sum(map(trip_count, passes)), 1)
    return model.cpu()


def hourly(course: Course, last: Model, isolated: bool = True) -> Model | None:
    """§3.4.1 and §3.5.2: only the deep module moves, on the last hour's trips. None if there were none."""
    trips = last_hour(course)
    if trips.is_empty():
        return None
    model = fork(last) if isolated else clone(last)
    lessons = course.lessons(trips, batch_for(len(trips)), course.random())
    pace = HOURLY_PACE * min(1, len(trips) / 128)  # a handful of trips is mostly noise
    descend(model, model.deep if isolated else model, lessons, len(trips), pace)
    return model


def nightly(course: Course, last_night: Model, distillation: float = DISTILLATION) -> Model:
    """§3.4.2 and §3.5.1: replay the window, the coming weekday last, held close to last night's model."""
    passes = replay_order(course.segments, course.calendar.day(course.time), course.settings.replay_days)
    model = _admitting(clone(last_night), course, passes[0] + passes[1])
    trips = sum(map(trip_count, passes))
    pace = NIGHTLY_PACE * min(1, trips / 150_000) ** 0.5
    # Each trip is replayed night after night, so tables that forgot nothing would come to know it by heart.
    for table in model.modules():
        if isinstance(table, Table):
            table.weight.data *= 1 - FORGETTING * pace * table.step
            table.weight.data[table.weight.abs() < FORGOTTEN] = 0  # so that its row is no longer kept
    lessons = course.replay(passes, last_day(course))
    descend(model.to(course.device), model, lessons, trips, pace, last_night.to(course.device), distillation)
    return model.cpu()


def last_hour(course: Course) -> pl.DataFrame:
    """The trips for an hourly update, less the held-out ones.

    Early in a jam only the quick trips have arrived. So a trip waits until those that left with it have had twice
    their usual time, and one that arrives sooner than that may count towards the next hour.
    """
    recent = [segment for segment in course.segments if segment.end >= course.time - HOUR_S and segment.trips]
    if not recent:
        return pl.DataFrame()
    due = pl.col("depart") + pl.max_horizontal("duration_s", (2 * pl.col("link_sum_s")).clip(upper_bound=HOUR_S))
    return course.trips(recent, recent).filter(due.is_between(course.time - HOUR_S, course.time, closed="right"))


def last_day(course: Course) -> list[Segment]:
    """The segments whose held-out trips tonight's model must not see. Tomorrow's will learn from them."""
    return [segment for segment in latest(course.segments, 20_000) if segment.end > course.time - 24 * HOUR_S]


def _admitting(model: Model, course: Course, segments: Sequence[Segment]) -> Model:
    for module in model.modules():
        if isinstance(module, Vocabulary):
            module.admit(course.labels(segments))
    return model
