"""A round of training from start to verdict: a stage, and then the guard."""

from dataclasses import dataclass, replace
from typing import Literal

from model_core import guard, stages
from model_core.course import Course
from model_core.cross_fit import cross_fit, fit_profile
from model_core.history import latest, trip_count
from model_core.messages import Verdict
from model_core.models.base import LinkSum, Model
from model_core.models.weights import new_model
from model_core.profile import Profile
from model_core.release import Release, version_of
from model_core.settings import LearningSettings

Stage = Literal["initial", "hourly", "nightly"]

# A model is trained afresh each time the stored trips double, until it has been trained on this many.
GROWN_TRIPS = 50_000
EXAM_TRIPS = 20_000  # the latest trips, of which the held-out ones judge a first model


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict | None = None  # None when there was nothing to learn from
    release: Release | None = None  # None unless accepted


def outgrown(release: Release, trips: int, settings: LearningSettings) -> bool:
    """Whether it is time to train a model from nothing."""
    wanted = max(settings.min_trips, 2 * release.grown_on)
    return settings.model != LinkSum.kind and release.grown_on < GROWN_TRIPS and trips >= wanted


def run_round(stage: Stage, course: Course, live: Release) -> Outcome:
    return {"initial": _initial, "hourly": _hourly, "nightly": _nightly}[stage](course, live)


def _initial(course: Course, live: Release) -> Outcome:
    judged = cross_fit(course.network, course.calendar, course.history, course.segments, course.tick)
    course = replace(course, segments=[segment for segment in judged if not segment.quarantined])
    trips = trip_count(course.segments)
    if not trips:
        return Outcome()
    profile, exam = _profile(course), course.exam(EXAM_TRIPS)
    kind, link_sum = "wide-deep", new_model(LinkSum.kind, course.network)
    model = stages.initial(course, kind, latest(course.segments, EXAM_TRIPS) if trips > GROWN_TRIPS else ())
    fault = guard.not_finite(model, profile) or guard.clearly_worse(model, link_sum, exam, course.calendar)
    release = Release(version_of("initial", course.time), course.time, profile, model, trips)
    return _judged("initial", release, trips, fault)


def _hourly(course: Course, live: Release) -> Outcome:
    model = stages.hourly(course, live.model)
    if model is None:
        return Outcome()
    fault = hourly_fault(course, model, live.model)
    return _judged("hourly", live.hourly(course.time, model), len(stages.last_hour(course)), fault)


def _nightly(course: Course, live: Release) -> Outcome:
    last, profile = live.base, _profile(course)
    trips = trip_count(course.segments)
    model: Model = last.model if isinstance(last.model, LinkSum) or not trips else stages.nightly(course, last.model)
    fault = guard.not_finite(model, profile) or (
        None if model is last.model else nightly_fault(course, model, last.model)
    )
    release = Release(version_of("nightly", course.time), course.time, profile, model, last.grown_on)
    return _judged("nightly", release, trips, fault)


def hourly_fault(course: Course, model: Model, last: Model) -> str | None:
    return (
        guard.not_finite(model.deep)
        or guard.moved_too_far(model, last)
        or guard.clearly_worse(model, last, course.exam(2000), course.calendar)
    )


def nightly_fault(course: Course, model: Model, last: Model) -> str | None:
    exam = course.exam(max(trip_count(stages.last_day(course)), 1000))
    return guard.clearly_worse(model, last, exam, course.calendar)


def _profile(course: Course) -> Profile:
    return fit_profile(course.network, course.calendar, course.history, course.segments)


def _judged(stage: Stage, release: Release, trips: int, fault: str | None) -> Outcome:
    verdict = Verdict(
        release.trained_at, stage, release.version, release.model.kind, trips, not fault, fault or "passed the guard"
    )
    return Outcome(verdict, None if fault else release)
