"""A round of training from start to verdict: a stage, and then the guard."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from dseta.model_core.events.messages import Stage, Verdict
from dseta.model_core.models.base import LinkSum, Model
from dseta.model_core.models.weights import fork
from dseta.model_core.releases.release import Estimator, Release, version_of
from dseta.model_core.settings import AUTO, LearningSettings
from dseta.model_core.traffic.profile import Profile
from dseta.model_core.training import guard, selection, stages
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.cross_fit import cross_fit, fit_profiles, rerouted
from dseta.model_core.training.history import Segment, estimator_count, lack_examples, trip_count

# A model is trained afresh each time the stored trips double, until it has been trained on more than this many.
GROWN_TRIPS = 50_000


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict | None = None  # None when there was nothing to learn from
    release: Release | None = None  # None unless accepted


def outgrown(release: Release, segments: Sequence[Segment], settings: LearningSettings) -> bool:
    """Whether it is time to train a model from nothing. In between, the kind of model cannot flap."""
    serving, trips = release.model.kind, trip_count(segments)
    if settings.model == LinkSum.kind:
        return serving != LinkSum.kind and trips > 0
    unwanted = serving == LinkSum.kind or settings.model not in (AUTO, serving)
    unwanted |= len(release.estimators) < estimator_count(segments)
    return trips >= settings.min_trips and (unwanted or 2 * release.grown_on <= min(trips, 2 * GROWN_TRIPS))


def run_round(stage: Stage, context: TrainingContext, live: Release) -> Outcome:
    return {"initial": _initial, "hourly": _hourly, "nightly": _nightly}[stage](context, live)


def _each(context: TrainingContext, count: int) -> list[TrainingContext]:
    return [replace(context, driven=bool(driven)) for driven in range(count)]


def _with_profiles[Trained](
    context: TrainingContext, count: int, train: Callable[[TrainingContext], Trained], kept: list[Profile] | None = None
) -> tuple[list[Trained], list[Profile]]:
    """Models learn from stored inputs, so they need not wait for the profiles."""
    tasks = lambda: [train(each) for each in _each(context, count)], lambda: kept or fit_profiles(context, count)
    trained, profiles = context.side_by_side(operator.call, tasks)
    return trained, profiles


def _initial(context: TrainingContext, live: Release) -> Outcome:
    context = cross_fit(context)
    if not context.count(context.segments):
        return Outcome()
    count, trips = estimator_count(context.segments), trip_count(context.segments)
    choices, profiles = _with_profiles(context, count, selection.first_choice)
    estimators = tuple(map(Estimator, profiles, (choice.model for choice in choices), strict=True))
    fault = _first(guard.not_finite(model, profile) for profile, model in estimators)
    release = Release(version_of("initial", context.time), context.time, estimators, trips, _last_trip(context))
    return _judged("initial", release, trips, fault, choices[0].reason)


def _hourly(context: TrainingContext, live: Release) -> Outcome:
    contexts, last = _each(context, len(live.estimators)), [model for _, model in live.estimators]
    models = list(map(stages.hourly, contexts, last, strict=True))
    if not any(models):
        return Outcome()
    fault = _first(hourly_fault(each, new, old) for each, new, old in zip(contexts, models, last, strict=True) if new)
    release = live.hourly(context.time, [new or fork(old) for new, old in zip(models, last, strict=True)])
    return _judged(
        "hourly", release, stages.last_hour(context).get_column("trip_id", default=pl.Series()).n_unique(), fault
    )


def _nightly(context: TrainingContext, live: Release) -> Outcome:
    context = rerouted(context) if lack_examples(context.segments) else context
    last, trips = live.checkpoint, trip_count(context.segments)
    # A store that began with another's model has too little, in its first week, to better that one's profile.
    young = len({segment.day for segment in context.segments}) < 7 and trips < last.profile.trips[0]
    count = len(last.estimators) if young else estimator_count(context.segments)
    if last.grown_on:  # only a first training adds an estimator; a night drops one whose trips have expired
        count = min(count, len(last.estimators))
    kept = [profile for profile, _ in last.estimators] if young else None
    trained, profiles = _with_profiles(context, count, lambda each: _tonight(each, last), kept)
    models, faults = zip(*trained, strict=True)
    unsound = map(guard.not_finite, models, profiles, strict=True)
    version, learned_until = version_of("nightly", context.time), _last_trip(context) or last.learned_until
    release = Release(
        version, context.time, tuple(map(Estimator, profiles, models, strict=True)), last.grown_on, learned_until
    )
    return _judged("nightly", release, trips, _first([*unsound, *faults]))


def _last_trip(context: TrainingContext) -> float:
    return max((segment.end for segment in context.segments if context.count([segment])), default=0)


def _first(faults: Iterable[str | None]) -> str | None:
    return next(filter(None, faults), None)


def _tonight(context: TrainingContext, last: Release) -> tuple[Model, str | None]:
    """With what the holdout says against it."""
    old = last.estimator(context.driven).model
    if not (old.spec.scheme and context.count(context.segments)):
        return old, None
    train = context.delegate if context.delegate and old.spec.distributed else stages.nightly
    return (model := train(context, old)), nightly_fault(context, model, old)


def hourly_fault(context: TrainingContext, model: Model, last: Model) -> str | None:
    return (
        guard.not_finite(model.deep)
        or guard.moved_too_far(model, last)
        or guard.clearly_worse(model, last, context.holdout(2000), context.calendar)
    )


def nightly_fault(context: TrainingContext, model: Model, last: Model) -> str | None:
    holdout = context.holdout(max(trip_count(stages.last_day(context)), 1000))
    return guard.clearly_worse(model, last, holdout, context.calendar)


def _judged(stage: Stage, release: Release, trips: int, fault: str | None, merit: str = "passed the guard") -> Outcome:
    verdict = Verdict(release.trained_at, stage, release.version, release.model.kind, trips, not fault, fault or merit)
    return Outcome(verdict, None if fault else release)
