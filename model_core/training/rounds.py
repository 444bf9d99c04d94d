"""A round of training from start to verdict: a stage, and then the guard."""

from dataclasses import dataclass, replace
from typing import Literal

from model_core.messages import Verdict
from model_core.models.base import LinkSum, Model
from model_core.models.wide_deep import WideDeep
from model_core.release import Release, version_of
from model_core.settings import AUTO, LearningSettings
from model_core.traffic.profile import Profile
from model_core.training import guard, selection, stages
from model_core.training.course import Course
from model_core.training.cross_fit import cross_fit, fit_profile
from model_core.training.history import trip_count

Stage = Literal["initial", "hourly", "nightly"]

# A model is trained afresh each time the stored trips double, until it has been trained on more than this many.
GROWN_TRIPS = 50_000


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict | None = None  # None when there was nothing to learn from
    release: Release | None = None  # None unless accepted


def outgrown(release: Release, trips: int, settings: LearningSettings) -> bool:
    """Whether it is time to train a model from nothing. In between, the kind of model cannot flap."""
    serving = release.model.kind
    if settings.model == LinkSum.kind:
        return serving != LinkSum.kind and trips > 0
    unwanted = serving == LinkSum.kind or settings.model not in (AUTO, serving)
    return trips >= settings.min_trips and (unwanted or 2 * release.grown_on <= min(trips, 2 * GROWN_TRIPS))


def run_round(stage: Stage, course: Course, live: Release) -> Outcome:
    return {"initial": _initial, "hourly": _hourly, "nightly": _nightly}[stage](course, live)


def _initial(course: Course, live: Release) -> Outcome:
    judged = cross_fit(course.network, course.calendar, course.history, course.segments, course.tick)
    course = replace(course, segments=[segment for segment in judged if not segment.quarantined])
    trips = trip_count(course.segments)
    if not trips:
        return Outcome()
    kinds = selection.kinds_to_try(course.settings.model, trips)
    models = {kind: selection.first_model(course, kind) for kind in kinds}
    choice = selection.choose(models, course.exam(selection.EXAM_TRIPS), course.calendar)
    selection.revise(course, choice.model)
    release = Release(version_of("initial", course.time), course.time, _profile(course), choice.model, trips)
    return _judged("initial", release, trips, guard.not_finite(release.model, release.profile), choice.reason)


def _hourly(course: Course, live: Release) -> Outcome:
    model = stages.hourly(course, live.model)
    if model is None:
        return Outcome()
    fault = hourly_fault(course, model, live.model)
    return _judged("hourly", live.hourly(course.time, model), len(stages.last_hour(course)), fault)


def _nightly(course: Course, live: Release) -> Outcome:
    last, trips = live.base, trip_count(course.segments)
    # A store that began with another's model has too little, in its first week, to better that one's profile.
    young = len({segment.day for segment in course.segments}) < 7 and trips < last.profile.trips[0]
    profile = last.profile if young else _profile(course)
    model: Model = last.model if isinstance(last.model, LinkSum) or not trips else _tonight(course, last.model)
    fault = guard.not_finite(model, profile) or (
        None if model is last.model else nightly_fault(course, model, last.model)
    )
    release = Release(version_of("nightly", course.time), course.time, profile, model, last.grown_on)
    return _judged("nightly", release, trips, fault)


def _tonight(course: Course, last_night: Model) -> Model:
    train = course.delegate if course.delegate and isinstance(last_night, WideDeep) else stages.nightly
    return train(course, last_night)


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


def _judged(stage: Stage, release: Release, trips: int, fault: str | None, merit: str = "passed the guard") -> Outcome:
    verdict = Verdict(release.trained_at, stage, release.version, release.model.kind, trips, not fault, fault or merit)
    return Outcome(verdict, None if fault else release)
